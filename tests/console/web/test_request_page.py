"""Seeing and narrowing a request with no JavaScript. What counts is what the provider received."""

import re

import pytest
from django.urls import reverse

from console.approvals.links import make_link
from console.models.outbox import Message
from console.runs import commands
from engine import api
from engine.models import Budget, RunSource
from tests.support.autonomy import Job, Model, add_runner, draft, judge, says, task
from tests.support.deciding import approve, charged, open_request, reject, reread, rule
from tests.support.flows import FETCH, charge, customers, flow, hook
from tests.support.holds import OWN_AMOUNT, invoices
from tests.support.scriptless import Page


@pytest.fixture
def read(visit, people):
    return lambda request, user=None, query="": Page(
        visit(user or people.approver), reverse("request", args=[request.pk]) + query
    )


def test_a_changed_form_is_shown_again_before_it_is_granted(holds, read, provider):
    request = holds.overrun(30)
    review = read(request).fill({"count-1": "2", "comment": "A canary"}).approve()
    assert reread(request).is_open and "Nothing is decided yet" in review.text and "A canary" in review.text
    assert review.offer == "Approve 2 charges, $100.00"
    widened = Page(review.client, review.url, review.response).fill({"count-1": ""}).approve()
    assert reread(request).is_open and widened.offer == "Approve 30 charges, $1,500.00"
    review.approve()
    assert charged(provider) == ["cus_0", "cus_1"]


def test_a_canary_asks_again_about_the_rest(holds, read, provider):
    request = holds.overrun(30)
    review = read(request).fill({"amount-1-USD": "120", "rest-1": "ask"}).press("Review")
    assert "You are asked again about the rest: 28 charges, $1,400.00." in review.text
    review.approve()
    assert len(charged(provider)) == 2
    assert read(open_request(request.hold.run)).offer == "Approve 28 charges, $1,400.00"


def test_unticked_rows_stay_out_across_pages_and_searches(holds, read, provider):
    page = read(holds.plan(invoices(*[100] * 40))).untick("keep-0", 0, 1).press("Next")
    page = page.untick("keep-0", 30).fill({"q": "#2"}).press("Show")
    assert page.values("keep-0") == [] and "3 unticked in all" in page.text
    page = page.fill({"keep-0": "1"}).press("Review")
    assert page.offer == "Approve 38 charges, $38.00"
    page.approve()
    assert set(charged(provider)) == {f"cus_{n}" for n in range(40) if n not in (0, 30)}


def test_a_limit_in_one_currency_leaves_the_other_alone(holds, read):
    rows = [{"customer": "c", "currency": code} for code in ("eur", "usd", "eur", "usd")]
    node = charge("{{ctx.rows}}", args={"amount_cents": 1000, "currency": "{{ctx.item.currency}}"})
    page = read(holds.ask(node, rows=rows)).fill({"amount-0-USD": "10"}).press("Review")
    assert page.offer == "Approve 3 charges, €20.00 + $10.00"


@pytest.mark.parametrize(
    ("field", "typed", "cause"),
    [
        ("amount-0-USD", "12,50", "Use a point for decimals"),
        ("amount-0-USD", "1.005", "three decimals"),
        ("amount-0-USD", "-5", "negative"),
        ("count-0", "1,5", "not a whole number"),
        ("count-0", "9" * 5000, "not a whole number"),
    ],
    ids=["comma", "decimals", "negative", "fraction", "huge"],
)
def test_a_mistyped_limit_is_named_kept_and_grants_nothing(holds, read, field, typed, cause):
    request = holds.plan()
    page = read(request).fill({field: typed}).approve()
    assert page.status == 400 and cause in page.text and page.values(field) == [typed]
    assert reread(request).is_open


def test_what_is_unknown_is_never_zero_and_is_asked_again(holds, read, provider):
    provider.rows = invoices(500, 700)
    request = holds.unknown_plan()
    page = read(request)
    assert "An unknown number of charges, amount unknown" in page.text and "$0.00" not in page.text
    page.approve()
    assert charged(provider) == [] and open_request(request.hold.run).hold.kind == "overrun"


def test_a_ceiling_is_typed_in_major_units(holds, read, provider):
    provider.rows = invoices(500, 700)
    page = read(holds.unknown_plan()).fill({"count-1": "10", "amount-1-USD": "1,200.50"}).press("Review")
    assert page.offer == "Approve at most 10 charges, $1,200.50"
    page.approve()
    assert len(charged(provider)) == 2


def test_a_bounded_node_can_be_left_to_ask(holds, read, provider):
    provider.rows = customers(1)
    page = read(holds.ask(FETCH, charge(bound=5)))
    assert page.offer == "Approve at most 5 charges, $250.00"
    page.fill({"ask-1": "on"}).press("Review").approve()
    assert charged(provider) == []


def test_a_quorum_signs_the_narrowed_set(holds, read, provider):
    rule(quorum=2, name="Four eyes")
    request = holds.plan()
    stale = read(request, holds.people.second)
    first = read(request).untick("keep-0", 2).press("Review").approve()
    assert "You have signed" in first.text and "Four eyes" in first.text
    for answer in (stale.press("Review"), stale.approve()):
        assert answer.status == 409 and reread(request).is_open
    second = read(request, holds.people.second)
    assert second.offer == "Approve 2 charges, $30.00" and second.values("keep-0") == ["0", "1"]
    second.approve()
    assert charged(provider) == ["cus_0", "cus_1"]


def test_clearing_a_colleagues_limit_starts_the_count_again(holds, read, provider):
    rule(quorum=2)
    request = holds.plan()
    approve(request, holds.people.second, parts={"charge": {"limit": {"count": 1}}})
    page = read(request).fill({"count-0": ""}).press("Review")
    assert page.offer == "Approve 3 charges, $60.00" and "starts the count again" in page.text
    page.approve()
    assert reread(request).size["count"] == 3 and charged(provider) == []


def test_more_than_the_authors_limit_is_offered_only_in_part(holds, read):
    document = flow(charge("{{ctx.rows}}"), capabilities={"max_spend_cents": 100_00})
    page = read(open_request(commands.start(holds.people.author, document, {"rows": customers(3)})))
    assert page.offer == "Check what this grants" and "Grant a part that fits" in page.text
    assert page.fill({"count-0": "2"}).approve().offer == "Approve 2 charges, $100.00"


def test_the_figures_come_from_the_frozen_document(holds, read):
    request = holds.plan()
    source = RunSource.objects.get(run=request.hold.run)
    for estimates in (source.plan, source.plan["nodes"][0]):
        estimates["count"]["value"], estimates["spend"]["value"] = 777, {"USD": 777_00}
    source.save()
    request.hold.run.steps.get().effects.filter(index=0).delete()
    page = read(request)
    assert page.offer == "Approve 3 charges, $60.00" and "777" not in page.text


@pytest.mark.parametrize(
    ("kind", "words", "offer"),
    [
        ("checkpoint", "Already sent: 2 charges, $100.00 Requested 28", "Approve 28 charges, $1,400.00"),
        ("budget", "Limit $100.00", "Approve $150.00 over the budget"),
        ("drift", "What changed", "Approve 2 writes, $100.00 as things now stand"),
        ("failures", "declined", "Go on with "),
        ("judge", "It names no amount.", "Approve the last output"),
        ("blocked_task", "No ticket was given.", "Approve another try"),
    ],
)
def test_each_kind_of_hold_says_why_and_approves_as_it_stands(holds, read, kind, words, offer):
    request = getattr(holds, kind)()
    page = read(request)
    assert request.hold.kind == kind and words in page.text and page.offer.startswith(offer)
    assert "Approved by approver" in page.approve().text


def test_an_unknown_outcome_needs_a_word_on_each_effect(holds, read, provider):
    request = holds.unknown_outcome()
    first, second = (f"outcome-{key}" for key in request.hold.document["details"]["effects"])
    page = read(request)
    assert "crm" in page.text and "cannot be undone" in page.text
    page = page.fill({first: "happened"}).approve()
    assert reread(request).is_open and "Say what became of 1" in page.text
    page = page.fill({second: "resend"}).approve()
    assert page.offer == "Confirm: 1 happened, 1 to send again"
    before = len(provider.hooks)
    page.approve()
    holds.engine.work()
    assert provider.hooks[before:] == [{"to": "cus_1"}]


def test_a_budget_for_each_recipient_names_the_one_who_ends_highest(holds, read):
    Budget.objects.create(
        name="Each", scope="connection", target="stripe", period="day", currency="USD", limit=10_00, per="recipient"
    )
    text = read(holds.plan(invoices(500, 1500, 700))).text
    assert re.search(r"ends highest is cus_1 ?: \$0.00 of \$10.00 used", text)


def test_what_deserves_a_look_comes_before_the_list(holds, read):
    Budget.objects.create(
        name="Cards", scope="connection", target="stripe", period="day", currency="USD", limit=1000_00
    )
    holds.finish(holds.plan(invoices(1000, 1000)))
    rows = [*invoices(1000, 1100, 1200, 1300, 40000), {"customer": "cus_1", "cents": 700}]
    text = read(holds.ask(charge("{{ctx.rows}}", args=OWN_AMOUNT), hook(), rows=rows)).text.split("The list")[0]
    for finding in (
        "#5 cus_4: $400.00, 36 times the typical $11.00.",
        "cus_1 gets 2 charges (#2 and #6).",
        "It made 2 charges, $20.00. Recipients now: 3 new, 1 with another amount.",
        "The workflow was edited",
        "#5 cus_4 $400.00 #4 cus_3 $13.00 #3 cus_2 $12.00",
        "$5–$10 1 $10–$20 4 $20–$50 0 $50–$100 0 $100–$200 0 $200–$500 1",
        "$20.00 of $1,000.00 used. This request adds $453.00, 45% of the budget",
        "cannot be undone",
    ):
        assert finding in text


def test_a_viewer_reads_and_cannot_decide(holds, read):
    request = holds.plan()
    page = read(request, holds.people.viewer)
    assert page.offer is None and "cus_2" in page.text
    assert page.client.post(page.url, {**dict(page.fields), "decision": "reject"}).status_code == 403
    assert reread(request).is_open


def test_a_node_with_its_own_checkpoint_is_narrowed_there_and_not_on_the_plan(holds, read, provider):
    request = holds.ask(charge("{{ctx.rows}}", approval="require_human"), rows=customers(3))
    page = read(request)
    assert "cus_2" in page.text and "a part" not in page.text and 'type="checkbox"' not in page.html
    page.approve()
    assert charged(provider) == []
    read(open_request(request.hold.run)).untick("keep-0", 1).press("Review").approve()
    assert charged(provider) == ["cus_0", "cus_2"]


def test_a_real_judges_hold_shows_the_last_output_and_passes_it_on(holds, read, visit, provider):
    holds.engine.connect("llm", "openai", "/v1")
    Model(provider).replies = [says("First try."), says("Last try.")]
    run = commands.start(holds.people.author, flow(draft(judge=judge(max_attempts=2, on_cap="hold"))), {})
    request = open_request(holds.engine.work(run))
    page = Page(visit(), make_link(request, holds.people.approver))
    assert "First try." not in page.text
    assert all(words in page.text for words in ("Turned down 2 times", "too vague", "The last output", "Last try."))
    page.press("Approve the last output")
    assert holds.engine.work(run).steps.get().output == "Last try."
    api.erase(run.pk, by="admin")
    erased = read(request)
    assert erased.status == 200 and "Last try." not in erased.text


def test_a_real_blocked_task_is_given_the_guidance(holds, read, tmp_path):
    add_runner()
    job = Job(tmp_path, "blocked", "done")
    request = holds.then(holds.ask(task(), job=job.input))
    page = read(request)
    assert "no access" in page.text
    page.fill({"comment": "Use the spare key."}).press("Approve another try")
    assert holds.engine.work(request.hold.run).state == "succeeded"
    assert "Use the spare key." in job.given()[1]["guidance"]


def test_the_pages_of_an_erased_run_still_open(holds, read, visit):
    first = holds.plan()
    run = holds.finish(first, parts={"charge": {"exclude": [1]}})
    api.erase(run.pk, by="admin")
    client = visit(holds.people.viewer)
    for page in (read(first), Page(client, reverse("run", args=[run.pk]))):
        assert page.status == 200 and "cus_0" not in page.text
    assert Page(client, reverse("run_items", args=[run.pk, 0])).status == 200
    assert b"cus_0" not in client.get(reverse("run_results", args=[run.pk])).getvalue()
    assert read(holds.plan()).offer == "Approve 3 charges, $60.00"


def ended_in_doubt(holds, visit):
    """The page of a run that ended with two calls in doubt, after its author has asked to settle them."""
    request = holds.unknown_outcome()
    reject(request, holds.people.approver)
    run = holds.engine.work(request.hold.run)
    client = visit(holds.people.author)
    assert "Settle what is in doubt" in Page(client, reverse("run", args=[run.pk])).text
    return run, Page(client, reverse("run_action", args=[run.pk, "reconcile"])).press("Settle what is in doubt")


def test_the_doubt_of_an_ended_run_is_settled_one_call_at_a_time(holds, read, visit, provider):
    run, asked = ended_in_doubt(holds, visit)
    assert "Open the request" in asked.text and "Settle what is in doubt" not in asked.text
    request, sent = open_request(run), len(provider.hooks)
    page = read(request).approve()
    assert "Say what became of 1" in page.text and "send it again" not in page.text
    page = page.fill({f"outcome-{request.hold.document['details']['effects'][0]}": "happened"}).approve()
    assert page.offer == "Confirm: 1 happened"
    page.approve()
    after = holds.engine.work(run)
    assert (after.tally["succeeded"], after.tally["unknown"], len(provider.hooks)) == (1, 1, sent)


def test_rejecting_does_not_claim_to_end_a_run_that_had_ended(holds, read, visit):
    request = open_request(ended_in_doubt(holds, visit)[0])
    page = read(request)
    assert "ends the run" not in page.text
    assert "stays as it ended" in page.fill({"comment": "Not today."}).press("Reject").text
    told = Message.objects.filter(user=holds.people.author).latest("created_at")
    assert "stay in doubt" in told.content["paragraphs"][-1]


@pytest.mark.parametrize("reason", ["Wrong month", ""])
def test_a_rejection_is_asked_once_for_its_reason(holds, read, reason):
    request = holds.plan()
    asked = read(request).press("Reject")
    assert reread(request).is_open and 'id="why" class="small" role="status">' in asked.html
    assert "Rejected by approver" in asked.fill({"comment": reason}).press("Reject").text
    assert reread(request).hold.comment == reason
