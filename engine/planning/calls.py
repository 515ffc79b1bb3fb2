"""The estimate for an `effect` or `http` node."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

from engine.actions.protocol import Action, ActionClass, Arguments, BadArgument
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.sizes import Money, Spend, add_spend
from engine.core.values import at_node, check_size, in_node, item_place, shown
from engine.planning.arguments import ArgumentBinder, is_http
from engine.planning.items import item_problem, items, list_for
from engine.planning.plan import UNKNOWN, Estimate, Item, NodePlan
from engine.planning.unpriced import may_move_money, unpriced_fields
from engine.planning.warnings import Cautions, ambiguous_amounts, column_slips
from engine.workflow.nodes import CallNode
from engine.workflow.paths import is_item, paths_in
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

    def add(self, units: int | None, money: Money | None) -> None:
        if not self.items:
            self._first = money
        self.items += 1
        self.units = None if units is None or self.units is None else self.units + units
        self._all_alike &= money == self._first
        if money:
            minor, code = money
            self._sums[code] = self._sums.get(code, 0) + minor
            self._largest[code] = max(self._largest.get(code, 0), minor)

    def spend(self, times: int = 1) -> Spend | None:
        return add_spend({}, self._sums, times) if self.priced else None

    def largest(self) -> Spend | None:
        return dict(sorted(self._largest.items())) if self.priced else None

    def each(self) -> Spend | None:
        return self.largest() if self.items and self._all_alike else None


class CallEstimate:
    def __init__(self, node: CallNode, action: Action, scope: Scope, currency: str, options: Json) -> None:
        """`options` are those of the node's connection."""
        self.node = node
        self.action = action
        self.scope = scope
        self.currency = node.currency or currency
        self.warnings: list[str] = []
        self.sent_before: Callable[[Sequence[Item]], Collection[int]] = lambda chunk: ()
        self._tally = _Tally()
        self._cautions = Cautions(node, action)
        self._binder = ArgumentBinder(node, action, scope)
        self._problems: list[Problem] = []
        self._may_move_money = may_move_money(action, options)
        self._unpriced: list[str] = []

    def plan(self, blank: NodePlan) -> NodePlan:
        """`blank` with all that depends on the node's list. Raises `Invalid` with every row that is wrong."""
        node = self.node
        by_name = has_price(self.action, self.currency) and not self.action.unit_is_stated
        if by_name and (ambiguous := list(ambiguous_amounts(node))):
            raise Invalid(ambiguous)
        rows = _known(lambda: list_for(node, self.scope))
        frozen = rows is not None and _known(lambda: self._price_all(rows)) is not None
        if not frozen:
            self._price_what_is_known(rows)
        self._refuse_mistakes(rows)
        tally = self._tally
        bound = node.for_each_max_size if node.for_each is not None else None
        over_bound = rows is not None and bound is not None and tally.items > bound
        if over_bound:
            self.warnings.append(f"The list has {tally.items:,} items, more than its for_each_max_size of {bound:,}.")
        if rows is None and blank.writes:
            size = f"it may have up to {bound:,}" if bound else "nothing bounds it; for_each_max_size would"
            self.warnings.append(f"Its recipients are not yet known: the list is made during the run, and {size}.")
        self.warnings += self._cautions.sentences(rows)
        count, spend = self._listed() if rows is not None else self._bounded(bound)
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
        """The tally holds one item, of which nothing is known but what the workflow itself says."""
        units, spend = self._tally.units, self._tally.spend(bound or 1)
        if units is None and bound and self.action.recipient_arguments:
            units = self._recipients_as_written()
            self.warnings.append(
                "A recipient that is not yet known counts as one. If it turns out to be a list, the run may hold."
            )
        count = Estimate("at_most", bound * units) if bound and units is not None else UNKNOWN
        if spend == {}:
            return count, Estimate("exact", {})
        return count, Estimate("at_most", spend) if bound and spend else UNKNOWN

    def _recipients_as_written(self) -> int:
        if not isinstance(self.node.args, dict):
            return 1
        named = self.node.args | self._known_arguments()
        values = [named[name] for name in self.action.recipient_arguments if named.get(name)]
        return sum(len(value) if isinstance(value, list) else 1 for value in values)

    def _price_all(self, rows: Sequence[Any]) -> bool:
        rendered, sent = items(self.node, self.action, self.scope, self.currency, rows), 0
        while chunk := list(islice(rendered, 1 if self.node.once_key is None else _KEYS_AT_A_TIME)):
            done = self.sent_before([item for item in chunk if isinstance(item, Item)]) if self.node.once_key else ()
            sent += len(done)
            for item in chunk:
                if isinstance(item, Problem):
                    self._problems.append(item)
                elif item.position not in done:
                    self._tally.add(item.units, item.money)
                    self._look_for_money(item.args, item.money)
                    self._cautions.see(item.args, item.money, item.once_key)
        if sent:
            self.warnings.append(f"{sent:,} of its items had their once_key sent before, and are not counted or sent.")
        return True

    def _price_what_is_known(self, rows: Sequence[Any] | None) -> None:
        self._problems, self._tally, self._cautions = [], _Tally(), Cautions(self.node, self.action)
        try:
            args_of = self._partial_arguments()
        except Invalid as error:
            raise in_node(self.node.id, error) from None
        for position, row in enumerate([NOTHING_KNOWN] if rows is None else rows):
            try:
                if row is not None:
                    self._add(args_of(row))
            except (BadArgument, Invalid) as error:
                in_list = rows is not None and self.node.for_each is not None
                self._problems.append(item_problem(self.node, error, item_place(rows, position) if in_list else ""))

    def _add(self, args: Arguments) -> None:
        money = None
        with suppress(NotKnown):
            self.action.check(args)
        try:
            money = self.action.price(args, self.currency)
            self._look_for_money(args, money)
            self._look_for_money(self.node.args, money)  # the names that are written around what is not known yet
        except NotKnown:
            self._tally.priced = False
        self._tally.add(_known(lambda: self.action.count(args)), money)
        self._cautions.see(args, money)

    def _look_for_money(self, args: Any, money: Money | None) -> None:
        if self._may_move_money and not self._unpriced:
            self._unpriced = unpriced_fields(self.action, args, money)

    def _partial_arguments(self) -> Callable[[Any], Arguments]:
        args = self.node.args
        if not isinstance(args, dict):
            whole = self._bind(args, "args")
            return lambda row: _an_object(whole, row)
        fields = {name: self._bind(value, f"args.{name}") for name, value in args.items()}

        def partly(row: Any) -> Arguments:
            known = {}
            for name, field in fields.items():
                with suppress(NotKnown):
                    known[name] = field(row)
            return Partial(known, tuple(fields))

        return partly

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
        if rows and fan_out and (slips := list(column_slips(node, rows))):
            raise Invalid(slips)
        if problems and fan_out and not any(map(is_item, paths_in([node.args, node.once_key]))):
            problems = problems[:1]  # the mistake is the workflow's, and no row's
        if len(problems) > _PROBLEMS_NAMED:
            more = len(problems) - _PROBLEMS_NAMED
            problems = [*problems[:_PROBLEMS_NAMED], at_node(node.id, f"{more:,} more rows have mistakes.")]
        if problems:
            raise Invalid(problems)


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
