import re
from pathlib import Path

from engine.core.rates import NO_RATES
from engine.planning.policy import Rule
from engine.planning.rule_checks import Names, check_rule
from engine.planning.wording import noun_of, size_words
from engine.workflow.keys import ENTRY, NODE, NODE_TYPES, STAGE_TYPES, WORKFLOW
from engine.workflow.reader import read_document
from tests.support.plans import plan_of
from tests.support.reference import PAGE, REGENERATE, reference

DOCS = Path(__file__).parents[3] / "docs"
WORKFLOWS = (DOCS / "workflows.md").read_text(encoding="utf-8")


def test_the_manuals_workflows_plan_as_it_says():
    examples = re.findall(r"```yaml\n(.*?)```", WORKFLOWS, re.DOTALL)
    plans = [plan_of(read_document(text.encode(), "example.yaml")) for text in examples]
    sizes = [size_words(plan.count, plan.spend, noun_of(plan)) for plan in plans]
    assert sizes == ["at most 100 charges, at most $4,900.00", "2 charges, $14.00"]


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference(), f"Run: {REGENERATE}"


def test_the_reference_names_every_key():
    tables = [WORKFLOW, NODE, ENTRY, *NODE_TYPES.values(), *STAGE_TYPES.values()]
    names = {name for table in tables for outer, key in table.items() for name in (outer, *(key.keys or ()))}
    assert names <= set(re.findall(r"`(\w+)`", reference()))


def test_the_manuals_rules_can_be_saved():
    rules = re.findall(
        r"^\| [A-Z][^|]* \| `([^`]+)` \| `", (DOCS / "policy.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert len(rules) == 5
    for when in rules:
        check_rule(Rule("example", when), Names(connections=["stripe-live"], workflows=["late-fees"]), NO_RATES)
