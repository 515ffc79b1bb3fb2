"""The part of a request's form in which an approver narrows it, read into `Terms`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from urllib.parse import parse_qsl, urlencode
from zoneinfo import ZoneInfo

from django.http import QueryDict
from django.utils import timezone
from django.utils.html import format_html_join

from console.approvals.wording import moment_text
from console.schedules.times import zone_names
from console.web.items import waiting_items, whole_number
from engine import api
from engine.core.data import Json, printable
from engine.core.errors import Invalid, Problem
from engine.core.money import currency_code, format_money, major_text, parse_amount
from engine.core.sizes import Money, Size
from engine.models import Hold, HoldKind, ItemState, Step
from engine.planning.plan import EachPlan, NodePlan, Plan
from engine.planning.terms import MOST_AMENDED, OUTCOMES, REPEAT_WORDS, Ceiling, Part, Terms, Word
from engine.planning.wording import ITEMS

LIST_KINDS = (HoldKind.OVERRUN, HoldKind.CHECKPOINT)
ASK = Ceiling(count=0)


def read_amount(text: str, currency: str) -> int:
    """Read typed major units. Commas pass only where they group thousands, as the page writes them."""
    whole, point, fraction = text.strip().partition(".")
    first, *groups = whole.split(",")
    if groups and not (0 < len(first) <= 3 and not first.startswith("0") and all(len(g) == 3 for g in groups)):
        raise ValueError(f'"{text.strip()[:30]}" is not an amount. Use a point for decimals, as in 1,200.50.')
    return parse_amount("".join([first, *groups]) + point + fraction, currency)


def read_count(text: str) -> int:
    count = whole_number(text)
    if count is None or text.strip() not in (str(count), f"{count:,}"):
        raise ValueError(f'"{text.strip()[:30]}" is not a whole number, such as 100.')
    return count


@dataclass
class Limit:
    """A count and amounts for one node, as typed."""

    step: Step
    name: str
    noun: Sequence[str]
    amounts: dict[str, str]
    count: str = ""

    def show(self, ceiling: Ceiling) -> None:
        self.count = "" if ceiling.count is None else str(ceiling.count)
        self.amounts |= {code: major_text(minor, code) for code, minor in (ceiling.spend or {}).items() if minor}

    def take(self, data: QueryDict) -> None:
        self.count = data.get(f"count-{self.step.position}", "").strip()
        self.amounts = {code: data.get(f"amount-{self.step.position}-{code}", "").strip() for code in self.amounts}

    def ceiling(self) -> Ceiling:
        spend = {code: 0 if text == "0" else read_amount(text, code) for code, text in self.amounts.items() if text}
        return Ceiling(read_count(self.count) if self.count else None, spend or None)


@dataclass(kw_only=True)
class ListLimit(Limit):
    """A frozen list, of which a part may be granted."""

    size: Size
    excluded: set[int] = field(default_factory=set)
    rest: str = "skip"
    lowered: dict[int, str] = field(default_factory=dict)  # lower amounts as typed, by index
    asks: bool = False  # it has a checkpoint of its own, and a part is granted only there
    each: str = ""  # it is the list of this `each`, and its count is of items. `step` is then the one that shows it

    def show_part(self, part: Part) -> None:
        self.show(replace(part.limit, count=part.items) if self.each or part.limit.count is None else part.limit)
        if part.limit.spend is not None:  # a currency that it does not name gets nothing, which an empty box would hide
            self.amounts = {code: text or "0" for code, text in self.amounts.items()}
        self.excluded, self.rest = set(part.exclude), part.rest

    def show_lowered(self, amounts: Mapping[int, int]) -> None:
        self.lowered = {index: major_text(amounts[index], code) for index, (_, code) in self._prices(amounts).items()}

    def _prices(self, indexes: Collection[int]) -> dict[int, Money]:
        priced = waiting_items(self.step).filter(index__in=list(indexes), amount__gt=0)
        return {n: Money(minor, code) for n, minor, code in priced.values_list("index", "amount", "currency")}

    def take(self, data: QueryDict) -> None:
        """Read the form. Rows that were on the page are as their boxes say. The others are as they were."""
        if self.asks:
            return
        super().take(data)
        before, listed, kept = (
            _indexes(data.getlist(f"{name}-{self.step.position}")) for name in ("out", "rows", "keep")
        )
        self.excluded = (before | listed) - kept
        self.rest = "ask" if data.get(f"rest-{self.step.position}") == "ask" else "skip"
        prefix = f"lower-{self.step.position}-"
        typed = dict(parse_qsl(data.get(f"lowered-{self.step.position}", "")))
        typed |= {name.removeprefix(prefix): data.get(name, "") for name in data if name.startswith(prefix)}
        numbered = ((whole_number(name), printable(text.strip(), 30)) for name, text in typed.items())
        self.lowered = dict(islice(((n, text) for n, text in numbered if n is not None and text), MOST_AMENDED + 1))

    def amended(self) -> dict[int, int]:
        """Read the lower amounts of the items that are not left out."""
        amounts = {}
        for index, price in self._prices(self.lowered.keys() - self.excluded).items():
            try:
                minor = read_amount(self.lowered[index], price.currency)
            except ValueError as error:
                raise ValueError(f"#{index + 1:,}: {error}") from None
            if minor > price.minor:
                raise ValueError(f"#{index + 1:,} is {format_money(*price)}, and can be lowered but not raised.")
            if minor < price.minor:
                amounts[index] = minor
        if len(self.lowered) > MOST_AMENDED:
            raise ValueError(f"One decision can lower {MOST_AMENDED:,} amounts at most.")
        return amounts

    @property
    def lowered_text(self) -> str:
        return urlencode({str(index): text for index, text in self.lowered.items()})

    def part(self) -> Part | None:
        limit = self.ceiling()
        if limit == Ceiling() and not self.excluded:
            return None
        if limit.spend is not None:  # a currency whose box is empty is not limited
            limit = Ceiling(limit.count, {**self.size.spend, **limit.spend})
        part = Part(limit, frozenset(self.excluded), "ask" if self.rest == "ask" else "skip")
        return replace(part, limit=replace(limit, count=None), items=limit.count) if self.each else part

    @property
    def excluded_text(self) -> str:
        return ",".join(map(str, sorted(self.excluded)))


@dataclass(kw_only=True)
class OpenLimit(Limit):
    """The limit for a node whose items are not known yet."""

    node: NodePlan
    ask: bool = False
    currency: str = ""  # typed too, where the plan does not know it

    @property
    def unknown(self) -> bool:
        return self.node.count.value is None or self.node.spend.value is None

    def take(self, data: QueryDict) -> None:
        super().take(data)
        self.ask = f"ask-{self.step.position}" in data
        if self.currency:
            self.currency = data.get(f"currency-{self.step.position}", "").strip() or self.currency

    def ceiling(self) -> Ceiling:
        if self.ask:
            return ASK
        if not self.currency:
            return super().ceiling()
        code = currency_code(self.currency)
        typed = next(iter(self.amounts.values()))
        return Limit(self.step, self.name, self.noun, {code: typed}, self.count).ceiling()


@dataclass
class Start:
    """A start time as typed, on the clock of a zone."""

    text: str = ""
    zone: str = "UTC"

    def take(self, data: QueryDict) -> None:
        self.text, self.zone = printable(data.get("start-at", "").strip(), 30), data.get("start-zone", "UTC")

    def moment(self) -> datetime | None:
        """Read the time. Where the clocks change and a time could mean two, it is the later."""
        if not self.text:
            return None
        try:
            local = datetime.fromisoformat(self.text)
            if local.tzinfo or self.zone not in zone_names():
                raise ValueError
            moment = max(local.replace(tzinfo=ZoneInfo(self.zone), fold=fold).astimezone(UTC) for fold in (0, 1))
        except (ValueError, OverflowError):
            raise ValueError("Give a date and a time, as in 2030-01-31 09:00, and choose its zone.") from None
        if moment < timezone.now():
            raise ValueError(f"{moment_text(moment)} has passed. Clear it to start at once.")
        return Terms.from_json({"not_before": moment.isoformat()}).not_before

    @property
    def zone_options(self) -> str:
        zones = ((name, " selected" if name == self.zone else "", name) for name in zone_names())
        return format_html_join("", '<option value="{}"{}>{}</option>', zones)


def _indexes(texts: Iterable[str]) -> set[int]:
    numbers = (whole_number(piece) for text in texts for piece in text.split(","))
    return {number for number in numbers if number is not None}


class TermsForm:
    """An approval's terms. It starts as the proposal, and `terms()` is empty for as long as it says the same."""

    def __init__(self, hold: Hold, plan: Plan, steps: Sequence[Step], proposal: Json, currency: str) -> None:
        self._hold, self._proposal = hold, Terms.from_json(proposal)
        self.lists: list[ListLimit] = []
        self.open: list[OpenLimit] = []
        self.room: list[Limit] = []  # for a program's call: the new total of its entry
        self.outcomes = dict(self._proposal.outcomes)
        self.repeats = (self._proposal.repeats or "skip") if hold.repeats else ""
        self.start = Start() if hold.kind in api.SEALS_A_PIN else None
        if self.start and (start := self._proposal.not_before) and start > timezone.now() + timedelta(seconds=1):
            self.start.text = f"{start:%Y-%m-%dT%H:%M:%S}".removesuffix(":00")
        for step in steps:
            node, each = plan.node(step.node), plan.each_of(step.node)
            if each and step.is_each:
                self._add_each(plan, each, steps)
            elif hold.kind == HoldKind.PLAN and node and node.writes and node.count.value != 0:
                if not (each and each.frozen and None not in (node.count.value, node.spend.value)):
                    self._add_planned(step, node, currency)
            elif hold.kind in LIST_KINDS and step.pk == hold.step_id:
                size = Size.from_json(hold.document["requested"])
                self._add_list(step, name_of(step, node), hold.document["noun"], size, self._proposal.part)
                if hold.call_index is not None and node and node.listed is None:
                    self._add_room(step, node)
        self._at_first = self._read()

    @property
    def divisible(self) -> list[ListLimit]:
        return [limit for limit in self.lists if not limit.asks and self._hold.call_index is None]

    def _add_list(
        self, step: Step, name: str, noun: Sequence[str], size: Size, part: Part | None, *, asks: bool = False
    ) -> None:
        limit = ListLimit(step, name, noun, dict.fromkeys(size.spend, ""), size=size, asks=asks)
        limit.show_part(part or Part())
        limit.show_lowered(self._proposal.amend.get(step.node, {}))
        self.lists.append(limit)

    def _add_room(self, step: Step, node: NodePlan) -> None:
        codes = self._hold.document["call"]["total"]["spend"]
        self.room.append(limit := Limit(step, name_of(step, node), node.noun, dict.fromkeys(codes, "")))
        limit.show(next(iter(self._proposal.ceilings.values()), Ceiling()))

    def _add_each(self, plan: Plan, each: EachPlan, steps: Sequence[Step]) -> None:
        """Add an `each`. Its list is shown through the stage whose calls are stored with it, if there is one."""
        hold, by_node = self._hold, {step.node: step for step in steps}
        step = by_node[each.id]
        if hold.kind == HoldKind.PLAN and each.frozen and each.count.value:
            writes = [node for stage in each.stages if (node := plan.node(stage["id"])) and node.writes]
            spend = sum((Size(0, node.spend.value or {}) for node in writes), Size()).spend
            size, part = Size(each.count.value, spend), self._proposal.parts.get(each.id)
        elif hold.kind in LIST_KINDS and step.pk == hold.step_id:
            waiting = step.items.filter(state=ItemState.WAITING, admitted=False).count()
            size, part = Size(waiting, hold.document["requested"]["spend"]), self._proposal.part
        else:
            return
        shown = by_node[each.ahead] if each.ahead and by_node[each.ahead].tally.get("pending") else step
        asks = each.asks and hold.kind == HoldKind.PLAN
        amounts = dict.fromkeys(size.spend, "")
        limit = ListLimit(shown, each.label or each.id, ITEMS, amounts, size=size, asks=asks, each=each.id)
        limit.show_lowered(self._proposal.amend.get(shown.node, {}))
        limit.show_part(part or Part())
        self.lists.append(limit)

    def _add_planned(self, step: Step, node: NodePlan, currency: str) -> None:
        name = name_of(step, node)
        if node.frozen:
            size = Size(node.count.value or 0, node.spend.value or {})
            self._add_list(step, name, node.noun, size, self._proposal.parts.get(node.id), asks=node.asks)
            return
        if node.unpriced:  # no ceiling bounds it: people are asked once its list is known
            return
        ceiling = self._proposal.ceilings.get(node.id, Ceiling())
        with suppress(ValueError):
            currency = currency_code(node.known.get("currency"))
        priced = node.spend.value if node.spend.value is not None else node.each
        codes = list(priced if priced is not None else ceiling.spend or [currency])
        limit = OpenLimit(step, name, node.noun, dict.fromkeys(codes, ""), node=node)
        limit.currency = codes[0] if priced is None and len(codes) == 1 else ""
        if ceiling.count == 0:
            limit.ask = not limit.unknown
        else:
            limit.show(ceiling)
        self.open.append(limit)

    def take(self, data: QueryDict) -> None:
        for limit in (*self.lists, *self.open, *self.room):
            limit.take(data)
        if self.start:
            self.start.take(data)
        if self.repeats and data.get("repeats") in REPEAT_WORDS:
            self.repeats = str(data["repeats"])
        said = {key: data.get(f"outcome-{key}", "") for key in self._hold.doubts}
        self.outcomes = {
            key: Word(outcome, printable(data.get(f"record-{key}", "").strip(), 255) if outcome == "happened" else "")
            for key, outcome in said.items()
            if outcome in OUTCOMES
        }

    def terms(self) -> Terms:
        terms = self._read()
        return Terms() if terms == self._at_first else terms

    def or_proposal(self, typed: Terms) -> Terms:
        """Return the terms that were typed, or else the proposal's, with the answer about repeats."""
        return replace(typed or self._proposal, repeats=self.repeats)

    def _read(self) -> Terms:
        # A node that the proposal narrows is always named, or clearing its boxes would sign the proposal.
        parts = {node: Part() for node in (*self._proposal.parts, *self._proposal.amend)}
        ceilings = {node: Ceiling() for node in self._proposal.ceilings}
        problems, amend = [], {}
        start = self._proposal.not_before and self._hold.opened_at.replace(microsecond=0)  # a past time: at once
        try:
            start = (self.start and self.start.moment()) or start
        except ValueError as error:
            problems.append(Problem("Start time", str(error)))
        for limit in (*self.lists, *self.open, *self.room):
            try:
                if isinstance(limit, ListLimit):
                    if part := limit.part():
                        parts[limit.each or limit.step.node] = part
                    if amounts := limit.amended():
                        amend[limit.step.node] = amounts
                elif (ceiling := limit.ceiling()) != Ceiling():
                    ceilings[limit.step.node] = ceiling
            except ValueError as error:
                problems.append(Problem(limit.name, str(error)))
        if problems:
            raise Invalid(problems)
        terms = Terms(repeats=self.repeats, amend=amend, not_before=start)
        if self._hold.kind in LIST_KINDS:
            part = next(iter(parts.values()), Part() if self._proposal.part else None)
            return replace(terms, ceilings=ceilings, part=part)
        return replace(terms, ceilings=ceilings, parts=parts, outcomes=self.outcomes)


def name_of(step: Step, node: NodePlan | None) -> str:
    return node.label if node and node.label else step.node
