"""An `each` is planned over all of its stages, and a wrong one is refused by name."""

import jsonschema
import pytest

from engine.core.errors import Invalid
from engine.planning.plan import Plan
from engine.planning.wording import flow_words
from engine.tables.input_files import read_input
from engine.workflow.parse import parse
from engine.workflow.schema import json_schema
from tests.support.flows import FETCH, RECORD, TELL, charge, customers, dunning, flow, hook, stage
from tests.support.plans import plan_of

CHARGE = stage(charge())
SUM = {"id": "sum", "type": "transform", "input_from": "{{ctx.item}}", "code": "output = 1"}
MAIL = {"id": "mail", "type": "effect", "action_id": "email.send", "if_refused": "charge"}
MAIL["args"] = {"subject": "Your card", "text": "{{errors.charge.message}}", "to": "{{ctx.item.email}}"}


def inside(*nodes):
    return [dunning(nodes=list(nodes))]


@pytest.mark.parametrize(
    ("nodes", "said"),
    [
        (inside(dunning(id="inner")), 'node "dun/inner", type: an each ("dun") may hold only'),
        (inside({"id": "sub", "type": "subworkflow", "workflow": flow(dunning([1]))}), 'node "dun/sub/dun", type'),
        (inside({"id": "nap", "type": "wait", "seconds": 1}), 'node "dun/nap", type'),
        (inside(RECORD, CHARGE), 'node "dun/record", parent: node "charge" has not run by then'),
        (inside(SUM, CHARGE | {"if_refused": "sum"}), 'node "dun/charge", if_refused: node "dun/sum" is a transform'),
        ([FETCH, *inside(CHARGE | {"if_refused": "fetch"})], 'if_refused: node "fetch" is not inside this each'),
        (inside(CHARGE, TELL | {"body": "{{errors.charge.cause}}"}), "must be errors.ID.code or errors.ID.message"),
        (inside(CHARGE | {"cond": "{{ctx.subitem}}"}), "has no subitem here"),
        (inside(CHARGE | {"cond": "{{nodes.dun.items}}"}), 'this node is inside "dun"'),
        ([dunning(), hook(body="{{nodes.dun/charge.id}}")], "runs for each item. Read {{nodes.dun.items}}"),
        ([charge("{{ctx.rows}}"), hook(if_refused="charge")], 'node "hook", if_refused: only a node inside an each'),
        (inside(), 'node "dun", nodes: an each holds from 1 to 100'),
        (inside(*(CHARGE | {"id": f"n{n}"} for n in range(101))), "from 1 to 100 nodes"),
        (inside(CHARGE, TELL | {"if_refused": None, "if_refuse": "charge"}), 'Did you mean "if_refused"?'),
        (inside(CHARGE | {"cond": "{{ctx.item.custmer}}"}), 'has no column "custmer"'),
        ([charge("{{ctx.rows}}", cond="{{ctx.item.custmer}}")], 'has no column "custmer"'),
    ],
)
def test_a_wrong_each_is_refused_by_name(nodes, said):
    with pytest.raises(Invalid) as refusal:
        plan_of(flow(*nodes), {"rows": read_input(b"customer\ncus_0\n", "rows.csv")})
    assert said in str(refusal.value)


def test_a_bad_cell_in_a_later_stage_is_named_by_its_row_in_the_file():
    rows = read_input(b"customer,email\ncus_0,a@example.com\n\ncus_1,nobody\n", "due.csv")
    with pytest.raises(Invalid, match=r'^node "dun/mail", due.csv, row 4, to: '):
        plan_of(flow(*inside(CHARGE, MAIL)), {"rows": rows})


@pytest.mark.parametrize(
    ("over", "kinds", "items"),
    [
        ("{{ctx.rows}}", ["exact", "at_most", "at_most"], "3 items"),
        ("{{nodes.fetch.rows}}", ["at_most"] * 3, "at most 3 items"),
    ],
)
def test_the_plan_has_every_stage_at_the_most_that_it_could_do(over, kinds, items):
    document = flow(FETCH, dunning(over, for_each_max_size=3))
    plan = plan_of(document, {"rows": customers(3)})
    assert [(node.count.kind, node.count.value) for node in plan.nodes[1:]] == [(kind, 3) for kind in kinds]
    assert (plan.spend.value, Plan.from_json(plan.to_json())) == ({"USD": 15_000}, plan)
    assert flow_words(plan, plan.each[0]).startswith(f"{items}: each at most one charge, then one ")
    jsonschema.validate(parse(document).document, json_schema())
