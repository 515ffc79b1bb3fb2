"""Standing approvals."""

from uuid import UUID

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from console.api import shapes
from console.api.base import Endpoint, documented, found
from console.api.paging import PageQuery, Pager, page_of
from console.api.shapes import Shape, passed
from console.approvals import standing as standings
from console.models.accounts import User
from console.teams.access import visible
from engine import api
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.sizes import Size
from engine.models import Budget, StandingApproval


class StandingSummary(Shape):
    id = serializers.UUIDField()
    workflow = serializers.CharField(source="workflow_name")
    requester = serializers.CharField()
    state = serializers.SerializerMethodField()
    digest = serializers.CharField()
    submitters = passed(shapes.list_of(shapes.TEXT), source="document.submitters")
    ceilings = passed(shapes.by_name(shapes.SIZE), source="document.ceilings")
    budget = passed(shapes.SIZE, source="document.budget")
    period = serializers.ChoiceField(Budget.Period.values, source="document.period")
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField()

    @extend_schema_field(shapes.one_of(*StandingApproval.State.values, "expired"))
    def get_state(self, standing: StandingApproval) -> str:
        return standings.state_of(standing)


class Standing(StandingSummary):
    left = serializers.SerializerMethodField(help_text="Of its budget, in this period.")
    warning = serializers.SerializerMethodField(help_text="Set if too few people may sign it.")
    decisions = shapes.Decision(many=True)

    @extend_schema_field(shapes.SIZE)
    def get_left(self, standing: StandingApproval) -> Json:
        return standings.left(standing).to_json()

    def get_warning(self, standing: StandingApproval) -> str | None:
        waiting = standings.state_of(standing) == StandingApproval.State.REQUESTED
        return standings.panel_of(standing).shortfall() if waiting else None


class StandingBody(Shape):
    workflow = serializers.CharField(help_text="The name of a saved workflow.")
    submitters = serializers.ListField(child=serializers.CharField(), min_length=1, max_length=100)
    ceilings = passed(shapes.by_name(shapes.SIZE_GIVEN), help_text="For each node that writes, in each run.")
    budget = passed(shapes.SIZE_GIVEN, help_text="For all its runs together, in each period.")
    period = serializers.ChoiceField(Budget.Period.values)
    expires_at = serializers.DateTimeField()


class StandingQuery(PageQuery):
    workflow = serializers.CharField(source="workflow_name", required=False)


def _standing(user: User, standing_id: UUID) -> StandingApproval:
    return found(
        visible(StandingApproval.objects.prefetch_related("decisions__user"), user), "standing approval", pk=standing_id
    )


def _sizes(given: object) -> dict[str, Size]:
    ceilings = api.Terms.from_json({"ceilings": given}).ceilings
    return {name: Size(ceiling.count or 0, ceiling.spend or {}) for name, ceiling in ceilings.items()}


def _budget(given: object) -> Size:
    try:
        return _sizes({"budget": given})["budget"]
    except Invalid as error:
        raise Invalid(Problem(each.place.removeprefix("ceilings."), each.cause) for each in error.problems) from None


class Standings(Endpoint):
    posting_role = "author"

    @documented("list_standing_approvals", page_of(StandingSummary), parameters=[StandingQuery])
    def get(self, request: Request) -> Response:
        """List standing approvals, newest first."""
        pager = Pager(request, self.query(StandingQuery))
        return pager.through(
            visible(StandingApproval.objects.filter(**pager.filters), self.user), StandingSummary, "-created_at"
        )

    @documented("request_standing_approval", Standing, status=201, takes=StandingBody)
    def post(self, request: Request) -> Response:
        """Ask for the latest version of a saved workflow to run unattended within bounds."""
        body = self.body(StandingBody)
        standing = standings.request(
            self.user,
            body["workflow"],
            submitters=body["submitters"],
            ceilings=_sizes(body["ceilings"]),
            budget=_budget(body["budget"]),
            period=body["period"],
            expires_at=body["expires_at"],
        )
        return Response(Standing(standing).data, 201)


class OneStanding(Endpoint):
    @documented("read_standing_approval", Standing)
    def get(self, request: Request, standing_id: UUID) -> Response:
        """Get a standing approval, with what is left of its budget and the decisions so far."""
        return Response(Standing(_standing(self.user, standing_id)).data)


class StandingDecisions(Endpoint):
    posting_role = "approver"

    @documented("decide_standing_approval", Standing, status=201, takes=shapes.DecisionBody)
    def post(self, request: Request, standing_id: UUID) -> Response:
        """Sign or reject a standing approval. It is active once its quorum has signed."""
        _standing(self.user, standing_id)
        body = self.body(shapes.DecisionBody)
        standings.decide(
            standing_id,
            by=self.user,
            decision=body["decision"],
            digest=body["digest"],
            comment=body["comment"],
            via="api",
            proof="sign_in",
        )
        return Response(Standing(_standing(self.user, standing_id)).data, 201)


class Revoke(Endpoint):
    @documented("revoke_standing_approval", Standing)
    def post(self, request: Request, standing_id: UUID) -> Response:
        """End a standing approval, or withdraw the request for it."""
        return Response(Standing(standings.revoke(_standing(self.user, standing_id).pk, by=self.user)).data)
