"""The one call that every contender makes, on the one HTTP client, and how a contender reports its time."""

import json
import resource
import sys
import time
from typing import NamedTuple

import urllib3

AT_A_TIME = 32

_http = urllib3.PoolManager(maxsize=2 * AT_A_TIME, retries=False)


def pay(sink, customer):
    body = {"customer": customer, "amount": 500, "currency": "usd"}
    paid = _http.request("POST", f"{sink}/pay", json=body, headers={"Idempotency-Key": customer}, timeout=30).json()
    return {"id": paid["id"], "status": paid["status"]}


def seen(sink):
    return _http.request("GET", f"{sink}/seen").json()


def assert_each_came_once(sink, count):
    counts = seen(sink)
    assert counts["calls"] == counts["distinct"] == count, f"{count} calls were wanted, and the sink saw {counts}"


class Task(NamedTuple):
    """One call for each customer, in runs of `per_run`. `variant` means what the contender says."""

    sink: str
    customers: list[str]
    per_run: int
    variant: str

    @property
    def runs(self):
        return [self.customers[start : start + self.per_run] for start in range(0, len(self.customers), self.per_run)]


def compete(prepare):
    """Time a task for each line of standard input. `prepare(task)` returns the job to time."""
    for number, line in enumerate(sys.stdin):
        sink, count, per_run, variant = json.loads(line)
        job = prepare(Task(sink, [f"cus_{number}_{each}" for each in range(count)], per_run, variant))
        seen(sink)
        started, cpu = time.perf_counter(), time.process_time()
        job()
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        assert_each_came_once(sink, count)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"rate": count / seconds, "cpu_ms": 1000 * cpu / count, "peak_mb": peak_mb}), flush=True)
