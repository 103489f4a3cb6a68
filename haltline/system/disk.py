"""A write outlasts a power cut only once it has been synced."""

import fcntl
import os
from contextlib import suppress


def sync(handle: int) -> None:
    """On macOS, fsync leaves the data in the drive's own cache, and F_FULLFSYNC is what empties that."""
    os.fsync(handle)
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(handle, full_sync)
