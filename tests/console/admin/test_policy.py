import pytest

from console.models.workflows import SavedWorkflow
from console.operations.doctor import check_rules
from engine.models import Budget, PolicyRule
from tests.support.flows import charge, customers, flow


@pytest.mark.parametrize("quorum", [0, -1])
def test_a_quorum_below_one_is_refused(panel, quorum):
    assert list(panel.refusal(PolicyRule, name="large", when="count > 1", quorum=quorum)) == ["quorum"]


@pytest.mark.parametrize(
    "mistake", [{"when": ""}, {"when": "count >"}, {"when": "submitter == 'amdin'"}, {"group": "none"}, {"quorum": "x"}]
)
def test_a_rule_that_could_never_work_is_refused(panel, mistake):
    assert list(panel.refusal(PolicyRule, **{"name": "large", "when": "count > 1"} | mistake)) == list(mistake)


def test_a_rule_may_name_what_exists(engine, panel):
    SavedWorkflow.objects.create(name="payroll")
    when = "submitter == 'admin' && workflow == 'payroll' && 'stripe' in connections && 'email.send' in actions"
    panel.save(PolicyRule, name="named", when=when)
    assert "it uses the connection &quot;stripe&quot;" in panel.open(PolicyRule.objects.get()).text


def test_a_stored_rule_that_misleads_is_named_and_can_be_switched_off(panel):
    rule = PolicyRule.objects.create(name="old", when="spend.USD > 1000.00")
    assert "means $10.00" in panel.open(rule).text
    assert check_rules().level == "fault" and '"old"' in check_rules().text
    panel.save(rule, enabled=False)
    assert check_rules().level == "ok"
    assert list(panel.refusal(rule, enabled=True)) == ["when"]


def test_a_rules_whole_life_is_audited(panel):
    panel.save(PolicyRule, name="large", when="count > 1", quorum=2)
    panel.save(PolicyRule.objects.get(), quorum=1)
    panel.remove(PolicyRule.objects.get())
    added, changed, removed = panel.trail()
    assert (added[0], added[1]["when"]) == ("policy_rule.added", "count > 1")
    assert changed == ("policy_rule.changed", {"quorum": {"from": 2, "to": 1}})
    assert (removed[0], removed[1]["when"]) == ("policy_rule.removed", "count > 1")


def test_a_trial_lists_the_runs_that_would_differ_and_saves_nothing(engine, panel):
    _, large = (engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(count)) for count in (1, 3))
    rule = {"name": "large", "when": "spend.USD > 10000", "quorum": 2}

    def differences(thing, **changes):
        page = panel.post(thing, _try="", **changes)
        assert "matches 1 of the last 2 runs" in page.text and "spend in USD is over $100.00" in page.text
        return [(each.run, each.now, each.then) for each in page.context["adminform"].form.trial.differences]

    assert differences(PolicyRule, **rule) == [(large, "1 person", "2 people")]
    assert not PolicyRule.objects.exists()
    panel.save(PolicyRule, **rule)
    assert differences(PolicyRule.objects.get(), name="renamed", quorum=1) == [(large, "2 people", "1 person")]
    assert PolicyRule.objects.get().quorum == 2


BUDGET = {"name": "daily", "scope": "submitter", "target": "admin", "period": "day", "currency": "usd", "limit": "1"}


@pytest.mark.parametrize(("currency", "typed", "stored"), [("usd", "19.99", 1999), ("JPY", "500", 500), ("", "7", 7)])
def test_a_budget_is_typed_in_major_units(panel, currency, typed, stored):
    panel.save(Budget, **BUDGET | {"currency": currency, "limit": typed})
    panel.save(Budget.objects.get(), name="renamed")
    assert Budget.objects.values_list("currency", "limit").get() == (currency.upper(), stored)
    assert [kind for kind, _ in panel.trail()] == ["budget.added", "budget.changed"]
    assert "renamed" in panel.open(Budget).text


@pytest.mark.parametrize(
    "mistake", [{"limit": "1.005"}, {"limit": "-1"}, {"currency": "abc"}, {"target": "nobody"}, {"scope": "standing"}]
)
def test_a_budget_that_would_mislead_is_refused(panel, mistake):
    assert list(panel.refusal(Budget, **BUDGET | mistake)) == list(mistake)


def test_a_workflows_budget_names_a_saved_one_and_an_amount_its_currency(panel):
    SavedWorkflow.objects.create(name="payroll")
    assert list(panel.refusal(Budget, **BUDGET | {"scope": "workflow", "target": "payrol"})) == ["target"]
    assert list(panel.refusal(Budget, **BUDGET | {"currency": "", "limit": "500.00"})) == ["limit"]
    panel.save(Budget, **BUDGET | {"scope": "workflow", "target": "payroll", "per": "recipient", "period": "30D"})
    assert Budget.objects.values_list("per", "period").get() == ("recipient", "30d")


def test_a_standing_approvals_budget_is_out_of_reach(panel):
    signed = Budget.objects.create(name="signed", scope="standing", target="1", period="day", limit=5)
    panel.client.post(panel.url(signed, "change"), {"name": "signed", "limit": "500"})
    panel.remove(signed)
    assert Budget.objects.get().limit == 5
