import json

import pytest

from engine.core.rates import Rates
from engine.core.sizes import Size
from engine.planning.allowances import Allowance
from engine.planning.policy import Rule, Verdict, evaluate, facts_of
from tests.support.flows import FETCH, charge, customers, flow, hook
from tests.support.plans import plan_of

ALWAYS = Rule("always", "true", "auto_approve")
LARGE = Rule("large", "spend.USD > 1000000", quorum=2)
SMALL = Rule("small", "spend.USD <= 10000", "auto_approve")


def verdict(document, *rules, total=None, workflow="", approved=True, rates=None):
    plan = plan_of(document, {"rows": customers(2)})
    granted = None if total is None else {"charge": Allowance(size=total)}
    facts = facts_of(plan, submitter="author", workflow=workflow, version_approved=approved, granted=granted)
    return evaluate(facts, rules, Rates("USD", rates or {}))


TWO_CHARGES = flow(charge("{{ctx.rows}}"))
EUROS = TWO_CHARGES | {"currency": "EUR"}  # €100.00
UNPRICED = flow(hook() | {"body": {"amount": "88000.00"}})
RATE = {"EUR": "1.10"}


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
        "total == 10000 && largest == 5000",
    ],
)
def test_a_rule_sees_the_runs_facts(when):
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
def test_a_rule_that_cannot_be_evaluated_blocks_or_asks(decision, when):
    found = verdict(TWO_CHARGES, ALWAYS, Rule("broken", when, decision))
    assert found.decision == ("block" if decision == "block" else "require_human")
    assert any('"broken" could not be evaluated' in reason for reason in found.reasons)


@pytest.mark.parametrize(
    ("node", "when"),
    [(charge(), "total > 100"), (hook("{{nodes.fetch.rows}}", body={"amount": 5}), "count > 0")],
)
def test_a_block_waits_for_figures_that_will_be_known(node, when):
    unknown, rule = flow(FETCH, node), Rule("never", when, "block")
    assert verdict(unknown, rule).decision == "require_human"
    assert verdict(unknown, rule, total=Size(1, {"USD": 101})).decision == "block"


@pytest.mark.parametrize(("figure", "converted"), [("total", 11_000), ("spend.USD", 11_000), ("largest", 5500)])
def test_a_rule_counts_another_currency_at_its_rate_and_applies_without_one(figure, converted):
    under, at = (Rule("large", f"{figure} > {limit}", quorum=2) for limit in (converted - 1, converted))
    assert [verdict(EUROS, rule, rates=RATE).quorum for rule in (under, at)] == [2, 1]
    found = verdict(EUROS, at, ALWAYS)
    assert found.quorum == 2 and "no rate is set for EUR" in found.reasons[-1]


@pytest.mark.parametrize("rates", [{}, RATE])
def test_a_currency_with_a_rule_of_its_own_is_left_to_it(rates):
    dollars = Rule("dollars", "spend.USD > 1", quorum=2)
    assert verdict(EUROS, dollars, Rule("euros", "spend.EUR > 10000", quorum=3), rates=rates).quorum == 1
    assert verdict(EUROS, dollars, Rule("small", "spend.EUR <= 10000", "auto_approve"), rates=rates).rule == "small"
    assert verdict(EUROS, dollars, Rule("tiny", "spend.EUR <= 100", "auto_approve"), rates=rates).quorum == 2


def test_a_currency_with_no_rate_is_within_no_block():
    assert verdict(EUROS, ALWAYS, Rule("never", "total > 99999999", "block")).decision == "block"
    assert verdict(EUROS, ALWAYS, Rule("never", "spend.USD > 99999999", "block")).decision == "require_human"


def test_a_total_approves_only_what_it_can_convert():
    small = Rule("small", "total <= 11000", "auto_approve")
    assert [verdict(EUROS, small, rates=rates).decision for rates in (RATE, {})] == ["auto_approve", "require_human"]


@pytest.mark.parametrize("when", ["spend.USD > 1000000", "total > 1000000", "largest > 9", "'EUR' in currencies"])
@pytest.mark.parametrize("total", [None, Size(1)])
def test_every_rule_on_spend_applies_to_money_with_no_price(when, total):
    assert verdict(UNPRICED, Rule("large", when, quorum=2), total=total).quorum == 2
    assert verdict(UNPRICED, Rule("never", when, "block"), total=total).decision == "block"


@pytest.mark.parametrize("document", [EUROS, UNPRICED])
def test_a_rule_that_no_amount_could_make_true_does_not_apply(document):
    assert verdict(document, Rule("payroll", "total > 5 && workflow == 'payroll'", quorum=2)).quorum == 1


def test_one_amount_could_be_all_of_a_typed_ceiling():
    unknown = flow(FETCH, charge(args={"amount_cents": "{{ctx.item.cents}}"}))
    assert verdict(unknown, Rule("big", "largest > 999", quorum=2), total=Size(100, {"USD": 1000})).quorum == 2


@pytest.mark.parametrize(
    ("when", "decision"),
    [
        ("workflow == 'fees'", "require_human"),
        ("workflow.startsWith('fe') && count < 5", "require_human"),
        ("workflow != ''", "require_human"),
        ("workflow == 'other' || count < 5", "auto_approve"),
    ],
)
def test_a_name_approves_only_a_version_that_a_person_has_approved(when, decision):
    rule = Rule("fees", when, "auto_approve")
    assert verdict(TWO_CHARGES, rule, workflow="fees", approved=False).decision == decision
    assert verdict(TWO_CHARGES, rule, workflow="fees").decision == "auto_approve"
