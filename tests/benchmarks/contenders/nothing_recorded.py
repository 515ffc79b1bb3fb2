"""The limit: a pool of threads that records nothing. A variant is the Stripe action to call through."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.benchmarks.calls import AT_A_TIME, compete, pay


def through_stripe(task):
    from engine.actions.catalog import load_catalog
    from engine.actions.protocol import Call, Endpoint
    from engine.core.sizes import Money

    action, endpoint = (
        load_catalog().get(task.variant),
        Endpoint("sink", "stripe", task.sink, "sk_test_1", {}, AT_A_TIME),
    )

    def charge(sink, customer):
        args = {"customer": customer, "payment_method": "pm_1", "amount_cents": 500}
        return action.send(endpoint, Call(customer, args, Money(500, "USD")))

    return charge


def prepare(task):
    send = partial(through_stripe(task) if task.variant else pay, task.sink)
    return lambda: list(pool.map(send, task.customers))


if __name__ == "__main__":
    with ThreadPoolExecutor(AT_A_TIME) as pool:
        compete(prepare)
