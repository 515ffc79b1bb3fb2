"""Compare a provider's own records with the ledger. It changes neither."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice

from django.db.models import Q
from django.utils import timezone

from engine.actions.answers import Stop
from engine.actions.protocol import Action, BadArgument, Endpoint, Record
from engine.core.data import Json, printable
from engine.core.errors import Invalid, PlanpinError
from engine.core.money import format_money
from engine.core.sizes import Money, Size
from engine.models import Connection, Effect, EffectState, Reason, RunSource, Step
from engine.store.frozen import CHUNK
from engine.store.registry import catalog, endpoint

MOST_RECORDS = 2_000_000  # of one action; they are held in memory
# A record can be made long after its effect was first sent, by a resend, and the provider's clock is not ours.
_RESEND_MARGIN, _CLOCK_MARGIN = timedelta(days=2), timedelta(minutes=10)
_UNSETTLED = (EffectState.SENDING, EffectState.SETTLING, EffectState.UNKNOWN)
_UNREAD = ("args", "result", "error", "seal", "once_key")


@dataclass
class Statement:
    """`matched` counts the successes on which both agree, and `open` the writes that are still under way."""

    matched: int = 0
    open: int = 0
    missing: list[Json] = field(default_factory=list)
    changed: list[Json] = field(default_factory=list)
    outside: list[Json] = field(default_factory=list)

    @property
    def differences(self) -> dict[str, list[Json]]:
        return {"missing": self.missing, "changed": self.changed, "outside": self.outside}

    def to_json(self) -> Json:
        return {"matched": self.matched, "open": self.open, **self.differences}


def listers_of(provider: str) -> list[Action]:
    """Find the provider's actions that can list their records."""
    actions = (action for action in catalog().actions() if action.provider == provider)
    return [action for action in actions if type(action).list_records is not Action.list_records]


def make_statement(connection: Connection, since: datetime) -> Statement:
    """Make a statement, newest first. If the provider's list cannot be read whole, raise and report nothing."""
    actions, point, statement = listers_of(connection.provider), endpoint(connection), Statement()
    if not actions:
        raise Invalid(
            f'The connection "{connection}" has no statement: no action of {connection.provider} lists records.'
        )
    if connection.secret_env and not point.secret:
        raise Invalid(f'The connection "{connection}" takes its secret from {connection.secret_env}, which is not set.')
    for action in actions:
        _compare(statement, action, point, since)
    for entries in statement.differences.values():
        entries.sort(key=lambda entry: entry["at"], reverse=True)
    return statement


def _compare(statement: Statement, action: Action, point: Endpoint, since: datetime) -> None:
    """List first, then read the ledger: it knows every listed write, since each is stored before it leaves."""
    started = timezone.now()
    unsettled = {
        pk
        for step in _steps(action, point, since)
        for pk in step.effects.filter(state__in=_UNSETTLED).values_list("pk", flat=True)
    }
    records = _records(action, point, since - _CLOCK_MARGIN)
    by_key = {record.key: record.id for record in records.values() if record.key}
    claimed: set[str] = set()
    for effect in _effects(action, point, since):
        key = effect.key
        record = records.pop(effect.provider_id or by_key.get(key, ""), None)
        if key in by_key:
            claimed.add(key)
        if not ((effect.sent_at and effect.sent_at >= since) or (record and record.made_at >= since.timestamp())):
            continue
        is_newer = effect.pk in unsettled or (effect.sent_at and effect.sent_at >= started)  # than the list may be
        tells_a_person = record and effect.reason == Reason.NEEDS_PERSON
        if (is_newer or effect.state in _UNSETTLED) and not tells_a_person:
            statement.open += 1
        elif record and (difference := _difference(effect, record)):
            statement.changed.append(_entry(action, effect, record, difference))
        elif effect.state == EffectState.SUCCEEDED and record:
            statement.matched += 1
        elif effect.state == EffectState.SUCCEEDED:
            statement.missing.append(_entry(action, effect, None, f"{point.name} has no record of it."))
    for record in _unknown_here(action, records, since):
        statement.outside.append(_entry(action, None, record, _origin(record, claimed)))


def _records(action: Action, point: Endpoint, since: datetime) -> dict[str, Record]:
    records: dict[str, Record] = {}
    try:
        for record in action.list_records(point, max(since.timestamp(), 0)):
            records[record.id] = record
            if len(records) > MOST_RECORDS:
                raise Invalid(f"{point.name} has over {MOST_RECORDS:,} {action.noun[1]} since then. Take a later date.")
    except (Stop, BadArgument) as error:
        raise PlanpinError(f"The {action.noun[1]} of {point.name} could not be listed. {error}") from None
    return records


def _steps(action: Action, point: Endpoint, since: datetime) -> Iterator[Step]:
    """Yield the steps that call this action on this connection, in runs that may have sent something since then."""
    recent = RunSource.objects.filter(Q(run__ended_at=None) | Q(run__ended_at__gte=since - _RESEND_MARGIN))
    for run_id in list(recent.filter(run__pins__number=1).values_list("run", flat=True)):
        plan = RunSource.objects.values_list("plan", flat=True).get(run=run_id)
        if nodes := [node["id"] for node in plan["nodes"] if node["uses"].get(action.id) == point.name]:
            yield from Step.objects.filter(run=run_id, node__in=nodes)


def _effects(action: Action, point: Endpoint, since: datetime) -> Iterator[Effect]:
    """Pending ones are read too: after a restore, the provider may have their records."""
    for step in _steps(action, point, since):
        effects = step.effects.filter(action=action.id).exclude(state=EffectState.SKIPPED).defer(*_UNREAD)
        for start in range(0, step.list_length, CHUNK):
            yield from effects.filter(index__gte=start, index__lt=start + CHUNK)


def _unknown_here(action: Action, records: dict[str, Record], since: datetime) -> Iterator[Record]:
    """Leave out what did nothing, and what Planpin made through another connection to the same account."""
    left = (each for each in records.values() if each.state != "failed" and each.made_at >= since.timestamp())
    while chunk := list(islice(left, CHUNK)):
        ours = Effect.objects.filter(provider_id__in=[printable(each.id, 200) for each in chunk], action=action.id)
        known = set(ours.values_list("provider_id", flat=True))
        yield from (each for each in chunk if each.id not in known)


def _origin(record: Record, claimed: set[str]) -> str:
    if record.key in claimed:
        return "It is a second record of a write that Planpin knows. It may have been made twice."
    if record.key:
        return "It has Planpin's mark but is not in this ledger, as after a restore or from another installation."
    return "It was not made by Planpin."


def _difference(effect: Effect, record: Record) -> str:
    if record.state != ("failed" if effect.state == EffectState.PENDING else effect.state):
        return f"The ledger has it as {effect.state}, and the provider as {record.state}."
    booked = _money_of(effect)
    if record.state == "succeeded" and record.money and record.money != booked and (booked or record.money.minor):
        ours = format_money(*booked) if booked else "no amount"
        return f"The ledger has {ours}, and the provider {format_money(*record.money)}."
    return ""


def _money_of(effect: Effect) -> Money | None:
    if effect.booked is None:
        return effect.money
    return next((Money(minor, code) for code, minor in Size.from_json(effect.booked).spend.items()), None)


def _entry(action: Action, effect: Effect | None, record: Record | None, text: str) -> Json:
    at = datetime.fromtimestamp(record.made_at, UTC) if record else effect and effect.sent_at
    return {
        "id": printable(record.id, 200) if record else effect and effect.provider_id,
        "action": action.id,
        "recipient": (effect and effect.recipient) or printable(record.recipient if record else "", 200),
        "at": at and at.isoformat(timespec="seconds"),
        "text": text,
        "run": effect and str(effect.step.run_id),
        "effect": effect and effect.key,
        "ledger": effect and _side(effect.state, _money_of(effect)),
        "provider": record and _side(record.state, record.money),
    }


def _side(state: str, money: Money | None) -> Json:
    return {"state": state, "spend": {money.currency: money.minor} if money else {}}
