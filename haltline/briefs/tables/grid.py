"""A sheet's cells wait outside memory until all have been read, because its merges come after its last row."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from haltline.briefs.tables.sheet import Area
from haltline.system.spill import SpillDatabase


class Grid:
    def __init__(self) -> None:
        self._db = SpillDatabase("CREATE TABLE cells (line INTEGER, col INTEGER, text TEXT, PRIMARY KEY (line, col))")

    def keep(self, cells: Iterable[tuple[int, int, str]]) -> None:
        self._db.run_for_each("INSERT OR REPLACE INTO cells VALUES (?, ?, ?)", cells)

    def add(self, line: int, column: int, text: str) -> None:
        """The text follows what the cell holds already."""
        self.keep([(line, column, f"{self.cell(line, column) or ''} {text}".lstrip())])

    def merge(self, area: Area, corner: tuple[int, int]) -> str | None:
        """The area's value moves to this corner, and is returned. Any value that the area covers is dropped."""
        text = self.cell(area.top, area.left)
        query = "DELETE FROM cells WHERE line BETWEEN ? AND ? AND col BETWEEN ? AND ?"
        self._db.run(query, area.top, area.bottom, area.left, area.right)
        if text:
            self.keep([(*corner, text)])
        return text

    def drop(self, lines: Iterable[int], columns: Iterable[int]) -> tuple[list[int], list[int]]:
        """It gives those of the lines and columns that held something."""
        held_lines = [line for line in sorted(lines) if self.count_lines(line, line)]
        self._db.run_for_each("DELETE FROM cells WHERE line = ?", ((line,) for line in held_lines))
        held_columns = sorted(set(columns).intersection(self.columns())) if columns else []
        if held_columns:
            self._db.run(f"DELETE FROM cells WHERE col IN ({','.join(map(str, held_columns))})")
        return held_lines, held_columns

    def columns(self) -> list[int]:
        """Blank columns are left out."""
        return [column for (column,) in self._db.rows("SELECT DISTINCT col FROM cells ORDER BY col")]

    def corners(self) -> Area | None:
        """The area is the least that takes in the cells that hold something."""
        found = self._db.run("SELECT min(line), min(col), max(line), max(col) FROM cells")
        return None if found[0] is None else Area(*found)

    def cell(self, line: int, column: int) -> str | None:
        found = self._db.run("SELECT text FROM cells WHERE line = ? AND col = ?", line, column)
        return found[0] if found else None

    def count_lines(self, first: int, last: int) -> int:
        """Blank lines do not count."""
        query = "SELECT count(DISTINCT line) FROM cells WHERE line BETWEEN ? AND ?"
        return int(self._db.run(query, first, last)[0])

    def fill(self, first: int, last: int, column: int, text: str) -> None:
        """Blank lines stay blank."""
        query = "INSERT OR REPLACE INTO cells SELECT line, ?, ? FROM cells WHERE line BETWEEN ? AND ? GROUP BY line"
        self._db.run(query, column, text, first, last)

    def lines(self) -> Iterator[tuple[int, dict[int, str]]]:
        cells = self._db.rows("SELECT line, col, text FROM cells ORDER BY line, col")
        for line, found in groupby(cells, itemgetter(0)):
            yield line, {column: text for _, column, text in found}
