"""A workbook's texts and cells wait outside memory until the whole sheet has been read.

A sheet cannot be passed on as it is read: its texts are in another part, and its merges come after its last row.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from haltline.system.spill import SpillDatabase


class Grid:
    def __init__(self) -> None:
        self._db = SpillDatabase(
            """
            CREATE TABLE texts (number INTEGER PRIMARY KEY, text TEXT);
            CREATE TABLE cells (line INTEGER, col INTEGER, text TEXT, PRIMARY KEY (line, col));
            """
        )

    def keep_texts(self, texts: Iterable[str]) -> None:
        self._db.run_for_each("INSERT INTO texts VALUES (?, ?)", enumerate(texts))

    def shared_text(self, number: int) -> str:
        found = self._db.run("SELECT text FROM texts WHERE number = ?", number)
        if found is None:
            raise IndexError("a cell names a text that is not there")
        return str(found[0])

    def keep_cells(self, cells: Iterable[tuple[int, int, str]]) -> None:
        self._db.run_for_each("INSERT OR REPLACE INTO cells VALUES (?, ?, ?)", cells)

    def corners(self) -> tuple[int, int, int, int] | None:
        """The corners are the top, left, bottom and right of the cells that hold something."""
        found = self._db.run("SELECT min(line), min(col), max(line), max(col) FROM cells")
        return None if found[0] is None else found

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
