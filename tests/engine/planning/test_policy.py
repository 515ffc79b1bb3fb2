import json

import pytest

from engine.core.sizes import Size
from engine.planning.policy import Rule, Verdict, check_rule, evaluate, facts_of
from tests.support.flows import FETCH, charge, customers, flow, hook
from tests.support.plans import plan_of, refusal

ALWAYS = Rule("always", "true", "auto_approve")
LARGE = Rule("large", "spend.USD > 1000000", quorum=2)
SMALL = Rule("small", "spend.USD <= 10000", "auto_approve")


def verdict(document, *rules, total=None, workflow=""):
    plan = plan_of(document, {"rows": customers(2)})
    return evaluate(facts_of(plan, submitter="author", workflow=workflow, total=total), rules)


TWO_CHARGES = flow(charge("{{ctx.rows}}"))


def test_with_no_rules_only_runs_without_writes_are_approved():
    assert verdict(flow(FETCH)).decision == verdict(flow(FETCH), LARGE).decision == "auto_approve"
    assert verdict(TWO_CHARGES).decision == "require_human"


@pytest.mark.parametrize(
    "when",
    [
        "count == 2 && spend.USD == 10000 && currencies == ['USD']",
        "class == 'compensable' && !('irreversible' in classes)",
        "connections.all(name, name.startsWith('str')) && 'stripe.charge_create' in actions",
        "workflow == 'billing' && submitter in ['author'] && size(actions) == 1",
        "spend['USD'] > 0 && spend.EUR == 0",
    ],
)
def test_a_rule_sees_the_runs_facts(when):
    check_rule(when)
    found = verdict(TWO_CHARGES, Rule("rule", when, "auto_approve"), workflow="billing")
    assert (found.decision, found.rule) == ("auto_approve", "rule")


@pytest.mark.parametrize(
    "document",
    [
        flow(FETCH, charge()),
        flow(FETCH, charge(bound=1, args={"amount_cents": "{{ctx.item.cents}}"})),
        flow(hook()),
        flow(charge("{{ctx.rows}}", 1)),
        flow(charge("{{ctx.rows}}"), capabilities={"max_spend_cents": 1}),
        flow(FETCH | {"approval": "require_human"}),
    ],
    ids=["unknown count", "unknown spend", "irreversible", "over its bound", "over its ceiling", "a read that asks"],
)
def test_no_rule_lowers_a_floor(document):
    assert verdict(document, ALWAYS, SMALL).decision == "require_human"
    assert verdict(document, ALWAYS, total=Size()).decision == "require_human"


def test_a_limit_in_one_currency_never_approves_another():
    assert verdict(TWO_CHARGES, SMALL).decision == "auto_approve"
    assert verdict(TWO_CHARGES | {"currency": "EUR"}, SMALL).decision == "require_human"


def test_all_matching_rules_apply_and_the_strictest_wins():
    rules = [ALWAYS, Rule("a", "true", quorum=3, group="finance"), Rule("b", "true", group="legal", proof="sign_in")]
    found = verdict(TWO_CHARGES, *rules, Rule("c", "false", quorum=9))
    assert (found.rule, found.quorum, found.groups, found.proof) == ("a", 3, ("finance", "legal"), "sign_in")
    assert Verdict.from_json(json.loads(json.dumps(found.to_json()))) == found
    assert verdict(TWO_CHARGES, *rules, Rule("stop", "count > 1", "block")).decision == "block"


def test_a_typed_ceiling_is_judged_at_its_total():
    unknown = flow(FETCH, charge())
    assert verdict(unknown, LARGE, total=Size()).quorum == 1
    assert verdict(unknown, LARGE, total=Size(10_000, {"USD": 50_000_000})).quorum == 2


@pytest.mark.parametrize("decision", ["auto_approve", "require_human", "block"])
@pytest.mark.parametrize("when", ["count / 0 > 1", "nonsense(", "count"])
def test_a_rule_that_cannot_be_evaluated_asks_a_person(decision, when):
    found = verdict(TWO_CHARGES, ALWAYS, Rule("broken", when, decision))
    assert found.decision == "require_human"
    assert any('"broken" could not be evaluated' in reason for reason in found.reasons)


@pytest.mark.parametrize(
    ("when", "said"),
    [
        ("", "from 1 to"),
        ("count >", "not valid CEL at line 1"),
        ("true || cuont > 1", 'Did you mean "count"?'),
        ("true || workflow.startswith('a')", 'Did you mean "startsWith"?'),
        ("spend.usd > 1", "spend.USD"),
        ("spend.total > 1", "not a currency"),
        ("spend > 100", "when: "),
        ("count", "not true or false"),
    ],
)
def test_a_wrong_rule_is_refused_when_it_is_saved(when, said):
    assert said in refusal(check_rule, when)
