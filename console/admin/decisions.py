"""Approval requests. An admin decides one as anybody else does: through `decide`, and only as an approver."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from console.accounts.access import proof_of, signed_in, step_up_url
from console.admin.panel import site
from console.admin.readonly import OfRun, ReadOnly
from console.approvals.decide import decide
from console.approvals.wording import headline
from console.models.approvals import ApprovalRequest, Decision, StandingDecision
from console.web.request_page import RequestPage
from engine.planning.terms import Terms


@admin.register(ApprovalRequest, site=site)
class Requests(OfRun):
    about = "If you are also an approver, you can decide an open one here."
    run_path = "hold__run"
    list_display = ["__str__", "run", "asks_for", "state", "expires_at"]
    list_filter = ["hold__state"]
    list_select_related = ["hold__run"]
    ordering = ["-hold__opened_at"]
    shown = ["hold", "digest", "size", "terms", "proposed_by", "verdict", "expires_at"]
    record_template = "admin/request.html"
    verbs = {"decide": "Decide"}

    def run(self, request: ApprovalRequest) -> str:
        return str(request.hold.run)

    def state(self, request: ApprovalRequest) -> str:
        return request.hold.state

    def asks_for(self, request: ApprovalRequest) -> str:
        return headline(request.hold)

    def verbs_for(self, row: ApprovalRequest) -> list[str]:
        return []  # It has a form of its own.

    def more_about(self, request: HttpRequest, row: ApprovalRequest) -> dict[str, Any]:
        page = RequestPage(row, signed_in(request), proof_of(request))
        return {"page": page, "approval": row, "title": headline(row.hold), "step_up": step_up_url(request.path)}

    def decide(self, request: HttpRequest, row: ApprovalRequest) -> str:
        made = decide(
            row.pk,
            by=signed_in(request),
            decision=request.POST.get("decision", ""),
            digest=request.POST.get("digest", ""),
            comment=request.POST.get("comment", ""),
            terms=Terms.from_json({"repeats": request.POST.get("repeats") or None}),
            via="admin",
            proof=proof_of(request),
        )
        return "Your approval is recorded." if made.decision == "approve" else "The request is rejected."


@admin.register(Decision, site=site)
class Decisions(OfRun):
    about = "What each person said to a request."
    run_path = "request__hold__run"
    list_display = ["decision", "user", "via", "proof", "at"]
    list_select_related = ["user"]
    ordering = ["-id"]
    heavy = ("terms",)
    shown = ["request", "user", "decision", "comment", "via", "proof", "at", "seen_digest", "size", "terms"]


@admin.register(StandingDecision, site=site)
class StandingDecisions(ReadOnly):
    about = "What each person said to a standing approval."
    list_display = ["decision", "user", "standing", "at"]
    list_select_related = ["user", "standing"]
    ordering = ["-id"]
    shown = ["standing", "user", "decision", "comment", "via", "proof", "at", "digest"]
