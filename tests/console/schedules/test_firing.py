from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice
from threading import Barrier

import pytest
import time_machine
from django.db import connection

from console.approvals import standing
from console.models.outbox import Message
from console.models.schedules import Firing, Schedule
from console.runs import commands
from console.schedules import firing, managing
from console.schedules.firing import LEASE, MOST_TRIES, fire_due
from console.schedules.times import check_cron, times_after
from console.workflows.saved import save_workflow
from engine.core.data import dumps
from engine.core.sizes import Size
from engine.models import Connection, Run
from tests.support.flows import charge, customers, flow
from tests.support.people import team

BILLING = flow(charge("{{ctx.rows}}"))


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


class Crash(BaseException):
    pass


@pytest.fixture
def clock():
    with time_machine.travel(utc("2027-01-15 12:00"), tick=True) as clock:
        yield clock


@pytest.fixture
def people(engine, clock):
    return team()


@pytest.fixture
def monthly(people):
    saved = save_workflow("billing", dumps(BILLING), by="author").workflow
    schedule = Schedule(name="Monthly", workflow=saved, owner=people.author, inputs={"rows": customers(2)})
    schedule.cron, schedule.time_zone = "0 9 1 * *", "Europe/Berlin"
    managing.save(schedule, by=people.author)
    return schedule


def sign(people, submitters=("author",), until="2028-01-01"):
    size = Size(10, {"USD": 50_000})
    bounds = {"ceilings": {"charge": size}, "budget": size, "period": "month", "expires_at": utc(until)}
    asked = standing.request(people.author, "billing", submitters=submitters, **bounds)
    standing.decide(asked.pk, by=people.approver, decision="approve", digest=asked.digest, via="page", proof="sign_in")


def told(user):
    letters = Message.objects.filter(user=user, kind=Message.Kind.NOTICE)
    return [" ".join(letter.content["paragraphs"]) for letter in letters if "schedule" in letter.content["subject"]]


def test_it_runs_unattended_under_a_standing_approval_at_its_local_time(monthly, people, clock, engine):
    sign(people)
    clock.move_to(utc("2027-02-01 07:58"))
    fire_due()
    assert not Run.objects.exists()
    clock.move_to(utc("2027-02-01 08:00"))
    fire_due()
    fire_due()
    assert engine.work(Run.objects.get(submitter="author")).state == "succeeded"
    assert engine.charged() == ["cus_0", "cus_1"]
    assert Schedule.objects.get().next_at == utc("2027-03-01 08:00")


def test_without_a_standing_approval_its_run_waits_for_a_person(monthly, clock, engine):
    clock.move_to(monthly.next_at)
    fire_due()
    assert (engine.work(Firing.objects.get().run).state, engine.charged()) == ("awaiting_approval", [])


def test_cover_says_what_is_lacking(monthly, people):
    assert managing.cover(monthly).why == "No standing approval covers it."
    sign(people, until="2027-01-20")
    assert "expires before the next run" in managing.cover(monthly).why
    people.second.set_roles(["author"])
    sign(people, submitters=["second"])
    assert "does not name author" in managing.cover(monthly).why
    sign(people)
    assert managing.cover(monthly).covered
    Connection.objects.filter(name="stripe").update(base_url="http://127.0.0.1:9")
    assert not managing.cover(monthly).covered and '"stripe" now points at' in managing.cover(monthly).why
    save_workflow("billing", dumps(BILLING | {"name": "Changed"}), by="author")
    assert not managing.cover(monthly).covered and "another version" in managing.cover(monthly).why


def test_workers_that_all_see_it_due_make_one_run(monthly, clock, monkeypatch):
    all_have_read, come_due = Barrier(4), firing._record_due_times
    monkeypatch.setattr(firing, "_record_due_times", lambda *given: (all_have_read.wait(60), come_due(*given)))

    def worker(_):
        try:
            fire_due()
        finally:
            connection.close()

    clock.move_to(monthly.next_at)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(worker, range(4)))
    assert not all_have_read.broken
    assert (Run.objects.count(), Firing.objects.get().tries) == (1, 1)


@pytest.mark.parametrize("after_submitting", [False, True])
def test_a_crash_neither_loses_the_run_nor_doubles_it(monthly, clock, monkeypatch, after_submitting):
    start = commands.start

    def crash(*given, **named):
        if after_submitting:
            start(*given, **named)
        raise Crash

    clock.move_to(monthly.next_at)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(commands, "start", crash)
        fire_due()
    Schedule.objects.update(inputs={"rows": customers(3)})
    clock.shift(LEASE)
    fire_due()
    assert Firing.objects.get(state="submitted").run == Run.objects.get()


def test_after_downtime_only_the_latest_time_runs_and_the_owner_is_told(monthly, people, clock):
    clock.move_to(utc("2027-04-01 20:00"))
    fire_due()
    latest, missed = Firing.objects.all()
    assert (latest.due_at, latest.run) == (utc("2027-04-01 07:00"), Run.objects.get())
    assert (missed.due_at, missed.state) == (utc("2027-02-01 08:00"), "missed")
    assert "up to 1 March 2027" in told(people.author)[0]


def test_a_time_more_than_a_day_past_is_not_run(monthly, people, clock):
    clock.move_to(monthly.next_at + timedelta(hours=25))
    fire_due()
    assert (Run.objects.count(), Firing.objects.get().state) == (0, "missed")
    assert "24 hours" in told(people.author)[0]


def test_a_failure_to_submit_is_kept_and_told_once_while_it_repeats(monthly, people, clock):
    monthly.cron = "* * * * *"
    managing.save(monthly, by=people.author)
    Connection.objects.filter(name="stripe").delete()
    for _ in range(3):
        clock.move_to(Schedule.objects.get().next_at)
        fire_due()
    assert [(one.state, "stripe" in one.error) for one in Firing.objects.all()] == [("failed", True)] * 3
    (news,) = told(people.author)
    assert "stripe" in news


def test_a_fault_that_keeps_coming_back_ends_as_a_failure(monthly, people, clock, monkeypatch):
    monkeypatch.setattr(commands, "start", lambda *_, **__: 1 / 0)
    clock.move_to(monthly.next_at)
    for _ in range(MOST_TRIES + 1):
        fire_due()
        clock.shift(LEASE)
    assert Firing.objects.get().state == "failed" and told(people.author)


def test_nothing_is_submitted_for_an_owner_who_has_left(monthly, people, clock):
    people.author.is_active = False
    people.author.save()
    clock.move_to(monthly.next_at)
    fire_due()
    assert not Run.objects.exists() and "no longer an active author" in told(people.admin)[0]


def test_times_that_pass_while_it_is_paused_are_not_made_up_for(monthly, people, clock):
    managing.act(monthly, "pause", by=people.approver)
    clock.move_to(utc("2027-02-01 09:00"))
    managing.act(monthly, "resume", by=people.author)
    fire_due()
    assert not Firing.objects.exists() and Schedule.objects.get().next_at == utc("2027-03-01 08:00")


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2027-10-30 12:00", ["2027-10-31 00:30", "2027-11-01 01:30"]),
        ("30 2 * * *", "2027-10-31 01:10", ["2027-11-01 01:30"]),  # asked during the repeated hour
        ("30 2 * * *", "2027-03-27 12:00", ["2027-03-28 01:00", "2027-03-29 00:30"]),
        ("0,30 2,3 * * *", "2027-03-27 12:00", ["2027-03-28 01:00", "2027-03-28 01:30", "2027-03-29 00:00"]),
        ("0 * * * *", "2027-10-30 23:30", ["2027-10-31 00:00", "2027-10-31 01:00", "2027-10-31 02:00"]),
    ],
)
def test_a_clock_change_neither_doubles_nor_skips_a_time(cron, after, expected):
    assert list(islice(times_after(cron, "Europe/Berlin", utc(after)), len(expected))) == list(map(utc, expected))


@pytest.mark.parametrize("cron", ["", "0 9 1 *", "0 0 9 1 * *", "61 * * * *", "0 0 30 2 *", "*/0 * * * *", "² * * * *"])
def test_a_cron_line_that_cannot_fire_is_refused(cron):
    with pytest.raises(ValueError, match="fields"):
        check_cron(cron)
