"""Events go into the ledger and into the state together. One turn of the loop shares a time and a commit."""

import asyncio
import time
from collections.abc import Callable

from haltline.protocol import events as ev
from haltline.protocol.errors import StorageError
from haltline.runs.ledger import Ledger
from haltline.runs.state import State


class Recorder:
    def __init__(self, ledger: Ledger, plan: str, state: State) -> None:
        self._ledger, self._plan, self._state = ledger, plan, state
        self._loop = asyncio.get_running_loop()
        self._due, self._now = False, 0.0
        self._waiting: list[asyncio.Future[None]] = []
        self.listeners: list[Callable[[str, ev.Event], None]] = []
        self.on_failure: Callable[[StorageError], None] = lambda _: None

    def __call__(self, unit: str, event: ev.Event) -> None:
        self._commit_soon()
        self._state.apply(unit, self._now, event)
        self._ledger.append(self._plan, unit, self._now, event)
        for listener in self.listeners:
            listener(unit, event)

    async def durable(self) -> None:
        """Returns once all that was recorded is on disk."""
        self._waiting.append(waiter := self._loop.create_future())
        self._commit_soon()
        await waiter

    def commit(self) -> None:
        self._ledger.commit()

    def _commit_soon(self) -> None:
        if not self._due:
            self._due, self._now = True, time.time()
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        waiting, self._waiting, self._due = self._waiting, [], False
        failure = None
        try:
            self._ledger.commit()
        except StorageError as error:
            self.on_failure(failure := error)
        for waiter in (waiter for waiter in waiting if not waiter.done()):
            if failure:
                waiter.set_exception(failure)
            else:
                waiter.set_result(None)
