"""Output goes to standard streams that may be closed or full, or to files that are written whole."""

import errno
import io
import os
import secrets
import select
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TextIO

import msgspec

from haltline.protocol.errors import Refused, StorageError, is_machine_trouble

_IN_MEMORY = 2 * 2**20  # bytes of output, past which it waits in a temporary file


class Forgiving(io.FileIO):
    """This standard stream never raises. It keeps its first failure, and drops whatever it is given after that."""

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
    """Printing can never end a command after this. The stream that is returned lies under standard output."""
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


def is_output_abandoned() -> bool:
    """Standard output has failed, or is a pipe whose reader has left. A command that would go on for long asks this."""
    raw = getattr(sys.stdout.buffer, "raw", None)
    if not isinstance(raw, Forgiving):
        return False
    watcher = select.poll()
    watcher.register(raw, 0)
    return bool(raw.failure) or any(events & (select.POLLERR | select.POLLHUP) for _, events in watcher.poll(0))


def spool() -> IO[bytes]:
    """A spool holds output that is not to be given out until all of it is made."""
    return SpooledTemporaryFile(_IN_MEMORY)


@contextmanager
def set_aside(rows: Iterable[dict[str, Any]]) -> Iterator[Iterator[dict[str, Any]]]:
    """All rows are read and then given again, for a format that must know its columns first."""
    with spool() as kept:
        for row in rows:
            kept.write(msgspec.json.encode(row) + b"\n")
        kept.seek(0)
        yield map(msgspec.json.decode, kept)


@contextmanager
def saving(file: Path | None, *, is_text: bool = True) -> Iterator[IO[bytes]]:
    """The stream leads to the file, or to standard output. A file is replaced only once the new one is whole."""
    if file is None and is_text:
        yield sys.stdout.buffer
        return
    try:
        with spool() as data:
            yield data
            if file is None:
                _copy(data, sys.stdout.buffer, is_text=False)
            else:
                _save(file, data, is_text=is_text)
    except OSError as error:
        kind = StorageError if is_machine_trouble(error) else Refused
        raise kind(f"cannot write {file or 'the output'}: {error.strerror}") from None


def _save(file: Path, data: IO[bytes], *, is_text: bool) -> None:
    is_stream = file.absolute().parent in (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
    if is_stream or (file.exists() and not file.is_file()):
        with file.open("wb") as stream:
            _copy(data, stream, is_text=is_text)
        return
    target = Path(os.path.realpath(file))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    try:
        _replace(target, data)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
            raise
        with target.open("wb") as stream:  # its folder is closed to us, or it is a mount, so there is no other way
            _copy(data, stream)


def _replace(target: Path, data: IO[bytes]) -> None:
    staged = target.with_name(f".{secrets.token_hex(8)}.haltline-output")
    try:
        with staged.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, staged)
            _copy(data, stream)
            stream.flush()
            os.fsync(stream.fileno())
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)


def _copy(data: IO[bytes], stream: IO[bytes], *, is_text: bool = True) -> None:
    if not is_text and stream.isatty():
        raise Refused("this format is not text, so it is not written to a terminal. Name a file with --output")
    data.seek(0)
    shutil.copyfileobj(data, stream)


def _as_text(raw: Forgiving, earlier: TextIO | None, *, by_line: bool) -> TextIO:
    encoding = earlier.encoding if earlier else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors="backslashreplace", line_buffering=by_line)
