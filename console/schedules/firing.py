"""Turn due times into runs, from any number of processes.

A time first becomes a `Firing`, in the transaction that moves its schedule on. It is then submitted under a lease and
with a key made of the schedule and the time, so that a crash at any point neither loses the run nor makes a second.
"""

import logging
from collections import deque
from datetime import datetime, timedelta
from itertools import takewhile

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from console.approvals.wording import moment_text
from console.config.addresses import address_of
from console.models.accounts import User
from console.models.schedules import Firing, Schedule
from console.notifications.notices import Notice, notify
from console.runs import commands
from console.schedules.times import times_after
from engine.core.data import printable
from engine.core.errors import Conflict, PlanpinError
from engine.models import Run

log = logging.getLogger(__name__)
State = Firing.State

GRACE = timedelta(hours=24)
LEASE = timedelta(minutes=2)
MOST_TRIES = 5


def fire_due() -> None:
    """Submit the runs of all schedules that are due. Call it outside any transaction."""
    now = timezone.now()
    for schedule in Schedule.objects.filter(next_at__lte=now).defer("inputs"):
        try:
            _record_due_times(schedule, now)
        except Exception:
            log.exception("The schedule %s could not be moved on", schedule.pk)
    for firing in Firing.objects.filter(state=State.DUE, try_at__lte=now).order_by("due_at"):
        unclaimed = Firing.objects.filter(pk=firing.pk, state=State.DUE, tries=firing.tries)
        if unclaimed.update(tries=F("tries") + 1, try_at=timezone.now() + LEASE):
            _submit(firing)


def _record_due_times(schedule: Schedule, now: datetime) -> None:
    """Record the times that have passed, and run only the last: two months' billing must not go out in one minute."""
    first = schedule.next_at
    if first is None:
        return
    later = takewhile(lambda due: due <= now, times_after(schedule.cron, schedule.time_zone, first))
    *overtaken, last = [first, *deque(later, maxlen=2)]
    following = next(times_after(schedule.cron, schedule.time_zone, now), None)
    with transaction.atomic():
        as_read = Schedule.objects.filter(
            pk=schedule.pk, next_at=first, cron=schedule.cron, time_zone=schedule.time_zone
        )
        if not as_read.update(next_at=following):
            return
        if overtaken:
            missed, _ = schedule.firings.get_or_create(due_at=first, defaults={"try_at": now})
            until = "" if overtaken == [first] else f", or at any time due up to {moment_text(overtaken[-1])}"
            _give_up(missed, State.MISSED, f"No worker was running then{until}. Only the latest time is made up for.")
        schedule.firings.get_or_create(due_at=last, defaults={"try_at": now})


def _submit(firing: Firing) -> None:
    schedule = Schedule.objects.select_related("owner", "workflow").filter(pk=firing.schedule_id).first()
    if schedule is None:
        return
    owner, key = schedule.owner, firing.idempotency_key
    # Looked up first, because the workflow or the inputs may have changed since a try that crashed after submitting.
    if run := Run.objects.filter(submitter=owner.username, idempotency_key=key).first():
        _submitted(firing, run)
    elif schedule.next_at is None:
        _give_up(firing, State.MISSED, "The schedule was paused before the run was submitted.")
    elif timezone.now() - firing.due_at > GRACE:
        _give_up(firing, State.MISSED, f"No worker took it up within {GRACE // timedelta(hours=1)} hours.")
    elif not (owner.is_active and owner.has_role("author")):
        _give_up(firing, State.FAILED, f"Its owner, {owner.username}, is no longer an active author.")
    elif firing.tries >= MOST_TRIES:
        _give_up(firing, State.FAILED, f"Submitting broke off {MOST_TRIES} times. The worker's log says why.")
    else:
        try:
            name, inputs = schedule.workflow.name, schedule.inputs
            run = commands.start(
                owner, name, inputs, idempotency_key=key, look_first=schedule.look_first, schedule=str(schedule.pk)
            )
            _submitted(firing, run)
        except Conflict:
            log.info("Another worker has submitted %s; the next try finds its run", key)
        except PlanpinError as error:
            _give_up(firing, State.FAILED, str(error))
        except Exception:
            log.exception("Submitting %s broke off; it is tried again", key)


def _submitted(firing: Firing, run: Run) -> None:
    Firing.objects.filter(pk=firing.pk).update(state=State.SUBMITTED, run=run, error="")


@transaction.atomic
def _give_up(firing: Firing, state: str, cause: str) -> None:
    cause = printable(cause)
    if not Firing.objects.filter(pk=firing.pk, state=State.DUE).update(state=state, error=cause):
        return
    schedule = firing.schedule
    previous = schedule.firings.filter(due_at__lt=firing.due_at, due_at__gt=firing.due_at - timedelta(hours=1)).first()
    if previous and (previous.state, previous.error) == (state, cause):
        return  # a schedule that fails every minute is one piece of news
    notice = Notice(
        f"The schedule {schedule.name} started no run",
        paragraphs=[f"It was due on {moment_text(firing.due_at)}. Nothing was sent.", cause],
        url=address_of("schedule", schedule.pk),
        button="See the schedule",
    )
    notify([schedule.owner] if schedule.owner.is_active else User.objects.with_role("admin"), notice)
