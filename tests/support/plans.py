"""Planning with no server, for tests of the reader and the planner."""

import pytest

from engine.actions.catalog import load_catalog
from engine.core.errors import Invalid
from engine.planning.planner import make_plan
from engine.workflow.inputs import resolve_inputs
from engine.workflow.parse import parse


def planned(document, inputs=None, *, saved=None, catalog=None, **options):
    workflow = parse(document, saved)
    return make_plan(workflow, resolve_inputs(workflow, inputs or {}), catalog or load_catalog(), **options)


def plan_of(document, inputs=None, **options):
    return planned(document, inputs, **options).plan


def figures(plan):
    """The count and the spend of a plan or of one of its nodes."""
    return (plan.count.kind, plan.count.value), (plan.spend.kind, plan.spend.value)


def refusal(call, *args, **options):
    with pytest.raises(Invalid) as caught:
        call(*args, **options)
    return str(caught.value)


def transform(node_id, code, input_from=None, **more):
    return {"id": node_id, "type": "transform", "code": code, "input_from": input_from, **more}
