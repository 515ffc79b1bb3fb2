"""A hold's frozen document, put into the words and bars of its page. Nothing here reads the live run."""

from collections.abc import Sequence
from typing import NamedTuple

from django.utils import timezone

from console.approvals.wording import count_text, moment_text, names_text, noun_of, size_text
from engine.actions.protocol import ActionClass
from engine.core.money import format_money
from engine.core.sizes import Size, max_spend
from engine.core.values import sentence_case
from engine.models import Hold, HoldKind
from engine.models.holds import BudgetDetails
from engine.planning.plan import NodePlan, Plan
from engine.planning.terms import Terms
from engine.planning.wording import size_words

KIND_TITLES: dict[str, str] = {
    HoldKind.PLAN: "New run",
    HoldKind.OVERRUN: "More than was approved",
    HoldKind.CHECKPOINT: "Checkpoint",
    HoldKind.BUDGET: "Budget used up",
    HoldKind.DRIFT: "Changed since approval",
    HoldKind.FAILURES: "Too many failures",
    HoldKind.UNKNOWN_OUTCOME: "Outcome unknown",
    HoldKind.JUDGE: "Judge not satisfied",
    HoldKind.BLOCKED_TASK: "Task blocked",
}
UNDOING = {
    ActionClass.IRREVERSIBLE: "cannot be undone.",
    ActionClass.COMPENSABLE: "can only be offset, as by a refund.",
    ActionClass.REVERSIBLE: "can be undone.",
}
OUTCOME_WORDS = {"happened": "happened", "resend": "to send again", "unsent": "left unsent"}


class Bar(NamedTuple):
    text: str
    value: int
    most: int  # the scale, which it shares with the bar beside it


class Undoing(NamedTuple):
    action_class: str
    sentence: str


def nodes_in_question(hold: Hold, plan: Plan) -> list[NodePlan]:
    """List the nodes whose writes an approval would allow."""
    own = plan.node(hold.document["node"] or "")
    if own and hold.kind not in (HoldKind.DRIFT, HoldKind.JUDGE):
        return [own]
    return [node for node in plan.nodes if node.writes and node.count.value != 0]


def systems_text(nodes: Sequence[NodePlan]) -> str:
    """Name the connections. Each stays as the admin wrote it, unless it is simply its provider's name."""
    uses = {(action.partition(".")[0], name) for node in nodes for action, name in node.uses.items() if name}
    names = sorted({sentence_case(name) if (name, name) in uses else name for _, name in uses}, key=str.lower)
    return names_text(names) if names else ""


def undoing(nodes: Sequence[NodePlan]) -> list[Undoing]:
    """Say how far the writes can be undone, the worst first."""
    nouns = {kind: sorted({node.noun[1] for node in nodes if node.action_class == kind}) for kind in UNDOING}
    return [Undoing(kind, f"These {names_text(nouns[kind])} {UNDOING[kind]}") for kind in UNDOING if nouns[kind]]


def comparison(hold: Hold) -> dict[str, list[Bar]]:
    """Build the bars of approved beside requested: the count, then a line for each currency."""
    if hold.kind not in (HoldKind.OVERRUN, HoldKind.CHECKPOINT):
        return {}
    sides = {side: Size.from_json(hold.document[side]) for side in ("approved", "requested")}
    most_count = max(size.count for size in sides.values())
    most_spend = max_spend(sides["approved"].spend, sides["requested"].spend)

    def bars(size: Size) -> list[Bar]:
        if not size:
            return [Bar("Nothing yet", 0, most_count)]
        amounts = [(code, size.spend.get(code, 0), most) for code, most in most_spend.items()]
        count = Bar(count_text(size.count, noun_of(hold)), size.count, most_count)
        return [count, *(Bar(format_money(minor, code), minor, most) for code, minor, most in amounts)]

    return {side: bars(size) for side, size in sides.items()}


def node_estimate(node: NodePlan) -> str:
    return size_words(node.count, node.spend, node.noun)


def button_text(hold: Hold, plan: Plan, size: Size, terms: Terms) -> str:
    """Word the approve button: exactly what it grants."""
    noun, details = noun_of(hold), hold.details
    granted = size_text(size, noun)
    match hold.kind:
        case HoldKind.PLAN if (
            not size
            and plan.count.value
            and all(node.frozen and not node.asks for node in nodes_in_question(hold, plan))
        ):
            return "Approve, sending nothing"
        case HoldKind.OVERRUN | HoldKind.CHECKPOINT if not size:
            return "Approve, sending none of these"
        case HoldKind.PLAN if not size:
            return "Approve the start, with no writes yet" if plan.count.value != 0 else "Approve this run"
        case HoldKind.PLAN if any(not node.frozen for node in nodes_in_question(hold, plan)):
            return f"Approve {'' if plan.count.kind == plan.spend.kind == 'exact' else 'at most '}{granted}"
        case HoldKind.BUDGET if isinstance(details, BudgetDetails):
            amount, code = details.amount, details.currency
            others = f", and the excess of {len(details.over) - 1:,} more" if len(details.over) > 1 else ""
            return f"Approve {format_money(amount, code) if code else count_text(amount)} over the budget{others}"
        case HoldKind.DRIFT:
            return f"Approve {granted} as things now stand" if size else "Approve as things now stand"
        case HoldKind.FAILURES:
            return f"Go on with {granted}"
        case HoldKind.UNKNOWN_OUTCOME:
            said = [word.outcome for word in terms.outcomes.values()]
            parts = [f"{said.count(outcome):,} {words}" for outcome, words in OUTCOME_WORDS.items() if outcome in said]
            return f"Confirm: {', '.join(parts)}" if parts else "Confirm"
        case HoldKind.JUDGE:
            return "Approve the last output"
        case HoldKind.BLOCKED_TASK:
            return "Approve another try"
    return f"Approve {granted}"


def rest_text(hold: Hold, plan: Plan, size: Size, terms: Terms) -> str:
    """Say what becomes of all that an approval does not grant."""
    sentences = []
    parts = [part for part in (terms.part, *terms.parts.values()) if part and (part.exclude or part.limit.to_json())]
    rests = {part.rest for part in parts}
    left = Size.from_json(hold.document["requested"]) - size
    if terms.repeats:
        repeats = size_text(hold.repeats, noun_of(hold))
        sentences.append(
            f"It {'skips' if terms.repeats == 'skip' else 'sends again'} what was already sent: {repeats}."
        )
    if len(rests) > 1:
        sentences.append("Some of the rest is skipped, and you are asked again about some.")
    elif rests and (left.count > 0 or terms.ceilings):
        left = Size(left.count) if terms.amend else left  # its money is partly what was taken off other items
        rest = "the rest" if terms.ceilings else f"the rest: {size_text(left, noun_of(hold))}"
        sentences.append(f"You are asked again about {rest}." if "ask" in rests else f"It skips {rest}.")
    if lowered := sum(map(len, terms.amend.values())):
        others = " Other steps still use the list's own." if sum(node.writes for node in plan.nodes) > 1 else ""
        sentences.append(f"It lowers {count_text(lowered, ('amount', 'amounts'))}.{others}")
    if terms.not_before and terms.not_before > (hold.closed_at or timezone.now()):
        sentences.append(f"Nothing is sent before {moment_text(terms.not_before)}.")
    planned = nodes_in_question(hold, plan) if hold.kind == HoldKind.PLAN else []
    if any(node.asks for node in planned):
        sentences.append("The workflow has a checkpoint, where it asks again.")
    elif any(not node.frozen for node in planned):
        sentences.append("If the run needs more, it stops and asks again.")
    return " ".join(sentences)
