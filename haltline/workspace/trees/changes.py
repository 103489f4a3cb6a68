"""A command's work on a tree is read as changes. Only this file knows what becomes of links, modes and large files."""

import os
import stat
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from haltline.protocol import paths
from haltline.protocol.digest import digest
from haltline.protocol.events import Change
from haltline.protocol.faults import Faulted
from haltline.protocol.limits import MB
from haltline.system.stamps import Stamp
from haltline.workspace.read import Files
from haltline.workspace.trees.scan import Candidate, Scan, Scope, opened
from haltline.workspace.trees.tree import Tree

LARGEST_FILE = 20 * MB


class Room(NamedTuple):
    """Only so much is recorded. Strays have their own room, so that they cannot crowd out the work."""

    files: int
    size: int


FOR_ALLOWED, FOR_STRAYS = Room(5000, 200 * MB), Room(200, 20 * MB)


@dataclass
class Reading:
    changes: list[Change] = field(default_factory=list)
    objection: Faulted | None = None  # to the first thing that had to be left out
    left_out: list[str] = field(default_factory=list)  # what differs, and is not among the changes
    links: list[str] = field(default_factory=list)  # those of them that are links or special files
    discarded: list[str] = field(default_factory=list)  # ignored files and folders that were written, and do not count
    unread: list[str] = field(default_factory=list)  # files and folders that could not be looked at
    ignored: list[str] = field(default_factory=list)  # the changed files that git ignores
    edited_meanwhile: list[str] = field(default_factory=list)  # those that a person has changed too
    packages: list[str] = field(default_factory=list)  # folders such as node_modules that were written to


class ChangeReader:
    """A reader can read again and again while the command runs. One thread at a time may use it."""

    def __init__(self, tree: Tree, files: Files, scope: Scope, seen: Mapping[str, str] | None = None) -> None:
        """`seen` has the digests of files that are known to have stood there, whatever a person has done since."""
        self.unstored: dict[str, bytes] = {}  # contents that the changes name, for the caller to store and clear
        self._tree, self._files, self._scope, self._seen = tree, files, scope, seen or {}
        self._scan = Scan(tree, files, scope, self._object_to)
        self._reading, self._is_last = Reading(), False
        self._known: dict[str, tuple[Stamp | None, Change | None]] = {}

    def read(self, *, is_last: bool = True) -> Reading:
        reading = self._reading = Reading()
        self._is_last = is_last
        if is_last:
            self._known.clear()  # a write through a memory map may have left no trace in a file's times
        left = {True: FOR_ALLOWED, False: FOR_STRAYS}
        for candidate in self._scan.candidates(is_last=is_last):
            with self._scan.despite_trouble(candidate.path):
                is_allowed = self._scope.allows(candidate.path) and not candidate.is_ignored
                room, size = left[is_allowed], candidate.found.size if candidate.found else 0
                if room.files <= 0 or room.size <= 0:
                    if self._change_at(candidate, keeps=False):
                        raise self._too_much(candidate.path, is_allowed=is_allowed)
                elif change := self._cached_change_at(candidate):
                    reading.changes.append(change)
                    reading.ignored += [candidate.path] if candidate.is_ignored else []
                    left[is_allowed] = Room(room.files - 1, room.size - size)
        reading.changes.sort(key=lambda change: change.path)
        reading.packages, reading.discarded = self._scan.packages, self._scan.discarded
        return reading

    def _object_to(self, path: str, objection: Faulted) -> None:
        if objection.fault.cause in ("unreadable", "git"):
            self._reading.unread += [path, f"{path}/"]
        if objection.fault.cause == "link":
            self._reading.links.append(path)
        self._reading.left_out.append(path)
        self._reading.objection = self._reading.objection or objection

    def _cached_change_at(self, candidate: Candidate) -> Change | None:
        if candidate.path in self._known and self._known[candidate.path][0] == candidate.found:
            return self._known[candidate.path][1]
        is_settled = candidate.found is None or candidate.found.had_settled(time.time_ns())
        change = self._change_at(candidate, keeps=True)
        if is_settled:
            self._known[candidate.path] = candidate.found, change
        return change

    def _change_at(self, candidate: Candidate, *, keeps: bool) -> Change | None:
        path, found, was = candidate.path, candidate.found, self._tree.before(candidate.path)
        if was is None and self._files.is_env_file(path):
            return None
        if was and stat.S_ISDIR(was.mode):
            was = None
        if objection := self._unrecordable(candidate, was):
            if self._is_as_it_was(candidate, was):
                return None
            raise objection
        data = _content(candidate, LARGEST_FILE) if found else None
        old = None if path in self._seen else self._original(path, was, data)
        before = self._seen.get(path) or (None if old is None else digest(old))
        after = None if data is None else digest(data)
        owner = was if before and was else found
        mode = owner.mode & 0o777 if owner else None
        change = Change(path, before, after, mode, self._new_mode(path, was, found) if before else None)
        if change.is_empty:
            return None
        if keeps:
            self.unstored |= {name: each for name, each in ((before, old), (after, data)) if name and each is not None}
        return change

    def _original(self, path: str, was: Stamp | None, data: bytes | None) -> bytes | None:
        """The tree keeps the file as it was when the command first touched it, since the real one may change."""
        if was is None:
            return None
        old = self._tree.content_before(path)
        if old != data and (data is None or self._scope.allows(path)) and self._tree.was_edited_meanwhile(path):
            self._reading.edited_meanwhile.append(path)
            return None  # the command may never have seen this version, and its own must not land over it
        if not self._is_last:  # the last reading must also work on a disk that the copy has filled
            self._tree.keep_original(path, old)
        return old

    def _new_mode(self, path: str, was: Stamp | None, found: Stamp | None) -> int | None:
        """Outside the allowed files only the executable bit counts, since an editor may well reset the others."""
        if was is None or found is None:
            return None
        counted = 0o777 if self._scope.allows(path) else stat.S_IXUSR
        return found.mode & 0o777 if (was.mode ^ found.mode) & counted else None

    def _is_as_it_was(self, candidate: Candidate, was: Stamp | None) -> bool:
        found = candidate.found
        if found is None or was is None:
            return found is None and was is None
        if stat.S_IFMT(found.mode) != stat.S_IFMT(was.mode) or found.size != was.size:
            return False
        if stat.S_ISLNK(found.mode):
            target = os.readlink(Path(candidate.path).name, dir_fd=candidate.folder)
            return os.fsencode(target) == self._tree.content_before(candidate.path)
        return not found.is_a_file or _content(candidate, was.size + 1) == self._tree.content_before(candidate.path)

    def _unrecordable(self, candidate: Candidate, was: Stamp | None) -> Faulted | None:
        path, doer = candidate.path, self._scope.doer
        if why := paths.objection(path):
            return Faulted("out_of_scope", "path", f"{doer} changed {path!a}, whose name {why}")
        if path.encode(errors="replace").decode() != path:
            return Faulted("out_of_scope", "path", f"{doer} changed {path!a}, whose name is not UTF-8")
        for each in filter(None, (candidate.found, was)):
            if not each.is_a_file:
                return Faulted(
                    "out_of_scope", "link", f"{doer} made, changed or removed {path}, a link or special file"
                )
            if each.size > LARGEST_FILE:
                message = f"{doer} changed {path}, which is larger than the limit of {LARGEST_FILE // MB} MB"
                return Faulted("bad_edit", "too_large", f"{message}. If it is not wanted, have git ignore it")
        return None

    def _too_much(self, path: str, *, is_allowed: bool) -> Faulted:
        room, doer = FOR_ALLOWED if is_allowed else FOR_STRAYS, self._scope.doer
        amount = f"more than {room.files:,} files or {room.size // MB} MB"
        rest = f"and those from {path} on were not kept"
        advice = "If they are not wanted, have git ignore them"
        if is_allowed:
            return Faulted("bad_edit", "too_large", f"{doer} changed {amount}, {rest}. {advice}")
        if self._scope.allows(path):
            return Faulted("out_of_scope", "path", f"{doer} wrote {amount} that git ignores, {rest}")
        return Faulted("out_of_scope", "path", f"{doer} changed {amount} outside its allowed files, {rest}. {advice}")


def in_order(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(sorted(changes, key=lambda change: change.path))


def _content(candidate: Candidate, most: int) -> bytes:
    with opened(Path(candidate.path).name, candidate.folder) as handle, open(handle, "rb", closefd=False) as stream:
        return stream.read(most) or b""
