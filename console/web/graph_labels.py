"""What the graph says of each node of a run."""

from collections.abc import Sequence
from typing import NamedTuple

from django.core.cache import cache

from console.approvals.wording import count_text
from console.web.graph import Box, Graph, lay_out
from console.web.terms import name_of
from engine.core.data import printable
from engine.core.errors import Invalid
from engine.core.money import format_spend
from engine.core.sizes import Size
from engine.models import Hold, HoldKind, Run, Step, StepState
from engine.models.runs import UNDER_WAY
from engine.planning.plan import NodePlan, Plan
from engine.planning.wording import ITEMS, count_words, spend_words
from engine.workflow.nodes import Workflow
from engine.workflow.parse import parse

LINE_LENGTH = 38


class Outline(NamedTuple):
    needs: dict[str, frozenset[str]]
    labels: dict[str, str]
    currency: str


NO_OUTLINE = Outline({}, {}, "USD")  # its nodes are drawn with no edges


def outline_of(run: Run) -> Outline:
    """Return a workflow's outline, cached: a live page asks every second and a workflow may be megabytes long."""
    if run.erased_at:
        return NO_OUTLINE
    key = f"outline:2:{run.workflow_digest}"
    outline: Outline | None = cache.get(key)
    if outline is None:
        try:
            workflow = parse(run.stored("workflow"))
        except Invalid:  # a page must open even on a stored workflow that this version refuses
            return NO_OUTLINE
        needs = _needs(workflow)
        outline = Outline(needs, {node.id: node.label for node in workflow.nodes}, workflow.currency)
        cache.set(key, outline, 86_400)
    return outline


def _needs(workflow: Workflow) -> dict[str, frozenset[str]]:
    """Map nodes to what they follow. A stage follows the one before it in its branch, or the one that was refused."""
    needs, last = {}, dict[str, str]()
    for node in workflow.nodes:
        needs[node.id] = node.reads | ({node.parent} if node.parent else set())
        if node.within:
            branch = node.handles or node.within
            needs[node.id] = (node.reads - needs[node.within] - node.reads_stages) | {last.get(branch, branch)}
            last[branch] = node.id
    return needs


def graph_of(outline: Outline, plan: Plan, steps: Sequence[Step], hold: Hold | None = None) -> Graph:
    return lay_out([_box(step, plan, outline, hold) for step in steps], outline.needs)


def _box(step: Step, plan: Plan, outline: Outline, hold: Hold | None) -> Box:
    node, each = plan.node(step.node), plan.each_of(step.node)
    held = hold is not None and hold.step_id == step.pk
    lines = _lines(step, node) if node else []
    if each and step.is_each:
        lines = [count_text(step.output_length, ITEMS) if step.frozen else count_words(each.count, ITEMS)]
    elif each and (refused := next((one["handles"] for one in each.stages if one["id"] == step.node), None)):
        lines = [f"if {refused.rpartition('/')[2]} is refused", *lines]
    if node and hold and held and hold.kind in (HoldKind.OVERRUN, HoldKind.CHECKPOINT):
        lines = _waiting_lines(Size.from_json(hold.document["requested"]), node.noun)
    return Box(
        id=step.node,
        name=printable(outline.labels.get(step.node) or name_of(step, node), 33),
        kind=printable(node.action if node else step.type, 24),
        lines=tuple(printable(line, LINE_LENGTH) for line in lines),
        action_class=node.action_class.value if node else "",
        state="held" if held else "forced" if step.forced else "running" if step.state in UNDER_WAY else step.state,
        current=held or step.state in UNDER_WAY,
    )


def _lines(step: Step, node: NodePlan) -> list[str]:
    if step.state != StepState.WAITING and (total := sum(step.tally.values())):
        done = f"{step.tally.get('succeeded', 0):,} of {total:,} succeeded"
        return [done, *([format_spend(step.spent)] if step.spent else [])]
    return [count_words(node.count, node.noun), *([] if node.spend.value == {} else [spend_words(node.spend)])]


def _waiting_lines(size: Size, noun: Sequence[str]) -> list[str]:
    return [f"{count_text(size.count, noun)} waiting", *([format_spend(size.spend)] if size.spend else [])]
