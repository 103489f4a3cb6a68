"""An MCP server is kept for the length of a command, and started again if it dies."""

import asyncio
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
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
from haltline.subagents import blame
from haltline.subagents.http_policy import client_settings
from haltline.subagents.tools import content
from haltline.subagents.tools import results as tool_results
from haltline.system.deadline import deadline

_GOODBYE = 5.0  # seconds that a server has to end a session
_DENIED = (401, 403)
_REASON_BYTES = 2000


@dataclass(frozen=True)
class _NotStarted:
    message: str
    is_denied: bool


class Connection:
    def __init__(self, name: str, server: Server, environ: Mapping[str, str], root: str) -> None:
        self._name, self._server, self._environ, self._root = name, server, environ, root
        self._ready: asyncio.Future[mcp.ClientSession | _NotStarted] | None = None
        self._stop = asyncio.Event()
        self._session_tasks: list[asyncio.Task[None]] = []
        self._listed: list[types.Tool] = []
        self._trouble: OSError | None = None  # on this machine, met by the present session

    async def tools(self) -> list[Tool]:
        session = await self._session()
        if isinstance(session, _NotStarted):
            raise Faulted("tool_error", "permission" if session.is_denied else "server_start", session.message)
        return [_tool(self._name, listed) for listed in self._listed]

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """The call goes through the session, because the client above it can send a call again by itself."""
        session = await self._session()
        if isinstance(session, _NotStarted):
            if session.is_denied:
                return tool_results.denied(session.message)
            return tool_results.failure([], {"errorCategory": "transient", "description": session.message})
        stop = self._stop
        try:
            async with deadline(self._server.timeout):
                result = await session.call_tool(name, arguments)
        except (TimeoutError, mcp.RequestTimeoutError):
            return tool_results.unanswered(f"no answer within {self._server.timeout:g} s")
        except mcp.MCPError as error:
            if denial := self._denial(error):
                return tool_results.denied(denial)
            if error.code == types.INVALID_PARAMS:
                return tool_results.invalid(tool_results.with_data([error.message], error.data))
            if error.code != types.CONNECTION_CLOSED and not self._is_lost(error):
                return tool_results.failure([error.message], error.data)
            stop.set()
            self._raise_machine_trouble(error)
            return tool_results.unanswered(f'server "{self._name}" went away ({error.message})')
        except Exception as error:  # only the SDK ran, on what the server sent
            stop.set()
            self._raise_machine_trouble(error)
            return tool_results.unanswered(f'server "{self._name}" gave no usable answer ({_innermost(error)})')
        assert isinstance(result, types.CallToolResult)
        return await asyncio.to_thread(content.tool_result, result)

    async def close(self) -> None:
        self._stop.set()
        if self._ready and not self._ready.done():
            self._session_tasks[-1].cancel()
        await asyncio.gather(*self._session_tasks, return_exceptions=True)

    def _note_machine_trouble(self, error: Exception) -> None:
        self._trouble = blame.machine_trouble_in(error) or self._trouble

    def _raise_machine_trouble(self, error: Exception) -> None:
        """Trouble on this machine is no failure of the server's, so it stops the run and halts no unit."""
        self._note_machine_trouble(error)
        if self._trouble:
            raise self._trouble

    def _denial(self, error: BaseException) -> str | None:
        if not (self._server.url and isinstance(error, mcp.MCPError) and error.code in _DENIED):
            return None
        advice = "if it needs a token, name the variable in its key_env"
        if self._server.key_env:
            advice = f"check the token in {self._server.key_env}, and what it may do"
        return f'server "{self._name}" denied access ({error.message}); {advice}'

    def _is_lost(self, error: mcp.MCPError) -> bool:
        """Over HTTP, the SDK reports a gateway's failure as if the server had sent an internal error."""
        synthetic = self._server.url is not None and error.code == types.INTERNAL_ERROR and error.data is None
        return synthetic or isinstance(error, mcp.ConnectionClosedError | mcp.SessionNotFoundError)

    async def _session(self) -> mcp.ClientSession | _NotStarted:
        if self._ready is None or self._stop.is_set():
            self._ready, self._stop = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._trouble = None
            self._session_tasks.append(asyncio.create_task(self._hold_session(self._ready, self._stop)))
        return await asyncio.shield(self._ready)

    async def _hold_session(self, ready: asyncio.Future[mcp.ClientSession | _NotStarted], stop: asyncio.Event) -> None:
        """The SDK's contexts must be entered and left by one task, which outlives any one unit."""
        try:
            with tempfile.TemporaryFile("w+", errors="replace") as log:
                async with AsyncExitStack() as stack:
                    transport = await self._transport(stack, log)
                    client = mcp.Client(transport, cache=None, validate_tool_results=False)
                    await self._talk(client, log, ready, stop)
        except Exception as error:  # haltline's own, or this machine's
            if not ready.done():
                ready.set_exception(error)
        finally:
            stop.set()

    async def _talk(
        self,
        client: mcp.Client,
        log: IO[str],
        ready: asyncio.Future[mcp.ClientSession | _NotStarted],
        stop: asyncio.Event,
    ) -> None:
        """Only the SDK runs in here, so that whatever it raises can be laid at the server's door."""
        try:
            async with AsyncExitStack() as stack:
                async with deadline(self._server.start_timeout):
                    await stack.enter_async_context(client)
                    self._listed = await _list_tools(client.session)
                ready.set_result(client.session)
                await stop.wait()
        except Exception as error:
            self._raise_machine_trouble(error)
            if not ready.done():
                ready.set_result(self._why_not_started(error, log))

    def _why_not_started(self, error: Exception, log: IO[str]) -> _NotStarted:
        if denial := self._denial(_first_of(error)):
            return _NotStarted(denial, is_denied=True)
        why = _innermost(error) or f"no answer within {self._server.start_timeout:g} s"
        message = f'server "{self._name}" did not start: {why}'
        log.seek(0)
        lines = [line.strip() for line in log.readlines(2**20) if line.strip()]
        if lines:
            message += f"; it said: {lines[-1]}"
        return _NotStarted(message, is_denied=False)

    async def _transport(self, stack: AsyncExitStack, log: IO[str]) -> Any:
        server = self._server
        if server.command:
            env = {name: self._environ[name] for name in server.env if name in self._environ}
            start = mcp.StdioServerParameters(
                command=server.command[0], args=server.command[1:], env=env, cwd=self._root
            )
            return mcp.stdio_client(start, errlog=log)  # type: ignore[arg-type]
        headers = {"Authorization": f"Bearer {self._environ[server.key_env]}"} if server.key_env else {}
        url = server.url or ""
        http = _Http(self._note_machine_trouble, headers=headers, **client_settings(url))
        await stack.enter_async_context(http)
        return streamable_http_client(url, http_client=http, max_sse_event_size=4 * REPLY_BYTES)


class _Http(httpx2.AsyncClient):
    """This client tells `on_error` why a request failed, since the SDK passes on only that it did."""

    def __init__(self, on_error: Callable[[Exception], None], **settings: Any) -> None:
        super().__init__(**settings)
        self._on_error = on_error

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            # Every other request is made under the deadline of a call or of the start.
            async with deadline(_GOODBYE if request.method == "DELETE" else None):
                response = await super().send(request, **options)
                if request.method == "POST" and response.status_code in _DENIED:
                    return await _as_rpc_error(response)
                return response
        except Exception as error:
            self._on_error(error)
            raise


async def _as_rpc_error(response: httpx2.Response) -> httpx2.Response:
    """The SDK hides an HTTP status, but hands a JSON-RPC error to the very call that met it."""
    message = f"HTTP {response.status_code}"
    body = b""
    with suppress(httpx2.HTTPError):  # the status stands, even if the body breaks off
        async for piece in response.aiter_bytes():
            body += piece
            if len(body) > _REASON_BYTES:
                break
        else:  # only a whole body is quoted: a cut could leave half of a token, which redaction would not know
            if reason := " ".join(body.decode(errors="replace").split()):
                message += f": {reason}"
    await response.aclose()
    error = {"jsonrpc": "2.0", "id": None, "error": {"code": response.status_code, "message": message}}
    return httpx2.Response(response.status_code, json=error, request=response.request)


async def _list_tools(session: mcp.ClientSession) -> list[types.Tool]:
    tools, params = [], None
    while True:
        page = await session.list_tools(params=params)
        tools += page.tools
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


def _first_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _innermost(error: BaseException) -> str:
    return str(_first_of(error)).partition("\n")[0]
