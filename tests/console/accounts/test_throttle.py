from datetime import timedelta

import time_machine
from django.utils import timezone

from console.accounts.throttle import PER_MINUTE, throttled


def use_up_guesses(request):
    assert not any(throttled(request, "guess") for _ in range(PER_MINUTE["guess"]))


def test_guesses_run_out_but_never_keep_out_a_valid_link_or_another_client(rf):
    guesser = rf.get("/", REMOTE_ADDR="192.0.2.1")
    use_up_guesses(guesser)
    assert throttled(guesser, "guess")
    assert not throttled(guesser, "link")
    assert not throttled(rf.get("/", REMOTE_ADDR="192.0.2.2"), "guess")


def test_the_limit_lifts_after_a_minute(rf):
    use_up_guesses(rf.get("/"))
    with time_machine.travel(timezone.now() + timedelta(seconds=61)):
        use_up_guesses(rf.get("/"))
        assert throttled(rf.get("/"), "guess")


def test_an_ipv6_network_is_one_client(rf):
    use_up_guesses(rf.get("/", REMOTE_ADDR="2001:db8::1"))
    assert throttled(rf.get("/", REMOTE_ADDR="2001:db8::2"), "guess")
