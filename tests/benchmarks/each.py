"""An `each` of three writes against three plain fan-outs, through real `planpin` processes.

python -m tests.benchmarks.each [--items N] [--rounds N] [--huge N] [--postgres]
"""

import argparse
import contextlib
import os
import time
from datetime import datetime
from pathlib import Path
from statistics import median

from tests.benchmarks.bench import scratch, sink
from tests.benchmarks.calls import assert_each_came_once
from tests.benchmarks.scale import Bench, status_of
from tests.benchmarks.speed import spread
from tests.support.services import Planpin, Postgres, Redis


def workflow(shape, items, tag, action):
    fetch = {"id": "fetch", "type": "http", "connection": "list", "method": "GET", "path": f"/rows/{items}"}
    over = {"for_each": "{{nodes.fetch.rows}}", "for_each_max_size": items}
    writes = [
        {
            "id": name,
            "type": "effect",
            "action_id": action,
            "args": {"customer": f"{tag}{name}{{{{ctx.item.customer}}}}"},
        }
        for name in "abc"
    ]
    if shape == "plain":
        return {"nodes": [fetch, *(write | over for write in writes)]}
    return {"nodes": [fetch, {"id": "all", "type": "each", "nodes": writes} | over]}


def cpu_s(process):
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(bench, shape, items, tag, action):
    """Returns the milliseconds for each item by the clock and of the worker's CPU, and its memory while it sends."""
    _, run = bench.planpin.api("POST", "runs/", bench.author, {"workflow": workflow(shape, items, tag, action)})
    memory = []
    started = time.time(), cpu_s(bench.worker)
    bench.planpin.approve(run["id"], bench.approver)
    while (run := bench.read(run["id"]))["state"] == "running":
        memory += [status_of(bench.worker, "VmRSS")] if run["effects"]["succeeded"] else []
        time.sleep(0.5)
    spent = datetime.fromisoformat(run["ended_at"]).timestamp() - started[0], cpu_s(bench.worker) - started[1]
    assert (run["state"], run["effects"]["succeeded"]) == ("succeeded", 3 * items), run
    assert_each_came_once(bench.sink, 3 * items)
    return *(1000 * seconds / items for seconds in spent), memory


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--huge", type=int, default=100_000)
    parser.add_argument("--action", default="sink.pay", help="sink.pay_bare leaves out the HTTP client's cost")
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder, path = stack.enter_context(scratch())
        variables = {"PYTHONPATH": path, "PLANPIN_LEASE_SECONDS": "30", "PLANPIN_REPEAT_DAYS": "7"}  # the defaults
        if options.postgres:
            variables["DATABASE_URL"] = stack.enter_context(Postgres()).url
            variables["CELERY_BROKER_URL"] = stack.enter_context(Redis()).url
        bench = Bench(stack.enter_context(Planpin(folder, **variables)), stack.enter_context(sink(0)), options.postgres)
        found = {"plain": [], "each": []}
        for shape in found:  # to warm the server
            measure(bench, shape, 500, f"first {shape}", options.action)
        for number in range(options.rounds):
            for shape in sorted(found, reverse=number % 2):
                found[shape].append(measure(bench, shape, options.items, f"{shape}{number}", options.action)[:2])
                print(shape, "ms for each item, clock and CPU: {:.2f}, {:.2f}".format(*found[shape][-1]), flush=True)
        shares = [plain[0] / each[0] for plain, each in zip(found["plain"], found["each"], strict=True)]
        print("each against plain, within a round:", spread(shares, "{:.1%}"), flush=True)
        each = [median(column) for column in zip(*found["each"], strict=True)]
        if options.huge:
            clock, cpu, memory = measure(bench, "each", options.huge, "huge", options.action)
            print(f"{options.huge:,} items: {clock / each[0]:.2f}x by the clock, {cpu / each[1]:.2f}x by CPU")
            print(
                "memory while it sends, MB, at each tenth:", memory[:: max(len(memory) // 10, 1)], "most", max(memory)
            )


if __name__ == "__main__":
    main()
