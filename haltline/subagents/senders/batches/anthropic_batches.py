from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import aclosing
from datetime import datetime

import msgspec
from msgspec import Struct

from haltline.protocol.dialects.batches import ANTHROPIC
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Request
from haltline.subagents.providers.base import Json
from haltline.subagents.providers.messages import Messages
from haltline.subagents.senders.batches import Progress, Search, Unanswered
from haltline.subagents.senders.batches.base import BatchService, Downloads, ResultLine, read_line, text_or_none
from haltline.subagents.senders.batches.calls import Created, Id

_PIECES_PER_WRITE = 64

# The status that each type of error has live.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class _Batch(Struct):
    id: Id
    processing_status: str
    created_at: datetime
    request_counts: dict[str, int]

    @property
    def has_ended(self) -> bool:
        return self.processing_status == "ended"

    @property
    def total(self) -> int:
        return sum(self.request_counts.values())


class _Page(Struct):
    data: list[_Batch]
    has_more: bool


class _Line(Struct):
    params: dict[str, msgspec.Raw]


class _Body:
    """The body is sent in pieces, and never copied whole. Unlike a generator, it can be read again with a new key."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._pieces = pieces

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for start in range(0, len(self._pieces), _PIECES_PER_WRITE):
            yield b"".join(self._pieces[start : start + _PIECES_PER_WRITE])


class AnthropicBatches(BatchService):
    path = "/v1/messages/batches"
    most_requests, most_bytes = ANTHROPIC.most_requests, ANTHROPIC.most_bytes

    def line(self, request: Request, request_key: str) -> bytes:
        return msgspec.json.encode({"custom_id": request_key, "params": self._body(request)})

    async def poll(self, batch_id: str) -> Progress:
        batch = await self._batch(batch_id)
        finished = batch.total - batch.request_counts.get("processing", 0)
        is_counted = finished or self.rules.counts_while_running
        return Progress(batch.has_ended, finished if is_counted else None, batch.total)

    async def _create(self, lines: Sequence[bytes], label: str) -> str:
        headers: dict[str, str] = {}
        pieces = [b'{"requests":[']
        for line in lines:
            headers |= Messages.headers_for(msgspec.json.decode(line, type=_Line).params)
            pieces += [line, b","]
        pieces[-1] = b"]}"
        size = sum(map(len, pieces))
        headers["Content-Length"] = str(size)
        created = await self._calls.post(self.path, Created, headers, size, content=_Body(pieces))
        return created.id

    async def _search(self, label: str, keys: Collection[str], since: float, others: Collection[str]) -> Search:
        """A batch has no label here. Its time and size make it a candidate, and only its results prove it ours."""
        is_certain = True
        async for batch in self._listed(since):
            if batch.id in others or batch.total != len(keys):
                continue
            key = await self._a_key_of(batch) if batch.has_ended else None
            if key is None:
                is_certain = False
            elif key in keys:
                return Search(batch.id, is_certain=True)
        return Search(None, is_certain)

    async def _listed(self, since: float) -> AsyncIterator[_Batch]:
        """The newest batch comes first."""
        cursors = [""]
        while True:
            page = await self._calls.get(f"{self.path}?limit=1000{cursors[-1]}", _Page)
            for batch in page.data:
                if batch.created_at.timestamp() < self._earliest(since):
                    return
                yield batch
            if not page.has_more:
                return
            if not page.data or (cursor := f"&after_id={page.data[-1].id}") in cursors:
                raise Unanswered("the list of batches does not go on to its next page")
            cursors.append(cursor)

    async def _a_key_of(self, batch: _Batch) -> str | None:
        try:
            async with aclosing(self._calls.lines(self._results_path(batch.id))) as lines:
                async for line in lines:
                    key, result = read_line(line)
                    if result:
                        return key
        except Faulted:  # its results are no longer kept
            return None
        return None

    async def _is_running(self, batch_id: str) -> bool:
        batch = await self._batch(batch_id)
        return batch.processing_status == "in_progress"

    async def _downloads(self, batch_id: str) -> Downloads:
        batch = await self._batch(batch_id)
        if not batch.has_ended:
            raise Unanswered(f"batch {batch_id} has not ended")
        return Downloads([self._results_path(batch_id)], batch.total)

    def _outcome(self, result: Json) -> ResultLine | None:
        ending = result["result"]
        if ending["type"] in ("expired", "canceled"):
            return None
        if ending["type"] == "succeeded":
            return ResultLine(200, ending["message"])
        if ending["type"] != "errored":
            raise ValueError("a result of an unknown type")
        body = ending["error"]
        status = _STATUSES.get(body.get("error", body).get("type"), 400)
        return ResultLine(status, body, text_or_none(body.get("request_id")), is_free=True)

    async def _batch(self, batch_id: str) -> _Batch:
        return await self._calls.get(f"{self.path}/{batch_id}", _Batch)

    def _results_path(self, batch_id: str) -> str:
        """The batch's `results_url` is never used, since it could take the key to another host, or round a gateway."""
        return f"{self.path}/{batch_id}/results"
