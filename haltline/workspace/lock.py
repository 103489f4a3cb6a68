"""The workspace's files are locked by one holder alone, or by several that agree to share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class WorkspaceLock:
    """Holders are served in the order in which they came, so that sharers cannot keep another waiting for ever."""

    def __init__(self) -> None:
        self._door = asyncio.Lock()  # an exclusive holder keeps it, and a sharer only passes through
        self._sharers = 0
        self._sharer_left = asyncio.Event()

    @asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        async with self._door:
            self._sharers += 1
        try:
            yield
        finally:
            self._sharers -= 1
            self._sharer_left.set()

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        async with self._door:
            while self._sharers:
                self._sharer_left.clear()
                await self._sharer_left.wait()
            yield
