"""The map that lies in a temporary file."""

from hypothesis import given
from hypothesis import strategies as st

from haltline.runs.storage.scratch import Scratch

KEYS = st.sampled_from(["", "1", "01", "a\0b", "a", "\ud800", "é"])


@given(st.lists(st.tuples(KEYS, st.none() | st.integers() | st.tuples(st.text()))))
def test_it_is_as_a_dict(pairs):
    kept = Scratch()
    for key, value in pairs:
        kept[key] = value
    assert (list(kept.items()), len(kept)) == (list(dict(pairs).items()), len(dict(pairs)))
    assert "other" not in kept


@given(st.sets(st.text()))
def test_its_keys_can_come_sorted(keys):
    kept = Scratch(is_sorted=True)
    for key in keys:
        kept[key] = None
    assert list(kept) == sorted(keys)


def test_more_than_fits_in_memory_comes_back_in_order():
    kept, expected = Scratch(), {str(-number): str(number) * 1000 for number in range(2500)}
    for key, value in expected.items():
        kept[key] = value
    assert list(kept.items()) == list(expected.items())
