"""The ledger is the one place where states change, and only as its tables allow."""

import ast
from pathlib import Path

import pytest
from django.db import IntegrityError

from engine.ledger import states
from engine.ledger.effects import Meter
from engine.ledger.runs import move_run, move_step
from engine.models import Effect, Run, Step
from engine.store.frozen import load
from tests.support.flows import charge, customers, flow
from tests.support.manual import DOCS

ROOT = Path(__file__).parents[3]
GUARDED = {"state", "tally", "metered", "spent", "superseded", "left_out", "over_budgets"}
WRITERS = {
    "update",
    "create",
    "update_or_create",
    "bulk_update",
    "save",
    "update_run",
    "saving",
    "transition",
    "setattr",
}
# What else has a state of its own: mail, a schedule's firings, and standing approvals.
OTHER_RECORDS = ("Message", "_still_mine", "Firing", "standing")


def writes_in(source):
    """The lines that assign a guarded field, or name one in a call that writes."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            named = {node.attr} if ast.unparse(node.value) != "self" else set()
        elif isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in WRITERS:
            given = [part for value in (*node.args, *node.keywords) for part in ast.walk(value)]
            named = {each.arg for each in node.keywords} | {
                each.value for each in given if isinstance(each, ast.Constant)
            }
        else:
            continue
        if named & GUARDED and not any(other in ast.unparse(node) for other in OTHER_RECORDS):
            yield node.lineno


def test_no_module_but_the_ledger_writes_a_state_or_a_meter():
    files = [*ROOT.glob("engine/**/*.py"), *ROOT.glob("console/**/*.py")]
    others = [path for path in files if not {"migrations"} & set(path.parts) and path.parent != ROOT / "engine/ledger"]
    assert [f"{path}:{line}" for path in others for line in writes_in(path.read_text())] == []


@pytest.mark.parametrize("line", ["run.state = x", "effects.update(state=x)", "step.save(update_fields=['tally'])"])
def test_that_search_finds_a_write(line):
    assert list(writes_in(line)) == [1]


@pytest.fixture
def done(engine):
    return engine.run(flow(charge("{{ctx.rows}}")), rows=customers(1))


def test_a_move_that_no_table_has_is_refused(done):
    step = done.steps.get()
    [effect] = load(step.effects.all())
    for move in (
        lambda: move_run(done, "running"),
        lambda: move_step(done, step, "active"),
        lambda: Meter(done, step).move(effect, "pending"),
        lambda: Meter(done, step).move(effect, "sending"),
    ):
        with pytest.raises(states.IllegalTransition):
            move()


@pytest.mark.parametrize(
    ("model", "nonsense"),
    [
        (Effect, {"state": "skipped"}),
        (Effect, {"state": "unknown", "reason": "checking"}),
        (Effect, {"state": "pending"}),
        (Effect, {"superseded": True}),
        (Run, {"ended_at": None}),
        (Run, {"state": "done"}),
        (Step, {"state": "succeeded"}),
    ],
)
def test_the_database_refuses_a_state_without_what_it_needs(done, model, nonsense):
    with pytest.raises(IntegrityError):
        model.objects.update(**nonsense)


def diagram(table):
    arrows = [f"  {was} --> {state}: {why}\n" for was, moves in table.items() for state, why in moves.items()]
    return f"```mermaid\nstateDiagram-v2\n{''.join(arrows)}```"


@pytest.mark.parametrize(
    "table", [states.RUN, states.STEP, states.ITEM, states.EFFECT], ids=["run", "step", "item", "effect"]
)
def test_the_manuals_diagram_is_drawn_from_the_table(table):
    assert diagram(table) in (DOCS / "states.md").read_text(), f"docs/states.md should have:\n{diagram(table)}"
