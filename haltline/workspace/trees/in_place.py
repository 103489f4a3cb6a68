"""The real files can serve as a tree. Whatever git could not restore is saved before the command starts."""

import os
import shutil
import stat
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from haltline.protocol.errors import raise_if_machine_trouble
from haltline.system import git
from haltline.system.stamps import Stamp, stamp_at
from haltline.workspace.read import Files
from haltline.workspace.trees.scan import Scope
from haltline.workspace.trees.tree import Tree, folders_of, new_folder, remove

_KIND = "saved"


class Safe:
    """The safe keeps copies of files out of any sandbox's reach. A file is copied again only if it has changed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder: Path | None = None
        self._copies: dict[tuple[str, Stamp], Path] = {}
        self._lock = threading.Lock()

    def keep(self, path: str, stamp: Stamp) -> Path:
        """The stamp must have settled, since the copy is known by it."""
        with self._lock:
            if (path, stamp) not in self._copies:
                self._folder = self._folder or new_folder(self._root, _KIND)
                copy = self._folder / str(len(self._copies))
                shutil.copy(self._root / path, copy)
                self._copies[path, stamp] = copy
            return self._copies[path, stamp]

    def close(self) -> None:
        if self._folder:
            remove(self._folder)


class InPlace(Tree):
    def __init__(self, root: Path, folder: Path, withheld: Collection[str]) -> None:
        super().__init__(root, folder, withheld)
        self.files = root
        self._began = time.time_ns()  # before git is asked, so that an edit since then is saved whatever git said
        self._stamps: dict[str, Stamp] = {}
        self._names: dict[str, list[str]] = {}
        self._unwatched: set[str] = set()  # what did not count at the start, whatever the command makes of .gitignore
        self._unsettled: set[str] = set()
        self._saved: dict[str, Path] = {}
        self._in_git: dict[str, str] = {}  # the blob of each file that is as git has it
        self._links: dict[str, bytes] = {}
        # The temporary folder may lie in the workspace, and with it the scratch folders of all commands.
        self._scratch = os.path.relpath(folder.parent / "haltline-", root)

    def make(self, files: Files, scope: Scope, safe: Safe, journalled: Collection[str] = ()) -> None:
        """After a crash, the ledger puts back what is `journalled`, and `rescue_after_crash` sees to the rest."""
        if scope.has_strays:
            self._in_git = _as_git_has_them(self.root)
        self._watch("", files, scope, safe)
        rest = {os.fsencode(path): os.fsencode(copy) for path, copy in self._saved.items() if path not in journalled}
        if rest:
            (self.folder / "contents").write_bytes(msgspec.msgpack.encode(rest))

    def is_watched(self, path: str) -> bool:
        return path.rstrip("/") in self._stamps

    def before(self, path: str) -> Stamp | None:
        return self._stamps.get(path)

    def content_before(self, path: str) -> bytes:
        if path in self._links:
            return self._links[path]
        if path in self._saved:
            return self._saved[path].read_bytes()
        try:
            prefix = os.fsdecode(git.ask(self.root, "rev-parse", "--show-prefix")).removesuffix("\n")
            return git.ask(self.root, "cat-file", "--filters", f"--path={prefix}{path}", self._in_git[path])
        except git.GitError as error:
            raise OSError(0, str(error)) from None

    def names_before(self, folder: str) -> Collection[str]:
        return self._names.get(folder, ())

    def is_untouched(self, path: str, found: Stamp) -> bool:
        if path in self._unwatched or path.startswith(self._scratch):
            return True
        return not stat.S_ISDIR(found.mode) and self._stamps.get(path) == found and path not in self._unsettled

    def _watch(self, folder: str, files: Files, scope: Scope, safe: Safe) -> None:
        self._names[folder] = os.listdir(self.root / folder)  # noqa: PTH208 (a Path for each name is slow)
        for path in (folder + name for name in self._names[folder]):
            try:
                self._watch_one(path, files, scope, safe)
            except OSError as error:  # it has just gone, or cannot be read, and the command is in no better position
                raise_if_machine_trouble(error)
                self._stamps.pop(path, None)
                self._unwatched.add(path)

    def _watch_one(self, path: str, files: Files, scope: Scope, safe: Safe) -> None:
        stamp = Stamp.of(os.lstat(f"{self.root}/{path}"))
        named = f"{path}/" if stat.S_ISDIR(stamp.mode) else path
        if not (scope.reaches(named) and self._is_worth_watching(named, files, scope)):
            self._unwatched.add(path)
            return
        self._stamps[path] = stamp
        if stat.S_ISDIR(stamp.mode):
            self._watch(named, files, scope, safe)
        elif stat.S_ISLNK(stamp.mode):
            self._links[path] = os.fsencode((self.root / path).readlink())
        elif stamp.is_a_file and not stamp.had_settled(self._began):
            copy = self.folder / "saved" / path  # for this command only
            copy.parent.mkdir(parents=True, exist_ok=True)
            self._saved[path] = Path(shutil.copy(self.root / path, copy))
            self._unsettled.add(path)
        elif stamp.is_a_file and (path not in self._in_git or scope.allows(path)):
            self._saved[path] = safe.keep(path, stamp)

    def _is_worth_watching(self, path: str, files: Files, scope: Scope) -> bool:
        if path in self._in_git or scope.names(path) or (scope.has_strays and path in self.withheld):
            return True
        return not (path.startswith(self._scratch) or files.is_ignored(path, scope.starts))


def rescue_after_crash(root: Path, folder: Path, into: Path) -> list[str]:
    """A killed command's saved versions are copied `into` a folder if their files differ now. Those are returned."""
    try:
        copies = msgspec.msgpack.decode((folder / "contents").read_bytes(), type=dict[bytes, bytes])
    except (FileNotFoundError, msgspec.DecodeError):
        return []
    differing = []
    for path, saved in ((os.fsdecode(path), Path(os.fsdecode(saved))) for path, saved in copies.items()):
        now = stamp_at(root / path)
        with suppress(FileNotFoundError, PermissionError):
            if not (now and now.is_a_file and (root / path).read_bytes() == saved.read_bytes()):
                (into / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(saved, into / path)
                differing.append(path)
    return differing


def remove_saved(root: Path) -> None:
    for folder in folders_of(root, _KIND):
        remove(folder)


def _as_git_has_them(root: Path) -> dict[str, str]:
    """A file that git was told not to look at, as with assume-unchanged, has another tag than H."""
    if git.repository_of(root) is None:
        return {}
    try:
        entries = git.listed(root, "ls-files", "-z", "--stage", "-v")
        modified = set(git.listed(root, "ls-files", "-z", "--modified"))
    except git.GitError:
        return {}
    found = {}
    for about, _, path in (entry.partition("\t") for entry in entries):
        tag, _, blob, stage = about.split()
        if (tag, stage) == ("H", "0") and path not in modified:
            found[path] = blob
    return found
