"""An agent's change, read from its copy as often as it makes a request."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from haltline.planner.workspace.agents.copy import AgentCopy, Stamp, stamp_of
from haltline.planner.workspace.agents.survey import Entry, Survey, opened
from haltline.planner.workspace.read import Files
from haltline.protocol import paths
from haltline.protocol.digest import digest
from haltline.protocol.events import Change
from haltline.protocol.faults import Faulted
from haltline.protocol.limits import MB

LARGEST_FILE = 20 * MB
_TICK = 50_000_000  # nanoseconds in which a second write may leave a file's times as they were


class Room(NamedTuple):
    """How much is recorded. Strays have their own, so that they cannot crowd out the work."""

    files: int
    size: int


FOR_ALLOWED, FOR_STRAYS = Room(5000, 200 * MB), Room(200, 20 * MB)


class ChangeReader:
    """One thread at a time may use it."""

    def __init__(self, copy: AgentCopy, files: Files) -> None:
        self.objection: Faulted | None = None  # to the first thing that the last reading had to leave out
        self.unread: list[str] = []  # files and folders that it could not look at
        self.other_modes: list[str] = []  # allowed files whose executable bit was changed, after the last reading
        self.unstored: dict[str, bytes] = {}  # contents that the change names, for the caller to store and clear
        self._copy, self._files, self._note = copy, files, copy.note
        self._survey = Survey(copy, files, self._object_to)
        self._is_last = False
        self._known: dict[str, tuple[Stamp | None, Change | None]] = {}
        # Work that is gone on from keeps its own `before`, or it would land over what a person has edited since.
        self._before: dict[str, str | None] = {**self._note.seen, **{c.path: c.before for c in self._note.start}}

    def read(self, *, is_last: bool) -> tuple[Change, ...]:
        self.objection, self.unread, self._is_last = None, [], is_last
        if is_last:
            self._known.clear()  # a write through a memory map may have left no trace in a file's times
        changes = []
        left = {True: FOR_ALLOWED, False: FOR_STRAYS}
        for entry in self._survey.entries():
            with self._survey.despite_trouble(entry.path):
                is_allowed = paths.covers(self._note.allowed, entry.path)
                room, size = left[is_allowed], entry.found.st_size if entry.found else 0
                if room.files <= 0 or room.size <= 0:
                    if self.objection is None and self._change_at(entry, keeps=False):
                        raise _too_much(entry.path, is_allowed=is_allowed)
                elif change := self._cached_change_at(entry):
                    changes.append(change)
                    left[is_allowed] = Room(room.files - 1, room.size - size)
        return in_order(changes)

    def _object_to(self, path: str, objection: Faulted) -> None:
        if objection.fault.cause in ("unreadable", "git"):
            self.unread += [path, f"{path}/"]
        self.objection = self.objection or objection

    def _cached_change_at(self, entry: Entry) -> Change | None:
        stamp = stamp_of(entry.found) if entry.found else None
        if entry.path in self._known and self._known[entry.path][0] == stamp:
            return self._known[entry.path][1]
        is_settled = entry.found is None or time.time_ns() - entry.found.st_ctime_ns > _TICK
        change = self._change_at(entry, keeps=True)
        if is_settled:
            self._known[entry.path] = stamp, change
        return change

    def _change_at(self, entry: Entry, *, keeps: bool) -> Change | None:
        path, found = entry.path, entry.found
        real = _lstat(self._copy.root / path)
        if self._files.is_env_file(path):
            return None
        if objection := _unrecordable(entry, real):
            if self._is_as_it_was(entry, real):
                return None
            raise objection
        data = None
        if found:
            with opened(Path(path).name, entry.folder) as handle, open(handle, "rb", closefd=False) as stream:
                data = stream.read(LARGEST_FILE) or b""
        if real and stat.S_ISDIR(real.st_mode):
            real = None
        is_final = self._is_last and paths.covers(self._note.allowed, path)
        if is_final and found and real and (found.st_mode ^ real.st_mode) & stat.S_IXUSR:
            self.other_modes.append(path)
        old = None
        if path in self._before:
            before = self._before[path]
        else:
            old = self._original(entry, real, data)
            before = None if old is None else digest(old)
        after = None if data is None else digest(data)
        if before == after:
            return None
        if keeps:
            self.unstored |= {name: each for name, each in ((before, old), (after, data)) if name and each is not None}
        # A file that exists keeps its mode when the change lands.
        owner = real or found
        return Change(path, before, after, owner.st_mode & 0o777 if owner else None)

    def _original(self, entry: Entry, real: os.stat_result | None, data: bytes | None) -> bytes | None:
        """The workspace's file as it was when the agent first touched it. It is kept, since the real one may change."""
        kept = self._copy.originals / digest(entry.path.encode())
        if kept.exists():
            return kept.read_bytes()
        if real is None:
            return None
        old = (self._copy.root / entry.path).read_bytes()
        is_newer = real.st_ctime_ns > self._note.made_at
        if is_newer and old != data and (data is None or paths.covers(self._note.allowed, entry.path)):
            return None  # the agent may never have seen this version, and its own must not land over it
        if not self._is_last:  # the last reading must also work on a disk that the copy has filled
            staged = kept.with_suffix(".new")
            staged.write_bytes(old)
            staged.replace(kept)
        return old

    def _is_as_it_was(self, entry: Entry, real: os.stat_result | None) -> bool:
        found, name, place = entry.found, Path(entry.path).name, self._copy.root / entry.path
        if found is None or real is None:
            return found is None and real is None
        if stat.S_IFMT(found.st_mode) != stat.S_IFMT(real.st_mode) or found.st_size != real.st_size:
            return False
        if stat.S_ISLNK(found.st_mode):
            return Path(os.readlink(name, dir_fd=entry.folder)) == place.readlink()
        if not stat.S_ISREG(found.st_mode):
            return True
        with opened(name, entry.folder) as handle, open(handle, "rb", closefd=False) as new, place.open("rb") as old:
            return hashlib.file_digest(new, "sha256").digest() == hashlib.file_digest(old, "sha256").digest()


def in_order(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(sorted(changes, key=lambda change: change.path))


def _unrecordable(entry: Entry, real: os.stat_result | None) -> Faulted | None:
    path = entry.path
    if why := paths.objection(path):
        return Faulted("out_of_scope", "path", f"the agent changed {path!a}, whose name {why}")
    if path.encode(errors="replace").decode() != path:
        return Faulted("out_of_scope", "path", f"the agent changed {path!a}, whose name is not UTF-8")
    for each in (entry.found, real):
        if each is None or stat.S_ISDIR(each.st_mode):
            continue
        if not stat.S_ISREG(each.st_mode):
            return Faulted("out_of_scope", "link", f"the agent made, changed or removed {path}, a link or special file")
        if each.st_size > LARGEST_FILE:
            message = f"the agent changed {path}, which is larger than the limit of {LARGEST_FILE // MB} MB"
            return Faulted("bad_edit", "too_large", f"{message}. If it is not wanted, have git ignore it")
    return None


def _too_much(path: str, *, is_allowed: bool) -> Faulted:
    room = FOR_ALLOWED if is_allowed else FOR_STRAYS
    amount = f"more than {room.files:,} files or {room.size // MB} MB"
    rest = f"and those from {path} on were not kept. If they are not wanted, have git ignore them"
    if is_allowed:
        return Faulted("bad_edit", "too_large", f"the agent changed {amount}, {rest}")
    return Faulted("out_of_scope", "path", f"the agent changed {amount} outside its allowed files, {rest}")


def _lstat(place: Path) -> os.stat_result | None:
    try:
        return place.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
