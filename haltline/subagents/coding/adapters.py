"""Each coding agent has an adapter that starts it. Each prints its last message on its standard output."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from haltline.protocol.config import Agent, AgentName, Api
from haltline.protocol.errors import Mistake, lacking_extra
from haltline.protocol.faults import Faulted
from haltline.subagents.coding import claude, codex
from haltline.subagents.coding.workplace import Launch, Start


class _Adapter(NamedTuple):
    api: Api
    package: str
    program: str  # inside the package. One on PATH is never used, since it could be any version
    launch: Callable[[Path, Start], Launch]


_ADAPTERS: dict[AgentName, _Adapter] = {
    "claude": _Adapter("anthropic", "claude_agent_sdk", "_bundled/claude", claude.launch),
    "codex": _Adapter("openai-responses", "codex_cli_bin", "bin/codex", codex.launch),
}


def api_of(name: AgentName) -> Api:
    return _ADAPTERS[name].api


def mistake(agent: Agent, api: Api) -> tuple[str, str] | None:
    """An agent that cannot work here with a provider of this API gives a message and a hint."""
    if agent.name is None:
        return None
    spoken = _ADAPTERS[agent.name].api
    if api != spoken:
        message = f'agent "{agent.name}" speaks only the {spoken} API, and the provider of this model speaks {api}'
        return message, f"use a provider with api: {spoken}, or another agent"
    if program(agent.name) is None:
        return _lacking(agent.name)
    return None


def _lacking(name: AgentName) -> Mistake:
    return lacking_extra(name, f'agent "{name}"')


def program(name: AgentName) -> Path | None:
    adapter = _ADAPTERS[name]
    folder = package_folder(adapter.package)
    if folder is None or not (folder / adapter.program).is_file():
        return None
    return folder / adapter.program


def needs(agent: Agent) -> list[Path]:
    """The agent must be able to read its own package, wherever that is installed."""
    if agent.name and (folder := package_folder(_ADAPTERS[agent.name].package)):
        return [folder]
    return []


def launch(agent: Agent, start: Start) -> Launch:
    if agent.name is None:
        assert agent.command
        env = {
            "HALTLINE_BASE_URL": start.base_url,
            "HALTLINE_API_KEY": start.token,
            "HALTLINE_MODEL": start.request.model,
            "HALTLINE_PROMPT": str(start.prompt),
        }
        return Launch(agent.command, env)
    found = program(agent.name)
    if found is None:
        raise Faulted("agent_failed", "not_started", ". ".join(_lacking(agent.name)))
    return _ADAPTERS[agent.name].launch(found, start)


def package_folder(name: str) -> Path | None:
    """The package is found without being imported."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).resolve().parent
