"""A request is charged to the budget at its worst case when it leaves, and corrected by its answer."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from haltline.briefs.models import BudgetKeys
from haltline.briefs.plan import Plan
from haltline.planner.engine.sending.prices import Prices, WorstCase
from haltline.protocol import events as ev
from haltline.protocol.messages import Exchange
from haltline.runs.evidence import moment
from haltline.runs.recorder import Recorder
from haltline.runs.spending import Charged

_ROUNDING = 1e-12  # dollars


class Budget:
    def __init__(self, plan: Plan, recorder: Recorder) -> None:
        self.prices = Prices(plan)
        self._limits, self._is_default, self._recorder = plan.budget, plan.has_default_budget, recorder
        self._requests_out = 0
        self._answered = asyncio.Event()

    def shortfall(self, worst: WorstCase) -> str | None:
        state = self._recorder.state
        charged = state.recent.total(time.time()) if self._limits.per else state.charged
        return _shortfall(self._limits, charged, worst)

    def advice(self, worst: WorstCase) -> str:
        """The advice is for a request that has fallen short, with none out that could give some back."""
        limits, state = self._limits, self._recorder.state
        if state.batches:
            return "Batches count at their worst case until they are collected."
        if self._is_default:
            return "That is the default budget. To go on, give the plan its own, as in budget: {usd: 20}."
        for at, left in state.recent.falling(time.time()) if limits.per else ():
            if not _shortfall(limits, left, worst):
                return f"There is room again from {moment(at)}. Resume then, or raise it in the plan."
        return "Raise it in the plan to go on."

    @property
    def may_get_some_back(self) -> bool:
        return self._requests_out > 0

    async def next_answer(self) -> None:
        self._answered.clear()
        await self._answered.wait()

    @contextmanager
    def request_out(self) -> Iterator[None]:
        self._requests_out += 1
        try:
            yield
        finally:
            self._requests_out -= 1
            self._answered.set()

    def record_answer(self, unit_id: str, request_key: str, provider: str, model: str, answer: Exchange) -> None:
        contents = self._recorder.contents
        last_sent = self._recorder.state.of(unit_id).attempts[-1].requests[-1].sent
        received = ev.Received(
            status=answer.status,
            request_id=answer.request_id,
            finish_reason=answer.finish_reason,
            usage=answer.usage,
            usd=self.prices.cost(provider, model, answer.usage, batch=last_sent.batch is not None),
            billed=answer.billed,
            reply=contents.put_json(answer.reply.encode()) if answer.reply else None,
            turn=contents.put_value(answer.turn) if answer.turn else None,
            fault=answer.fault,
            sample=answer.sample,
            mark=answer.mark,
            thought=answer.thought,
            trace=answer.trace,
            request_key=None if request_key == last_sent.request_key else request_key,
            words=contents.put_text(answer.text) if answer.text and not answer.turn else None,
        )
        self._recorder.record(unit_id, received)


def _shortfall(limits: BudgetKeys, charged: Charged, worst: WorstCase) -> str | None:
    tokens, usd = worst.tokens, worst.usd or 0.0
    used = "used in the last 24 hours" if limits.per else "used"
    if limits.requests is not None and charged.requests >= limits.requests:
        return f"{charged.requests:,} of {limits.requests:,} requests are {used}"
    if limits.tokens is not None and charged.tokens + tokens > limits.tokens:
        return f"{charged.tokens:,} of {limits.tokens:,} tokens are {used}, and the next request may take {tokens:,}"
    if limits.usd is not None and charged.usd + usd > limits.usd + _ROUNDING:
        return f"${charged.usd:.4f} of ${limits.usd:g} is {used}, and the next request may cost ${usd:.4f}"
    return None
