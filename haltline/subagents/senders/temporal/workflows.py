"""The workflows do as little as they can. A request is one activity, which is never retried."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from haltline.subagents.senders.temporal.shared import HEARTBEAT_TIMEOUT, PING, REQUEST


@workflow.defn(name=REQUEST, sandboxed=False)
class OneRequest:
    @workflow.run
    async def run(self, request: bytes, seconds: float) -> bytes:
        answer: bytes = await workflow.execute_activity(
            REQUEST,
            request,
            result_type=bytes,
            start_to_close_timeout=timedelta(seconds=seconds),
            heartbeat_timeout=timedelta(seconds=HEARTBEAT_TIMEOUT),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        return answer


@workflow.defn(name=PING, sandboxed=False)
class Ping:
    """The server remembers a dead worker's polls for minutes, so only an answer shows that one is alive."""

    @workflow.run
    async def run(self) -> None:
        return
