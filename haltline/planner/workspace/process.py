"""Run one program in a process group of its own, which ends with it, with its time limit, or with haltline."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

_HEAD, _TAIL = 8_000, 24_000

# Standard input is a pipe that only haltline can write. When haltline dies, however it dies, the read returns.
_GUARD = 'exec 3<&0 </dev/null; ( (read -r _ <&3; kill -9 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'


async def run(argv: Sequence[str], root: Path, env: Mapping[str, str], timeout: float) -> tuple[int | None, str]:
    """The exit code (None after the time limit), and the start and end of all output."""
    loop, output = asyncio.get_running_loop(), _Output()
    with ExitStack() as stack:
        (lifeline, held), (out, into) = os.pipe(), os.pipe()
        stack.callback(os.close, held)
        stack.callback(os.close, out)
        try:
            child = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _GUARD, "sh", *argv),
                stdin=lifeline,
                stdout=into,
                stderr=into,
                cwd=root,
                env=env,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            return 126, f"the command could not be started: {error}"
        finally:
            os.close(lifeline)
            os.close(into)
        os.set_blocking(out, False)

        def drain() -> None:
            with suppress(BlockingIOError):
                for _ in range(16):  # a pipe's worth, so that endless output cannot hold up the run
                    if not (chunk := os.read(out, 65536)):
                        loop.remove_reader(out)
                        break
                    output.add(chunk)

        loop.add_reader(out, drain)
        stack.callback(loop.remove_reader, out)
        code = None
        try:
            with suppress(TimeoutError):
                code = await asyncio.wait_for(child.wait(), timeout)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            await child.wait()
        drain()
    return code, output.text()


class _Output:
    def __init__(self) -> None:
        self._kept, self._dropped = bytearray(), 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if (excess := len(self._kept) - _HEAD - _TAIL) > 0:
            del self._kept[_HEAD : _HEAD + excess]
            self._dropped += excess

    def text(self) -> str:
        gap = f"\n... {self._dropped:,} bytes left out ...\n".encode() if self._dropped else b""
        return (self._kept[:_HEAD] + gap + self._kept[_HEAD:]).decode(errors="replace")
