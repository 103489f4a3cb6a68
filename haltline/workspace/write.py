"""Files are staged, then renamed into place, and can always be put back."""

import asyncio
import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from haltline.protocol import paths
from haltline.protocol.digest import digest
from haltline.protocol.errors import StorageError, is_machine_trouble
from haltline.protocol.events import Change, Journalled
from haltline.protocol.faults import Faulted
from haltline.protocol.wording import some
from haltline.runs.contents import Contents
from haltline.runs.storage.ledger import HOME
from haltline.system.waiting import off_the_loop
from haltline.workspace.read import Files, bytecode_of, staged_path

_Versions = Callable[[str], bytes]  # a file's bytes, by their digest


class Writer:
    def __init__(self, files: Files, contents: Contents) -> None:
        self._files, self._contents, self.root = files, contents, files.root
        self._stamps: dict[str, set[tuple[int, int]]] = {}  # each file's sizes and times so far
        self._one_at_a_time = asyncio.Lock()  # or one unit could prune a folder that another is about to write in

    def check(self, changes: Iterable[Change]) -> None:
        """A file that is not as its change expects to find it raises Faulted."""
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
        return Journalled(tuple(changes), tuple(sorted(path for path in above if not (self.root / path).exists())))

    async def write(self, changes: Sequence[Change]) -> None:
        """The journal must be on disk first. On failure the caller rolls back."""
        versions = self._loaded(change.after for change in changes)
        async with self._one_at_a_time:
            await off_the_loop(lambda: self._write(changes, versions))

    async def roll_back(self, journal: Journalled, aside: str | None = None) -> list[Change]:
        """What the journal changed is put back. The changes that could not be taken back are returned.

        Whatever matches neither version is moved into the folder `aside`. With no such folder, it is left alone.
        """
        versions = self._loaded(change.before for change in journal.changes)
        async with self._one_at_a_time:
            return await off_the_loop(lambda: self._roll_back(journal, versions, aside))

    def recover(self, journal: Journalled) -> list[Change]:
        """This rollback follows a crash, so nothing else is running yet, and any difference may be a person's work."""
        return self._roll_back(journal, self._contents.verbatim, None)

    def prune(self, folders: Iterable[str]) -> None:
        """Only the folders that are empty are removed."""
        for folder in sorted(filter(self._files.is_direct, folders), reverse=True):
            for path in (self.root / folder / "__pycache__", self.root / folder):
                with suppress(OSError):
                    path.rmdir()

    def rescue(self, changes: Iterable[Change], folder: str) -> None:
        try:
            for change in changes:
                if change.after:
                    copy = self.root / folder / change.path
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(self._contents.sealed(change.after))
        except OSError as error:
            raise _no_room(error) from error

    def rescue_old_versions(self, left: Sequence[Change], unit_id: str) -> str:
        """Changes that could not be taken back have their old versions saved. The result says where, in words."""
        if not any(change.before for change in left):
            return "Nothing was there before"
        folder = rescue_folder(unit_id)
        self.rescue(map(Change.inverse, left), folder)
        return f"What was there before is in {folder}"

    def _loaded(self, names: Iterable[str | None]) -> _Versions:
        """Only the event loop's thread may read the ledger."""
        return {name: self._contents.verbatim(name) for name in names if name}.__getitem__

    def _write(self, changes: Sequence[Change], versions: _Versions) -> None:
        try:
            for change in changes:
                self._stage(change, versions, change.mode_after(self._files.mode(change.path)))
            self.check(changes)  # once more, as late as can be
            for change in changes:
                self._swap(change)
            self._sync(changes)
        except OSError as error:
            if is_machine_trouble(error):
                raise _no_room(error) from error
            raise Faulted("bad_edit", "unwritable", f"{change.path} cannot be written: {error.strerror}") from None

    def _roll_back(self, journal: Journalled, versions: _Versions, aside: str | None) -> list[Change]:
        for change in journal.changes:
            if self._has_direct_folder(change):
                with suppress(OSError):
                    self._staged(change).unlink()
        left, failure = [], None
        # New files go first, since one may stand where the folder of an old file was.
        for change in sorted(journal.changes, key=lambda change: change.before is not None):
            try:
                if not self._put_back(change, versions, aside):
                    left.append(change)
            except (FileExistsError, NotADirectoryError):  # a file has the name of one of its folders
                left.append(change)
            except OSError as error:
                failure = StorageError(
                    f"cannot write {change.path} ({error.strerror}), so it was not put back and may hold an unverified "
                    "change. The reply is kept. Mend the cause, and haltline resume will finish the rollback"
                )
        self._sync([change for change in journal.changes if change not in left])
        if failure:
            raise failure
        self.prune(journal.folders)
        return left

    def _put_back(self, change: Change, versions: _Versions, aside: str | None) -> bool:
        target, now = self.root / change.path, self._files.digest(change.path)
        if now == change.before:
            has_new_mode = change.new_mode is not None and self._files.mode(change.path) == change.new_mode
            if has_new_mode and change.mode is not None:
                target.chmod(change.mode)
            return True
        if not self._has_direct_folder(change):
            return False
        if now != change.after:
            if not aside:
                return change.before is None and target.is_dir()  # the file could not be made, as a folder has its name
            if os.path.lexists(target):
                moved = self.root / aside / change.path
                moved.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(target, moved)
            if change.before is None:
                return True
        self._stage(change.inverse(), versions, change.mode or self._files.mode(change.path))
        self._swap(change.inverse())
        return True

    def _has_direct_folder(self, change: Change) -> bool:
        folder = change.path.rpartition("/")[0]
        return not folder or self._files.is_direct(folder)

    def _staged(self, change: Change) -> Path:
        return self.root / staged_path(change.path)

    def _stage(self, change: Change, versions: _Versions, mode: int | None) -> None:
        if change.after is None:
            return
        target, staged, data = self.root / change.path, self._staged(change), versions(change.after)
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.unlink(missing_ok=True)
        old = target.stat() if target.exists() else None
        with staged.open("xb") as stream:
            if old:
                with suppress(OSError):
                    os.chown(staged, old.st_uid, old.st_gid)
            if mode is not None:
                staged.chmod(mode)
            stream.write(data)
            stream.flush()
            sync(stream.fileno())

    def _swap(self, change: Change) -> None:
        """Caches such as Python's and mypy's know a file by its size and its whole second, so no pair is used twice."""
        target, staged = self.root / change.path, self._staged(change)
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
        for compiled in bytecode_of(target):
            with suppress(OSError):
                compiled.unlink()

    def _sync(self, changes: Sequence[Change]) -> None:
        for folder in {(self.root / change.path).parent for change in changes}:
            with suppress(OSError):  # not every system can sync a folder
                handle = os.open(folder, os.O_RDONLY)
                try:
                    sync(handle)
                finally:
                    os.close(handle)


def sync(handle: int) -> None:
    """On macOS, fsync leaves the data in the drive's own cache, and F_FULLFSYNC is what empties that."""
    os.fsync(handle)
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(handle, full_sync)


def rescue_folder(unit_id: str) -> str:
    """Each call gives a new name, and makes no folder."""
    return f"{HOME}/rescued/{time.strftime('%Y%m%d-%H%M%S')}-{digest(f'{unit_id} {time.time()}'.encode())[:6]}"


def listed(changes: Sequence[Change]) -> str:
    return some([change.path for change in changes])


def _stamp(file: Path) -> tuple[int, int]:
    found = file.stat()
    return found.st_size, int(found.st_mtime)


def _no_room(error: OSError) -> StorageError:
    return StorageError(
        f"cannot write {error.filename or 'a file'} ({error.strerror}). The reply is kept. "
        "Free what ran out or mend the permissions, then: haltline resume"
    )
