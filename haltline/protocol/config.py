"""Subagents get a plan's settings in this plain form."""

from typing import Literal, NamedTuple

from msgspec import Struct

Api = Literal["anthropic", "openai", "openai-responses"]
Platform = Literal["bedrock", "vertex"]
AgentName = Literal["claude", "codex"]


class Price(Struct, frozen=True):
    """Prices are in dollars per million tokens."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class Provider(Struct, frozen=True):
    name: str
    api: Api
    base_url: str | None = None  # None with `base_url_env`, and for `local`, whose server gets a port as it starts
    key_env: str | None = None
    concurrency: int | None = None
    requests_per_minute: float | None = None
    prices: dict[str, Price] = {}
    task_queue: str | None = None
    local: bool = False
    dialect: str | None = None  # a row of the table of dialects
    base_url_env: str | None = None
    headers: dict[str, str] = {}
    header_envs: dict[str, str] = {}  # the variable that holds each of these headers
    key_command: str | None = None
    platform: Platform | None = None
    region: str | None = None
    project: str | None = None
    aws_profile: str | None = None

    @property
    def credential_variables(self) -> list[str]:
        return [name for name in (self.key_env, *self.header_envs.values()) if name]


class Retry(Struct, frozen=True):
    attempts: int
    base_delay: float
    max_delay: float
    gateway: bool


class Server(Struct, frozen=True):
    """The server speaks MCP."""

    command: list[str] | None
    url: str | None
    env: list[str]
    key_env: str | None
    timeout: float
    start_timeout: float


class Destination(NamedTuple):
    host: str  # it may start with "*."
    port: int | None  # None stands for the ports of HTTP and HTTPS

    @property
    def is_local(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")

    def covers(self, host: str, port: int) -> bool:
        host = host.lower().removesuffix(".")
        is_named = host.endswith(self.host[1:]) if self.host.startswith("*.") else host == self.host
        return is_named and port in ((self.port,) if self.port else (80, 443))


class Sandbox(Struct, frozen=True):
    """A confined command is given these things beyond the default. None in its place means that it is not confined."""

    env: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    destinations: tuple[Destination, ...] = ()
    has_whole_network: bool = False

    @property
    def reaches_outside(self) -> bool:
        return self.has_whole_network or bool(self.destinations)


class Agent(Struct, frozen=True):
    name: AgentName | None
    command: list[str] | None

    @property
    def label(self) -> str:
        return self.name or "command"


class Temporal(Struct, frozen=True):
    address: str | None
    namespace: str | None
    task_queue: str
