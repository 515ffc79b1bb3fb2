"""The estimate for an `effect` or `http` node."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from engine.actions.protocol import Action, ActionClass, Arguments, BadArgument
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.sizes import Money, Spend, add_spend
from engine.core.values import at_node, check_size, in_node, shown
from engine.planning.arguments import ArgumentBinder, is_http
from engine.planning.items import BadRow, bad_row, item_problem, items, once_keys, passes, subjects_of
from engine.planning.plan import UNKNOWN, Estimate, Item, NodePlan
from engine.planning.stage_rows import StageRows
from engine.planning.unpriced import may_move_money, unpriced_fields
from engine.planning.warnings import ItemWarnings, ambiguous_amounts, misspelt_columns
from engine.workflow.dependencies import paths_of
from engine.workflow.nodes import CallNode
from engine.workflow.paths import is_item, split, texts_in
from engine.workflow.templates import Bound, Scope
from engine.workflow.unknown import NOTHING_KNOWN, NotKnown, Partial

T = TypeVar("T")
_PROBLEMS_NAMED = 200
_KEYS_AT_A_TIME = 500


def has_price(action: Action, currency: str) -> bool:
    try:
        return action.price(NOTHING_KNOWN, currency) is not None
    except (NotKnown, BadArgument):
        return True


def class_of(node: CallNode, action: Action) -> ActionClass:
    return ActionClass.strictest(action.action_class, ActionClass(node.claimed_class or action.action_class))


class PlannedCall(NamedTuple):
    """A call as far as it is known. `units` is None if its count is not, and `priced` is False if its money is not."""

    item: Item
    units: int | None
    priced: bool = True
    times: int = 1  # how many such calls it stands for


class _Tally:
    """Running sums, which turn unknown for good once one term is."""

    def __init__(self) -> None:
        self.items = 0
        self.units: int | None = 0
        self.priced = True
        self._sums: dict[str, int] = {}
        self._largest: dict[str, int] = {}
        self._first: Money | None = None
        self._all_alike = True

    def add(self, call: PlannedCall) -> None:
        money, units = call.item.money, call.units
        self.priced &= call.priced
        if not self.items:
            self._first = money
        self.items += call.times
        self.units = None if units is None or self.units is None else self.units + units * call.times
        self._all_alike &= money == self._first
        if money:
            minor, code = money
            self._sums[code] = self._sums.get(code, 0) + minor * call.times
            self._largest[code] = max(self._largest.get(code, 0), minor)

    def spend(self, times: int = 1) -> Spend | None:
        return add_spend({}, self._sums, times) if self.priced else None

    def largest(self) -> Spend | None:
        return dict(sorted(self._largest.items())) if self.priced else None

    def each(self) -> Spend | None:
        return self.largest() if self.items and self._all_alike else None


class CallEstimate:
    def __init__(self, node: CallNode, action: Action, scope: Scope, currency: str, options: Json) -> None:
        """Start an empty estimate. `options` are those of the node's connection."""
        self.node = node
        self.action = action
        self.scope = scope
        self.currency = node.currency or currency
        self.warnings: list[str] = []
        self.sent_before: Callable[[Sequence[Item]], Collection[int]] = lambda chunk: ()
        self.spares_good_rows = False  # the list was fetched, so people are asked about its bad rows
        self._tally = _Tally()
        self._item_warnings = ItemWarnings(node, action)
        self._counted: list[int] = []
        self._sent, self._all_known = 0, True
        self._binder = ArgumentBinder(node, action, scope)
        self._problems: list[Problem] = []
        self._may_move_money = may_move_money(action, options)
        self._unpriced: list[str] = []

    def plan(self, blank: NodePlan, rows: Sequence[Any] | None) -> NodePlan:
        """Fill in `blank` with what depends on the node's list, if known. Raise `Invalid` with every wrong row."""
        node = self.node
        by_name = has_price(self.action, self.currency) and not self.action.unit_is_stated
        if by_name and (ambiguous := list(ambiguous_amounts(node))):
            raise Invalid(ambiguous)
        frozen = rows is not None and _known(lambda: self._add_up(self._whole_calls(rows))) is not None
        if not frozen:
            self._add_up(self._partial_calls(rows))
        speaks_for_list = not node.stage or (isinstance(rows, StageRows) and rows.leads and not node.stage.subitems)
        self._refuse_mistakes(rows)
        tally = self._tally
        bound = node.for_each_max_size if node.for_each is not None else None
        over_bound = rows is not None and bound is not None and tally.items > bound
        if over_bound and not node.stage:
            self.warnings.append(f"The list has {tally.items:,} items, more than its for_each_max_size of {bound:,}.")
        if rows is None and blank.writes and not node.stage:
            size = f"it may have up to {bound:,}" if bound else "nothing bounds it; for_each_max_size would"
            self.warnings.append(f"Its recipients are not yet known: the list is made during the run, and {size}.")
        self.warnings += self._item_warnings.sentences(rows if speaks_for_list else None, self._counted)
        count, spend = self._listed() if rows is not None else self._bounded(bound)
        if not self._all_known or (isinstance(rows, StageRows) and not rows.certain):
            count, spend, frozen = at_most(count), at_most(spend), False
        return replace(
            blank,
            count=count,
            spend=UNKNOWN if self._unpriced else spend,
            unpriced=tuple(self._unpriced),
            each=tally.each() if tally.units in (tally.items, None) and not self._unpriced else None,
            largest=tally.largest(),
            known=self._known_arguments() if tally.items else {},
            frozen=frozen,
            bound=bound,
            over_bound=over_bound,
        )

    def _listed(self) -> tuple[Estimate[int], Estimate[Spend]]:
        units, spend = self._tally.units, self._tally.spend()
        count = UNKNOWN if units is None else Estimate("at_most" if self.action.measured and units else "exact", units)
        return count, UNKNOWN if spend is None else Estimate("exact", spend)

    def _bounded(self, bound: int | None) -> tuple[Estimate[int], Estimate[Spend]]:
        """Estimate a list that is not known, from one item with only what the workflow itself says of it."""
        units, spend = self._tally.units, self._tally.spend(bound or 1)
        if units is None and bound and self.action.recipient_arguments:
            units = self._recipients_as_written
            self.warnings.append(
                "A recipient that is not yet known counts as one. If it turns out to be a list, the run may hold."
            )
        count = Estimate("at_most", bound * units) if bound and units is not None else UNKNOWN
        if spend == {}:
            return count, Estimate("exact", {})
        return count, Estimate("at_most", spend) if bound and spend else UNKNOWN

    @cached_property
    def _recipients_as_written(self) -> int:
        if not isinstance(self.node.args, dict):
            return 1
        named = self.node.args | self._known_arguments()
        values = [named[name] for name in self.action.recipient_arguments if named.get(name)]
        return sum(len(value) if isinstance(value, list) else 1 for value in values)

    def estimate_calls(self, rows: Sequence[Any]) -> list[PlannedCall | Problem]:
        """Price each row as far as it is known. A call whose once_key has been sent is left out."""
        whole = _known(lambda: list(self._unsent(self._whole_calls(rows))))
        return list(self._unsent(self._partial_calls(rows))) if whole is None else whole

    def _add_up(self, calls: Iterator[PlannedCall | Problem]) -> bool:
        self._problems, self._tally, self._item_warnings = [], _Tally(), ItemWarnings(self.node, self.action)
        self._counted, self._sent = [], 0
        for call in self._unsent(calls):
            if isinstance(call, Problem):
                self._problems.append(call)
                continue
            item = call.item
            self._tally.add(call)
            self._counted.append(item.position)
            self._item_warnings.see(item.args, item.money, next(iter(item.once_keys), None))
            if call.priced:
                self._look_for_money(item.args, item.money)
                if isinstance(item.args, Partial):  # the names that are written around what is not known yet
                    self._look_for_money(self.node.args, item.money)
        return True

    def sent_warnings(self) -> Iterator[str]:
        if self._sent:
            yield f"{self._sent:,} of its items had their once_key sent before, and are not counted or sent."

    def _unsent(self, calls: Iterator[PlannedCall | Problem]) -> Iterable[PlannedCall | Problem]:
        if self.node.once_key is None:
            yield from calls
        while chunk := list(islice(calls, _KEYS_AT_A_TIME)):
            done = self.sent_before([call.item for call in chunk if isinstance(call, PlannedCall)])
            self._sent += len(done)
            yield from (call for call in chunk if isinstance(call, Problem) or call.item.position not in done)

    def _whole_calls(self, rows: Sequence[Any]) -> Iterator[PlannedCall | Problem]:
        """Yield the priced calls. Raise `NotKnown` unless every call is known in full."""
        if isinstance(rows, StageRows) and any(scope.subitem is NOTHING_KNOWN for scope in rows.scopes):
            raise NotKnown
        for item in items(self.node, self.action, self.scope, self.currency, rows):
            yield item if isinstance(item, Problem) else PlannedCall(item, item.units)

    def _partial_calls(self, rows: Sequence[Any] | None) -> Iterator[PlannedCall | Problem]:
        node = self.node
        try:
            args_of, key_of = self._partial_arguments(), _known(lambda: once_keys(self._binder)) or _not_known
        except Invalid as error:
            raise in_node(node.id, error) from None
        for position, subject in enumerate([NOTHING_KNOWN] if rows is None else subjects_of(rows)):
            try:
                if subject is None or (rows is not None and not self._may_pass(subject)):
                    continue
                times = rows.scopes[position].times if isinstance(rows, StageRows) else 1
                key = None if getattr(subject, "subitem", None) is NOTHING_KNOWN else _known(partial(key_of, subject))
                yield self._partial_call(Item(position, args_of(subject), 0, None, "", key or ()), times)
            except (BadArgument, Invalid) as error:
                in_list = rows is not None and node.for_each is not None
                yield bad_row(node, error, rows or (), position) if in_list else item_problem(node, error, "")

    def _may_pass(self, subject: Any) -> bool:
        try:
            return self.node.item_cond is None or passes(self.node, self.scope, subject)
        except NotKnown:
            self._all_known = False
            return True

    def _partial_call(self, item: Item, times: int | None) -> PlannedCall:
        priced = True
        with suppress(NotKnown):
            self.action.check(item.args)
        try:
            item = item._replace(money=self.action.price(item.args, self.currency))
        except NotKnown:
            priced = False
        units = _known(lambda: self.action.count(item.args))
        if units is None and self.node.stage and self.action.recipient_arguments:
            units, self._all_known = self._recipients_as_written, False
        return PlannedCall(item, units, priced, times) if times else PlannedCall(item, None, priced and not item.money)

    def _look_for_money(self, args: Any, money: Money | None) -> None:
        if self._may_move_money and not self._unpriced:
            self._unpriced = unpriced_fields(self.action, args, money)

    def _partial_arguments(self) -> Callable[[Any], Any]:
        args = self.node.args
        if not isinstance(args, dict):
            whole = self._bind(args, "args")
            return lambda row: _an_object(whole, row)
        fields = {name: self._bind(value, f"args.{name}") for name, value in args.items()}
        pieces = {name: list(self._pieces(value, f"args.{name}")) for name, value in args.items()}

        def partly(row: Any) -> Arguments:
            known = {}
            for name, field in fields.items():
                try:
                    known[name] = field(row)
                except NotKnown:  # what is unknown in it may hide a cell that is missing
                    for piece in pieces[name]:
                        _known(partial(piece, row))
            return Partial(known, tuple(fields))

        return partly

    def _pieces(self, value: Any, where: str) -> Iterator[Bound]:
        for place, text in texts_in(value, where):
            parts = split(text)
            for path in (part for part in parts if isinstance(part, tuple) and is_item(part)):
                if self._binder.varying(path):
                    yield self._binder.value_at(path, place, needed=len(parts) > 1 or self._binder.needs(place))

    def _bind(self, value: Any, where: str) -> Bound:
        return _known(lambda: self._binder.bind(value, where)) or _not_known

    def _known_arguments(self) -> Json:
        args = self._partial_arguments()(NOTHING_KNOWN)
        known = dict(args.known if isinstance(args, Partial) else args)
        if is_http(self.action):
            known.pop("headers", None)  # where an author is most likely to have put a secret
        try:
            check_size(known, "args")
        except Invalid as error:
            raise in_node(self.node.id, error) from None
        return known

    def _refuse_mistakes(self, rows: Sequence[Any] | None) -> None:
        node, problems = self.node, self._problems
        fan_out = node.for_each is not None
        if self.spares_good_rows and (bad := [each for each in problems if isinstance(each, BadRow)]):
            self.warnings.append(f"{len(bad):,} of its rows are wrong, and will be left out. The first: {bad[0]}")
            problems = [each for each in problems if not isinstance(each, BadRow)]
        if rows and fan_out and (mistakes := list(misspelt_columns(node, rows))):
            raise Invalid(mistakes)
        if problems and fan_out and not any(map(self._binder.varying, paths_of(node))):
            problems = problems[:1]  # the mistake is the workflow's, and no row's
        if len(problems) > _PROBLEMS_NAMED:
            more = len(problems) - _PROBLEMS_NAMED
            problems = [*problems[:_PROBLEMS_NAMED], at_node(node.id, f"{more:,} more rows have mistakes.")]
        if problems:
            raise Invalid(problems)


def at_most(estimate: Estimate[T]) -> Estimate[T]:
    return replace(estimate, kind="at_most") if estimate.kind == "exact" and estimate.value else estimate


def _known(compute: Callable[[], T]) -> T | None:
    try:
        return compute()
    except NotKnown:
        return None


def _not_known(_row: Any) -> Any:
    raise NotKnown


def _an_object(args_of: Bound, row: Any) -> Arguments:
    args = _known(lambda: args_of(row))
    if args is not None and not isinstance(args, dict):
        raise BadArgument("args", f"it must be an object, not {shown(args)}")
    return NOTHING_KNOWN if args is None else args
