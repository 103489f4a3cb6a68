"""A workbook's texts and cells, kept in a temporary file that has no name.

A sheet cannot be passed on as it is read: its texts are in another part, and its merges come after its last row.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter


class Scratch:
    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # whoever drops the rows also closes it
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE texts (number INTEGER PRIMARY KEY, text TEXT);
            CREATE TABLE cells (line INTEGER, col INTEGER, text TEXT, PRIMARY KEY (line, col));
            """
        )

    def close(self) -> None:
        self._db.close()

    def keep_texts(self, texts: Iterable[str]) -> None:
        self._db.executemany("INSERT INTO texts VALUES (?, ?)", enumerate(texts))

    def __getitem__(self, number: int) -> str:
        """A shared text, asked for as openpyxl asks its list."""
        found = self._db.execute("SELECT text FROM texts WHERE number = ?", (number,)).fetchone()
        if found is None:
            raise IndexError("a cell names a text that is not there")
        return str(found[0])

    def keep_cells(self, cells: Iterable[tuple[int, int, str]]) -> None:
        """Each is its line, its column and its text."""
        self._db.executemany("INSERT OR REPLACE INTO cells VALUES (?, ?, ?)", cells)

    def corners(self) -> tuple[int, int, int, int] | None:
        """Top, left, bottom and right."""
        found = self._db.execute("SELECT min(line), min(col), max(line), max(col) FROM cells").fetchone()
        return None if found[0] is None else found

    def cell(self, line: int, column: int) -> str | None:
        found = self._db.execute("SELECT text FROM cells WHERE line = ? AND col = ?", (line, column)).fetchone()
        return found[0] if found else None

    def count_lines(self, first: int, last: int) -> int:
        """Of those that are not blank."""
        query = "SELECT count(DISTINCT line) FROM cells WHERE line BETWEEN ? AND ?"
        return int(self._db.execute(query, (first, last)).fetchone()[0])

    def fill(self, first: int, last: int, column: int, text: str) -> None:
        """Blank lines stay blank."""
        query = "INSERT OR REPLACE INTO cells SELECT line, ?, ? FROM cells WHERE line BETWEEN ? AND ? GROUP BY line"
        self._db.execute(query, (column, text, first, last))

    def lines(self) -> Iterator[tuple[int, dict[int, str]]]:
        cells = self._db.execute("SELECT line, col, text FROM cells ORDER BY line, col")
        for line, found in groupby(cells, itemgetter(0)):
            yield line, {column: text for _, column, text in found}
