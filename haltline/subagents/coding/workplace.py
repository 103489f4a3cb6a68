"""Where a coding agent runs. The planner provides it, since only the planner knows the workspace."""

import socket
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct


class Launch(Struct, frozen=True):
    argv: list[str]
    env: dict[str, str]  # laid over the workplace's own, which holds no credential
    stdin: Path | None = None  # a file in the scratch home


class Ended(Struct, frozen=True):
    exit_code: int
    stdout: str


class Workplace(Protocol):
    home: Path  # a scratch folder, which the agent sees at the same path and has as its HOME

    async def run(self, launch: Callable[[socket.socket], Awaitable[Launch]], needs: Sequence[Path] = ()) -> Ended:
        """Run the agent in its copy, to its end. However this returns, also when cancelled, no process is left.

        `launch` is given a socket that listens on the agent's own 127.0.0.1, and says what to start. `needs` are
        paths that the agent must be able to read. Raises Faulted if it cannot be started.
        """

    def output(self) -> str:
        """The end of what the agent has printed so far, on either stream."""

    async def save(self) -> None:
        """Put the change so far on record."""
