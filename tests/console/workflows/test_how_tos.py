import json
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from textwrap import indent

import pytest
import time_machine
from django.urls import reverse
from django.utils import timezone

from console.approvals import standing
from console.models.schedules import Firing, Schedule
from console.runs import commands
from console.schedules import managing
from console.schedules.firing import fire_due
from console.workflows.saved import read_workflow, save_workflow
from engine import api
from engine.core.data import dumps
from engine.core.sizes import Size
from engine.models import PolicyRule, Runner
from engine.planning.wording import flow_words
from engine.tables.input_files import read_input
from tests.engine.actions.conftest import new_server, server  # noqa: F401
from tests.support.flows import charge, customers, flow
from tests.support.manual import DOCS, examples
from tests.support.people import team


def planned(text, **inputs):
    plan = api.plan(read_workflow(text)[0], inputs)
    return plan.count.value, plan.spend.value


def test_the_table_in_the_reference_reads_as_it_says():
    (text,) = examples("tables.md", "text")
    assert json.dumps(read_input(text.encode(), "may.csv"), ensure_ascii=False) in (DOCS / "tables.md").read_text()


def test_the_first_workflow_charges_each_customer_once_however_often_it_runs(engine):
    (text,) = examples("start.md", "yaml")
    assert planned(text) == (2, {"USD": 3000})
    workflow = read_workflow(text)[0]
    assert engine.run(workflow).state == "succeeded"
    assert engine.work(engine.submit(workflow)).state == "succeeded"
    assert engine.charged() == ["cus_00001", "cus_00002"]


def test_the_example_of_a_form_plans(engine):
    (text,) = examples("authoring.md", "yaml")
    assert planned(text, rows=[{"customer": "cus_0", "card": "pm_0", "amount": "5.00"}]) == (1, {"USD": 500})


def test_the_refund_example_plans_with_its_table(engine):
    engine.connect("email", "email", base_url="smtp://127.0.0.1:25", options={"from": "billing@example.com"})
    (text,), (table,) = (examples("how-to/refund-from-a-spreadsheet.md", kind) for kind in ("yaml", "csv"))
    assert planned(text, refunds=read_input(table.encode(), "refunds.csv")) == (4, {"USD": 122_049})


def test_the_dunning_example_plans_as_the_manual_says(engine):
    engine.connect("email", "email", base_url="smtp://127.0.0.1:25", options={"from": "billing@example.com"})
    plan = api.plan(read_workflow(examples("items.md", "yaml")[0])[0], {})
    assert flow_words(plan, plan.each[0]) in " ".join((DOCS / "items.md").read_text().split())


def test_monthly_billing_runs_unattended_and_stops_in_a_month_that_is_too_large(engine, tmp_path):
    page, people = "how-to/monthly-billing.md", team()
    engine.connect("billing", "sql", base_url=f"sqlite:///{tmp_path}/shop.db")
    saved = save_workflow("monthly-billing", examples(page, "yaml")[0], by="author").workflow
    ceilings = {"invoice/charge": Size(200, {"USD": 1_000_000}), "invoice/record": Size(200)}
    bounds = {"ceilings": ceilings, "budget": Size(400, {"USD": 1_000_000}), "period": "month"}
    until = timezone.now() + timedelta(days=365)
    asked = standing.request(people.author, saved.name, submitters=["author"], expires_at=until, **bounds)
    standing.decide(asked.pk, by=people.approver, decision="approve", digest=asked.digest, via="page", proof="sign_in")
    managing.save(
        Schedule(name="Monthly", workflow=saved, owner=people.author, cron="0 9 1 * *", time_zone="UTC"),
        by=people.author,
    )

    def month(numbers):
        shop.executemany(
            "INSERT INTO invoices VALUES (?, ?, 'pm_card_visa', 5000, NULL)", [(n, f"cus_{n}") for n in numbers]
        )
        with time_machine.travel(Schedule.objects.get().next_at, tick=True):
            fire_due()
            return engine.work(Firing.objects.first().run)

    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as shop:
        shop.execute("PRAGMA synchronous = OFF")
        shop.execute(examples(page, "sql")[0])
        assert month(range(3)).state == "succeeded"
        assert shop.execute("SELECT count(payment) FROM invoices").fetchone() == (3,)
        assert engine.hold(month(range(3, 204))).kind == "overrun"
    assert engine.charged() == ["cus_0", "cus_1", "cus_2"]


def test_the_examples_of_an_api_plan_and_its_action_is_sent(engine, client, server):  # noqa: F811
    page, people = "how-to/bring-what-you-have.md", team()
    client.force_login(people.admin)
    address = reverse("admin:engine_customaction_add")
    names = {field.label: field.name for field in client.get(address).context["adminform"].form}
    filled = re.findall(r"\| (.+) \| `(.+)` \|$", (DOCS / page).read_text(), re.MULTILINE)
    assert client.post(address, {names[label]: value for label, value in filled}).status_code == 302
    engine.connect("support", "http")
    engine.connect("wallet", "wallet", base_url=server.url)
    tickets, credits = examples(page, "yaml")
    assert planned(tickets) == (50, {})
    run = commands.start(people.author, read_workflow(credits)[0], {"rows": [{"account": "a", "amount": "19.99"}]})
    assert engine.hold(run).document["requested"] == {"count": 1, "spend": {"USD": 1999}}
    assert engine.approve(run).state == "succeeded"
    [seen] = server.seen
    assert (seen.method, seen.target, seen.json) == ("POST", "/accounts/a/credits", {"amount": "19.99"})
    assert seen.headers["Idempotency-Key"] == run.steps.get().effects.get().key


@pytest.mark.processes
@pytest.mark.parametrize(("price", "status", "spend"), [("25.00", 0, "$2,500.00"), ("250.00", 1, "$25,000.00")])
def test_the_pull_request_check_fails_above_its_limit(tmp_path, price, status, spend):
    (text,), (script, _) = (examples("how-to/plan-in-a-pull-request.md", kind) for kind in ("yaml", "sh"))
    (tmp_path / "workflows").mkdir()
    (tmp_path / "workflows/dues.yaml").write_text(text.replace("25.00", price))
    (tmp_path / "before.yaml").write_text(text)
    program, *arguments = shlex.split(script.splitlines()[1].partition(">")[0])
    command = [Path(sys.executable).with_name(program), *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and spend in done.stdout.replace("\\", ""), done.stderr


def test_the_rule_that_approves_by_itself_does_so_up_to_its_bound(engine):
    [when] = re.findall(r"\| `(.+)` \| `auto_approve` \|", (DOCS / "policy.md").read_text())
    PolicyRule.objects.create(name="Small runs", when=when, decision="auto_approve")
    save_workflow("late-fees", dumps(flow(charge("{{ctx.rows}}"))), by="author")
    author = team().author
    engine.approve(commands.start(author, "late-fees", {"rows": [{"customer": "cus_first"}]}), "plan")
    assert commands.start(author, "late-fees", {"rows": customers(3)}).state == "awaiting_approval"
    assert engine.work(commands.start(author, "late-fees", {"rows": customers(2)})).state == "succeeded"
    assert engine.charged() == ["cus_0", "cus_1", "cus_first"]


def test_the_example_of_an_agent_plans_with_either_judge(engine):
    engine.connect("llm", "openai", "/v1")
    agent, *judges, _ = examples("agents.md", "yaml")
    assert len(judges) == 2
    for judge in ("", *judges):
        assert planned(agent + indent(judge, "    "), ticket="Refund me.") == (2, {"USD": 5000})


@pytest.mark.processes
def test_the_example_of_a_runner_does_the_example_of_a_task(engine):
    Runner.objects.create(name="coder", command=[sys.executable, "-c", examples("agents.md", "python")[0]])
    run = engine.run(read_workflow("nodes:\n" + examples("agents.md", "yaml")[-1])[0], bug="It crashes.")
    assert run.state == "succeeded" and run.steps.get().output == {"seen": "It crashes."}
