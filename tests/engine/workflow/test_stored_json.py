import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.core.data import dumps, loads, sorted_dumps

TEXT = st.text(st.characters(exclude_categories=()))
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


@given(DATA)
def test_data_is_stored_as_the_json_module_writes_it_since_seals_and_digests_cover_that_text(value):
    assert dumps(value) == json.dumps(value, separators=(",", ":"))
    assert sorted_dumps(value) == json.dumps(value, separators=(",", ":"), sort_keys=True)
    assert loads(dumps(value)) == json.loads(dumps(value))


@pytest.mark.parametrize("value", [float("nan"), float("inf"), b"bytes", {1, 2}])
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises((ValueError, TypeError)):
        dumps({"value": value})
