"""These messages pass between the planner and a subagent. They are plain data, which can travel to a worker."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from haltline.protocol import limits
from haltline.protocol.config import Agent, Api, Retry
from haltline.protocol.faults import Fault
from haltline.protocol.reply.schemas import tools as tool_schemas


class Usage(Struct, frozen=True, gc=False):
    """Tokens count as reported. Cache reads and writes are part of the input, and reasoning is part of the output."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_write_1h_tokens: int | None = None  # those of the writes that last an hour


def total_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """A count that nobody reported stays None."""
    reported = [usage for usage in usages if usage]
    columns = ([n for usage in reported if (n := getattr(usage, name)) is not None] for name in Usage.__struct_fields__)
    return Usage(*(sum(column) if column else None for column in columns)) if reported else None


class Tool(Struct, frozen=True):
    name: str  # as the model sees it
    label: str  # as the plan names it
    description: str
    schema: dict[str, Any]  # as its server gave it. Arguments are judged against this one
    read_only: bool = False
    idempotent: bool = False

    @property
    def offered_schema(self) -> dict[str, Any]:
        return tool_schemas.offered(self.schema)


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: Any


class Turn(Struct, frozen=True):
    """A Turn is a reply that calls tools. `native` is the provider's own form, with signatures, for one `origin`."""

    text: str
    calls: list[Call]
    origin: str
    native: Any
    prefix: str = ""  # a digest of all that came before it, which its signatures may cover


class Media(Struct, frozen=True):
    name: str
    media_type: str
    data: bytes
    pages: int = 0  # of a PDF
    characters: int = 0  # of a PDF's own text, which providers read beside each page's picture
    width: int = 0  # of an image, in pixels
    height: int = 0
    shared: bool = False  # the same for every unit of a brief, so worth caching

    @property
    def is_pdf(self) -> bool:
        return self.media_type == "application/pdf"


class Source(Struct, frozen=True):
    """A Source is a text in which a quote may stand: a file, one page of it, or a field of the item."""

    name: str
    text: str
    page: int | None = None
    first_line: int | None = None  # of a plain text file; it is above 1 for a later piece
    running_lines: tuple[str, ...] = ()  # of a page: its number, header and footer, which a quote may pass over


class ToolResult(Struct, frozen=True):
    """A person decides whether the model hears of a result that is `escalated`."""

    ok: bool
    output: str
    category: str | None = None
    escalated: bool = False
    media: tuple[Media, ...] = ()


class Round(Struct):
    """A Round is one step of a conversation: a turn and the results of its calls so far, or the planner's words."""

    turn: Turn | None = None
    results: dict[int, ToolResult] = {}
    note: str = ""


class Contract(Struct, frozen=True):
    schema: str | None = None  # of `result`, as JSON text
    files: bool = False
    review: bool = False
    unwrap: tuple[str, ...] = ()

    @property
    def has_fields(self) -> bool:
        """A coding agent may end with any text, unless it is asked for a result or a verdict."""
        return self.schema is not None or self.review


class Prompt(Struct, frozen=True, omit_defaults=True):
    system: str
    examples: list[tuple[str, str]]
    shared: str  # the same for every unit of a brief, so worth caching
    own: str
    media: tuple[Media, ...] = ()

    @property
    def text(self) -> str:
        """A shared part that ends in white space runs on into the rest, as the opening of a task does."""
        gap = "\n\n" if self.own and self.shared[-1:].strip() else ""
        return f"{self.shared}{gap}{self.own}"


class Forwarded(Struct, frozen=True):
    """A coding agent made this request, which has since been held to the brief's model and limit."""

    body: dict[str, Any]
    headers: dict[str, str] = {}  # those that the provider must see, and never a credential
    query: str = ""
    media: tuple[Media, ...] = ()  # the PDFs and images in the body, for the gate to measure
    media_bytes: int = 0  # of the body, that these take
    may_be_cut: bool = False  # the agent asked for only a few tokens
    may_be_empty: bool = False  # it has its final answer already
    is_main: bool = False  # as in Sent

    @property
    def is_streamed(self) -> bool:
        return bool(self.body.get("stream"))


class Request(Struct, frozen=True):
    """A Request is one try. It names its provider, and holds neither an address nor a credential."""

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
    dialect: str | None = None
    forwarded: Forwarded | None = None  # sent in place of the prompt, the tools and the rounds
    cache_key: str | None = None  # one for all requests that begin alike. None if no later one will

    @property
    def origin(self) -> str:
        """The request can carry the native turns of this origin alone."""
        return f"{self.api} {self.provider}/{self.model}"

    @property
    def all_media(self) -> list[Media]:
        results = [result for each in self.rounds for result in each.results.values()]
        return [*self.prompt.media, *(media for result in results for media in result.media)]


class Exchange(Struct, frozen=True):
    """A try ends in a valid reply, a turn of tool calls, or a fault with its redacted sample."""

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
    trace: str | None = None  # the redacted traceback of an internal_error
    has_new_key: bool = False  # the key was refused, and key_command has given another
    body: bytes | None = None  # the provider's answer to a forwarded request, once it has passed
    text: str | None = None  # the model's words in that answer
    final: str | None = None  # the valid reply in it, if it is the agent's structured output


class Conversation(Struct, frozen=True):
    """A coding agent goes on from its latest request, what followed that, and a note."""

    body: dict[str, Any]
    last: Round | None = None  # a good reply to that request, with a result for each of its calls
    note: str = ""


class Assignment(Struct, frozen=True):
    request: Request
    retry: Retry
    max_turns: int
    tools: tuple[str, ...] = ()
    builtin_tools: tuple[Tool, ...] = ()
    earlier: Conversation | None = None
    agent: Agent | None = None
    max_repeats: int = limits.REPEATS


class Report(Struct, frozen=True):
    fault: Fault | None = None
    paused: bool = False
    reply: str | None = None  # a coding agent's. Any other reply is on record already, with its request
    output: str | None = None  # the end of what a coding agent printed
