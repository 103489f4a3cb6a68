"""Each call to a batch API is made once, with the client and the key of the provider's live requests."""

import asyncio
import hashlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar

import httpx2
import msgspec

from haltline.protocol import limits, redact
from haltline.protocol.dialects.batches import ANTHROPIC, OPENAI
from haltline.protocol.faults import Fault, Faulted, as_exception, fault
from haltline.protocol.secrets import Secrets
from haltline.subagents.providers import failures
from haltline.subagents.providers.error_bodies import codes_of, error_in
from haltline.subagents.senders.batches import Unanswered, refusals
from haltline.subagents.senders.batches.refusals import TurnedAway
from haltline.subagents.senders.clients import Client, status_of
from haltline.subagents.senders.keys import KeySource
from haltline.subagents.senders.response import BODY_BYTES, made_no_connection, network_fault
from haltline.system.deadline import deadline

SILENT_SECONDS = 120.0  # for an answer to start, and between its pieces
_SLOWEST_UPLOAD = 100_000  # bytes a second
_DOCUMENT_BYTES = 32 * limits.MB
_LINE_BYTES = BODY_BYTES + limits.MB  # so that a reply at its limit fits with what surrounds it

Method = Literal["get", "post"]
Shape = TypeVar("Shape")
Id = Annotated[str, msgspec.Meta(pattern=r"\A[\w-][\w.:-]{0,199}\Z")]  # it goes into paths and the ledger


class Created(msgspec.Struct):
    id: Id


class Failed(Unanswered):
    def __init__(self, failure: Fault, *, had_no_effect: bool = False) -> None:
        super().__init__(failure.message)
        self.fault, self.had_no_effect = failure, had_no_effect


def longest_upload(size: int) -> float:
    return SILENT_SECONDS + size / _SLOWEST_UPLOAD


class Calls:
    def __init__(self, client: Client, keys: KeySource, secrets: Secrets) -> None:
        self._client, self._keys = client, keys
        self.rules = ANTHROPIC if client.provider.api == "anthropic" else OPENAI
        self.host, self.secrets = client.host, secrets
        self.clock_ahead: float | None = None  # seconds by which the provider's clock was last seen to lead ours

    async def get(self, path: str, shape: type[Shape]) -> Shape:
        return await self._document(await self._open("get", path, {}, 0), shape)

    async def post(
        self, path: str, shape: type[Shape], headers: Mapping[str, str] = {}, size: int = 0, **payload: Any
    ) -> Shape:
        return await self._document(await self._open("post", path, headers, size, **payload), shape)

    async def lines(self, path: str) -> AsyncGenerator[bytes]:
        """Blank lines are passed over, and a line that is too long for any reply is cut."""
        http = await self._open("get", path, {"Accept": "application/binary"}, 0)
        try:
            line = bytearray()
            async for chunk in self._chunks(http):
                *endings, rest = chunk.split(b"\n")
                for ending in endings:
                    line += ending
                    if line.strip():
                        yield bytes(line[:_LINE_BYTES])
                    line.clear()
                if len(line) < _LINE_BYTES:
                    line += rest
            if line.strip():
                yield bytes(line[:_LINE_BYTES])
        finally:
            await self._close(http)

    async def key_digest(self, salt: str) -> str:
        """The address and the plan's headers go in too, since either can lead the same key to another project."""
        await self._keys.prepare()
        client = self._client
        whose = msgspec.json.encode((self._keys.key, client.address.geturl(), sorted(client.own_headers.items())))
        return await asyncio.to_thread(_digest, whose, salt)

    def redacted(self, failure: Fault) -> Fault:
        return fault(failure.kind, failure.cause, redact.line(failure.message, self.secrets))

    async def _open(
        self, method: Method, path: str, headers: Mapping[str, str], size: int, **payload: Any
    ) -> httpx2.Response:
        """The response is left unread. Only a call whose key was refused, and so did nothing, is made again."""
        may_renew = True
        while True:
            await self._keys.prepare()
            renewals = self._keys.renewals
            async with self._on_the_network(longest_upload(size)):
                http = await self._client.call(method, path, headers, **payload)
            with suppress(KeyError, ValueError, OverflowError):
                self.clock_ahead = parsedate_to_datetime(http.headers["date"]).timestamp() - time.time()
            status = status_of(http)
            if status < 300:
                return http
            error = await self._error_of(http, status, may_be_turned_away=method == "post")
            if not (status == 401 and may_renew and await self._keys.renew(renewals)):
                raise error
            may_renew = False

    async def _error_of(self, http: httpx2.Response, status: int, *, may_be_turned_away: bool) -> Failed | Faulted:
        body = b""
        with suppress(Failed):  # the status says enough
            body = await self._body(http, limits.MB)
        text = body.decode(errors="replace")
        failure = self.redacted(failures.of_status(status, text))
        if may_be_turned_away and status < 500:
            codes, wait = codes_of(error_in(text)), failures.retry_after(http.headers) or 0.0
            if refusal := refusals.of_batch(self.rules, _about_no_reply(failure), codes, status, wait):
                return TurnedAway(refusal)
        if status >= 500 or status == 408:
            return Failed(failure)
        if status == 429:
            return Failed(failure, had_no_effect=True)
        return as_exception(_about_no_reply(failure))

    async def _document(self, http: httpx2.Response, shape: type[Shape]) -> Shape:
        body = await self._body(http, _DOCUMENT_BYTES)
        try:
            return msgspec.json.decode(body, type=shape)
        except (ValueError, RecursionError):
            what = "a web page" if body.lstrip().startswith(b"<") else "not what the batch API sends"
            message = f"HTTP {status_of(http)}, but the body is {what}"
            raise Failed(fault("gateway_error", "not_a_reply", message)) from None

    async def _body(self, http: httpx2.Response, most: int) -> bytes:
        body = bytearray()
        try:
            async for chunk in self._chunks(http):
                body += chunk
                if len(body) > most:
                    break
        finally:
            await self._close(http)
        return bytes(body)

    async def _chunks(self, http: httpx2.Response) -> AsyncIterator[bytes]:
        chunks = http.aiter_bytes()
        while True:
            async with self._on_the_network(SILENT_SECONDS, is_connected=True):
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk

    async def _close(self, http: httpx2.Response) -> None:
        with suppress(Failed):
            async with self._on_the_network(SILENT_SECONDS):
                await http.aclose()

    @asynccontextmanager
    async def _on_the_network(self, seconds: float, *, is_connected: bool = False) -> AsyncIterator[None]:
        try:
            async with deadline(seconds) as limit:
                yield
        except Exception as error:
            if limit.expired():
                raise Failed(fault("transport_error", "timeout", f"no answer within {seconds:.0f} s")) from None
            failure = network_fault(error)
            if failure is None:
                raise
            raise Failed(self.redacted(failure), had_no_effect=not is_connected and made_no_connection(error)) from None


def _about_no_reply(failure: Fault) -> Fault:
    """What is said of a whole batch is no verdict on any one request, and must not wait for each to be changed."""
    if failure.category == "logical" or failure.cause == "too_large":
        return fault("provider_error", "bad_request", failure.message)
    return failure


@lru_cache(maxsize=256)
def _digest(whose: bytes, salt: str) -> str:
    """It is salted and slow, so guesses are dear, and so short that one in four billion wrong guesses fits too."""
    return hashlib.scrypt(whose, salt=salt.encode(), n=2**14, r=8, p=1, dklen=4).hex()
