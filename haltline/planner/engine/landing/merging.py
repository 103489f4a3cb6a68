"""Each unit's own task waits here in the merge queue, and does what `rules/merge_queue.py` says."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from haltline.planner.rules import merge_queue as rule
from haltline.planner.rules.merge_queue import Changes
from haltline.protocol.faults import Faulted
from haltline.system.waiting import to_the_end
from haltline.workspace.verify import Run


@dataclass(frozen=True)
class Verdict:
    """A verdict goes on record only once it counts."""

    run: Run
    changes: Changes  # the unit's change as `verify` left it
    objection: Faulted | None = None  # to something else that it did to the files
    tests: tuple[str, ...] = ()  # those without whose changes it fails
    with_old_tests: Run | None = None  # that failure

    @property
    def lets_it_land(self) -> bool:
        return self.run.exit_code == 0 and not (self.objection or self.tests)


Verifier = Callable[[Changes], Coroutine[None, None, Verdict]]  # is given the changes to put beneath the unit's own


class MergeQueue:
    def __init__(self) -> None:
        self._queue: rule.Queue = ()
        self._moves: dict[str, rule.Move] = {}
        self._wakers: dict[str, asyncio.Event] = {}

    @asynccontextmanager
    async def in_place(self, unit_id: str) -> AsyncIterator[None]:
        """No private copy exists during the block."""
        with self._standing(rule.QueuedChange(unit_id, in_place=True)):
            await self._next_move(unit_id)
            yield

    @asynccontextmanager
    async def verified(self, unit_id: str, proposed: Changes, verifier: Verifier) -> AsyncIterator[Verdict]:
        """The block gets the verdict that counts. The unit is at the head until the block ends or it has `landed`.

        If the verifier raises Faulted, that is a failure like any other, and is raised here only once it counts.
        """
        with self._standing(rule.QueuedChange(unit_id, proposed)):
            verdict = None
            while (move := await self._next_move(unit_id)).do != "finish":
                verdict = await self._run(unit_id, move.on, verifier)
            if isinstance(verdict, Faulted):
                raise verdict
            assert verdict
            yield verdict

    def landed(self, unit_id: str, changes: Changes) -> None:
        self._become(rule.departed(self._queue, unit_id, changes))

    @contextmanager
    def _standing(self, entry: rule.QueuedChange) -> Iterator[None]:
        self._wakers[entry.unit] = asyncio.Event()
        self._become((*self._queue, entry))
        try:
            yield
        finally:
            self._become(rule.departed(self._queue, entry.unit))
            del self._wakers[entry.unit]

    async def _run(self, unit_id: str, on: tuple[rule.Layer, ...], verifier: Verifier) -> Verdict | Faulted | None:
        """A cancelled run gives None. However it ends, its processes and its copy are gone by then."""
        self._become(rule.started(self._queue, unit_id, on))
        waker = self._wakers[unit_id]
        running = asyncio.create_task(verifier(tuple(change for layer in on for change in layer.changes)))
        running.add_done_callback(lambda _: waker.set())
        try:
            while not running.done() and self._moves[unit_id].do != "cancel":
                waker.clear()
                await waker.wait()
        finally:
            running.cancel()
            await to_the_end(asyncio.gather(running, return_exceptions=True))
        if running.cancelled():
            self._become(rule.cancelled(self._queue, unit_id))
            return None
        try:
            verdict = running.result()
        except Faulted as error:
            self._become(rule.ended(self._queue, unit_id, None))
            return error
        self._become(rule.ended(self._queue, unit_id, verdict.changes if verdict.lets_it_land else None))
        return verdict

    async def _next_move(self, unit_id: str) -> rule.Move:
        waker = self._wakers[unit_id]
        while self._moves[unit_id].do == "wait":
            waker.clear()
            await waker.wait()
        return self._moves[unit_id]

    def _become(self, queue: rule.Queue) -> None:
        self._queue, self._moves = queue, rule.moves(queue)
        for unit_id, move in self._moves.items():
            if move.do != "wait":
                self._wakers[unit_id].set()
