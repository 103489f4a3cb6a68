"""Writing the workspace: files are staged, then renamed into place, and can always be put back."""

import errno
import glob
import os
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from haltline.planner.workspace.read import STAGED, Files
from haltline.protocol import paths
from haltline.protocol.digest import digest
from haltline.protocol.errors import StorageError
from haltline.protocol.events import Change, Journalled
from haltline.protocol.faults import Faulted
from haltline.runs.contents import Contents
from haltline.runs.ledger import HOME

_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


class Writer:
    def __init__(self, files: Files, contents: Contents) -> None:
        self._files, self._contents, self._root = files, contents, files.root
        self._stamps: dict[str, set[tuple[int, int]]] = {}  # each file's sizes and times so far

    def check(self, changes: Iterable[Change]) -> None:
        """Raises Faulted unless every file is as the change expects to find it."""
        for change in changes:
            if not self._files.is_direct(change.path):
                raise Faulted("out_of_scope", "link", f"{change.path} is, or lies behind, a link")
            if self._files.digest(change.path) == change.before:
                continue
            if change.before is None:
                why = "it is new, ignored by git, or not UTF-8 text"
                raise Faulted("bad_edit", "not_shown", f"{change.path} exists, and the model was not shown it ({why})")
            raise Faulted("bad_edit", "changed_meanwhile", f"{change.path} changed after the model was shown it")

    def journal(self, changes: Sequence[Change]) -> Journalled:
        above = {folder for change in changes if change.after for folder in paths.folders_above(change.path)}
        return Journalled(tuple(changes), tuple(sorted(path for path in above if not (self._root / path).exists())))

    def write(self, changes: Sequence[Change]) -> None:
        """The journal must be on disk first. On failure the caller rolls back."""
        try:
            for change in changes:
                self._stage(change)
            self.check(changes)  # once more, as late as can be
            for change in changes:
                self._swap(change)
            self._sync(changes)
        except OSError as error:
            if error.errno in _DISK:
                raise _no_room(error) from error
            raise Faulted("bad_edit", "unwritable", f"{change.path} cannot be written: {error.strerror}") from None

    def roll_back(self, journal: Journalled) -> list[str]:
        """Put back what the journal changed. Returns the files that match neither version, which are left alone."""
        foreign, restored = [], []
        try:
            for change in journal.changes:
                with suppress(OSError):
                    self._staged(change).unlink()
            for change in reversed(journal.changes):
                now = self._files.digest(change.path)
                if now == change.after:
                    back = inverse(change)
                    restored.append(back)
                    self._stage(back)
                    self._swap(back)
                elif now != change.before and not self._is_a_folder_now(change):
                    foreign.append(change.path)
            self._sync(restored)
        except OSError as error:
            raise _no_room(error) from error
        self.prune(journal.folders)
        return foreign

    def prune(self, folders: Iterable[str]) -> None:
        """Remove those of these folders that are empty."""
        for folder in sorted(folders, reverse=True):
            for path in (self._root / folder / "__pycache__", self._root / folder):
                with suppress(OSError):
                    path.rmdir()

    def rescue(self, changes: Sequence[Change], label: str) -> str:
        """Keep a copy of what a rollback is about to displace, and say where."""
        folder = f"{HOME}/rescued/{time.strftime('%Y%m%d-%H%M%S')}-{digest(label.encode())[:6]}"
        try:
            for change in changes:
                if change.after:
                    copy = self._root / folder / change.path
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(self._contents.sealed(change.after))
        except OSError as error:
            raise _no_room(error) from error
        return folder

    def _is_a_folder_now(self, change: Change) -> bool:
        """A file that could not be made, because a folder has its name."""
        return change.before is None and (self._root / change.path).is_dir()

    def _staged(self, change: Change) -> Path:
        return (self._root / change.path).with_name(f".{digest(change.path.encode())[:12]}{STAGED}")

    def _stage(self, change: Change) -> None:
        if change.after is None:
            return
        target, staged, data = self._root / change.path, self._staged(change), self._contents.verbatim(change.after)
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.unlink(missing_ok=True)
        old = target.stat() if target.exists() else None
        with staged.open("xb") as stream:
            if old and hasattr(os, "chown"):
                with suppress(OSError):
                    os.chown(staged, old.st_uid, old.st_gid)
            mode = stat.S_IMODE(old.st_mode) if old else change.mode
            if mode is not None:
                staged.chmod(mode)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())

    def _swap(self, change: Change) -> None:
        """Caches such as Python's and mypy's know a file by its size and its whole second, so no pair is used twice."""
        target, staged = self._root / change.path, self._staged(change)
        used = self._stamps.setdefault(change.path, set())
        with suppress(FileNotFoundError):
            used.add(_stamp(target))
        if change.after is None:
            target.unlink()
        else:
            while _stamp(staged) in used:
                times = staged.stat()
                os.utime(staged, (times.st_atime, int(times.st_mtime) + 1))
            staged.replace(target)
        if target.suffix == ".py" and not (cache := target.parent / "__pycache__").is_symlink():
            for compiled in cache.glob(f"{glob.escape(target.stem)}.*.pyc"):
                with suppress(OSError):
                    compiled.unlink()

    def _sync(self, changes: Sequence[Change]) -> None:
        for folder in {(self._root / change.path).parent for change in changes}:
            with suppress(OSError):  # not every system can sync a folder
                handle = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(handle)
                finally:
                    os.close(handle)


def inverse(change: Change) -> Change:
    return Change(change.path, change.after, change.before, change.mode)


def _stamp(file: Path) -> tuple[int, int]:
    found = file.stat()
    return found.st_size, int(found.st_mtime)


def _no_room(error: OSError) -> StorageError:
    return StorageError(
        f"cannot write {error.filename or 'a file'} ({error.strerror}). The reply is kept. "
        "Free some space or mend the permissions, then: haltline resume"
    )
