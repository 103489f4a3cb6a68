"""An agent's copy of the workspace: an overlay where bubblewrap can mount one, and otherwise a plain copy elsewhere.

Its folder holds a note from which the change can be read again, so the work outlives a haltline that is killed.
"""

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from haltline.planner.workspace.copies.layers import Layers, Version, remove
from haltline.planner.workspace.copies.private import lay
from haltline.protocol.errors import is_machine_trouble
from haltline.protocol.events import Change
from haltline.runs.storage.ledger import HOME

KIND = "agent"
Stamp = tuple[int, int, int, int]

# The user's own settings are out of reach, and git commits nothing without a name.
_GIT_SETTINGS = "[user]\nname = agent\nemail = agent@haltline.invalid\n[safe]\ndirectory = *\n[gc]\nauto = 0\n"


class Note(msgspec.Struct):
    plan: str
    unit_id: str
    first_attempt: int  # an attempt with a lower number is not the one that works here
    allowed: tuple[str, ...]
    seen: dict[str, str]
    start: tuple[Change, ...]
    env_file: str | None
    is_overlay: bool
    made_at: int = msgspec.field(default_factory=time.time_ns)
    copied: dict[bytes, Stamp] = {}  # what a plain copy began with


class AgentCopy:
    def __init__(self, root: Path, folder: Path, note: Note) -> None:
        self.root, self.folder, self.note = root, folder, note
        self.layers = Layers(root, folder)
        self.files = self.layers.top  # all of a plain copy, and what was written to an overlay
        self.home, self.temporary, self.empty_file = folder / "home", folder / "tmp", folder / "empty"
        self.originals = folder / "originals"

    @property
    def withheld(self) -> list[Path]:
        """Where the ledger and the env_file really are."""
        return [Path(os.path.realpath(self.root / name)) for name in (HOME, self.note.env_file) if name]

    def make(self, start: Mapping[str, Version]) -> None:
        for folder in (self.home, self.temporary, self.originals):
            folder.mkdir()
        self.empty_file.touch()
        (self.home / ".gitconfig").write_text(_GIT_SETTINGS, encoding="utf-8")
        places = [self.root / HOME, *self.withheld, *self._names_of_env_file()]
        left_out = {place.relative_to(self.root).as_posix() for place in places if self.root in place.parents}
        if self.note.is_overlay:
            gone = {path: Version(None, None) for path in left_out if os.path.lexists(self.root / path)}
            lay(self.layers, {**start, **gone})
        else:
            if not (self.root / ".git").is_dir() or (self.root / ".git").is_symlink():
                left_out.add(".git")  # it would lead git to the real repository
            self._copy_folder("", left_out)
            self._write(start)
        (self.folder / "note").write_bytes(msgspec.msgpack.encode(self.note))

    def _names_of_env_file(self) -> list[Path]:
        """The plan's name for it, which may be a link, and its hard links in the workspace."""
        if not self.note.env_file:
            return []
        hidden = self.root / self.note.env_file
        names = [Path(os.path.realpath(hidden.parent), hidden.name)]
        if not hidden.is_file() or hidden.stat().st_nlink == 1:
            return names
        wanted = hidden.stat()
        for folder, _, files in os.walk(self.root):
            for place in (Path(folder, name) for name in files):
                with suppress(FileNotFoundError, PermissionError):
                    if os.path.samestat(place.lstat(), wanted):
                        names.append(place)
        return names

    def _copy_folder(self, folder: str, left_out: set[str]) -> None:
        (self.files / folder).mkdir()
        for real in (self.root / folder).iterdir():
            path = folder + real.name
            if path in left_out or real == self.folder:
                continue
            try:
                mode = real.lstat().st_mode
                if stat.S_ISDIR(mode):
                    self._copy_folder(f"{path}/", left_out)
                elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                    shutil.copy2(real, self.files / path, follow_symlinks=False)
                    self.note.copied[os.fsencode(path)] = stamp_of((self.files / path).lstat())
            except OSError as error:  # what cannot be read, or has just gone, is left out
                if is_machine_trouble(error):
                    raise

    def _write(self, versions: Mapping[str, Version]) -> None:
        for path in versions:
            if (self.files / path).is_file():
                (self.files / path).unlink()
        for path, version in versions.items():
            if version.data is None:
                continue
            file = self.files / path
            if file.is_dir():
                remove(file)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(version.data)
            if version.mode is not None:
                file.chmod(version.mode)


def stamp_of(found: os.stat_result) -> Stamp:
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def read_note(folder: Path) -> Note | None:
    """None if the copy was never whole, or is partly removed."""
    try:
        return msgspec.msgpack.decode((folder / "note").read_bytes(), type=Note)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def discard(folder: Path) -> None:
    """The note goes first, so that what a crash leaves of the rest is not taken for the agent's work."""
    with suppress(OSError):
        (folder / "note").unlink()
    remove(folder)


def take_lock(folder: Path, patience: float = 0) -> int | None:
    """A descriptor, or None if the copy is in use. The process that ends an agent holds it until the agent is gone."""
    lock, give_up_at = os.open(folder, os.O_RDONLY), time.monotonic() + patience
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= give_up_at:
                os.close(lock)
                return None
            time.sleep(0.01)
        else:
            return lock
