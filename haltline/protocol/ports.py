"""The planner gives a subagent a Gate, and sends its requests through a Sender."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping
from typing import Protocol

from msgspec import Struct

from haltline.protocol.messages import Call, Exchange, Request, ToolResult


class Paused(Exception):
    """The Gate raises this when nothing more may leave."""


class Deferred(Exception):
    """The Gate raises this when a request has left, and its answer is to be collected later."""


class NoRoom(Exception):
    """The Gate raises this when a request that is to be deferred must wait for others. Nothing of it is on record."""


OnProgress = Callable[[int], None]  # told how many characters of a reply have arrived


class Sender(Protocol):
    async def prepare(self, provider: str, model: str) -> None:
        """Whatever must come before a first request is done outside its deadline. It may raise Faulted."""

    def vet(self, request: Request) -> None:
        """A request that cannot go this way raises Faulted."""

    async def send(self, request: Request, request_key: str, on_progress: OnProgress) -> Exchange: ...


class GivenBack(Struct, frozen=True):
    """The request was certainly not run, and not billed."""

    may_go_again: bool = False  # in this command, and not only in the next


Collected = Exchange | GivenBack  # a request that was lost has an Exchange with a fault

# A batch and the workers each have a function like this, for requests that outlive the process that sent them. It waits
# for these requests, and gives the outcome of each once, by its key. What it gives together is recorded together.
# It sends nothing again, and if it ends or raises early, the rest are still held.
Collect = Callable[[Collection[str]], AsyncGenerator[Mapping[str, Collected]]]


class Gate(Protocol):
    """All that a subagent does to the world passes here, and is on record first."""

    async def request(self, request: Request) -> Exchange: ...

    async def call(
        self, place: tuple[int, int], label: str, call: Call, run: Callable[[], Awaitable[ToolResult]] | None
    ) -> ToolResult:
        """`place` is the round and the index. Without `run`, the tool is one of the planner's own."""

    def settle(self, place: tuple[int, int], label: str, call: Call, outcome: ToolResult) -> None:
        """The subagent has reached this outcome without a try."""

    async def wait(self, seconds: float, reason: str) -> None: ...

    def announce(self, place: tuple[int, int], label: str, call: Call) -> None:
        """A coding agent is about to make this call by itself. `settle` records how it ended."""

    def close(self) -> None:
        """Requests that still wait raise Paused. Those that are out are still answered."""

    async def paused(self) -> None:
        """It returns once the run is interrupted by Ctrl-C, or must stop for trouble with this machine."""
