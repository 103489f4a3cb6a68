"""The lines of a file that changed are found in time that grows in step with its length.

The smallest change takes time that grows with the square, so it is looked for only within a window. A longer file is
first cut at lines that occur once in each version. The change found is always right, and may not be the smallest.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

_WINDOW = 2000  # lines

Pair = tuple[int, int]  # the places of one line in the old version and in the new


class Edit(NamedTuple):
    old_start: int
    old_end: int
    new_start: int
    new_end: int


def edits(old: list[str], new: list[str]) -> Iterator[Edit]:
    # A line that only one version has can match nothing, and would only take up room in a window.
    numbers = {line: number for number, line in enumerate(set(old) & set(new))}
    old_places = [place for place, line in enumerate(old) if line in numbers]
    new_places = [place for place, line in enumerate(new) if line in numbers]
    old_numbers = [numbers[old[place]] for place in old_places]
    new_numbers = [numbers[new[place]] for place in new_places]
    old_start = new_start = 0
    for old_index, new_index in _kept(old_numbers, new_numbers):
        old_end, new_end = old_places[old_index], new_places[new_index]
        if old_end > old_start or new_end > new_start:
            yield Edit(old_start, old_end, new_start, new_end)
        old_start, new_start = old_end + 1, new_end + 1
    if old_start < len(old) or new_start < len(new):
        yield Edit(old_start, len(old), new_start, len(new))


def _kept(old: list[int], new: list[int]) -> Iterator[Pair]:
    anchors = _anchors(old, new) if max(len(old), len(new)) > _WINDOW else []
    old_start = new_start = 0
    for old_end, new_end in anchors:
        yield from _kept_between(old, new, (old_start, new_start), (old_end, new_end))
        yield old_end, new_end
        old_start, new_start = old_end + 1, new_end + 1
    yield from _kept_between(old, new, (old_start, new_start), (len(old), len(new)))


def _anchors(old: list[int], new: list[int]) -> list[Pair]:
    """The anchors are the longest chain of lines that occur once in each version, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: place for place, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    pairs = [(place, places[line]) for place, line in enumerate(old) if line in places]
    ends: list[int] = []  # for each length of a chain, the earliest new place at which one ends
    lengths = []
    for _, place in pairs:
        length = bisect_left(ends, place)
        ends[length : length + 1] = [place]
        lengths.append(length + 1)
    chain: list[Pair] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(chain):
            chain.append(pair)
    return chain[::-1]


def _kept_between(old: list[int], new: list[int], start: Pair, end: Pair) -> Iterator[Pair]:
    (old_at, new_at), (old_end, new_end) = start, end
    while old_at < old_end and new_at < new_end:
        old_window = old[old_at : min(old_at + _WINDOW, old_end)]
        new_window = new[new_at : min(new_at + _WINDOW, new_end)]
        pairs = _common(old_window, new_window)
        old_step, new_step = len(old_window), len(new_window)
        is_last = (old_at + old_step, new_at + new_step) == end
        if not is_last and len(pairs) > _WINDOW // 4:
            # Matches near the far edge were made without seeing what follows, so they are made again.
            pairs = pairs[: len(pairs) * 3 // 4]
            old_step, new_step = pairs[-1][0] + 1, pairs[-1][1] + 1
        yield from ((old_at + old_place, new_at + new_place) for old_place, new_place in pairs)
        old_at, new_at = old_at + old_step, new_at + new_step


def _common(old: list[int], new: list[int]) -> list[Pair]:
    from rapidfuzz.distance import LCSseq

    blocks = LCSseq.editops(old, new).as_matching_blocks()
    return [(block.a + step, block.b + step) for block in blocks for step in range(block.size)]
