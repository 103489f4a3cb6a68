"""The loop hands its deferred requests to this class, which owns the outbox and a watch on each batch that is out."""

import asyncio
from collections.abc import Callable, Mapping

from haltline.briefs.plan import Plan
from haltline.planner.engine.batches.outbox import Outbox
from haltline.planner.engine.batches.watch import Watch
from haltline.planner.engine.batches.waves import Waves
from haltline.runs.batch import Batch


class Batches:
    def __init__(self, plan: Plan, environ: Mapping[str, str], outbox: Outbox) -> None:
        self.outbox = outbox
        outbox.waves = Waves(plan, outbox.recorder, outbox.control, outbox.drafted_tokens)
        self._plan, self._environ, self._control = plan, environ, outbox.control
        self._is_submitting = False
        self._watches: dict[str, Watch] = {}  # by label, of the batches that are still out
        self._watching: list[asyncio.Task[None]] = []

    @property
    def is_busy(self) -> bool:
        return any(watch.is_busy for watch in self._watches.values())

    def new_watch(self, batch: Batch, *, cancels: bool = False) -> Watch:
        return Watch(self._plan, self._environ, self.outbox, batch, cancels=cancels)

    def watch(self, tasks: asyncio.TaskGroup) -> None:
        if not self._watching:
            self._watching.append(tasks.create_task(self._wake_on_interrupt()))
        for label, batch in self.outbox.recorder.state.batches_out.items():
            if label in self._watches or label == self.outbox.submitting:
                continue
            self._watches[label] = self.new_watch(batch)
            self._watching.append(tasks.create_task(self._watch(label)))

    def hand_over(self, tasks: asyncio.TaskGroup, *, may_grow: bool) -> None:
        """What was gathered is submitted, unless a job, or a result that is coming in, may still add to it."""
        if self._is_submitting or may_grow or not self.outbox.has_drafts:
            return
        if self._control.is_ending or not self.is_busy:
            self._is_submitting = True
            tasks.create_task(self._submit())

    def is_worth_waiting_for(self, is_awaited: Callable[[str], bool]) -> bool:
        """Every batch gets one look. Beyond that, only one that holds an awaited unit is waited for."""
        if self._is_submitting:
            return True
        if self._control.is_ending:
            return False
        out = (watch.batch for watch in self._watches.values() if not watch.is_over)
        return self.is_busy or any(is_awaited(unit_id) for batch in out for unit_id in batch.waiting.values())

    def is_full(self, model: str) -> bool:
        return self.outbox.waves.is_full(model)

    def will_have_room(self, model: str, *, detach: bool) -> bool:
        """Room comes when a batch ends or, with none out, when a pause does. A detached command waits for no batch."""
        out = self.outbox.waves.out_at(model)
        if not out:
            return True
        return not detach and any(each.label in self._watches and not self._watches[each.label].is_over for each in out)

    def stop_watching(self) -> None:
        """A watch can be ended at any wait, since it only asks, and records each result as it has it."""
        for task in self._watching:
            task.cancel()
        self._watching.clear()
        self._watches.clear()

    async def _watch(self, label: str) -> None:
        watch = self._watches[label]
        await watch.run(waits_for_loop=True)
        if not watch.batch.waiting:
            del self._watches[label]

    async def _submit(self) -> None:
        await self.outbox.submit_all()
        self._is_submitting = False
        self._control.wake.set()

    async def _wake_on_interrupt(self) -> None:
        await self._control.interrupted()
        self._control.wake.set()
