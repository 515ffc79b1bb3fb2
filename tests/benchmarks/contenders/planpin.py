"""Planpin, with pins, meter and chain. The variant is the action. Each effect is recorded before and after its call.

One run is timed from its approval, with the worker running. Many are approved first, and timed from its start.
"""

import threading

from tests.benchmarks.calls import AT_A_TIME, compete

ended, pools = threading.Semaphore(0), []


def prepare(task):
    from django.utils import timezone

    from engine import api
    from engine.models import Connection

    while pools and len(task.runs) > 1:
        pools.pop().stop()
    settings = {"provider": task.variant.partition(".")[0], "base_url": task.sink, "concurrency": AT_A_TIME}
    Connection.objects.update_or_create(
        name="sink", defaults=settings | {"encrypted_secret": api.encrypt_secret("sk_test_1")}
    )
    args = {"customer": "{{ctx.item}}", "payment_method": "pm_1", "amount_cents": 500}
    node = {"id": "pay", "type": "effect", "action_id": task.variant, "connection": "sink", "for_each": "{{ctx.rows}}"}
    workflow = {"nodes": [node | {"args": args}]}
    holds = [api.submit(workflow, {"rows": rows}, submitter="author").holds.get() for rows in task.runs]

    def approve():
        for hold in holds:
            approvers = [api.Approver("approver", timezone.now(), "api")]
            api.grant(hold, api.preview(hold, api.Terms()), approvers=approvers)

    def start_worker():
        if not pools:
            pools.append(api.WorkerPool() if hasattr(api, "WorkerPool") else api.Crew())  # its older name
            pools[0].start()

    untimed, timed = (approve, start_worker) if len(holds) > 1 else (start_worker, approve)
    untimed()

    def job():
        timed()
        assert all(ended.acquire(timeout=300) for _ in holds)

    return job


if __name__ == "__main__":
    try:
        from console.config.startup import open_database
    except ModuleNotFoundError:  # an older checkout
        from console.startup import open_database

    open_database()
    from django.db import transaction

    from engine.signals import run_ended

    run_ended.connect(lambda **_: transaction.on_commit(ended.release), weak=False)
    compete(prepare)
