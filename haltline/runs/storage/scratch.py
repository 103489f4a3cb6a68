"""Values that a command needs again, and that may be too many for memory."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from haltline.protocol.errors import StorageError

V = TypeVar("V")

_PAGE = 1000  # keys that are read at a time


class Scratch(Mapping[str, V]):
    """A map in the order of its keys' first setting. Past 2 MB it lies in a temporary file, which has no name.

    What is read is a copy, so a change to it must be set again.
    """

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # any thread may be the one that frees it
        weakref.finalize(self, self._db.close)
        self._run("PRAGMA journal_mode = OFF")
        self._run("CREATE TABLE kept (key BLOB UNIQUE, value BLOB)")

    def __setitem__(self, key: str, value: V) -> None:
        statement = "INSERT INTO kept VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
        self._run(statement, _stored(key), pickle.dumps(value))

    def __getitem__(self, key: str) -> V:
        found = self._run("SELECT value FROM kept WHERE key = ?", _stored(key))
        if not found:
            raise KeyError(key)
        value: V = pickle.loads(found[0][0])  # only this object has ever written to the file
        return value

    def __len__(self) -> int:
        return int(self._run("SELECT coalesce(max(rowid), 0) FROM kept")[0][0])  # no row is ever deleted

    def __iter__(self) -> Iterator[str]:
        last = 0
        while page := self._run("SELECT rowid, key FROM kept WHERE rowid > ? ORDER BY rowid LIMIT ?", last, _PAGE):
            last = page[-1][0]
            yield from (key.decode(errors="surrogatepass") for _, key in page)

    def _run(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise StorageError(f"cannot use a temporary file: {error}. Set TMPDIR to a folder with room") from None


def _stored(key: str) -> bytes:
    return key.encode(errors="surrogatepass")
