"""Celery on Redis, a task for each call, in its threads pool. A PostgreSQL row is marked before and after the call.

Each small run is a chord, whose last task marks the run as ended.
"""

import json
import os
import subprocess
import sys
import threading
import time

import psycopg
from celery import Celery, chord

from tests.benchmarks.calls import AT_A_TIME, compete, pay

app = Celery(broker=os.environ["CELERY_BROKER_URL"], backend=os.environ["CELERY_BROKER_URL"])
app.conf.update(task_ignore_result=True, task_acks_late=True)
_mine = threading.local()


def sql(statement, *values):
    if not vars(_mine):
        _mine.connection = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    return _mine.connection.execute(statement, values or None)


@app.task(name="pay")
def pay_one(sink, customer):
    if sql("UPDATE payment SET claimed = true WHERE customer = %s AND NOT claimed", customer).rowcount:
        sql("UPDATE payment SET result = %s WHERE customer = %s", json.dumps(pay(sink, customer)), customer)


@app.task(name="end")
def end_run(run):
    sql("DELETE FROM open_run WHERE name = %s", run)


def wait_until_none(rows):
    while sql(f"SELECT EXISTS (SELECT FROM {rows})").fetchone()[0]:
        time.sleep(0.03)


def prepare(task):
    sql("TRUNCATE payment, open_run")
    sql("INSERT INTO payment (customer) SELECT unnest(%s::text[])", task.customers)
    sql("INSERT INTO open_run SELECT unnest(%s::text[])", [run[0] for run in task.runs])

    def as_tasks():
        with app.producer_or_acquire() as producer:
            for customer in task.customers:
                pay_one.apply_async([task.sink, customer], producer=producer)
        wait_until_none("payment WHERE result IS NULL")

    def as_chords():
        for run in task.runs:
            chord(pay_one.s(task.sink, customer).set(ignore_result=False) for customer in run)(end_run.si(run[0]))
        wait_until_none("open_run")

    return as_chords if len(task.runs) > 1 else as_tasks


if __name__ == "__main__":
    sql("CREATE TABLE payment (customer text PRIMARY KEY, claimed boolean DEFAULT false, result text)")
    sql("CREATE TABLE open_run (name text PRIMARY KEY)")
    options = [
        f"--concurrency={AT_A_TIME}",
        "--pool=threads",
        "--loglevel=ERROR",
        "--without-mingle",
        "--without-gossip",
    ]
    command = [sys.executable, "-m", "celery", "--quiet", f"--app={__spec__.name}", "worker", *options]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr) as worker:
        try:
            compete(prepare)
        finally:
            worker.terminate()
