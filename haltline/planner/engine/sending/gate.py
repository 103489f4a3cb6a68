"""The gate, which every request and every tool call must pass. It is why there is no hidden spend.

A subagent has no other way to reach the world. For each request the gate does this, in order:

1. It waits for any request that is writing its prefix to the provider's cache, then for one of the provider's slots,
   and then for its turn in the provider's line.
2. At the head of the line it waits until the provider's pace and the budget both allow the request. If the budget
   falls short while other requests are out, it waits for their answers, since each was charged at its worst case.
3. It records Sent, which charges this request's worst case, and waits until that is on disk.
4. It lets the request go, and records the answer with its real cost.

A request that is turned away by a rate limit goes round again, each time on record, until the provider takes it or
`retry.patience` runs out. `pacing.py` sees to it that only one request at a time does so.

Step 3 comes before step 4 so that after a crash the ledger knows of every request that may have been billed. Steps 2
and 3 happen under one lock with no wait between the last test and the record, so two requests cannot both take the
last of the budget.

Wherever it waits, the gate may find that nothing more should leave: after Ctrl-C, a spent budget, or another unit's
halt. It then raises Paused. The attempt itself is put on record only when something is about to leave, so a unit
that is turned back before its first request shows no attempt.

A request that goes in a batch passes the budget and is recorded in the same way, but has no use for a slot or a pace.
It is left in the outbox, and the gate raises Deferred, so that nothing waits for it. `batches/` records its answer.
If the provider's queue has no room for it yet, the gate raises NoRoom, and the unit has its turn later.

A coding agent may have several requests at the gate. Nothing is awaited between the record of an answer and its return,
so a caller that closes the gate on a fault, before it awaits anything, does so before the answer can wake another.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import structs

from haltline.planner.engine.batches.waves import likely_tokens
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending import attachments
from haltline.planner.engine.sending.masking import masked
from haltline.planner.engine.sending.pacing import Departure, Pace, is_turned_away, long_prefix
from haltline.planner.engine.sending.prices import WorstCase
from haltline.protocol import events as ev
from haltline.protocol.errors import is_machine_trouble
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import UnitId
from haltline.protocol.messages import Call, Exchange, Request, ToolResult
from haltline.protocol.ports import Deferred, Paused
from haltline.protocol.results import Event, call_subject
from haltline.runs.bodies import Bodies
from haltline.runs.conversation import put_media
from haltline.subagents.retries import time_after
from haltline.workspace.browse import browse

_LOOK_EVERY = 0.1  # seconds


class _Wait:
    """A wait ends with Paused when its gate is closed. While it lasts, it is among the gate's `waits`."""

    def __init__(self, waits: set[asyncio.Timeout]) -> None:
        self._waits = waits
        self._timeout = asyncio.Timeout(None)

    async def __aenter__(self) -> None:
        self._waits.add(await self._timeout.__aenter__())

    async def __aexit__(self, *ending: Any) -> None:
        self._waits.discard(self._timeout)
        try:
            await self._timeout.__aexit__(*ending)
        except TimeoutError:
            raise Paused from None


class Gate:
    """Each attempt has a gate. `record_start` is called once, and until then `may_start` can turn the attempt back."""

    def __init__(
        self,
        engine: Engine,
        unit_id: str,
        record_start: Callable[[], None],
        may_start: Callable[[], bool],
        browsable: Sequence[str] = (),
        patience: float = 0.0,
        is_batched: bool = False,
    ) -> None:
        self._engine, self._recorder, self._control = engine, engine.recorder, engine.control
        self._unit_id, self._browsable, self._patience = unit_id, browsable, patience
        self._record_start, self._may_start = record_start, may_start
        self._is_batched = is_batched
        self._has_started = False
        self._is_closed = False
        self._waits: set[asyncio.Timeout] = set()
        self._bodies = Bodies(engine.recorder.contents)
        self._first_turn = 0
        self._left_out: set[str] = set()  # the reasons that the person has been given

    async def request(self, request: Request) -> Exchange:
        self._pause_if_asked()
        request = await self._with_fitted_media(request)
        if self._is_batched:
            await self._join_batch(request)
            self._control.emit(Event("batched", self._unit_id))
            raise Deferred
        self._engine.sender.vet(request)
        await self._engine.sender.prepare(request.provider, request.model)
        request = masked(request, self._recorder.contents.secrets)  # only now is a key from a command known
        pace = self._engine.paces[request.provider]
        worst = self._engine.budget.prices.worst_case(request)
        refusal: Exchange | None = None
        first_refused_at = math.inf
        while True:
            answer = await self._send_once(request, pace, worst, refusal)
            if answer.fault and answer.fault.cause == "this_machine":
                self._control.run_out(answer.fault.message)
                raise Paused
            if not (self._patience and is_turned_away(answer)):
                return answer
            # A provider may take other requests and never this one, so each also has a patience of its own.
            refusal = answer
            first_refused_at = min(first_refused_at, time.monotonic())
            self._require_patience(pace, refusal, first_refused_at)

    async def call(
        self, place: tuple[int, int], label: str, call: Call, run: Callable[[], Awaitable[ToolResult]] | None
    ) -> ToolResult:
        self._pause_if_asked()
        self.announce(place, label, call)
        try:
            result = await self._make_call(label, call, run)
        except OSError as error:
            if not is_machine_trouble(error):
                raise
            # It was not made. Recorded as escalated, it is made again when the conversation goes on.
            self.settle(place, label, call, ToolResult(False, str(error), "transient", escalated=True))
            self._control.run_out(error)
            raise Paused from None
        if result.media:
            result, reasons = await asyncio.to_thread(attachments.measured_result, result)
            self._tell_left_out(reasons)
        result = structs.replace(result, output=self._recorder.contents.secrets.mask(result.output))
        self.settle(place, label, call, result)
        return result

    def settle(self, place: tuple[int, int], label: str, call: Call, outcome: ToolResult) -> None:
        self.start()
        contents = self._recorder.contents
        called = ev.Called(
            self._on_record(place),
            tool=self._recorder.redacted(label),
            arguments=contents.put_value(call.arguments),
            ok=outcome.ok,
            output=contents.put_text(contents.secrets.mask(outcome.output)),
            category=outcome.category,
            escalated=outcome.escalated,
            media=put_media(outcome.media, contents),
        )
        self._recorder.record(self._unit_id, called)

    async def wait(self, seconds: float, reason: str) -> None:
        self._control.emit(Event("retrying", self._unit_id, f"{reason}; trying again in {seconds:.1f} s"))
        async with self._unless_closed():
            await self._control.sleep_until(time.monotonic() + seconds)

    def announce(self, place: tuple[int, int], label: str, call: Call) -> None:
        self.start()
        arguments = self._recorder.contents.put_value(call.arguments)
        brief = self._engine.plan.briefs.get(UnitId.parse(self._unit_id).brief)
        is_enclosed = bool(brief and brief.agent_sandbox and not brief.agent_sandbox.reaches_outside)
        calling = ev.Calling(self._on_record(place), self._recorder.redacted(label), arguments, is_enclosed)
        self._recorder.record(self._unit_id, calling)
        history = self._recorder.state.of(self._unit_id)
        if history.attempts[-1].started.agent:
            command = self._recorder.redacted(f"{label} {call_subject(call.arguments)}", 160)
            self._control.emit(Event("working", self._unit_id, f"turn {history.turns_so_far}: {command}"))

    def close(self) -> None:
        self._is_closed = True
        while self._waits:
            self._waits.pop().reschedule(0)

    async def paused(self) -> None:
        while not self._control.is_ending:
            await self._control.sleep_until(time.monotonic() + _LOOK_EVERY)

    def start(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._record_start()
            attempt = self._recorder.state.of(self._unit_id).open_attempt
            if attempt and attempt.started.agent:
                self._first_turn = max([attempt.turns, *(call.place[0] + 1 for call in attempt.calls)])

    def _on_record(self, place: tuple[int, int]) -> tuple[int, int]:
        """After a pause a coding agent is a new process, which counts its turns from 0 again."""
        turn, index = place
        return self._first_turn + turn, index

    def _unless_closed(self) -> "_Wait":
        if self._is_closed:
            raise Paused
        return _Wait(self._waits)

    async def _with_fitted_media(self, request: Request) -> Request:
        if request.forwarded and request.forwarded.media:
            return await asyncio.to_thread(attachments.measured_forwarded, request)
        if len(request.all_media) == len(request.prompt.media):  # the prompt's own were held to the limits already
            return request
        plan = self._engine.plan
        only_text = plan.briefs[UnitId.parse(self._unit_id).brief].keys.documents == "text"
        provider = plan.providers[request.provider]
        request, reasons = await asyncio.to_thread(attachments.fitted, request, provider, only_text=only_text)
        self._tell_left_out(reasons)
        return request

    def _tell_left_out(self, reasons: list[str]) -> None:
        for reason in reasons:
            if reason not in self._left_out:
                self._left_out.add(reason)
                self._control.notice(f"{self._unit_id}: the model does not see all of a tool's result: {reason}")

    async def _make_call(self, label: str, call: Call, run: Callable[[], Awaitable[ToolResult]] | None) -> ToolResult:
        if run:
            await self._recorder.durable()
            return await run()
        workspace = self._engine.workspace  # browsing has no effect on the world, so it need not wait for the disk
        async with workspace.lock.shared():
            return await asyncio.to_thread(browse, workspace.files, self._browsable, label, call.arguments)

    async def _send_once(self, request: Request, pace: Pace, worst: WorstCase, refusal: Exchange | None) -> Exchange:
        """`refusal` is the answer with which this request was last turned away."""
        budget, request_key = self._engine.budget, secrets.token_hex(8)
        prefix = long_prefix(request)

        def on_progress(characters: int) -> None:
            pace.prefixes.note_cached(prefix)
            self._note_taken(request.provider, pace, departure)
            self._control.emit(Event("receiving", self._unit_id, count=characters))

        has_slot = is_leading = False
        try:
            async with self._unless_closed():
                is_leading = await pace.prefixes.wait_or_lead(prefix)
                has_slot = await pace.slots.acquire()
                async with pace.line:
                    await self._wait_until_allowed(request.provider, pace, worst, refusal)
                    self._record_sent(request, request_key, worst)
                    departure = pace.depart(time.monotonic())
            try:
                with budget.request_out():
                    await self._recorder.durable()
                    answer = await self._engine.sender.send(request, request_key, on_progress)
                budget.record_answer(self._unit_id, request_key, request.provider, request.model, answer)
                self._learn_from(answer, request.provider, pace, departure)
                if answer.usage or not answer.fault:
                    pace.prefixes.note_cached(prefix)
            finally:
                pace.arrive(departure)
        finally:
            if has_slot:
                pace.slots.release()
            if is_leading:
                pace.prefixes.end_lead(prefix)
        return answer

    async def _join_batch(self, request: Request) -> None:
        outbox, request_key = self._engine.deferred.outbox, secrets.token_hex(8)
        service = await outbox.service_of(request.provider, request.model)
        request = masked(request, self._recorder.contents.secrets)
        worst = self._engine.budget.prices.worst_case(request, batch=True)
        line, tokens = service.line(request, request_key), likely_tokens(request, worst)

        def record_sent(label: str) -> None:
            self.start()
            self._recorder.record(self._unit_id, ev.Sent(request_key, worst.tokens, worst.usd, batch=label))

        async with outbox.turn:
            await outbox.make_room(request, service, line, tokens)
            self._pause_if_asked()
            while shortfall := self._engine.budget.shortfall(worst):
                await self._wait_for_budget(shortfall, worst)
                self._pause_if_asked()
            outbox.add(request, service, line, tokens, record_sent)

    def _record_sent(self, request: Request, request_key: str, worst: WorstCase) -> None:
        self.start()
        is_remote = self._engine.plan.temporal is not None
        sent = ev.Sent(request_key, worst.tokens, worst.usd, is_remote)
        if forwarded := request.forwarded:
            sent = structs.replace(sent, conversation=self._bodies.put(forwarded.body), is_main=forwarded.is_main)
        self._recorder.record(self._unit_id, sent)

    def _learn_from(self, answer: Exchange, provider: str, pace: Pace, departure: Departure) -> None:
        now = time.monotonic()
        if not (self._patience and is_turned_away(answer)):
            pace.note_failure(answer, now)
            if answer.status and not is_turned_away(answer):
                self._note_taken(provider, pace, departure)
            return
        self._control.emit(Event("queued", self._unit_id, f"waiting for {provider}"))
        starts_a_pause = pace.note_turned_away(departure, answer.retry_after, now)
        left = self._patience_left(pace.refusing_since)
        if starts_a_pause and left > (answer.retry_after or 0.0):
            what = "is overloaded" if answer.status == 529 else "is limiting the rate"
            text = (
                f"{provider} {what} (HTTP {answer.status}); one request tries again in {pace.paused_until - now:.1f} s"
            )
            self._control.emit(Event("waiting", text=f"{text}, and for {left:,.0f} s more", count=round(left)))

    def _note_taken(self, provider: str, pace: Pace, departure: Departure) -> None:
        if pace.note_taken(departure):
            self._control.emit(Event("waited", text=f"{provider} takes requests again"))

    def _patience_left(self, since: float | None) -> float:
        return self._patience if since is None else since + self._patience - time.monotonic()

    def _require_patience(self, pace: Pace, refusal: Exchange, first_refused_at: float | None = None) -> None:
        assert refusal.fault
        left = min(self._patience_left(pace.refusing_since), self._patience_left(first_refused_at))
        wait = refusal.retry_after or 0.0
        if left <= 0:
            why = f"it was still so after {self._patience:g} s (retry.patience)"
        elif wait > left and first_refused_at is not None:
            when = time_after(wait)
            why = f"it asks for a wait of {wait:,.0f} s, more than retry.patience allows, so resume after {when}"
        else:
            return
        raise Faulted("transport_error", refusal.fault.cause, f"{refusal.fault.message}; {why}")

    def _pause_if_asked(self) -> None:
        if self._control.is_interrupted or self._is_closed:
            raise Paused
        if not self._has_started and not self._may_start():
            raise Paused

    async def _wait_until_allowed(self, provider: str, pace: Pace, worst: WorstCase, refusal: Exchange | None) -> None:
        budget, control = self._engine.budget, self._control
        while True:
            self._pause_if_asked()
            if refusal:
                self._require_patience(pace, refusal)
            now = time.monotonic()
            pause = pace.paused_until - now
            if pause > max(self._engine.plan.retry.max_delay, self._patience_left(pace.refusing_since)):
                note = f'Provider "{provider}" asks for a wait of {pause:,.0f} s. Resume after that.'
                control.stop("rate_limit", note)
                raise Paused
            if pace.free_at > now:
                await control.sleep_until(pace.free_at)
                continue
            if not pace.has_room:
                pace.changed.clear()
                await pace.changed.wait()
                continue
            shortfall = budget.shortfall(worst)
            if shortfall is None:
                return
            await self._wait_for_budget(shortfall, worst)

    async def _wait_for_budget(self, shortfall: str, worst: WorstCase) -> None:
        """Nothing waits here for a batch. The loop lifts the stop when one has ended, and brings the unit back."""
        budget = self._engine.budget
        if budget.may_get_some_back:
            await budget.next_answer()
            return
        self._control.stop("budget", f"The budget is spent: {shortfall}. {budget.advice(worst)}")
        raise Paused
