"""Run every check over a request's lists, and gather the results for its document."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations

from django.conf import settings
from django.db.models import Count

from engine.actions.catalog import Catalog
from engine.actions.protocol import BadArgument
from engine.admission.findings.amounts import check_amounts, figures_of, stated_money
from engine.admission.findings.history import Change, last_run_before
from engine.admission.findings.listing import ITEMS_NAMED, Flag, Listing
from engine.admission.findings.rows import check_duplicates, check_hazards, check_odd_rows
from engine.core.data import Json, printable
from engine.core.sizes import Size
from engine.models import EffectState, HoldKind, Run, Step
from engine.planning.allowances import Ranges, indexes_in
from engine.planning.plan import NodePlan, Plan
from engine.workflow.nodes import Workflow

# The gravest first.
KINDS = (
    *("no_where", "repeat", "secret", "wrong_unit", "new_account", "deletes", "failed_before", "outlier", "jump"),
    *("over_stated", "exposed", "growth", "sent_before", "odd_currency", "same_recipient", "duplicate"),
    *("same_account", "ruled_out", "unfilled", "unpriced", "test_data", "odd_value", "tiny"),
)
_FIRST_NAMED = 3


def findings_of(run: Run, plan: Plan, workflow: Workflow, steps: Sequence[Step], actions: Catalog, asked: Json) -> Json:
    """Examine what a request would grant. `asked` is its document so far, and `steps` are those that it is about.

    It reads every waiting item, so call it outside any transaction.
    """
    flags: list[Flag] = []
    last = last_run_before(run, plan)
    before = {step.node: step for step in last.steps.all()} if last else {}
    shows = {node.id: getattr(node, "show", ()) for node in workflow.nodes}
    call = asked.get("call", {}).get("index")  # a program's request is about one call, whatever else waits
    lists, paying = dict[str, Json](), list[Listing]()
    for step in steps:
        if (node := plan.node(step.node)) is None or not node.writes or not node.may_run:
            continue
        noun = ("statement", "statements") if (action := actions.get(node.action)) and action.measured else node.noun
        unpriced = node.unpriced or asked.get("unpriced", ())
        listing = Listing(step, EffectState.PENDING, actions, noun, shows.get(step.node, ()), call)
        if not listing:
            flags += _planned_flags(node, actions, unpriced)
            continue
        found = [*_checks(listing, unpriced), *_repeats(listing, asked.get("repeated", {})), *_failures(step, node)]
        summary = lists[step.node] = _summary(listing, found) | {"show": list(shows.get(step.node, ()))}
        if last and (earlier := before.get(step.node)) and earlier.used:
            summary["last"] = {"size": earlier.used.to_json()}
            if not last.erased_at:
                change = Change(listing, Listing(earlier, EffectState.SUCCEEDED, actions, noun))
                summary["last"] |= change.to_json()
                found += change.flags(_size_of(listing, node, asked) + step.used, last)
        repeats = any(flag.kind == "repeat" for flag in found)
        flags += [flag for flag in found if not (repeats and flag.kind == "sent_before")]
        paying += [listing] if any(listing.amounts) else []
    flags += (flag for first, second in combinations(paying[:10], 2) for flag in _in_both(first, second))
    flags.sort(key=lambda flag: KINDS.index(flag.kind) if flag.kind in KINDS else len(KINDS))
    edited = last is not None and last.workflow_digest != run.workflow_digest
    return {
        "flags": [flag._asdict() for flag in flags],
        "lists": lists,
        "last_run": last and {"id": str(last.id), "at": last.created_at.isoformat(), "edited": edited},
    }


def _size_of(listing: Listing, node: NodePlan, asked: Json) -> Size:
    spend = Counter[str]()
    for code, amount in zip(listing.currencies, listing.amounts, strict=True):
        spend[code] += amount
    count = node.count.value if asked["kind"] == HoldKind.PLAN else asked["requested"]["count"]
    return Size(len(listing) if listing.noun != node.noun else count or 0, dict(+spend))


def _checks(listing: Listing, unpriced: Sequence[str]) -> Iterator[Flag]:
    for check in (check_hazards, check_amounts, check_duplicates, check_odd_rows):
        yield from check(listing)
    if unpriced:
        said = stated_money(listing) or f'See "{unpriced[0]}" in the list.'
        text = f"{listing.some(len(listing))} may move money that Planpin cannot count or limit. {said}"
        yield listing.flag("unpriced", range(len(listing)), text)


def _planned_flags(node: NodePlan, actions: Catalog, unpriced: Sequence[str]) -> Iterator[Flag]:
    """Flag what is known of a node before its list is."""
    name = f'The step "{printable(node.label or node.id, 80)}"'
    for action in filter(None, map(actions.get, node.uses)):
        with suppress(BadArgument):
            for kind, does in action.hazards(node.known).items():
                yield Flag(kind, node.id, [], 0, f"{name} {does}.")
    if unpriced:
        yield Flag("unpriced", node.id, [], 0, f'{name} may move money ("{unpriced[0]}") that Planpin cannot count.')


def _repeats(listing: Listing, repeated: Mapping[str, Ranges]) -> Iterator[Flag]:
    if items := list(indexes_in(repeated.get(listing.step.node, ()))):
        when = (
            f"in the last {settings.PLANPIN_REPEAT_DAYS} days"
            if settings.PLANPIN_REPEAT_DAYS > 1
            else "since yesterday"
        )
        text = f"{listing.some(len(items))} went out already: another run sent the same {when}."
        yield Flag("repeat", listing.step.node, items[:ITEMS_NAMED], len(items), text)


def _failures(step: Step, node: NodePlan) -> Iterator[Flag]:
    """Flag what went wrong in the part of the list that was sent before this request, as in a canary."""
    if not step.tally.get(EffectState.FAILED):
        return
    failed = step.failures.filter(writes=True)
    causes = failed.values_list("error").annotate(times=Count("id")).order_by("-times", "error")
    count = step.tally[EffectState.FAILED]
    tried = sum(times for state, times in step.tally.items() if state not in (EffectState.PENDING, EffectState.SKIPPED))
    text = f"{count:,} of the {tried:,} already tried failed. {printable(causes[0][0], 200)}"
    yield Flag(
        "failed_before",
        node.id,
        list(failed.order_by("index").values_list("index", flat=True)[:ITEMS_NAMED]),
        count,
        text,
    )


def _in_both(first: Listing, second: Listing) -> Iterator[Flag]:
    """Flag the recipients for whom two nodes move money by the same action."""
    earlier = set(first.payees)
    if places := [place for key, place in zip(second.payees, second.payee_places, strict=True) if key in earlier]:
        text = (
            f'{second.some(len(set(places)))} for someone who is in "{first.step.node}" too: {second.label(places[0])}.'
        )
        yield second.flag("same_recipient", places, text)


def _summary(listing: Listing, flags: Sequence[Flag]) -> Json:
    """Sum up a list. `distinct` says what was compared across all its items and found to differ, if anything was."""
    firsts: dict[int, int] = {}
    keys, places = (listing.payees, listing.payee_places) if listing.payees else (listing.contents, range(len(listing)))
    for key, place in zip(keys, places, strict=True):
        if firsts.setdefault(key, place) == place and len(firsts) == _FIRST_NAMED:
            break
    shown = set(firsts.values())
    twins = any(flag.kind in ("same_recipient", "duplicate", "same_account") for flag in flags)
    all_named = len(set(listing.payee_places)) == len(listing)
    return {
        "count": len(listing),
        "recipients": len(set(listing.payees)),
        "first": list(dict.fromkeys(map(listing.who, sorted(shown)))),
        "named": len({key for key, place in zip(keys, places, strict=True) if place in shown}),
        "amounts": list(figures_of(listing)),
        "distinct": "" if twins or len(listing) < 2 else "recipients" if all_named else "calls",
    }
