"""Real processes: `serve` on SQLite, and a console with a Celery worker on PostgreSQL and Redis."""

import json
import re
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlencode

import pytest
import redis
import urllib3

from tests.support.flows import charge, customers, flow
from tests.support.programs import charge_form, charges, program
from tests.support.services import Planpin, Postgres, Redis, eventually, free_port

pytestmark = pytest.mark.processes

EACH_ROW = flow(charge("{{ctx.rows}}"))


def start_together(planpin, provider):
    """Three first commands at once, on a database with no tables. Returns the author's and the approver's tokens."""
    commands = [f"user add {role} --email={role}@example.com --role={role} --token" for role in ("author", "approver")]
    commands += [
        f"connection add stripe --provider=stripe --base-url={provider.url} --secret-env=PRACTICE_KEY --rate=0"
    ]
    with ThreadPoolExecutor() as pool:
        author, approver, _ = pool.map(lambda command: planpin.run(*command.split()).stdout.strip(), commands)
    assert len(list(planpin.home.glob("keys/*"))) == 3
    return author, approver


def start_run(planpin, author, approver, rows):
    status, run = planpin.api("POST", "runs/", author, {"workflow": EACH_ROW, "inputs": {"rows": customers(rows)}})
    assert status == 201, run
    planpin.approve(run["id"], approver)
    return run["id"]


@pytest.fixture(scope="module")
def single(tmp_path_factory, running_provider):
    with Planpin(tmp_path_factory.mktemp("single")) as planpin:
        planpin.author, planpin.approver = start_together(planpin, running_provider)
        planpin.server = planpin.serve(PLANPIN_URL="")
        yield planpin


def test_serve_prints_a_set_up_link_on_its_own_port_and_serves_its_files(single):
    link = re.search(r"http://\S+/setup/\S+", single.server.output)[0]
    page = single.request("GET", link.removeprefix(single.url))
    assert page.status == 200
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assets = re.findall(r'"(/static/[^"]+)"', page.data.decode())
    assert {single.request("GET", asset).status for asset in assets} == {200}


def test_only_healthz_answers_to_any_host_name(single):
    assert single.request("GET", "/healthz", headers={"Host": "probe.invalid"}).status == 200
    assert single.request("GET", "/", headers={"Host": "probe.invalid"}).status == 400


def test_a_second_server_on_the_port_says_so(single):
    assert "--port" in single.run("serve", "--port", single.port, status=1).stderr


def test_submit_waits_through_the_approval_and_a_repeat_is_the_same_run(single, provider):
    (single.folder / "w.json").write_text(json.dumps(flow(charge("{{ctx.rows}}", args={"amount": "{{ctx.item.fee}}"}))))
    (single.folder / "rows.csv").write_text("Customer,Fee\ncus_1,19.99\ncus_2,8.29\n")
    call = ["submit", "w.json", "--input", "rows=@rows.csv", "--idempotency-key", "march"]
    waiting = single.spawn(*call, "--wait", PLANPIN_TOKEN=single.author)
    run = json.loads(single.run(*call, "--json", PLANPIN_TOKEN=single.author).stdout)
    single.approve(run["id"], single.approver)
    assert waiting.child.wait(90) == 0 and f"{single.url}/runs/{run['id']}/" in waiting.output
    assert sorted(made["amount"] for made in provider.charges) == [829, 1999]

    (single.folder / "rows.csv").write_text("Customer,Fee\ncus_1,-1.00\n")
    assert "rows.csv, row 2" in single.run(*call[:4], status=2, PLANPIN_TOKEN=single.author).stderr
    single.run(*call, status=1, PLANPIN_TOKEN=single.author)
    assert "token" in single.run(*call, status=1, PLANPIN_TOKEN="wrong").stderr.lower()
    assert "PLANPIN_TOKEN" in single.run(*call, status=2).stderr


def test_a_process_without_the_keys_stops_and_makes_none(single, tmp_path):
    shutil.copytree(single.home, tmp_path / "copy", ignore=shutil.ignore_patterns("keys"))
    assert "key" in single.run("worker", status=1, PLANPIN_HOME=str(tmp_path / "copy")).stderr
    assert [path.name for path in tmp_path.glob("copy/keys/*")] == ["django-secret"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["SIGTERM", "a closed terminal"])
def test_a_stop_records_the_calls_in_flight_so_that_none_is_even_resent(single, provider, number):
    if signal.getsignal(number) == signal.SIG_IGN:  # under nohup, which the server would inherit
        single.server.stop()
        signal.signal(number, signal.SIG_DFL)
        single.server = single.serve()
    provider.latency = 0.2
    run_id = start_run(single, single.author, single.approver, 200)
    eventually(lambda: provider.calls)
    assert single.server.stop(number) == 0
    assert provider.calls < 200 and "Traceback" not in single.server.output
    provider.latency = 0
    single.server = single.serve()
    assert single.settled(run_id, single.author)["state"] == "succeeded"
    assert provider.calls == len(provider.charges) == 200


@pytest.fixture(scope="module")
def on_postgres(tmp_path_factory, running_provider):
    with Postgres() as database, Planpin(tmp_path_factory.mktemp("scaled"), DATABASE_URL=database.url) as planpin:
        planpin.database, planpin.tokens = database, start_together(planpin, running_provider)
        yield planpin


@pytest.mark.postgres
@pytest.mark.redis
def test_scaled_out_outlives_the_broker_and_a_database_restart(on_postgres, provider, monkeypatch):
    with Redis() as broker, on_postgres as planpin:
        monkeypatch.setitem(planpin.env, "CELERY_BROKER_URL", broker.url)
        database, (author, approver) = planpin.database, planpin.tokens
        server, queue = planpin.serve("--no-worker"), redis.Redis.from_url(broker.url)

        def finish(run_id):
            assert planpin.settled(run_id, author)["state"] == "succeeded"

        first = start_run(planpin, author, approver, 3)
        eventually(lambda: queue.llen("planpin"), "a wake-up")
        assert provider.calls == 0
        worker = planpin.worker()
        finish(first)
        eventually(lambda: not queue.llen("planpin"), "the worker to take the wake-up")

        broker.stop()
        finish(start_run(planpin, author, approver, 3))

        database.stop()
        assert planpin.request("GET", "/healthz").status == 503
        assert planpin.api("GET", "runs/", author)[0] == 503
        database.start()
        assert planpin.healthy()
        finish(start_run(planpin, author, approver, 3))

        assert provider.calls == len(provider.charges) == 9
        assert (worker.stop(), server.stop(signal.SIGINT)) == (0, 0)
        assert "unregistered" not in worker.output and "raised unexpected" not in worker.output


@pytest.mark.postgres
def test_two_web_processes_send_exactly_a_programs_allowance(on_postgres, provider):
    provider.latency = 0.02
    with on_postgres as planpin:
        ports, (author, approver) = [planpin.port, free_port()], planpin.tokens
        second = planpin.spawn("serve", "--port", ports[1], "--no-worker")
        planpin.serve()
        run_id = planpin.api("POST", "runs/", author, {"workflow": program(charges(100, 200_000))})[1]["id"]
        planpin.approve(run_id, approver)
        key = eventually(lambda: planpin.api("POST", f"runs/{run_id}/gateway/", author, {})[1].get("key"), "a key")
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/x-www-form-urlencoded"}

        def call(number):
            url = f"http://127.0.0.1:{ports[number % 2]}/gateway/stripe/v1/payment_intents"
            with suppress(urllib3.exceptions.NewConnectionError):
                body = urlencode(charge_form(f"cus_{number}"))
                return urllib3.request("POST", url, body=body, headers=headers, retries=False).headers[
                    "Planpin-Outcome"
                ]

        assert call(0) == second.wait_until(lambda: call(1), "it answers") == "sent"
        with ThreadPoolExecutor(16) as pool:
            outcomes = list(pool.map(call, range(2, 80)))
        assert "sent" in outcomes[::2] and "sent" in outcomes[1::2]
        assert (outcomes.count("sent"), outcomes.count("refused"), len(provider.charges)) == (38, 40, 40)
        assert len(planpin.api("GET", "approvals/?state=open", approver)[1]["results"]) == 1


@pytest.mark.postgres
def test_a_worker_that_starts_while_the_database_is_down_waits_for_it(tmp_path):
    with Postgres() as database, Planpin(tmp_path, DATABASE_URL=database.url) as planpin:
        database.stop()
        worker = planpin.spawn("worker")
        worker.wait_until(lambda: "Waiting for the database" in worker.output, "it waits")
        database.start()
        worker.wait_until(lambda: "The worker has started" in worker.output, "it starts")


@pytest.mark.redis
def test_a_second_signal_ends_a_celery_worker_that_waits_for_a_call(tmp_path, provider):
    answer = threading.Event()
    provider.fault = lambda number, params: answer.wait(120) and None
    with Redis() as broker, Planpin(tmp_path, CELERY_BROKER_URL=broker.url) as planpin:
        planpin.add_connection("stripe", "stripe", provider.url)
        author, approver = planpin.add_user("author", "author"), planpin.add_user("approver", "approver")
        planpin.serve("--no-worker")
        worker, queue = planpin.worker(), redis.Redis.from_url(broker.url)
        start_run(planpin, author, approver, 1)
        eventually(lambda: provider.calls and any(each["cmd"] == "brpop" for each in queue.client_list()))

        def signalled_to_its_end():
            worker.send(signal.SIGTERM)
            return worker.child.poll() is not None

        try:
            eventually(signalled_to_its_end, "the worker to end", seconds=20)
        finally:
            answer.set()
        assert worker.child.returncode == -signal.SIGTERM
