"""An `each` of three writes against three plain fan-outs, through real `planpin` processes.

python -m tests.benchmarks.each [--items N] [--rounds N] [--huge N] [--postgres]
"""

import argparse
import contextlib
from datetime import datetime
from functools import partial
from statistics import median

from tests.benchmarks.bench import Side, scratch, sink, spread, time_by_turns
from tests.benchmarks.calls import assert_each_came_once
from tests.benchmarks.scale import Bench, status_of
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


def start_bench(stack, postgres):
    folder, path = stack.enter_context(scratch())
    variables = {"PYTHONPATH": path, "PLANPIN_LEASE_SECONDS": "30", "PLANPIN_REPEAT_DAYS": "7"}  # the defaults
    if postgres:
        variables["DATABASE_URL"] = stack.enter_context(Postgres()).url
        variables["CELERY_BROKER_URL"] = stack.enter_context(Redis()).url
    return Bench(stack.enter_context(Planpin(folder, **variables)), stack.enter_context(sink(0)), postgres)


def side_of(bench, document, items, memory):
    """Submits a run, which is timed from its approval. `memory` gets the worker's while it sends."""
    _, submitted = bench.planpin.api("POST", "runs/", bench.author, {"workflow": document})

    def ended_at():
        run = bench.read(submitted["id"])
        if run["state"] == "running":
            memory.extend([status_of(bench.worker, "VmRSS")] if run["effects"]["succeeded"] else [])
            return None
        assert (run["state"], run["effects"]["succeeded"]) == ("succeeded", 3 * items), run
        assert_each_came_once(bench.sink, 3 * items)
        return datetime.fromisoformat(run["ended_at"]).timestamp()

    pids = list({bench.server.child.pid, bench.worker.child.pid})
    return Side(pids, partial(bench.planpin.approve, submitted["id"], bench.approver), ended_at)


def measure(benches, items, tag, action, memory):
    """Returns the milliseconds for each item, by shape."""
    sides = {shape: side_of(benches[shape], workflow(shape, items, tag, action), items, memory) for shape in benches}
    return {shape: 1000 * seconds / items for shape, seconds in time_by_turns(sides, 0.5).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--huge", type=int, default=100_000)
    parser.add_argument("--action", default="sink.pay", help="sink.pay_bare leaves out the HTTP client's cost")
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        benches, rounds = {shape: start_bench(stack, options.postgres) for shape in ("plain", "each")}, []
        measure(benches, 500, "to warm the servers", options.action, [])
        for number in range(options.rounds):
            rounds.append(measure(benches, options.items, f"round {number}", options.action, []))
            print("ms for each item: {plain:.2f} plain, {each:.2f} in an each".format(**rounds[-1]), flush=True)
        print("each against plain:", spread([one["plain"] / one["each"] for one in rounds], "{:.1%}"), flush=True)
        if options.huge:
            memory, usual = [], median(one["each"] for one in rounds)
            huge = measure({"each": benches["each"]}, options.huge, "huge", options.action, memory)["each"]
            print(f"{options.huge:,} items: {huge / usual:.2f}x the time for each item")
            print("MB while it sends, at each tenth:", memory[:: max(len(memory) // 10, 1)], "most", max(memory))


if __name__ == "__main__":
    main()
