"""What passes between the planner and a subagent."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, Protocol

from msgspec import Struct

from haltline.protocol.faults import Fault

Api = Literal["anthropic", "openai", "openai-responses"]


class Usage(Struct, frozen=True, gc=False):
    """Tokens, as reported. Cache reads and writes are part of the input, and reasoning is part of the output."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


def total_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """The sum of what was reported. A count that nobody reported stays None."""
    reported = [usage for usage in usages if usage]
    columns = ([n for usage in reported if (n := getattr(usage, name)) is not None] for name in Usage.__struct_fields__)
    return Usage(*(sum(column) if column else None for column in columns)) if reported else None


class Price(Struct, frozen=True):
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class Provider(Struct, frozen=True):
    name: str
    api: Api
    base_url: str | None = None  # None for `local`, whose server gets its port when it starts
    key_env: str | None = None
    concurrency: int | None = None
    requests_per_minute: float | None = None
    prices: dict[str, Price] = {}
    task_queue: str | None = None
    local: bool = False


class Retry(Struct, frozen=True):
    attempts: int
    base_delay: float
    max_delay: float
    gateway: bool


class Server(Struct, frozen=True):
    """An MCP server."""

    command: list[str] | None
    url: str | None
    env: list[str]
    key_env: str | None
    timeout: float
    start_timeout: float


class Temporal(Struct, frozen=True):
    address: str | None
    namespace: str | None
    task_queue: str


class Tool(Struct, frozen=True):
    name: str  # as the model sees it
    label: str  # as the plan names it
    description: str
    schema: dict[str, Any]
    read_only: bool = False
    idempotent: bool = False


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: Any


class Turn(Struct, frozen=True):
    """A reply that calls tools. `native` is the provider's own form, signatures included, for the same `origin`."""

    text: str
    calls: list[Call]
    origin: str
    native: Any


class Outcome(Struct, frozen=True):
    """How a tool call ended. With `escalated`, a person decides whether the model hears of it."""

    ok: bool
    output: str
    category: str | None = None
    escalated: bool = False


class Round(Struct):
    """One step of a conversation: a turn and the outcomes of its calls so far, or words from the planner."""

    turn: Turn | None = None
    outcomes: dict[int, Outcome] = {}
    note: str = ""


class Contract(Struct, frozen=True):
    """What a reply must be."""

    schema: str | None = None  # of `result`, as JSON text
    files: bool = False
    review: bool = False
    unwrap: tuple[str, ...] = ()


class Prompt(Struct, frozen=True):
    system: str
    examples: list[tuple[str, str]]
    shared: str  # the same for every unit of a brief, so worth caching
    own: str


class Request(Struct, frozen=True):
    """One try. It names its provider, and holds neither an address nor a credential."""

    provider: str
    api: Api
    model: str
    prompt: Prompt
    contract: Contract
    max_tokens: int
    timeout: float
    params: dict[str, Any] = {}
    constraint: dict[str, Any] | None = None  # the schema, when the provider is to enforce it
    tools: list[Tool] = []
    rounds: list[Round] = []

    @property
    def origin(self) -> str:
        """Whose native turns this request can carry."""
        return f"{self.api} {self.provider}/{self.model}"


class Exchange(Struct, frozen=True):
    """The end of one try: a valid reply, a turn of tool calls, or a fault with its redacted sample."""

    status: int | None = None
    request_id: str | None = None
    finish_reason: str | None = None
    usage: Usage | None = None
    billed: bool = True  # False only when it is certain that no model ran
    reply: str | None = None
    turn: Turn | None = None
    fault: Fault | None = None
    sample: str | None = None
    mark: int | None = None
    thought: bool = False
    retry_after: float | None = None


class Assignment(Struct, frozen=True):
    request: Request
    retry: Retry
    max_turns: int
    tools: tuple[str, ...] = ()
    builtin_tools: tuple[Tool, ...] = ()


class Report(Struct, frozen=True):
    """The end of one attempt: its reply is on record, or it has a fault, or it was paused."""

    fault: Fault | None = None
    paused: bool = False


class Paused(Exception):
    """Raised by the Gate when nothing more may leave."""


Heard = Callable[[int], None]  # told how many characters of a reply have arrived


class Sender(Protocol):
    async def prepare(self, provider: str, model: str) -> None:
        """Do what must come before a first request, outside its deadline. Raises Faulted."""

    def vet(self, request: Request) -> None:
        """Raises Faulted for a request that cannot go this way."""

    async def send(self, request: Request, ticket: str, heard: Heard) -> Exchange: ...


class Gate(Protocol):
    """All that a subagent does to the world passes here, and is on record first."""

    async def request(self, request: Request) -> Exchange: ...

    async def call(
        self, place: tuple[int, int], label: str, call: Call, run: Callable[[], Awaitable[Outcome]] | None
    ) -> Outcome:
        """Make one try of the call at this (round, index). Without `run`, it is one of the planner's own tools."""

    def settle(self, place: tuple[int, int], label: str, call: Call, outcome: Outcome) -> None:
        """Record an outcome that the subagent reached without a try."""

    async def wait(self, seconds: float, reason: str) -> None: ...
