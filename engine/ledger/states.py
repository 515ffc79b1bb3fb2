"""The life cycles of a run, a step and an effect: for each state, the states that may follow it, and why."""

from collections.abc import Mapping

from engine.models import EffectState as Effect
from engine.models import ItemState as Item
from engine.models import RunState as Run
from engine.models import StepState as Step

Transitions = Mapping[str, Mapping[str, str]]

_ANY_END: dict[str, str] = {Run.CANCELLED: "cancel", Run.FAILED: "broken seal"}
RUN: Transitions = {
    Run.DRAFT: {Run.AWAITING_APPROVAL: "needs a person", Run.RUNNING: "needs nobody", Run.REJECTED: "blocked"},
    Run.AWAITING_APPROVAL: {Run.RUNNING: "approve", Run.REJECTED: "reject", **_ANY_END},
    Run.RUNNING: {
        Run.AWAITING_APPROVAL: "has looked first",
        Run.HELD: "needs a person",
        Run.PAUSED: "pause",
        Run.SUCCEEDED: "all done",
        Run.PARTIAL: "some not done",
        Run.REJECTED: "blocked",
        Run.CANCELLED: "cancel",
        Run.FAILED: "a node fails",
    },
    Run.HELD: {Run.RUNNING: "approve", Run.REJECTED: "reject", Run.PARTIAL: "reject after a write", **_ANY_END},
    Run.PAUSED: {Run.RUNNING: "resume", **_ANY_END},
    Run.PARTIAL: {Run.RUNNING: "retry"},
    Run.FAILED: {Run.RUNNING: "retry"},
    Run.SUCCEEDED: {Run.PARTIAL: "a write bounces"},
}

_FINISH: dict[str, str] = {Step.DONE: "finishes", Step.SKIPPED: "is not wanted", Step.FAILED: "fails"}
STEP: Transitions = {
    Step.WAITING: {Step.FREEZING: "has a list", Step.ACTIVE: "starts", **_FINISH},
    Step.FREEZING: {Step.ACTIVE: "list stored", Step.FAILED: "fails", Step.STOPPED: "run ends"},
    Step.ACTIVE: {**_FINISH, Step.STOPPED: "run ends"},
    **{ended: {Step.WAITING: "next round"} for ended in (*_FINISH, Step.STOPPED)},
}

ITEM: Transitions = {
    Item.WAITING: {Item.DONE: "all done", Item.HANDLED: "refused", Item.FAILED: "fails", Item.SKIPPED: "taken out"},
    Item.DONE: {Item.FAILED: "a write bounces"},
    Item.HANDLED: {Item.FAILED: "a write bounces", Item.WAITING: "next round"},
    Item.FAILED: {Item.WAITING: "next round"},
    Item.SKIPPED: {Item.WAITING: "next round"},
}

_ANSWER: dict[str, str] = {Effect.SUCCEEDED: "happened", Effect.FAILED: "did not happen"}
EFFECT: Transitions = {
    Effect.PENDING: {Effect.SENDING: "reserve", Effect.SKIPPED: "skip", Effect.FAILED: "once_key conflicts"},
    Effect.SENDING: {**_ANSWER, Effect.SETTLING: "accepted", Effect.UNKNOWN: "no answer", Effect.PENDING: "try later"},
    Effect.SETTLING: {**_ANSWER, Effect.UNKNOWN: "never settles", Effect.SENDING: "a task's next attempt"},
    Effect.UNKNOWN: {
        **_ANSWER,
        Effect.SETTLING: "found",
        Effect.SENDING: "resend, same key",
        Effect.PENDING: "a person says resend",
    },
    Effect.SUCCEEDED: {Effect.FAILED: "bounces"},
}


class IllegalTransition(Exception):
    """A change of state that no table allows: a bug. The transaction is rolled back, so nothing moves."""


def check(table: Transitions, was: str, state: str) -> None:
    """Raise unless `state` may follow `was`. Anything that is not final may also stay as it is."""
    if was not in table or (state != was and state not in table[was]):
        raise IllegalTransition(f"{was} cannot become {state}")
