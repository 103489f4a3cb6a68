"""What the loop has under way for batches, beside its units: a watch on each batch that is out, and one submission."""

import asyncio

from haltline.planner.engine.batches.watch import Watch
from haltline.planner.engine.parts import Engine
from haltline.runs.batch import Batch


class Errands:
    def __init__(self, engine: Engine, tasks: asyncio.TaskGroup) -> None:
        self.is_submitting = False
        self._engine, self._tasks = engine, tasks
        self._watches: dict[str, Watch] = {}  # by label, of the batches that are still out
        self._watching: list[asyncio.Task[None]] = []

    @property
    def is_busy(self) -> bool:
        """Whether results may be about to come in."""
        return any(watch.is_busy for watch in self._watches.values())

    @property
    def watched(self) -> list[Batch]:
        return [watch.batch for watch in self._watches.values() if not watch.is_over]

    def watch_new_batches(self) -> None:
        for label, batch in self._engine.recorder.state.batches_out.items():
            if label in self._watches or label == self._engine.outbox.submitting:
                continue
            if not self._watching:
                self._watching.append(self._tasks.create_task(self._wake_on_interrupt()))
            self._watches[label] = Watch(self._engine, batch)
            self._watching.append(self._tasks.create_task(self._watch(label)))

    def submit(self) -> None:
        if not self.is_submitting:
            self.is_submitting = True
            self._tasks.create_task(self._submit())

    def stop_watching(self) -> None:
        """A watch can be ended at any wait, since it only asks, and records each result as it has it."""
        for task in self._watching:
            task.cancel()

    async def _watch(self, label: str) -> None:
        watch = self._watches[label]
        await watch.run(waits_for_loop=True)
        if not watch.batch.waiting:
            del self._watches[label]

    async def _submit(self) -> None:
        await self._engine.outbox.submit_all()
        self.is_submitting = False
        self._engine.control.wake.set()

    async def _wake_on_interrupt(self) -> None:
        await self._engine.control.interrupted()
        self._engine.control.wake.set()
