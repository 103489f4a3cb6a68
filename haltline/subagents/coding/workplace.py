"""A coding agent runs in a workplace. The planner provides it, since only the planner knows the workspace."""

import socket
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from haltline.protocol.messages import Conversation, Request

# The relay holds each request to the brief's timeout, and a request may wait long for its turn. So an agent's own
# client must never be the one that gives up. This is near the most that a JavaScript timer can hold.
PATIENCE_MS = 2_000_000_000


class Start(Struct, frozen=True):
    """Every adapter makes its Launch from these facts."""

    request: Request
    base_url: str  # the relay's
    token: str
    home: Path  # the scratch home
    prompt: Path  # a file in it
    takes_newest: bool  # the service takes the agent's newest fields and betas
    earlier: Conversation | None = None  # that its model goes on with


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
        """The agent runs in its copy, to its end. No process is left when this returns, even if it was cancelled.

        `launch` is given a socket that listens on the agent's own 127.0.0.1, and says what to start. `needs` are paths
        that the agent must be able to read. An agent that cannot be started raises Faulted.
        """

    def output(self) -> str:
        """The output is the end of what the agent has printed so far, on either stream."""

    async def save(self) -> None:
        """The change so far is put on record."""
