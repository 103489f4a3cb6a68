"""How fast each provider is sent requests."""

import asyncio
import time

from haltline.briefs.plan import Plan
from haltline.protocol.config import Provider, Retry
from haltline.protocol.messages import Exchange

_UNLIMITED = 10**9


class Pace:
    """One provider's. Times are those of `time.monotonic`."""

    def __init__(self, provider: Provider, retry: Retry) -> None:
        self.slots = asyncio.Semaphore(provider.concurrency or _UNLIMITED)  # held while a request is out
        self.line = asyncio.Lock()  # held by the request that is next to leave
        self.paused_until = 0.0
        self._gap = 60 / provider.requests_per_minute if provider.requests_per_minute else 0.0
        self._retry = retry
        self._next_at = 0.0

    @property
    def free_at(self) -> float:
        return max(self._next_at, self.paused_until)

    def note_departure(self) -> None:
        if self._gap:
            self._next_at = time.monotonic() + self._gap

    def note_answer(self, answer: Exchange) -> None:
        """A provider that asks one request to wait is asking all of them."""
        if not (answer.fault and answer.fault.kind == "transport_error"):
            return
        wait = answer.retry_after or 0.0
        if not wait and answer.fault.cause == "rate_limit":
            wait = self._retry.base_delay / 2
        self.paused_until = max(self.paused_until, time.monotonic() + wait)


class Pacer:
    def __init__(self, plan: Plan) -> None:
        self._paces = {name: Pace(provider, plan.retry) for name, provider in plan.providers.items()}

    def of(self, provider: str) -> Pace:
        return self._paces[provider]
