"""Save, pause, resume and delete schedules, and check who may."""

from functools import cache

from django.db import transaction
from django.utils import timezone

from console.approvals.standing_match import Cover, cover_of
from console.audit import trail
from console.errors import Forbidden
from console.models.accounts import User
from console.models.schedules import Schedule
from console.models.validation import check_model
from console.runs import commands
from console.schedules.times import check_cron, times_after, zone_names
from console.workflows.saved import latest_document
from engine.core.data import data_digest
from engine.core.errors import Conflict, Invalid, Problem
from engine.core.values import shown, suggestion
from engine.planning.plan import Plan
from engine.workflow.parse import parse

VERBS = ("edit", "pause", "resume", "delete")


def may(user: User, schedule: Schedule, verb: str) -> bool:
    """Whether a user may do this. Runs go out in the owner's name, so others can only stop them."""
    if user.pk == schedule.owner_id and user.has_role("author"):
        return True
    return bool(user.roles & {"pause": {"approver", "admin"}, "delete": {"admin"}}.get(verb, set()))


def cover(schedule: Schedule) -> Cover:
    """Say whether its next run will have to wait for a person."""
    name = schedule.workflow.name
    try:
        document, _ = commands.resolve(name)
        plan = cache(lambda: commands.plan(schedule.owner, document, schedule.inputs, name))
        return cover_of(parse(document, latest_document), name, plan, schedule.owner, schedule.next_at)
    except Invalid:
        return Cover(False, "The workflow or its inputs have mistakes, so no run can be submitted.")
    except Forbidden:
        return Cover(False, "Its owner may no longer start this workflow, so no run can be submitted.")


def save(schedule: Schedule, *, by: User) -> Plan:
    _require(by, schedule, "edit")
    return store(schedule, by=by.username)


def store(schedule: Schedule, *, by: str, paused: bool | None = None) -> Plan:
    """Check, plan and save a schedule, so that a mistake shows now and not at three in the morning.

    Unless `paused` says otherwise, one that is paused stays so.
    """
    _check(schedule)
    document, name = commands.resolve(schedule.workflow.name)
    plan = commands.plan(schedule.owner, document, schedule.inputs, name)
    with transaction.atomic():
        before = Schedule.objects.select_for_update().filter(pk=schedule.pk).first()
        if before is None and not schedule._state.adding:
            raise Conflict("This schedule has been deleted.")
        if paused or (paused is None and before and before.next_at is None):
            schedule.next_at = None
        elif before and before.next_at and (before.cron, before.time_zone) == (schedule.cron, schedule.time_zone):
            schedule.next_at = before.next_at
        else:
            _wind(schedule)
        schedule.save()
        facts = {
            "workflow": name,
            "owner": schedule.owner.username,
            "cron": schedule.cron,
            "time_zone": schedule.time_zone,
        }
        kind = "schedule.changed" if before else "schedule.added"
        trail.record(by, kind, schedule.name, **facts, inputs=data_digest(schedule.inputs), paused=not schedule.next_at)
    return plan


def _check(schedule: Schedule) -> None:
    schedule.cron = " ".join(schedule.cron.split())
    try:
        check_cron(schedule.cron)
    except ValueError as error:
        raise Invalid([Problem("cron", str(error))]) from None
    if schedule.time_zone not in zone_names():
        advice = suggestion(schedule.time_zone, zone_names())
        raise Invalid([Problem("time_zone", f"There is no time zone {shown(schedule.time_zone)}.{advice}")])
    if not schedule.owner.has_role("author"):
        raise Invalid([Problem("owner", f"{schedule.owner} is not an active author.")])
    check_model(schedule, exclude=["inputs"])  # Django would take no inputs for missing ones


@transaction.atomic
def act(schedule: Schedule, verb: str, *, by: User) -> None:
    """Pause, resume or delete a schedule. Times that pass while it is paused are not made up for."""
    if verb not in ("pause", "resume", "delete"):
        raise Invalid("A schedule can be paused, resumed or deleted.")
    _require(by, schedule, verb)
    row = Schedule.objects.filter(pk=schedule.pk)
    if verb == "delete":
        changed = row.delete()[0]
    elif verb == "pause":
        changed = row.exclude(next_at=None).update(next_at=None)
    else:
        _wind(schedule)
        changed = row.filter(next_at=None).update(next_at=schedule.next_at)
    if changed:
        trail.record(by.username, f"schedule.{verb}d", schedule.name)


def _wind(schedule: Schedule) -> None:
    schedule.next_at = next(times_after(schedule.cron, schedule.time_zone, timezone.now()), None)


def _require(user: User, schedule: Schedule, verb: str) -> None:
    if not may(user, schedule, verb):
        raise Forbidden(f"You may not {verb} this schedule. It belongs to {schedule.owner.username}.")
