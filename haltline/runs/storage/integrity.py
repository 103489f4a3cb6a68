"""Checksums tell a sound ledger from a damaged one.

A row of events ends with its checksum: as the last field if it is text, and as four bytes if it is packed. A content's
is its digest or, if it is sealed or packed, the number in its `sealed` column. What is missing from the end of a ledger
leaves no trace inside it, so a `Mark` beside it says how far it had come. The first rows of a ledger may have none
of these, and are then taken as they are.
"""

import sqlite3
from collections.abc import Iterator
from struct import Struct
from typing import Any, NamedTuple, Self
from zlib import crc32

from haltline.protocol.digest import digest
from haltline.protocol.errors import StorageError
from haltline.runs.storage.names import HOME

PACKED = b"\x01"  # how a packed row of events begins
BLOB_ENDING_SIZE = 4
_FIELD = b',"crc":"'
_ENDING = _FIELD + b'%08x"}'
_ENDING_SIZE = len(_ENDING % 0)
_SEALED_UNSIGNED = 1
_time_as_bytes = Struct("<d").pack
_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG)

COLUMNS = "seq, plan, unit, at, tag, CAST(body AS BLOB)"
EventRow = tuple[int, str, str, float, str | None, bytes]


class Damage(Exception):
    """The ledger is not as it was written."""


# Python's sqlite3 raises UnicodeDecodeError when SQLite's own message quotes a damaged name.
READ_ERRORS = (Damage, OSError, sqlite3.Error, UnicodeDecodeError)


class Mark(NamedTuple):
    """A mark is written after a commit, so a crash can leave it behind the ledger, and never ahead of it."""

    rows: int = 0  # of `events`
    total: int = 0  # the sum of their checksums

    def as_bytes(self) -> bytes:
        numbers = b"%020d %020d" % self
        return b"%s %010d\n" % (numbers, crc32(numbers))

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """A mark that is itself damaged says nothing."""
        try:
            mark = cls(int(data[:20]), int(data[21:41]))
        except ValueError:
            return cls()
        return mark if mark.as_bytes() == data else cls()


def is_damage(error: Exception) -> bool:
    """Any other trouble is this machine's: permissions, descriptors, room on the disk."""
    if isinstance(error, sqlite3.Error) and hasattr(error, "sqlite_errorcode"):
        return error.sqlite_errorcode & 0xFF in _SIGNS_OF_DAMAGE
    return not isinstance(error, OSError)


def unwritable(error: Exception, what: str = "the ledger") -> StorageError:
    return StorageError(
        f"cannot write {what} in {HOME}/ ({error}), so nothing more is sent. "
        "Free some space, raise the limit on open files or mend the permissions, then: haltline resume"
    )


def signed_text(plan: str, unit: str, at: float, tag: str | None, lines: bytes) -> tuple[str, int]:
    opening = lines[:-1]
    checksum = _checksum(plan, unit, at, tag, opening)
    return (opening + _ENDING % checksum).decode(), checksum


def signed_blob(plan: str, unit: str, at: float, tag: str | None, packed: bytes) -> tuple[bytes, int]:
    checksum = _checksum(plan, unit, at, tag, packed)
    return packed + checksum.to_bytes(BLOB_ENDING_SIZE), checksum


def is_signed(body: bytes) -> bool:
    return body.startswith(PACKED) or body.startswith(_FIELD, -_ENDING_SIZE)


def require_signed(row: EventRow) -> None:
    """Damage to a row's ending would make it pass for one that never had a checksum."""
    if not is_signed(row[5]):
        raise Damage(f"record {row[0]} has lost its checksum")


def check_event(row: EventRow) -> int:
    seq, plan, unit, at, tag, body = row
    if not body or type(at) is not float:
        raise Damage(f"record {seq} is incomplete")
    if body.startswith(PACKED):
        checksum = _checksum(plan, unit, at, tag, body[:-BLOB_ENDING_SIZE])
        is_sound = body.endswith(checksum.to_bytes(BLOB_ENDING_SIZE))
    elif body.startswith(_FIELD, -_ENDING_SIZE):
        checksum = _checksum(plan, unit, at, tag, body[:-_ENDING_SIZE])
        is_sound = body.endswith(_ENDING % checksum)
    else:
        checksum = _checksum(plan, unit, at, tag, body)
        is_sound = body.startswith(b"{")
    if not is_sound:
        raise Damage(f"record {seq} has changed since it was written")
    return checksum


def seal_number(data: bytes, is_sealed: bool) -> int:
    return crc32(data) + 2 if is_sealed else 0


def pack_number(name: str, packed: bytes) -> int:
    """This number lets the audit check a packed content without unpacking it."""
    return -1 - (crc32(packed, crc32(f"{name}".encode())) >> 1)


def is_packed(number: int) -> bool:
    return number < 0


def check_content(name: str, sealed: Any, data: Any) -> None:
    if not (isinstance(sealed, int) and isinstance(data, bytes)):
        is_sound = False
    elif is_packed(sealed):
        is_sound = sealed == pack_number(name, data)
    elif sealed == _SEALED_UNSIGNED:
        is_sound = True
    elif sealed:
        is_sound = sealed == seal_number(data, True)
    else:
        is_sound = name == digest(data)
    if not is_sound:
        raise Damage(f"content {name} has changed since it was written")


def last_seq(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()[0])


def check_length(db: sqlite3.Connection, mark: Mark) -> None:
    if (last := last_seq(db)) < mark.rows:
        raise Damage(f"it had {mark.rows:,} records and now has {last:,}, so it was cut or replaced")


def checked_events(db: sqlite3.Connection, mark: Mark) -> Iterator[tuple[EventRow, int]]:
    """The rows of all plans come in order, each with the sum of the checksums so far."""
    total, has_met_a_checksum = 0, False
    for number, row in enumerate(db.execute(f"SELECT {COLUMNS} FROM events ORDER BY seq"), 1):
        if row[0] != number:
            raise Damage(f"record {number} is missing")
        total += check_event(row)
        if has_met_a_checksum:
            require_signed(row)
        else:
            has_met_a_checksum = is_signed(row[5])
        if number == mark.rows and total != mark.total:
            raise Damage("its events are not those that were written here, so it was changed or replaced")
        yield row, total
    check_length(db, mark)


def audit(db: sqlite3.Connection, mark: Mark) -> Mark:
    (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise Damage(" ".join(verdict.split()))
    for key, sealed, data in db.execute("SELECT digest, sealed, data FROM contents"):
        check_content(key.hex() if isinstance(key, bytes) else key, sealed, data)
    reached = (0, 0)
    for row, total in checked_events(db, mark):
        reached = (row[0], total)
    return Mark(*reached)


def _checksum(plan: str, unit: str, at: float, tag: str | None, body: bytes) -> int:
    return crc32(body, crc32(f"{plan}\0{unit}\0{tag}".encode() + _time_as_bytes(at)))
