"""One MCP server, kept for the length of a command and started again if it dies."""

import asyncio
import json
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import IO, Any

import httpx2
import mcp
from mcp import types
from mcp.client.streamable_http import streamable_http_client

from haltline.protocol.config import Server
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import ToolId
from haltline.protocol.limits import REPLY_BYTES
from haltline.protocol.messages import Tool, ToolResult
from haltline.subagents.tools import results as tool_results


class Connection:
    def __init__(self, name: str, server: Server, environ: Mapping[str, str], root: str) -> None:
        self._name, self._server, self._environ, self._root = name, server, environ, root
        self._ready: asyncio.Future[mcp.ClientSession | str] | None = None
        self._stop = asyncio.Event()
        self._session_tasks: list[asyncio.Task[None]] = []
        self._tools: list[Tool] = []

    async def tools(self) -> list[Tool]:
        session = await self._session()
        if isinstance(session, str):
            raise Faulted("tool_error", "server_start", session)
        return self._tools

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Through the session, because the client above it can send a call again by itself."""
        session = await self._session()
        if isinstance(session, str):
            return tool_results.failure("", [{"errorCategory": "transient", "description": session}])
        stop = self._stop
        try:
            async with asyncio.timeout(self._server.timeout):
                result = await session.call_tool(name, arguments)
        except (TimeoutError, mcp.RequestTimeoutError):
            return tool_results.unanswered(f"no answer within {self._server.timeout:g} s")
        except mcp.MCPError as error:
            if error.code == types.INVALID_PARAMS:
                return tool_results.invalid(error.message)
            if error.code != types.CONNECTION_CLOSED and not self._is_lost(error):
                return tool_results.failure(error.message, [error.data])
            stop.set()
            return tool_results.unanswered(f'server "{self._name}" went away ({error.message})')
        except Exception as error:
            stop.set()
            return tool_results.unanswered(f'server "{self._name}" gave no usable answer ({_innermost(error)})')
        assert isinstance(result, types.CallToolResult)
        return _tool_result(result)

    async def close(self) -> None:
        self._stop.set()
        if self._ready and not self._ready.done():
            self._session_tasks[-1].cancel()
        await asyncio.gather(*self._session_tasks, return_exceptions=True)

    def _is_lost(self, error: mcp.MCPError) -> bool:
        """Over HTTP, the SDK reports a gateway's failure as if the server had sent an internal error."""
        synthetic = self._server.url is not None and error.code == types.INTERNAL_ERROR and error.data is None
        return synthetic or isinstance(error, mcp.ConnectionClosedError | mcp.SessionNotFoundError)

    async def _session(self) -> mcp.ClientSession | str:
        """The live session, or why there is none."""
        if self._ready is None or self._stop.is_set():
            self._ready, self._stop = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._session_tasks.append(asyncio.create_task(self._hold_session(self._ready, self._stop)))
        return await asyncio.shield(self._ready)

    async def _hold_session(self, ready: asyncio.Future[mcp.ClientSession | str], stop: asyncio.Event) -> None:
        """The SDK's contexts must be entered and left by one task, which outlives any one unit."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with AsyncExitStack() as stack:
                    async with asyncio.timeout(self._server.start_timeout):
                        transport = await self._transport(stack, log)
                        client = mcp.Client(transport, cache=None, validate_tool_results=False)
                        await stack.enter_async_context(client)
                        self._tools = await self._list_tools(client.session)
                    ready.set_result(client.session)
                    await stop.wait()
            except Exception as error:
                if not ready.done():
                    ready.set_result(self._why_not_started(error, log))
            finally:
                stop.set()

    def _why_not_started(self, error: Exception, log: IO[str]) -> str:
        why = _innermost(error) or f"no answer within {self._server.start_timeout:g} s"
        message = f'server "{self._name}" did not start: {why}'
        log.seek(0)
        lines = [line.strip() for line in log.readlines(2**20) if line.strip()]
        if lines:
            message += f"; it said: {lines[-1]}"
        return message

    async def _transport(self, stack: AsyncExitStack, log: IO[str]) -> Any:
        server = self._server
        if server.command:
            env = {name: self._environ[name] for name in server.env if name in self._environ}
            start = mcp.StdioServerParameters(
                command=server.command[0], args=server.command[1:], env=env, cwd=self._root
            )
            return mcp.stdio_client(start, errlog=log)  # type: ignore[arg-type]
        headers = {"Authorization": f"Bearer {self._environ[server.key_env]}"} if server.key_env else {}
        http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=server.timeout + 5))
        return streamable_http_client(server.url or "", http_client=http, max_sse_event_size=4 * REPLY_BYTES)

    async def _list_tools(self, session: mcp.ClientSession) -> list[Tool]:
        tools, params = [], None
        while True:
            page = await session.list_tools(params=params)
            tools += [_tool(self._name, listed) for listed in page.tools]
            if not page.next_cursor:
                return tools
            params = types.PaginatedRequestParams(cursor=page.next_cursor)


def _tool(server: str, listed: types.Tool) -> Tool:
    hints = listed.annotations or types.ToolAnnotations()
    return Tool(
        name=listed.name,
        label=str(ToolId(server, listed.name)),
        description=listed.description or "",
        schema=listed.input_schema,
        read_only=bool(hints.read_only_hint),
        idempotent=bool(hints.idempotent_hint),
    )


def _tool_result(result: types.CallToolResult) -> ToolResult:
    text = "\n".join(map(_text, result.content))
    if not result.content and result.structured_content is not None:
        text = json.dumps(result.structured_content, ensure_ascii=False)
    if result.is_error:
        return tool_results.failure(text, [result.structured_content, result.meta])
    return tool_results.success(text)


def _text(block: Any) -> str:
    inner = getattr(block, "resource", block)
    if isinstance(text := getattr(inner, "text", None), str):
        return text
    about = ", ".join(str(part) for part in (getattr(inner, "mime_type", None), getattr(inner, "uri", None)) if part)
    return f"[left out: {block.type} content ({about}); only text is passed on]"


def _innermost(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).partition("\n")[0]
