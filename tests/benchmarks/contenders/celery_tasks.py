"""Celery on Redis, a task for each call, in its threads pool. A PostgreSQL row is marked before and after the call."""

import json
import os
import subprocess
import sys
import threading
import time

import psycopg
from celery import Celery

from tests.benchmarks.calls import AT_A_TIME, compete, pay

app = Celery(broker=os.environ["CELERY_BROKER_URL"])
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


def prepare(sink, customers):
    sql("INSERT INTO payment (customer) SELECT unnest(%s::text[])", customers)

    def publish_and_wait():
        with app.producer_or_acquire() as producer:
            for customer in customers:
                pay_one.apply_async([sink, customer], producer=producer)
        while sql("SELECT EXISTS (SELECT FROM payment WHERE result IS NULL)").fetchone()[0]:
            time.sleep(0.03)

    return publish_and_wait


if __name__ == "__main__":
    sql("CREATE TABLE payment (customer text PRIMARY KEY, claimed boolean DEFAULT false, result text)")
    options = [
        f"--concurrency={AT_A_TIME}",
        "--pool=threads",
        "--loglevel=ERROR",
        "--without-mingle",
        "--without-gossip",
    ]
    command = [sys.executable, "-m", "celery", "--quiet", f"--app={__spec__.name}", "worker", *options]
    with subprocess.Popen(command, stdout=sys.stderr) as worker:
        try:
            compete(prepare)
        finally:
            worker.terminate()
