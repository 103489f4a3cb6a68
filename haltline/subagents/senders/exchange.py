"""One request to a model ends in an Exchange, which holds a valid reply, a turn of tool calls, or a fault.

There are three stages.

1. `Response.receive` posts the request and feeds what comes back to the API's codec. The first bytes of the body say
   whether it is a stream of events or one document, because content types are often wrong.
2. `_conclude` decides what the response amounts to. How it ended is checked before what it says: an error, a cut
   stream, a refusal or the token limit is a fault even if the text so far is valid JSON. But what is known to be wrong
   with the model's output outranks an error that follows it, since an error may be retried, and bad output never is.
3. `_answer` gives a fault its redacted sample of the evidence.

The provider's failures travel as Faulted. Any other exception is haltline's own, and becomes an `internal_error`.

Nothing here retries or records, and the result is plain data with its evidence already redacted. That is why the same
code can run in the planner's process and on a worker.
"""

import asyncio
import re
import sys
from contextlib import suppress

from msgspec import structs

from haltline.protocol import limits, redact
from haltline.protocol.config import Api
from haltline.protocol.dialects.table import dialect_for
from haltline.protocol.faults import Fault, Faulted, Kind, as_exception, fault
from haltline.protocol.messages import Call, Exchange, Request, Turn
from haltline.protocol.ports import OnProgress
from haltline.protocol.reply.judge import judge
from haltline.protocol.secrets import Secrets
from haltline.subagents import blame
from haltline.subagents.providers import failures
from haltline.subagents.providers.base import Codec
from haltline.subagents.providers.chat import Chat
from haltline.subagents.providers.messages import Messages
from haltline.subagents.providers.replay import portable_id
from haltline.subagents.providers.responses import Responses
from haltline.subagents.senders import forwarded
from haltline.subagents.senders.clients import Client
from haltline.subagents.senders.response import TOO_LARGE, Response

CODECS: dict[Api, type[Codec]] = {"anthropic": Messages, "openai": Chat, "openai-responses": Responses}

_QUICK_BYTES = 64 * 1024  # a larger response is judged and redacted in a thread, so that other requests go on
_PLAIN_WORD = re.compile(r"req_\w{1,60}|[a-z_]{1,32}", re.ASCII)
_BASE64 = re.compile(r"[A-Za-z0-9+/\\]{200,}=*")  # JSON may escape its slashes and pluses


async def exchange(request: Request, client: Client, secrets: Secrets, on_progress: OnProgress) -> Exchange:
    """An exchange is returned whatever the provider does. Only cancellation is raised."""
    dialect = dialect_for(request.dialect, request.api, client.host)
    response = Response(request, CODECS[request.api](dialect), on_progress)
    try:
        await response.receive(client)
    except Exception as error:
        return _failed_here(response, error, secrets)
    return await judged(request, response, secrets)


async def judged(request: Request, response: Response, secrets: Secrets) -> Exchange:
    """A response is judged in the same way whether it came live or in a batch."""
    try:
        if response.received > _QUICK_BYTES:
            return await asyncio.to_thread(_answer, request, response, secrets)
        return _answer(request, response, secrets)
    except Exception as error:
        return _failed_here(response, error, secrets)


def _failed_here(response: Response, error: Exception, secrets: Secrets) -> Exchange:
    known = Exchange(response.status)
    with suppress(Exception):  # as much evidence as the bug allows
        known = _facts(response, secrets)
        if response.status:
            known = structs.replace(known, sample=redact.sample(response.evidence(), secrets)[0])
    return blame.failed_here(known, error, secrets)


def _answer(request: Request, response: Response, secrets: Secrets) -> Exchange:
    try:
        output = _conclude(request, response, secrets)
    except Faulted as error:
        failure, evidence = error.fault, response.evidence()
        has_files = request.all_media or (request.forwarded and request.forwarded.media)
        if has_files and error.offset is None:  # some errors quote the request
            failure = structs.replace(failure, message=_without_base64(failure.message))
            evidence = _without_base64(evidence)
        sample, mark = redact.sample(evidence, secrets, error.offset)
        return structs.replace(
            _facts(response, secrets),
            fault=structs.replace(failure, message=redact.line(failure.message, secrets)),
            billed=failures.is_billed(response.status, failure) if response.status else response.may_have_left,
            sample=sample if response.status else None,
            mark=mark,
            retry_after=response.retry_after(),
        )
    return structs.replace(
        _facts(response, secrets),
        reply=output.reply,
        turn=output.turn,
        body=output.body,
        text=output.text,
        final=output.final,
    )


def _without_base64(text: str) -> str:
    return _BASE64.sub(lambda run: f"[{len(run[0]):,} characters of base64]", text)


def _facts(response: Response, secrets: Secrets) -> Exchange:
    codec = response.codec
    finish = codec.finish and sys.intern(_redacted_word(codec.finish, secrets))
    request_id = response.request_id and _redacted_word(response.request_id, secrets)
    return Exchange(response.status, request_id, finish, codec.usage(), thought=codec.thought)


def _conclude(request: Request, response: Response, secrets: Secrets) -> Exchange:
    """Valid output is returned without the facts about the response. Any other raises Faulted."""
    if response.has_error_status:
        raise as_exception(response.status_fault())
    if not response.streamed and not response.stopped_by:
        response.read_whole()
    _check_ending(request, response)
    undelivered = _delivery_fault(response)
    if undelivered and response.codec.ending != "whole":
        raise as_exception(undelivered)
    output = _judged_output(request, response, secrets)
    if undelivered:
        raise as_exception(undelivered)
    return output


def _check_ending(request: Request, response: Response) -> None:
    codec = response.codec
    finish, ending, usage = codec.finish, codec.ending, codec.usage()
    if ending == "refused" or codec.refusal:
        cause = "content_filter" if ending == "refused" and finish != "refusal" else "refusal"
        message = codec.refusal or f'the provider ended the reply with "{finish}"'
        raise Faulted("refused", cause, f"{message}: {codec.grounds}" if codec.grounds else message)
    reached_limit = usage is not None and (usage.output_tokens or 0) >= request.max_tokens
    may_be_cut = request.forwarded and request.forwarded.may_be_cut
    if (ending == "cut" or reached_limit) and not may_be_cut:
        with suppress(Faulted):  # a call may have been cut before its name
            if calls := response.calls():
                _, _, response.bad_arguments = calls[-1]
        if ending == "cut":
            message = f'the provider cut the reply with "{finish}"'
        else:
            message = f"the output reached max_tokens ({request.max_tokens:,})"
        raise Faulted("invalid_json", "truncated", message, len(response.evidence()))
    if ending in ("schema", "malformed"):
        kind: Kind = "invalid_schema" if ending == "schema" else "invalid_json"
        raise Faulted(kind, "provider_reported", f'the provider ended the reply with "{finish}"')


def _delivery_fault(response: Response) -> Fault | None:
    """An error, a cut stream or an unknown ending means that the output is not whole, whatever it says."""
    codec, stopped_by = response.codec, response.stopped_by
    finish = codec.finish
    if codec.errors:
        in_stream = bool(response.streamed) and finish != "error"
        reported = [failures.of_error_object(error, in_stream=in_stream) for error in codec.errors]
        return next((each for each in reported if each.category == "logical"), reported[-1])
    # Once the finish reason has come the stream has said it all, and a broken connection loses nothing.
    if stopped_by and not (finish and stopped_by.kind == "transport_error"):
        return stopped_by
    if finish is None and not codec.closed:
        return fault("transport_error", "stream_cut", "the stream ended before its finish reason")
    if finish is None:
        return fault("gateway_error", "finish_reason", "the reply has no finish reason")
    if codec.ending_of(finish) is None:
        return fault("gateway_error", "finish_reason", f'the finish reason "{finish}" is not known to be good')
    return None


def _judged_output(request: Request, response: Response, secrets: Secrets) -> Exchange:
    text, calls = response.text(), response.calls()
    if len(text) > limits.REPLY_BYTES // 4 and len(text.encode(errors="replace")) > limits.REPLY_BYTES:
        raise Faulted("invalid_json", "too_large", TOO_LARGE)
    if request.forwarded:
        return forwarded.judged_output(request, response, text, calls, secrets)
    if not calls:
        return Exchange(reply=judge(text, request.contract))
    return Exchange(turn=_turn(request, response, text, calls))


def _turn(request: Request, response: Response, text: str, raw_calls: list[tuple[str, str, str]]) -> Turn:
    if not request.tools:
        _, name, _ = raw_calls[0]
        raise Faulted("invalid_json", "tool_call", f'the model called "{name}", and this brief has no tools')
    taken_ids = {call.id for each in request.rounds if each.turn for call in each.turn.calls}
    calls = []
    for number, (call_id, name, raw_arguments) in enumerate(raw_calls):
        arguments = response.arguments(name, raw_arguments)
        if not call_id or not call_id.isprintable() or call_id in taken_ids:  # some models need their own back
            call_id = portable_id(f"{len(request.rounds)} {number}")
        taken_ids.add(call_id)
        calls.append(Call(call_id, name, arguments))
    with response.decoding():
        native = response.codec.native([call.id for call in calls], [call.arguments for call in calls])
    return response.turn(text, calls, native)


def _redacted_word(text: str, secrets: Secrets) -> str:
    """An id or a finish reason comes with every reply, so a plain one is spared the search for patterns."""
    if _PLAIN_WORD.fullmatch(text) and not secrets.suspects(text.encode()):
        return text
    return redact.line(text, secrets, 200)
