"""Values that a command needs again, and that may be too many for memory."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from haltline.protocol.errors import StorageError

V = TypeVar("V")


class Scratch(Mapping[str, V]):
    """A map that, past 2 MB, lies in a temporary file with no name.

    Its keys come in the order in which they were first set, or with `is_sorted` in their own.
    What is read is a copy, so a change to it must be set again.
    """

    def __init__(self, *, is_sorted: bool = False) -> None:
        self._order = "key" if is_sorted else "rowid"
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
        with _explaining_errors():
            for (key,) in self._db.execute(f"SELECT key FROM kept ORDER BY {self._order}"):
                yield key.decode(errors="surrogatepass")

    def _run(self, statement: str, *values: object) -> list[Any]:
        with _explaining_errors():
            return self._db.execute(statement, values).fetchall()


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StorageError(f"cannot use a temporary file: {error}. Set TMPDIR to a folder with room") from None


def _stored(key: str) -> bytes:
    return key.encode(errors="surrogatepass")
