"""The run's page, the lists and their exports."""

import csv
import io
import json

import pytest
from django.db import connection
from django.template.loader import render_to_string
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from console.audit import trail
from console.runs import commands
from console.web.exports import cell
from console.web.progress import Progress, rate_of
from engine import api
from engine.models import Budget, Run
from tests.support.deciding import approve, charged, open_request, reject
from tests.support.flows import FETCH, charge, customers, flow
from tests.support.holds import invoices
from tests.support.scriptless import Page


def table(response):
    assert response.streaming
    return list(csv.DictReader(io.StringIO(b"".join(response.streaming_content).decode("utf-8-sig"))))


@pytest.fixture
def partial_run(holds, provider):
    provider.fault = lambda number, params: "decline" if params["customer"] in ("cus_1", "cus_2") else None
    run = holds.finish(holds.plan(invoices(1000, 2000, 3000, 4000)), comment="Matches the ledger.")
    provider.fault = lambda number, params: None
    return run


def post(client, address, **form):
    return client.post(address, form | {"csrfmiddlewaretoken": client.cookies["csrftoken"].value}, follow=True)


def act(client, run, verb):
    page = Page(client, reverse("run_action", args=[run.pk, verb]))
    return page.press(list(page.buttons)[-1])


def test_the_run_page_shows_progress_spend_causes_and_who_decided(partial_run, visit, people):
    text = Page(visit(people.viewer), reverse("run", args=[partial_run.pk])).text
    for words in ("2 of 4 charges succeeded", "$50.00 of $100.00", "first at #2", "Signed by approver"):
        assert words in text
    assert "approver approved 4 charges, $100.00 Matches the ledger." in text
    assert text.count("first at #") == 1 and "Retry" not in text


def test_polling_stops_once_the_run_is_at_rest(holds, visit, people):
    request, client = holds.plan(), visit(people.viewer)
    url, poll = reverse("run", args=[request.hold.run_id]), {"HX-Request": "true", "HX-Target": "live"}
    waiting = client.get(url, headers=poll)
    assert waiting.status_code == 200 and b"<html" not in waiting.content and b'class="graph"' in waiting.content
    holds.finish(request)
    assert client.get(url, headers=poll).status_code == 286


def test_time_left_comes_from_the_recent_rate(holds):
    run = holds.checkpoint().hold.run
    steps = list(run.steps.all())
    assert 0 < rate_of(steps) <= 2
    assert Progress(run.tally, rate=2).seconds_left == 14
    steps[1].effects.filter(state="succeeded").update(sent_at="2020-01-01T00:00:00Z")
    assert rate_of(steps) is None


def test_retry_and_undo_act_only_when_posted(partial_run, visit, people, provider):
    client = visit(people.author)
    client.get(reverse("run_action", args=[partial_run.pk, "retry"]))
    assert len(charged(provider)) == 2
    act(client, partial_run, "retry")
    assert len(charged(provider)) == 4
    act(client, partial_run, "undo")
    api.work_until_idle()
    undo = Page(client, reverse("run", args=[partial_run.undos.get().pk]))
    assert "4 refunds, $100.00. The run waits for a decision" in undo.text
    assert provider.refunds == []


def test_the_retry_form_sends_only_the_ticked_items(partial_run, visit, people, provider):
    client, address = visit(people.author), reverse("run_action", args=[partial_run.pk, "retry"])
    failed = partial_run.effects.filter(state="failed").latest("index")
    assert f"#{failed.index + 1} {failed.recipient}" in Page(client, address).text
    post(client, address, **{f"only-{failed.step.position}": failed.index})
    api.work_until_idle()
    assert (len(charged(provider)), failed.recipient in charged(provider)) == (3, True)


def test_a_run_whose_read_failed_offers_a_retry(holds, engine, visit, people):
    run = holds.finish(open_request(engine.submit(flow(FETCH | {"path": "/missing"}, charge(bound=1)))))
    assert (run.state, run.tally["failed"]) == ("failed", 0)
    assert "Retry the failures" in Page(visit(people.author), reverse("run", args=[run.pk])).text


def test_pause_resume_and_cancel_and_a_refusal_in_words(holds, visit, people, provider):
    request, client = holds.plan(), visit(people.approver)
    approve(request, people.approver)
    run, states = request.hold.run, []
    assert visit(people.viewer).get(reverse("run_action", args=[run.pk, "cancel"])).status_code == 403
    for verb in ("pause", "resume", "cancel"):
        act(client, run, verb)
        states.append(Run.objects.get().state)
    assert states == ["paused", "running", "cancelled"] and charged(provider) == []
    refused = post(client, reverse("run_action", args=[run.pk, "pause"]))
    assert "this one is cancelled" in refused.content.decode()


def test_results_download_with_formulas_defused(holds, visit, people):
    rows = [{"customer": name} for name in ("=1+1", 'a,"b"')]
    run = holds.finish(holds.ask(charge("{{ctx.rows}}"), name="@SUM(A1)", rows=rows))
    client = visit(people.viewer)
    results = table(client.get(reverse("run_results", args=[run.pk])))
    assert [(row["item"], row["recipient"], row["amount"]) for row in results] == [
        ("1", "'=1+1", "50.00"),
        ("2", 'a,"b"', "50.00"),
    ]
    assert table(client.get(reverse("runs_export")))[0]["title"] == "'@SUM(A1)"
    assert table(client.get(reverse("audit_export"), {"topic": "request"}))[0]["subject"] == "'@SUM(A1)"


@pytest.mark.parametrize("text", ["=A1", "+1", "-1", "@x", "\t=1", "\r=1", "  =1", "＝1"])
def test_no_cell_opens_as_a_formula(text):
    assert cell(text) == f"'{text}"


def test_the_receipt_downloads_as_json_lines(partial_run, visit, people):
    response = visit(people.viewer).get(reverse("run_receipt", args=[partial_run.pk]))
    lines = [json.loads(line) for line in b"".join(response.streaming_content).splitlines()]
    assert "attachment" in response["Content-Disposition"] and len(lines) > partial_run.event_count


def test_runs_are_filtered_alike_on_the_page_and_in_the_export(holds, visit, people):
    holds.finish(holds.plan(name="Paid"))
    reject(holds.plan(name="Refused"), people.approver)
    client = visit(people.viewer)
    for query, titles in (("state=rejected", ["Refused"]), ("q=pai", ["Paid"]), ("until=2001-01-01", [])):
        assert [row["title"] for row in table(client.get(f"{reverse('runs_export')}?{query}"))] == titles
        assert [run.title for run in client.get(f"{reverse('runs')}?{query}").context["page"]] == titles
    assert client.get(reverse("runs_export"), {"since": "soon"}).status_code == 400


def test_the_audit_trail_merges_decisions_and_keeps_details_for_admins(holds, visit, people):
    reject(holds.plan(), people.second, comment="Wrong month")
    trail.record("admin", "connection.changed", "crm", address={"from": "http://a", "to": "http://b"})
    lines = table(visit(people.admin).get(reverse("audit_export")))
    assert [(line["by"], line["kind"]) for line in lines[:2]] == [
        ("admin", "connection.changed"),
        ("second", "request.rejected"),
    ]
    assert lines[0]["details"] == "address: http://a → http://b"
    client = visit(people.viewer)
    text = Page(client, reverse("audit")).text
    assert "Wrong month" in text and "Connection changed" in text and "http://b" not in text
    assert [line["kind"] for line in table(client.get(reverse("audit_export"), {"by": "second"}))] == [
        "request.rejected"
    ]
    assert client.get(reverse("audit"), {"since": "soon"}).status_code == 400


def test_the_queue_puts_mine_first_and_drops_what_is_closed(holds, visit, people):
    people.second.set_roles(["author", "approver"])
    open_request(commands.start(people.second, flow(charge("{{ctx.rows}}"), name="Theirs"), {"rows": customers(1)}))
    holds.plan(name="Mine")
    reject(holds.plan(name="Over"), people.approver)
    text = Page(visit(people.second), reverse("queue")).text
    order = ["Waiting for you", "Mine", "Waiting for others", "Theirs", "Recently closed", "Over ·"]
    assert sorted(order, key=text.index) == order
    assert "1 request waits for you" in Page(visit(people.second), reverse("overview")).text


def test_the_page_for_a_server_error_needs_no_database():
    assert "a decision never counts twice" in render_to_string("500.html")


def test_the_number_of_queries_for_a_page_does_not_grow_with_its_rows(holds, visit, people):
    client = visit(people.approver)

    def queries_with(size):
        for number in range(size // 4):
            name = f"{size}-{number}"
            run = holds.finish(holds.plan(invoices(*range(100, 100 + size)), name=name))
            waiting = holds.then(holds.overrun(size), limit={"count": 1}, rest="ask")
            planned = holds.plan(invoices(*range(100, 100 + size)), name=name)
            standing = holds.standing(name)
            Budget.objects.create(name=name, scope="submitter", target="nobody", period="day", limit=5)
        urls = [reverse(name) for name in ("overview", "queue", "runs", "audit", "standing_list")]
        urls += [reverse("request", args=[request.pk]) for request in (waiting, planned, run.holds.get())]
        urls += [reverse("run", args=[run.pk]), reverse("run_items", args=[run.pk, 0])]
        counts = []
        for url in [*urls, reverse("standing", args=[standing.pk])]:
            assert client.get(url).status_code == 200  # the first visit fills the caches
            with CaptureQueriesContext(connection) as queries:
                client.get(url)
            counts.append(len(queries))
        return counts

    assert queries_with(4) == queries_with(16)


def test_an_erased_run_still_opens_and_names_no_recipient(holds, visit, people):
    request, client = holds.plan(invoices(100, 100, 100, 9000)), visit(people.viewer)
    run = holds.finish(request)
    assert "cus_3" in request.hold.findings["flags"][0]["text"]
    api.erase(run.pk, by="admin")
    assert "cus_" not in str(run.holds.get().document)
    assert "were erased" in Page(client, reverse("run", args=[run.pk])).text
    for url in (reverse("request", args=[request.pk]), reverse("run_items", args=[run.pk, 0])):
        page = Page(client, url)
        assert page.status == 200 and "cus_" not in page.html
