"""One request to a model, from the bytes sent to an Exchange: a valid reply, a turn of tool calls, or a fault.

There are three stages.

1. `_Response.receive` posts the request and feeds what comes back to the API's codec, under one deadline and a limit
   on size. The first bytes of the body say whether it is a stream of events or one document, because content types
   are often wrong.
2. `_conclude` decides what the response amounts to. How it ended is checked before what it says: an error, a cut
   stream, a refusal or the token limit is a fault even if the text so far is valid JSON.
3. `exchange` turns a failure of either stage into a fault, with a redacted sample of the evidence.

Nothing here retries or records, and the result is plain data with its evidence already redacted. That is why the same
code can run in the planner's process and on a worker.
"""

import asyncio
import json
import re
import sys
import time
from collections.abc import AsyncIterator

import msgspec

from haltline.protocol import limits, redact, strict_json
from haltline.protocol.config import Api
from haltline.protocol.faults import Fault, Faulted, Kind, fault
from haltline.protocol.messages import Call, Exchange, Request, Turn
from haltline.protocol.ports import OnProgress
from haltline.protocol.reply.judge import judge
from haltline.protocol.secrets import Secrets
from haltline.subagents.providers import failures
from haltline.subagents.providers.base import Codec, Ending
from haltline.subagents.providers.chat import Chat
from haltline.subagents.providers.messages import Messages
from haltline.subagents.providers.responses import Responses
from haltline.subagents.providers.sse import Splitter
from haltline.subagents.senders.clients import Client, status_of

CODECS: dict[Api, type[Codec]] = {"anthropic": Messages, "openai": Chat, "openai-responses": Responses}

# What a codec raises when it is given something that its API does not send.
_SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_EVIDENCE_BYTES = 64 * 1024  # of a stream's raw bytes, for evidence when it held no text
_BODY_BYTES = 3 * limits.REPLY_BYTES  # a reply at its limit, once escaped
_EVENT_FIELDS = (b"data:", b"event:", b":", b"id:", b"retry:")
_TOO_LARGE = f"the reply is larger than the limit of {limits.REPLY_BYTES // limits.MB} MB"
_PLAIN_WORD = re.compile(r"req_\w{1,60}|[a-z_]{1,32}", re.ASCII)
_decode_event = msgspec.json.Decoder().decode


async def exchange(request: Request, client: Client, secrets: Secrets, on_progress: OnProgress) -> Exchange:
    """Whatever the provider does, this returns. Only cancellation is raised."""
    response = _Response(request, on_progress)
    codec = response.codec
    reply = turn = failure = offset = None
    try:
        await response.receive(client)
        reply, turn = _conclude(request, response)
    except Faulted as error:
        failure, offset = error.fault, error.offset
    except _SHAPE_ERRORS as error:
        failure = _shape_fault(error, request.api, response)
    finish = sys.intern(_redacted_word(codec.finish, secrets)) if isinstance(codec.finish, str) else None
    request_id = response.request_id and _redacted_word(response.request_id, secrets)
    answer = Exchange(response.status, request_id, finish, codec.usage(), reply=reply, turn=turn, thought=codec.thought)
    if failure is None:
        return answer
    sample, mark = redact.sample(response.evidence(), secrets, offset)
    return msgspec.structs.replace(
        answer,
        fault=msgspec.structs.replace(failure, message=redact.line(failure.message, secrets)),
        billed=_may_be_billed(response.status, failure),
        sample=sample if response.status else None,
        mark=mark,
        retry_after=response.retry_after,
    )


class _Response:
    """What came back for one request."""

    def __init__(self, request: Request, on_progress: OnProgress) -> None:
        self._request, self._on_progress = request, on_progress
        self.codec = CODECS[request.api]()
        self.status: int | None = None
        self.request_id: str | None = None
        self.retry_after: float | None = None
        self.raw = bytearray()
        self.streamed: bool | None = None  # None until the first bytes show which
        self.bad_arguments: str | None = None  # the arguments of a call, when they are what went wrong
        self._last_output = 0.0

    @property
    def has_error_status(self) -> bool:
        return self.status is not None and self.status >= 300

    async def receive(self, client: Client) -> None:
        body = msgspec.json.encode(self.codec.body(self._request, client.host))
        broken: Fault | None = None
        try:
            async with asyncio.timeout(self._request.timeout):
                await self._post(client, body)
        except (Faulted, *_SHAPE_ERRORS):
            raise
        except TimeoutError:
            broken = self._timeout_fault()
        except Exception as error:
            broken = _connection_fault(error)
        if self.has_error_status:
            assert self.status
            raise _as_exception(failures.of_status(self.status, self.raw.decode(errors="replace")))
        if broken and not (self.codec.finish or self.codec.error):  # after either, the stream has said it all
            raise _as_exception(broken)
        if not self.streamed:
            self._read_whole()

    def evidence(self) -> str:
        """The model's output if there is any, and otherwise the raw body."""
        codec = self.codec
        try:
            output = self.bad_arguments or codec.text() or codec.refusal
            if not output:
                output = "\n".join(arguments for *_, arguments in codec.calls())
        except _SHAPE_ERRORS:
            output = ""
        if output:
            return output
        if isinstance(codec.finish, str) and codec.finish in codec.endings and not codec.error:
            return ""  # the response was in order, and the model wrote nothing
        return self.raw.decode(errors="replace")

    async def _post(self, client: Client, body: bytes) -> None:
        http = await client.post(self.codec.path, body)
        try:
            self.status = status_of(http)
            self.request_id = http.headers.get("request-id") or http.headers.get("x-request-id")
            if self.has_error_status:
                self.retry_after = failures.retry_after(http.headers)
                self.streamed = False
            await self._read(http.aiter_bytes())
        finally:
            await http.aclose()

    async def _read(self, chunks: AsyncIterator[bytes]) -> None:
        codec, splitter = self.codec, Splitter()
        async for chunk in chunks:
            if not self.streamed or len(self.raw) < _EVIDENCE_BYTES:
                self.raw += chunk
            if self.streamed is None:
                chunk = self._detect_stream()
            if self.streamed:
                size = codec.size
                for data in splitter.feed(chunk):
                    self._read_event(data)
                if codec.size > size:
                    self._last_output = time.monotonic()
                    self._on_progress(codec.size)
            elif self.has_error_status and len(self.raw) > limits.MB:
                return
            if codec.size > limits.REPLY_BYTES or max(splitter.waiting, len(self.raw)) > _BODY_BYTES:
                raise Faulted("invalid_json", "too_large", _TOO_LARGE)
        if self.streamed and (data := splitter.rest()):
            try:
                self._read_event(data)
            except ValueError:
                return  # cut inside its last event, which the missing finish reason will show

    def _detect_stream(self) -> bytes:
        """Sets `streamed` once enough has come to tell. Returns the body so far, without leading blanks."""
        start = bytes(self.raw.lstrip(b"\xef\xbb\xbf \t\r\n"))
        if len(start) > max(map(len, _EVENT_FIELDS)):
            self.streamed = start.startswith(_EVENT_FIELDS)
        else:
            self.raw[:] = start  # blanks sent to keep the connection open do not pile up
        return start

    def _read_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.codec.closed = True
            return
        try:
            event = _decode_event(data)
        except msgspec.DecodeError:  # it refuses half a surrogate pair, whose other half may be in the next event
            event = json.loads(data.decode())
        self.codec.event(event)

    def _read_whole(self) -> None:
        body = json.loads(self.raw)
        self.codec.error = body.get("error")
        self.codec.closed = True
        try:
            self.codec.whole(body)
        except _SHAPE_ERRORS:
            if not self.codec.error:
                raise

    def _timeout_fault(self) -> Fault:
        timeout = self._request.timeout
        if self._last_output and time.monotonic() - self._last_output < min(30, timeout / 2):
            return fault("transport_error", "deadline", f"the reply was still arriving after {timeout:g} s")
        return fault("transport_error", "timeout", f"no whole reply within {timeout:g} s")


def _connection_fault(error: BaseException) -> Fault:
    """The SDKs wrap the errors of the HTTP libraries, so the whole chain of causes is looked at."""
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    names = {kind.__name__ for each in chain for kind in type(each).__mro__}
    detail = next((str(each) for each in chain[1:] if str(each)), str(error))
    if "ClientConnectorError" in names:
        return fault("transport_error", "unreachable", f"no connection was made: {detail}")
    if "DecodingError" in names:
        return fault("gateway_error", "not_a_reply", f"the body is not compressed as its header says: {detail}")
    if names & {"ClientError", "TransportError", "HttpProcessingError", "OSError"}:
        return fault("transport_error", "connection", f"the connection broke: {detail}")
    return fault("internal_error", "exception", f"{type(chain[-1]).__name__}: {detail}")


def _shape_fault(error: Exception, api: Api, response: _Response) -> Fault:
    if response.status is None:  # nothing came back, so the mistake is haltline's
        return fault("internal_error", "exception", f"{type(error).__name__}: {error}")
    what = "a web page" if response.raw.lstrip().startswith(b"<") else f"not what the {api} API sends"
    return fault("gateway_error", "not_a_reply", f"HTTP {response.status}, but the body is {what}")


def _may_be_billed(status: int | None, failure: Fault) -> bool:
    if status:
        return failures.is_billed(status, failure)
    return failure.cause != "unreachable"


def _conclude(request: Request, response: _Response) -> tuple[str | None, Turn | None]:
    """The valid reply, or else the turn of tool calls. Raises Faulted if there is neither."""
    codec = response.codec
    finish, usage, text = codec.finish, codec.usage(), codec.text()
    ending = _ending(codec, streamed=bool(response.streamed))
    calls = codec.calls()
    reached_limit = usage is not None and (usage.output_tokens or 0) >= request.max_tokens
    if ending == "cut" or reached_limit:
        if calls:
            _, _, response.bad_arguments = calls[-1]
        if ending == "cut":
            message = f'the provider cut the reply with "{finish}"'
        else:
            message = f"the output reached max_tokens ({request.max_tokens:,})"
        raise Faulted("invalid_json", "truncated", message, len(response.bad_arguments or text))
    if ending != "whole":
        kind: Kind = "invalid_schema" if ending == "schema" else "invalid_json"
        raise Faulted(kind, "provider_reported", f'the provider ended the reply with "{finish}"')
    if len(text) > limits.REPLY_BYTES // 4 and len(text.encode(errors="replace")) > limits.REPLY_BYTES:
        raise Faulted("invalid_json", "too_large", _TOO_LARGE)
    if not calls:
        return judge(text, request.contract), None
    return None, _turn(request, response, text, calls)


def _ending(codec: Codec, *, streamed: bool) -> Ending:
    """How the model's output ended. Raises Faulted for an error, a cut stream, a refusal or an unknown ending."""
    finish = codec.finish
    if codec.error:
        raise _as_exception(failures.of_error_object(codec.error, in_stream=streamed and finish != "error"))
    if finish is None and not codec.closed:
        raise Faulted("transport_error", "stream_cut", "the stream ended before its finish reason")
    ending = codec.endings.get(finish or "")
    if ending == "refused" or codec.refusal:
        cause = "content_filter" if finish == "content_filter" else "refusal"
        raise Faulted("refused", cause, codec.refusal or f'the provider ended the reply with "{finish}"')
    if not finish:
        raise Faulted("gateway_error", "finish_reason", "the reply has no finish reason")
    if ending is None:
        raise Faulted("gateway_error", "finish_reason", f'the finish reason "{finish}" is not known to be good')
    return ending


def _turn(request: Request, response: _Response, text: str, raw_calls: list[tuple[str, str, str]]) -> Turn:
    if not request.tools:
        _, name, _ = raw_calls[0]
        raise Faulted("invalid_json", "tool_call", f'the model called "{name}", and this brief has no tools')
    taken_ids = {call.id for each in request.rounds if each.turn for call in each.turn.calls}
    calls = []
    for number, (call_id, name, raw_arguments) in enumerate(raw_calls):
        try:
            arguments = strict_json.parse(raw_arguments.strip() or "{}")
        except strict_json.NotJson as error:
            response.bad_arguments = raw_arguments.strip()
            message = f'the arguments for "{name}" are not JSON: {error.reason}'
            raise Faulted("invalid_json", "arguments", message, error.offset) from None
        if not re.fullmatch(r"[\w-]{1,64}", call_id, re.ASCII) or call_id in taken_ids:
            call_id = f"call_{len(request.rounds)}_{number}_"
        taken_ids.add(call_id)
        calls.append(Call(call_id, name, arguments))
    native = response.codec.native([call.id for call in calls], [call.arguments for call in calls])
    # Through JSON and back, so that a turn that cannot be stored fails here, as a fault.
    return msgspec.json.decode(msgspec.json.encode(Turn(text, calls, request.origin, native)), type=Turn)


def _redacted_word(text: str, secrets: Secrets) -> str:
    """An id or a finish reason. It comes with every reply, so a plain one is spared the search for patterns."""
    if _PLAIN_WORD.fullmatch(text) and not secrets.suspects(text.encode()):
        return text
    return redact.line(text, secrets, 200)


def _as_exception(failure: Fault) -> Faulted:
    return Faulted(failure.kind, failure.cause, failure.message)
