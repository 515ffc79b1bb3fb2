"""The one call that every contender makes, on the one HTTP client, and how a contender reports its time."""

import json
import resource
import sys
import time

import urllib3

AT_A_TIME = 32
WARM_UP = 4 * AT_A_TIME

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


def compete(prepare):
    """`prepare(sink, customers)` returns the job to time. The command line has the sink and the number of calls."""
    sink, count = sys.argv[1], int(sys.argv[2])
    prepare(sink, [f"warm_{number}" for number in range(WARM_UP)])()
    job = prepare(sink, [f"cus_{number}" for number in range(count)])
    seen(sink)
    started, cpu = time.perf_counter(), time.process_time()
    job()
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    assert_each_came_once(sink, count)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"rate": count / seconds, "cpu_ms": 1000 * cpu / count, "peak_mb": peak_mb}), flush=True)
