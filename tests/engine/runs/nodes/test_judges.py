import json

import pytest

from engine import api
from engine.models import Run
from engine.worker.lease import RunLease
from engine.worker.walk import advance
from tests.support.autonomy import BROKEN, Model, agent, charges, draft, events, judge, outcomes, says, verdict
from tests.support.flows import charge, flow
from tests.support.services import Planpin, eventually


def test_the_third_rejection_forces_it_on_with_a_fresh_lease_for_every_attempt(engine, model):
    run = engine.submit(flow(draft("one", judge=judge()), draft("two", judge=judge())))
    for _ in range(20):
        if work := RunLease.take(run.id, should_yield=lambda: False):
            before = len(outcomes(run, "one"))
            advance(work)
            assert len(outcomes(run, "one")) <= before + 1
    assert Run.objects.get().state == "succeeded"
    assert outcomes(run, "one") == outcomes(run, "two") == ["rejected"] * 3
    assert [(event["node"], event["rejections"]) for event in events(run, "force_advanced")] == [("one", 3), ("two", 3)]
    assert [step.forced for step in run.steps.all()] == [True, True]
    assert ["too vague" in json.dumps(request) for request in model.asked] == [False, True, True] * 2


@pytest.mark.processes
def test_the_cap_holds_when_every_attempt_is_made_by_a_new_process(provider, tmp_path):
    model, servers = Model(provider), []

    def dying(request):
        """Each process gets one draft. It is killed when it asks for another."""
        if request["model"] == "small" and len(model.asked) == len(servers):
            servers[-1].kill()
            return BROKEN
        return model(request)

    provider.model = dying
    with Planpin(tmp_path, PLANPIN_LEASE_SECONDS="2") as planpin:
        token = planpin.add_user("author", "author")
        planpin.add_connection("llm", "openai", f"{provider.url}/v1")
        servers.append(planpin.serve())
        run = planpin.api("POST", "runs/", token, {"workflow": flow(draft(judge=judge()))})[1]
        for _ in range(2):
            eventually(lambda: servers[-1].child.returncode is not None, "the server is killed")
            servers.append(planpin.spawn("serve", "--port", planpin.port))
        servers[-1].wait_until(planpin.healthy, "/healthz answers")
        assert planpin.settled(run["id"], token)["state"] == "succeeded"
        attempts = planpin.api("GET", f"runs/{run['id']}/attempts/", token)[1]["results"]
        forced = planpin.api("GET", f"runs/{run['id']}/events/?kind=force_advanced", token)[1]["results"]
    assert ([attempt["outcome"] for attempt in attempts], len(forced), len(model.asked)) == (["rejected"] * 3, 1, 3)


def test_an_accepted_output_is_not_forced(engine, model):
    model.replies, model.verdicts = [says("Vague."), says("Exact.")], [verdict(False, "too vague"), verdict(True)]
    run = engine.work(engine.submit(flow(draft(judge=judge(criteria="Mentions {{ctx.word}}.")), context={"word": "X"})))
    step = run.steps.get()
    assert (outcomes(run), step.forced, step.output, step.error) == (["rejected", "succeeded"], False, "Exact.", "")
    assert "Mentions X." in model.judged[0]["messages"][0]["content"] and "Vague." in model.told()


def test_rejections_and_failures_have_budgets_of_their_own(engine, model):
    model.replies = [says("A."), BROKEN, says("B.")]
    run = engine.work(engine.submit(flow(draft(judge=judge(), retry={"max": 1, "backoff_s": 0}))))
    assert (run.state, outcomes(run)) == ("succeeded", ["rejected", "failed", "rejected", "rejected"])


@pytest.mark.parametrize("answer", [BROKEN, says("Looks fine!"), says('{"accept": "false"}')])
def test_no_verdict_accepts_nothing_and_only_the_judge_is_asked_again(engine, model, answer):
    model.verdicts = [answer, verdict(True)]
    run = engine.work(engine.submit(flow(draft(judge=judge(), retry={"max": 1, "backoff_s": 0}))))
    assert (outcomes(run), len(model.asked), run.steps.get().output) == (["failed", "succeeded"], 1, "A draft.")


def test_at_the_cap_it_may_fail(engine, model):
    run = engine.work(engine.submit(flow(draft(judge=judge(max_attempts=2, on_cap="fail")))))
    assert (run.state, len(model.asked), events(run, "force_advanced")) == ("failed", 2, [])
    assert "too vague" in run.error


def test_at_the_cap_it_may_hold_and_approval_takes_the_last_output(engine, model):
    model.replies = [says("First."), says("Last.")]
    run = engine.work(engine.submit(flow(draft(judge=judge(max_attempts=2, on_cap="hold")))))
    assert engine.hold(run, "judge").document["details"] == {"reason": "too vague", "attempts": 2}
    run = engine.approve(run)
    assert (run.state, run.steps.get().output, run.steps.get().forced) == ("succeeded", "Last.", True)
    assert len(model.asked) == 2


def test_a_forced_step_is_marked_on_a_later_request_and_in_the_receipt(engine, model):
    model.replies = [says('[{"customer": "cus_a"}]')]
    run = engine.run(flow(draft(judge=judge(max_attempts=1)), charge("{{nodes.draft.output}}")))
    assert engine.hold(run, "overrun").document["forced"] == ["draft"]
    assert any("force_advanced" in line for line in api.receipt_lines(run))


def test_a_rejected_agent_does_not_repeat_its_write(engine, model):
    model.replies, model.verdicts = [charges("cus_a"), says("Done.")] * 2, [verdict(False, "rude"), verdict(True)]
    run = engine.run(flow(agent(max_steps=2, judge=judge())))
    assert (run.state, outcomes(run), engine.charged()) == ("succeeded", ["rejected", "succeeded"], ["cus_a"])


def test_code_may_judge(engine, model):
    model.replies = [says("Much too long."), says("Short.")]
    code = 'output = {"accept": len(input["output"]) < 8, "reason": "shorten it for " + input["input"]}'
    run = engine.work(engine.submit(flow(draft(judge={"code": code}))))
    assert (outcomes(run), model.judged) == (["rejected", "succeeded"], [])
    assert "shorten it for Write." in model.told()


def test_code_that_gives_no_verdict_fails_the_node(engine, model):
    run = engine.work(engine.submit(flow(draft(judge={"code": "output = 1"}))))
    assert run.state == "failed" and "judge.code" in run.error
