"""A response's bytes are read under one deadline and a limit on size, and are fed to the API's codec.

An exception is the provider's fault only if it is raised inside `_on_the_network` or `Response.decoding`. Both are
kept as narrow as they can be. Anything that is raised outside them is haltline's own.
"""

import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from errno import EMFILE, ENFILE
from typing import Any, TypeVar

import msgspec

from haltline.protocol import limits, strict_json
from haltline.protocol.faults import Fault, Faulted, as_exception, fault
from haltline.protocol.messages import Call, Request, Turn
from haltline.protocol.ports import OnProgress
from haltline.subagents import blame
from haltline.subagents.providers import error_bodies, failures
from haltline.subagents.providers.base import Codec, Json
from haltline.subagents.providers.sse import SHORT, Splitter, is_keep_alive
from haltline.subagents.senders.clients import Client, status_of
from haltline.system.deadline import deadline

T = TypeVar("T")

TOO_LARGE = f"the reply is larger than the limit of {limits.REPLY_BYTES // limits.MB} MB"

# What a codec raises when it is given something that its API does not send.
SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_EVIDENCE_BYTES = 64 * 1024  # of a stream's raw bytes, for evidence when it held no text
BODY_BYTES = 3 * limits.REPLY_BYTES  # a reply at its limit, once escaped
_KEPT_STREAM_BYTES = 8 * limits.REPLY_BYTES  # an event may take 300 bytes to carry one token
_EVENT_FIELDS = (b"data:", b"event:", b":", b"id:", b"retry:")
_LONGEST_FIELD = max(map(len, _EVENT_FIELDS))
_OPENING_BRACE = ord("{")
_decode_event = msgspec.json.Decoder().decode


class Response:
    def __init__(self, request: Request, codec: Codec, on_progress: OnProgress) -> None:
        self._request, self._on_progress = request, on_progress
        self.codec = codec
        self.status: int | None = None
        self.request_id: str | None = None
        self._retry_after: float | None = None  # by the headers
        self._error_type = ""
        self.raw = bytearray()
        self.received = 0  # bytes
        self.streamed: bool | None = None  # None until the first bytes show which
        self.may_have_left = True  # False when it is certain that the request did not
        self.stopped_by: Fault | None = None  # why the body was not read to its end
        self.bad_arguments: str | None = None  # the arguments of a call, when they are what went wrong
        self.events: list[tuple[bytes, Json]] = []  # of a forwarded request: each as it came, and decoded
        self._last_output = 0.0

    @property
    def has_error_status(self) -> bool:
        return self.status is not None and self.status >= 300

    async def receive(self, client: Client) -> None:
        request = self._request
        path, headers = self.codec.path, self.codec.headers(request)
        if forwarded := request.forwarded:
            document = self.codec.forwarded_body(request, forwarded.body)
            headers = forwarded.headers | headers
            if forwarded.query:
                path += f"?{forwarded.query}"
        else:
            document = self.codec.body(request)
        body = msgspec.json.encode(document)
        try:
            async with deadline(self._request.timeout) as limit:
                await self._post(client, path, body, headers)
        except Faulted as error:
            self.stopped_by = error.fault
        except TimeoutError:
            if not limit.expired():
                raise
            self.stopped_by = self._timeout_fault()

    def take(self, status: int, request_id: str | None, body: bytes) -> None:
        """A response that came whole among the results of a batch is taken, where a live one is received."""
        self.status, self.request_id, self.streamed = status, request_id, False
        self.raw, self.received = bytearray(body[:BODY_BYTES]), len(body)
        if len(body) > BODY_BYTES:
            self.stopped_by = fault("invalid_json", "too_large", TOO_LARGE)

    def status_fault(self) -> Fault:
        assert self.status
        return failures.of_status(self.status, self.raw.decode(errors="replace"), self._error_type)

    def retry_after(self) -> float | None:
        """The provider may ask to be left alone for so many seconds, in a header or in its error."""
        if self._retry_after is not None:
            return self._retry_after
        if self.has_error_status:
            return error_bodies.wait_of(error_bodies.error_in(self.raw.decode(errors="replace")))
        return error_bodies.wait_of(self.codec.errors[-1]) if self.codec.errors else None

    def read_whole(self) -> None:
        with self.decoding():
            body = json.loads(self.raw)
            self.codec.note_error(body.get("error"))
        self.codec.closed = True
        try:
            with self.decoding():
                self.codec.whole(body)
        except Faulted:
            if not self.codec.errors:
                raise

    def decoding(self) -> "_Decoding":
        """This context goes around JSON decoding and calls of the codec, and nothing else."""
        return _Decoding(self._not_a_reply)

    def text(self) -> str:
        with self.decoding():
            return self.codec.text()

    def calls(self) -> list[tuple[str, str, str]]:
        with self.decoding():
            calls = self.codec.calls()
        if not all(isinstance(part, str) for call in calls for part in call):
            raise self._not_a_reply()
        return calls

    def arguments(self, name: str, raw: str) -> Any:
        try:
            return strict_json.parse(raw.strip() or "{}")
        except strict_json.NotJson as error:
            self.bad_arguments = raw.strip()
            message = f'the arguments for "{name}" are not JSON: {error.reason}'
            raise Faulted("invalid_json", "arguments", message, error.offset) from None

    def turn(self, text: str, calls: list[Call], native: Any = None) -> Turn:
        """The turn goes through JSON and back, so that one that cannot be stored fails here, as a fault."""
        with self.decoding():
            turn = Turn(text, calls, self._request.origin, native, self.codec.prefix)
            return msgspec.json.decode(msgspec.json.encode(turn), type=Turn)

    def evidence(self) -> str:
        codec = self.codec
        with suppress(Faulted):
            output = self.bad_arguments or self.text() or codec.refusal
            if output := output or "\n".join(arguments for *_, arguments in self.calls()):
                return output
            if codec.ending_of(codec.finish) and not codec.errors:
                return ""  # the response was in order, and the model wrote nothing
        return self.raw.decode(errors="replace")

    async def _post(self, client: Client, path: str, body: bytes, headers: dict[str, str]) -> None:
        http = await self._on_the_network(client.post(path, body, headers))
        try:
            self.status = status_of(http)
            self.request_id = http.headers.get("request-id") or http.headers.get("x-request-id")
            if self.has_error_status:
                self._retry_after = failures.retry_after(http.headers)
                self._error_type, _, _ = http.headers.get("x-amzn-errortype", "").partition(":")
                self.streamed = False
            await self._read(http.aiter_bytes())
        finally:
            if not http.is_closed:
                with suppress(Faulted):  # all that will come has come
                    await self._on_the_network(http.aclose())

    async def _read(self, chunks: AsyncIterator[bytes]) -> None:
        codec, splitter = self.codec, Splitter()
        while (chunk := await self._on_the_network(anext(chunks, None))) is not None:
            self.received += len(chunk)
            if not self.streamed or len(self.raw) < _EVIDENCE_BYTES:
                self.raw += chunk
            if self.streamed is None:
                chunk = self._detect_stream()
            if self.streamed:
                size = codec.size
                self._read_events(splitter.feed(chunk))
                if codec.size > size:
                    self._last_output = time.monotonic()
                    self._on_progress(codec.size)
            elif self.has_error_status and len(self.raw) > limits.MB:
                return
            if codec.size > limits.REPLY_BYTES or max(splitter.waiting, len(self.raw)) > BODY_BYTES:
                raise Faulted("invalid_json", "too_large", TOO_LARGE)
            if self.events and self.received > _KEPT_STREAM_BYTES:
                raise Faulted("invalid_json", "too_large", TOO_LARGE)
        if self.streamed and (data := splitter.rest()):
            with suppress(Faulted):  # cut inside its last event, which the missing finish reason will show
                self._read_events([data])

    def _detect_stream(self) -> bytes:
        """`streamed` is set once enough has come to tell. The body so far is returned, without leading blanks."""
        start = bytes(self.raw.lstrip(b"\xef\xbb\xbf \t\r\n"))
        if len(start) > _LONGEST_FIELD:
            self.streamed = start.startswith(_EVENT_FIELDS)
        else:
            self.raw[:] = start  # blanks sent to keep the connection open do not pile up
        return start

    def _read_events(self, events: list[bytes]) -> None:
        codec, is_kept = self.codec, self._request.forwarded is not None
        with self.decoding():
            for data in events:
                if len(data) < SHORT or data[0] != _OPENING_BRACE:  # spares most events both tests
                    if data.strip() == b"[DONE]":
                        codec.closed = True
                        continue
                    if is_keep_alive(data):
                        continue
                try:
                    event = _decode_event(data)
                except msgspec.DecodeError:  # it refuses half a surrogate pair, whose other half may come next
                    event = json.loads(data.decode())
                codec.event(event)
                if is_kept:
                    self.events.append((data, event))

    async def _on_the_network(self, call: Awaitable[T]) -> T:
        """Calls of the HTTP client go through here. An error that is not the network's is raised as it is, as a bug."""
        try:
            return await call
        except Exception as error:
            failure = network_fault(error)
            if failure is None:
                raise
            if made_no_connection(error):
                self.may_have_left = self.status is not None
            raise as_exception(failure) from None

    def _not_a_reply(self) -> Faulted:
        what = "a web page" if self.raw.lstrip().startswith(b"<") else f"not what the {self._request.api} API sends"
        return Faulted("gateway_error", "not_a_reply", f"HTTP {self.status}, but the body is {what}")

    def _timeout_fault(self) -> Fault:
        timeout = self._request.timeout
        if self._last_output and time.monotonic() - self._last_output < min(30, timeout / 2):
            return fault("transport_error", "deadline", f"the reply was still arriving after {timeout:g} s")
        return fault("transport_error", "timeout", f"no whole reply within {timeout:g} s")


class _Decoding:
    """This is a class because it is entered for every chunk, and a generator costs several times as much."""

    def __init__(self, not_a_reply: Callable[[], Faulted]) -> None:
        self._not_a_reply = not_a_reply

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, SHAPE_ERRORS):
            raise self._not_a_reply() from None


def network_fault(error: Exception) -> Fault | None:
    chain, names = list(blame.causes(error)), _class_names(error)
    detail = next((str(each) for each in chain[1:] if str(each)), str(error))
    if trouble := blame.machine_trouble_in(error):
        return blame.machine_fault(trouble)
    if "ClientConnectorError" in names:
        return fault("transport_error", "unreachable", f"no connection was made: {detail}")
    if "DecodingError" in names:
        return fault("gateway_error", "not_a_reply", f"the body is not compressed as its header says: {detail}")
    if names & {"ClientError", "TransportError", "HttpProcessingError", "OSError"}:
        return fault("transport_error", "connection", f"the connection broke: {detail}")
    return None


def made_no_connection(error: Exception) -> bool:
    trouble = blame.machine_trouble_in(error)
    return "ClientConnectorError" in _class_names(error) or bool(trouble and trouble.errno in (EMFILE, ENFILE))


def _class_names(error: Exception) -> set[str]:
    return {kind.__name__ for each in blame.causes(error) for kind in type(each).__mro__}
