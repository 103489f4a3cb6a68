"""Of the tools that a request offers, only those that the agent runs itself stay.

The provider's own are billed apart, and reach beyond the sandbox. Whatever refers to one goes with it, since a provider
refuses half of a pair. A request that has none of them is left as it is.
"""

from collections.abc import Iterator

from haltline.subagents.coding.refusals import objects, unaccountable
from haltline.subagents.providers.base import Json

_AGENTS_OWN = (None, "function", "custom", "namespace", "local_shell", "apply_patch")
_AGENTS_OWN_VERSIONED = ("bash_", "text_editor_", "memory_")


def keep_own_tools(body: Json, conversation: list[Json]) -> list[Json]:
    """The tools that stay are returned, wherever they stand.

    The Responses API also takes tools in the conversation, and Responses Lite has all of them there.
    """
    kept: list[Json] = []
    removed: list[Json] = []
    for holder in _holders([body, *conversation]):
        removed += [tool for tool in holder["tools"] if not _is_agents_own(tool)]
        holder["tools"] = [tool for tool in holder["tools"] if _is_agents_own(tool)]
        kept += [tool for tool in holder["tools"] if tool.get("type") != "namespace"]
    for tool in removed:
        # A request with no other tool is there to use this one, and without it the model would make up a result.
        if not kept or _is_chosen(tool, body.get("tool_choice")):
            raise unaccountable(f"needs the provider's own tool {str(tool['type'])[:60]!r}")
        _forget(tool, kept, body.get("tool_choice"))
    return kept


def _holders(places: list[Json]) -> Iterator[Json]:
    """Each object with a list of tools is found. A namespace is a tool that holds others."""
    for place in places:
        if "tools" in place:
            tools = objects(place["tools"], "tools")
            yield place
            yield from _holders([tool for tool in tools if tool.get("type") == "namespace"])


def _is_agents_own(tool: Json) -> bool:
    kind = tool.get("type")
    if kind == "tool_search":
        return tool.get("execution") == "client"
    if kind == "shell":
        return tool.get("environment") in (None, {"type": "local"})
    return kind in _AGENTS_OWN or str(kind).startswith(_AGENTS_OWN_VERSIONED)


def _is_chosen(tool: Json, choice: object) -> bool:
    if not isinstance(choice, dict):
        return False
    return choice.get("type") == tool["type"] or ("name" in tool and choice.get("name") == tool["name"])


def _forget(removed: Json, kept: list[Json], choice: object) -> None:
    kind = str(removed["type"])
    for tool in kept:
        if kind.startswith("tool_search"):  # nothing would load it now
            tool.pop("defer_loading", None)
        if kind.startswith(("code_execution", "programmatic_tool_calling")):  # the model calls it directly now
            tool.pop("allowed_callers", None)
    if isinstance(choice, dict) and "tools" in choice:
        choice["tools"] = [tool for tool in objects(choice["tools"], "tools") if not _is_chosen(removed, tool)]
        if not choice["tools"]:
            raise unaccountable(f"needs the provider's own tool {kind[:60]!r}")
