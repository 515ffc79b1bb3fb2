"""How runs share a connection's calls in flight."""

from datetime import timedelta

import time_machine
from django.db import transaction
from django.utils import timezone

from engine.store import rows
from engine.worker.dispatch.rate_limit import RateLimiter


@transaction.atomic
def take_share(connection, run):
    limiter = RateLimiter(connection, run, *rows.run(RateLimiter.locking(connection)))
    slots = limiter.share()
    rows.run(*limiter.saving(slots, 30))
    return slots


def test_a_run_gets_only_slots_that_the_others_have_given_up_or_stopped_renewing(engine):
    stripe = engine.connect("stripe", "stripe", concurrency=8)
    with time_machine.travel(timezone.now(), tick=False) as clock:
        assert [take_share(stripe, run) for run in "abab"] == [8, 0, 4, 4]
        for _ in range(2):
            clock.shift(timedelta(seconds=20))
            assert [take_share(stripe, run) for run in "ab"] == [4, 4]
        clock.shift(timedelta(seconds=31))
        assert take_share(stripe, "a") == 8
