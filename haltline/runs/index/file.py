"""A plan's index is an SQLite file with a snapshot, a line for each unit on record, and each listed row's place.

Only the process that writes the ledger writes this file. A reader that must change it works on a copy of its own.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from zlib import crc32

from haltline.protocol.digest import digest
from haltline.protocol.errors import StorageError
from haltline.runs.storage import integrity
from haltline.runs.storage.files import remove_database
from haltline.runs.storage.names import HOME

_VERSION = 11  # raise it when the tables, or what the fold makes of an event, change. Older files are then rebuilt
_NAME = "the index of the ledger"
_SETTINGS = "PRAGMA synchronous=NORMAL; PRAGMA cache_size=-8000;"
_SCHEMA = f"""
BEGIN;
CREATE TABLE snapshot (data BLOB NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE units (
    id TEXT PRIMARY KEY, standing INTEGER NOT NULL, row BLOB, request TEXT, place INTEGER
) WITHOUT ROWID;
CREATE INDEX units_by_standing ON units (standing);
CREATE INDEX units_by_place ON units (standing, place) WHERE place IS NOT NULL;
CREATE TABLE rows (
    list INTEGER, key TEXT, number INTEGER NOT NULL, name BLOB NOT NULL, checksum INTEGER NOT NULL,
    PRIMARY KEY (list, key)
) WITHOUT ROWID;
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_ERRORS = (sqlite3.Error, OSError, UnicodeDecodeError)
_AT_ONCE = 2000
_PLACES_AT_ONCE = 32  # Most who ask for units in order want only the first few.
_LINES = "SELECT id, standing, row, request, place FROM units"

# A line has a unit's id and the number of its standing, and then the rest of its IndexEntry.
Line = tuple[str, int, str | None, str | None, int | None]


class IndexFile:
    def __init__(self, db: sqlite3.Connection, path: Path | None = None, *, may_write: bool = True) -> None:
        self._db, self._path, self._may_write = db, path, may_write
        self._failure: StorageError | None = None  # after one, the file may no longer match what its user remembers

    @classmethod
    def private(cls) -> Self:
        """SQLite keeps a private index in memory or, once it is large, in a temporary file."""
        db = sqlite3.connect("", isolation_level=None)
        db.executescript(_SETTINGS + _SCHEMA)
        return cls(db)

    @classmethod
    def find(cls, home: Path, plan: str, *, to_write: bool) -> Self | None:
        """A file that is unreadable, or of another version, counts as missing."""
        path, db = _path(home, plan), None
        try:
            db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, isolation_level=None, timeout=30)
            db.executescript(_SETTINGS if to_write else f"{_SETTINGS} PRAGMA query_only=ON; BEGIN")
            if db.execute("PRAGMA user_version").fetchone() == (_VERSION,):
                return cls(db, path, may_write=to_write)
        except _ERRORS:
            pass
        if db:
            db.close()
        return None

    @classmethod
    def create(cls, home: Path, plan: str) -> Self:
        path = _path(home, plan)
        try:
            remove_database(path)
            path.touch(mode=0o600)
            db = sqlite3.connect(path, isolation_level=None, timeout=30)
            db.executescript(f"{_SETTINGS} PRAGMA journal_mode=WAL; {_SCHEMA}")
        except _ERRORS as error:
            raise integrity.unwritable(error, _NAME) from error
        return cls(db, path)

    def close(self) -> None:
        self._db.close()

    def snapshot(self) -> bytes | None:
        with suppress(*_ERRORS):
            for data, checksum in self._db.execute("SELECT data, checksum FROM snapshot"):
                if isinstance(data, bytes) and crc32(data) == checksum:
                    return data
        return None

    def agrees_with(self, totals: dict[int, int]) -> bool:
        """This reads the whole file, to see that it is sound and has these numbers of units for each standing."""
        with suppress(*_ERRORS):
            if self._db.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",):
                return dict(self._db.execute("SELECT standing, count(*) FROM units GROUP BY standing")) == totals
        return False

    def line(self, unit_id: str) -> Line | None:
        found = self._ask(f"{_LINES} WHERE id = ?", unit_id)
        return _line(found[0]) if found else None

    def lines(self, standing: int) -> Iterator[Line]:
        """The file may be written meanwhile."""
        query = f"{_LINES} WHERE standing = ? AND id > ? ORDER BY id LIMIT ?"
        last = ""
        while found := self._ask(query, standing, last, _AT_ONCE):
            yield from map(_line, found)
            last = found[-1][0]

    def ids(self, standing: int) -> list[str]:
        return [unit_id for (unit_id,) in self._ask("SELECT id FROM units WHERE standing = ?", standing)]

    def places(self, standing: int, beyond: int, *, backwards: bool) -> Iterator[tuple[int, str]]:
        """The pairs are of place and unit, and begin with the nearest."""
        further = "place < ? ORDER BY place DESC" if backwards else "place > ? ORDER BY place"
        query = f"SELECT place, id FROM units WHERE standing = ? AND {further} LIMIT ?"
        while found := self._ask(query, standing, beyond, _PLACES_AT_ONCE):
            yield from found
            beyond = found[-1][0]

    def count_before(self, standing: int, place: int) -> int:
        return int(self._ask("SELECT count(*) FROM units WHERE standing = ? AND place < ?", standing, place)[0][0])

    def row(self, list_number: int, key: str) -> tuple[int, str] | None:
        """The result is the row's place in the list, and its name."""
        for number, name, checksum in self._ask(
            "SELECT number, name, checksum FROM rows WHERE list = ? AND key = ?", list_number, key
        ):
            if not isinstance(name, bytes) or checksum != _row_checksum(key, number, name):
                raise self.damaged(f"the row {key} has changed")
            return number, name.hex()
        return None

    def put_lines(self, lines: Iterable[Line]) -> None:
        values = [(unit_id, standing, row and bytes.fromhex(row), *rest) for unit_id, standing, row, *rest in lines]
        self._write("INSERT OR REPLACE INTO units VALUES (?, ?, ?, ?, ?)", values)

    def move_units(self, standing: int, to: int) -> None:
        self._write("UPDATE units SET standing = ?, row = NULL, place = NULL WHERE standing = ?", [(to, standing)])

    def put_rows(self, list_number: int, rows: Iterable[tuple[str, str]]) -> int:
        """The result is the number of rows. One may replace another, since masking can make two keys the same."""
        names = ((key, bytes.fromhex(name)) for key, name in rows)
        values = ((list_number, key, at, name, _row_checksum(key, at, name)) for at, (key, name) in enumerate(names))
        return self._write("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", values)

    def drop_rows(self, list_number: int) -> None:
        self._write("DELETE FROM rows WHERE list = ?", [(list_number,)])

    def commit(self, snapshot: bytes) -> None:
        """All that was put since the last commit counts from here on, together with this."""
        self._write("DELETE FROM snapshot", [()])
        self._write("INSERT INTO snapshot VALUES (?, ?)", [(snapshot, crc32(snapshot))])
        self._ask("COMMIT")

    def damaged(self, how: str) -> StorageError:
        """The file is removed, and the caller is to raise the error."""
        if self._path:
            with suppress(OSError):
                remove_database(self._path)
        self._failure = StorageError(
            f"the index in {HOME}/ was damaged ({how}), so it was removed. It is made again from the ledger, and "
            "nothing is lost. Run the command again."
        )
        return self._failure

    def _ask(self, query: str, *values: object) -> list[Any]:
        if self._failure:
            raise self._failure
        try:
            self._begin()
            return self._db.execute(query, values).fetchall()
        except _ERRORS as error:
            raise self._explained(error) from error

    def _write(self, query: str, values: Iterable[Sequence[object]]) -> int:
        if self._failure:
            raise self._failure
        try:
            if not self._may_write:
                self._become_private()
            self._begin()
            return self._db.executemany(query, values).rowcount
        except _ERRORS as error:
            raise self._explained(error) from error

    def _begin(self) -> None:
        """Reading needs this too, since taking SQLite's locks would be most of the cost of a short query."""
        if not self._db.in_transaction:
            self._db.execute("BEGIN")

    def _become_private(self) -> None:
        copy = sqlite3.connect("", isolation_level=None)
        self._db.backup(copy)
        self._db.close()
        self._db, self._may_write = copy, True

    def _explained(self, error: Exception) -> StorageError:
        self._failure = self.damaged(str(error)) if integrity.is_damage(error) else integrity.unwritable(error, _NAME)
        return self._failure


def _path(home: Path, plan: str) -> Path:
    return home / f"index-{digest(plan.encode(errors='backslashreplace'))[:16]}.db"


def _line(found: tuple[str, int, bytes | None, str | None, int | None]) -> Line:
    unit_id, standing, row, request, place = found
    return unit_id, standing, row.hex() if isinstance(row, bytes) else None, request, place


def _row_checksum(key: str, number: int, name: bytes) -> int:
    return crc32(name, crc32(f"{key}\0{number}".encode())) >> 1  # which SQLite keeps in four bytes
