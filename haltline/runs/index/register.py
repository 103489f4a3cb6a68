"""The register has each unit's entry, the totals of their standings, and the lists of rows they are measured against.

Changes wait in memory until `write`, so a reader can lay the ledger's latest events over an index that lags.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import Struct

from haltline.protocol.ids import UnitId
from haltline.runs.index.file import IndexFile, Line
from haltline.runs.index.standing import IndexEntry, Standing

_MOST_UNWRITTEN = 5000
_MISCOUNTED = "its units do not add up to its totals"


class RowList(Struct, array_like=True):
    number: int  # in the file
    length: int


class Totals(Struct):
    standings: list[Standing] = []  # the file knows each by its place here
    counts: dict[int, int] = {}  # of units, for each standing that has any
    lists: dict[str, RowList] = {}  # by name. The stages of a pipeline share one
    list_of: dict[str, str] = {}  # by brief


class Register:
    def __init__(self, file: IndexFile, totals: Totals) -> None:
        self.file, self.totals = file, totals
        self._numbers = {standing: number for number, standing in enumerate(totals.standings)}
        self._unwritten: dict[str, Line] = {}
        self._replaced: list[Line] = []  # what the file still says of those units

    def counts(self) -> dict[Standing, int]:
        return {self.totals.standings[number]: count for number, count in self.totals.counts.items()}

    def get(self, unit_id: str) -> IndexEntry | None:
        line = self._unwritten.get(unit_id) or self.file.line(unit_id)
        return self._entry(line) if line else None

    def having(self, is_wanted: Callable[[Standing], bool]) -> Iterator[tuple[str, IndexEntry]]:
        """Nothing may be put meanwhile."""
        for number, count in self.totals.counts.items():
            if not is_wanted(self.totals.standings[number]):
                continue
            found = 0
            for line in self._lines(number):
                found += 1
                yield line[0], self._entry(line)
            if found != count:
                raise self.file.damaged(_MISCOUNTED)

    def ids(self, standing: Standing) -> set[str]:
        """This is several times quicker than `having`, but has them all in memory."""
        number = self._numbers[standing]
        found = set(self.file.ids(number)).difference(self._unwritten)
        found.update(line[0] for line in self._unwritten.values() if line[1] == number)
        if len(found) != self.totals.counts[number]:
            raise self.file.damaged(_MISCOUNTED)
        return found

    def in_order(self, standing: Standing, beyond: int, *, backwards: bool) -> Iterator[tuple[int, str]]:
        """Each unit that has a place beyond this one comes with it, the nearest first. Nothing may be put meanwhile."""
        number = self._numbers[standing]
        written = (
            pair for pair in self.file.places(number, beyond, backwards=backwards) if pair[1] not in self._unwritten
        )
        unwritten = [
            (place, unit_id)
            for unit_id, its_number, _, _, place in self._unwritten.values()
            if its_number == number and place is not None and (place < beyond if backwards else place > beyond)
        ]
        found = 0
        for pair in heapq.merge(written, sorted(unwritten, reverse=backwards), reverse=backwards):
            found += 1
            yield pair
        if beyond < 0 and not backwards and found != self.totals.counts[number]:
            raise self.file.damaged(_MISCOUNTED)

    def count_before(self, standing: Standing, place: int) -> int:
        number = self._numbers[standing]

        def count(lines: Iterable[Line]) -> int:
            return sum(its_number == number and at is not None and at < place for _, its_number, _, _, at in lines)

        return self.file.count_before(number, place) - count(self._replaced) + count(self._unwritten.values())

    def put(self, unit_id: str, entry: IndexEntry) -> None:
        if earlier := self._unwritten.get(unit_id) or self.file.line(unit_id):
            self._count(self._number(self._entry(earlier).standing), -1)
            if unit_id not in self._unwritten:
                self._replaced.append(earlier)
        self._add(unit_id, self._against_its_row(unit_id, entry))

    def row(self, brief: str, key: str) -> tuple[int, str] | None:
        name = self.totals.list_of.get(brief)
        return self.file.row(self.totals.lists[name].number, key) if name else None

    def write(self) -> None:
        self.file.put_lines(self._unwritten.values())
        self._unwritten.clear()
        self._replaced.clear()

    def reset(self, becomes: Callable[[Standing], Standing]) -> None:
        self.write()
        for number, count in list(self.totals.counts.items()):
            new = self._number(becomes(self.totals.standings[number]))
            if new != number:
                self.file.move_units(number, new)
                self._count(number, -count)
                self._count(new, count)

    def relist(self, wanted: Mapping[str, str], read: Callable[[str], Iterator[tuple[str, str]]]) -> None:
        """`wanted` names each brief's list of rows, and `read` gives the keys and the rows of a list."""
        totals = self.totals
        changed = {brief for brief, _ in totals.list_of.items() ^ wanted.items()}
        for name in totals.lists.keys() - wanted.values():
            self.file.drop_rows(totals.lists.pop(name).number)
        for name in set(wanted.values()) - totals.lists.keys():
            number = max((each.number for each in totals.lists.values()), default=0) + 1
            totals.lists[name] = RowList(number, self.file.put_rows(number, read(name)))
        totals.list_of = dict(wanted)
        self.write()
        for number in [number for number in totals.counts if totals.standings[number].brief in changed]:
            for line in self.file.lines(number):
                self._measure_again(line)
            self.write()

    def _measure_again(self, line: Line) -> None:
        entry = self._entry(line)
        if (measured := self._against_its_row(line[0], entry)) != entry:
            self._count(line[1], -1)
            self._add(line[0], measured)
        if len(self._unwritten) >= _MOST_UNWRITTEN:
            self.write()

    def _against_its_row(self, unit_id: str, entry: IndexEntry) -> IndexEntry:
        return entry.against(self.row(*UnitId.parse(unit_id)))

    def _add(self, unit_id: str, entry: IndexEntry) -> None:
        number = self._number(entry.standing)
        self._unwritten[unit_id] = (unit_id, number, entry.row, entry.request_key, entry.place)
        self._count(number, 1)

    def _lines(self, number: int) -> Iterator[Line]:
        yield from (line for line in self.file.lines(number) if line[0] not in self._unwritten)
        yield from (line for line in self._unwritten.values() if line[1] == number)

    def _entry(self, line: Line) -> IndexEntry:
        _, number, row, request_key, place = line
        if number not in self.totals.counts:
            raise self.file.damaged("a unit is missing from its totals")
        return IndexEntry(self.totals.standings[number], row, request_key, place)

    def _number(self, standing: Standing) -> int:
        if standing not in self._numbers:
            self._numbers[standing] = len(self.totals.standings)
            self.totals.standings.append(standing)
        return self._numbers[standing]

    def _count(self, number: int, change: int) -> None:
        counts = self.totals.counts
        counts[number] = counts.get(number, 0) + change
        if not counts[number]:
            del counts[number]
