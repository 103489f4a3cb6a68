"""The files below a folder are listed once, and then only checked for change.

Thousands of units may each have a glob over the same folders. A walk is kept with the folders that it passed, and
when it may be out of date each of those costs one `stat`. Only a folder that has changed is read again.
"""

import os
import threading
import time
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from haltline.protocol import paths
from haltline.protocol.errors import raise_if_machine_trouble
from haltline.protocol.globs import Index
from haltline.system.stamps import Stamp
from haltline.workspace.ignores import Ignores

STAGED = ".haltline-staged"
_FRESH_FOR = 0.5  # seconds for which a walk is used unchecked, unless haltline has changed files


class Reach(NamedTuple):
    folder: str  # ends in a slash, or is empty for the workspace
    every_file: bool = False  # also ignored files, but not ignored folders
    depth: int | None = None


@dataclass
class _Folder:
    entries: dict[str, bool]  # whether each is a folder; links and devices are left out
    error: str | None = None
    stamp: Stamp | None = None  # None if it had not settled

    @cached_property
    def in_order(self) -> list[tuple[str, bool]]:
        return sorted(self.entries.items())


@dataclass
class Walk:
    files: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # folders, each with the system's reason
    misnamed: list[str] = field(default_factory=list)  # files and folders whose names no request can carry
    folders: dict[str, _Folder] = field(default_factory=dict)
    ignores_version: int = 0
    files_version: int = 0
    checked_at: float = 0.0

    @cached_property
    def index(self) -> Index:
        return Index(self.files)


class Walker:
    """A walker's paths hold no link. Browsing uses it from other threads."""

    def __init__(self, root: Path) -> None:
        self.is_frozen = False
        self._root = root
        self._ignores = Ignores(root)
        self._folders: dict[str, _Folder] = {}
        self._walks: dict[Reach, Walk] = {}
        self._lock = threading.Lock()

    def walk(self, reach: Reach, files_version: int, *, fresh: bool) -> Walk:
        with self._lock:
            walk = self._walks.get(reach)
            if walk and self.is_frozen:
                return walk
            is_recent = walk and time.monotonic() - walk.checked_at <= _FRESH_FOR
            if walk and is_recent and walk.files_version == files_version and not fresh:
                return walk
            self._watch_above(reach.folder)
            if walk is None or not self._still_holds(walk):
                walk = Walk(ignores_version=self._ignores.version)
                is_ignored = reach.folder and self._ignores.matches(reach.folder, None)
                # A folder that the plan names is wanted, even if git ignores it.
                self._visit(walk, reach, within=reach.folder if is_ignored else None)
                self._walks[reach] = walk
            walk.files_version, walk.checked_at = files_version, time.monotonic()
            return walk

    def is_ignored(self, path: str, named: list[str]) -> bool:
        """A path is ignored if a walk would pass over it, starting from the nearest of the `named` folders."""
        with self._lock:
            self._watch_above(path)
            within = None
            for step in (*paths.folders_above(path)[1:], path):
                if step == "./" or not self._ignores.matches(step, within):
                    continue
                wanted = [entry for entry in named if entry.startswith(step) and paths.covers([entry], path)]
                if wanted:
                    within = step
                elif not self._ignores.is_tracked(step):
                    return True
            return False

    def require_git(self) -> None:
        with self._lock:
            self._ignores.require_git()

    def _watch_above(self, path: str) -> None:
        if not self.is_frozen:
            self._ignores.expire()
        for above in paths.folders_above(path or "./"):
            self._ignores.watch(above.removeprefix("./"))

    def _still_holds(self, walk: Walk) -> bool:
        are_the_same = all(self._folder(path) is folder for path, folder in walk.folders.items())
        return are_the_same and walk.ignores_version == self._ignores.version

    def _visit(self, walk: Walk, reach: Reach, within: str | None) -> None:
        folder = walk.folders[reach.folder] = self._folder(reach.folder)
        if folder.error:
            walk.unreadable[reach.folder or "./"] = folder.error
        for name, is_folder in folder.in_order:
            if _is_private(name) or (is_folder and reach.depth == 0):
                continue
            path = f"{reach.folder}{name}/" if is_folder else reach.folder + name
            has_match = (is_folder or not reach.every_file) and self._ignores.matches(path, within)
            if has_match and not self._ignores.is_tracked(path):
                continue
            if _is_misnamed(name):
                walk.misnamed.append(path)
            elif is_folder:
                # An ignored folder is entered only for the files that git tracks there.
                every_file = reach.every_file and not has_match
                self._visit(walk, Reach(path, every_file, reach.depth and reach.depth - 1), within)
            else:
                walk.files.append(path)

    def _folder(self, path: str) -> _Folder:
        """A folder stays the same object for as long as it has the same entries."""
        known = self._folders.get(path)
        folder = self._read_folder(path, known)
        if known and (known is folder or (known.entries, known.error) == (folder.entries, folder.error)):
            known.stamp = folder.stamp
            folder = known
        if folder is not known or ".gitignore" in folder.entries:
            self._ignores.watch(path)
        self._folders[path] = folder
        return folder

    def _read_folder(self, path: str, known: _Folder | None) -> _Folder:
        place = f"{self._root}/{path}"
        try:
            now, stamp = time.time_ns(), Stamp.of(os.lstat(place))
            if known and known.stamp == stamp:
                return known
            with os.scandir(place) as listed:
                entries = {
                    entry.name: entry.is_dir(follow_symlinks=False)
                    for entry in listed
                    if entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False)
                }
        except (FileNotFoundError, NotADirectoryError):
            return _Folder({})
        except OSError as error:
            raise_if_machine_trouble(error)
            return _Folder({}, error.strerror or str(error))
        return _Folder(entries, stamp=stamp if stamp.had_settled(now) else None)


@lru_cache(maxsize=65536)
def _is_private(name: str) -> bool:
    return name.endswith((STAGED, "__pycache__")) or paths.objection(name) == paths.objection(".git")


@lru_cache(maxsize=65536)
def _is_misnamed(name: str) -> bool:
    return bool(paths.objection(name)) or name.encode(errors="replace").decode() != name
