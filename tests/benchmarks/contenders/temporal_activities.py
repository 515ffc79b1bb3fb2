"""Temporal's development server on SQLite: one workflow, an activity for each call.

Ordinary activities are recorded before and after the call. With the variant `local`, only after, in batches.
"""

import asyncio
import os
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.benchmarks.calls import AT_A_TIME, compete, pay


@activity.defn
def pay_one(sink: str, customer: str) -> dict:
    return pay(sink, customer)


@workflow.defn
class PayAll:
    @workflow.run
    async def run(self, sink: str, customers: list[str], local: bool) -> None:
        start = workflow.execute_local_activity if local else workflow.execute_activity

        async def pay_in_turn():
            while customers:
                await start(pay_one, args=[sink, customers.pop()], start_to_close_timeout=timedelta(seconds=60))

        await asyncio.gather(*[pay_in_turn() for _ in range(AT_A_TIME)])


async def main():
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=shutil.which("temporal"),
        dev_server_database_filename=os.path.join(os.environ["PLANPIN_HOME"], "temporal.db"),
        dev_server_log_level="error",
    )
    worker = Worker(
        server.client,
        task_queue="benchmark",
        workflows=[PayAll],
        activities=[pay_one],
        activity_executor=ThreadPoolExecutor(AT_A_TIME),
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=AT_A_TIME,
        max_concurrent_local_activities=AT_A_TIME,
        max_concurrent_activity_task_polls=AT_A_TIME // 2,
    )
    loop = asyncio.get_running_loop()

    def prepare(task):
        options = {"args": [task.sink, task.customers, task.variant == "local"], "id": str(uuid.uuid4())}
        run = server.client.execute_workflow(PayAll.run, task_queue="benchmark", **options)
        return lambda: asyncio.run_coroutine_threadsafe(run, loop).result()

    async with server, worker:
        await asyncio.to_thread(compete, prepare)


if __name__ == "__main__":
    asyncio.run(main())
