"""A scan finds the names in a tree that may have changed. The command may be writing, so no link is followed."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from haltline.protocol import globs, paths
from haltline.protocol.errors import raise_if_machine_trouble
from haltline.protocol.faults import Faulted
from haltline.protocol.globs import gitignore_spec
from haltline.system.stamps import Stamp
from haltline.workspace import leftovers
from haltline.workspace.read import Files
from haltline.workspace.trees.layers import is_opaque, is_whiteout
from haltline.workspace.trees.tree import Tree
from haltline.workspace.walks import STAGED

_DROPPED = {".git", ".haltline"}
_DEEPEST = 100
_LONGEST_RULES = 1_000_000


class Scope:
    """A scope says where to look for a command's work."""

    def __init__(
        self,
        doer: str,
        allowed: Sequence[str],
        protected: Sequence[str] = (),
        *,
        has_strays: bool,
        has_ignored: bool = False,
    ) -> None:
        """With `has_strays`, all files are looked at. With `has_ignored`, so are allowed ones that git ignores."""
        self.doer, self.has_strays, self.has_ignored = doer, has_strays, has_ignored
        self._allowed, self._protected = allowed, protected
        self.starts = [paths.fixed_part(entry) for entry in allowed]  # the files and folders that the plan names
        self._on_the_way = {above for entry in self.starts for above in paths.folders_above(f"{entry}x")}
        self._named = {*self.starts, *self._on_the_way}

    def also_name(self, files: Iterable[str]) -> None:
        """These files count from now on, even if git ignores them."""
        for path in files:
            self._named.update((path, *paths.folders_above(path)))

    def names(self, path: str) -> bool:
        return path in self._named

    def allows(self, path: str) -> bool:
        """A folder is allowed if a folder or a glob among the allowed files takes in any of it."""
        if path.endswith("/"):
            wide = (entry for entry in self._allowed if paths.covers([paths.fixed_part(entry)], path))
            is_covered = any(globs.may_hold(path, entry) for entry in wide)
        else:
            is_covered = globs.covers(self._allowed, path)
        return is_covered and not globs.protects(self._protected, path)

    def reaches(self, path: str) -> bool:
        """A folder's path ends in a slash. A file or a link that has taken a folder's place counts as that folder."""
        name = path.rstrip("/").rpartition("/")[2]
        if name in _DROPPED or name.endswith(STAGED) or (name in leftovers.CACHES and not self.names(path)):
            return False
        return self.has_strays or self.allows(path) or f"{path.rstrip('/')}/" in self._on_the_way


class Candidate(NamedTuple):
    """A candidate is a file that may have changed. Only its content can say whether it has."""

    path: str
    found: Stamp | None  # None if the tree no longer has it
    folder: int  # a descriptor of the folder that it was found in, open until the next candidate is asked for
    is_ignored: bool = False


class Scan:
    def __init__(self, tree: Tree, files: Files, scope: Scope, object_to: Callable[[str, Faulted], None]) -> None:
        self.packages: list[str] = []  # the folders of installed packages that the last scan passed over
        self.discarded: list[str] = []  # all that it passed over, though it was written, except for tools' caches
        self._tree, self._files, self._scope, self._object_to = tree, files, scope, object_to
        self._is_last = False
        self._is_ignored: dict[str, bool] = {}
        self._rules: dict[str, list[str]] = {}  # by folder, the old and the new text of a .gitignore that changed

    def candidates(self, *, is_last: bool = False) -> Iterator[Candidate]:
        """Only the last scan looks for what is discarded, which can take a walk through every ignored folder."""
        self._is_last = is_last
        self._rules, self.packages, self.discarded = {}, [], []
        with opened(str(self._tree.files), None, os.O_DIRECTORY) as top:
            yield from self._in_folder("", top, is_whole=not self._tree.layers)

    @contextmanager
    def despite_trouble(self, path: str) -> Iterator[None]:
        """What is wrong with one name does not keep the others from being read."""
        try:
            yield
        except Faulted as objection:
            self._object_to(path, objection)
        except OSError as error:
            raise_if_machine_trouble(error)
            self._object_to(path, Faulted("bad_edit", "unreadable", f"{path!a} cannot be read: {error.strerror}"))

    def _in_folder(self, folder: str, handle: int, *, is_whole: bool) -> Iterator[Candidate]:
        """Unless the folder `is_whole`, it is a layer, and what it lacks still shows through."""
        if folder.count("/") > _DEEPEST:
            message = f"{self._scope.doer} nested more than {_DEEPEST} folders in {folder[:80]!a}"
            raise Faulted("bad_edit", "too_large", message)
        names = set(os.listdir(handle))
        self._note_rules(folder, handle if ".gitignore" in names else None)
        for name in sorted(names):
            with self.despite_trouble(folder + name):
                yield from self._at_name(folder + name, name, handle, is_whole=is_whole)
        if is_whole:
            for name in sorted(set(self._tree.names_before(folder)) - names):
                yield from self._gone(folder + name, handle)

    def _note_rules(self, folder: str, handle: int | None) -> None:
        path = f"{folder}.gitignore"
        if not self._scope.allows(path):
            return
        with self.despite_trouble(path):
            old = self._files.read(path) or b""
            if handle is None:  # an overlay may have one among the changes that it began with
                new = self._tree.content_before(path) if self._tree.layers and self._tree.before(path) else old
            elif is_whiteout(os.stat(".gitignore", dir_fd=handle, follow_symlinks=False)):
                new = b""
            else:
                with opened(".gitignore", handle) as rules:
                    new = os.read(rules, _LONGEST_RULES)
            if old != new:
                self._rules[folder] = [text.decode("utf-8-sig", "replace") for text in (old, new)]

    def _at_name(self, path: str, name: str, handle: int, *, is_whole: bool) -> Iterator[Candidate]:
        status = os.stat(name, dir_fd=handle, follow_symlinks=False)
        found = Stamp.of(status)
        if self._tree.is_untouched(path, found):
            return
        if is_whiteout(status):
            yield from self._gone(path, handle)
            return
        before = self._tree.before(path)
        mode_before, is_folder = before.mode if before else 0, stat.S_ISDIR(found.mode)
        if is_folder != stat.S_ISDIR(mode_before):
            yield from self._gone(path, handle)
        if not is_folder:
            if self._counts(path):
                yield Candidate(path, found, handle)
            elif self._is_work_all_the_same(path):
                yield Candidate(path, found, handle, is_ignored=True)
            else:
                self._discard(path)
        elif stat.S_ISLNK(mode_before):
            return
        elif self._counts(f"{path}/") or self._is_work_all_the_same(f"{path}/"):
            with opened(name, handle, os.O_DIRECTORY) as inner:
                yield from self._in_folder(f"{path}/", inner, is_whole=is_whole or is_opaque(inner))
        else:
            self._discard(f"{path}/")
            if name in leftovers.INSTALLED:
                self.packages.append(path)

    def _discard(self, path: str) -> None:
        is_asked = self._is_last and self._scope.has_ignored
        if is_asked and self._scope.reaches(path) and self._was_written(path.rstrip("/")):
            self.discarded.append(path)

    def _was_written(self, path: str) -> bool:
        """A folder counts by the files in it, since a plain copy has every folder, and an import makes a cache."""
        found = Stamp.of((self._tree.files / path).lstat())
        if not stat.S_ISDIR(found.mode):
            return not self._tree.is_untouched(path, found)
        with suppress(OSError):  # this is only for a message, and a command may be removing the folder
            names = (each.name for each in (self._tree.files / path).iterdir() if each.name not in leftovers.CACHES)
            return path.count("/") < _DEEPEST and any(self._was_written(f"{path}/{name}") for name in names)
        return False

    def _gone(self, path: str, handle: int) -> Iterator[Candidate]:
        """All that stood at or below this path is gone with it."""
        with self.despite_trouble(path):
            if (before := self._tree.before(path)) is None:
                return
            if not stat.S_ISDIR(before.mode):
                if self._counts(path):
                    yield Candidate(path, None, handle)
            elif self._counts(f"{path}/"):
                for name in sorted(self._tree.names_before(f"{path}/")):
                    yield from self._gone(f"{path}/{name}", handle)

    def _counts(self, path: str) -> bool:
        if not self._scope.reaches(path):
            return False
        if self._scope.names(path) or self._tree.is_watched(path):
            return True
        if path not in self._is_ignored:
            self._is_ignored[path] = self._files.is_ignored(path, self._scope.starts)
        for above in reversed(paths.folders_above(path)):
            folder = above.removeprefix("./")
            if folder not in self._rules:
                continue
            inside = path.removeprefix(folder)
            old, new = (gitignore_spec(text).check_file(inside).include for text in self._rules[folder])
            if old != new and not new:
                return True
            if old != new and not os.path.lexists(self._tree.root / path):  # as for git, it hides only new files
                return False
            if new is not None:
                break
        return not self._is_ignored[path]

    def _is_work_all_the_same(self, path: str) -> bool:
        """What git ignores is still work if it lies in the allowed paths, and is no tool's leftover."""
        if not (self._scope.has_ignored and self._scope.allows(path) and self._scope.reaches(path)):
            return False
        folder, _, name = path.rstrip("/").rpartition("/")
        return not leftovers.is_generated(name, *(layer / folder for layer in (self._tree.files, *self._tree.layers)))


@contextmanager
def opened(name: str, folder: int | None, flags: int = 0) -> Iterator[int]:
    handle = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | flags, dir_fd=folder)
    try:
        yield handle
    finally:
        os.close(handle)
