"""The planner starts one workflow for each request, and names it by the request's key in the ledger."""

import asyncio
import time
import uuid
import zlib
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from haltline.protocol import limits
from haltline.protocol.config import Provider, Temporal
from haltline.protocol.errors import HaltlineError, Refused, Unreachable
from haltline.protocol.faults import Faulted, fault
from haltline.protocol.messages import Exchange, Request
from haltline.protocol.ports import OnProgress
from haltline.protocol.secrets import Secrets
from haltline.subagents.senders.temporal import shared

_PING = 6.0  # seconds that a worker has to answer
_WATCH = 3.0  # seconds between looks at a slow request
_LOCAL_START = 3600.0  # a worker may have to download its model first
_RPC_TIMEOUT = timedelta(seconds=20)
_UNKNOWN_ACTIVITY = "NotFoundError"  # how Temporal's worker fails an activity whose name it does not have
Handle = WorkflowHandle[Any, bytes]


class Remote:
    def __init__(
        self, settings: Temporal, providers: Mapping[str, Provider], environ: Mapping[str, str], secrets: Secrets
    ) -> None:
        self._settings, self._providers, self._environ, self._secrets = settings, providers, environ, secrets
        self._client: Client | None = None
        self._reached: set[str] = set()
        self._pings: dict[str, tuple[float, asyncio.Task[bool]]] = {}

    async def connect(self) -> Client:
        self._client = self._client or await shared.connect(self._settings, self._environ)
        return self._client

    async def prepare(self, provider: str, model: str) -> None:
        queue = self._queue(provider)
        if queue not in self._reached:
            if not await self._has_worker(queue):
                raise Refused(_no_worker(queue))
            self._reached.add(queue)

    def vet(self, request: Request) -> None:
        data = msgspec.json.encode(request)
        if self._secrets.suspects(data) and self._secrets.spans(data.decode()):
            raise Faulted("bad_input", "credential", "the prompt holds a credential, which must not enter Temporal")
        for each in request.all_media:  # base64 hides it from the search above
            if self._secrets.suspects(each.data) and self._secrets.spans(each.data.decode(errors="replace")):
                message = f"{each.name} holds a credential, which must not enter Temporal"
                raise Faulted("bad_input", "credential", message)
        if len(data) > limits.TEMPORAL_BYTES * 0.9 and _is_too_large(data):
            message = "the request is larger than Temporal's limit of 2 MB compressed"
            if largest := max(request.all_media, key=lambda each: len(each.data), default=None):
                message += f". Its largest file is {largest.name}, with {len(largest.data):,} bytes"
                message += ". Send less with split or documents: text, or run without the executor"
            raise Faulted("bad_input", "too_large", message)

    async def send(self, request: Request, request_key: str, on_progress: OnProgress) -> Exchange:
        client, queue = await self.connect(), self._queue(request.provider)
        seconds = request.timeout + (_LOCAL_START if self._providers[request.provider].local else 60)
        try:
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(
                    shared.REQUEST,
                    args=[shared.pack(request), seconds],
                    id=_workflow_id(request_key),
                    task_queue=queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    task_timeout=timedelta(seconds=5),
                    rpc_timeout=_RPC_TIMEOUT,
                )
        except RPCError as error:
            raise self._server_lost(error) from None
        return await self._answer(request_key)

    async def collect(self, request_keys: Collection[str]) -> AsyncGenerator[dict[str, Exchange]]:
        await self.connect()
        waiting = {asyncio.create_task(self._answer(key)): key for key in request_keys}
        try:
            while waiting:
                ended, _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                for task in ended:
                    yield {waiting.pop(task): task.result()}
        finally:
            for task in waiting:
                task.cancel()
            await asyncio.gather(*waiting, return_exceptions=True)

    async def _answer(self, request_key: str) -> Exchange:
        """The loss of the server is raised, and the request can then be collected later."""
        handle: Handle = (await self.connect()).get_workflow_handle(_workflow_id(request_key), result_type=bytes)
        result = asyncio.create_task(handle.result())
        try:
            while True:
                await asyncio.wait([result], timeout=_WATCH)
                if result.done():
                    return shared.unpack(result.result(), Exchange)
                if await self._is_stranded(handle):
                    return await self._abandon(handle)
        except WorkflowFailureError:
            return await self._salvage(handle)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise self._server_lost(error) from None
            message = "Temporal has no record of the request: it never started, or is past the retention period"
            return Exchange(fault=fault("interrupted", "request_out", message))
        finally:
            result.cancel()
            await asyncio.gather(result, return_exceptions=True)

    def _queue(self, provider: str) -> str:
        own = self._providers[provider].task_queue if provider in self._providers else None
        return own or self._settings.task_queue

    async def _is_stranded(self, handle: Handle) -> bool:
        """A request is stranded if no worker has it, and none that could take it is known to be on its queue."""
        described = await handle.describe(rpc_timeout=_RPC_TIMEOUT)
        pending = described.raw_description.pending_activities
        if any(each.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED for each in pending):
            return False  # the server itself watches that worker's heartbeats
        return described.workflow_type != shared.REQUEST or not await self._has_worker(described.task_queue)

    async def _abandon(self, handle: Handle) -> Exchange:
        """Nothing else would end a workflow that has no worker, and a later worker would send its request unasked."""
        try:
            await handle.terminate(reason="no worker is left", rpc_timeout=_RPC_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # which means that it has just ended
                raise
        return await self._salvage(handle)

    async def _salvage(self, handle: Handle) -> Exchange:
        """The history of a workflow that did not complete may hold the answer, or prove that nothing was sent."""
        events = (await handle.fetch_history(rpc_timeout=_RPC_TIMEOUT)).events
        queue = events[0].workflow_execution_started_event_attributes.task_queue.name
        for event in events:
            if event.HasField("activity_task_completed_event_attributes"):
                return shared.unpack(event.activity_task_completed_event_attributes.result.payloads[0].data, Exchange)
            if event.activity_task_failed_event_attributes.failure.application_failure_info.type == _UNKNOWN_ACTIVITY:
                message = f'a worker on the task queue "{queue}" has another version of haltline, and sent nothing'
                return _unsent(f"{message}. Give the planner and all of its workers the same version")
        if any(event.HasField("activity_task_scheduled_event_attributes") for event in events):
            message = "the worker died with the request, which may have been billed"
            return Exchange(fault=fault("interrupted", "worker_lost", message))
        return _unsent(_no_worker(queue))

    async def _has_worker(self, queue: str) -> bool:
        """All who ask at about the same time share one ping."""
        at, ping = self._pings.get(queue, (0.0, None))
        if ping is None or (ping.done() and time.monotonic() - at > _PING + _WATCH):
            ping = asyncio.create_task(self._ping(queue))
            self._pings[queue] = (time.monotonic(), ping)
        return await asyncio.shield(ping)

    async def _ping(self, queue: str) -> bool:
        client = await self.connect()
        try:
            await client.execute_workflow(
                shared.PING,
                id=f"haltline-ping-{uuid.uuid4().hex}",
                task_queue=queue,
                execution_timeout=timedelta(seconds=_PING),
                task_timeout=timedelta(seconds=2),
                rpc_timeout=_RPC_TIMEOUT,
            )
        except WorkflowFailureError:
            return False
        except RPCError as error:
            raise self._server_lost(error) from None
        return True

    def _server_lost(self, error: RPCError) -> HaltlineError:
        if self._reached:
            return Unreachable(f"the Temporal server was lost ({error.message}). Once it is back: haltline resume")
        if error.status in (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED):
            return shared.no_server(self._settings.address or "its address", error)
        return Refused(f"the Temporal server says: {error.message}")


def _is_too_large(data: bytes) -> bool:
    """Compressing stops at the limit, since other requests wait meanwhile."""
    compressor, size = zlib.compressobj(), 0
    for start in range(0, len(data), limits.MB):
        size += len(compressor.compress(data[start : start + limits.MB]))
        if size > limits.TEMPORAL_BYTES:
            return True
    return size + len(compressor.flush()) > limits.TEMPORAL_BYTES


def _workflow_id(request_key: str) -> str:
    return f"haltline-{request_key}"


def _unsent(message: str) -> Exchange:
    return Exchange(billed=False, fault=fault("provider_error", "no_worker", message))


def _no_worker(queue: str) -> str:
    where = "On a machine with the keys and the same version of haltline"
    return f'no worker answers on the task queue "{queue}". {where}, run: haltline worker FILE'
