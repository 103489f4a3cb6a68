"""A worker sends the requests on its queues, to the providers in its own file and with its own keys."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

import msgspec
from temporalio import activity
from temporalio.worker import Worker

from haltline.protocol import limits, redact
from haltline.protocol.config import Provider, Temporal
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted, fault
from haltline.protocol.messages import Exchange, Request
from haltline.protocol.results import Event
from haltline.protocol.secrets import Secrets, map_texts
from haltline.subagents import blame
from haltline.subagents.senders.direct import Direct
from haltline.subagents.senders.temporal import shared
from haltline.subagents.senders.temporal.workflows import OneRequest, Ping


async def serve(
    settings: Temporal,
    providers: Mapping[str, Provider],
    local_models: set[str],
    concurrency: int,
    environ: Mapping[str, str],
    secrets: Secrets,
    root: str,
    emit: Callable[[Event], None],
    stop: asyncio.Event,
) -> None:
    """Once `stop` is set, the requests in hand are finished and no more are taken."""
    client = await shared.connect(settings, environ)
    async with AsyncExitStack() as stack:
        direct = Direct(providers, environ, secrets, root, emit, stack)
        for provider in providers.values():
            if not provider.local:  # importing an SDK would hold up heartbeats later
                try:
                    await direct.prepare(provider.name, "")
                except Faulted as error:
                    raise Refused(str(error)) from None

        @activity.defn(name=shared.REQUEST)
        async def one_request(packed: bytes) -> bytes:
            heartbeat = asyncio.create_task(_heartbeat())
            answer = Exchange(billed=False)
            try:
                request = await asyncio.to_thread(shared.unpack, packed, Request)
                answer = await _send(request, providers, local_models, direct, secrets)
                answer, packed_answer = await asyncio.to_thread(_fit_to_travel, answer, secrets)
            except Exception as error:  # raised, it would enter the history unredacted, and look like a dead worker
                return shared.pack(blame.failed_here(answer, error, secrets))
            finally:
                heartbeat.cancel()
            ending = answer.fault.kind if answer.fault else "answered"
            with suppress(OSError):  # a closed or full log must not lose a reply that was paid for
                emit(Event("notice", text=redact.line(f"{request.provider}/{request.model}: {ending}", secrets)))
            return packed_answer

        queues = sorted({provider.task_queue or settings.task_queue for provider in providers.values()})
        for queue in queues:
            worker = Worker(
                client,
                task_queue=queue,
                workflows=[OneRequest, Ping],
                activities=[one_request],
                max_concurrent_activities=concurrency,
                max_cached_workflows=0,  # so that no workflow is tied to a worker that may die
                disable_eager_activity_execution=True,
                max_heartbeat_throttle_interval=timedelta(seconds=2),
                graceful_shutdown_timeout=timedelta(hours=1),
            )
            await stack.enter_async_context(worker)
        emit(Event("notice", text=f"Serving {', '.join(providers)} on {', '.join(queues)}, {concurrency} at a time."))
        await stop.wait()


async def _heartbeat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(2)


async def _send(
    request: Request, providers: Mapping[str, Provider], local_models: set[str], direct: Direct, secrets: Secrets
) -> Exchange:
    provider = providers.get(request.provider)
    try:
        if provider is None or provider.api != request.api:
            message = f'the worker\'s file has no provider "{request.provider}" with api {request.api}'
            raise Faulted("provider_error", "worker", message)
        if provider.local and request.model not in local_models:  # the name is a path to load, or a download
            message = f"no role in the worker's file has the model {request.provider}/{request.model}"
            raise Faulted("provider_error", "worker", message)
        await direct.prepare(request.provider, request.model)
        return await direct.send(request, "", lambda _: None)
    except Faulted as error:
        failure = msgspec.structs.replace(error.fault, message=redact.line(str(error), secrets))
        return Exchange(billed=False, fault=failure)


def _fit_to_travel(answer: Exchange, secrets: Secrets) -> tuple[Exchange, bytes]:
    """The answer comes with its packed form. A reply that may not enter the history becomes a halt with its usage."""
    text = answer.reply or answer.final or msgspec.json.encode(answer.turn or answer.text).decode()
    value = msgspec.json.decode(text)
    if map_texts(value, secrets.seal) != value:
        failure = fault("gateway_error", "credential", "the reply holds one of the worker's credentials")
    else:
        packed = shared.pack(answer)
        if len(packed) <= limits.TEMPORAL_BYTES:
            return answer, packed
        failure = fault("invalid_json", "too_large", "the reply is larger than Temporal's limit of 2 MB compressed")
    sample, _ = redact.sample(text, secrets)
    answer = msgspec.structs.replace(
        answer, reply=None, turn=None, body=None, text=None, final=None, fault=failure, sample=sample
    )
    return answer, shared.pack(answer)
