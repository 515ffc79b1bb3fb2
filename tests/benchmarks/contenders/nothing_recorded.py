"""The limit: a pool of threads that records nothing. With a third argument, through Planpin's Stripe action."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.benchmarks.calls import AT_A_TIME, compete, pay


def through_stripe():
    from engine.actions.catalog import load_catalog
    from engine.actions.protocol import Call, Endpoint
    from engine.core.sizes import Money

    action, endpoint = (
        load_catalog().get(sys.argv[3]),
        Endpoint("sink", "stripe", sys.argv[1], "sk_test_1", {}, AT_A_TIME),
    )

    def charge(sink, customer):
        args = {"customer": customer, "payment_method": "pm_1", "amount_cents": 500}
        return action.send(endpoint, Call(customer, args, Money(500, "USD")))

    return charge


if __name__ == "__main__":
    send = through_stripe() if sys.argv[3:] else pay
    with ThreadPoolExecutor(AT_A_TIME) as pool:
        compete(lambda sink, customers: lambda: list(pool.map(partial(send, sink), customers)))
