"""The relay turns a request back for one of two reasons: it cannot be read, or its cost has no bound."""

from typing import Any

from haltline.protocol.faults import Faulted
from haltline.subagents.providers.base import Json


class Malformed(Exception):
    """The agent's request is not one of this API's."""


def objects(value: Any, name: str) -> list[Json]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise Malformed(f'"{name}" must be a list of objects')
    return value


def unaccountable(what: str) -> Faulted:
    message = f"the agent's request {what}. Its cost cannot be known beforehand, so it was not sent"
    return Faulted("agent_failed", "unaccountable", message)
