import asyncio
import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import aclosing
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct, structs

from haltline.protocol import redact
from haltline.protocol.dialects.table import dialect_for
from haltline.protocol.faults import Faulted, as_exception, fault
from haltline.protocol.messages import Exchange, Request
from haltline.protocol.wording import many
from haltline.subagents.providers.base import Codec, Json
from haltline.subagents.senders.batches import Progress, Search, Unanswered
from haltline.subagents.senders.batches.calls import Calls, Created, Failed, longest_upload
from haltline.subagents.senders.batches.refusals import TurnedAway
from haltline.subagents.senders.exchange import CODECS, judged
from haltline.subagents.senders.response import BODY_BYTES, SHAPE_ERRORS, TOO_LARGE, Response

SETTLE_SECONDS = 2.0  # for a batch to be listed once its submission has arrived
_SETTLE_PER_REQUEST = 0.002
_HOUR = 3600
_KEY = re.compile(rb'"custom_id"\s*:\s*"([\w-]{1,64})"')

RequestOf = Callable[[str], Request | None]


class ResultLine(NamedTuple):
    """One request's result is put as the response that it would have had live."""

    status: int
    body: Any
    request_id: str | None = None
    is_free: bool = False  # whatever its status would mean live


class Downloads(NamedTuple):
    paths: list[str]
    expected: int  # results in them all
    inputs: Sequence[str] = ()  # the path of what was submitted, if requests that never ran may have no result


class _Flaws(Struct):
    garbled: dict[str, Exchange] = {}  # by key
    missing: int = 0  # results that are not there, or whose key cannot be read


class BatchService(ABC):
    """Each call raises Unanswered, or Faulted if asking again would not help. Both are already redacted."""

    path: ClassVar[str]
    most_requests: int
    most_bytes: int  # of all the lines together

    def __init__(self, calls: Calls) -> None:
        self._calls, self.rules = calls, calls.rules

    @abstractmethod
    def line(self, request: Request, request_key: str) -> bytes:
        """A batch has one model. No key may ever be used again, since `find` goes by the keys."""

    @abstractmethod
    async def poll(self, batch_id: str) -> Progress: ...

    @abstractmethod
    async def _create(self, lines: Sequence[bytes], label: str) -> str: ...

    @abstractmethod
    async def _search(self, label: str, keys: Collection[str], since: float, others: Collection[str]) -> Search: ...

    @abstractmethod
    async def _is_running(self, batch_id: str) -> bool:
        """A batch that is being cancelled is not running."""

    @abstractmethod
    async def _downloads(self, batch_id: str) -> Downloads: ...

    @abstractmethod
    def _outcome(self, result: Json) -> ResultLine | None:
        """A request that expired or was cancelled gives None. A shape that is not the API's raises."""

    async def key_digest(self, salt: str) -> str:
        return await self._calls.key_digest(salt)

    async def submit(self, lines: Sequence[bytes], label: str) -> str:
        """The result is the batch's id. After Faulted, such as TurnedAway, it is certain that no batch was created."""
        try:
            return await self._create(lines, label)
        except Failed as error:
            if error.had_no_effect:
                raise as_exception(error.fault) from None
            raise
        except Faulted as error:
            if error.fault.cause != "not_found":
                raise
            message = f"this provider may have no batch API, so try without `batch`. It answered {error}"
            raise Faulted("provider_error", "not_found", message) from None

    async def find(self, label: str, keys: Collection[str], since: float, others: Collection[str]) -> Search:
        """The submission began at `since`, and its answer was lost. `others` are batches known not to be it."""
        search = await self._search(label, keys, since, others)
        may_be_arriving = time.time() < since + 2 * longest_upload(self.most_bytes)
        if search == Search(None, is_certain=True) and may_be_arriving:
            await asyncio.sleep(SETTLE_SECONDS + _SETTLE_PER_REQUEST * len(keys))
            return await self._search(label, keys, since, others)
        return search

    async def cancel(self, batch_id: str) -> None:
        try:
            await self._calls.post(f"{self.path}/{batch_id}/cancel", Created)
        except TurnedAway as error:
            raise Unanswered(str(error)) from None
        except Faulted:
            if await self._is_running(batch_id):
                raise

    async def results(self, batch_id: str, request_of: RequestOf) -> AsyncGenerator[tuple[str, Exchange | None]]:
        """Each key for which `request_of` gives a request comes once, with None if it expired or was cancelled.

        Results that are garbled or too few are downloaded again, since a download can be cut with no sign of it.
        If some are still missing, Faulted is raised after the rest.
        """
        downloads = await self._downloads(batch_id)
        read: set[str] = set()
        earlier: _Flaws | None = None
        while True:
            flaws = _Flaws()
            async with aclosing(self._lines(downloads.paths)) as lines:
                async for line in lines:
                    key, result = read_line(line)
                    if key is None and line.lstrip().startswith(b"<"):
                        raise Unanswered(f"a web page came in place of the results of batch {batch_id}")
                    if key is None:
                        flaws.missing += 1
                    elif result is None:
                        flaws.garbled[key] = self._garbled(line)
                    elif key not in read:
                        read.add(key)
                        if request := request_of(key):
                            yield key, await self._exchange(request, result, line)
            flaws.garbled = {key: answer for key, answer in flaws.garbled.items() if key not in read}
            flaws.missing = max(flaws.missing, downloads.expected - len(read) - len(flaws.garbled))
            if flaws in (_Flaws(), earlier):
                break
            if earlier:
                raise Unanswered(f"two downloads of the results of batch {batch_id} were damaged")
            earlier = flaws
        for key, answer in flaws.garbled.items():
            read.add(key)
            if request_of(key):
                yield key, answer
        if flaws.missing:
            message = f"the results of batch {batch_id} have {many(flaws.missing, 'line')} missing or unreadable"
            raise Faulted("gateway_error", "not_a_reply", message)
        async with aclosing(self._lines(downloads.inputs)) as lines:
            async for line in lines:
                key, _ = read_line(line)
                if key and key not in read and request_of(key):
                    yield key, None

    async def _lines(self, paths: Sequence[str]) -> AsyncGenerator[bytes]:
        for path in paths:
            async with aclosing(self._calls.lines(path)) as lines:
                async for line in lines:
                    yield line

    async def _exchange(self, request: Request, result: Json, line: bytes) -> Exchange | None:
        try:
            outcome = self._outcome(result)
            if outcome is None:
                return None
            body = json.dumps(outcome.body).encode()
        except SHAPE_ERRORS:
            return self._garbled(line)
        response = Response(request, self._codec(request), on_progress=lambda size: None)
        response.take(outcome.status, outcome.request_id, body)
        answer = await judged(request, response, self._calls.secrets)
        return structs.replace(answer, billed=False) if outcome.is_free else answer

    def _garbled(self, line: bytes) -> Exchange:
        failure = fault("gateway_error", "not_a_reply", "its line of the results is not what the batch API sends")
        if len(line) > BODY_BYTES:
            failure = fault("invalid_json", "too_large", TOO_LARGE)
        sample, _ = redact.sample(line.decode(errors="replace"), self._calls.secrets)
        return Exchange(200, fault=failure, sample=sample)

    def _codec(self, request: Request) -> Codec:
        return CODECS[request.api](dialect_for(request.dialect, request.api, self._calls.host))

    def _body(self, request: Request) -> Json:
        body = self._codec(request).body(request)
        return {key: value for key, value in body.items() if key not in ("stream", "stream_options")}

    def _earliest(self, since: float) -> float:
        """A batch that was submitted at `since` on our clock is no older than this on the provider's."""
        ahead = self._calls.clock_ahead
        if ahead is None:
            return since - 24 * _HOUR
        return since + min(ahead, 0) - _HOUR


def read_line(line: bytes) -> tuple[str | None, Json | None]:
    """A line gives its key, and its whole value if it is JSON. A garbled one has a key only if it shows exactly one."""
    try:
        result = json.loads(line)
        if isinstance(result["custom_id"], str):
            return result["custom_id"], result
    except SHAPE_ERRORS:
        if len(keys := _KEY.findall(line)) == 1:
            return keys[0].decode(), None
    return None, None


def text_or_none(value: Any) -> str | None:
    return value if isinstance(value, str) else None
