"""Trials and audits draw their rows by lot. A row's lot is a digest of its name, so no other row moves it."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class Lots(Generic[T]):
    """The draw keeps only the rows' positions, in piles that are sorted when they are reached."""

    def __init__(self, rows: Sequence[T], lot_of: Callable[[T], str]) -> None:
        self._rows, self._lot_of = rows, lot_of
        self._piles: dict[str, array[int]] = defaultdict(lambda: array("I"))  # by how their lots begin
        self.count = 0

    def add(self, position: int, row: T) -> None:
        self._piles[self._lot_of(row)[:3]].append(position)
        self.count += 1

    def in_order(self) -> Iterator[T]:
        for start in sorted(self._piles):
            yield from sorted((self._rows[position] for position in self._piles[start]), key=self._lot_of)
