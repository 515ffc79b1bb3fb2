"""One attempt of an agent or a model. Its last model call holds the whole conversation, so any process can go on."""

from datetime import timedelta

from django.db.models import QuerySet

from engine.actions.completions import value_of
from engine.actions.openai import JUDGE_CALL, STEP_CALL, Chat
from engine.core.data import Json, dumps
from engine.models import AttemptOutcome, Effect, Step
from engine.models.effects import Kind
from engine.worker.lease import RunLease
from engine.worker.nodes.history import Ending, History, failure
from engine.worker.nodes.inputs import given_to, rendered
from engine.worker.nodes.model_calls import add_chat, fault_of, finished
from engine.worker.nodes.tools import OutOfToolCalls, Toolbox
from engine.workflow.nodes import AgentNode, ModelNode
from engine.workflow.templates import as_text

# Every step stores the conversation so far, so what is stored grows with steps times length.
_STEPS_TIMES_BYTES = 64 * 1024 * 1024


class Conversation:
    """A model node is an agent with one step and no tools."""

    def __init__(self, lease: RunLease, step: Step, node: AgentNode | ModelNode, history: History) -> None:
        self._lease, self._step, self._node, self._history = lease, step, node, history
        agent = node if isinstance(node, AgentNode) else None
        self._max_steps, self._max_tool_calls = (agent.max_steps, agent.max_tool_calls) if agent else (1, 0)
        self._timeout_s = agent.timeout_s if agent else None
        self._tools = Toolbox(lease, step, node, agent.tools if agent else (), history.first_index)

    @property
    def _steps(self) -> QuerySet[Effect]:
        return self._history.effects.filter(action=Chat.id, recipient__startswith=STEP_CALL)

    @property
    def _tool_calls(self) -> QuerySet[Effect]:
        return self._history.effects.exclude(id__in=self._steps).exclude(action=Chat.id, recipient=JUDGE_CALL)

    def used(self) -> Json:
        return {
            "steps": self._steps.count(),
            "max_steps": self._max_steps,
            "tool_calls": self._tool_calls.count(),
            "max_tool_calls": self._max_tool_calls,
        }

    def attempt(self, guidance: str | None) -> Ending:
        chat = self._steps.last()
        request = {} if chat else self._request(self._opening(guidance))
        while True:
            if chat is None:
                number = self._steps.count() + 1
                if len(dumps(request)) * number > _STEPS_TIMES_BYTES:
                    return failure(f"The conversation is too long to store at step {number}.")
                chat = add_chat(self._lease, self._step, request, f"{STEP_CALL} {number} of {self._max_steps}")
            if fault := fault_of(finished(self._lease, self._step, chat)):
                return failure(fault)
            message = chat.result["message"]
            if "tool_calls" not in message:
                if not message["content"].strip() and self._steps.count() == 1:  # after tools it can mean "done"
                    return failure("The model's answer was empty.")
                return Ending(AttemptOutcome.SUCCEEDED, facts={"output": value_of(message["content"])})
            # No tool is called for an attempt that cannot go on to read the result.
            if chat.index + 1 == self._step.list_length and (spent := self._spent()):
                return failure(spent)
            try:
                request = self._request([*chat.args["messages"], message, *self._answers(chat)])
            except OutOfToolCalls:
                return failure(f"It asked for more tool calls than its limit of {self._max_tool_calls}.")
            if tokens := chat.result["tokens"]:
                request["counted"] = {"messages": len(chat.args["messages"]), "tokens": tokens["input"]}
            chat = None

    def _opening(self, guidance: str | None) -> list[Json]:
        node = self._node
        system = rendered(self._lease, node, node.system, "system")
        parts = [as_text(given) for given in given_to(self._lease, node)]
        if rejected := self._history.last_rejected():
            parts.append(f"Your earlier output:\n{as_text(rejected['output'])}")
        if guidance:
            parts.append(guidance)
        if written := self._tools.already_written():
            parts.append("\n".join(["These calls succeeded in an earlier attempt. Do not make them again:", *written]))
        opening = [{"role": "system", "content": as_text(system)}] if system else []
        return [*opening, {"role": "user", "content": "\n\n".join(parts) or "Begin."}]

    def _request(self, messages: list[Json]) -> Json:
        tools = self._tools.definitions()
        return {"model": self._node.model, "messages": messages} | ({"tools": tools} if tools else {})

    def _answers(self, chat: Effect) -> list[Json]:
        answers = []
        for index, call in enumerate(chat.result["message"]["tool_calls"], chat.index + 1):
            may_send = self._tool_calls.count() < self._max_tool_calls
            told = self._tools.answer(call["function"], index, may_send=may_send)
            answers.append({"role": "tool", "tool_call_id": call["id"], "content": told})
        return answers

    def _spent(self) -> str | None:
        if self._steps.count() >= self._max_steps:
            return f"It needed more steps than its limit of {self._max_steps}."
        if self._timeout_s is not None and self._time_in_calls().total_seconds() >= self._timeout_s:
            return f"Its calls took longer than its limit of {self._timeout_s:g} seconds."
        return None

    def _time_in_calls(self) -> timedelta:
        """Sum the time spent in calls, not since the attempt began: waiting for a person is not the agent's doing."""
        tries = self._step.attempts.filter(effect__in=self._history.effects).order_by("id")
        last = {row[0]: row[1:] for row in tries.values_list("effect_id", "budget", "effect__sent_at", "at")}
        return sum((end - start for kind, start, end in last.values() if start and kind != Kind.PERSON), timedelta())
