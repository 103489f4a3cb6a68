"""The tools of a plan's MCP servers are offered under names that every provider accepts."""

import re
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from msgspec import structs

from haltline.protocol.config import Server
from haltline.protocol.digest import digest
from haltline.protocol.errors import nearest
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import ToolId
from haltline.protocol.messages import Tool, ToolResult

if TYPE_CHECKING:
    from haltline.subagents.tools.mcp_server import Connection


class Toolbox:
    """Servers start on first use, and end with `stack`."""

    def __init__(self, servers: Mapping[str, Server], environ: Mapping[str, str], root: str, stack: AsyncExitStack):
        self._servers, self._environ, self._root, self._stack = servers, environ, root, stack
        self._connections: dict[str, Connection] = {}

    async def offer(self, wanted: Sequence[str], builtin: Sequence[Tool] = ()) -> list[Tool]:
        """A server that does not start, or lacks a tool, raises Faulted."""
        offered: dict[str, Tool] = {}
        for entry in wanted:
            server, name = ToolId.parse(entry)
            listed = await self._connection(server).tools()
            chosen = [tool for tool in listed if name in ("*", tool.name)]
            if not chosen:
                names = [tool.name for tool in listed]
                hint = nearest(name, names) or f"it has: {', '.join(names[:20]) or 'none'}"
                raise Faulted("tool_error", "unknown_tool", f'server "{server}" has no tool "{name}"; {hint}')
            offered |= {tool.label: structs.replace(tool, name=wire_name(server, tool.name)) for tool in chosen}
        return [*builtin, *offered.values()]

    async def call(self, tool: Tool, arguments: dict[str, Any]) -> ToolResult:
        server, name = ToolId.parse(tool.label)
        return await self._connection(server).call(name, arguments)

    def _connection(self, name: str) -> "Connection":
        if name not in self._connections:
            from haltline.subagents.tools.mcp_server import Connection

            self._connections[name] = Connection(name, self._servers[name], self._environ, self._root)
            self._stack.push_async_callback(self._connections[name].close)
        return self._connections[name]


def wire_name(server: str, tool: str) -> str:
    """The name differs for each pair, and is the same in every run, since stored turns hold it."""
    name = f"{server}__{tool}"
    if re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII) and "__" not in f"{server}_":
        return name
    unique = digest(str(ToolId(server, tool)).encode())[:8]
    readable = re.sub(r"[^A-Za-z0-9-]+", "_", tool)[-54:]
    return f"t{unique}-{readable}"
