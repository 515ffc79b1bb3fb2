"""A runner never outlives its attempt, and never works beside another attempt of the same task."""

import os
import signal
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from engine import api
from engine.models import Run
from engine.store import crash_points
from engine.worker.nodes.processes import Folder
from tests.support.autonomy import COMMAND, Job, add_runner, attempts, outcomes, task
from tests.support.engine import at_rest, wait_for, worker_pool
from tests.support.flows import flow
from tests.support.services import Planpin, eventually


def approved(engine, job, **more):
    add_runner()
    return engine.grant(engine.submit(flow(task(**more)), job=job.input), "plan")


def test_children_are_ended_when_the_runner_exits_and_its_folder_goes(engine, tmp_path):
    job = Job(tmp_path, "litter")
    assert (engine.work(approved(engine, job)).state, job.alive()) == ("succeeded", [])
    assert not Path(job.given()[0]["environment"]["PLANPIN_REPORT"]).parent.exists()


def test_the_time_limit_ends_even_a_runner_that_ignores_sigterm(engine, tmp_path):
    job = Job(tmp_path, "stubborn")
    run = engine.work(approved(engine, job, timeout_s=3, max_retries=1))
    assert "time limit" in engine.hold(run, "blocked_task").document["details"]["last_error"]
    assert (len(job.given()[0]["pids"]), job.alive()) == (3, [])


def test_cancel_ends_it_with_its_children(engine, tmp_path):
    job = Job(tmp_path, "hang")
    run = approved(engine, job)
    with worker_pool():
        wait_for(job.given)
        assert api.cancel(run.id, by="author").state == "running"
        run = at_rest(run)
        assert (run.state, job.alive(), len(job.given())) == ("cancelled", [], 1)
    assert (run.tally["succeeded"], attempts(run)[0].error) == (1, "It was ended with its run.")


def test_pause_lets_the_attempt_finish_and_keeps_its_report(engine, tmp_path):
    job = Job(tmp_path, "wait")
    run = approved(engine, job)
    with worker_pool():
        wait_for(job.given)
        assert api.pause(run.id, by="author").state == "running"
        job.let_go()
        assert at_rest(run).state == "paused"
    api.resume(run.id, by="author")
    assert (engine.work(run).state, len(job.given())) == ("succeeded", 1)


class Died(BaseException):
    pass


def test_a_task_lost_on_another_machine_is_not_started_again_within_a_lease(engine, tmp_path, monkeypatch, settings):
    def die(point):
        if point == "after dispatch":
            raise Died

    job = Job(tmp_path, "done")
    run = approved(engine, job)
    with monkeypatch.context() as patch, pytest.raises(Died):
        patch.setattr(crash_points, "on_reach", die)
        engine.work()
    Run.objects.update(due_at=run.created_at)
    a_lease_later = timezone.now() + timedelta(seconds=settings.PLANPIN_LEASE_SECONDS)
    run = engine.work(run)
    assert (run.state, job.given()) == ("running", []) and run.due_at > a_lease_later
    assert outcomes(engine.work_ahead(run)) == ["crashed", "succeeded"]


def test_a_supervisor_whose_lease_has_passed_starts_nothing(tmp_path):
    job = Job(tmp_path, "done")
    folder = Folder.make({"input": job.input})
    folder.run(COMMAND, {}, 60, 0, lambda: None)
    assert (folder.ending(), job.given()) == ({"ended_by": "lease"}, [])
    folder.remove()


@pytest.mark.processes
def test_a_dead_or_frozen_workers_task_is_reaped_before_the_next_attempt(tmp_path):
    job = Job(tmp_path, "hang", "hang", "report_and_hang", "done")
    with Planpin(tmp_path) as planpin:
        author, approver = planpin.add_user("author", "author"), planpin.add_user("approver", "approver")
        planpin.set_up("runner", "add", "coder", "--", *COMMAND)
        server = planpin.serve()
        run = planpin.api("POST", "runs/", author, {"workflow": flow(task()), "inputs": {"job": job.input}})[1]
        planpin.approve(run["id"], approver)

        eventually(job.given, "the first attempt")
        server.send(signal.SIGSTOP)
        eventually(lambda: not job.alive(), "a frozen worker's task ends")
        server.send(signal.SIGCONT)

        eventually(lambda: len(job.given()) == 2, "the second attempt")
        server.send(signal.SIGSTOP)
        runner, child, stray = job.given()[1]["pids"]
        os.kill(os.getpgid(runner), signal.SIGKILL)  # its supervisor, so that only the next worker can end it
        os.kill(stray, signal.SIGKILL)
        server.kill()
        assert job.alive() == [runner, child]
        server = planpin.serve()

        eventually(lambda: len(job.given()) == 3, "the third attempt")
        server.kill()
        eventually(lambda: not job.alive(), "a dead worker's task ends")
        planpin.serve()
        assert planpin.settled(run["id"], author)["state"] == "succeeded"
    # The third had reported, so there was no fourth.
    assert [seen["rivals"] for seen in job.given()] == [[], [], []]
