"""DBOS on PostgreSQL: 32 workflows side by side, a step for each call. Nothing is recorded before a call.

Each small run is a workflow, and a big one is split into 32.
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


def prepare(task):
    lists = task.runs if len(task.runs) > 1 else [task.customers[n::AT_A_TIME] for n in range(AT_A_TIME)]

    def run():
        with ThreadPoolExecutor(AT_A_TIME) as threads:
            return list(threads.map(partial(pay_in_turn, task.sink), lists))

    return run


if __name__ == "__main__":
    pool = {"system_database_url": os.environ["DATABASE_URL"], "sys_db_pool_size": AT_A_TIME + 8}
    DBOS(config={"name": "benchmark", "log_level": "ERROR", **pool})
    DBOS.launch()
    compete(prepare)
    DBOS.destroy()
