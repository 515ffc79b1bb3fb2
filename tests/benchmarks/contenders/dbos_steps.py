"""DBOS on PostgreSQL: 32 workflows side by side, a step for each call. Nothing is recorded before a call."""

import os

from dbos import DBOS

from tests.benchmarks.calls import AT_A_TIME, compete, pay


@DBOS.step()
def pay_one(sink, customer):
    return pay(sink, customer)


@DBOS.workflow()
def pay_in_turn(sink, customers):
    return len([pay_one(sink, customer) for customer in customers])


def prepare(sink, customers):
    def run():
        started = [DBOS.start_workflow(pay_in_turn, sink, customers[n::AT_A_TIME]) for n in range(AT_A_TIME)]
        return [workflow.get_result() for workflow in started]

    return run


if __name__ == "__main__":
    pool = {"system_database_url": os.environ["DATABASE_URL"], "sys_db_pool_size": AT_A_TIME + 8}
    DBOS(config={"name": "benchmark", "log_level": "ERROR", **pool})
    DBOS.launch()
    compete(prepare)
    DBOS.destroy()
