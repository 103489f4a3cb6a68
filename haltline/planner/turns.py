"""Turns at the workspace's files: one holder alone, or several that agree to share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Turns:
    """First come, first served, so that sharers cannot keep an exclusive holder waiting for ever."""

    def __init__(self) -> None:
        self._door = asyncio.Lock()
        self._sharers = 0
        self._empty = asyncio.Event()

    @asynccontextmanager
    async def take(self, *, exclusive: bool) -> AsyncIterator[None]:
        async with self._door:
            if exclusive:
                while self._sharers:
                    self._empty.clear()
                    await self._empty.wait()
                yield
                return
            self._sharers += 1
        try:
            yield
        finally:
            self._sharers -= 1
            self._empty.set()
