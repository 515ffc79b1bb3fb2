import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.sealing.canonical import canonical

TEXT = st.text(st.characters(max_codepoint=127)) | st.text()
NUMBERS = st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


@settings(max_examples=300)
@given(VALUES)
def test_the_quick_path_writes_what_the_reference_library_does(value):
    assert canonical(value) == rfc8785.dumps(value)


@pytest.mark.parametrize("value", [2**53, float("nan"), "\ud800"])
def test_what_rfc_8785_cannot_hold_is_refused(value):
    with pytest.raises(ValueError):
        canonical({"a": [value]})
