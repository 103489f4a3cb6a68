"""An account's queue holds only so much, so batches go in waves. No provider says how much until it refuses a batch.

A refusal for size or rate costs nothing. It goes on record with what it has taught, and its units go back to the
schedule, which holds their brief for as long as `is_full`. So nothing waits in memory, and the next command goes on
from the same knowledge.

This always ends. A refusal either lowers a limit, or counts as a try, and tries with no answer between them run out.
"""

import asyncio
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from haltline.briefs.plan import Plan
from haltline.planner.engine.control import Control
from haltline.planner.engine.sending.prices import WorstCase, text_bytes
from haltline.protocol import events as ev
from haltline.protocol.faults import fault
from haltline.protocol.ids import ModelId
from haltline.protocol.messages import Exchange, Request
from haltline.protocol.ports import Collected, GivenBack
from haltline.protocol.wording import many
from haltline.runs.batch import Batch, Queue
from haltline.runs.recorder import Recorder
from haltline.runs.state import PLAN
from haltline.subagents.retries import backoff, time_after
from haltline.subagents.senders.batches.refusals import Refusal

_BYTES_PER_TOKEN = 4  # of ordinary text. No token is under a byte, so an estimate is at worst this many times too low
_FILL = 0.95  # of a queue, since tokens are only estimated
_LONGEST_PAUSE = 3600.0  # seconds, while the plan's own batches may be what fills the queue


class Load(NamedTuple):
    requests: int
    tokens: int
    size: int  # in bytes


def likely_tokens(request: Request, worst: WorstCase) -> int:
    """A queue counts input alone. The worst case has a token for each byte of text, and what PDFs and images take."""
    text = text_bytes(request)
    return worst.tokens - request.max_tokens - text + math.ceil(text / _BYTES_PER_TOKEN)


class Waves:
    """A `model` here is written `provider/name`, and `drafted` gives its tokens that are still in the outbox."""

    def __init__(self, plan: Plan, recorder: Recorder, control: Control, drafted: Callable[[str], int]) -> None:
        self._drafted = drafted
        self._plan, self._recorder, self._state, self._control = plan, recorder, recorder.state, control
        self._turned_back: dict[str, int] = {}  # the tokens of the request that last found no room, by model
        self._alarms: dict[str, asyncio.TimerHandle] = {}

    def most_bytes(self, model: str) -> float:
        return self._queue(model).most_bytes or math.inf

    def admits(self, model: str, tokens: int) -> bool:
        """A request that is not admitted is turned back, and its model is full until there is room for it."""
        self._turned_back[model] = tokens
        if self.is_full(model):
            return False
        del self._turned_back[model]
        return True

    def is_full(self, model: str) -> bool:
        """The loop is woken when a pause ends, as it is when a batch does."""
        if model not in self._state.queues:
            return False
        if pause := self.pause(model):
            if alarm := self._alarms.get(model):
                alarm.cancel()
            self._alarms[model] = asyncio.get_running_loop().call_later(pause, self._control.wake.set)
            return True
        return model in self._turned_back and not self.has_room(model, Load(1, self._turned_back[model], 0))

    def has_room(self, model: str, load: Load) -> bool:
        """One request may always try an empty queue, since its limit may have been raised."""
        if load.requests > 1 and load.size > self.most_bytes(model):
            return False
        queued = self._drafted(model) + sum(each.tokens for each in self.out_at(model) if each.model_id == model)
        return queued + load.tokens <= _room(self._queue(model)) or (load.requests == 1 and not queued)

    def pause(self, model: str) -> float:
        """The result is the seconds until another batch may be tried."""
        queue, retry = self._queue(model), self._plan.retry
        if not queue.tries:
            return 0.0
        wait = backoff(retry, queue.tries, jitter=1)
        if self.out_at(model):
            wait = min(_LONGEST_PAUSE, max(wait, 0.1 * 2.0 ** min(queue.tries, 60)))
        left = queue.refused_at + max(wait, queue.asks_to_wait) - time.time()
        return max(0.0, left) if queue.refused_at <= time.time() else 0.0  # The clock may have been set back.

    def out_at(self, model: str) -> list[Batch]:
        """All batches at the model's provider count, since Anthropic has one queue for them."""
        provider = ModelId.parse(model).provider
        return [batch for batch in self._state.batches_out.values() if batch.provider == provider]

    def take_refusal(self, batch: Batch, refusal: Refusal, requests: int) -> Collected:
        """The result is the outcome of the `requests` that were refused, which the caller must record at once."""
        queue, said = self._queue(batch.model_id), self._recorder.redacted_fault(refusal.fault)
        others = [each for each in self.out_at(batch.model_id) if each is not batch]
        most_tokens, most_bytes = refusal.most_tokens or queue.most_tokens, queue.most_bytes
        is_alone = batch.requests == 1
        if is_alone and (refusal.limit == "size" or batch.tokens > (refusal.most_tokens or math.inf)):
            return _too_large(batch, refusal)

        has_no_figure = refusal.limit == "tokens" and not (refusal.most_tokens or others or is_alone)
        if refusal.limit == "size" or has_no_figure:
            most_bytes = min(filter(None, (most_bytes, batch.size // 2)), default=None)
        queued = batch.tokens + sum(each.tokens for each in others if each.model_id == batch.model_id)
        is_explained = most_bytes != queue.most_bytes or (
            most_tokens != queue.most_tokens and queued > _FILL * (most_tokens or 0)
        )
        was_already_out = (batch.submitted or 0.0) < queue.refused_at
        tries = 0 if batch.answers else queue.tries
        if not (batch.answers or is_explained or was_already_out):
            tries += 1

        why_stop = None if others or not tries else self._why_stop(batch.model_id, tries, refusal.wait)
        if why_stop and is_alone and batch.tokens * _BYTES_PER_TOKEN > (refusal.most_tokens or math.inf):
            unit_id = next(iter(batch.waiting.values()))
            why_stop += f" Or the request of {unit_id} alone has more tokens than the limit, and must be shortened."
        event = ev.BatchRefused(batch.label, said, most_tokens, most_bytes, 0 if why_stop else tries, refusal.wait)
        self._recorder.record(PLAN, event)
        what = f"{batch.provider} turned away {many(requests, 'request')} of a batch for {batch.model}, at no cost"
        if why_stop:
            self._control.lift_budget_stop()  # A later answer would lift that stop, and the tries would begin again.
            self._control.stop("rate_limit", f"{what} ({said.message}). {why_stop}")
        elif not was_already_out:
            then = "in smaller batches" if is_explained else "when there is room"
            self._control.notice(f"{what} ({said.message}). They go again {then}.")
        return GivenBack(may_go_again=True)

    def _why_stop(self, model: str, tries: int, asks_to_wait: float) -> str | None:
        retry, queue = self._plan.retry, self._queue(model)
        briefs = (brief for brief in self._plan.briefs.values() if model in (brief.keys.model, brief.second_model))
        patience = max(map(self._plan.patience, briefs), default=0.0)
        waited = time.time() - queue.refusing_since if queue.tries and tries > 1 else 0.0
        if asks_to_wait > max(patience - waited, retry.max_delay):
            return f"It asks for a wait of {asks_to_wait:,.0f} s, so resume after {time_after(asks_to_wait)}."
        if tries < retry.attempts or 0 <= waited < patience:
            return None
        return (
            f"That was so {many(tries, 'time')} in {waited:,.0f} s, with no other batch of this plan out, so other "
            "work on the account may be using up its limit. Resume later, or raise retry.patience."
        )

    def _queue(self, model: str) -> Queue:
        return self._state.queues.get(model) or Queue()


def _room(queue: Queue) -> float:
    """If a wave that should have fitted is refused, the estimate may be low, so the next ones are smaller."""
    if queue.most_tokens is None:
        return math.inf
    doubt = min(_BYTES_PER_TOKEN, 2 ** min(queue.tries, 8))
    return _FILL * queue.most_tokens / max(doubt, queue.underestimate)


def _too_large(batch: Batch, refusal: Refusal) -> Exchange:
    message = (
        f"this request alone is more than {batch.provider} takes in a batch, so shorten it, or send it without "
        f"`batch` ({refusal.fault.message})"
    )
    return Exchange(billed=False, fault=fault("provider_error", refusal.fault.cause, message))
