"""A response from Bedrock is given the form in which the Messages API would have sent it.

The SDK can do this too, but it passes over a frame that it does not understand, and that could be part of a reply.
"""

import base64
import json
from collections.abc import AsyncIterator

import httpx2
from botocore.eventstream import EventStreamBuffer, EventStreamMessage, ParserError

from haltline.protocol import limits
from haltline.protocol.faults import Faulted


def as_messages_response(response: httpx2.Response) -> httpx2.Response:
    headers = response.headers.copy()
    headers.pop("content-encoding", None)  # the body is read through the first response, which decodes it
    if request_id := headers.get("x-amzn-requestid"):
        headers["request-id"] = request_id
    return httpx2.Response(
        response.status_code, headers=headers, stream=_Body(response), extensions=response.extensions
    )


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = self._response.aiter_bytes()
        if error_type := self._response.headers.get("x-amzn-errortype"):
            return _typed_error(error_type.partition(":")[0], chunks)  # after the colon comes a namespace
        return events_of(chunks)

    async def aclose(self) -> None:
        await self._response.aclose()


async def _typed_error(error_type: str, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    body = b""
    async for chunk in chunks:
        body += chunk
        if len(body) > limits.MB:
            break
    yield _error(error_type, body)


async def events_of(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Binary frames become server-sent events. Any other body, such as a gateway's own page, passes unchanged."""
    first = await anext(chunks, b"")
    if not first.startswith((b"\0", b"\1")):  # a frame starts with its length, which is under 2**25
        yield first
        async for other in chunks:
            yield other
        return
    yield b": frames from Bedrock\n\n"  # so that a cut in the first frame is a cut stream too
    frames = EventStreamBuffer()
    chunk: bytes | None = first
    while chunk is not None:
        frames.add_data(chunk)
        try:
            for frame in frames:
                yield _event(frame)
        except (ParserError, ValueError, LookupError, TypeError):
            raise Faulted("gateway_error", "not_a_reply", "a frame of Bedrock's stream is damaged") from None
        chunk = await anext(chunks, None)


def _event(frame: EventStreamMessage) -> bytes:
    headers = frame.headers
    if headers[":message-type"] == "exception":
        data = _error(headers[":exception-type"], frame.payload)
    elif headers[":message-type"] == "error":
        data = _error(headers[":error-code"], headers.get(":error-message", "").encode())
    elif headers[":event-type"] == "chunk":
        data = base64.b64decode(json.loads(frame.payload)["bytes"], validate=True)
    else:
        return b": an event of another type\n\n"  # AWS may add some, and only chunks carry the reply
    return b"".join(b"data: " + line + b"\n" for line in data.splitlines()) + b"\n"


def _error(error_type: str, body: bytes) -> bytes:
    message = body.decode(errors="replace")
    try:
        document = json.loads(message)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, dict):
        message = document.get("message") or document.get("Message") or message
    return json.dumps({"type": "error", "error": {"type": error_type, "message": message}}).encode()
