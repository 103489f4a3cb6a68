"""A route is the way by which a decision reached haltline. It is a record, and keeps nobody out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from msgspec import Struct

Way = Literal["terminal", "script", "page", "file", "agent"]

# Each program sets its variable for the commands that it runs. Variables that a person's own shell may have, such as
# those of an editor's terminal or an agent's settings, are left out on purpose.
_AGENT_MARKS = {
    "CLAUDECODE": "Claude Code",
    "CODEX_THREAD_ID": "Codex",
    "CODEX_CI": "Codex",
    "CODEX_SANDBOX": "Codex",
    "CURSOR_AGENT": "Cursor",
    "GEMINI_CLI": "Gemini CLI",
    "CLINE_ACTIVE": "Cline",
    "AUGMENT_AGENT": "Augment",
    "ANTIGRAVITY_AGENT": "Antigravity",
    "OPENCODE": "OpenCode",
    "PI_CODING_AGENT": "Pi",
}
_ANY_AGENT = "AI_AGENT"  # Its value is the agent's name.
_NAME_CHARS = 60

_WORDS: dict[Way, str] = {
    "terminal": "at a terminal",
    "script": "from a script",
    "page": "on the page",
    "file": "in a file",
}

_way: ContextVar[Way] = ContextVar("way", default="script")


class Route(Struct, frozen=True):
    """`agent` names the coding agent in whose shell the command ran, also if that served a page or read a file."""

    way: Way
    agent: str | None = None


@contextmanager
def deciding_by(way: Way) -> Iterator[None]:
    """Decisions that are made inside, or in a task that is started inside, are recorded as having come this way."""
    token = _way.set(way)
    try:
        yield
    finally:
        _way.reset(token)


def route_in(environ: Mapping[str, str]) -> Route:
    way, agent = _way.get(), _agent_in(environ)
    return Route("agent" if agent and way in ("terminal", "script") else way, agent)


def _agent_in(environ: Mapping[str, str]) -> str | None:
    for variable, name in _AGENT_MARKS.items():
        if environ.get(variable):
            return name
    given = "".join(filter(str.isprintable, environ.get(_ANY_AGENT, "")))
    return given.strip()[:_NAME_CHARS] or None


def who(by: str, route: Route | None) -> str:
    """The words follow "by", as in "by ada on the page". A record from before release 2.0 has no route."""
    if route is None:
        return by
    if route.way == "agent":
        return f"{by} from the shell of {route.agent}"
    words = f"{by} {_WORDS[route.way]}"
    if route.agent:
        words += f" ({'served' if route.way == 'page' else 'read'} from the shell of {route.agent})"
    return words
