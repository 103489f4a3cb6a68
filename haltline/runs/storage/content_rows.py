"""Contents into rows of `contents`, and back.

A content that repeats much of another, as a task repeats its item, is packed against it: its data is the other's
digest, and then what differs. Its own digest is still that of its plain bytes. A base is never packed itself.
"""

import sqlite3
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from haltline.protocol.digest import digest
from haltline.runs.storage import integrity, packing
from haltline.runs.storage.integrity import Damage

_INSERT = "INSERT OR IGNORE INTO contents VALUES (?, ?, ?)"
_BASE_SIZE = 16  # a digest as bytes


class Content(NamedTuple):
    data: bytes
    is_sealed: bool
    like: str | None  # the digest of a content to pack it against


def write(db: sqlite3.Connection, contents: Mapping[str, Content]) -> None:
    """Those that name no base go first, so that a base can come in the same commit."""
    db.executemany(_INSERT, [_plain(name, content) for name, content in contents.items() if not content.like])
    db.executemany(_INSERT, [_packed(db, name, content) for name, content in contents.items() if content.like])


def read(db: sqlite3.Connection, name: str) -> tuple[bytes, bool]:
    """Its bytes, and whether they are sealed. Raises Damage."""
    number, data = _required(db, name)
    if not integrity.is_packed(number):
        return data, bool(number)
    _, base = _required(db, data[:_BASE_SIZE].hex())
    try:
        data = packing.unpack(data[_BASE_SIZE:], base)
    except zlib.error as error:
        raise Damage(f"content {name}: {error}") from None
    if digest(data) != name:
        raise Damage(f"content {name} has changed since it was written")
    return data, False


def _plain(name: str, content: Content) -> tuple[str, int, bytes]:
    return name, integrity.seal_number(content.data, content.is_sealed), content.data


def _packed(db: sqlite3.Connection, name: str, content: Content) -> tuple[str, int, bytes]:
    """The base is read back, because what was stored under its digest may be sealed otherwise than it would be now."""
    assert content.like
    base = None if content.is_sealed else _find(db, content.like)
    if base and not integrity.is_packed(base[0]):
        packed = bytes.fromhex(content.like) + packing.pack(content.data, base[1])
        if 2 * len(packed) < len(content.data):
            return name, integrity.pack_number(name, packed), packed
    return _plain(name, content)


def _required(db: sqlite3.Connection, name: str) -> tuple[int, bytes]:
    if (row := _find(db, name)) is None:
        raise Damage(f"content {name} is missing")
    return row


def _find(db: sqlite3.Connection, name: str) -> tuple[int, bytes] | None:
    row: tuple[int, bytes] | None = db.execute("SELECT sealed, data FROM contents WHERE digest = ?", [name]).fetchone()
    if row:
        integrity.check_content(name, *row)
    return row
