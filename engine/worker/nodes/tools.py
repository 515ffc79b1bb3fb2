"""An agent's tools: how the model sees them, and what becomes of one call that it asks for."""

import re

from engine.actions.completions import strict_json
from engine.actions.protocol import Action
from engine.core.data import Json, data_digest, printable
from engine.core.errors import Invalid, Problem
from engine.models import Effect, EffectState, Step
from engine.planning.items import items, list_for
from engine.planning.plan import Item
from engine.worker.lease import RunLease
from engine.worker.nodes.model_calls import add_effect, finished
from engine.workflow.nodes import CallNode, Node
from engine.workflow.templates import Scope, as_text

_NAME_LENGTH = 64
_RESULT_CHARACTERS = 20_000


class OutOfToolCalls(Exception):
    pass


class Toolbox:
    """An agent's tools for one attempt, whose effects start at `first_index`."""

    def __init__(self, lease: RunLease, step: Step, node: Node, given: tuple[str, ...], first_index: int) -> None:
        self._lease, self._step, self._node = lease, step, node
        self._actions: dict[str, Action] = {}
        pinned = [lease.action(action_id) for action_id in lease.node_plan(step).uses] if given else []
        module = node.module or lease.workflow.module
        for spelling in given:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", spelling)
            if name in self._actions or len(name) > _NAME_LENGTH:
                name = f"{name[: _NAME_LENGTH - 9]}_{data_digest(spelling)[:8]}"
            meant = [action for action in pinned if spelling in action.spellings()]
            if meant:
                self._actions[name] = max(meant, key=lambda action: (action.module == module, not action.module))
        written = step.effects.filter(writes=True, state=EffectState.SUCCEEDED, index__lt=first_index).order_by("index")
        self._written = list(written)

    def definitions(self) -> list[Json]:
        return [
            {"type": "function", "function": {"name": name, "description": action.summary, "parameters": action.schema}}
            for name, action in self._actions.items()
        ]

    def already_written(self) -> list[str]:
        """Return a line for each write that succeeded in an earlier attempt."""
        names = {action.id: name for name, action in self._actions.items()}
        return [
            f"{names.get(effect.action, effect.action)} {as_text(effect.args)} gave {_told(effect)}"
            for effect in self._written
        ]

    def answer(self, function: Json, index: int, *, may_send: bool) -> str:
        """Make a tool call, and return what the model is told. Its effect has `index`, so it never gets two."""
        lease, step = self._lease, self._step
        effect = step.effects.filter(index=index).first()
        if effect is None:
            try:
                action, item = self._read(function)
            except Invalid as invalid:
                return _error(f"{invalid} Nothing was sent.")
            digest = data_digest(item.args)
            for earlier in self._written:
                if earlier.action == action.id and data_digest(earlier.args) == digest:
                    return _told(earlier)
            if index < step.list_length:  # it was refused before the action changed, and later calls have left
                return _error("The call was refused. Nothing was sent.")
            if not may_send:
                raise OutOfToolCalls
            effect = add_effect(lease, step, action, item._replace(position=index))
        return _told(finished(lease, step, effect))

    def _read(self, function: Json) -> tuple[Action, Item]:
        action = self._actions.get(function["name"])
        if action is None:
            known = f"Your tools are: {', '.join(self._actions)}." if self._actions else "You have no tools."
            raise Invalid(f'You were not given a tool named "{printable(function["name"], 100)}". {known}')
        args = strict_json(function["arguments"], "arguments")
        if not isinstance(args, dict):
            raise Invalid("The arguments must be a JSON object.")
        # They go in as data, so that a template in them stays text.
        node, scope = self._node, Scope({"args": args}, {})
        call = CallNode(
            id=node.id, type="effect", action=action.id, args="{{ctx.args}}", capabilities=node.capabilities
        )
        priced = list(items(call, action, scope, self._lease.workflow.currency, list_for(call, scope)))
        if isinstance(priced[0], Item):
            return action, priced[0]
        raise Invalid(problem for problem in priced if isinstance(problem, Problem))


def _error(cause: str) -> str:
    return as_text({"error": printable(cause)})


def _told(effect: Effect) -> str:
    if effect.state == EffectState.SKIPPED:
        return _error(f"It was not sent. {effect.error}")
    if effect.state == EffectState.FAILED:
        return _error(effect.error)
    text = as_text(effect.result)
    if len(text) > _RESULT_CHARACTERS:
        return f"{text[:_RESULT_CHARACTERS]}\n[Cut off: the result has {len(text):,} characters.]"
    return text
