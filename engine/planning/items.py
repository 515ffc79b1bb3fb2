"""Render and price the calls that a node makes for its list. The plan and the run both price through here."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from engine.actions.addresses import parse_url
from engine.actions.protocol import Action, BadArgument
from engine.core import limits
from engine.core.errors import Invalid, Problem
from engine.core.values import at_node, in_node, is_whole, item_place, shown
from engine.planning.arguments import ArgumentBinder, is_http
from engine.planning.plan import Item
from engine.planning.rendered_size import RenderedSize
from engine.planning.stated_currencies import StatedCurrencies
from engine.workflow.nodes import CallNode
from engine.workflow.paths import MISSING, as_authored, split
from engine.workflow.templates import Scope, render

_NO_ITEM: Any = {}


def list_for(node: CallNode, scope: Scope) -> Sequence[Any]:
    """The node's items: one with no `for_each` or over an object, none over a skipped node."""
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
    """Yield an item, or what is wrong with it, for each row from `start` that is not null.

    `used_bytes` is the size of the arguments that the run has stored so far. If these rows would take it past the
    limit, `Invalid` is raised before any is rendered.
    """
    positions = [position for position in range(start, len(rows)) if rows[position] is not None]
    if not positions:
        return
    binder = ArgumentBinder(node, action, scope)
    RenderedSize(used_bytes).add(node, binder, [rows[position] for position in positions])
    try:
        args_of, key_of = binder.bind(node.args, "args"), binder.bind(node.once_key, "once_key")
    except Invalid as error:
        yield from in_node(node.id, error).problems
        return
    currency = node.currency or currency
    limits_hosts = is_http(action) and node.capabilities.egress_hosts is not None
    stated = None
    for position in positions:
        try:
            args = args_of(rows[position])
            if not isinstance(args, dict):
                raise BadArgument("args", f"it must be an object, not {shown(args)}")
            action.check(args)
            if limits_hosts:
                _check_host(node, args)
            money, units = action.price(args, currency), action.count(args)
            if money:
                stated = StatedCurrencies.for_call(node, rows) if stated is None else stated
                stated.check(rows[position], money.currency)
            once_key = None if node.once_key is None else _once_key(key_of(rows[position]))
            yield Item(position, args, units, money, action.recipient(args), once_key)
        except (BadArgument, Invalid) as error:
            yield item_problem(node, error, "" if node.for_each is None else item_place(rows, position))


def item_problem(node: CallNode, error: BadArgument | Invalid, row: str) -> Problem:
    if isinstance(error, BadArgument):
        name, cause = error.name, error.cause
    else:
        name, cause = error.problems[0].place.removeprefix("args."), error.problems[0].cause
    return at_node(node.id, cause if cause.endswith((".", "?")) else f"{cause}.", row, name)


def _check_host(node: CallNode, args: Mapping[str, Any]) -> None:
    if "url" in args and not node.capabilities.allows_host(host := parse_url(str(args["url"])).host):
        raise BadArgument("url", f"the host {shown(host)} is not among the workflow's egress_hosts")


def _once_key(value: Any) -> str:
    """7 and "7" are one key, so that a JSON file and a table of the same rows agree."""
    if is_whole(value) or (isinstance(value, str) and value.strip()):
        return str(value).strip()
    raise BadArgument("once_key", f"it must be text that is not empty, or a whole number, not {shown(value)}")
