"""Runs that wait for a decision, and decisions on them."""

from console.approvals.decide import decide
from console.models.approvals import ApprovalRequest
from console.runs import commands
from engine import api
from engine.models import PolicyRule
from tests.support.flows import FETCH, charge, customers, flow


def open_request(run):
    return ApprovalRequest.objects.get(hold__run=run, hold__state="open")


def reread(request):
    return ApprovalRequest.objects.get(pk=request.pk)


def planned(author, count=2, **document):
    """The request for a plan of `count` known charges of $50."""
    return open_request(commands.start(author, flow(charge("{{ctx.rows}}"), **document), {"rows": customers(count)}))


def overrun(people, provider, count):
    """The request that opens when one approved charge turns out to be `count`."""
    provider.rows = customers(count)
    run = commands.start(people.author, flow(FETCH, charge(bound=1)), {})
    approve(open_request(run), people.approver)
    api.work_until_idle()
    return open_request(run)


def approve(request, by, proof="sign_in", comment="", **terms):
    terms = api.Terms.from_json(terms)
    return decide(
        request.pk,
        by=by,
        decision="approve",
        digest=request.digest,
        comment=comment,
        terms=terms,
        via="page",
        proof=proof,
    )


def reject(request, by, comment="", proof="sign_in"):
    return decide(request.pk, by=by, decision="reject", digest=request.digest, comment=comment, via="page", proof=proof)


def rule(when="true", name="House rule", **asks):
    return PolicyRule.objects.create(name=name, when=when, **asks)


def charged(provider):
    """Runs what is due, and returns whom the provider charged."""
    api.work_until_idle()
    return sorted(made["customer"] for made in provider.charges)
