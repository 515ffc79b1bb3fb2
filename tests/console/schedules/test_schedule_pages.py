import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from console.models.audit import AuditEntry
from console.models.schedules import Schedule
from console.workflows.saved import save_workflow
from engine.core.data import dumps
from engine.models import Connection
from tests.support.flows import charge, flow
from tests.support.people import person, team

TIMING = {"name": "Monthly", "cron": "0  9 1 * *", "time_zone": "Europe/Berlin"}


@pytest.fixture
def people(engine, client):
    people = team()
    client.force_login(people.author)
    return people


@pytest.fixture
def add(people, client):
    saved = save_workflow("billing", dumps(flow(charge("{{ctx.rows}}"))), by="author").workflow

    def add(table=b"customer\n" + b"cus_with_a_long_id\n" * 200, **changes):
        upload = {"file.rows": SimpleUploadedFile("rows.csv", table)}
        return client.post(f"/schedules/new/{saved.pk}/", TIMING | upload | changes, follow=True)

    return add


def test_a_schedule_is_saved_with_its_table_and_shown_in_words(add, client):
    page = add().text
    assert "At 09:00 on the first day of every month" in page and "No standing approval covers it" in page
    assert "200 charges, $10,000.00" in page
    schedule = Schedule.objects.get()
    assert (schedule.owner.username, len(schedule.inputs["rows"])) == ("author", 200)
    assert "Monthly" in client.get("/schedules/").text
    assert AuditEntry.objects.filter(kind="schedule.added", by="author").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"cron": "monthly"}, "five fields"),
        ({"time_zone": "../etc"}, "valid choice"),
        ({"table": b"customer,Customer\ncus_1,cus_2\n"}, "both called"),
    ],
)
def test_a_schedule_that_could_not_run_is_not_saved(add, changes, cause):
    answer = add(**changes)
    assert (answer.status_code, Schedule.objects.count()) == (400, 0) and cause in answer.text


def test_a_schedule_with_no_plan_is_not_saved(add):
    Connection.objects.filter(name="stripe").delete()
    assert "stripe" in add().text and not Schedule.objects.exists()


def test_editing_keeps_inputs_that_are_too_long_to_show(add, client):
    add()
    client.post(f"/schedules/{Schedule.objects.get().pk}/edit/", TIMING | {"cron": "0 9 2 * *", "text.rows": ""})
    schedule = Schedule.objects.get()
    assert (schedule.next_at.day, len(schedule.inputs["rows"])) == (2, 200)


def test_others_can_stop_a_schedule_but_not_change_what_runs_in_its_owners_name(add, client, people):
    add()
    address = Schedule.objects.get().get_absolute_url()

    def status(user, verb):
        client.force_login(user)
        return client.post(f"{address}{verb}/", TIMING).status_code

    colleague = person("colleague", "author")
    assert [status(colleague, verb) for verb in ("edit", "pause", "delete")] == [403] * 3
    assert [status(people.viewer, "pause"), status(people.approver, "pause")] == [403, 302]
    assert [status(people.admin, "resume"), Schedule.objects.get().next_at] == [403, None]
    assert [status(people.admin, "delete"), Schedule.objects.count()] == [302, 0]


def test_the_lists_queries_do_not_grow_with_its_schedules(add, client):
    def queries():
        with CaptureQueriesContext(connection) as made:
            assert client.get("/schedules/").status_code == 200
        return len(made)

    add()
    few = queries()
    for number in range(3):
        add(name=f"Another {number}")
    assert (Schedule.objects.count(), queries()) == (4, few)
