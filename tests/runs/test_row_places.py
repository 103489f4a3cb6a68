"""A brief's recorded rows can be read from any place."""

import random
from itertools import islice

import pytest

from haltline.protocol.secrets import Secrets
from haltline.runs import row_lists
from haltline.runs.contents import Contents
from haltline.runs.storage.ledger import in_memory


@pytest.mark.parametrize("count", [0, 1, 40, 5000])
def test_reading_from_a_place_gives_the_rest_and_looks_up_few_keys(count):
    keys, asked = [f"k{n}" for n in range(count)], []

    def number(key):
        asked.append(key)
        return int(key[1:])

    with in_memory() as ledger:
        contents = Contents(ledger, Secrets())
        name = row_lists.store(contents, ((key, f'"{key}"'.encode()) for key in keys))
        for start in {0, max(0, count - 1), count, count + 9, *random.Random(count).choices(range(count + 1), k=40)}:
            asked.clear()
            found = islice(row_lists.read_from(contents, name, start, number), 300)
            assert [key for key, _ in found] == keys[start : start + 300] and len(asked) < 30
