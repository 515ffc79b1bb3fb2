"""What people do to schedules, and who may."""

from django.db import transaction
from django.utils import timezone

from console.approvals.errors import Forbidden
from console.approvals.standing_match import Cover, cover_of
from console.audit import trail
from console.models.accounts import User
from console.models.schedules import Schedule
from console.runs import commands
from console.schedules.times import times_after
from console.workflows.saved import latest_document
from engine.core.data import data_digest
from engine.core.errors import Conflict, Invalid
from engine.planning.plan import Plan
from engine.workflow.parse import parse

VERBS = ("edit", "pause", "resume", "delete")


def may(user: User, schedule: Schedule, verb: str) -> bool:
    """Runs go out in the owner's name, so only the owner decides what they are. Others can only stop them."""
    if user.pk == schedule.owner_id and user.has_role("author"):
        return True
    return bool(user.roles & {"pause": {"approver", "admin"}, "delete": {"admin"}}.get(verb, set()))


def cover(schedule: Schedule) -> Cover:
    """Whether its next run will have to wait for a person."""
    name = schedule.workflow.name
    try:
        workflow = parse(latest_document(name), latest_document)
    except Invalid:
        return Cover(False, "The workflow has mistakes, so no run can be submitted.")
    return cover_of(workflow, name, schedule.owner, schedule.next_at)


def save(schedule: Schedule, *, by: User) -> Plan:
    """Plans it first, so that a mistake shows now and not at three in the morning."""
    _require(by, schedule, "edit")
    document, name = commands.resolve(schedule.workflow.name)
    plan = commands.plan(by, document, schedule.inputs, name)
    with transaction.atomic():
        before = Schedule.objects.select_for_update().filter(pk=schedule.pk).first()
        if before is None and not schedule._state.adding:
            raise Conflict("This schedule has been deleted.")
        if before and (
            before.next_at is None or (before.cron, before.time_zone) == (schedule.cron, schedule.time_zone)
        ):
            schedule.next_at = before.next_at
        else:
            _wind(schedule)
        schedule.save()
        facts = {"workflow": name, "cron": schedule.cron, "time_zone": schedule.time_zone}
        kind = "schedule.changed" if before else "schedule.added"
        trail.record(by.username, kind, schedule.name, **facts, inputs=data_digest(schedule.inputs))
    return plan


@transaction.atomic
def act(schedule: Schedule, verb: str, *, by: User) -> None:
    """Times that pass while it is paused are not made up for."""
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
