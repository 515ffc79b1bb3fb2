"""The engine, driven in the test's own thread."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import time_machine
from django.db import connection
from django.db.models import Min
from django.utils import timezone

from engine import api
from engine.models import Connection, Run
from engine.sealing.verifier import read_public_keys, verify


class Engine:
    def __init__(self, provider):
        self.provider = provider
        api.prepare_keys()
        self.connect("stripe", "stripe")
        self.connect("crm", "http")

    def connect(self, name, kind, path="", **fields):
        secret = api.encrypt_secret("sk_test_practice")
        fields = {"provider": kind, "base_url": self.provider.url + path, "encrypted_secret": secret, **fields}
        return Connection.objects.update_or_create(name=name, defaults=fields)[0]

    def submit(self, workflow, submitter="author", **inputs):
        return api.submit(workflow, inputs, submitter=submitter)

    def work(self, run=None):
        """Does all that is due now, and returns the run as it then stands."""
        api.work_until_idle()
        return run and Run.objects.get(pk=run.pk)

    def work_ahead(self, run, seconds=7200):
        """Also does what falls due in the next `seconds`, by moving the clock to each due time."""
        end = timezone.now() + timedelta(seconds=seconds)
        with time_machine.travel(timezone.now(), tick=True) as clock:
            while True:
                run = self.work(run)
                due = Run.with_drafts.aggregate(first=Min("due_at"))["first"]
                if due is None or due > end:
                    return run
                clock.shift(max(due - timezone.now(), timedelta()))

    def hold(self, run, kind=None):
        hold = run.holds.get(state="open")
        assert kind in (None, hold.kind), hold.document["reason"]
        return hold

    def grant(self, run, kind=None, by=("approver",), **terms):
        """Approves the run's open hold, on the terms of a decision's body, and does no work."""
        hold = self.hold(run, kind)
        approvers = [api.Approver(name, timezone.now(), "api") for name in by]
        api.grant(hold, api.preview(hold, api.Terms.from_json(terms)), approvers=approvers)
        return Run.objects.get(pk=run.pk)

    def approve(self, run, kind=None, by=("approver",), **terms):
        return self.work(self.grant(run, kind, by, **terms))

    def run(self, workflow, **inputs):
        """Submits, approves the plan as it stands, and works."""
        return self.approve(self.submit(workflow, **inputs), "plan")

    def retry(self, run, **terms):
        return self.work(api.retry(run.id, by="author", **terms))

    def undo(self, run):
        """Asks for the undo, and lets a worker plan it."""
        return self.work(api.undo(run.id, by="author"))

    def verify(self, run):
        keys = read_public_keys(api.public_keys_pem().encode())
        return verify((line.encode() for line in api.receipt_lines(run)), keys)

    def charged(self):
        return sorted((charge["customer"] for charge in self.provider.charges), key=lambda name: (len(name), name))


@contextmanager
def worker_pool(slots=4):
    """Real worker threads, for tests of things that happen at the same time."""
    working = api.WorkerPool(slots)
    working.start()
    try:
        yield working
    finally:
        working.stop()


def wait_for(probe, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "what the test waits for never happened"
        time.sleep(0.02)
    return found


def at_rest(run):
    """Waits until the run is no longer running."""
    return wait_for(lambda: Run.objects.filter(pk=run.pk).exclude(state="running").first())


def names(count):
    return [f"cus_{number}" for number in range(count)]


def in_another_thread(job):
    """With a database connection of its own, which is closed afterwards."""

    def run():
        try:
            return job()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()
