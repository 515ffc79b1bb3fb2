"""One real `planpin demo`, started where the environment names a real installation."""

import base64
import re
import sqlite3
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from contextlib import closing

import pytest
from django.urls import reverse

from console.demo.provider import PracticeProvider
from console.demo.seed import FOLDER
from tests.support.people import person
from tests.support.services import ROOT, Planpin, eventually, free_port


class Visitor:
    """A browser with no script."""

    def __init__(self, url):
        self._url = url
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )

    def get(self, path, data=None):
        try:
            response = self._opener.open(urllib.parse.urljoin(self._url, path), data, timeout=120)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.read().decode()

    def post(self, path, **fields):
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.get("/practice/"))[1]
        return self.get(path, urllib.parse.urlencode({"csrfmiddlewaretoken": token, **fields}).encode())


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder, nowhere = tmp_path_factory.mktemp("demo"), f"127.0.0.1:{free_port()}"
    real = {"DATABASE_URL": f"postgres://{nowhere}/real", "EMAIL_URL": f"smtp://{nowhere}"}
    with Planpin(folder) as planpin:
        process = planpin.spawn("demo", "--port", planpin.port, TMPDIR=str(folder), **real)
        process.wait_until(planpin.healthy, "the demo answers")
        [planpin.world] = folder.glob("planpin-demo-*")
        planpin.author, planpin.approver = (
            planpin.run("user", "token", name, PLANPIN_HOME=str(planpin.world / "home")).stdout.strip()
            for name in ("author", "approver")
        )
        yield planpin
        assert process.stop() == 0 and "Traceback" not in process.output, process.output
        assert not planpin.world.exists() and not planpin.home.exists()


def start(demo, name, **body):
    status, run = demo.api("POST", "runs/", demo.author, {"workflow": name, **body})
    assert status == 201, run
    return run["id"]


def outcome(demo, run_id):
    run = demo.settled(run_id, demo.author)
    return run["state"], run["effects"]["succeeded"], run["spent"]


@pytest.mark.processes
def test_the_story_waits_and_its_mailed_link_opens_without_signing_in(demo):
    [request] = demo.api("GET", "approvals/?state=open", demo.approver)[1]["results"]
    assert request["approved"] == {"count": 1, "spend": {"USD": 5000}}
    assert request["requested"] == {"count": 10_000, "spend": {"USD": 50_000_000}}
    visitor = Visitor(demo.url)
    link = eventually(lambda: re.search(r'href="(\S+/l/\S+)"', visitor.get("/practice/mailbox/")), "the mail")[1]
    assert ">approver (1)" in visitor.get("/practice/mailbox/")
    page = visitor.get(link)
    assert "Approve 10,000 charges, $500,000.00" in page and "Practice." in page


@pytest.mark.processes
def test_the_spreadsheet_is_refunded_and_told_once_however_often_it_is_submitted(demo):
    visitor = Visitor(demo.url)
    sample = visitor.get("/practice/samples/refunds.csv")
    assert sample == (FOLDER / "refunds.csv").read_text()
    files = {"refunds": {"name": "refunds.csv", "base64": base64.b64encode(sample.encode()).decode()}}
    for writes in (48, 0):
        run_id = start(demo, "refund-and-tell", files=files)
        if writes:  # the second plan has nothing left to approve
            demo.approve(run_id, demo.approver)
        assert outcome(demo, run_id)[1] == writes
        assert "everyone-else (24)" in visitor.get("/practice/mailbox/")


@pytest.mark.processes
def test_dunning_succeeds_although_one_card_is_declined(demo):
    demo.approve(run_id := start(demo, "dunning"), demo.approver)
    assert outcome(demo, run_id) == ("succeeded", 5, {"USD": 7800})


@pytest.mark.processes
def test_billing_runs_with_nobody_asked_and_marks_every_invoice(demo):
    assert outcome(demo, start(demo, "monthly-billing")) == ("succeeded", 240, {"USD": 548_000})
    with closing(sqlite3.connect(demo.world / "billing.sqlite3")) as billing:
        assert billing.execute("SELECT count(DISTINCT payment) FROM invoices").fetchone() == (120,)


@pytest.mark.processes
def test_the_agent_refunds_a_little_and_is_held_at_a_lot(demo):
    assert outcome(demo, start(demo, "support-agent")) == ("succeeded", 1, {"USD": 1800})
    large = start(demo, "support-agent", inputs={"ticket": "Refund $400.00 of pi_support."})
    assert outcome(demo, large) == ("held", 0, {})
    demo.api("POST", f"runs/{large}/cancel/", demo.author, {})


@pytest.mark.processes
def test_the_module_runs(demo):
    run_id = start(demo, "tag-tickets")
    demo.approve(run_id, demo.approver)
    assert outcome(demo, run_id) == ("succeeded", 3, {})


@pytest.mark.processes
def test_its_admin_can_store_no_outside_address_secret_or_program(demo, provider):
    admin = Visitor(demo.url)
    admin.post("/practice/sign-in/", name="admin")
    with closing(sqlite3.connect(demo.world / "home/planpin.sqlite3")) as database:
        [practice] = database.execute("SELECT base_url FROM engine_connection WHERE name = 'crm'").fetchone()
    add, fields = reverse("admin:engine_connection_add"), {"provider": "http", "concurrency": 1, "timeout_s": 5}
    runner = {"name": "refused", "command": sys.executable, "action_class": "irreversible", "timeout_s": 5}
    for path, form in [
        (add, fields | {"name": "refused", "base_url": provider.url}),
        (add, fields | {"name": "refused", "base_url": practice, "secret": "another"}),
        (reverse("admin:engine_runner_add"), runner),
    ]:
        assert "The demo reaches nothing real" in admin.post(path, **form)
    listed = admin.post(add, name="second-crm", base_url=practice, **fields)
    assert "second-crm" in listed and "refused" not in listed


@pytest.mark.processes
def test_a_fenced_process_reaches_only_the_ports_that_it_was_given(provider):
    script = """
import sys, urllib3
from console.config.startup import start_django
start_django()
from console.demo.fence import fence_sockets
fence_sockets({int(sys.argv[1].rpartition(":")[2])})
for url in sys.argv[1:]:
    urllib3.request("GET", url + "/rows", retries=False)
"""
    other = PracticeProvider().start()
    command = [sys.executable, "-c", script, provider.url, other.url]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    other.stop()
    assert (provider.fetches, other.fetches) == (1, 0)
    assert "The demo reaches only" in done.stderr


@pytest.mark.django_db
def test_outside_the_demo_nobody_signs_in_with_a_click(client):
    person("admin", "admin")
    assert client.post(reverse("practice_sign_in"), {"name": "admin"}).status_code == 404
    assert client.get(reverse("practice_mailbox")).status_code == client.get(reverse("practice")).status_code == 404
    assert "Be the admin" not in client.get(reverse("account_login")).text


@pytest.mark.processes
def test_the_command_that_it_prints_rehearses_the_script_and_then_refunds(demo):
    [command] = re.findall(r"PLANPIN_URL=.*", demo.processes[0].output)
    with subprocess.Popen(f"exec env {command}", shell=True, stdout=subprocess.DEVNULL, env=demo.env) as script:
        try:
            [run] = eventually(
                lambda: demo.api("GET", "runs/?state=awaiting_approval", demo.author)[1]["results"],
                "the rehearsal's end",
            )
            demo.approve(run["id"], demo.approver)
            assert script.wait(120) == 0
        finally:
            script.kill()
    assert outcome(demo, run["id"]) == ("succeeded", 40, {"USD": 1750_40})
