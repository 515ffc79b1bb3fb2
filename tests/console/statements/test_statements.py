import json
from datetime import timedelta
from urllib.parse import urlencode

import pytest
import time_machine
import urllib3
from django.test import Client
from django.utils import timezone

from console.delivery.outbox import deliver_due
from console.models.statements import StoredStatement
from console.operations.connections import check_connection
from console.statements import making
from console.statements.making import ask_for, default_since, make_due
from engine import api
from engine.actions.http import PROVIDER as HTTP
from engine.actions.protocol import Record
from engine.actions.stripe.payments import Charge
from engine.core.errors import Invalid
from engine.models import Connection, Effect
from tests.support.flows import FETCH, charge, customers, flow, hook
from tests.support.people import owning, text_of
from tests.support.scriptless import Page

pytestmark = pytest.mark.usefixtures("engine")

KNOWN = flow(charge("{{ctx.rows}}"))


@pytest.fixture
def statement(planpin):
    """The ids in each list that has any, and the counts."""

    def make(*options, status=0, name="stripe"):
        made = json.loads(planpin("statement", name, "--json", *options, status=status).out)
        del made["since"]
        return {key: [each["id"] for each in v] if isinstance(v, list) else v for key, v in made.items() if v}

    return make


def by_hand(provider, kind="payment_intents", **fields):
    fields = {"amount": 123, "currency": "usd", "customer": "cus_hand", "confirm": "true"} | fields
    url = f"{provider.url}/v1/{kind}"
    return urllib3.request("POST", url, body=urlencode(fields)).json()["id"]


def page_for(user, url="/statements/stripe/"):
    client = Client()
    client.force_login(user)
    return Page(client, url)


def test_it_lists_what_is_missing_changed_and_outside_over_several_pages(engine, provider, statement, planpin):
    engine.run(KNOWN, rows=customers(120))
    assert statement() == {"matched": 120}
    dearer, cancelled, euros, *_, gone = provider.charges
    provider._ledger.made["payment_intents"].remove(gone)
    dearer["amount_received"], euros["currency"] = 9000, "eur"
    provider.settle(cancelled["id"], "canceled")
    by_hand(provider, confirm="false")  # it moved no money
    outside = {by_hand(provider), by_hand(provider, "refunds", payment_intent=dearer["id"])}
    found = statement(status=1)
    assert (found["matched"], found["missing"], set(found["outside"])) == (116, [gone["id"]], outside)
    assert set(found["changed"]) == {each["id"] for each in (dearer, cancelled, euros)}
    assert "The ledger has $50.00, and the provider $90.00." in planpin("statement", "stripe", status=1).out


def test_declines_retries_undos_overbooking_and_erasure_leave_no_difference(engine, provider, statement):
    provider.fault = lambda number, params: {1: "decline", 2: "requires_action", 3: "overbook"}.get(number)
    engine.connect("stripe", "stripe", concurrency=1)
    mixed = engine.submit(KNOWN, rows=customers(2))
    engine.retry(engine.approve(mixed))
    provider.fault = lambda number, params: None
    paid = engine.run(KNOWN, rows=[{"customer": "cus_undone"}])
    engine.approve(engine.undo(paid))
    agreed = {"matched": len(provider.charges) + 1}
    assert statement() == agreed and len(provider.refunds) == 1
    api.erase(paid.pk, by="admin")
    assert statement() == agreed


def test_a_write_that_is_settling_is_open_and_one_that_happened_unbeknown_is_changed(engine, provider, statement):
    provider.fault = lambda number, params: "pending"
    engine.run(KNOWN, rows=customers(1))
    made = provider.payments[0]["id"]
    provider.settle(made, "succeeded")
    assert statement() == {"open": 1}
    Effect.objects.update(state="unknown", reason="needs_person", due_at=None, provider_id=None)
    assert statement(status=1) == {"changed": [made]}
    Effect.objects.update(state="failed", reason="")
    assert statement(status=1) == {"changed": [made]}
    Effect.objects.update(state="pending", sent_at=None)  # as a backup from before it was sent has it
    assert statement(status=1) == {"changed": [made]}


def test_writes_that_leave_while_it_lists_are_neither_missing_nor_outside(engine, statement, monkeypatch):
    early, late = (engine.submit(KNOWN, rows=[{"customer": name}]) for name in ("cus_early", "cus_late"))
    original = Charge.list_records

    def list_records(*arguments):
        engine.approve(early)
        yield from original(*arguments)
        engine.approve(late)

    monkeypatch.setattr(Charge, "list_records", list_records)
    assert statement() == {"open": 2}


def test_a_second_record_of_one_write_and_a_mark_from_elsewhere_are_told_apart(engine, provider, planpin):
    engine.run(KNOWN, rows=customers(1))
    marks = {"made twice": Effect.objects.get().key, "after a restore": "unknown-0-0-0"}
    made = {by_hand(provider, **{"metadata[planpin_effect]": key}): words for words, key in marks.items()}
    found = json.loads(planpin("statement", "stripe", "--json", status=1).out)
    assert found["matched"] == 1 and [made[each["id"]] in each["text"] for each in found["outside"]] == [True, True]


def test_another_connections_writes_are_neither_missing_nor_outside(engine, provider, statement):
    engine.run(KNOWN, rows=customers(1))
    engine.connect("twin", "stripe")
    assert statement(name="twin") == {}
    provider.reset()
    assert statement(name="twin") == {} and list(statement(status=1)) == ["missing"]


def test_it_starts_on_the_day_that_is_given(engine, provider, statement):
    then = timezone.now() - timedelta(days=40)
    with time_machine.travel(then):
        engine.run(KNOWN, rows=customers(1))
        old = by_hand(provider)
    assert statement() == statement("--since", (then + timedelta(days=1)).date()) == {}
    assert statement("--since", then.date(), status=1) == {"matched": 1, "outside": [old]}


def test_a_wrong_call_or_an_unreadable_list_gives_an_error_and_no_statement(engine, planpin):
    assert 'Did you mean "stripe"' in planpin("statement", "strpie", status=2).err
    assert "no action of http lists" in planpin("statement", "crm", status=2).err
    assert "to today" in planpin("statement", "stripe", "--since", "2999-01-01", status=2).err
    engine.connect("stripe", "stripe", "/nowhere")
    failed = planpin("statement", "stripe", "--json", status=1)
    assert failed.out == "" and "The charges of stripe could not be listed" in failed.err
    with pytest.raises(Invalid, match="daily_statement"):
        check_connection(engine.connect("crm", "http", daily_statement=True))


def test_any_action_can_supply_its_own_lister(engine, statement, monkeypatch):
    engine.run(flow(hook()), rows=customers(2))
    first, now = Effect.objects.order_by("index").first(), timezone.now().timestamp()
    records = [Record("h_1", "succeeded", now, key=first.key), Record("h_2", "succeeded", now)]
    listed = lambda action, endpoint, since: records if action.id == first.action else []  # noqa: E731
    monkeypatch.setattr(type(HTTP.actions[0]), "list_records", listed)
    assert statement(name="crm", status=1) == {"matched": 1, "missing": [None], "outside": ["h_2"]}


def test_the_page_has_a_worker_compare_and_keeps_the_providers_text_as_text(engine, provider, people):
    engine.run(KNOWN, rows=customers(2))
    by_hand(provider, customer="<b>cus</b>")
    assert "being made" in page_for(people.approver).press("Compare now").text
    assert "made already" in page_for(people.approver).press("Compare now").text
    make_due()
    page = page_for(people.viewer)
    assert "2 matched" in page.text and "Done outside Planpin: 1 <b>cus</b> $1.23" in page.text
    assert "<b>cus" not in page.html and "Compare now" not in page.buttons
    assert "Differs" in page_for(people.viewer, "/statements/").text
    assert "to today" in page_for(people.author).fill({"since": "2999-01-01"}).press("Compare now").text


def test_the_page_respects_teams_and_erasure(engine, provider, people):
    provider.rows = customers(1)
    run = engine.run(flow(FETCH, charge(bound=1)))
    provider.settle(provider.charges[0]["id"], "canceled")
    ask_for(Connection.objects.get(name="stripe"), default_since())
    make_due()
    owning("crm", "support", people.author)
    assert "cus_0" in page_for(people.author).text
    other = page_for(people.viewer)
    assert "Changed: 1" in other.text and "cus_0" not in other.html and str(run.pk) not in other.html
    owning("stripe", "billing", people.author)
    assert page_for(people.viewer).status == 404 and "stripe" not in page_for(people.viewer, "/statements/").text
    api.erase(run.pk, by="admin")
    assert StoredStatement.objects.get().result is None


def test_the_daily_one_is_made_once_a_day_and_mails_only_what_is_new(engine, provider, people, smtp):
    engine.connect("stripe", "stripe", daily_statement=True)
    make_due()
    by_hand(provider)
    make_due()
    assert StoredStatement.objects.get().result["outside"] == []

    def letters_on(day):
        smtp.letters.clear()
        with time_machine.travel(timezone.now() + timedelta(days=day)):
            make_due()
            deliver_due()
        return [text_of(letter) for letter in smtp.to("admin")]

    (news,) = letters_on(1)
    assert "Done outside Planpin: 1" in news and "/statements/stripe/" in news and letters_on(2) == []
    engine.connect("stripe", "stripe", "/nowhere")
    assert "could not be made" in letters_on(3)[0] and letters_on(4) == []
    assert "The latest try failed" in page_for(people.viewer).text
    engine.connect("stripe", "stripe")
    assert letters_on(5) == []


def test_one_whose_worker_died_is_made_by_another(engine, monkeypatch):
    ask_for(Connection.objects.get(name="stripe"), default_since())
    with monkeypatch.context() as dying:
        dying.setattr(making, "_make", lambda *_: None)
        make_due()
    make_due()
    assert StoredStatement.objects.get().result is None
    with time_machine.travel(timezone.now() + making.LEASE):
        make_due()
    assert StoredStatement.objects.get().result["matched"] == 0
