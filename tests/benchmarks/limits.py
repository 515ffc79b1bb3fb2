"""What the repeat check and a budget for each recipient add to a large run, with a long history behind it.

python -m tests.benchmarks.limits [--postgres] [--items N] [--past N] [--delay-ms N] [--rounds N] [--action ID]

A run with them and one without take turns, each on a database of its own. Each is timed from its submission to its end.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial

from tests.benchmarks.bench import Side, scratch, sink, time_by_turns
from tests.benchmarks.calls import AT_A_TIME, assert_each_came_once, seen
from tests.support.services import Postgres

PAST_RUNS = 10


def pay(customers, month, action):
    """Submits, approves and waits. Each month's payments differ from the others', so none is a repeat."""
    from django.db import transaction
    from django.utils import timezone

    from engine import api
    from engine.signals import run_ended

    ended = threading.Event()

    def note_end(**_):
        transaction.on_commit(ended.set)

    run_ended.connect(note_end)
    args = {"customer": "{{ctx.item}}", "payment_method": "pm_1", "amount_cents": 500, "description": f"month {month}"}
    node = {
        "id": "pay",
        "type": "effect",
        "action_id": action,
        "connection": "sink",
        "for_each": "{{ctx.rows}}",
        "args": args,
    }
    hold = api.submit({"nodes": [node]}, {"rows": customers}, submitter="author").holds.get()
    api.grant(hold, api.preview(hold, api.Terms()), approvers=[api.Approver("approver", timezone.now(), "api")])
    ended.wait()


def load_history(budget, past):
    """Copies each of ten small runs' one write, with fingerprints of their own, and gives every customer ten uses."""
    from django.db import connection
    from django.utils import timezone

    from engine.core.data import integer_digest
    from engine.models import BudgetUse, Effect
    from engine.store import bulk

    random = "random()" if connection.vendor == "sqlite" else "((random() - 0.5) * 1.8e19)::bigint"
    columns = {f'"{field.column}"': f'"{field.column}"' for field in Effect._meta.fields if field.name != "id"}
    columns |= {'"index"': "n", '"fingerprint"': random}
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO engine_effect ({', '.join(columns)}) WITH RECURSIVE series(n) AS "
            f"(SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < {past // PAST_RUNS}) "
            f"SELECT {', '.join(columns.values())} FROM engine_effect CROSS JOIN series"
        )
        hour = budget.hour_of(timezone.now())
        uses = sorted((budget.id, integer_digest(f"cus_{n}"), hour - 1, 500, 0) for n in range(past // PAST_RUNS))
        bulk.insert(BudgetUse, ("budget_id", "recipient", "hour", "used", "parts"), uses)
        days = " UNION ALL ".join(f"SELECT {day} AS n" for day in range(1, PAST_RUNS))
        cursor.execute(
            "INSERT INTO engine_budgetuse (budget_id, recipient, hour, used, parts) SELECT budget_id, recipient, "
            f"hour - 24 * n, used, parts FROM engine_budgetuse CROSS JOIN ({days}) AS days WHERE hour = {hour - 1}"
        )
        if connection.vendor == "postgresql":
            cursor.execute("VACUUM ANALYZE")
            cursor.execute("CHECKPOINT")


def serve_side(pipe, limited, options):
    """Sets up a database with its history, and then makes a run for each month that it is sent."""
    with ExitStack() as stack:
        folder, _ = stack.enter_context(scratch())
        sys.path.append(str(folder))
        os.environ["PLANPIN_HOME"] = str(folder)
        os.environ["DATABASE_URL"] = stack.enter_context(Postgres()).new_database() if options.postgres else ""
        url = stack.enter_context(sink(options.delay_ms))
        set_up(url, limited, options)
        from engine import api
        from tests.support.engine import worker_pool

        customers = [f"cus_{n}" for n in range(options.items)]
        with worker_pool(api.SLOTS):
            for month in range(PAST_RUNS, PAST_RUNS + options.rounds):
                seen(url)
                pipe.send("ready")
                pipe.recv()
                pay(customers, month, options.action)
                pipe.send(time.time())
                assert_each_came_once(url, options.items)


def set_up(url, limited, options):
    from console.config.startup import open_database

    open_database()
    from django.conf import settings

    from engine import api
    from engine.admission import freezing
    from engine.models import Budget, Connection
    from tests.support.engine import worker_pool

    reach = {"base_url": url, "concurrency": AT_A_TIME, "rate": 0, "encrypted_secret": api.encrypt_secret("sk_test_1")}
    Connection.objects.create(name="sink", provider=options.action.partition(".")[0], **reach)
    each = {"per": "recipient", "period": "30d", "currency": "USD", "limit": 100_000}
    budget = Budget.objects.create(name="Each", scope="connection", target="sink", **each)
    with worker_pool(api.SLOTS):
        for month in range(PAST_RUNS):
            pay(["somebody"], month, options.action)
    load_history(budget, options.past)
    if not limited:
        settings.PLANPIN_REPEAT_DAYS, freezing.fingerprint = 0, lambda *call: None
        Budget.objects.update(target="another")


def start_side(limited, options):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=serve_side, args=(theirs, limited, options))
    process.start()
    theirs.close()
    return ours, Side([process.pid], partial(ours.send, "go"), lambda: ours.recv() if ours.poll() else None)


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers are stopped too
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--past", type=int, default=1_000_000)
    parser.add_argument("--delay-ms", type=int, default=0, help="How long the sink takes to answer.")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--action", default="stripe.charge_create", help="sink.pay is a plug-in that does less")
    options = parser.parse_args()
    pipes, sides = zip(start_side(True, options), start_side(False, options), strict=True)
    for _ in range(options.rounds):
        assert [pipe.recv() for pipe in pipes] == ["ready", "ready"]
        limited, plain = time_by_turns(dict(enumerate(sides)), 2).values()
        print(f"{limited:.1f} s with, {plain:.1f} s without: {1 - plain / limited:.1%} of the run", flush=True)


if __name__ == "__main__":
    main()
