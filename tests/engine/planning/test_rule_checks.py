import pytest

from engine.core.rates import NO_RATES
from engine.planning.policy import Rule
from engine.planning.rule_checks import Names, check_rule
from engine.planning.rule_words import rule_words
from tests.support.plans import refusal

NAMES = Names(
    connections=["stripe"],
    actions=["stripe.charge_create", "stripe.refund_create"],
    irreversible_actions=["stripe.refund_create"],
    workflows=["payroll"],
    users=["author"],
    groups=["finance"],
)


def check(when, *fields, **more):
    check_rule(Rule("rule", when, *fields, **more), NAMES, NO_RATES)


@pytest.mark.parametrize(
    ("when", "said"),
    [
        ("", "from 1 to"),
        ("count >", "not valid CEL at line 1"),
        ("true || cuont > 1", 'Did you mean "count"?'),
        ("true || workflow.startswith('a')", 'Did you mean "startsWith"?'),
        ("spend.usd > 1", "spend.USD"),
        ("spend.total > 1", "not a currency"),
        ("spend > 100", "Write total"),
        ("count", "not true or false"),
        ("count > 5 && total", "not true or false"),
        ("spend.USD > 1000.00", "1000.00 means $10.00. For $1,000.00, write 100000"),
        ("count > 9 && 19.99 <= largest", "write 1999"),
        ("spend['KWD'] + 1 > 1.5", "write 1500"),
        ("spend.USD + spend.EUR > 5", "mixes USD and EUR"),
        ("count == '5'", "is text"),
        ("connections == 'stripe'", "in LIST"),
        ("count > 9 && workflow.name == 'payroll'", "has no field"),
        ("count > 9 && 'pay' in workflow", "not a list"),
        ("count > 9 && actions.startsWith('stripe')", "needs text"),
        ("count > 9 && workflow.matches('(')", "not a valid regex"),
        ("class == 'irreversable'", 'Did you mean "irreversible"?'),
        ("class >= 'compensable'", "alphabet"),
        ("'strpie' in connections", 'no connection "strpie"'),
        ("connections == ['strpie']", 'no connection "strpie"'),
        ("actions.exists(each, each == 'stripe_refund_create')", 'Did you mean "stripe.refund_create"?'),
        ("submitter in ['author', 'autor']", 'no user "autor"'),
        ("workflow == 'payrol'", 'no saved workflow "payrol"'),
        ("'eur' in currencies", '"EUR"'),
        ("has(spend.EUR)", "in currencies"),
        ("false", "no run can match"),
        ("total < 0", "no run can match"),
        ("count > 10 && class != 'read' && 5 > count", "no run can match"),
        ("class == 'read' && class == 'reversible'", "no run can match"),
        ("workflow != 'payroll' || workflow != ''", "every run matches"),
    ],
)
def test_a_rule_that_cannot_bind_or_that_misleads_is_refused(when, said):
    assert said in refusal(check, when)


@pytest.mark.parametrize("decision", ["auto_approve", "block"])
@pytest.mark.parametrize("asks", [{"quorum": 2}, {"group": "finance"}, {"proof": "sign_in"}])
def test_only_a_rule_that_asks_people_says_which(decision, asks):
    check("true", **asks)
    assert refusal(check, "true", decision, **asks).startswith(*asks)


@pytest.mark.parametrize("when", ["class == 'irreversible'", "'stripe.refund_create' in actions && total < 500"])
def test_an_approval_that_a_floor_always_overrules_is_refused(when):
    check(when)
    assert "standing approval" in refusal(check, when, "auto_approve")


def test_an_approval_may_be_saved_before_its_workflow():
    check("workflow == 'fees' && class != 'irreversible'", "auto_approve")


@pytest.mark.parametrize(
    ("when", "words"),
    [
        ("true", "It matches every run."),
        ("total > 1000000", "if its total spend is over $10,000.00."),
        ("500 <= spend['JPY'] // a comment", "if its spend in JPY is at least ¥500."),
        ("count >= 0x3E8 && count < 1001u", "is at least 1,000 and its number of writes is under 1,001."),
        ("'stripe' in connections && workflow == \"\"", 'uses the connection "stripe" and it is not a saved workflow.'),
        ("(largest > 5 || count > 1) && !('read' in classes)", "is over 1) and it does not use the class"),
        ("currencies.exists(code, code != 'USD')", 'for some currency that it uses, that currency is not "USD".'),
        ("!(submitter in ['author',])", 'its submitter is none of "author".'),
        (r"workflow.matches(r'^pay\w+')", r'its saved name matches "^pay\w+".'),
        ("double(spend.USD) / 100.0 > 1e3", "`double(spend.USD) / 100.0 > 1e3` holds."),
        ("spend.exists(code, spend[code] > 5)", "holds."),
        ("count > {'payroll': 5, '': -1}[workflow]", "holds."),
        ("count > (workflow == '''payroll''' ? 5 : size(actions))", "holds."),
    ],
)
def test_a_sound_rule_is_accepted_and_put_into_words(when, words):
    check(when)
    assert words in rule_words(when, "USD")
