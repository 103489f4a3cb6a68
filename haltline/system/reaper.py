"""This program runs a command, and then ends every process that the command started.

A process can leave its group and its session, but not its ancestry: Linux gives orphans to the nearest ancestor that
asked for them, and this program asks. It signals only the command's group and its own children, before it has collected
them, so an id cannot have passed to another process.

Other systems give orphans to their first process. There this program ends what is still in the command's session, and
all that descends from it, so only a daemon that has left the session and lost its parent lives on.

Standard input is a socket to haltline. Its end means "stop now". The answer on it is "exit CODE" if the command ended
by itself, "stopped" if it did not, or "error ERRNO" if it could not be started. This file runs with no site-packages.
"""

import ctypes
import os
import select
import signal
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def main(argv: list[str]) -> str:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    command = _start(argv)
    try:
        while (code := _collect(command)) is None:
            if 0 in select.select([0, woken], [], [])[0]:
                if sys.platform != "linux":
                    _end_session(command)
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(command, signal.SIGKILL)
                return "stopped"
            os.read(woken, 4096)
        return f"exit {code}"
    finally:
        os.close(woken)  # so that there is a descriptor with which to list processes
        signal.set_wakeup_fd(-1)
        if sys.platform == "linux":
            while _end_children():
                pass
        else:
            _end_session(command)


def _start(argv: list[str]) -> int:
    if child := os.fork():
        return child
    try:
        os.setsid()  # so that a `kill 0` in the command does not reach this process
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
            signal.signal(number, signal.SIG_DFL)
        os.execv(argv[0], argv)
    except OSError as error:
        _answer(f"error {error.errno}")
    finally:
        os._exit(126)


def _collect(command: int) -> int | None:
    """Every child that has ended is collected. If the command is among them, its exit code is returned."""
    while True:
        child, status = os.waitpid(-1, os.WNOHANG)
        if child == command:
            return os.waitstatus_to_exitcode(status)
        if not child:
            return None


def _end_children() -> bool:
    """A child that is ended leaves its own children to this process, so True means that there may be more."""
    found = False
    for name in os.listdir("/proc"):  # noqa: PTH208 (importing pathlib would slow down every verify)
        if not name.isdigit():
            continue
        with suppress(ChildProcessError, PermissionError):  # not a child, or one that has become another user's
            has_ended, _ = os.waitpid(int(name), os.WNOHANG)
            if not has_ended:
                os.kill(int(name), signal.SIGKILL)
                os.waitpid(int(name), 0)
            found = True
    return found


def _end_session(session: int) -> None:
    with os.popen("/bin/ps -A -o pid= -o ppid=") as listing:
        parents = {int(process): int(parent) for process, parent in map(str.split, listing)}
    doomed = set()
    for process in parents:
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(process) == session:
                doomed.add(process)
    while children := {process for process, parent in parents.items() if parent in doomed} - doomed:
        doomed |= children
    for process in doomed:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process, signal.SIGKILL)


def _answer(text: str) -> None:
    with suppress(OSError):  # haltline may be gone
        os.write(0, f"{text}\n".encode())


if __name__ == "__main__":
    try:
        _answer(main(sys.argv[1:]))
    except OSError as failure:
        _answer(f"error {failure.errno}")
    os._exit(0)
