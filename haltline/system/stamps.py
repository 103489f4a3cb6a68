"""A stamp tells whether a file or a folder has changed, without reading it.

A file system's clock moves in ticks, and a second write within one tick leaves the times as they were. So whoever
reads a file may rely on its stamp later only if that stamp had settled before the reading began.
"""

import os
import stat
from pathlib import Path
from typing import NamedTuple

_SECOND = 10**9  # all times are in nanoseconds
_TICK = _SECOND // 20
_COARSE_TICK = 2 * _SECOND  # of the file systems that keep whole seconds only, such as FAT


class Stamp(NamedTuple):
    """One of these fields changes whenever a file is written, replaced or given another mode."""

    mode: int
    size: int
    inode: int
    modified: int
    changed: int

    @classmethod
    def of(cls, found: os.stat_result) -> "Stamp":
        return cls(found.st_mode, found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)

    @property
    def is_a_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    def had_settled(self, moment: int) -> bool:
        """A stamp has settled once any further write would alter it. `moment` comes from `time.time_ns`."""
        tick = _TICK if self.changed % _SECOND else _COARSE_TICK
        # A program can set `modified` to a time in the future, and a write now would alter that too.
        return moment - self.changed > tick and abs(moment - self.modified) > tick


def stamp_at(place: Path) -> Stamp | None:
    """A link gives its own stamp, and not its target's."""
    try:
        return Stamp.of(place.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None
