"""The channel lets another command of the same user talk to the planner that holds the workspace.

The planner listens on a loopback port, and answers only to a random token. A sandboxed command may be able to reach
that port, so all rests on its never learning the token. Namespaces and Seatbelt hide `.haltline/`, but Landlock cannot
hide it from a `verify` that runs on the real files. So on Linux the token is in a file with no name, and
`.haltline/planner` says only which of the planner's descriptors that is. The kernel lets a process open another's
descriptors only if it has the same user, and is in no Landlock sandbox that the other is outside of.

Messages are lines of JSON, each a list of a kind and a value:

1. The caller sends the token, and the planner answers `hello`.
2. The planner says `ready` once it can take a request, and from then on does not end before it has answered. If it
   hangs up before that, nothing has been asked, so the caller is free to try again.
3. What follows is up to the two commands.
"""

import asyncio
import hmac
import json
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from haltline.planner.engine.signals import blocked_loop
from haltline.protocol.errors import Busy

_FILE = "planner"
_HOST = "127.0.0.1"
_PATIENCE = 30.0  # seconds, for an answer that takes no work
_ADDRESS_BYTES = 1000
_BEHIND_BYTES = 2**20  # of what a caller has not read, beyond which it is told no more news


class Line:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @property
    def is_behind(self) -> bool:
        return self._writer.transport.get_write_buffer_size() > _BEHIND_BYTES

    def send(self, kind: str, value: Any = None) -> None:
        """Nothing comes of sending to a side that is gone."""
        if not self._writer.is_closing():
            self._writer.write(json.dumps([kind, value]).encode() + b"\n")

    async def receive(self, *, is_due: bool = False) -> tuple[str, Any]:
        """The kind is empty if the other side has gone. A message that was cut short counts as none."""
        try:
            async with asyncio.timeout(_PATIENCE if is_due else None):
                kind, value = json.loads(await self._reader.readuntil())
        except (OSError, EOFError, ValueError, TypeError):
            return "", None
        return kind, value

    async def close(self) -> None:
        """What was sent is delivered first."""
        self._writer.close()
        try:
            with suppress(OSError):
                async with asyncio.timeout(_PATIENCE):
                    await self._writer.wait_closed()
        finally:
            self._writer.transport.abort()


class Channel:
    """This is the planner's side. It gives each caller that knows the token to `serve`."""

    def __init__(self, serve: Callable[[Line], Awaitable[None]]) -> None:
        self._serve = serve
        self._token = secrets.token_hex(32)
        self._tasks: set[asyncio.Task[None]] = set()
        self._held = ExitStack()

    def open(self, home: Path) -> None:
        """The workspace's lock must be held. The file stays behind, like the lock's, and then leads nowhere."""
        listening = self._held.enter_context(socket.create_server((_HOST, 0)))
        listening.setblocking(False)
        loop = asyncio.get_running_loop()
        loop.add_reader(listening, self._take_call, listening)
        self._held.callback(loop.remove_reader, listening)
        address = json.dumps([listening.getsockname()[1], self._token, _loop_name(loop)])
        if sys.platform == "linux":
            nameless = self._held.enter_context(tempfile.TemporaryFile(buffering=0, dir=home))  # noqa: SIM115
            nameless.write(address.encode())
            address = json.dumps([os.getpid(), nameless.fileno()])
        (home / _FILE).unlink(missing_ok=True)
        with os.fdopen(os.open(home / _FILE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(address)

    async def close(self) -> None:
        self._held.close()
        await self.end_calls()

    async def end_calls(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _take_call(self, listening: socket.socket) -> None:
        """A server of asyncio's would leave a connection open that came just as it closed, and its caller waiting."""
        with suppress(OSError):  # The caller has gone, or no descriptor is free just now.
            connection, _ = listening.accept()
            task = asyncio.create_task(self._answer(connection))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: connection.close())

    async def _answer(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=connection, limit=sys.maxsize)
        try:
            async with asyncio.timeout(_PATIENCE):  # `wait_for` can swallow a cancellation
                given = await reader.readexactly(len(self._token))
            if hmac.compare_digest(given, self._token.encode()):
                line = Line(reader, writer)
                line.send("hello")
                await self._serve(line)
        except (OSError, EOFError):
            pass  # It was no caller of ours.
        finally:
            writer.transport.abort()


async def call(home: Path) -> Line | None:
    """There is no line if no planner listens, or if this process has no right to its token."""
    try:
        found = _read(home / _FILE)
        if sys.platform == "linux":
            process, descriptor = map(int, found)
            found = _read(Path(f"/proc/{process}/fd/{descriptor}"))
        port, token, loop = found
        if loop == _loop_name(blocked_loop.get()):
            raise Busy("the run that holds this workspace is waiting for this very call. Await the async form instead")
        reader, writer = await asyncio.open_connection(_HOST, port, limit=sys.maxsize)
    except (OSError, ValueError, TypeError):
        return None
    line = Line(reader, writer)
    writer.write(token.encode())
    kind, _ = await line.receive(is_due=True)
    if kind == "hello":
        return line
    await line.close()
    return None


def _read(path: Path) -> Any:
    if not path.is_file():  # a process id that was used again may lead to somebody's pipe or terminal
        raise FileNotFoundError(path)
    with path.open("rb") as file:
        return json.loads(file.read(_ADDRESS_BYTES))


def _loop_name(loop: asyncio.AbstractEventLoop | None) -> str:
    return f"{os.getpid()}:{id(loop)}"
