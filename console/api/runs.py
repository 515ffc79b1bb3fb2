"""Plans and runs."""

from datetime import datetime
from uuid import UUID

from drf_spectacular.utils import OpenApiParameter, extend_schema_field
from rest_framework import serializers
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from console.api import shapes
from console.api.base import Endpoint, StrictJSONParser, documented, found
from console.api.paging import PageQuery, Pager, page_of
from console.api.scopes import listed_runs
from console.api.shapes import Shape, passed
from console.api.submission import TAKES, read_submission
from console.approvals.review import review_of
from console.config.addresses import address_of
from console.models.accounts import User
from console.runs import commands
from console.teams.access import visible
from engine import api, models
from engine.core import limits
from engine.core.data import Json
from engine.core.errors import Invalid

STATES = [state for state in models.RunState.values if state != models.RunState.DRAFT]
KEY_LENGTH = 255


class RunSummary(Shape):
    id = serializers.UUIDField()
    title = serializers.CharField()
    workflow = serializers.CharField(source="workflow_name")
    submitter = serializers.CharField()
    state = serializers.ChoiceField(STATES)
    error = serializers.CharField()
    spent = passed(shapes.SPEND)
    effects = passed(shapes.by_name({"type": "integer"}), source="tally", help_text="Its writes by state.")
    undoes = serializers.UUIDField(source="undoes_id", allow_null=True)
    standing = serializers.UUIDField(source="standing_id", allow_null=True)
    created_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)
    url = serializers.SerializerMethodField(help_text="Its page in the console.")

    def get_url(self, run: models.Run) -> str:
        return address_of("run", run.pk)


class Run(RunSummary):
    plan = serializers.SerializerMethodField()
    pins = serializers.SerializerMethodField()
    open_request = serializers.SerializerMethodField()
    round = serializers.IntegerField(help_text="From 1. Each retry begins the next.")
    commands = serializers.SerializerMethodField(help_text="The commands that the run allows now.")
    waits_until = serializers.SerializerMethodField(help_text="Set while it waits for a time, such as its start time.")
    needs_program = serializers.SerializerMethodField(help_text="Whether a program of it may still be started.")

    @extend_schema_field(shapes.PLAN)
    def get_plan(self, run: models.Run) -> Json:
        plan: Json = run.stored("plan")
        return plan

    @extend_schema_field(shapes.list_of(shapes.OBJECT))
    def get_pins(self, run: models.Run) -> list[Json]:
        return [api.pin_json(pin) for pin in run.pins.all()]

    def get_commands(self, run: models.Run) -> list[str]:
        return api.available_commands(run)

    def get_waits_until(self, run: models.Run) -> datetime | None:
        return wait.until if (wait := api.wait_of(run)) else None

    def get_needs_program(self, run: models.Run) -> bool:
        return api.needs_program(run)

    def get_open_request(self, run: models.Run) -> UUID | None:
        return run.holds.filter(state=models.HoldState.OPEN).values_list("pk", flat=True).first()


class RunQuery(PageQuery):
    state = serializers.ChoiceField(STATES, required=False)
    workflow = serializers.CharField(source="workflow_name", required=False)
    submitter = serializers.CharField(required=False)
    since = serializers.DateTimeField(source="created_at__gte", required=False)
    until = serializers.DateTimeField(source="created_at__lt", required=False)


def run_json(user: User, run_id: UUID) -> Json:
    return Run(found(visible(models.Run.objects.prefetch_related("steps"), user), "run", pk=run_id)).data


def _idempotency_key(request: Request) -> str:
    """Read the Idempotency-Key header. An empty one is refused: its sender believes that a repeat is safe."""
    key = request.headers.get("Idempotency-Key")
    if key is not None and not (0 < len(key) <= KEY_LENGTH and key.isascii() and key.isprintable()):
        raise Invalid(f"Idempotency-Key: it must have 1 to {KEY_LENGTH} printable ASCII characters.")
    return key or ""


class PlanQuery(Shape):
    review = serializers.BooleanField(default=False, help_text="Add who must approve it, and the budgets it draws on.")
    name = serializers.CharField(
        max_length=200, required=False, help_text="Plan a document as if saved under this name."
    )


class Plans(Endpoint):
    posting_role = "author"
    parser_classes = (StrictJSONParser, MultiPartParser)

    @documented("plan", shapes.REVIEWED_PLAN, takes=TAKES, parameters=[PlanQuery])
    def post(self, request: Request) -> Response:
        """Work out a plan. Nothing is stored and nothing outside is called."""
        submission = read_submission(request)
        if submission.look_first:
            raise Invalid("look_first: a plan calls nothing outside. Submit a run to look first.")
        document, name = commands.resolve(submission.workflow)
        query = self.query(PlanQuery)
        name = name or query.get("name", "")
        plan = commands.plan(self.user, document, submission.inputs, name)
        review = {"review": review_of(document, plan, self.user, name)} if query["review"] else {}
        return Response(plan.to_json() | review)


class Runs(Endpoint):
    posting_role = "author"
    parser_classes = (StrictJSONParser, MultiPartParser)

    @documented("list_runs", page_of(RunSummary), parameters=[RunQuery])
    def get(self, request: Request) -> Response:
        """List runs, newest first."""
        pager = Pager(request, self.query(RunQuery))
        runs = visible(models.Run.objects.filter(listed_runs(request), **pager.filters), self.user)
        return pager.through(runs.prefetch_related("steps"), RunSummary, "-created_at")

    @documented(
        "submit_run", Run, status=201, takes=TAKES, parameters=[OpenApiParameter("Idempotency-Key", str, "header")]
    )
    def post(self, request: Request) -> Response:
        """Plan a workflow and submit it. The same Idempotency-Key gives the same run; with another body, 409."""
        key = _idempotency_key(request)
        given = read_submission(request)
        run = commands.start(self.user, given.workflow, given.inputs, idempotency_key=key, look_first=given.look_first)
        return Response(run_json(self.user, run.pk), 201)


class OneRun(Endpoint):
    @documented("read_run", Run)
    def get(self, request: Request, run_id: UUID) -> Response:
        """Get the run, with its plan, its pins and any open request."""
        return Response(run_json(self.user, run_id))


class RetryBody(Shape):
    only = serializers.DictField(
        child=serializers.ListField(child=serializers.IntegerField(min_value=0, max_value=limits.NODE_ITEMS)),
        required=False,
        help_text="The indexes of the failed items to retry, by node. By default, every failure.",
    )
    recheck = serializers.BooleanField(required=False, help_text="False does without fresh reads.")


def acting(verb: str, description: str, takes: type[Shape] | None = None) -> type[Endpoint]:
    class Act(Endpoint):
        @documented(f"{verb}_run", Run, description=description, takes=takes)
        def post(self, request: Request, run_id: UUID) -> Response:
            run = found(visible(models.Run.objects.all(), self.user), "run", pk=run_id)
            allowed = not commands.why_not(self.user, run, verb)  # a refusal comes before any word on the body
            run = commands.act(self.user, run, verb, **(self.body(takes) if takes and allowed else {}))
            return Response(run_json(self.user, run.pk))

    return Act
