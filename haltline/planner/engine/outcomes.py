"""A request that is held elsewhere, to be collected later, has only this one way of coming back on record.

Neither a provider's batch nor the Temporal workers record an answer. `collect` finds in the state what one of them has,
asks it for those requests, records each outcome, and hands the unit back. The unit then goes
on by the usual steps.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress

from haltline.planner.engine.control import Control
from haltline.planner.engine.sending.budget import Budget
from haltline.protocol import events as ev
from haltline.protocol.ids import ModelId
from haltline.protocol.ports import Collect, Collected, GivenBack
from haltline.runs.recorder import Recorder

_PER_COMMIT = 200  # outcomes
_WAIT_FOR_LOOP = 1.0  # seconds. A loop that is busy with slow units must not stall a download until it is cut


class Outcomes:
    def __init__(self, recorder: Recorder, budget: Budget, control: Control) -> None:
        self.left_for_next_run: set[str] = set()  # units whose request came back unbilled
        self.download_turn = asyncio.Lock()  # the loop can keep up with one batch's results at a time
        self.on_out_of_reach: Callable[[int, str], None] = lambda units, why: None  # a batch that needs a person
        self._recorder, self._budget, self._control = recorder, budget, control
        self._new: list[str] = []
        self._taken = asyncio.Event()

    def awaited(self, batch: str | None) -> Mapping[str, str]:
        """Each request key gives the unit that waits in this batch or, with None, for the workers."""
        state = self._recorder.state
        if batch is not None:
            return state.batches[batch].waiting if batch in state.batches else {}
        return {
            request.sent.request_key: unit_id
            for unit_id in state.unfinished()
            if (attempt := state.of(unit_id).open_attempt) and attempt.is_with_a_worker
            for request in attempt.requests_out
        }

    async def collect(self, source: Collect, batch: str | None, *, waits_for_loop: bool = False) -> None:
        """What the source still has when it ends stays on record, for a later command.

        With `waits_for_loop`, answers are not recorded far ahead of their units' turns, since they wait in memory.
        """
        units = self.awaited(batch)
        uncommitted = 0
        async with aclosing(source(units.keys())) as arrivals:
            async for outcomes in arrivals:
                for request_key, outcome in outcomes.items():
                    self._record(units[request_key], request_key, outcome)
                uncommitted += len(outcomes)
                if uncommitted >= _PER_COMMIT:
                    uncommitted = 0
                    await self._recorder.durable()
                    if waits_for_loop:
                        await self._let_loop_catch_up()

    def end_batch(self, batch: str, outcome: Collected) -> None:
        for request_key, unit_id in list(self.awaited(batch).items()):
            self._record(unit_id, request_key, outcome)

    def take_new(self) -> list[str]:
        new, self._new = self._new, []
        self._taken.set()
        return new

    def _record(self, unit_id: str, request_key: str, outcome: Collected) -> None:
        if isinstance(outcome, GivenBack):
            self._recorder.record(unit_id, ev.Returned())
            if not outcome.may_go_again:
                self.left_for_next_run.add(unit_id)
        else:
            attempt = self._recorder.state.of(unit_id).attempts[-1]
            provider, model = ModelId.parse(attempt.started.request.model or "")
            self._budget.record_answer(unit_id, request_key, provider, model, outcome)
            # A batch gives one try. A worker's may be followed by another, which is for recovery to judge.
            if outcome.fault and attempt.batch:
                self._recorder.record_fault(unit_id, outcome.fault)
        self._new.append(unit_id)
        self._control.wake.set()

    async def _let_loop_catch_up(self) -> None:
        if self._new:
            self._taken.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._taken.wait(), _WAIT_FOR_LOOP)
