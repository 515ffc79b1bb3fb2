"""What `planpin plan` prints: for a terminal, or as Markdown for a pull request."""

import re
import textwrap

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from console.cli.plan_compare import changes
from engine.actions.protocol import ActionClass
from engine.core.data import Json
from engine.core.money import format_money, format_spend
from engine.core.values import sentence_case
from engine.planning.plan import NodePlan, Plan
from engine.planning.wording import count_words, flow_words, noun_of, size_words, spend_words

_DECISIONS = {
    "auto_approve": ("Runs without approval", "green"),
    "require_human": ("Needs approval", "yellow"),
    "block": ("Blocked", "red"),
}
_CLASS_STYLES = {ActionClass.READ: "dim", ActionClass.COMPENSABLE: "yellow", ActionClass.IRREVERSIBLE: "red"}
_PROOFS = {"sign_in": ["signed in"], "second_factor": ["with a second factor"]}
_COLUMNS = ("Node", "Class", "Count", "Spend")
NOTHING_SENT = "This is a plan. Nothing was sent."
_MARKUP = re.compile(r"[\\`*\[\]<>|#~&$@]|(?<![^\W_])_|_(?![^\W_])")


def print_plan(plan: Plan, console: Console, *, previous: Plan | None = None, review: Json | None = None) -> None:
    console.print(_text(plan.title, "bold"))
    console.print(_text(_headline(plan), "bold cyan"), soft_wrap=True)
    if plan.nodes:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
        for column in _COLUMNS:
            table.add_column(column, overflow="fold", justify="right" if column in ("Count", "Spend") else "left")
        for node in plan.nodes:
            styles = ("", _CLASS_STYLES.get(node.action_class, ""), "", "")
            cells = [
                Text("\n").join([_text(first, style), *(_text(line, "dim") for line in rest)])
                for (first, *rest), style in zip(_cells(node), styles, strict=True)
            ]
            table.add_row(*cells, style="" if node.may_run else "dim")
        console.print()
        console.print(table)
    for heading, style, sentences in _sections(plan, previous, review or {}):
        console.print()
        console.print(_text(heading, f"bold {style}"))
        for sentence in sentences:
            lines = textwrap.wrap(_visible(sentence), max(min(console.width, 110) - 4, 20), break_on_hyphens=False)
            console.print(Text.assemble(("  - ", style), "\n    ".join(lines)), soft_wrap=True)
    console.print()


def plan_markdown(plan: Plan, *, previous: Plan | None = None, review: Json | None = None) -> str:
    lines = [f"### {_escaped(plan.title)}", "", f"**{_escaped(_headline(plan))}**"]
    if plan.nodes:
        lines += ["", f"| {' | '.join(_COLUMNS)} |", "|---|---|--:|--:|"]
        for node in plan.nodes:
            lines.append(f"| {' | '.join('<br>'.join(map(_escaped, cell)) for cell in _cells(node))} |")
    for heading, _, sentences in _sections(plan, previous, review or {}):
        lines += ["", f"**{heading}**", "", *(f"- {_escaped(sentence)}" for sentence in sentences)]
    return "\n".join([*lines, "", NOTHING_SENT, ""])


def _headline(plan: Plan) -> str:
    if plan.count.value == 0 and plan.spend.value == {}:
        return "No writes"
    size = size_words(plan.count, plan.spend, noun_of(plan))
    through = sorted(
        {name for node in plan.nodes if node.writes and node.may_run for name in node.uses.values()} - {""}
    )
    return sentence_case(size) + (f", through {' and '.join(through)}" if through else "")


def _cells(node: NodePlan) -> list[list[str]]:
    """Return a node's cells: for each column, its first line and the details under it."""
    connection = node.uses.get(node.action, "")
    name = [
        node.id,
        node.action + ("" if node.action.startswith(f"{connection}.") or not connection else f" on {connection}"),
    ]
    name += [f"tool {tool}" for tool in node.uses if node.type == "agent" and tool != node.action]
    count = ["unknown" if node.count.value is None else count_words(node.count, node.noun)]
    spend = ["unknown" if node.spend.value is None else spend_words(node.spend) if node.spend.value else "none"]
    if node.each and node.count.value != 1:
        spend.append(f"{format_spend(node.each)} each")
    elif node.largest and not node.each:
        spend.append(f"largest {format_spend(node.largest)}")
    if node.hangs_on:
        count.append("may be skipped")
    if node.model_calls:
        count.append(f"model calls: at most {node.model_calls:,}")
    if node.model_cost:
        spend.append(f"model: {'unknown' if node.model_cost.value is None else spend_words(node.model_cost)}")
    return [name, [node.action_class, *(["asks first"] if node.asks else [])], count, spend]


def _sections(plan: Plan, previous: Plan | None, review: Json) -> list[tuple[str, str, list[str]]]:
    flows = [f"{each.id}, {flow_words(plan, each)}." for each in plan.each]
    sections = [
        ("For each item", "cyan", flows),
        ("Warnings", "yellow", list(plan.warnings)),
        ("Hosts", "blue", list(plan.hosts)),
    ]
    if previous is not None:
        sections.append(("Changes", "magenta", changes(previous, plan) or ["The blast radius is the same."]))
    sections.append(("Budgets", "blue", [_budget_text(budget) for budget in review.get("budgets", ())]))
    sections.append((*_DECISIONS[plan.decision], [*plan.reasons, *_approval_texts(review.get("approval"))]))
    return [section for section in sections if section[2]]


def _budget_text(budget: Json) -> str:
    if budget["problem"]:
        return str(budget["problem"])
    currency = budget["currency"]
    wanted, left, limit = (
        format_money(budget[key], currency) if currency else f"{budget[key]:,}" for key in ("wanted", "left", "limit")
    )
    rest = "is left" if currency else "writes are left"
    if budget["per"]:
        return f"{budget['name']} ({budget['period']}): at most {limit} for each recipient, which the run will check."
    text = f"{budget['name']} ({budget['period']}): this needs {wanted}, and {left} of {limit} {rest}."
    return text + (" That is not enough." if budget["wanted"] > budget["left"] else "")


def _approval_texts(approval: Json | None) -> list[str]:
    if approval is None:
        return []
    who = [f"{approval['quorum']} {'approver' if approval['quorum'] == 1 else 'approvers'}"]
    who += [f"in the {kind} {name}" for kind in ("team", "group") for name in approval[f"{kind}s"]]
    who += _PROOFS.get(approval["proof"], ())
    return [f"It needs {', '.join(who)}.", approval["warning"] or f"May sign: {', '.join(approval['deciders'])}."]


def _visible(text: str) -> str:
    """Escape control characters, so that a workflow's words cannot move the cursor or start a new line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _text(text: str, style: str = "") -> Text:
    return Text(_visible(text), style)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _visible(text))
