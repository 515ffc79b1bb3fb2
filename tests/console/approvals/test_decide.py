import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import IntegrityError, connection, transaction
from django.utils import timezone

from console.approvals import eligibility
from console.approvals.decide import decide
from console.errors import Forbidden, NeedsProof
from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Decision
from console.runs import commands
from engine import api
from engine.core.errors import Conflict, Invalid, PlanpinError
from engine.models import Installation, PolicyRule, Run
from tests.support.deciding import approve, charged, open_request, overrun, planned, reject, reread, rule
from tests.support.flows import FETCH, charge, customers, flow
from tests.support.people import person

pytestmark = pytest.mark.usefixtures("engine")

BOTH = ["cus_0", "cus_1"]
ABOVE_10_000_DOLLARS = "spend.USD > 1000000"


def run_of(request):
    return Run.objects.get(pk=request.hold.run_id)


def approvers_of(request):
    return [approval["name"] for approval in run_of(request).pins.last().document["approvals"]]


@pytest.fixture
def race(monkeypatch):
    """Runs calls in threads, and lets none take the lock until all have passed the checks that come before it."""

    def together(*calls):
        barrier = threading.Barrier(len(calls))

        class Waiting:
            @staticmethod
            def atomic():
                barrier.wait(30)
                return transaction.atomic()

        def attempt(call):
            try:
                return call()
            except PlanpinError as error:
                return error
            finally:
                connection.close()

        with monkeypatch.context() as patch, ThreadPoolExecutor(len(calls)) as pool:
            patch.setattr("console.approvals.decide.transaction", Waiting)
            return list(pool.map(attempt, calls))

    return together


def test_an_approval_lets_exactly_the_plan_run(people, provider):
    request = planned(people.author)
    assert charged(provider) == []
    approve(request, people.approver)
    assert charged(provider) == BOTH
    assert approvers_of(request) == ["approver"]


def test_approve_and_reject_together_have_one_outcome(people, provider, race):
    request = planned(people.author)
    approval, rejection = race(lambda: approve(request, people.approver), lambda: reject(request, people.second))
    approved = isinstance(approval, Decision)
    assert isinstance(rejection if approved else approval, Conflict)
    assert ("Approved by approver" in str(rejection)) if approved else ("Rejected by second" in str(approval))
    assert charged(provider) == (BOTH if approved else [])
    assert (run_of(request).pins.count(), Decision.objects.count()) == (approved, 1)


def test_a_double_click_makes_one_pin(people, provider, race):
    request = planned(people.author)
    answers = race(*[lambda: approve(request, people.approver)] * 2)
    assert sorted(type(answer).__name__ for answer in answers) == ["Conflict", "Decision"]
    assert charged(provider) == BOTH
    assert run_of(request).pins.count() == 1


def test_two_who_sign_together_meet_a_quorum_of_two(people, provider, race):
    rule(quorum=2)
    request = planned(people.author)
    race(lambda: approve(request, people.approver), lambda: approve(request, people.second))
    assert charged(provider) == BOTH
    assert sorted(approvers_of(request)) == ["approver", "second"]


@pytest.mark.parametrize(("locked", "expected"), [(True, ["Conflict", "Decision"]), (False, ["Decision", "Decision"])])
def test_of_two_who_narrow_together_one_is_refused(people, provider, race, monkeypatch, locked, expected):
    """The control shows that they really race: without rereading under the lock, both get through."""
    request = overrun(people, provider, 6)
    rule(quorum=2)
    if not locked:
        monkeypatch.setattr("console.approvals.decide.lock_request", lambda stale: stale)
    answers = race(
        lambda: approve(request, people.approver, limit={"count": 2}),
        lambda: approve(request, people.second, limit={"count": 5}),
    )
    assert sorted(type(answer).__name__ for answer in answers) == expected
    assert charged(provider) == []


@pytest.mark.parametrize("via", ["page", "link", "api", "admin"])
def test_the_submitter_is_refused_on_every_route(people, provider, via):
    people.author.set_roles(["author", "approver", "admin"])
    request = planned(people.author)
    for decision in ("approve", "reject"):
        with pytest.raises(Forbidden, match="their own"):
            decide(
                request.pk, by=people.author, decision=decision, digest=request.digest, via=via, proof="second_factor"
            )
    assert charged(provider) == []
    assert commands.act(people.author, run_of(request), "cancel").state == "cancelled"


def test_solo_lets_the_submitter_approve(people, provider):
    Installation.objects.update_or_create(id=1, defaults={"solo": True})
    approve(planned(people.author), people.author)
    assert charged(provider) == BOTH


def test_only_approvers_decide(people):
    request = planned(people.author)
    for outsider in (people.admin, people.viewer):
        with pytest.raises(Forbidden, match="approver role"):
            approve(request, outsider)


def test_one_person_twice_counts_once(people, provider):
    rule(quorum=2)
    request = planned(people.author)
    approve(request, people.approver)
    with pytest.raises(Conflict, match="already approved"):
        approve(request, people.approver)
    assert charged(provider) == []
    assert list(eligibility.waiting_for(people.approver)) == []
    assert list(eligibility.waiting_for(people.second)) == [request]
    approve(request, people.second)
    assert charged(provider) == BOTH


@pytest.mark.parametrize("quorum", [0, -1])
def test_a_quorum_below_one_is_refused(quorum):
    with pytest.raises(ValidationError, match="quorum"):
        PolicyRule(name="Nobody", when="true", quorum=quorum).full_clean()
    with pytest.raises(IntegrityError):
        rule(quorum=quorum)


@pytest.mark.parametrize(
    "lose",
    [
        lambda user: User.objects.filter(pk=user.pk).update(is_approver=False),
        lambda user: User.objects.filter(pk=user.pk).update(is_active=False),
        lambda user: user.groups.clear(),
    ],
    ids=["role", "account", "group"],
)
def test_an_approver_who_has_lost_their_place_does_not_count(people, provider, lose):
    first, middle, last = (person(name, "approver", groups=["finance"]) for name in ("first", "middle", "last"))
    rule(quorum=2, group="finance")
    request = planned(people.author)
    approve(request, first)
    lose(first)
    approve(request, middle)
    assert charged(provider) == []
    with pytest.raises(Forbidden):
        approve(request, first)
    approve(request, last)
    assert charged(provider) == BOTH
    assert approvers_of(request) == ["middle", "last"]


def test_a_decider_must_be_in_every_group_that_policy_names(people):
    rule(name="Money", group="finance")
    rule(name="Law", group="legal")
    half, whole = (
        person("half", "approver", groups=["finance"]),
        person("whole", "approver", groups=["finance", "legal"]),
    )
    request = planned(people.author)
    assert list(eligibility.deciders(request)) == [whole]
    assert (list(eligibility.waiting_for(half)), list(eligibility.waiting_for(whole))) == ([], [request])
    with pytest.raises(Forbidden, match="groups"):
        reject(request, half)


def test_a_decision_that_lands_as_the_request_expires_loses(people, provider, monkeypatch):
    request, preview = planned(people.author), api.preview

    def slow_preview(*args):
        ApprovalRequest.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
        return preview(*args)

    monkeypatch.setattr(api, "preview", slow_preview)
    with pytest.raises(Conflict, match="expired"):
        approve(request, people.approver)
    assert charged(provider) == []
    assert (reread(request).hold.state, run_of(request).state, Decision.objects.count()) == ("expired", "rejected", 0)
    assert list(eligibility.waiting_for(people.approver)) == []


def test_a_cancelled_run_leaves_the_queue(people, provider):
    request = overrun(people, provider, 3)
    commands.act(people.author, run_of(request), "cancel")
    with pytest.raises(Conflict, match="Cancelled"):
        approve(request, people.approver)
    assert list(eligibility.waiting_for(people.approver)) == []
    assert charged(provider) == []


def test_a_typed_ceiling_goes_through_policy(people, provider):
    rule(ABOVE_10_000_DOLLARS, quorum=2)
    provider.rows = customers(2)
    run = commands.start(people.author, flow(FETCH, charge()), {})
    approve(open_request(run), people.approver, ceilings={"charge": {"count": 10_000, "spend": {"USD": 50_000_000}}})
    assert charged(provider) == []
    request = open_request(run)
    assert (request.quorum, request.size) == (2, {"count": 10_000, "spend": {"USD": 50_000_000}})
    approve(request, people.second)
    assert charged(provider) == BOTH
    assert approvers_of(request) == ["approver", "second"]


def test_a_small_part_of_a_large_overrun_needs_only_its_own_quorum(people, provider):
    rule(ABOVE_10_000_DOLLARS, quorum=2)
    request = overrun(people, provider, 201)
    assert request.quorum == 2
    approve(request, people.approver, limit={"count": 2})
    assert charged(provider) == BOTH


def test_whoever_narrows_starts_the_count_again(people, provider):
    whole = overrun(people, provider, 6)
    rule(quorum=2)
    approve(whole, people.approver)
    approve(whole, people.second, limit={"count": 2})
    assert charged(provider) == []
    with pytest.raises(Conflict, match=r"second has changed this request to 2 charges, \$100\.00"):
        approve(whole, people.approver)
    assert list(eligibility.waiting_for(people.approver)) == [whole]
    approve(reread(whole), people.approver)
    assert charged(provider) == BOTH


def test_other_words_for_the_same_set_sign_it(people, provider):
    request = overrun(people, provider, 6)
    rule(quorum=2)
    approve(request, people.approver, limit={"count": 2})
    approve(reread(request), people.second, limit={"spend": {"USD": 10_000}})
    assert charged(provider) == BOTH


def test_one_rejection_ends_a_request_that_others_have_signed(people, provider):
    rule(quorum=2)
    request = planned(people.author)
    approve(request, people.approver)
    reject(request, people.second)
    assert (charged(provider), run_of(request).state) == ([], "rejected")


@pytest.mark.parametrize(("needed", "weaker"), [("sign_in", "link"), ("second_factor", "sign_in")])
def test_policy_can_demand_stronger_proof_to_approve(people, provider, needed, weaker):
    rule(proof=needed)
    request = planned(people.author)
    with pytest.raises(NeedsProof) as refusal:
        approve(request, people.approver, proof=weaker)
    assert (refusal.value.proof, charged(provider)) == (needed, [])
    approve(request, people.approver, proof=needed)
    assert charged(provider) == BOTH


def test_a_signature_with_less_proof_than_policy_now_asks_does_not_count(people, provider):
    two = rule(quorum=2)
    request = planned(people.author)
    approve(request, people.approver, proof="link")
    two.proof = "sign_in"
    two.save()
    approve(request, people.second)
    assert charged(provider) == []
    approve(request, people.approver)
    assert charged(provider) == BOTH


def test_a_lowered_quorum_is_met_by_asking_again(people, provider):
    two = rule(quorum=2)
    request = planned(people.author)
    approve(request, people.approver)
    two.delete()
    approve(request, people.approver)
    assert (charged(provider), Decision.objects.count()) == (BOTH, 1)


def test_a_line_break_in_a_comment_is_one_character_on_every_route(people):
    made = approve(planned(people.author), people.approver, comment="a\r\n" * 1000)
    assert made.comment == "\n".join("a" * 1000)


def test_a_refused_decision_leaves_no_trace(people):
    request = planned(people.author)
    with pytest.raises(Conflict, match="digest"):
        decide(request.pk, by=people.approver, decision="approve", digest="0" * 64, via="api", proof="sign_in")
    with pytest.raises(Invalid, match="comment"):
        approve(request, people.approver, comment="x" * 2001)
    with pytest.raises(Invalid):
        approve(request, people.approver, parts={"charge": {"exclude": [7]}})
    assert (Decision.objects.count(), reread(request).digest) == (0, request.digest)
