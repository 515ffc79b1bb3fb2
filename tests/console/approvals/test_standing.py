import json
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from console.approvals import standing as standings
from console.delivery.outbox import deliver_due
from console.errors import Forbidden, NeedsProof
from console.models.audit import AuditEntry
from console.runs import commands
from console.workflows.saved import save_workflow
from engine.core.errors import Conflict, Invalid
from engine.core.sizes import Size
from tests.support.deciding import charged, rule
from tests.support.flows import charge, customers, flow
from tests.support.people import person, text_of

pytestmark = pytest.mark.usefixtures("engine")


def ask(user, submitters=("author",)):
    save_workflow("billing", json.dumps(flow(charge("{{ctx.rows}}"))), by="author")
    return standings.request(
        user,
        "billing",
        submitters=submitters,
        ceilings={"charge": Size(2, {"USD": 10_000})},
        budget=Size(5, {"USD": 25_000}),
        period="month",
        expires_at=timezone.now() + timedelta(days=30),
    )


def sign(standing, by, decision="approve", proof="sign_in", comment=""):
    standings.decide(
        standing.pk, by=by, decision=decision, digest=standing.digest, comment=comment, via="page", proof=proof
    )
    standing.refresh_from_db()


def bill(people, count):
    return commands.start(people.author, "billing", {"rows": customers(count)})


def test_once_its_quorum_has_signed_runs_within_it_need_nobody(people, provider):
    rule(quorum=2)
    standing = ask(people.author)
    sign(standing, people.approver)
    with pytest.raises(Conflict, match="already approved"):
        sign(standing, people.approver)
    bill(people, 1)
    assert charged(provider) == []
    sign(standing, people.second)
    bill(people, 2)
    bill(people, 3)
    assert charged(provider) == ["cus_0", "cus_1"]
    assert standings.left(standing) == Size(3, {"USD": 15_000})


def test_neither_who_asked_nor_who_would_submit_may_sign(people):
    asker = person("asker", "author", "approver")
    standing = ask(asker)
    for interested in (asker, people.author):
        with pytest.raises(Forbidden, match="their own"):
            sign(standing, interested)


def test_a_signer_who_has_lost_the_role_does_not_count(people):
    rule(quorum=2)
    standing = ask(people.author)
    sign(standing, people.approver)
    people.approver.set_roles(["viewer"])
    sign(standing, people.second)
    assert standing.state == "requested"


def test_it_needs_the_proof_that_policy_asks(people):
    rule(proof="second_factor")
    with pytest.raises(NeedsProof):
        sign(ask(people.author), people.approver)


def test_only_authors_ask_and_only_for_authors(people):
    with pytest.raises(Forbidden):
        ask(people.approver)
    with pytest.raises(Invalid, match='no active author is named "viewer"'):
        ask(people.author, ["viewer"])


def test_revoking_ends_it_and_each_step_is_mailed_and_audited(people, provider, smtp):
    standing = ask(people.author)
    sign(standing, people.approver)
    with pytest.raises(Forbidden):
        standings.revoke(standing.pk, by=people.viewer)
    standings.revoke(standing.pk, by=people.admin)
    assert (bill(people, 1).state, charged(provider)) == ("awaiting_approval", [])
    trail = AuditEntry.objects.filter(kind__startswith="standing.").order_by("id").values_list("kind", "by")
    assert list(trail) == [
        ("standing.requested", "author"),
        ("standing.decided", "approver"),
        ("standing.signed", "approver"),
        ("standing.revoked", "admin"),
    ]
    deliver_due()
    assert [letter["Subject"] for letter in smtp.to("author")] == [
        "Standing approval signed: billing",
        "Standing approval revoked: billing",
    ]
    assert "$250.00" in text_of(smtp.to("approver")[0])


def test_a_rejected_or_expired_one_cannot_be_signed(people):
    rejected, lapsing = ask(people.author), ask(people.author)
    sign(rejected, people.approver, "reject")
    with pytest.raises(Conflict, match="rejected by approver"):
        sign(rejected, people.second)
    with time_machine.travel(timezone.now() + timedelta(days=31)), pytest.raises(Conflict, match="expired"):
        sign(lapsing, people.second)
