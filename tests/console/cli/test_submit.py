import json
from pathlib import Path

import pytest

from console.cli.client import Client
from console.workflows.saved import save_workflow
from engine.models import Run
from tests.support.flows import charge, customers, flow

pytestmark = pytest.mark.django_db(transaction=True)

CHARGES = flow(charge("{{ctx.rows}}"), context={"rows": customers(2)}, context_schema={"order": {"type": "string"}})


@pytest.fixture(autouse=True)
def server(planpin, live_server, provider, monkeypatch):
    monkeypatch.setenv("PLANPIN_URL", live_server.url)
    planpin("connection", "add", "stripe", "--provider=stripe", f"--base-url={provider.url}")
    token = planpin("user", "add", "author", "--email=author@example.com", "--role=author", "--token").out
    monkeypatch.setenv("PLANPIN_TOKEN", token)
    Path("w.json").write_text(json.dumps(CHARGES))


def test_only_plan_says_that_nothing_was_sent_since_a_submitted_run_may_be_sending(planpin):
    assert "Nothing was sent" in planpin("plan", "w.json").out
    said = planpin("submit", "w.json").out
    assert "2 charges" in said and "Nothing was sent" not in said


@pytest.mark.parametrize("key", ["", " "])
def test_an_empty_idempotency_key_starts_no_run(planpin, key):
    assert "empty" in planpin("submit", "w.json", "--idempotency-key", key, status=2).err
    assert not Run.objects.exists()


def test_ctrl_c_before_the_answer_prints_the_key_that_finds_the_same_run(planpin, monkeypatch):
    call = Client.call

    def interrupted(*arguments, **options):
        call(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(Client, "call", interrupted)
        advice = planpin("submit", "w.json", status=1).err.split()[-2:]
    assert json.loads(planpin("submit", "w.json", "--json", *advice).out)["id"] == str(Run.objects.get().id)


def test_a_saved_workflow_reads_its_inputs_as_its_file_would(planpin):
    save_workflow("dues", json.dumps(CHARGES), by="author")
    planpin("submit", "dues", "--saved", "--input", "order=1042")
    run = Run.objects.get()
    assert (run.saved_name, run.stored("inputs")["order"]) == ("dues", "1042")
    assert "no such workflow" in planpin("submit", "fees", "--saved", status=1).err


def test_a_plan_from_the_server_shows_its_policy_approvers_and_budgets_and_stores_nothing(planpin):
    planpin("user", "add", "lead", "--email=lead@example.com", "--role=approver")
    config = {
        "workflows": {"dues": "w.json"},
        "rules": {"dues": {"when": 'workflow == "dues"', "quorum": 2, "proof": "sign_in"}},
        "budgets": {"monthly": {"connection": "stripe", "limit": "80.00", "currency": "USD", "period": "month"}},
    }
    Path("planpin.json").write_text(json.dumps(config))
    planpin("apply", "planpin.json")
    Path("before.json").write_text(planpin("plan", "w.json", "--server", "--json").out)
    assert json.loads(Path("before.json").read_text())["review"]["approval"]["deciders"] == ["lead"]
    said = planpin("plan", "w.json", "--server", "--name", "dues", "--markdown", "--compare", "before.json").out
    assert "It needs 2 approvers, signed in." in said and "only 1 person may decide" in said
    assert r"this needs \$100.00, and \$80.00 of \$80.00 is left. That is not enough" in said
    Path("w.yaml").write_text("nodes:\n  - id: a\n    type: http\n    method: GET\n    path: /\n    connection: crm\n")
    assert planpin("plan", "w.yaml", "--server", status=2).err.startswith('w.yaml:6: node "a", connection: there is no')
    assert not Run.objects.exists()
