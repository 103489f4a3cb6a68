"""The map that lies in a temporary file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from haltline.protocol.errors import StorageError
from haltline.system.spill import Spill, SpillDatabase

KEYS = st.sampled_from(["", "1", "01", "a\0b", "a", "\ud800", "é"])


@given(st.lists(st.tuples(KEYS, st.none() | st.integers() | st.tuples(st.text()))))
def test_it_is_as_a_dict(pairs):
    kept = Spill()
    for key, value in pairs:
        kept[key] = value
    assert (list(kept.items()), len(kept)) == (list(dict(pairs).items()), len(dict(pairs)))
    assert "other" not in kept


@given(st.sets(st.text()))
def test_its_keys_can_come_sorted(keys):
    kept = Spill(is_sorted=True)
    for key in keys:
        kept[key] = None
    assert list(kept) == sorted(keys)


def test_more_than_fits_in_memory_comes_back_in_order():
    kept, expected = Spill(), {str(-number): str(number) * 1000 for number in range(2500)}
    for key, value in expected.items():
        kept[key] = value
    assert list(kept.items()) == list(expected.items())


def test_what_was_added_can_be_looked_up_in_the_middle_of_a_walk():
    kept = Spill()
    for number, key in enumerate("cab"):
        kept.add(key, number)
    assert [(key, kept["b"], kept[key], kept.number(key)) for key in kept] == [
        ("c", 2, 0, 0),
        ("a", 2, 1, 1),
        ("b", 2, 2, 2),
    ]
    assert kept.number("d") is None


def test_a_full_disk_says_what_to_do():
    full = SpillDatabase("PRAGMA max_page_count = 2; CREATE TABLE t (x)")
    with pytest.raises(StorageError, match="Set TMPDIR to a folder with room"):
        full.run("INSERT INTO t VALUES (?)", bytes(100_000))
