"""Planpin, from the approval to the run's end, with pins, meter and chain. The third argument is the action.

Each effect is recorded before and after its call.
"""

import sys
import threading

from console.config.startup import open_database
from tests.benchmarks.calls import AT_A_TIME, compete


def prepare(sink, customers):
    from django.db import transaction
    from django.utils import timezone

    from engine import api
    from engine.models import Connection
    from engine.signals import run_ended

    action, ended = sys.argv[3], threading.Event()
    settings = {"provider": action.partition(".")[0], "base_url": sink, "concurrency": AT_A_TIME}
    Connection.objects.update_or_create(
        name="sink", defaults=settings | {"encrypted_secret": api.encrypt_secret("sk_test_1")}
    )
    args = {"customer": "{{ctx.item}}", "payment_method": "pm_1", "amount_cents": 500}
    node = {"id": "pay", "type": "effect", "action_id": action, "connection": "sink", "for_each": "{{ctx.rows}}"}
    hold = api.submit({"nodes": [node | {"args": args}]}, {"rows": customers}, submitter="author").holds.get()

    def approve_and_wait():
        def note_end(**_):
            transaction.on_commit(ended.set)

        run_ended.connect(note_end)
        api.grant(hold, api.preview(hold, api.Terms()), approvers=[api.Approver("approver", timezone.now(), "api")])
        ended.wait()

    return approve_and_wait


if __name__ == "__main__":
    open_database()
    from engine.api import WorkerPool

    crew = WorkerPool()
    crew.start()
    compete(prepare)
    crew.stop()
