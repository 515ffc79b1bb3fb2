from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from engine.worker.nodes.attempt_policy import Draw, Limits, Past, Verb, next_move, streak
from engine.worker.nodes.guidance import guidance

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
SETBACKS = st.lists(
    st.sampled_from([Draw.VIOLATION] * 3 + [Draw.RATE_LIMIT, Draw.FAILURE, Draw.REJECTION]), max_size=25
)


def history(*draws):
    return [Past(draw, NOON, f"cause {number}") for number, draw in enumerate(draws)]


@settings(max_examples=500)
@given(SETBACKS, st.integers(1, 6), st.integers(1, 6))
def test_the_streak_agrees_with_running_counters(draws, limit, cap):
    in_a_row = failures = rejections = unblocked_after = 0
    for count, draw in enumerate(draws, 1):
        expected = Verb.RETRY
        if draw == Draw.VIOLATION:
            in_a_row += 1
            expected = Verb.GIVE_UP if in_a_row == limit else expected
        elif draw == Draw.FAILURE:
            in_a_row, failures = 0, failures + 1
            expected = Verb.GIVE_UP if failures == limit else expected
        elif draw == Draw.REJECTION:
            in_a_row, rejections = 0, rejections + 1
            expected = Verb.ADVANCE if rejections == cap else expected
        past = history(*draws[:count])
        assert streak(past[unblocked_after:]) == in_a_row
        assert next_move(past, Limits(limit, limit, cap), unblocked_after).verb == expected
        if expected == Verb.ADVANCE:
            break
        if expected == Verb.GIVE_UP:  # a person unblocks it
            in_a_row, failures, unblocked_after = 0, 0, count
            assert next_move(past, Limits(limit, limit, cap), unblocked_after).verb == Verb.RETRY


def test_only_an_hour_of_rate_limits_in_a_row_gives_up():
    first, late = Past(Draw.RATE_LIMIT, NOON), Past(Draw.RATE_LIMIT, NOON + timedelta(hours=1))
    assert next_move([first] * 500, Limits(1, 1, 1)).verb == Verb.RETRY
    assert next_move([first, late], Limits(3, 3, 3)).verb == Verb.GIVE_UP
    assert next_move([first, Past(Draw.VIOLATION, NOON), late], Limits(3, 3, 3)).verb == Verb.RETRY


def test_guidance_outlasts_a_rate_limit_and_a_judges_reason_outlasts_a_crash():
    assert guidance(history(Draw.RATE_LIMIT)) is None
    assert guidance(history(Draw.VIOLATION, Draw.RATE_LIMIT)) == guidance(history(Draw.VIOLATION))
    assert "cause 0" in guidance(history(Draw.REJECTION, Draw.FAILURE))
