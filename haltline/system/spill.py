"""What may not fit in memory is kept in a database that, past 2 MB, lies in a temporary file with no name."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from haltline.protocol.errors import StorageError

V = TypeVar("V")


class SpillDatabase:
    """The database lasts as long as this object. A lack of room is raised as a StorageError."""

    def __init__(self, tables: str) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # any thread may be the one that frees it
        weakref.finalize(self, self._db.close)
        self._db.executescript(f"PRAGMA journal_mode = OFF; {tables}")

    def run(self, statement: str, *values: object) -> Any:
        """A query gives its first row, or None."""
        try:
            return self._db.execute(statement, values).fetchone()
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None

    def run_for_each(self, statement: str, values: Iterable[tuple[object, ...]]) -> None:
        try:
            self._db.executemany(statement, values)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None

    def rows(self, query: str) -> Iterator[Any]:
        try:
            for row in self._db.execute(query):  # noqa: UP028 (`yield from` would close the cursor of a freed database)
                yield row
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None


class Spill(Mapping[str, V]):
    """This map gives its keys in the order in which they were first set, or with `is_sorted` in their own.

    What is read is a copy, so a change to it must be set again.
    """

    def __init__(self, *, is_sorted: bool = False) -> None:
        self._db = SpillDatabase("CREATE TABLE kept (key BLOB, value BLOB)")
        self._order = "key" if is_sorted else "rowid"
        self._is_indexed = False
        self._latest: tuple[str, int, bytes] | None = None  # the entry that was just read is mostly the next wanted

    def add(self, key: str, value: V) -> None:
        """The key must be new. Adding is several times quicker than setting, which has to look the key up."""
        self._db.run("INSERT INTO kept VALUES (?, ?)", _stored(key), pickle.dumps(value))

    def __setitem__(self, key: str, value: V) -> None:
        if found := self._find(key):
            self._db.run("UPDATE kept SET value = ? WHERE rowid = ?", pickle.dumps(value), found[1])
            self._latest = None
        else:
            self.add(key, value)

    def __getitem__(self, key: str) -> V:
        if not (found := self._find(key)):
            raise KeyError(key)
        value: V = pickle.loads(found[2])  # only this object has ever written to the file
        return value

    def number(self, key: str) -> int | None:
        """A key's number says how many were set before it."""
        found = self._find(key)
        return found[1] - 1 if found else None

    def __len__(self) -> int:
        return int(self._db.run("SELECT coalesce(max(rowid), 0) FROM kept")[0])  # no row is ever deleted

    def __iter__(self) -> Iterator[str]:
        for stored, rowid, value in self._db.rows(f"SELECT key, rowid, value FROM kept ORDER BY {self._order}"):
            key = stored.decode(errors="surrogatepass")
            self._latest = key, rowid, value
            yield key

    def _find(self, key: str) -> tuple[str, int, bytes] | None:
        if (latest := self._latest) and latest[0] == key:
            return latest
        if not self._is_indexed:  # a map that is only filled and then walked never pays for an index
            self._db.run("CREATE UNIQUE INDEX IF NOT EXISTS by_key ON kept (key)")
            self._is_indexed = True
        found = self._db.run("SELECT rowid, value FROM kept WHERE key = ?", _stored(key))
        self._latest = latest = (key, found[0], found[1]) if found else None
        return latest


def _no_room(error: sqlite3.OperationalError) -> StorageError:
    return StorageError(f"cannot use a temporary file: {error}. Set TMPDIR to a folder with room")


def _stored(key: str) -> bytes:
    return key.encode(errors="surrogatepass")
