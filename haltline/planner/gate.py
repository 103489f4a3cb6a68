"""Around each request and tool call: pace it, reserve its cost, put it on record, let it go, record the outcome."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence

from haltline.planner.browse import browse
from haltline.planner.run import Pace, Run
from haltline.protocol import events as ev
from haltline.protocol.messages import Call, Exchange, Request, ToolResult
from haltline.protocol.ports import Paused
from haltline.protocol.results import Event
from haltline.runs.contents import Contents


class Gate:
    """The gate of one attempt. `start` records the attempt, and waits until something is really about to leave."""

    def __init__(
        self, run: Run, unit: str, start: Callable[[], None], may_start: Callable[[], bool], scope: Sequence[str] = ()
    ) -> None:
        self._run, self._unit, self._scope = run, unit, scope
        self._start: Callable[[], None] | None = start
        self._may_start = may_start

    async def request(self, request: Request) -> Exchange:
        run, unit = self._run, self._unit
        self._check()
        run.sender.vet(request)
        await run.sender.prepare(request.provider, request.model)
        if (pace := run.paces.get(request.provider)) is None:
            most = run.plan.providers[request.provider].concurrency or 10**9
            pace = run.paces[request.provider] = Pace(asyncio.Semaphore(most))
        tokens, usd = run.prices.worst_case(request)
        async with pace.slots:
            async with pace.line:
                await self._admit(request.provider, pace, tokens, usd or 0.0)
                self.start()
                run.record(unit, ev.Sent(ticket := secrets.token_hex(8), tokens, usd, run.plan.temporal is not None))
            run.requests_out += 1
            try:
                await run.record.durable()
                answer = await run.sender.send(request, ticket, lambda n: run.emit(Event("receiving", unit, count=n)))
            finally:
                run.requests_out -= 1
                run.answered.set()
            cost = run.prices.cost(request.provider, request.model, answer.usage)
            run.record(unit, received(answer, cost, run.board.contents))
        if answer.fault and answer.fault.kind == "transport_error":
            wait = answer.retry_after or (run.plan.retry.base_delay / 2 if answer.fault.cause == "rate_limit" else 0)
            pace.paused_until = max(pace.paused_until, time.monotonic() + wait)
        return answer

    async def call(
        self, place: tuple[int, int], label: str, call: Call, run: Callable[[], Awaitable[ToolResult]] | None
    ) -> ToolResult:
        self._check()
        self.start()
        whole = self._run
        whole.record(self._unit, ev.Calling(place, label, whole.board.contents.put_value(call.arguments)))
        if run:
            await whole.record.durable()
            outcome = await run()
        else:
            async with whole.turns.take(exclusive=False):
                outcome = await asyncio.to_thread(browse, whole.board.files, self._scope, label, call.arguments)
        self.settle(place, label, call, outcome)
        return outcome

    def settle(self, place: tuple[int, int], label: str, call: Call, outcome: ToolResult) -> None:
        self.start()
        contents = self._run.board.contents
        arguments, output = contents.put_value(call.arguments), contents.put_text(outcome.output)
        called = ev.Called(
            place, self._run.clean(label), arguments, outcome.ok, output, outcome.category, outcome.escalated
        )
        self._run.record(self._unit, called)

    async def wait(self, seconds: float, reason: str) -> None:
        self._run.emit(Event("retrying", self._unit, f"{reason}; trying again in {seconds:.1f} s"))
        await self._run.sleep_until(time.monotonic() + seconds)

    def start(self) -> None:
        if start := self._start:
            self._start = None
            start()

    def _check(self) -> None:
        if self._run.interrupt.is_set() or (self._start and not self._may_start()):
            raise Paused

    async def _admit(self, provider: str, pace: Pace, tokens: int, usd: float) -> None:
        run = self._run
        while True:
            self._check()
            now = time.monotonic()
            if (wait := pace.paused_until - now) > run.plan.retry.max_delay:
                run.stop("rate_limit", f'Provider "{provider}" asks for a wait of {wait:,.0f} s. Resume after that.')
                raise Paused
            if (free_at := max(pace.next_at, pace.paused_until)) > now:
                await run.sleep_until(free_at)
            elif not (shortfall := self._shortfall(tokens, usd)):
                break
            elif run.requests_out:  # what they reserved may come back
                run.answered.clear()
                await run.answered.wait()
            else:
                run.stop("budget", f"The budget is spent: {shortfall}. Raise it in the plan to go on.")
                raise Paused
        if rate := run.plan.providers[provider].requests_per_minute:
            pace.next_at = now + 60 / rate

    def _shortfall(self, tokens: int, usd: float) -> str | None:
        budget, charged = self._run.plan.keys.budget, self._run.board.state.charged
        if budget.requests is not None and charged.requests >= budget.requests:
            return f"{charged.requests:,} of {budget.requests:,} requests are used"
        if budget.tokens is not None and charged.tokens + tokens > budget.tokens:
            return f"{charged.tokens:,} of {budget.tokens:,} tokens are used, and the next request may take {tokens:,}"
        if budget.usd is not None and charged.usd + usd > budget.usd + 1e-12:
            return f"${charged.usd:.4f} of ${budget.usd:g} is used, and the next request may cost ${usd:.4f}"
        return None


def received(answer: Exchange, cost: float | None, contents: Contents) -> ev.Received:
    return ev.Received(
        answer.status,
        answer.request_id,
        answer.finish_reason,
        answer.usage,
        cost,
        answer.billed,
        contents.put_json(answer.reply.encode()) if answer.reply else None,
        contents.put_value(answer.turn) if answer.turn else None,
        answer.fault,
        answer.sample,
        answer.mark,
        answer.thought,
    )
