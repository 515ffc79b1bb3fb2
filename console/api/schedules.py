"""Schedules."""

from uuid import UUID

from django.db import IntegrityError
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from console.api import shapes
from console.api.base import Endpoint, documented, found
from console.api.paging import PageQuery, Pager, page_of
from console.api.shapes import Shape, passed
from console.config.addresses import address_of
from console.models import schedules as models
from console.models.accounts import User
from console.schedules import managing
from console.workflows.saved import workflow_named
from console.workflows.visibility import visible_schedules
from engine.core.data import Json
from engine.core.errors import Conflict, Invalid

LATEST_FIRINGS = 50


class ScheduleSummary(Shape):
    id = serializers.UUIDField()
    name = serializers.CharField()
    workflow = serializers.CharField(source="workflow.name")
    owner = serializers.CharField(source="owner.username")
    cron = serializers.CharField()
    time_zone = serializers.CharField()
    look_first = serializers.BooleanField()
    next_at = serializers.DateTimeField(allow_null=True, help_text="Null while it is paused.")
    url = serializers.SerializerMethodField(help_text="Its page in the console.")

    def get_url(self, schedule: models.Schedule) -> str:
        return address_of("schedule", schedule.pk)


class Firing(Shape):
    due_at = serializers.DateTimeField()
    state = serializers.ChoiceField(models.Firing.State.values)
    run = serializers.UUIDField(source="run_id", allow_null=True)
    error = serializers.CharField()


class Schedule(ScheduleSummary):
    inputs = passed(shapes.OBJECT)
    firings = serializers.SerializerMethodField(help_text=f"The latest {LATEST_FIRINGS}, newest first.")

    @extend_schema_field(Firing(many=True))
    def get_firings(self, schedule: models.Schedule) -> list[Json]:
        return [Firing(firing).data for firing in schedule.firings.all()[:LATEST_FIRINGS]]


class ScheduleBody(Shape):
    name = serializers.CharField(max_length=200)
    workflow = serializers.CharField(help_text="The name of a saved workflow.")
    cron = serializers.CharField(max_length=200)
    time_zone = serializers.CharField(max_length=64)
    inputs = passed(shapes.OBJECT, default=dict)
    look_first = serializers.BooleanField(default=False)


class ScheduleQuery(PageQuery):
    workflow = serializers.CharField(source="workflow__name", required=False)


def _schedules(user: User, **filters: object) -> QuerySet[models.Schedule]:
    return visible_schedules(models.Schedule.objects.filter(**filters).select_related("workflow", "owner"), user)


def _schedule(user: User, schedule_id: UUID) -> models.Schedule:
    return found(_schedules(user, pk=schedule_id), "schedule")


def _save(schedule: models.Schedule, body: Json, user: User) -> Json:
    if not isinstance(body["inputs"], dict):
        raise Invalid("inputs: it must be an object.")
    for name, value in (body | {"workflow": workflow_named(body["workflow"])}).items():
        setattr(schedule, name, value)
    try:
        managing.save(schedule, by=user)
    except IntegrityError:
        raise Conflict("A schedule with this name has just been added.") from None
    return Schedule(schedule).data


class Schedules(Endpoint):
    posting_role = "author"

    @documented("list_schedules", page_of(ScheduleSummary), parameters=[ScheduleQuery])
    def get(self, request: Request) -> Response:
        """List schedules by name."""
        pager = Pager(request, self.query(ScheduleQuery))
        return pager.through(_schedules(self.user, **pager.filters).defer("inputs"), ScheduleSummary, "name")

    @documented("add_schedule", Schedule, status=201, takes=ScheduleBody)
    def post(self, request: Request) -> Response:
        """Submit a saved workflow at set times, in your name. It is planned first, so a mistake is a 400."""
        return Response(_save(models.Schedule(owner=self.user), self.body(ScheduleBody), self.user), 201)


class OneSchedule(Endpoint):
    posting_role = "author"

    @documented("read_schedule", Schedule)
    def get(self, request: Request, schedule_id: UUID) -> Response:
        """Get a schedule, with its inputs and what became of the latest times that were due."""
        return Response(Schedule(_schedule(self.user, schedule_id)).data)

    @documented("change_schedule", Schedule, takes=ScheduleBody)
    def post(self, request: Request, schedule_id: UUID) -> Response:
        """Replace all of a schedule's fields. Only its owner may. One that is paused stays so."""
        return Response(_save(_schedule(self.user, schedule_id), self.body(ScheduleBody), self.user))


def acting(verb: str, description: str) -> type[Endpoint]:
    class Act(Endpoint):
        @documented(f"{verb}_schedule", ScheduleSummary, description=description)
        def post(self, request: Request, schedule_id: UUID) -> Response:
            schedule = _schedule(self.user, schedule_id)
            managing.act(schedule, verb, by=self.user)
            return Response(ScheduleSummary(models.Schedule.objects.filter(pk=schedule_id).first() or schedule).data)

    return Act
