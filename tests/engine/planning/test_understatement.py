"""Ways in which a plan could show less than a run would do."""

import pytest

from engine.actions.catalog import load_catalog
from engine.actions.modules import ModuleSource
from tests.support.flows import FETCH, charge, flow
from tests.support.plans import figures, plan_of, refusal

ARGUMENTS = {"type": "object", "properties": {"amount": {}, "people": {}}}
POST = {"method": "POST", "path": "/", "arguments": ARGUMENTS}
CATALOG = load_catalog(
    [
        ("bank.pay", POST | {"price": {"argument": "amount", "unit": "minor", "currency": "USD"}}),
        ("bank.close", POST | {"count": "people"}),
        ("http.custom", POST),
    ],
    [ModuleSource({"id": "acme/shop", "version": "1", "commands": [{"id": "shop.pay"}]})],
)
UP_TO_TEN = {"for_each": "{{nodes.fetch.rows}}", "for_each_max_size": 10}


def effect(action, args, **more):
    return {"id": "write", "type": "effect", "action_id": action, "args": args, **more}


def plan(*nodes, **more):
    return plan_of(flow(*nodes, **more), catalog=CATALOG)


def test_a_bounded_mailing_counts_every_recipient_that_the_workflow_names():
    args = {"to": ["{{ctx.item.owner}}", "{{ctx.item.payer}}"], "cc": "{{ctx.item.boss}}", "bcc": "{{ctx.audit}}"}
    mail = effect("email.send", args | {"subject": "Due", "text": "Due"}, **UP_TO_TEN)
    found = plan(FETCH, mail, context={"audit": ["a@example.com", "b@example.com"]})
    assert figures(found)[0] == ("at_most", 50)


def test_a_bound_on_calls_does_not_bound_the_lists_inside_them():
    found = plan(FETCH, effect("bank.close", {"people": "{{ctx.item.people}}"}, **UP_TO_TEN))
    assert figures(found)[0] == ("unknown", None)


def test_a_model_cannot_be_called_as_a_free_read():
    agent = {"id": "help", "type": "agent", "model": "small", "tools": ["openai_chat"]}
    for node in (effect("openai.chat", {"model": "large", "messages": []}), agent):
        assert "only as a model or agent node" in refusal(plan, node)


def test_a_whole_amount_is_ambiguous_only_where_no_admin_has_stated_its_unit():
    found = plan(effect("bank.pay", {"amount": 500}))
    assert (figures(found)[1], found.warnings) == (("exact", {"USD": 500}), ())
    assert "ambiguous" in refusal(plan, effect("shop_pay", {"Amount": 500}))


def test_only_the_built_in_http_actions_are_exempt_from_the_providers():
    limits = {"providers": ["stripe"], "egress_hosts": ["crm.test"]}
    assert plan(effect("http.custom", {}), capabilities=limits).decision == "block"


def test_a_built_in_action_does_not_silently_stand_in_for_a_missing_modules():
    found = plan(charge([{"customer": "c"}]), module_dependency={"id": "acme/billing"})
    assert any('"acme/billing" is not installed' in warning for warning in found.warnings)


@pytest.mark.parametrize("price", [{}, {"currency": "USD"}], ids=["the workflow's", "fixed"])
def test_a_call_that_names_one_currency_is_never_priced_in_another(price):
    price = {"argument": "total", "unit": "minor"} | price
    manifest = {"id": "acme/shop", "version": "1", "commands": [{"id": "shop.pay"}]}
    catalog = load_catalog(modules=[ModuleSource(manifest, overrides={"shop.pay": {"price": price}})])

    def pay(currency):
        return plan_of(flow(FETCH, effect("shop_pay", {"total": 500, "currency": currency})), catalog=catalog)

    assert "priced in USD" in refusal(pay, "kwd")
    assert figures(pay("usd"))[1] == ("exact", {"USD": 500})
    assert figures(pay("{{nodes.fetch.currency}}"))[1] == ("unknown", None)
