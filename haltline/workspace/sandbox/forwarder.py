"""The forwarder is a confined command's only way out. It connects only to the places that the sandbox names.

A named port is passed through as it is. Hosts are reached through an HTTP proxy, which looks no name up before it has
found it on the list. It does not look inside a connection.
"""

import asyncio
import base64
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import unquote, urlsplit, urlunsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from haltline.protocol.config import Destination

_Reader = asyncio.StreamReader
_Writer = asyncio.StreamWriter
_MOST_REFUSED = 20
_CONNECT_WITHIN = 30  # seconds


class Forwarder:
    def __init__(self, destinations: Sequence[Destination], environ: Mapping[str, str]) -> None:
        self.refused: list[Destination] = []
        self._destinations = destinations
        self._proxy = environ.get("https_proxy") or environ.get("HTTPS_PROXY")  # the user's own way out, if any
        self._no_proxy = {"no": environ.get("no_proxy") or environ.get("NO_PROXY") or ""}
        self._servers: list[asyncio.Server] = []
        self._connections: set[asyncio.Task[None]] = set()

    async def pass_through(self, listening: socket.socket, place: Destination) -> None:
        await self._serve(listening, partial(self._pass_through, place))

    async def serve_as_proxy(self, listening: socket.socket) -> None:
        await self._serve(listening, self._proxy_request)

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _serve(self, listening: socket.socket, handle: Callable[[_Reader, _Writer], Awaitable[None]]) -> None:
        async def handled(reader: _Reader, writer: _Writer) -> None:
            with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
                await handle(reader, writer)

        def on_connection(reader: _Reader, writer: _Writer) -> None:
            connection = asyncio.create_task(handled(reader, writer))
            self._connections.add(connection)
            connection.add_done_callback(self._connections.discard)
            connection.add_done_callback(lambda _: writer.close())

        self._servers.append(await asyncio.start_server(on_connection, sock=listening))

    async def _pass_through(self, place: Destination, reader: _Reader, writer: _Writer) -> None:
        assert place.port
        await _join(reader, writer, *await _connect(place.host, place.port))

    async def _proxy_request(self, reader: _Reader, writer: _Writer) -> None:
        first_line, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        method, target, version = first_line.split(" ")
        is_tunnel = method == "CONNECT"
        address = urlsplit(f"//{target}" if is_tunnel else target)
        host, port = address.hostname or "", address.port or 80
        if not (_is_a_name(host) and any(each.covers(host, port) for each in self._destinations)):
            place = Destination(host, None if port in (80, 443) else port)
            if _is_a_name(host) and place not in self.refused and len(self.refused) < _MOST_REFUSED:
                self.refused.append(place)
            writer.write(_answer("403 Forbidden", "haltline's sandbox does not let this command reach that host"))
            return
        try:
            far_reader, far_writer = await self._reach(host, port)
        except (OSError, EOFError) as error:
            writer.write(_answer("502 Bad Gateway", f"{host} cannot be reached: {error}"))
            return
        if is_tunnel:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:  # the connection ends with this request, or the client would use it for another host too
            path = urlunsplit(("", "", address.path or "/", address.query, ""))
            kept = [line for line in headers if not line.lower().startswith(("proxy-", "connection:"))]
            lines = [f"{method} {path} {version}", *kept, "Connection: close", "", ""]
            far_writer.write("\r\n".join(lines).encode("latin-1"))
        await _join(reader, writer, far_reader, far_writer)

    async def _reach(self, host: str, port: int) -> tuple[_Reader, _Writer]:
        if not self._proxy or proxy_bypass_environment(host, self._no_proxy):
            return await _connect(host, port)
        proxy = urlsplit(self._proxy if "://" in self._proxy else f"http://{self._proxy}")
        lines = [f"CONNECT {host}:{port} HTTP/1.1", f"Host: {host}:{port}"]
        if proxy.username:
            login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
            lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
        reader, writer = await _connect(proxy.hostname or "", proxy.port or 80)
        try:
            writer.write("\r\n".join([*lines, "", ""]).encode())
            status = (await reader.readuntil(b"\r\n\r\n")).split(b" ")[1:2]
            if status != [b"200"]:
                raise OSError("the proxy in HTTPS_PROXY refused it")
        except BaseException:
            writer.close()
            raise
        return reader, writer


def _is_a_name(host: str) -> bool:
    """A resolver would stop at a NUL, and so take `outside.test\\0.example.org` for another host than the list does."""
    return 0 < len(host) < 256 and all(each.isascii() and (each.isalnum() or each in "._-:") for each in host)


async def _connect(host: str, port: int) -> tuple[_Reader, _Writer]:
    return await asyncio.wait_for(asyncio.open_connection(host, port), _CONNECT_WITHIN)


async def _join(reader: _Reader, writer: _Writer, far_reader: _Reader, far_writer: _Writer) -> None:
    async def copy(source: _Reader, target: _Writer) -> None:
        try:
            while chunk := await source.read(65536):
                target.write(chunk)
                await target.drain()
            target.write_eof()
        except OSError:
            target.close()

    try:
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
    finally:
        far_writer.close()


def _answer(status: str, text: str) -> bytes:
    body = f"{text}\n".encode()
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body
