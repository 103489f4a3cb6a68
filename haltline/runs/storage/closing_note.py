"""The note says how the last writer left the ledger's files. While it is true, they need not be checked again.

A writer removes the note once it has opened the ledger, so there is none while it runs or after it has crashed.
"""

import os
import sqlite3
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from haltline.runs.storage.names import LEDGER, LOG, MARK, NOTE


class Verdict(Enum):
    NO_NOTE = auto()
    AS_LEFT = auto()
    TOUCHED = auto()


def verdict(home: Path) -> Verdict:
    note = _read(home / NOTE)
    if note is None:
        return Verdict.NO_NOTE
    if note == _describe(home):
        return Verdict.AS_LEFT
    return Verdict.TOUCHED if _read(home / NOTE) == note else Verdict.NO_NOTE  # a writer may have just begun


def leave(home: Path) -> None:
    """The writer has closed its connection by now, and still holds the lock."""
    with suppress(OSError):  # without a note, the next writer checks everything
        # File times move in ticks of some milliseconds. Set back, they show a write within this very tick too.
        for name in (LEDGER, MARK):
            found = (home / name).stat()
            os.utime(home / name, ns=(found.st_atime_ns, found.st_mtime_ns - 1))
        _write(home, _describe(home))


def spoil(home: Path) -> None:
    """A spoiled note is never true, so nobody takes the files on trust until a writer has found them sound."""
    with suppress(OSError):
        _write(home, b"")


def remove(home: Path) -> None:
    (home / NOTE).unlink(missing_ok=True)


def close_reader(db: sqlite3.Connection, home: Path) -> None:
    """The last reader to close moves the writer's log into the ledger, and so has to keep the note true."""
    note = None
    with suppress(OSError):
        if _describe_log(home) and verdict(home) is Verdict.AS_LEFT:
            note = _read(home / NOTE)
    db.close()
    with suppress(OSError):
        if note and not _describe_log(home) and _read(home / NOTE) == note:
            _write(home, _describe(home))


def _describe(home: Path) -> bytes:
    lines = [_describe_log(home)]
    for name in (LEDGER, MARK):
        with suppress(FileNotFoundError):
            found = (home / name).stat()
            lines.append(f"{name} {found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}\n")
    return "".join(["left in good order\n", *lines]).encode()


def _describe_log(home: Path) -> str:
    """Any reader makes an empty log, and one that runs as root changes the log's ctime, so neither counts."""
    try:
        found = (home / LOG).stat()
    except FileNotFoundError:
        return ""
    return f"{LOG} {found.st_ino} {found.st_size} {found.st_mtime_ns}\n" if found.st_size else ""


def _read(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:  # another user's, which vouches for nothing
        return b""


def _write(home: Path, note: bytes) -> None:
    draft = home / f"{NOTE}.new"
    draft.write_bytes(note)
    draft.replace(home / NOTE)
