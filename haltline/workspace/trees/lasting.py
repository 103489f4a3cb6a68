"""An agent's copy lasts for its whole attempt. A note in its folder lets the work outlive a haltline that is killed."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from haltline.protocol.events import Change
from haltline.workspace.trees.copies import Copy, Overlay, PlainCopy, Start
from haltline.workspace.trees.tree import remove

KIND = "agent"


class Note(msgspec.Struct):
    plan: str
    unit_id: str
    first_attempt: int  # an attempt with a lower number is not the one that works here
    allowed: tuple[str, ...]
    seen: dict[str, str]
    start: tuple[Change, ...]
    env_file: str | None
    is_overlay: bool
    how_it_began: Start
    protected: tuple[str, ...] = ()

    def copy(self, root: Path, folder: Path) -> Copy:
        return (Overlay if self.is_overlay else PlainCopy)(root, folder, self.how_it_began)


def write_note(folder: Path, note: Note) -> None:
    (folder / "note").write_bytes(msgspec.msgpack.encode(note))


def read_note(folder: Path) -> Note | None:
    """A copy that was never whole, or is partly removed, has no note."""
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
    """The lock is a descriptor, which the reaper holds until the agent is gone. A copy in use gives None."""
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
