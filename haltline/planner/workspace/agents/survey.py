"""Which names of an agent's copy may differ from the workspace. The agent may be writing, so no link is followed."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from haltline.planner.rules.globs import gitignore_spec
from haltline.planner.workspace.agents.copy import AgentCopy, stamp_of
from haltline.planner.workspace.copies.effects import is_opaque, is_whiteout
from haltline.planner.workspace.read import STAGED, Files
from haltline.protocol import paths
from haltline.protocol.errors import is_machine_trouble
from haltline.protocol.faults import Faulted

_DROPPED = {".git", ".haltline"}
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".coverage"}
_CACHES |= {
    ".pytype",
    ".pyre",
    ".import_linter_cache",
    ".ipynb_checkpoints",
    ".eslintcache",
    ".parcel-cache",
    ".DS_Store",
}
_DEEPEST = 100
_LONGEST_RULES = 1_000_000


class Entry(NamedTuple):
    path: str
    found: os.stat_result | None  # None if the copy no longer has it
    folder: int  # a descriptor of the folder that it was found in, open until the next entry is asked for


class _Rules(NamedTuple):
    """The texts of a .gitignore that the agent was allowed to write."""

    old: str
    new: str


class Survey:
    def __init__(self, copy: AgentCopy, files: Files, object_to: Callable[[str, Faulted], None]) -> None:
        self._copy, self._files, self._note, self._object_to = copy, files, copy.note, object_to
        self._named = {*self._note.allowed, *self._note.seen, *(change.path for change in self._note.start)}
        self._named |= {folder for path in self._named for folder in paths.folders_above(path)}
        self._is_ignored: dict[str, bool] = {}
        self._rules: dict[str, _Rules] = {}  # by folder

    def entries(self) -> Iterator[Entry]:
        self._rules = {}
        with opened(str(self._copy.files), None, os.O_DIRECTORY) as top:
            yield from self._in_folder("", top, hides_real=not self._note.is_overlay)

    @contextmanager
    def despite_trouble(self, path: str) -> Iterator[None]:
        """What is wrong with one name does not keep the others from being read."""
        try:
            yield
        except Faulted as objection:
            self._object_to(path, objection)
        except OSError as error:
            if is_machine_trouble(error):
                raise
            self._object_to(path, Faulted("bad_edit", "unreadable", f"{path!a} cannot be read: {error.strerror}"))

    def _in_folder(self, folder: str, handle: int, *, hides_real: bool) -> Iterator[Entry]:
        if folder.count("/") > _DEEPEST:
            raise Faulted("bad_edit", "too_large", f"the agent nested more than {_DEEPEST} folders in {folder[:80]!a}")
        names = set(os.listdir(handle))
        if ".gitignore" in names and paths.covers(self._note.allowed, f"{folder}.gitignore"):
            with self.despite_trouble(f"{folder}.gitignore"), opened(".gitignore", handle) as rules:
                old, new = self._files.read(f"{folder}.gitignore") or b"", os.read(rules, _LONGEST_RULES)
                self._rules[folder] = _Rules(*(text.decode("utf-8-sig", "replace") for text in (old, new)))
        for name in sorted(names):
            with self.despite_trouble(folder + name):
                yield from self._at_name(folder + name, name, handle, hides_real=hides_real)
        if hides_real and stat.S_ISDIR(self._real_mode(folder)):
            for real in sorted((self._copy.root / folder).iterdir()):
                if real.name not in names:
                    yield from self._gone(folder + real.name, handle)

    def _at_name(self, path: str, name: str, handle: int, *, hides_real: bool) -> Iterator[Entry]:
        found = os.stat(name, dir_fd=handle, follow_symlinks=False)
        if self._note.copied.get(os.fsencode(path)) == stamp_of(found):
            return
        if is_whiteout(found):
            yield from self._gone(path, handle)
            return
        real_mode, is_folder = self._real_mode(path), stat.S_ISDIR(found.st_mode)
        if is_folder != stat.S_ISDIR(real_mode):
            yield from self._gone(path, handle)
        if not is_folder:
            if self._counts(path):
                yield Entry(path, found, handle)
        elif not stat.S_ISLNK(real_mode) and self._counts(f"{path}/"):
            with opened(name, handle, os.O_DIRECTORY) as inner:
                yield from self._in_folder(f"{path}/", inner, hides_real=hides_real or is_opaque(inner))

    def _gone(self, path: str, handle: int) -> Iterator[Entry]:
        """All that the workspace has at or below this path."""
        with self.despite_trouble(path):
            mode = self._real_mode(path)
            if stat.S_ISDIR(mode):
                if self._counts(f"{path}/"):
                    for real in sorted((self._copy.root / path).iterdir()):
                        yield from self._gone(f"{path}/{real.name}", handle)
            elif mode and (self._note.is_overlay or os.fsencode(path) in self._note.copied) and self._counts(path):
                yield Entry(path, None, handle)

    def _real_mode(self, path: str) -> int:
        try:
            return (self._copy.root / path).lstat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def _counts(self, path: str) -> bool:
        """Whether a change to this file, or in this folder, is part of the agent's work."""
        steps = path.rstrip("/").split("/")
        if steps[-1] in _DROPPED or steps[-1].endswith(STAGED):
            return False
        if path in self._named:
            return True
        if steps[-1] in _CACHES:
            return False
        if path not in self._is_ignored:
            self._is_ignored[path] = self._files.is_ignored(path, self._note.allowed)
        for above in reversed(paths.folders_above(path)):
            folder = above.removeprefix("./")
            if folder not in self._rules:
                continue
            inside = path.removeprefix(folder)
            old, new = (gitignore_spec(text).check_file(inside).include for text in self._rules[folder])
            if old != new and not new:
                return True
            if old != new and not self._real_mode(path):  # as for git, a new rule hides only new files
                return False
            if new is not None:
                break
        return not self._is_ignored[path]


@contextmanager
def opened(name: str, folder: int | None, flags: int = 0) -> Iterator[int]:
    handle = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | flags, dir_fd=folder)
    try:
        yield handle
    finally:
        os.close(handle)
