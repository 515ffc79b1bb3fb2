import pytest
from django.urls import reverse

from engine import api
from tests.support.autonomy import BROKEN, Job, Model, add_runner, agent, charges, judge, says, task, verdict
from tests.support.flows import flow
from tests.support.people import person


@pytest.fixture
def page(engine, client):
    client.force_login(person("viewer", "viewer"))
    return lambda run: client.get(reverse("run", args=[run.pk])).content.decode()


@pytest.fixture
def model(engine, provider):
    engine.connect("llm", "openai", "/v1")
    return Model(provider)


def test_each_attempt_shows_its_steps_transcript_verdict_budget_and_guidance(engine, model, page):
    model.replies = [BROKEN, charges("cus_a"), says("<script>alert(1)</script>"), says("Settled.")]
    model.verdicts = [verdict(False, "no markup"), verdict(True)]
    run = engine.run(flow(agent(retries=1, judge=judge())))
    first, second, third = page(run).split("help, attempt ")[1:]
    assert all(text in first for text in ("1 of 5", "Failures", "answered 500"))
    assert all(text in second for text in ("2 of 5", "1 of 9", "Rejected: no markup", "judge&#x27;s cap", "$1.00"))
    assert "&lt;script&gt;alert(1)" in second and "<script>alert" not in second
    assert all(text in third for text in ("Guidance", "no markup", "Accepted", "<dt>Model cost</dt><dd>Unknown"))

    api.erase(run.id, by="admin")
    assert "help, attempt 3" in page(run) and "no markup" not in page(run)


def test_a_held_agent_shows_the_attempt_under_way(engine, model, page):
    model.replies = [charges("cus_a"), charges("cus_b", 5000)]
    shown = page(engine.run(flow(agent())))
    assert all(text in shown for text in ("Under way", "Step 2 of 5", "Model calls stripe_charge_create", "cus_b"))


def test_a_task_shows_its_violation_and_its_output(engine, page, tmp_path):
    add_runner()
    shown = page(engine.run(flow(task()), job=Job(tmp_path, "silent", "noisy").input))
    assert all(text in shown for text in ("Protocol violation", "PLANPIN_REPORT", "fixed", "the end"))
