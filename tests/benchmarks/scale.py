"""How real `planpin` processes behave with huge runs, many runs and a long history.

python -m tests.benchmarks.scale huge|opening|many|takeover|history|idle [--postgres] [--items N]
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psycopg

from tests.benchmarks.bench import scratch, sink
from tests.benchmarks.calls import AT_A_TIME, assert_each_came_once, seen
from tests.support.services import Planpin, Postgres, Redis, eventually

SIGN_IN = """
from django.test import Client
from console.models.accounts import User
client = Client()
client.force_login(User.objects.get(username="approver"))
print("; ".join(f"{name}={cookie.value}" for name, cookie in client.cookies.items()))
"""
PAST_RUNS = """
import uuid
from console.models.approvals import ApprovalRequest
def copies(row, changes):
    fields = {field.attname: getattr(row, field.attname) for field in row._meta.fields}
    return type(row).objects.bulk_create([type(row)(**fields | change) for change in changes], 2000)
request = ApprovalRequest.objects.filter(hold__run__state="succeeded").first()
runs = copies(request.hold.run, [{"id": uuid.uuid4()} for _ in range(100_000)])
holds = copies(request.hold, [{"id": uuid.uuid4(), "run_id": run.id} for run in runs])
copies(request, [{"hold_id": hold.id} for hold in holds])
"""
SWEEP = """
import timeit
from engine.worker.pool import _due
print(min(timeit.repeat(_due, number=20)) / 20)
"""


def timed(job):
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def status_of(process, field):
    lines = Path(f"/proc/{process.child.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024


class Bench:
    def __init__(self, planpin, url, postgres):
        self.planpin, self.sink, self.postgres = planpin, url, postgres
        self.author, self.approver = planpin.add_user("author", "author"), planpin.add_user("approver", "approver")
        for name, provider in [("sink", "sink"), ("list", "http")]:
            planpin.add_connection(name, provider, url, f"--concurrency={AT_A_TIME}")
        self.server = planpin.serve(*["--no-worker"] * postgres)
        self.worker = planpin.worker() if postgres else self.server
        self.cookie = self.shell(SIGN_IN)

    def shell(self, code):
        command = [sys.executable, "manage.py", "shell", "--verbosity=0", "--command", f"exec({code!r}, {{}})"]
        return subprocess.check_output(command, env=self.planpin.env, text=True).strip()

    def page_ms(self, path):
        def get():
            assert self.planpin.request("GET", path, headers={"Cookie": self.cookie}, redirect=False).status == 200

        return round(1000 * median(timed(get) for _ in range(5)))

    def submit(self, items, tag, bound=None):
        fetch = {"id": "fetch", "type": "http", "connection": "list", "method": "GET", "path": f"/rows/{items}"}
        pay = {"id": "pay", "type": "effect", "action_id": "sink.pay_bare", "for_each": "{{nodes.fetch.rows}}"}
        pay |= {"for_each_max_size": bound or items, "args": {"customer": tag + "{{ctx.item.customer}}"}}
        status, run = self.planpin.api("POST", "runs/", self.author, {"workflow": {"nodes": [fetch, pay]}})
        assert status == 201, run
        return run["id"]

    def read(self, run_id):
        return self.planpin.api("GET", f"runs/{run_id}/", self.author)[1]

    def finish(self, run_id):
        self.planpin.approve(run_id, self.approver)
        assert self.planpin.settled(run_id, self.author)["state"] == "succeeded"

    def small_run_s(self, tag):
        return round(timed(lambda: self.finish(self.submit(10, tag))), 2)


def huge(bench, options):
    """One run from plan to verified receipt, through an overrun, with a cancel and other work beside it."""
    planpin, found, started = bench.planpin, {}, time.perf_counter()
    run_id = bench.submit(options.items, "", bound=1)
    planpin.approve(run_id, bench.approver)
    eventually(lambda: bench.read(run_id)["effects"]["pending"], "the gate")
    found["small run beside the gate, s"] = bench.small_run_s("gate")
    request = eventually(lambda: time.sleep(0.2) or bench.read(run_id)["open_request"], "the overrun", 3600)
    found["to the overrun, s"] = round(time.perf_counter() - started, 1)
    page = f"/queue/{request}/"
    found["request page, first, ms"] = round(
        1000 * timed(lambda: planpin.request("GET", page, headers={"Cookie": bench.cookie}))
    )
    found["request page, ms"] = bench.page_ms(page)
    planpin.approve(run_id, bench.approver)
    eventually(lambda: time.sleep(0.2) or bench.read(run_id)["effects"]["succeeded"], "the first send", 3600)
    found["small run beside the sending, s"] = bench.small_run_s("send")
    found["queue beside the sending, ms"] = bench.page_ms("/queue/")
    found["run page beside the sending, ms"] = bench.page_ms(f"/runs/{run_id}/")
    memory = []
    while bench.read(run_id)["state"] == "running":
        memory.append(status_of(bench.worker, "VmRSS"))
        time.sleep(1)
    assert_each_came_once(bench.sink, options.items + 20)
    receipt, keys = planpin.folder / "receipt.jsonl", planpin.folder / "keys.pem"
    headers = {"Authorization": f"Bearer {bench.author}"}
    receipt.write_bytes(planpin.request("GET", f"/api/v1/runs/{run_id}/receipt/", headers=headers).data)
    keys.write_text(planpin.run("key", "show").stdout)
    planpin.run("verify", receipt, "--key", keys)
    seconds = time.perf_counter() - started
    found |= {"in all, s": round(seconds), "for each item, ms": round(1000 * seconds / options.items, 3)}
    found |= {"memory while sending, MB": (memory[0], memory[-1]), "peak, MB": status_of(bench.worker, "VmHWM")}

    cancelled = bench.submit(options.items, "", bound=1)
    planpin.approve(cancelled, bench.approver)
    eventually(lambda: bench.read(cancelled)["effects"]["pending"] > options.items // 4, "the gate", 3600)
    found["cancel in the gate, s"] = round(
        timed(lambda: planpin.api("POST", f"runs/{cancelled}/cancel/", bench.author)), 2
    )
    assert bench.read(cancelled)["state"] == "cancelled"
    return found


def opening(bench, options):
    """The page of a request with a long list against one with 1,000 items, each seen for the first time and again."""
    planpin, pages, found = bench.planpin, {}, {}
    for items in (10, 1_000, options.items):  # the first warms the server
        run_id = bench.submit(items, f"{items} ", bound=1)
        planpin.approve(run_id, bench.approver)
        request = eventually(lambda run=run_id: time.sleep(0.2) or bench.read(run)["open_request"], "the overrun", 3600)
        page = pages[items] = f"/queue/{request}/"
        first = timed(lambda page=page: planpin.request("GET", page, headers={"Cookie": bench.cookie}))
        found[f"{items:,} items, first, ms"] = round(1000 * first)
    rounds = [[bench.page_ms(pages[items]) for items in (1_000, options.items)] for _ in range(7)]
    short, long = map(median, zip(*rounds, strict=True))
    return found | {"again, ms": (short, long), "ratio": round(long / short, 2)}


def many(bench, options):
    """200 approved runs of 20 calls each, let loose at once on one worker and then on two."""
    found, planpin = {}, bench.planpin
    bench.worker.stop()
    for count in (1, 2):
        with ThreadPoolExecutor(4) as pool:
            runs = list(pool.map(lambda n, count=count: bench.submit(20, f"{count} {n} "), range(200)))
            list(pool.map(lambda run_id: planpin.approve(run_id, bench.approver), runs))
        workers, connections = [planpin.spawn("worker") for _ in range(count)], 0
        with psycopg.connect(planpin.env["DATABASE_URL"], autocommit=True) as database:
            while database.execute("SELECT count(*) FROM engine_run WHERE state = 'running'").fetchone()[0]:
                connections = max(
                    connections, database.execute("SELECT sum(numbackends) FROM pg_stat_database").fetchone()[0]
                )
                time.sleep(0.25)
            [(succeeded, last)] = database.execute(
                "SELECT count(*), max(ended_at) FROM engine_run WHERE state = 'succeeded' AND id = ANY(%s::uuid[])",
                [runs],
            )
            [(deadlocks,)] = database.execute("SELECT sum(deadlocks) FROM pg_stat_database")
        counts = seen(bench.sink)
        assert (succeeded, counts["calls"], counts["distinct"]) == (200, 4000, 4000)
        seconds = round(last.timestamp() - counts["first_at"], 1)
        found[f"{count} worker(s)"] = f"{seconds} s, at most {connections} connections, {deadlocks} deadlocks"
        for worker in workers:
            worker.stop()
    return found


def takeover(bench, options):
    """From kill -9 of a run's worker to the next call by another, with the default lease of 30 seconds."""
    bench.planpin.approve(bench.submit(50_000, ""), bench.approver)
    eventually(lambda: seen(bench.sink)["calls"], "the first send")
    bench.planpin.worker()
    bench.worker.kill()
    killed_at = time.time()
    time.sleep(0.1)  # for its last calls to arrive
    seen(bench.sink)
    return {"next call after, s": round(eventually(lambda: seen(bench.sink)["first_at"], "a call") - killed_at, 1)}


def history(bench, options):
    """The queue, the list of runs and the sweep, before and after 100,000 ended runs with their requests."""
    bench.small_run_s("past")
    bench.submit(1, "waiting")

    def look():
        pages = {path: bench.page_ms(path) for path in ("/", "/queue/", "/runs/")}
        return pages | {"sweep": round(1000 * float(bench.shell(SWEEP)), 2)}

    before = look()
    bench.shell(PAST_RUNS)
    found = {"before, ms": before, "after, ms": look()}
    if bench.postgres:  # autovacuum keeps up with a history that grows by the day, but not with one loaded at once
        with psycopg.connect(bench.planpin.env["DATABASE_URL"], autocommit=True) as database:
            database.execute("VACUUM ANALYZE")
        found["after VACUUM ANALYZE, ms"] = look()
    return found


def idle(bench, options):
    """Start-up, the wait from an approval to its first send, and the cost of doing nothing."""
    planpin, waits = bench.planpin, []
    for number in range(6):
        run_id = bench.submit(1, f"{number} ")
        started = time.time()
        bench.finish(run_id)
        waits.append(seen(bench.sink)["first_at"] - started)

    def ticks():
        return sum(map(int, Path(f"/proc/{bench.worker.child.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))

    before = ticks()
    time.sleep(20)
    share = (ticks() - before) / os.sysconf("SC_CLK_TCK") / 20
    workflow = planpin.folder / "workflow.json"
    workflow.write_text(
        '{"nodes": [{"id": "a", "type": "effect", "action_id": "sink.pay", "args": {"customer": "a"}}]}'
    )
    starts = {
        " ".join(c[:1]): median(timed(lambda c=c: planpin.run(*c)) for _ in range(5))
        for c in [["--help"], ["plan", workflow]]
    }
    found = {"approval to first send, ms": round(1000 * median(waits)), "idle, share of a core": f"{share:.1%}"}
    return found | {f"planpin {name}, s": round(seconds, 2) for name, seconds in starts.items()}


def main():
    cases = {case.__name__: case for case in (huge, opening, many, takeover, history, idle)}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers are stopped too
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--items", type=int, default=100_000)
    options = parser.parse_args()
    slow = options.case in ("many", "takeover")
    postgres = options.postgres or slow
    with contextlib.ExitStack() as stack:
        folder, path = stack.enter_context(scratch())
        variables = {"PYTHONPATH": path, "PLANPIN_LEASE_SECONDS": "30"}
        if postgres:
            variables["DATABASE_URL"] = stack.enter_context(Postgres()).url
            variables["CELERY_BROKER_URL"] = stack.enter_context(Redis()).url
        url = stack.enter_context(sink(50 if slow else 0))
        bench = Bench(stack.enter_context(Planpin(folder, **variables)), url, postgres)
        for name, figure in cases[options.case](bench, options).items():
            print(f"{name}: {figure}")


if __name__ == "__main__":
    main()
