"""Some failures of a request are tried again, after a wait. A bad reply never is."""

import random
from datetime import datetime, timedelta

from msgspec import structs

from haltline.protocol.config import Retry
from haltline.protocol.faults import Fault, fault
from haltline.protocol.messages import Exchange, Request
from haltline.protocol.ports import Gate
from haltline.protocol.wording import many


def backoff(retry: Retry, failures: int, jitter: float) -> float:
    """The wait is in seconds, and grows with the failures in a row. `jitter` runs from 0 to 1."""
    delay = min(retry.max_delay, retry.base_delay * 2.0 ** min(failures - 1, 60))
    return delay * (0.5 + jitter / 2)


def time_after(seconds: float) -> str:
    return f"{datetime.now().astimezone() + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S %Z}"


async def request_with_retries(request: Request, retry: Retry, gate: Gate) -> Exchange:
    sent = 0
    has_renewed_key = False
    while True:
        answer = await gate.request(request)
        if answer.has_new_key and not has_renewed_key:
            has_renewed_key = True
            continue
        sent += 1
        failure = answer.fault
        if failure is None or not _is_retryable(failure, retry):
            return answer
        retry_after = answer.retry_after or 0.0
        if why := _why_give_up(retry, sent, retry_after):
            return structs.replace(answer, fault=fault("transport_error", failure.cause, f"{failure.message}; {why}"))
        await gate.wait(max(retry_after, backoff(retry, sent, random.random())), failure.message)


def _is_retryable(failure: Fault, retry: Retry) -> bool:
    if failure.cause == "deadline":  # the next request would take as long
        return False
    if failure.kind == "gateway_error":
        return retry.gateway
    return failure.kind == "transport_error"


def _why_give_up(retry: Retry, sent: int, retry_after: float) -> str | None:
    if retry_after > retry.max_delay:
        when = time_after(retry_after)
        return f"it asks for a wait of {retry_after:,.0f} s, more than max_delay, so resume after {when}"
    if sent >= retry.attempts:
        return f"tried {many(sent, 'time')}"
    return None
