"""Running a Hypothesis state machine until it has made every kind of move."""

from collections import Counter

import time_machine
from django.utils import timezone
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

SEEDS = 8


def explore(machine, moves, *, examples, steps=20):
    """Run `machine(clock, seen)` with one seed after another, until `seen` has counted each of `moves`.

    One seed is usually enough. What an example comes to also depends on the timing of threads.
    """
    seen = Counter()
    quick = settings(
        max_examples=examples,
        stateful_step_count=steps,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with time_machine.travel(timezone.now(), tick=True) as clock:
        for number in range(SEEDS):
            run_state_machine_as_test(seed(number)(lambda: machine(clock, seen)), settings=quick)
            if all(seen[move] for move in moves):
                break
    assert [move for move in moves if not seen[move]] == [], seen
