"""DBOS on PostgreSQL, with a workflow for each small run. A big run is split into 32.

By default 32 workflows go side by side, with a step for each call, and nothing is recorded before a call. In the
variant `queue` each call is a child workflow on one queue, 32 at a time, and so is recorded first, as Planpin's are.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from dbos import DBOS

from tests.benchmarks.calls import AT_A_TIME, compete, pay


@DBOS.step()
def pay_one(sink, customer):
    return pay(sink, customer)


@DBOS.workflow()
def pay_in_turn(sink, customers):
    return len([pay_one(sink, customer) for customer in customers])


@DBOS.workflow()
def pay_queued(sink, customer):
    return pay_one(sink, customer)


@DBOS.workflow()
def pay_through_the_queue(sink, customers):
    children = [DBOS.enqueue_workflow("calls", pay_queued, sink, customer) for customer in customers]
    return len([child.get_result(polling_interval_sec=0.1) for child in children])


def prepare(task):
    workflow = pay_through_the_queue if task.variant == "queue" else pay_in_turn
    lists = task.runs if len(task.runs) > 1 else [task.customers[n::AT_A_TIME] for n in range(AT_A_TIME)]

    def run():
        with ThreadPoolExecutor(AT_A_TIME) as threads:
            return list(threads.map(partial(workflow, task.sink), lists))

    return run


if __name__ == "__main__":
    pool = {"system_database_url": os.environ["DATABASE_URL"], "sys_db_pool_size": AT_A_TIME + 8}
    DBOS(config={"name": "benchmark", "log_level": "ERROR", **pool})
    DBOS.launch()
    DBOS.register_queue("calls", worker_concurrency=AT_A_TIME, polling_interval_sec=0.1)
    compete(prepare)
    DBOS.destroy()
