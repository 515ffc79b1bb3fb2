"""Render and price the calls that a node makes for its list. The plan and the run both price through here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from engine.actions.addresses import parse_url
from engine.actions.protocol import Action, BadArgument
from engine.core import limits
from engine.core.data import dumps
from engine.core.errors import Invalid, Problem
from engine.core.money import ABOVE_ZERO
from engine.core.values import at_node, in_node, is_whole, item_place, shown
from engine.planning.arguments import ArgumentBinder, is_http
from engine.planning.plan import Item, OnceKeys
from engine.planning.rendered_size import RenderedSize
from engine.planning.stated_currencies import StatedCurrencies
from engine.workflow.conditions import holds
from engine.workflow.nodes import CallNode, EachNode, Node
from engine.workflow.paths import MISSING, as_authored, split
from engine.workflow.templates import ItemScope, Scope, render

_NO_ITEM: Any = {}


@dataclass(frozen=True)
class BadRow(Problem):
    """A mistake in one row of a list, where the other rows may be right."""

    position: int = 0


def list_for(node: CallNode | EachNode, scope: Scope) -> Sequence[Any]:
    """Return the node's items: one with no `for_each` or over an object, none over a skipped node."""
    if node.for_each is None:
        return [_NO_ITEM]
    if isinstance(node.for_each, str):
        path = tuple(split(node.for_each)[0])
        rows, name = scope.find(path), as_authored(path)
        if path[0] == "nodes" and rows is None and scope.find(path[:2]) is None:
            return []
    else:
        try:
            rows, name = render(node.for_each, scope, "for_each"), "it"
        except Invalid as error:
            raise in_node(node.id, error) from None
    if isinstance(rows, dict):
        return [rows]
    if rows is MISSING:
        cause = f"{name} is not there."
    elif not isinstance(rows, list):
        cause = f"{name} is {shown(rows)}, not a list."
    elif len(rows) > limits.FAN_OUT_ITEMS:
        cause = f"{name} has {len(rows):,} items, more than the limit of {limits.FAN_OUT_ITEMS:,}."
    else:
        return rows
    raise Invalid([at_node(node.id, cause, "for_each")])


def items(
    node: CallNode,
    action: Action,
    scope: Scope,
    currency: str,
    rows: Sequence[Any],
    start: int = 0,
    *,
    used_bytes: int = 0,
) -> Iterator[Item | Problem]:
    """Yield an item, or what is wrong with it, for each row from `start` that is not null and passes its `cond`.

    `used_bytes` is the size of the arguments that the run has stored so far. If these rows would take it past the
    limit, `Invalid` is raised before any is rendered.
    """
    positions = [position for position in range(start, len(rows)) if rows[position] is not None]
    if not positions:
        return
    binder = ArgumentBinder(node, action, scope)
    subjects = subjects_of(rows)
    RenderedSize(used_bytes).add(node, binder, [subjects[position] for position in positions])
    try:
        args_of, key_of = binder.bind(node.args, "args"), once_keys(binder)
    except Invalid as error:
        yield from in_node(node.id, error).problems
        return
    currency = node.currency or currency
    limits_hosts = is_http(action) and node.capabilities.egress_hosts is not None
    stated = None
    for position in positions:
        try:
            if node.item_cond is not None and not passes(node, scope, subjects[position]):
                continue
            args = args_of(subjects[position])
            if not isinstance(args, dict):
                raise BadArgument("args", f"it must be an object, not {shown(args)}")
            action.check(args)
            if limits_hosts:
                _check_host(node, args)
            money, units = action.price(args, currency), action.count(args)
            if money:
                stated = StatedCurrencies.for_call(node, rows) if stated is None else stated
                stated.check(rows[position], money.currency)
            yield Item(position, args, units, money, action.recipient(args), key_of(subjects[position]))
        except (BadArgument, Invalid) as error:
            yield item_problem(node, error, "") if node.for_each is None else bad_row(node, error, rows, position)


def subjects_of(rows: Sequence[Any]) -> Sequence[Any]:
    """Return what a list's templates are rendered for: its rows or, in a stage of an `each`, their scopes."""
    return getattr(rows, "scopes", rows)


def passes(node: CallNode | EachNode, scope: Scope, subject: Any) -> bool:
    """Whether an item passes the condition that its list has for each item."""
    return holds(node.item_cond, subject if node.within else ItemScope(scope.ctx, scope.records, subject))


def once_keys(binder: ArgumentBinder) -> Callable[[Any], OnceKeys]:
    """Compile a call's once_key. That of an `each` gives every write of the item keys of its own."""
    node, stage = binder.node, binder.node.stage
    names = stage.key_names if stage else ()
    if node.once_key is None or (names and not binder.action.writes):
        return lambda _subject: ()
    key_of = binder.bind(node.once_key, "once_key")
    if any(names) or (names and stage and stage.subitems is not None):
        return lambda scope: tuple(dumps([_once_key(key_of(scope)), name, scope.subitem_name]) for name in names)
    return lambda subject: (_once_key(key_of(subject)),)


def bad_row(node: Node, error: BadArgument | Invalid, rows: Sequence[Any], position: int) -> BadRow:
    problem = item_problem(node, error, item_place(rows, position))
    return BadRow(problem.place, problem.cause, problem.node, position=position)


def item_problem(node: Node, error: BadArgument | Invalid, row: str) -> Problem:
    if isinstance(error, BadArgument):
        name, cause = error.name, error.cause
    else:
        name, cause = error.problems[0].place.removeprefix("args."), error.problems[0].cause
    return at_node(node.id, cause if cause.endswith((".", "?")) else f"{cause}.", row, name)


def owes_nothing(problem: Problem) -> bool:
    """Whether what is wrong with a row is that its amount is zero or less."""
    return problem.cause.endswith(ABOVE_ZERO)


def _check_host(node: CallNode, args: Mapping[str, Any]) -> None:
    if "url" in args and not node.capabilities.allows_host(host := parse_url(str(args["url"])).host):
        raise BadArgument("url", f"the host {shown(host)} is not among the workflow's egress_hosts")


def _once_key(value: Any) -> str:
    """Normalise a `once_key`. 7 and "7" are one key, so that a JSON file and a table of the same rows agree."""
    if is_whole(value) or (isinstance(value, str) and value.strip()):
        return str(value).strip()
    raise BadArgument("once_key", f"it must be text that is not empty, or a whole number, not {shown(value)}")
