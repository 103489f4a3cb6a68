"""Every child process starts here, except the MCP servers and the person's editor.

Unless it is to have the terminal, a child gets a session of its own. It then outlasts the first Ctrl-C, as the run
does. `watched.py` builds on this for commands that may start processes of their own.
"""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

Child = subprocess.Popen[bytes]
_Stream = int | IO[bytes] | None


class Answer(NamedTuple):
    exit_code: int
    output: bytes
    complaint: str  # its standard error


def start(
    argv: Sequence[str],
    cwd: Path | str | None = None,
    env: Mapping[str, str] | None = None,
    *,
    stdin: _Stream = subprocess.PIPE,
    stdout: _Stream = subprocess.PIPE,
    stderr: _Stream = subprocess.DEVNULL,
    pass_fds: Sequence[int] = (),
) -> Child:
    """The child is spoken to through pipes, and the caller must `end` it."""
    return subprocess.Popen(
        argv, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=pass_fds, start_new_session=True
    )


def end(child: Child) -> None:
    with suppress(BrokenPipeError), child:  # leaving it closes its pipes, which may hold unread input, and waits for it
        child.kill()


def call(
    argv: Sequence[str], cwd: Path | None = None, env: Mapping[str, str] | None = None, given: bytes = b""
) -> Answer:
    """The program must be a quick one, since it has no time limit. One that cannot be started raises OSError."""
    child = start(argv, cwd, env, stderr=subprocess.PIPE)
    try:
        output, complaint = child.communicate(given)
    finally:
        end(child)
    return Answer(child.returncode, output, complaint.decode(errors="replace").strip())


def in_the_terminal(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> int:
    """The program shares this one's screen and its Ctrl-C. Its exit code is returned."""
    with subprocess.Popen(argv, cwd=cwd, env=env) as child:
        return child.wait()
