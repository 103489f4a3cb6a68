"""The gate, which every request and every tool call must pass. It is why there is no hidden spend.

A subagent has no other way to reach the world. For each request the gate does this, in order:

1. It waits for one of the provider's slots, and then for its turn in the provider's line.
2. At the head of the line it waits until the provider's pace and the budget both allow the request. If the budget
   falls short while other requests are out, it waits for their answers, since each was charged at its worst case.
3. It records Sent, which charges this request's worst case, and waits until that is on disk.
4. It lets the request go, and records the answer with its real cost.

Step 3 comes before step 4 so that after a crash the ledger knows of every request that may have been billed. Steps 2
and 3 happen under one lock with no wait between the last test and the record, so two requests cannot both take the
last of the budget.

Wherever it waits, the gate may find that nothing more should leave: after Ctrl-C, a spent budget, or another unit's
halt. It then raises Paused. The attempt itself is put on record only when something is about to leave, so a unit
that is turned back before its first request shows no attempt.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence

from haltline.planner.engine.pacing import Pace
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.prices import WorstCase
from haltline.planner.workspace.browse import browse
from haltline.protocol import events as ev
from haltline.protocol.errors import is_machine_trouble
from haltline.protocol.messages import Call, Exchange, Request, ToolResult
from haltline.protocol.ports import Paused
from haltline.protocol.results import Event


class Gate:
    """The gate of one attempt. `record_start` is called once, and until then `may_start` can turn the attempt back."""

    def __init__(
        self,
        engine: Engine,
        unit_id: str,
        record_start: Callable[[], None],
        may_start: Callable[[], bool],
        browsable: Sequence[str] = (),
    ) -> None:
        self._engine, self._recorder, self._control = engine, engine.recorder, engine.control
        self._unit_id, self._browsable = unit_id, browsable
        self._record_start, self._may_start = record_start, may_start
        self._has_started = False

    async def request(self, request: Request) -> Exchange:
        sender, budget = self._engine.sender, self._engine.budget
        self._pause_if_asked()
        sender.vet(request)
        await sender.prepare(request.provider, request.model)
        pace = self._engine.pacer.of(request.provider)
        worst = budget.prices.worst_case(request)
        request_key = secrets.token_hex(8)
        async with pace.slots:
            async with pace.line:
                await self._wait_until_allowed(request.provider, pace, worst)
                pace.note_departure()
                self.start()
                is_remote = self._engine.plan.temporal is not None
                self._recorder.record(self._unit_id, ev.Sent(request_key, worst.tokens, worst.usd, is_remote))
            with budget.request_out():
                await self._recorder.durable()
                answer = await sender.send(request, request_key, self._on_progress)
            budget.record_answer(self._unit_id, request.provider, request.model, answer)
        if answer.fault and answer.fault.cause == "this_machine":
            self._control.run_out(answer.fault.message)
            raise Paused
        pace.note_answer(answer)
        return answer

    async def call(
        self, place: tuple[int, int], label: str, call: Call, run: Callable[[], Awaitable[ToolResult]] | None
    ) -> ToolResult:
        self._pause_if_asked()
        self.start()
        self._recorder.record(
            self._unit_id, ev.Calling(place, label, self._recorder.contents.put_value(call.arguments))
        )
        try:
            result = await self._make_call(label, call, run)
        except OSError as error:
            if not is_machine_trouble(error):
                raise
            # It was not made. Recorded as escalated, it is made again when the conversation goes on.
            self.settle(place, label, call, ToolResult(False, str(error), "transient", escalated=True))
            self._control.run_out(error)
            raise Paused from None
        self.settle(place, label, call, result)
        return result

    def settle(self, place: tuple[int, int], label: str, call: Call, outcome: ToolResult) -> None:
        self.start()
        contents = self._recorder.contents
        called = ev.Called(
            place,
            tool=self._recorder.redacted(label),
            arguments=contents.put_value(call.arguments),
            ok=outcome.ok,
            output=contents.put_text(outcome.output),
            category=outcome.category,
            escalated=outcome.escalated,
        )
        self._recorder.record(self._unit_id, called)

    async def wait(self, seconds: float, reason: str) -> None:
        self._control.emit(Event("retrying", self._unit_id, f"{reason}; trying again in {seconds:.1f} s"))
        await self._control.sleep_until(time.monotonic() + seconds)

    def start(self) -> None:
        """Put the attempt on record, if it is not yet."""
        if not self._has_started:
            self._has_started = True
            self._record_start()

    async def _make_call(self, label: str, call: Call, run: Callable[[], Awaitable[ToolResult]] | None) -> ToolResult:
        if run:
            await self._recorder.durable()
            return await run()
        workspace = self._engine.workspace  # browsing has no effect on the world, so it need not wait for the disk
        async with workspace.lock.shared():
            return await asyncio.to_thread(browse, workspace.files, self._browsable, label, call.arguments)

    def _on_progress(self, characters: int) -> None:
        self._control.emit(Event("receiving", self._unit_id, count=characters))

    def _pause_if_asked(self) -> None:
        if self._control.is_interrupted:
            raise Paused
        if not self._has_started and not self._may_start():
            raise Paused

    async def _wait_until_allowed(self, provider: str, pace: Pace, worst: WorstCase) -> None:
        budget, control = self._engine.budget, self._control
        while True:
            self._pause_if_asked()
            now = time.monotonic()
            pause = pace.paused_until - now
            if pause > self._engine.plan.retry.max_delay:
                note = f'Provider "{provider}" asks for a wait of {pause:,.0f} s. Resume after that.'
                control.stop("rate_limit", note)
                raise Paused
            if pace.free_at > now:
                await control.sleep_until(pace.free_at)
                continue
            shortfall = budget.shortfall(worst)
            if shortfall is None:
                return
            if not budget.may_get_some_back:
                control.stop("budget", f"The budget is spent: {shortfall}. Raise it in the plan to go on.")
                raise Paused
            await budget.next_answer()
