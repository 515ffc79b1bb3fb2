"""An `each` on the request's page, the run's page, in the results files and in the API."""

import csv
import io

import pytest
from django.urls import reverse

from console.accounts.tokens import issue_token
from console.runs import commands
from engine.tables.input_files import read_input
from tests.support.flows import FETCH, charge, customers, dunning, flow, stage
from tests.support.scriptless import Page

FILE = b"customer,note\ncus_0,first\n\ncus_1,second\ncus_2,third\n"


@pytest.fixture
def client(visit, people):
    return visit(people.approver)


@pytest.fixture
def dunned(engine, people):
    engine.provider.fault = lambda _, params: {"cus_1": "decline", "cus_2": "401"}.get(params.get("customer"))
    return engine.approve(commands.start(people.author, flow(dunning()), {"rows": read_input(FILE, "due.csv")}))


def table(response):
    return list(csv.DictReader(io.StringIO(b"".join(response.streaming_content).decode("utf-8-sig"))))


def test_the_table_of_items_can_be_filtered_and_shows_what_was_sent_and_came_back(client, engine, dunned):
    address = reverse("run_items", args=[dunned.pk, 0])
    assert f"{address}?state=handled" in client.get(reverse("run", args=[dunned.pk])).text
    assert engine.provider.charges[0]["id"] in client.get(address).text
    handled = client.get(address, {"state": "handled"}).text
    assert "row 4" in handled and "card_declined" in handled and "cus_0" not in handled


def test_results_have_the_sources_rows_and_columns_and_each_stages_outcome(client, engine, dunned):
    rows = table(client.get(reverse("node_results", args=[dunned.pk, 0])))
    assert [(row["row"], row["note"], row["outcome"], row["charge state"], row["tell state"]) for row in rows] == [
        ("2", "first", "done", "succeeded", "skipped"),
        ("4", "second", "handled", "failed", "succeeded"),
        ("5", "third", "failed", "failed", "skipped"),
    ]
    assert (rows[0]["charge id"], rows[0]["charge amount"]) == (engine.provider.charges[0]["id"], "50.00")
    writes = table(client.get(reverse("run_results", args=[dunned.pk])))
    assert [(row["node"], row["row"], row["note"]) for row in writes[-1:]] == [("dun/tell", "4", "second")]


def test_a_plain_fan_outs_results_and_any_nodes_output_can_be_seen(client, engine, people):
    engine.provider.rows = [{"fetched": "a value"}]
    made = {"id": "made", "type": "transform", "code": 'output = "made" + " here"'}
    workflow, rows = flow(FETCH, made, charge("{{ctx.rows}}")), read_input(FILE, "due.csv")
    run = engine.approve(commands.start(people.author, workflow, {"rows": rows}))
    assert "a value" in client.get(reverse("run_items", args=[run.pk, 0])).text
    assert "made here" in client.get(reverse("run_items", args=[run.pk, 1])).text
    last = table(client.get(reverse("node_results", args=[run.pk, 2])))[-1]
    assert (last["row"], last["note"], last["charge state"]) == ("5", "third", "succeeded")


def test_the_api_lists_items_by_state_a_page_at_a_time(client, people, dunned):
    headers, address = (
        {"Authorization": f"Bearer {issue_token(people.author, 'test')}"},
        f"/api/v1/runs/{dunned.pk}/items/",
    )
    [handled] = client.get(address, {"node": "dun", "state": "handled"}, headers=headers).json()["results"]
    assert (handled["index"], handled["row"], handled["nodes"]["charge"]["error"]["code"]) == (1, 4, "card_declined")
    assert [one["state"] for one in handled["nodes"].values()] == ["failed", "skipped", "succeeded"]
    following = client.get(address, {"page_size": 2}, headers=headers).json()["next"]
    assert [item["index"] for item in client.get(following, headers=headers).json()["results"]] == [2]
    assert client.get(address, {"node": "dun/charge"}, headers=headers).status_code == 400


@pytest.mark.parametrize("reads_first", [False, True])
def test_the_requests_page_grants_items_and_leaves_them_out(client, engine, people, reads_first):
    workflow = flow(dunning(nodes=[FETCH] * reads_first + [stage(charge())]))
    run = commands.start(people.author, workflow, {"rows": customers(4)})
    hold, position = engine.hold(run), 0 if reads_first else 1
    address = reverse("request", args=[hold.pk])
    assert "4 items: each at most" in client.get(address).text
    page = Page(client, address).fill({f"count-{position}": "2"}).untick(f"keep-{position}", "0").approve()
    assert page.offer.endswith(" 2 charges, $100.00")
    page.approve()
    engine.work()
    assert engine.charged() == ["cus_1", "cus_2"]


def test_a_requests_file_lists_the_items_of_an_each_that_begins_with_a_read(client, engine, people):
    workflow = flow(dunning(nodes=[FETCH, stage(charge())]))
    hold = engine.hold(commands.start(people.author, workflow, {"rows": read_input(FILE, "due.csv")}))
    headers = {"Authorization": f"Bearer {issue_token(people.author, 'test')}"}
    rows = table(client.get(f"/api/v1/approvals/{hold.pk}/items.csv", headers=headers))
    assert [(row["note"], row["Planpin item"], row["Planpin row in file"], row["Planpin amount"]) for row in rows] == [
        ("first", "1", "2", "50.00"),
        ("second", "2", "4", "50.00"),
        ("third", "3", "5", "50.00"),
    ]


def test_the_timeline_says_how_many_items_were_left_out(client, engine, people):
    run = commands.start(people.author, flow(dunning()), {"rows": customers(3)})
    engine.approve(run, parts={"dun": {"exclude": [1]}})
    assert "An approver left out 1 item of dun" in client.get(reverse("run", args=[run.pk])).text
