"""A deadline counts only the time in which this process could have noticed the work's end."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import Any

_TICK = 0.5  # seconds between looks at the clock
_LAST_TICK = 0.05  # the ticks shrink to this near the end, so that a short stall is seen there too
_LATE = 0.1  # a tick that is later than this was held up
_CATCH_UP = 1.0  # seconds left at least after a hold-up, to read what arrived meanwhile
_MAX_CATCH_UPS = 50  # so that a loop which is always behind still reaches its deadlines


def deadline(seconds: float | None) -> AbstractAsyncContextManager[asyncio.Timeout]:
    """Time spent suspended (Ctrl-Z, a closed lid) or with the loop stalled counts for `asyncio.timeout`, but not here.

    A plain timer fires first thing on waking, before a reply that came long ago has been read.
    """
    return asyncio.timeout(None) if seconds is None else _Countdown(seconds)


class _Countdown:
    """The countdown goes in ticks. A tick that comes late counts only as long as it was meant to be."""

    def __init__(self, seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = asyncio.Timeout(None)
        self._left = seconds
        self._catch_ups = 0

    async def __aenter__(self) -> asyncio.Timeout:
        await self._timeout.__aenter__()
        self._wind()
        return self._timeout

    async def __aexit__(self, *ending: Any) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(*ending)

    def _wind(self) -> None:
        length = min(_TICK, max(self._left / 2, _LAST_TICK), self._left)
        self._timer = self._loop.call_later(length, self._tick, self._loop.time(), length)

    def _tick(self, started: float, length: float) -> None:
        now = self._loop.time()
        if now - started <= length + _LATE:
            self._left -= now - started
        else:
            self._left -= length
            if self._left < _CATCH_UP and self._catch_ups < _MAX_CATCH_UPS:
                self._left = _CATCH_UP
                self._catch_ups += 1
        if self._left > 0:
            self._wind()
        else:
            self._timeout.reschedule(now)
