import time_machine
from django.utils.dateparse import parse_datetime

from console.schedules.firing import fire_due
from engine.core.data import dumps
from tests.support.flows import charge, customers, flow

MONTHLY = {"name": "Monthly", "workflow": "pay", "cron": "0  9 1 * *", "time_zone": "Europe/Berlin"}
MONTHLY["inputs"] = {"rows": customers(2)}


def save_workflow(calls):
    calls.author.post("workflows/", {"name": "pay", "text": dumps(flow(charge("{{ctx.rows}}")))}, 201)


def test_a_schedule_is_added_fires_and_is_paused_changed_resumed_and_deleted(calls):
    save_workflow(calls)
    made = calls.author.post("schedules/", MONTHLY, 201)
    path = f"schedules/{made['id']}/"
    assert (made["owner"], made["cron"]) == ("author", "0 9 1 * *")
    with time_machine.travel(parse_datetime(made["next_at"])):
        fire_due()
    [firing] = calls.viewer.get(path)["firings"]
    assert calls.viewer.get(f"runs/{firing['run']}/")["plan"]["count"]["value"] == 2
    assert calls.approver.post(path + "pause/")["next_at"] is None
    assert calls.author.post(path, MONTHLY | {"cron": "0 9 2 * *"})["next_at"] is None
    assert parse_datetime(calls.author.post(path + "resume/")["next_at"]).day == 2
    assert [each["name"] for each in calls.viewer.every("schedules/?workflow=pay")] == ["Monthly"]
    calls.admin.post(path + "delete/")
    calls.viewer.get(path, 404)


def test_a_mistake_in_a_schedule_is_named_by_its_field(calls):
    save_workflow(calls)
    calls.author.post("schedules/", MONTHLY, 201)
    wrong = {"cron": "0 9 30 2 *", "time_zone": "Berlin", "workflow": "pai", "name": "Monthly"}
    for field, value in wrong.items():
        answer = calls.author.post("schedules/", MONTHLY | {"name": "Other", field: value}, 400)
        assert [problem["place"] for problem in answer["problems"]] == [field]
    assert "rows" in calls.author.post("schedules/", MONTHLY | {"name": "Other", "inputs": {}}, 400)["detail"]
    assert len(calls.viewer.every("schedules/")) == 1
