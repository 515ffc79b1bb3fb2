from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
from django.test import Client

from console.accounts.tokens import issue_token
from console.web.lists import PAGE
from engine import api
from engine.models import Effect, Recipient
from tests.support.deciding import rule
from tests.support.flows import FETCH, charge, customers, flow
from tests.support.people import owning, smtp  # noqa: F401
from tests.support.scriptless import Page

KNOWN = flow(charge("{{ctx.rows}}"))


@pytest.fixture
def search(engine, people):
    def ask(text, user=people.viewer, **token):
        client = Client(headers={"Authorization": f"Bearer {issue_token(user, 'test', **token)}"})
        found, url = [], "/api/v1/effects/"
        page = client.get(url, {"q": text, "page_size": 2}).json()
        while found.extend(page["results"]) or page["next"]:
            page = client.get(page["next"]).json()
        return found

    return ask


@pytest.fixture
def page(engine, people, visit):
    return lambda text, user=people.viewer: Page(
        client := visit(user), "", client.get("/search/", {"q": text}, follow=True)
    )


def refund(payment):
    args = {"payment_intent": payment, "amount_cents": 700}
    return flow({"id": "refund", "type": "effect", "action_id": "stripe.refund_create", "args": args}, name="Goodwill")


def test_a_recipient_is_found_in_every_run_whatever_its_case_with_who_approved(engine, search):
    first = engine.run(KNOWN, rows=customers(11))
    rule(decision="auto_approve")
    second = engine.work(engine.submit(KNOWN, rows=[{"customer": "CUS_1"}]))
    rule(name="Ask")
    waiting = engine.submit(KNOWN, rows=customers(2))
    found = search(" Cus_1 ")
    assert [each["run"] for each in found] == [str(run.pk) for run in (waiting, second, first)]
    approvals = [each["approval"] and (each["approval"]["basis"], each["approval"]["by"]) for each in found]
    assert approvals == [None, ("policy", []), ("people", ["approver"])]
    assert search("cus_") == search("%") == []


def test_each_write_names_those_who_granted_it_and_not_those_who_granted_another(engine, search, provider):
    provider.rows = customers(3)
    later = charge("{{ctx.rows}}", id="later")
    run = engine.run(flow(FETCH, charge(bound=1), later), rows=[{"customer": "cus_later"}])
    engine.approve(run, "overrun", by=["canary"], limit={"count": 1}, rest="ask")
    engine.approve(run, by=["second"])
    signers = [search(name)[0]["approval"]["by"] for name in ("cus_0", "cus_2", "cus_later")]
    assert signers == [["canary"], ["second"], ["approver"]]


def test_a_providers_id_is_found_even_after_the_write_has_bounced(engine, search, provider):
    provider.add_payment("pi_1", 5000)
    run = engine.run(refund("pi_1"))
    made = provider.refunds[0]["id"]
    assert [(each["state"], each["provider_id"]) for each in search(made)] == [("succeeded", made)]
    provider.bounce(made)
    engine.work_ahead(run, 2 * 86_400)
    assert [each["state"] for each in search(made)] == ["failed"]


def test_every_address_of_a_mail_is_found_also_in_what_was_stored_before_the_index(engine, search, smtp):  # noqa: F811
    engine.connect("email", "email", base_url=smtp.url, encrypted_secret="", options={"from": "billing@example.com"})
    args = {"to": [f"Reader {n} <r{n}@example.com>" for n in range(5)], "bcc": "Copy@example.com"}
    node = {"id": "tell", "type": "effect", "action_id": "email.send", "args": args | {"subject": "News", "text": "-"}}
    engine.run(flow(node))
    texts = ("R4@example.com", "copy@example.com", smtp.letters[0]["Message-ID"].strip(" <>"))
    assert [len(search(text)) for text in texts] == [1, 1, 1]
    Recipient.objects.all().delete()
    Effect.objects.update(provider_id=None)
    with connection.schema_editor() as editor:
        import_module("engine.migrations.0003_format_2_data").index_stored_writes(apps, editor)
    assert [len(search(text)) for text in texts] == [1, 1, 1]


def test_a_retried_write_is_found_once(engine, search, provider):
    provider.fault = lambda number, params: "decline" if number == 1 else None
    engine.retry(engine.run(KNOWN, rows=customers(1)))
    assert [each["state"] for each in search("cus_0")] == ["succeeded"]


def test_teams_and_token_scopes_bound_what_is_found(engine, search, page, people):
    run = engine.run(KNOWN, rows=customers(1))
    engine.submit(KNOWN, submitter="second", rows=customers(1))
    assert [each["run"] for each in search("cus_0", people.author, scopes=["submit"])] == [str(run.pk)]
    owning("stripe", "billing", people.author)
    assert len(search("cus_0", people.author)) == 2 and search("cus_0") == []
    for text in ("cus_0", run.pk, engine.provider.charges[0]["id"]):
        assert "Nothing was found" in page(text).text and "Nothing was found" not in page(text, people.author).text


def test_erasure_takes_a_run_out_of_the_index(engine, search):
    api.erase(engine.run(KNOWN, rows=customers(1)).pk, by="admin")
    assert search("cus_0") == search(engine.provider.charges[0]["id"]) == []
    assert not Recipient.objects.exists() and Effect.objects.get().provider_id is None


def test_the_page_says_whether_a_customer_was_refunded_when_and_by_whose_word(engine, page, provider):
    engine.run(KNOWN, rows=customers(1))
    engine.approve(engine.submit(refund(provider.charges[0]["id"])), by=["approver", "second"])
    text = page("cus_0").text
    assert provider.refunds[0]["id"] in text and "$7.00" in text and "UTC approver and second Goodwill" in text


def test_the_page_finds_a_run_by_any_form_of_its_id_and_keeps_text_as_text(engine, page):
    run = engine.submit(KNOWN, rows=[{"customer": "<b>x</b>"}] * (PAGE + 1))
    for text in (run.pk, run.pk.hex.upper(), run.pk.hex[:8], f"https://example.com/queue/{run.holds.get().pk}/"):
        assert f"/runs/{run.pk}/" in page(text).html
    found = page("<B>x</b>")
    assert "<b>x" not in found.html.lower() and found.text.count("Not sent") == PAGE and "Older" in found.text
    assert "Nothing was found" in page("\0" + "x" * 5000).text


def test_no_search_reads_a_whole_table(engine):
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SET enable_seqscan = off")
        plan = api.find_writes("cus_0").order_by("-id").explain()
        if connection.vendor == "postgresql":
            cursor.execute("RESET enable_seqscan")
    assert "recipient_by_name" in plan and "effect_by_provider_id" in plan and "SCAN" not in plan
