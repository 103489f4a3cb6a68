"""The relay is the only way from a coding agent to its model, and lasts for one attempt.

Each request is held to the brief, and then goes through the gate like any other. The agent sees nothing of a reply
until it has been read whole and judged, and never anything of a provider's errors or headers. At the first fault or
pause the gate is closed before any other task can run, so whatever the agent does next, nothing more leaves.

A request runs in a task of its own, apart from the connection that brought it. So an agent that hangs up cancels
nothing that was paid for, and if it asks the same again it gets that answer and not another.
"""

import asyncio
import hashlib
import hmac
import json
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from haltline.protocol import limits
from haltline.protocol.dialects.agents import Fitting
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Assignment, Forwarded, Report, Request
from haltline.protocol.ports import Gate, Paused
from haltline.protocol.wire import is_from_model, messages_of
from haltline.subagents.coding.calls import OpenCalls
from haltline.subagents.coding.continuing import Continuation, is_main
from haltline.subagents.coding.holding import conversation_of, held
from haltline.subagents.coding.refusals import Malformed
from haltline.subagents.providers.base import Json
from haltline.subagents.retries import request_with_retries
from haltline.subagents.senders.exchange import CODECS

KEEP_ALIVE_SECONDS = 5.0
REQUEST_BYTES = 32 * limits.MB  # the most that the Messages API takes

_PING = b'event: ping\ndata: {"type":"ping"}\n\n'  # the Messages API's own
_COMMENT = b": waiting\n\n"  # OpenAI's stream helpers refuse any event before the first of the reply
_TOKEN_MARK = b"[the token for the relay]"
_STOPPED = "haltline has stopped this attempt, and sends nothing more"
_UNHEARD = logging.Logger("haltline.relay", logging.CRITICAL)  # aiohttp would print a traceback for garbled HTTP

_Answer = asyncio.Task[bytes | None]  # None if the attempt was stopped


class Relay:
    def __init__(
        self, assignment: Assignment, fitting: Fitting, gate: Gate, before_request: Callable[[], Awaitable[None]]
    ) -> None:
        self._assignment, self._gate, self._before_request = assignment, gate, before_request
        self._fitting = fitting
        self._api = assignment.request.api
        self._prefix = "" if self._api == "anthropic" else "/v1"
        self.token = secrets.token_hex(24)
        self.stopped = asyncio.Event()
        self.report: Report | None = None  # why it stopped
        self.reply: str | None = None  # the agent's structured output, judged
        self.last_text = ""  # of the last reply without tool calls
        self._calls = OpenCalls(gate, assignment.max_repeats)
        self._continuation = Continuation(assignment.earlier) if assignment.earlier else None
        self._turns = 0
        self._said_before: list[Json] | None = None  # the model's messages in the last request, if that was a main one
        self._under_way: set[_Answer] = set()
        self._undelivered: dict[bytes, _Answer] = {}  # by the digest of the request
        self._is_closed = False
        self._error: Exception | None = None
        self._last_active = time.monotonic()

    def base_url(self, listening: socket.socket) -> str:
        return f"http://127.0.0.1:{listening.getsockname()[1]}{self._prefix}"

    def idle_for(self) -> float:
        return 0.0 if self._under_way else time.monotonic() - self._last_active

    @asynccontextmanager
    async def serving(self, listening: socket.socket) -> AsyncIterator[None]:
        """Requests that are out are waited for at the end. An error that is no fault of the attempt is raised then."""
        application = web.Application(client_max_size=REQUEST_BYTES)
        application.router.add_route("*", "/{path:.*}", self._serve)
        runner = web.AppRunner(
            application, access_log=None, logger=_UNHEARD, shutdown_timeout=0.1, handler_cancellation=True
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listening).start()
            self._last_active = time.monotonic()
            try:
                yield
            except Exception:
                await self._drain()
                raise
            await self._drain()
        finally:
            self.close()
            for answer in self._under_way:
                answer.cancel()
            await asyncio.gather(*self._under_way, return_exceptions=True)
            await runner.cleanup()
        if self._error:
            raise self._error

    async def _drain(self) -> None:
        self.close()
        if self._under_way:
            await asyncio.wait(self._under_way)

    def close(self) -> None:
        """A request that the closed gate turns back does not count as a pause."""
        self._gate.close()
        self._is_closed = True

    def _stop(self, report: Report) -> None:
        """The first fault stands. It also outranks a pause, during which a request that was out may fail."""
        self.close()
        if self.report is None or (report.fault and not self.report.fault):
            self.report = report
        self.stopped.set()

    def _stop_for(self, error: Exception) -> None:
        if isinstance(error, Faulted):
            self._stop(Report(error.fault))
        elif not isinstance(error, Paused):
            self._error = self._error or error
            self._stop(Report(paused=True))
        elif not self._is_closed:  # or else it was the relay that closed the gate
            self._stop(Report(paused=True))

    async def _serve(self, http: web.Request) -> web.StreamResponse:
        if not self._has_token(http):
            return _refusal(401, "this is not the key that haltline gave the agent")
        endpoint = self._prefix + CODECS[self._api].path
        if (http.method, http.path) != ("POST", endpoint):
            return _refusal(404, f"haltline's relay serves only POST {endpoint}")
        try:
            data = await http.read()
        except web.HTTPRequestEntityTooLarge:
            return _refusal(413, f"the request is larger than the limit of {REQUEST_BYTES // limits.MB} MB")
        except web.RequestPayloadError:
            return _refusal(400, "the body is not encoded as its headers say")
        try:
            request = self._held(data, http)
        except Malformed as error:
            return _refusal(400, f"the request cannot be read: {error}")
        except Exception as error:
            self._stop_for(error)
            return _refusal(400, _STOPPED)
        if self._is_closed:
            return _refusal(400, _STOPPED)
        assert request.forwarded
        digest = hashlib.sha256(data).digest()
        answer = self._undelivered.pop(digest, None) or self._start(request)
        try:
            return await self._deliver(http, answer, is_streamed=request.forwarded.is_streamed)
        except (ConnectionError, asyncio.CancelledError):  # the agent has hung up
            self._undelivered[digest] = answer
            raise

    def _held(self, data: bytes, http: web.Request) -> Request:
        agent = self._assignment.agent
        return held(
            data.replace(self.token.encode(), _TOKEN_MARK),  # a command may have printed it
            http.headers,
            http.query,
            self._assignment.request,
            self._fitting,
            has_final=self.reply is not None,
            is_main=bool(agent and agent.name) and is_main(http.headers),
            continuation=self._continuation,
        )

    def _has_token(self, http: web.Request) -> bool:
        scheme, _, bearer = http.headers.get("authorization", "").partition(" ")
        given = [http.headers.get("x-api-key", ""), bearer if scheme.lower() == "bearer" else ""]
        return any(hmac.compare_digest(each.encode(errors="replace"), self.token.encode()) for each in given)

    async def _deliver(self, http: web.Request, answer: _Answer, *, is_streamed: bool) -> web.StreamResponse:
        """The status is held back for a while, since clients understand it best as the sign of an error."""
        response = web.StreamResponse()
        response.content_type = "text/event-stream" if is_streamed else "application/json"
        keep_alive = b" "
        if is_streamed:
            keep_alive = _PING if self._api == "anthropic" else _COMMENT
        while True:
            await asyncio.wait([answer], timeout=KEEP_ALIVE_SECONDS)
            if answer.done():
                break
            await response.prepare(http)
            await response.write(keep_alive)
        body = None if answer.cancelled() else answer.result()
        if body is None:
            if not response.prepared:
                return _refusal(400, _STOPPED)
            body = _error_body(_STOPPED)
            if is_streamed:
                body = b"event: error\ndata: " + body + b"\n\n"
        await response.prepare(http)
        await response.write_eof(body)
        return response

    def _start(self, request: Request) -> _Answer:
        answer = asyncio.create_task(self._answer(request))
        self._under_way.add(answer)
        answer.add_done_callback(self._note_end)
        return answer

    def _note_end(self, answer: _Answer) -> None:
        self._under_way.discard(answer)
        self._last_active = time.monotonic()

    async def _answer(self, request: Request) -> bytes | None:
        try:
            return await self._forward(request)
        except Exception as error:
            self._stop_for(error)
            return None

    async def _forward(self, request: Request) -> bytes | None:
        assert request.forwarded
        self._refuse_asking_again(request.forwarded)
        repeats = self._calls.settle(conversation_of(request.forwarded.body))
        # Every request is a turn, since some agents write their commands as plain text.
        if self._turns >= self._assignment.max_turns:
            message = "the agent was still asking when it had had all the replies that max_turns allows"
            raise Faulted("turn_limit", "max_turns", message)
        turn_number = self._turns
        self._turns += 1
        await self._before_request()
        answer = await request_with_retries(request, self._assignment.retry, self._gate)
        if answer.fault:
            self._stop(Report(answer.fault))
        if self._is_closed:
            return None
        self.reply = answer.final or self.reply
        self._calls.announce(turn_number, answer, repeats)
        if answer.text and not answer.turn and not request.forwarded.may_be_cut:  # such a request is one on the side
            self.last_text = answer.text
        return answer.body

    def _refuse_asking_again(self, forwarded: Forwarded) -> None:
        """Claude drops a reply that it cannot read and asks anew, whatever its settings say about retries."""
        said = None
        if forwarded.is_main and forwarded.body.get("tools"):
            said = list(filter(is_from_model, messages_of(forwarded.body)))
            if said == self._said_before:
                raise Faulted("agent_failed", "asked_again", "the agent threw the model's reply away, and asked again")
        self._said_before = said


def _error_body(message: str) -> bytes:
    """The clients of all three APIs can read this shape."""
    return json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": message}}).encode()


def _refusal(status: int, message: str) -> web.Response:
    headers = {"x-should-retry": "false"}
    response = web.Response(status=status, body=_error_body(message), content_type="application/json", headers=headers)
    response.force_close()  # the body may be unread, or unreadable
    return response
