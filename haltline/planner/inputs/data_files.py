"""The rows on record stand in for a data file, for as long as that file is known not to have changed."""

import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from haltline.protocol.errors import raise_if_machine_trouble
from haltline.runs import row_lists
from haltline.runs.contents import Contents
from haltline.runs.index.paged import KnownFile, PagedState
from haltline.system.stamps import Stamp

_ALWAYS_HASHED = 2**20  # bytes

# Only a writer puts a file's stamp into the index. Without this, a process that reads often would hash it each time.
_hashed: dict[Path, KnownFile] = {}


class RecordedRows:
    """These are a brief's rows as the ledger last listed them."""

    def __init__(self, brief_id: str, name: str, state: PagedState, contents: Contents) -> None:
        self.name = name
        self._brief_id, self._state, self._contents = brief_id, state, contents
        self._latest = ("", b"")  # one row is asked for several times in a row

    def __len__(self) -> int:
        return self._state.count_rows(self._brief_id)

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in row_lists.read(self._contents, self.name))

    def keys_from(self, start: int) -> Iterator[str]:
        rows = row_lists.read_from(self._contents, self.name, start, lambda key: self.number(key) or 0)
        return (key for key, _ in rows)

    def number(self, key: str) -> int | None:
        found = self._state.row_of(self._brief_id, key)
        return found[0] if found else None

    def __getitem__(self, key: str) -> bytes:
        if self._latest[0] != key:
            found = self._state.row_of(self._brief_id, key)
            if found is None:
                raise self._state.index_is_wrong(f"it lacks a row of {self._brief_id}")
            self._latest = (key, self._contents.sealed(found[1]))
        return self._latest[1]


def look_at(root: Path, path: str, state: PagedState) -> KnownFile | None:
    """A file that cannot be read gives None. A large one is hashed again only if its stamp is new."""
    try:
        with (root / path).open("rb") as file:
            began, stamp = time.time_ns(), Stamp.of(os.fstat(file.fileno()))
            for known in (state.known_files.get(path), _hashed.get(root / path)):
                if known and known.seen == stamp:
                    state.known_files[path] = known
                    return known
            known = KnownFile(stamp, hashlib.file_digest(file, "sha256").hexdigest())
    except (OSError, ValueError) as error:
        raise_if_machine_trouble(error)
        return None
    if stamp.size > _ALWAYS_HASHED and stamp.had_settled(began):
        state.known_files[path] = _hashed[root / path] = known
    return known


def is_unchanged(root: Path, path: str, known: KnownFile) -> bool:
    try:
        return Stamp.of((root / path).stat()) == known.seen
    except OSError:
        return False
