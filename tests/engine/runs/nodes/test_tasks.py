import pytest
from django.utils import timezone

from engine import api
from engine.models import Budget, Effect, Runner
from engine.sealing.verifier import read_public_keys, verify
from tests.support.autonomy import (
    Job,
    add_runner,
    agent,
    attempts,
    charges,
    events,
    judge,
    outcomes,
    says,
    task,
    verdict,
)
from tests.support.flows import charge, customers, flow


@pytest.fixture
def start(engine, tmp_path):
    """Approves a task whose runner follows a script, and works on it."""
    add_runner()

    def start(*script, work=True, **more):
        job = Job(tmp_path, *script)
        run = engine.grant(engine.submit(flow(task(**more)), job=job.input), "plan")
        return engine.work(run) if work else run, job

    return start


def unblock(engine, run, comment):
    hold = engine.hold(run, "blocked_task")
    approver = api.Approver("approver", timezone.now(), "api")
    api.grant(hold, api.preview(hold, api.Terms()), approvers=[approver], comment=comment)
    return engine.work(run)


def test_a_violation_below_the_limit_is_tried_again_with_guidance(engine, start):
    run, job = start("silent", "done", retry={"backoff_s": 600})
    assert (run.state, len(job.given())) == ("running", 1)
    assert "no report" in run.steps.get().error

    run = engine.work_ahead(run)
    first, second = job.given()
    assert (first["attempt"], first["guidance"], second["attempt"]) == (1, None, 2)
    assert "PLANPIN_REPORT" in second["guidance"]
    assert (run.state, run.steps.get().output, events(run, "gave_up")) == ("succeeded", {"fixed": 1}, [])
    assert (run.tally["succeeded"], run.steps.get().used.count) == (1, 1)


@pytest.mark.parametrize(
    ("script", "more", "limit"),
    [
        ("silent garbled silent", {}, 3),
        ("crash crash silent silent silent", {}, 3),
        ("silent limited silent limited silent", {}, 3),
        ("silent silent crash silent silent silent", {}, 3),
        ("silent", {"max_retries": 1}, 1),
        ("silent silent silent silent silent", {"max_retries": 5}, 5),
    ],
)
def test_the_streak_blocks_it_at_its_limit_and_once(engine, start, script, more, limit):
    run, job = start(*script.split(), "done", **more)
    engine.hold(run, "blocked_task")
    [gave_up] = events(run, "gave_up")
    assert len(job.given()) == len(script.split())
    assert gave_up["protocol_violations"] == gave_up["protocol_violation_limit"] == limit


def test_violations_leave_the_failure_count_untouched(start):
    run, job = start("crash", "silent", "silent", "crash", "silent", "silent", "crash", "done")
    assert len(job.given()) == 7
    assert events(run, "gave_up") == [{"node": "fix", "budget": "failure", "failures": 3, "failure_limit": 3}]


def test_unblocking_starts_both_budgets_afresh_with_the_comment_as_guidance(engine, start):
    run, job = start("crash", "silent", "silent", "silent", "crash", "done", max_retries=2)
    run = unblock(engine, run, "Use the staging branch.")
    assert (run.state, job.given()[3]["guidance"]) == ("succeeded", "Use the staging branch.")
    assert (run.pins.count(), run.steps.get().used.count) == (1, 1)


def test_a_runner_that_says_it_is_blocked_holds_at_once_and_a_rejection_ends_partial(engine, start):
    run, _ = start("blocked")
    hold = engine.hold(run, "blocked_task")
    assert (hold.document["details"]["last_error"], events(run, "gave_up")) == ("no access", [])
    api.refuse(hold, by="approver")
    run = engine.work(run)
    assert (run.state, run.tally["settling"], run.tally["succeeded"]) == ("partial", 0, 1)


def test_a_blocked_task_is_cancelled_at_once(engine, start):
    run, _ = start("blocked")
    assert api.cancel(run.id, by="author").state == "cancelled"
    assert engine.work(run).tally["succeeded"] == 1


def test_a_judges_reason_is_the_next_attempts_guidance(start, model):
    model.verdicts = [verdict(False, "add a test"), verdict(True)]
    run, job = start("done", "done", judge=judge(), connection="llm")
    assert (run.state, outcomes(run), run.tally["succeeded"]) == ("succeeded", ["rejected", "succeeded"], 1)
    assert "add a test" in job.given()[1]["guidance"]


def test_nothing_starts_while_writes_are_stopped(engine, start):
    api.set_halted(True)
    run, job = start("done")
    assert (run.state, job.given()) == ("running", [])
    api.set_halted(False)
    assert engine.work_ahead(run).state == "succeeded"


def test_a_changed_runner_holds_as_drift_between_attempts(engine, start):
    run, job = start("crash", "done", retry={"backoff_s": 600})
    Runner.objects.update(environment=["HOME"])
    engine.hold(engine.work_ahead(run), "drift")
    assert len(job.given()) == 1


def test_a_budget_holds_it_before_it_starts_and_is_drawn_on_once(engine, start):
    budget = Budget.objects.create(name="None", scope="submitter", target="author", period="day", limit=0)
    run, job = start("crash", "done")
    assert job.given() == []
    assert (engine.approve(run, "budget").state, api.budget_used(budget)) == ("succeeded", 1)


def test_a_task_that_asks_waits_at_a_checkpoint(engine, start):
    run, job = start("done", approval="require_human")
    assert job.given() == []
    assert engine.approve(run, "checkpoint").state == "succeeded"


def test_a_task_left_out_never_starts(engine, start):
    run, job = start("done", approval="require_human")
    assert (engine.approve(run, "checkpoint", exclude=[0]).state, job.given()) == ("partial", [])


def test_an_altered_input_breaks_the_seal(engine, start):
    run, job = start("crash", "done", retry={"backoff_s": 600})
    Effect.objects.update(args={"input": job.input | {"more": 1}})
    assert "seal is broken" in engine.work_ahead(run).error
    assert len(job.given()) == 1


def test_a_runner_that_only_reads_needs_nobody(engine, tmp_path):
    add_runner(action_class="read")
    run = engine.work(engine.submit(flow(task()), job=Job(tmp_path, "silent", "done").input))
    assert (run.state, sum(run.tally.values())) == ("succeeded", 0)


def test_a_program_that_is_gone_blocks_the_task_and_says_why(engine, start, tmp_path):
    Runner.objects.update(command=[str(tmp_path / "gone")])
    run, _ = start(max_retries=1)
    assert "could not be started" in engine.hold(run, "blocked_task").document["details"]["last_error"]


def test_it_sees_only_the_variables_it_was_given_and_its_log_is_cut(engine, start, monkeypatch):
    for name in ("RUNNER_KEY", "STRIPE_KEY", "OTHER"):
        monkeypatch.setenv(name, f"value-of-{name}")
    engine.connect("live", "stripe", secret_env="STRIPE_KEY")
    Runner.objects.update(environment=["RUNNER_KEY", "STRIPE_KEY"])
    run, job = start("noisy")
    assert set(job.given()[0]["environment"]) == {"PATH", "LANG", "HOME", "TMPDIR", "PLANPIN_REPORT", "RUNNER_KEY"}
    log = attempts(run)[0].data["log"]
    assert log.endswith("x [secret] the end\n") and "bytes are left out" in log and len(log) < 66_000


def test_the_receipt_of_a_retried_task_and_an_amended_agent_verifies(engine, model, tmp_path):
    add_runner()
    model.replies = [charges("cus_a", 600), charges("cus_b", 600), says("Settled.")]
    run = engine.run(flow(task(), agent()), job=Job(tmp_path, "crash", "silent", "done").input)
    run = engine.approve(run, "overrun")
    keys = read_public_keys(api.public_keys_pem().encode())
    assert verify((line.encode() for line in api.receipt_lines(run)), keys).succeeded == 3


@pytest.mark.parametrize(("accept", "state"), [(True, "succeeded"), (False, "failed")])
def test_a_retry_asks_the_judge_that_never_gave_a_verdict_and_starts_no_task_again(
    engine, provider, model, tmp_path, accept, state
):
    add_runner()
    job, model.verdicts = Job(tmp_path, "done", "done"), [verdict(accept, "add a test"), verdict(True)]
    fix = task(judge=judge(criteria="It names {{nodes.charge.items.0.id}}."), connection="llm")
    provider.fault = lambda number, params: "decline"
    run = engine.run(flow(charge("{{ctx.rows}}"), fix), rows=customers(1), job=job.input)
    assert (run.state, len(job.given()), model.judged) == ("failed", 1, [])
    provider.fault = lambda number, params: None
    run = engine.retry(run)
    assert (run.state, len(model.judged), len(job.given())) == (state, 1, 1)
    keys = read_public_keys(api.public_keys_pem().encode())
    assert verify((line.encode() for line in api.receipt_lines(run)), keys).succeeded == 2
