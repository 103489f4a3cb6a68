"""A content is one row of `contents`, under its digest. A row that is missing or changed raises Damage.

A content that repeats much of another, as a task repeats its item, is packed against it: its data is the other's
digest, and then what differs. Its own digest is still that of its plain bytes. A base is never packed itself.
"""

import sqlite3
import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from haltline.protocol.digest import digest
from haltline.runs.storage import integrity, packing
from haltline.runs.storage.integrity import Damage

_INSERT = "INSERT OR IGNORE INTO contents VALUES (?, ?, ?)"
_SELECT = "SELECT sealed, data FROM contents WHERE digest = ?"
_BASE_SIZE = 16  # a digest as bytes

_NewRow = tuple[str | bytes, int, bytes]


class Content(NamedTuple):
    data: bytes
    is_sealed: bool
    like: str | None  # the digest of a content to pack it against


class ContentRows:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def write(self, contents: Mapping[str, Content]) -> None:
        """The contents that name no base go first, so that a base can come in the same commit."""
        self.db.executemany(_INSERT, [self._plain(name, each) for name, each in contents.items() if not each.like])
        self.db.executemany(_INSERT, [self._packed(name, each) for name, each in contents.items() if each.like])

    def read(self, name: str) -> tuple[bytes, bool]:
        number, data = self._required(name)
        if not integrity.is_packed(number):
            return data, bool(number)
        _, base = self._required(data[:_BASE_SIZE].hex())
        try:
            data = packing.unpack(data[_BASE_SIZE:], base)
        except zlib.error as error:
            raise Damage(f"content {name}: {error}") from None
        if digest(data) != name:
            raise Damage(f"content {name} has changed since it was written")
        return data, False

    def _plain(self, name: str, content: Content) -> _NewRow:
        return self._key(name), integrity.seal_number(content.data, content.is_sealed), content.data

    def _packed(self, name: str, content: Content) -> _NewRow:
        """The base is read back, because it may have been stored with other credentials sealed than would be now."""
        assert content.like
        base = None if content.is_sealed else self._find(content.like)
        if base and not integrity.is_packed(base[0]):
            packed = bytes.fromhex(content.like) + packing.pack(content.data, base[1])
            if len(packed) < len(content.data):
                return self._key(name), integrity.pack_number(name, packed), packed
        return self._plain(name, content)

    def _required(self, name: str) -> tuple[int, bytes]:
        if (row := self._find(name)) is None:
            raise Damage(f"content {name} is missing")
        return row

    def _find(self, name: str) -> tuple[int, bytes] | None:
        row: tuple[int, bytes] | None = self.db.execute(_SELECT, [self._key(name)]).fetchone()
        if row:
            integrity.check_content(name, *row)
        return row

    def _key(self, name: str) -> str | bytes:
        if self._has_text_keys:
            return name
        try:
            return bytes.fromhex(name)
        except ValueError:
            raise Damage(f"content {name} is missing") from None

    @cached_property
    def _has_text_keys(self) -> bool:
        """A ledger whose keys are hex digits goes on with those, so that no content is stored under two keys."""
        declared = self.db.execute("SELECT type FROM pragma_table_info('contents') WHERE name = 'digest'").fetchone()
        return bool(declared == ("TEXT",))
