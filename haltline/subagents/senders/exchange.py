"""One try: send, read, judge, redact. It runs the same in the planner's process and on a worker."""

import asyncio
import json
import re
import sys
import time
from typing import Any

import msgspec

from haltline.protocol import limits, redact, strict_json
from haltline.protocol.config import Api
from haltline.protocol.faults import Fault, Faulted, fault
from haltline.protocol.messages import Call, Exchange, Request, Turn
from haltline.protocol.ports import OnProgress
from haltline.protocol.reply.judge import judge
from haltline.protocol.secrets import Secrets
from haltline.subagents.providers import failures
from haltline.subagents.providers.base import Codec
from haltline.subagents.providers.chat import Chat
from haltline.subagents.providers.messages import Messages
from haltline.subagents.providers.responses import Responses
from haltline.subagents.providers.sse import Splitter
from haltline.subagents.senders.clients import Client, status_of

CODECS: dict[Api, type[Codec]] = {"anthropic": Messages, "openai": Chat, "openai-responses": Responses}

_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_KEPT = 64 * 1024  # of a stream's raw bytes, for evidence when it held no text
_WRAPPED = 3 * limits.REPLY_BYTES  # a reply at its limit, once escaped
_EVENT_FIELDS = (b"data:", b"event:", b":", b"id:", b"retry:")
_TOO_LARGE = f"the reply is larger than the limit of {limits.REPLY_BYTES // limits.MB} MB"
_PLAIN = re.compile(r"req_\w{1,60}|[a-z_]{1,32}", re.ASCII)
_quickly = msgspec.json.Decoder().decode


async def exchange(request: Request, client: Client, secrets: Secrets, on_progress: OnProgress) -> Exchange:
    """Whatever the provider does, this returns. Only cancellation is raised."""
    wire = _Wire(request, on_progress)
    codec = wire.codec
    reply = turn = failure = offset = None
    try:
        await wire.receive(client)
        reply, turn = _conclude(request, wire)
    except Faulted as error:
        failure, offset = error.fault, error.offset
    except _MISSHAPEN as error:
        what = "a web page" if wire.raw.lstrip().startswith(b"<") else f"not what the {request.api} API sends"
        failure = fault("gateway_error", "not_a_reply", f"HTTP {wire.status}, but the body is {what}")
        if wire.status is None:
            failure = fault("internal_error", "exception", f"{type(error).__name__}: {error}")
    finish = sys.intern(_word(codec.finish, secrets)) if isinstance(codec.finish, str) else None
    request_id = wire.request_id and _word(wire.request_id, secrets)
    known = Exchange(wire.status, request_id, finish, codec.usage(), reply=reply, turn=turn, thought=codec.thought)
    if failure is None:
        return known
    sample, mark = redact.sample(wire.evidence(), secrets, offset)
    return msgspec.structs.replace(
        known,
        fault=msgspec.structs.replace(failure, message=redact.line(failure.message, secrets)),
        billed=failures.is_billed(wire.status, failure) if wire.status else failure.cause != "unreachable",
        sample=sample if wire.status else None,
        mark=mark,
        retry_after=wire.retry_after,
    )


class _Wire:
    """What came back for one request."""

    def __init__(self, request: Request, on_progress: OnProgress) -> None:
        self._request, self._on_progress = request, on_progress
        self.codec = CODECS[request.api]()
        self.status: int | None = None
        self.request_id: str | None = None
        self.retry_after: float | None = None
        self.raw = bytearray()
        self.streamed: bool | None = None
        self.culprit: str | None = None  # the arguments of a call, when they are what went wrong
        self._last_output = 0.0

    async def receive(self, client: Client) -> None:
        body = msgspec.json.encode(self.codec.body(self._request, client.host))
        broken: Fault | None = None
        try:
            async with asyncio.timeout(self._request.timeout):
                response = await client.post(self.codec.path, body)
                try:
                    self.status, headers = status_of(response), response.headers
                    self.request_id = headers.get("request-id") or headers.get("x-request-id")
                    if self.status >= 300:
                        self.retry_after, self.streamed = failures.retry_after(headers), False
                    await self._read(response.aiter_bytes())
                finally:
                    await response.aclose()
        except (Faulted, *_MISSHAPEN):
            raise
        except Exception as error:
            broken = self._broken(error)
        if self.status and self.status >= 300:
            raise _raised(failures.of_status(self.status, self.raw.decode(errors="replace")))
        if broken and not (self.codec.finish or self.codec.error):  # after either, the stream has said it all
            raise _raised(broken)
        if not self.streamed:
            self._read_whole()

    def evidence(self) -> str:
        try:
            said = self.culprit or self.codec.text() or self.codec.refusal
            said = said or "\n".join(arguments for *_, arguments in self.codec.calls())
        except _MISSHAPEN:
            said = ""
        known_end = isinstance(self.codec.finish, str) and self.codec.finish in self.codec.endings
        return said if said or (known_end and not self.codec.error) else self.raw.decode(errors="replace")

    async def _read(self, chunks: Any) -> None:
        codec, splitter = self.codec, Splitter()
        async for chunk in chunks:
            if not self.streamed or len(self.raw) < _KEPT:
                self.raw += chunk
            if self.streamed is None and len(start := bytes(self.raw.lstrip(b"\xef\xbb\xbf \t\r\n"))) > 6:
                self.streamed, chunk = start.startswith(_EVENT_FIELDS), start  # content types are often wrong
            if self.streamed:
                size = codec.size
                for data in splitter.feed(chunk):
                    self._take(data)
                if codec.size > size:
                    self._last_output = time.monotonic()
                    self._on_progress(codec.size)
            elif self.streamed is None:
                self.raw[:] = start
            elif self.status and self.status >= 300 and len(self.raw) > limits.MB:
                return
            if codec.size > limits.REPLY_BYTES or max(splitter.waiting, len(self.raw)) > _WRAPPED:
                raise Faulted("invalid_json", "too_large", _TOO_LARGE)
        if self.streamed and (data := splitter.rest()):
            try:
                self._take(data)
            except ValueError:
                return  # cut inside its last event, which the missing finish reason will show

    def _take(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.codec.closed = True
            return
        try:
            event = _quickly(data)
        except msgspec.DecodeError:  # it refuses half a surrogate pair, whose other half may be in the next event
            event = json.loads(data.decode())
        self.codec.event(event)

    def _read_whole(self) -> None:
        body = json.loads(self.raw)
        self.codec.closed, self.codec.error = True, body.get("error")
        try:
            self.codec.whole(body)
        except _MISSHAPEN:
            if not self.codec.error:
                raise

    def _broken(self, error: BaseException) -> Fault:
        timeout = self._request.timeout
        if isinstance(error, TimeoutError):
            if self._last_output and time.monotonic() - self._last_output < min(30, timeout / 2):
                return fault("transport_error", "deadline", f"the reply was still arriving after {timeout:g} s")
            return fault("transport_error", "timeout", f"no whole reply within {timeout:g} s")
        chain = [error]
        while chain[-1].__cause__:
            chain.append(chain[-1].__cause__)
        names = {kind.__name__ for each in chain for kind in type(each).__mro__}
        said = next((str(each) for each in chain[1:] if str(each)), str(error))
        if "ClientConnectorError" in names:
            return fault("transport_error", "unreachable", f"no connection was made: {said}")
        if "DecodingError" in names:
            return fault("gateway_error", "not_a_reply", f"the body is not compressed as its header says: {said}")
        if names & {"ClientError", "TransportError", "HttpProcessingError", "OSError"}:
            return fault("transport_error", "connection", f"the connection broke: {said}")
        return fault("internal_error", "exception", f"{type(chain[-1]).__name__}: {said}")


def _conclude(request: Request, wire: _Wire) -> tuple[str | None, Turn | None]:
    codec = wire.codec
    finish, usage, text = codec.finish, codec.usage(), codec.text()
    if codec.error:
        in_stream = bool(wire.streamed) and finish != "error"
        raise _raised(failures.of_error_object(codec.error, in_stream=in_stream))
    if finish is None and not codec.closed:
        raise Faulted("transport_error", "stream_cut", "the stream ended before its finish reason")
    ending = codec.endings.get(finish or "")
    if ending == "refused" or codec.refusal:
        cause = "content_filter" if finish == "content_filter" else "refusal"
        raise Faulted("refused", cause, codec.refusal or f'the provider ended the reply with "{finish}"')
    if ending is None:
        said = f'the finish reason "{finish}" is not known to be good' if finish else "the reply has no finish reason"
        raise Faulted("gateway_error", "finish_reason", said)
    calls = codec.calls()
    if ending == "cut" or (usage and (usage.output_tokens or 0) >= request.max_tokens):
        reached = f"the output reached max_tokens ({request.max_tokens:,})"
        wire.culprit = calls[-1][2] if calls else None
        message = f'the provider cut the reply with "{finish}"' if ending == "cut" else reached
        raise Faulted("invalid_json", "truncated", message, len(wire.culprit or text))
    if ending != "whole":
        kind: Any = "invalid_schema" if ending == "schema" else "invalid_json"
        raise Faulted(kind, "provider_reported", f'the provider ended the reply with "{finish}"')
    if len(text) > limits.REPLY_BYTES // 4 and len(text.encode(errors="replace")) > limits.REPLY_BYTES:
        raise Faulted("invalid_json", "too_large", _TOO_LARGE)
    if not calls:
        return judge(text, request.contract), None
    return None, _turn(request, wire, text, calls)


def _turn(request: Request, wire: _Wire, text: str, calls: list[tuple[str, str, str]]) -> Turn:
    if not request.tools:
        raise Faulted("invalid_json", "tool_call", f'the model called "{calls[0][1]}", and this brief has no tools')
    taken = {call.id for each in request.rounds if each.turn for call in each.turn.calls}
    made = []
    for number, (given, name, raw) in enumerate(calls):
        try:
            arguments = strict_json.parse(raw.strip() or "{}")
        except strict_json.NotJson as error:
            wire.culprit = raw.strip()
            message = f'the arguments for "{name}" are not JSON: {error.reason}'
            raise Faulted("invalid_json", "arguments", message, error.offset) from None
        usable = re.fullmatch(r"[\w-]{1,64}", given, re.ASCII) and given not in taken
        made.append(Call(given if usable else f"call_{len(request.rounds)}_{number}_", name, arguments))
        taken.add(made[-1].id)
    native = wire.codec.native([call.id for call in made], [call.arguments for call in made])
    return msgspec.json.decode(msgspec.json.encode(Turn(text, made, request.origin, native)), type=Turn)


def _word(text: str, secrets: Secrets) -> str:
    """An id or a finish reason. It comes with every reply, so a plain one is spared the search for patterns."""
    return text if _PLAIN.fullmatch(text) and not secrets.suspects(text.encode()) else redact.line(text, secrets, 200)


def _raised(failure: Fault) -> Faulted:
    return Faulted(failure.kind, failure.cause, failure.message)
