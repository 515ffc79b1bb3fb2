import re

import pytest

from engine.actions.catalog import load_catalog
from engine.planning.planner import make_plan
from engine.workflow.parse import parse
from engine.workflow.reader import read_document
from tests.support.manual import DOCS, examples


def test_the_readmes_workflow_plans_as_one_charge_of_fifty_dollars():
    [text] = examples("../README.md", "yaml")
    plan = make_plan(parse(read_document(text.encode(), "charge.yaml")), {}, load_catalog()).plan
    assert (plan.count.value, plan.spend.value) == (1, {"USD": 5000})


@pytest.mark.parametrize("page", [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))], ids=lambda page: page.name)
def test_every_link_in_the_manual_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
