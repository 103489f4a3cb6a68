"""A command is run so that all that it starts ends with it, with its time limit, or with haltline."""

import asyncio
import errno
import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from haltline.protocol import excerpts
from haltline.protocol.errors import StorageError, raise_if_machine_trouble
from haltline.system import process
from haltline.system.deadline import deadline
from haltline.system.waiting import in_a_thread, to_the_end

NOT_STARTED = 126  # the exit code of a command that the system refuses, as in a shell
_HEAD, _ERRORS, _TAIL = 8_000, 4_000, 24_000
_SEARCHED = 2**20  # bytes after the head, in which errors are looked for
_REAPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")))

# Standard input is the lifeline, a socket whose other end only haltline has. When haltline shuts it, or dies in any
# way, the read returns and the process group is killed. The trap answers as reaper.py does if the shell cannot fork.
_GUARD = f"""
exec 3<&0 </dev/null
trap 'echo error {errno.EAGAIN} >&3' EXIT
( (read -r _ <&3; kill -9 0) >/dev/null 2>&1 & ) || exit
trap - EXIT
exec "$@" 3<&-
"""


async def run(
    argv: Sequence[str],
    root: Path,
    env: Mapping[str, str],
    timeout: float | None,
    *,
    end_daemons: bool = False,
    output: "Output | None" = None,
    stdout: Callable[[bytes], None] | None = None,
    pass_fds: Sequence[int] = (),
    name: str = "verify",
) -> tuple[int | None, str]:
    """The result is the exit code, or None after the time limit, with the start and the end of all output.

    The program's process group is always ended. With `end_daemons`, so are the processes that left it, and all are gone
    when this returns or raises. Trouble on this machine is raised, and is never given as an exit code.

    `output` can be read while the program runs. With `stdout`, that is given the standard output, and `output` only the
    errors. The program inherits `pass_fds`, which must be above 3.
    """
    guarded = ["/bin/sh", "-c", _GUARD, "sh", *argv]
    if end_daemons:
        guarded = [*_REAPER, *guarded]
    output, is_late = output or Output(), False
    lifeline, far_end = socket.socketpair()
    try:
        with lifeline, far_end, ExitStack() as pipes:
            errors = pipes.enter_context(_pipe_into(output.add))
            printed = pipes.enter_context(_pipe_into(stdout)) if stdout else errors
            child = process.start(
                guarded, root, env, stdin=far_end.fileno(), stdout=printed, stderr=errors, pass_fds=pass_fds
            )
            running = _exit_code(child, lifeline)
            try:
                async with deadline(timeout):
                    await asyncio.wait([running])
            except TimeoutError:
                is_late = not running.done()
            finally:
                lifeline.shutdown(socket.SHUT_WR)
                code = await to_the_end(running)
            word, number = _answer(lifeline)
    except (OSError, ValueError) as error:
        raise_if_machine_trouble(error)
        return NOT_STARTED, f"the command could not be started: {error}"
    if word == "exit":
        return number, output.text()
    if is_late:
        return None, output.text()
    if end_daemons:
        said = output.text().strip().rpartition("\n")[2] or f"exit code {code}"
        raise StorageError(f"the process that watches {name} ended early ({said}). To go on: haltline resume")
    return code, output.text()


def _exit_code(child: process.Child, lifeline: socket.socket) -> "asyncio.Future[int]":
    try:
        return in_a_thread(child.wait)
    except RuntimeError as error:  # the machine has no thread to give
        lifeline.shutdown(socket.SHUT_WR)
        child.wait()
        raise OSError(errno.EAGAIN, str(error)) from error


def _answer(lifeline: socket.socket) -> tuple[str, int]:
    """The first line that came back is read as reaper.py describes it. An error that it reports is raised."""
    try:
        line = lifeline.recv(256, socket.MSG_DONTWAIT).decode().partition("\n")[0]
    except BlockingIOError:
        line = ""
    word, _, digits = line.partition(" ")
    number = int(digits or 0)
    if word == "error":
        raise OSError(number, os.strerror(number))
    return word, number


@contextmanager
def _pipe_into(take: Callable[[bytes], None]) -> Iterator[int]:
    loop = asyncio.get_running_loop()
    out, into = os.pipe()

    def drain() -> None:
        with suppress(BlockingIOError):
            for _ in range(16):  # a pipe's worth, so that endless output cannot hold up the run
                take(os.read(out, 65536))

    try:
        os.set_blocking(out, False)
        loop.add_reader(out, drain)
        yield into
        drain()
    finally:
        loop.remove_reader(out)
        os.close(out)
        os.close(into)


class Output:
    """Only so many bytes of the start and of the end are kept, with the lines between them that name an error."""

    def __init__(self, head: int = _HEAD, tail: int = _TAIL) -> None:
        self._head, self._tail = head, tail
        self._kept, self._size = bytearray(), 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        self._size += len(chunk)
        del self._kept[self._head + _SEARCHED : -self._tail]

    def text(self) -> str:
        left_out = self._size - self._head - self._tail
        if left_out <= 0:
            return self._kept.decode(errors="replace")
        parts = self._kept[: self._head], self._kept[self._head : -self._tail], self._kept[-self._tail :]
        head, middle, tail = (part.decode(errors="replace") for part in parts)
        errors = excerpts.errors_between(head + middle + tail, len(head), len(head) + len(middle), _ERRORS)
        return f"{head}\n... {left_out:,} bytes left out{errors} ...\n{tail}"
