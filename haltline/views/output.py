"""Where a command's words go: standard streams that may be closed or full, and files that are written whole."""

import errno
import io
import os
import secrets
import select
import shutil
import sys
from pathlib import Path
from typing import Any, TextIO


class Forgiving(io.FileIO):
    """A standard stream that never raises. After its first failure, which it keeps, it drops what it is given."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        while not self.failure:
            try:
                return os.write(self.fileno(), data)
            except BlockingIOError:
                select.select([], [self], [])
            except OSError as error:
                self.failure = error
        return len(data)


def guard_streams() -> Forgiving:
    """Make it so that printing can never end a command. Returns what lies under standard output."""
    for number in range(3):
        try:
            os.fstat(number)
        except OSError:  # it was closed, and the next file to be opened would take its place
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    out, err = Forgiving(1, "w", closefd=False), Forgiving(2, "w", closefd=False)
    sys.stdin = sys.stdin or io.StringIO()
    sys.stdout = _as_text(out, sys.stdout, by_line=out.isatty())
    sys.stderr = _as_text(err, sys.stderr, by_line=True)
    return out


def save(file: Path, data: bytes) -> None:
    """If this fails, the old file is as it was."""
    is_stream = file.absolute().parent in (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
    if is_stream or (file.exists() and not file.is_file()):
        file.write_bytes(data)
        return
    target = Path(os.path.realpath(file))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    try:
        _replace(target, data)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
            raise
        target.write_bytes(data)  # its folder is closed to us, or it is a mount of its own, so there is no other way


def _replace(target: Path, data: bytes) -> None:
    staged = target.with_name(f".{secrets.token_hex(8)}.haltline-output")
    try:
        with staged.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, staged)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)


def _as_text(raw: Forgiving, earlier: TextIO | None, *, by_line: bool) -> TextIO:
    encoding = earlier.encoding if earlier else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors="backslashreplace", line_buffering=by_line)
