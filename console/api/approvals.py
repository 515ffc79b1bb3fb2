"""Approval requests and decisions."""

from dataclasses import replace
from uuid import UUID

from django.db.models import F, QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from console.api import shapes
from console.api.base import Endpoint, documented, found
from console.api.paging import PageQuery, Pager, page_of
from console.api.shapes import Shape, passed
from console.approvals import eligibility, wording
from console.approvals.decide import decide
from console.config.addresses import address_of
from console.models.accounts import User
from console.models.approvals import ApprovalRequest
from console.teams.access import visible
from console.web.frozen_list import items_download
from engine import api
from engine.core.data import Json
from engine.models import HoldKind, HoldState
from engine.planning.plan import Plan
from engine.planning.terms import OUTCOMES, REPEAT_WORDS

_PART: Json = {
    "limit": shapes.SIZE_GIVEN | {"properties": shapes.SIZE_GIVEN["properties"] | {"items": shapes.WHOLE}},
    "exclude": shapes.list_of(shapes.WHOLE),
    "rest": shapes.one_of("skip", "ask"),
}
_FLAG = shapes.record(
    kind=shapes.TEXT, node=shapes.TEXT, items=shapes.list_of(shapes.WHOLE), total=shapes.WHOLE, text=shapes.TEXT
)


class ApprovalSummary(Shape):
    id = serializers.UUIDField(source="pk")
    run = serializers.UUIDField(source="hold.run_id")
    title = serializers.CharField(source="hold.run.title")
    submitter = serializers.CharField(source="hold.run.submitter")
    kind = serializers.ChoiceField(HoldKind.values, source="hold.kind")
    state = serializers.ChoiceField(HoldState.values, source="hold.state")
    digest = serializers.CharField(help_text="Name it in a decision. It changes when someone sets other terms.")
    node = serializers.CharField(source="hold.document.node", allow_null=True)
    headline = serializers.SerializerMethodField()
    reason = serializers.CharField(source="hold.document.reason")
    approved = passed(shapes.SIZE, source="hold.document.approved")
    requested = passed(shapes.SIZE, source="hold.document.requested", help_text="What is still waiting.")
    unknown = serializers.SerializerMethodField(help_text="Nodes of unknown size, which `requested` leaves out.")
    repeats = passed(shapes.SIZE, source="hold.repeats.to_json", help_text="What another run has lately sent too.")
    bad_rows = passed(
        shapes.list_of(shapes.record(node=shapes.TEXT, index=shapes.WHOLE, cause=shapes.TEXT)),
        source="hold.bad_rows",
        help_text="Rows of a fetched list that approving goes on without: the first 1,000 of each list.",
    )
    proposed = passed(shapes.SIZE, source="size", help_text="What approving with no terms grants.")
    flags = passed(shapes.list_of(_FLAG), source="hold.findings.flags", help_text="What to check, the gravest first.")
    quorum = serializers.IntegerField()
    opened_at = serializers.DateTimeField(source="hold.opened_at")
    expires_at = serializers.DateTimeField()
    closed_at = serializers.DateTimeField(source="hold.closed_at", allow_null=True)
    closed_by = passed(shapes.list_of(shapes.TEXT), source="hold.closed_by")
    url = serializers.SerializerMethodField(help_text="Its page in the console.")

    def get_headline(self, request: ApprovalRequest) -> str:
        return wording.headline(request.hold)

    def get_unknown(self, request: ApprovalRequest) -> list[str]:
        if request.hold.kind != HoldKind.PLAN:
            return []
        nodes = Plan.from_json(request.hold.document["plan"]).nodes
        return [node.id for node in nodes if node.writes and "unknown" in (node.count.kind, node.spend.kind)]

    def get_url(self, request: ApprovalRequest) -> str:
        return address_of("request", request.pk)


class RequestDecision(shapes.Decision):
    size = passed(shapes.SIZE, allow_null=True, help_text="What an approval grants.")
    terms = passed(shapes.OBJECT)


class DecisionMade(RequestDecision):
    state = serializers.ChoiceField(
        HoldState.values, source="request.hold.state", help_text="The request's. It is open until its quorum is met."
    )


class Approval(ApprovalSummary):
    document = passed(shapes.OBJECT, source="hold.document", help_text="Frozen when the request opened.")
    terms = passed(shapes.OBJECT, help_text="The terms of the proposal.")
    verdict = passed(shapes.OBJECT, help_text="What policy asks of those who sign it.")
    signed_by = serializers.SerializerMethodField(help_text="Those whose approval counts.")
    warning = serializers.SerializerMethodField(help_text="Set if too few people may decide it.")
    asked = serializers.SerializerMethodField(help_text="Those who may decide it, while it is open.")
    decisions = RequestDecision(many=True)

    def get_asked(self, request: ApprovalRequest) -> list[str]:
        return sorted(user.username for user in eligibility.deciders(request)) if request.is_open else []

    def get_signed_by(self, request: ApprovalRequest) -> list[str]:
        if request.is_open:
            return [signature.user.username for signature in eligibility.signatures(request)]
        return request.hold.closed_by if request.hold.state == HoldState.APPROVED else []

    def get_warning(self, request: ApprovalRequest) -> str | None:
        return eligibility.shortfall(request) if request.is_open else None


class ApprovalQuery(PageQuery):
    state = serializers.ChoiceField(HoldState.values, source="hold__state", required=False)
    kind = serializers.ChoiceField(HoldKind.values, source="hold__kind", required=False)
    run = serializers.UUIDField(source="hold__run", required=False)
    mine = serializers.BooleanField(default=False, help_text="Only those that wait for your decision.")


class TermsDecisionBody(shapes.DecisionBody):
    ceilings = passed(
        shapes.by_name(shapes.SIZE_GIVEN), required=False, help_text="On a plan or a program's call, by node."
    )
    parts = passed(shapes.by_name(shapes.some_of(**_PART)), required=False, help_text="On a plan, by node.")
    limit = passed(_PART["limit"], required=False, help_text="On an overrun or a checkpoint.")
    exclude = passed(_PART["exclude"], required=False, help_text="Item indexes, from 0.")
    rest = passed(_PART["rest"], required=False)
    repeats = passed(shapes.one_of(*REPEAT_WORDS), required=False, help_text="Needed while the request has repeats.")
    amend = passed(
        shapes.by_name(shapes.by_name(shapes.WHOLE)),
        required=False,
        help_text="Lower amounts in minor units, by node and item index.",
    )
    not_before = passed(shapes.TEXT | {"format": "date-time"}, required=False, help_text="No write leaves before then.")
    outcomes = passed(
        shapes.by_name({"oneOf": [shapes.one_of(*OUTCOMES), shapes.record(happened=shapes.TEXT)]}),
        required=False,
        help_text="By effect id.",
    )


def _requests(user: User) -> QuerySet[ApprovalRequest]:
    return visible(ApprovalRequest.objects.select_related("hold__run"), user)


def _terms_in(body: Json) -> api.Terms:
    """Read a decision's terms. An empty `exclude`, or `"rest": "skip"` alone, means to sign what is proposed."""
    terms = api.Terms.from_json(body)
    return replace(terms, part=None) if terms.part == api.Part() else terms


class Approvals(Endpoint):
    @documented("list_approvals", page_of(ApprovalSummary), parameters=[ApprovalQuery])
    def get(self, request: Request) -> Response:
        """List requests, oldest first."""
        pager = Pager(request, self.query(ApprovalQuery))
        requests = eligibility.waiting_for(self.user) if pager.filters.pop("mine") else _requests(self.user)
        rows = requests.filter(**pager.filters).annotate(opened=F("hold__opened_at"))
        return pager.through(rows, ApprovalSummary, "opened")


class OneApproval(Endpoint):
    @documented("read_approval", Approval)
    def get(self, request: Request, request_id: UUID) -> Response:
        """Get the request, with its frozen document and the decisions so far."""
        requests = _requests(self.user).prefetch_related("decisions__user")
        return Response(Approval(found(requests, "request", pk=request_id)).data)


class Items(Endpoint):
    @documented("read_approval_items", OpenApiTypes.STR, status=(200, "text/csv"))
    def get(self, request: Request, request_id: UUID) -> StreamingHttpResponse:
        """Download the frozen list, with a row for each item and the columns of its source."""
        return items_download(found(_requests(self.user), "request", pk=request_id).hold)


class Decisions(Endpoint):
    posting_role = "approver"

    @documented("decide", DecisionMade, status=201, takes=TermsDecisionBody)
    def post(self, request: Request, request_id: UUID) -> Response:
        """Decide a request. 400: it grants too much; 403: it is not yours; 409: it is closed or the digest differs."""
        found(_requests(self.user), "request", pk=request_id)
        body = self.body(TermsDecisionBody)
        made = decide(
            request_id,
            by=self.user,
            decision=body["decision"],
            digest=body["digest"],
            comment=body["comment"],
            terms=_terms_in(body),
            via="api",
            proof="sign_in",
        )
        made.request = _requests(self.user).get(pk=request_id)
        return Response(DecisionMade(made).data, 201)
