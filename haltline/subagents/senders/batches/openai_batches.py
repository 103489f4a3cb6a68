import io
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from haltline.protocol.config import Api
from haltline.protocol.dialects.batches import OPENAI
from haltline.protocol.faults import Fault, as_exception, fault
from haltline.protocol.messages import Request
from haltline.subagents.providers.base import Json
from haltline.subagents.senders.batches import Progress, Search, Unanswered
from haltline.subagents.senders.batches.base import BatchService, Downloads, ResultLine, text_or_none
from haltline.subagents.senders.batches.calls import Calls, Created, Failed, Id
from haltline.subagents.senders.batches.refusals import Refusal, of_batch
from haltline.subagents.senders.exchange import CODECS

_LABEL = "haltline"  # the key in a batch's metadata
_ENDED = ("completed", "failed", "expired", "cancelled")
_NOT_RUN = ("batch_expired", "batch_cancelled")
_OUT_OF_CREDIT = ("insufficient_quota", "billing_hard_limit_reached")
_REASONS_SHOWN = 3


class _Counts(Struct, frozen=True):
    total: int = 0
    completed: int = 0
    failed: int = 0


class _Error(Struct):
    code: str | None = None
    message: str | None = None


class _Errors(Struct):
    data: list[_Error] | None = None


class _Batch(Struct):
    status: str
    request_counts: _Counts | None = None
    errors: _Errors | None = None
    input_file_id: Id | None = None
    output_file_id: Id | None = None
    error_file_id: Id | None = None

    @property
    def counts(self) -> _Counts:
        return self.request_counts or _Counts()


class _Listed(Struct):
    id: Id
    created_at: float
    metadata: dict[str, Any] | None = None


class _Page(Struct):
    data: list[_Listed]
    has_more: bool


class OpenAIBatches(BatchService):
    path = "/batches"
    most_requests, most_bytes = OPENAI.most_requests, OPENAI.most_bytes

    def __init__(self, calls: Calls, api: Api) -> None:
        super().__init__(calls)
        self._endpoint = f"/v1{CODECS[api].path}"

    def line(self, request: Request, request_key: str) -> bytes:
        line = {"custom_id": request_key, "method": "POST", "url": self._endpoint, "body": self._body(request)}
        return msgspec.json.encode(line) + b"\n"

    async def poll(self, batch_id: str) -> Progress:
        batch = await self._batch(batch_id)
        counts = batch.counts
        return Progress(batch.status in _ENDED, counts.completed + counts.failed, counts.total, self._refusal(batch))

    def _refusal(self, batch: _Batch) -> Refusal | Fault | None:
        if batch.status != "failed" or batch.counts.completed or batch.output_file_id:
            return None
        errors = (batch.errors and batch.errors.data) or []
        reasons = list(dict.fromkeys(filter(None, (error.message or error.code for error in errors))))
        message = f"the batch was rejected: {'; '.join(reasons[:_REASONS_SHOWN]) or 'no reason was given'}"
        codes = [error.code for error in errors if error.code]
        is_over_a_limit = any(code in _OUT_OF_CREDIT or code in self.rules.limit_codes for code in codes)
        failure = self._calls.redacted(fault("provider_error", "quota" if is_over_a_limit else "bad_request", message))
        return of_batch(self.rules, failure, codes) or failure

    async def _create(self, lines: Sequence[bytes], label: str) -> str:
        order = {"input_file_id": await self._upload(lines), "endpoint": self._endpoint, "completion_window": "24h"}
        body = msgspec.json.encode({**order, "metadata": {_LABEL: label}})
        created = await self._calls.post(self.path, Created, content=body)
        return created.id

    async def _upload(self, lines: Sequence[bytes]) -> str:
        content = b"".join(lines)
        in_pieces = io.BytesIO(content)  # as bytes, it would be copied whole on its way to the socket
        form = {"body": {"purpose": "batch"}, "files": [("file", ("batch.jsonl", in_pieces, "application/jsonl"))]}
        try:
            file = await self._calls.post(
                "/files", Created, {"Content-Type": "multipart/form-data"}, len(content), **form
            )
        except Failed as error:  # a file alone runs nothing
            raise as_exception(error.fault) from None
        return file.id

    async def _search(self, label: str, keys: Collection[str], since: float, others: Collection[str]) -> Search:
        cursors = [""]
        while True:
            page = await self._calls.get(f"{self.path}?limit=100{cursors[-1]}", _Page)
            for batch in page.data:
                if batch.id not in others and (batch.metadata or {}).get(_LABEL) == label:
                    return Search(batch.id, is_certain=True)
            if not page.has_more or self._is_past(page, since):
                return Search(None, is_certain=True)
            if not page.data or (cursor := f"&after={page.data[-1].id}") in cursors:
                raise Unanswered("the list of batches does not go on to its next page")
            cursors.append(cursor)

    def _is_past(self, page: _Page, since: float) -> bool:
        """Later pages are too old only if this one shows that it is newest first, since no order is promised."""
        times = [batch.created_at for batch in page.data]
        return bool(times) and times[-1] < min(times[0], self._earliest(since))

    async def _is_running(self, batch_id: str) -> bool:
        batch = await self._batch(batch_id)
        return batch.status not in (*_ENDED, "cancelling", "finalizing")

    async def _downloads(self, batch_id: str) -> Downloads:
        batch = await self._batch(batch_id)
        if batch.status not in _ENDED:
            raise Unanswered(f"batch {batch_id} has not ended")
        counts = batch.counts
        paths = [_content_of(file) for file in (batch.output_file_id, batch.error_file_id) if file]
        finished = counts.completed + counts.failed
        stopped_early = batch.status in ("expired", "cancelled") and (finished < counts.total or not counts.total)
        can_be_counted = batch.request_counts or not paths
        if stopped_early and can_be_counted and batch.input_file_id:
            return Downloads(paths, finished, [_content_of(batch.input_file_id)])
        return Downloads(paths, max(finished, counts.total))

    def _outcome(self, result: Json) -> ResultLine | None:
        response, error = result.get("response"), result.get("error") or {}
        if response and (response.get("body") or not error):
            status, body = response["status_code"], response["body"]
            if type(status) is not int or not 200 <= status < 600:
                raise ValueError("not a status")
            if error and status < 300:
                body = {**body, "error": error}
            return ResultLine(status, body, text_or_none(response.get("request_id")))
        if error["code"] in _NOT_RUN:
            return None
        return ResultLine(408 if error["code"] == "request_timeout" else 200, {"error": error})

    async def _batch(self, batch_id: str) -> _Batch:
        return await self._calls.get(f"{self.path}/{batch_id}", _Batch)


def _content_of(file_id: str) -> str:
    return f"/files/{file_id}/content"
