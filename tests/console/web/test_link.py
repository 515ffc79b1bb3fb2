"""The mailed link: no sign-in, no JavaScript, no Referer and no Origin."""

from urllib.parse import parse_qs, urlsplit

import pytest

from console.accounts import throttle
from console.approvals.links import make_link
from console.models.approvals import Decision
from tests.support.deciding import approve, charged, open_request, reread, rule
from tests.support.flows import charge, customers
from tests.support.scriptless import Page


@pytest.fixture
def follow(visit, people):
    return lambda request, user=None: Page(visit(), make_link(request, user or people.approver))


def test_it_sets_approved_beside_requested_and_approves_as_it_stands(holds, follow, provider):
    page = follow(holds.overrun(30))
    assert "Approved 1 charge $50.00 Requested 30 charges $1,500.00" in page.text
    assert page.offer == "Approve 30 charges, $1,500.00"
    assert "Approved by approver" in page.approve().text
    assert len(charged(provider)) == 30


def test_it_rejects_as_it_stands(holds, follow, provider):
    assert "Rejected by approver" in follow(holds.overrun(3)).press("Reject").text
    assert charged(provider) == []


def test_opening_it_decides_nothing_and_it_still_works(holds, follow, visit, provider):
    request = holds.plan()
    page = follow(request)
    visit().head(page.url)
    visit().get(page.url, {"decision": "approve", **dict(page.fields)})
    assert reread(request).is_open and not Decision.objects.exists()
    page.approve()
    assert len(charged(provider)) == 3


def test_a_double_click_makes_one_pin_and_says_who_decided(holds, follow):
    request = holds.plan()
    page, rival = follow(request), follow(request, holds.people.second)
    page.approve()
    late = [page.approve(), rival.press("Reject")]
    assert [(each.status, "Approved by approver" in each.text) for each in late] == [(409, True)] * 2
    assert request.hold.run.pins.count() == 1


def test_the_first_link_shows_its_own_request_and_cannot_decide_the_second(holds, follow, provider):
    provider.rows = [{"customer": "cus_secret", "cents": 700}]
    first = holds.unknown_plan()
    page = follow(first)
    page.approve()
    second = open_request(holds.engine.work(first.hold.run))
    again = page.fill({"digest": second.digest}).approve()
    assert again.status == 409 and again.offer is None
    assert "cus_secret" not in again.html and str(second.pk) not in again.html
    assert reread(second).is_open and charged(provider) == []


def test_the_submitter_cannot_approve_by_link(holds, follow):
    request = holds.plan()
    page = follow(request, holds.people.author)
    assert page.offer is None and "Nobody decides on their own work" in page.text
    fields = {**dict(follow(request).fields), "keep-0": [0, 1, 2], "decision": "approve"}
    assert page.client.post(page.url, fields).status_code == 403
    assert reread(request).is_open


def test_the_token_stays_out_of_referers_and_caches(holds, follow, visit):
    page = follow(holds.plan())
    answers = [page.response, page.client.post(page.url, {"decision": "reject", **dict(page.fields)})]
    for response in [*answers, visit().get("/l/unknown/")]:
        assert response["Referrer-Policy"] == "no-referrer"
        assert "no-store" in response["Cache-Control"]
    assert "sessionid" not in page.client.cookies


def test_guesses_are_limited_and_do_not_lock_out_a_real_link(holds, follow, visit, monkeypatch):
    monkeypatch.setitem(throttle.PER_MINUTE, "guess", 2)
    monkeypatch.setitem(throttle.PER_MINUTE, "link", 1)
    assert [visit().get("/l/unknown/").status_code for _ in range(3)] == [404, 404, 429]
    request = holds.plan()
    assert [follow(request).status for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(
    ("proof", "words"), [("sign_in", "Sign in to approve"), ("second_factor", "Use your second factor to approve")]
)
def test_policy_that_wants_more_proof_leads_to_sign_in(holds, follow, proof, words):
    rule(proof=proof)
    request = holds.plan()
    page = follow(request)
    assert page.offer is None and words in page.text
    forced = page.client.post(page.url, {**dict(page.fields), "keep-0": [0, 1, 2], "decision": "approve"}, follow=True)
    assert "account/login.html" in [template.name for template in forced.templates]
    assert str(request.pk) in forced.redirect_chain[-1][0] and reread(request).is_open
    assert "Rejected by approver" in page.press("Reject").text


def test_data_stays_text(holds, follow):
    note = "{{ctx.secret}} <script>alert(1)</script>"
    node = charge("{{ctx.rows}}", args={"amount_cents": 100, "description": "{{ctx.item.note}}"}, label="<i>Pay</i>")
    page = follow(holds.ask(node, name="<b>Bold</b>", rows=customers(1, note=note), secret="swordfish"))
    assert note in page.text and "<b>Bold</b>" in page.text
    assert not any(raw in page.html for raw in ("<script>alert", "<b>Bold", "<i>Pay", "swordfish"))


def test_a_closed_request_says_what_was_granted(holds, follow):
    request = holds.overrun(30)
    approve(request, holds.people.second, comment="Five first.", limit={"count": 5})
    text = follow(request).text
    assert "second approved 5 charges, $250.00" in text and "Five first." in text
    assert "It skips the rest: 25 charges, $1,250.00." in text


def sent_to_sign_in(holds, follow):
    """A request, and the address to which its approver comes back after narrowing it by link."""
    rule(proof="sign_in")
    request = holds.plan()
    page = follow(request).untick("keep-0", 0).fill({"count-0": "1", "comment": "Only the second"})
    return request, parse_qs(urlsplit(page.press("Sign in to approve").url).query)["next"][0]


def test_what_was_typed_outlasts_a_sign_in(holds, follow, visit, provider):
    request, back = sent_to_sign_in(holds, follow)
    page = Page(visit(holds.people.approver), back)
    assert reread(request).is_open and "Only the second" in page.text
    assert page.offer == "Approve 1 charge, $20.00"
    page.approve()
    assert charged(provider) == ["cus_1"]


def test_what_was_typed_reaches_nobody_else_and_its_loss_is_told(holds, follow, visit):
    _, back = sent_to_sign_in(holds, follow)
    plain = Page(visit(holds.people.approver), urlsplit(back).path)
    assert "Only the second" not in plain.text and "were not kept" not in plain.text
    for user, address in [(holds.people.second, back), (holds.people.approver, f"{plain.url}?draft")]:
        text = Page(visit(user), address).text
        assert "Only the second" not in text and "were not kept" in text
