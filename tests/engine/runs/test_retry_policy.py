"""When a call is sent again, and when the breaker trips, at the edges."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from engine.actions.protocol import Failed, RateLimited, Unknown, Unreached
from engine.models.effects import Kind
from engine.worker.dispatch import breaker
from engine.worker.dispatch.retry_policy import History, after_setback, poll_wait_s
from engine.workflow.nodes import Retry

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def after(setback, earlier=(), *, writes=True, in_doubt=False):
    history = History.of((kind, NOW) for kind in earlier)
    return after_setback(setback, history, Retry(max=1, backoff_s=10), writes=writes, in_doubt=in_doubt, now=NOW)


def test_a_call_in_doubt_is_resent_only_while_its_key_is_surely_remembered():
    assert [History().may_resend(100, ago(age), NOW) for age in (-60, -59, 99, 100)] == [False, True, True, False]
    assert not History().may_resend(0, ago(-1), NOW) and not History().may_resend(100, None, NOW)


@pytest.mark.parametrize(
    ("kind", "tries"), [(Kind.UNREACHED, 5), (Kind.LOST_ANSWER, 3), (Kind.NO_RESEND, 1), (Kind.CRASH, 3)]
)
def test_resending_stops_when_any_budget_of_attempts_is_spent(kind, tries):
    assert [History(Counter({kind: used})).may_resend(100, NOW, NOW) for used in (tries - 1, tries)] == [True, False]


def test_a_persons_word_to_resend_starts_every_budget_afresh():
    assert History.of([(Kind.NO_RESEND, NOW), (Kind.PERSON, NOW)]).may_resend(100, NOW, NOW)


def test_an_hour_of_nothing_but_rate_limits_ends_the_resending():
    def may_resend(*attempts):
        return History.of(attempts).may_resend(100, NOW, NOW)

    first, last = (Kind.RATE_LIMIT, ago(3600)), (Kind.RATE_LIMIT, NOW)
    assert may_resend((Kind.RATE_LIMIT, ago(3599)), last) and not may_resend(first, last)
    assert may_resend(first, (Kind.UNREACHED, NOW), last) and may_resend(first, (Kind.PERSON, NOW))


@pytest.mark.parametrize(
    ("setback", "writes", "kind", "tries", "first_wait_s"),
    [
        (Unreached(""), True, Kind.UNREACHED, 5, 1),
        (Failed("", may_pass=True), True, Kind.FAILURE, 2, 10),
        (Failed("", may_pass=True), False, Kind.FAILURE, 4, 10),
        (Failed(""), False, Kind.FAILURE, 1, 10),
        (Unknown("", resend=False), False, Kind.LOST_ANSWER, 3, 0.5),
    ],
)
def test_what_did_not_happen_is_tried_so_often_at_doubling_waits(setback, writes, kind, tries, first_wait_s):
    *again, last = (after(setback, [kind] * earlier, writes=writes) for earlier in range(tries))
    assert (last.state, last.kind) == ("failed", kind)
    for earlier, then in enumerate(again):
        assert then.state == "pending" and 1 <= then.wait_s / (first_wait_s * 2**earlier) <= 1.25


def test_only_a_conclusive_failure_ends_the_doubt_about_a_write():
    for setback in (Failed(""), Unreached(""), RateLimited(""), Unknown("")):
        assert after(setback, in_doubt=True).state == "unknown"
    assert after(Failed(""), in_doubt=True).kind == Kind.LOST_ANSWER
    assert after(Failed("", conclusive=True), in_doubt=True).state == "failed"
    final = after(Unknown("", resend=False))
    assert (final.state, final.kind, final.wait_s) == ("unknown", Kind.NO_RESEND, 0)


@pytest.mark.parametrize("setback", [RateLimited, Unreached, Unknown])
def test_a_providers_wait_is_heeded_up_to_an_hour(setback):
    assert [after(setback("", retry_after_s=told)).wait_s for told in (90, 86_400)] == [90, 3600]


def test_a_settling_effect_is_read_at_half_its_age_between_a_second_and_half_a_day():
    assert [poll_wait_s(ago(age), NOW) for age in (0, 60, 30 * 86_400)] == [1, 30, 43_200]


def test_the_breaker_trips_at_twenty_in_a_row_or_half_its_window_and_stays_tripped():
    assert not breaker.tripped("x" * 19) and breaker.tripped("x" * 20)
    assert not breaker.tripped("x." * 49) and breaker.tripped("x." * 50)
    assert breaker.tripped(breaker.note("x" * 20, good=True))
    assert breaker.note("x" + "." * 99, good=True) == "." * 100
