"""Each provider is sent requests at a pace of its own.

Two limits come from the plan: `concurrency` and `requests_per_minute`. The third is learned, much as TCP learns how
much a network carries. It is a window: the number of requests that may be out at once, which is unlimited at first.

When a rate limit or an overload turns a request away, the window closes to one. That one request is the probe, and
it is repeated with backoff for as long as it is turned away. Once it is taken, the window opens by one for each request
that is taken, up to most of what it was, and after that much more slowly. Pauses get shorter while the first probe is
always taken, since the limit is then one that refills all the time, and waiting longer only wastes it.

Requests that were already out when the window closed tell nothing new, so each pause starts a new round, and only the
requests of the current round count.

A provider's prompt cache can be read only once a reply to the request that wrote it has begun, and requests that leave
before then each pay to write it again. So of those that share a long prefix which is not yet cached, one goes first.
"""

import asyncio
import math
import random
import time
from dataclasses import dataclass

from haltline.protocol.config import Provider, Retry
from haltline.protocol.messages import Exchange, Request
from haltline.subagents.retries import backoff

_UNLIMITED = 10**9
_REGAINED_QUICKLY = 0.75  # the share of the window that was too much
_SLOW_GROWTH = 0.1  # requests, for each window's worth that is taken
_LONGEST_SHARE, _SHORTEST_SHARE = 1 / 2, 1 / 32  # of the plan's backoff
_LONG_PREFIX = 4000  # characters: about the 1,024 tokens below which most models cache nothing
_CACHE_LIFE = 300  # seconds since its last use, at the least
_LONGEST_WRITE = 15  # seconds. By then the prompt has been read, though a model may think in silence for much longer


def is_turned_away(answer: Exchange) -> bool:
    """A rate limit or an overload costs nothing and may pass. A spent quota is neither."""
    if answer.fault is None or answer.fault.kind != "transport_error":
        return False
    return answer.status in (429, 529) or (answer.status == 400 and answer.fault.cause == "rate_limit")


@dataclass(slots=True)
class Departure:
    round: int
    is_taken: bool = False


def long_prefix(request: Request) -> int | None:
    """The result stands for what the request shares with others of its brief, unless that is too short to cache."""
    if request.cache_key is None:
        return None
    prompt = request.prompt
    texts = (prompt.system, *(text for example in prompt.examples for text in example), prompt.shared)
    media = tuple(each.name for each in prompt.media if each.shared)
    is_long = media or sum(map(len, texts)) >= _LONG_PREFIX
    return hash((request.cache_key, request.model, texts, media)) if is_long else None


class Prefixes:
    """This is what one provider's cache is believed to hold."""

    def __init__(self) -> None:
        self._used_at: dict[int, float] = {}  # the longest unused first
        self._being_written: dict[int, asyncio.Event] = {}

    async def wait_or_lead(self, prefix: int | None) -> bool:
        """If the result is true, this request goes first, and must `end_lead` whatever becomes of it."""
        if prefix is None:
            return False
        while time.monotonic() - self._used_at.get(prefix, -math.inf) > _CACHE_LIFE:
            if prefix not in self._being_written:
                self._being_written[prefix] = asyncio.Event()
                return True
            try:
                await asyncio.wait_for(self._being_written[prefix].wait(), _LONGEST_WRITE)
            except TimeoutError:
                break
        return False

    def note_cached(self, prefix: int | None) -> None:
        if prefix is None:
            return
        now = time.monotonic()
        self._used_at.pop(prefix, None)
        self._used_at[prefix] = now
        oldest = next(iter(self._used_at))
        if now - self._used_at[oldest] > _CACHE_LIFE:
            del self._used_at[oldest]
        self.end_lead(prefix)

    def end_lead(self, prefix: int | None) -> None:
        """If it has cached nothing, the next request in line goes first."""
        if prefix in self._being_written:
            self._being_written.pop(prefix).set()


class Pace:
    """All times are those of `time.monotonic`."""

    def __init__(self, provider: Provider, retry: Retry) -> None:
        self.slots = asyncio.Semaphore(provider.concurrency or _UNLIMITED)  # held while a request is out
        self.line = asyncio.Lock()  # held by the request that is next to leave
        self.changed = asyncio.Event()  # set when the window may have room
        self.prefixes = Prefixes()
        self.paused_until = 0.0
        self.refusing_since: float | None = None
        self._retry = retry
        self._gap = 60 / provider.requests_per_minute if provider.requests_per_minute else 0.0
        self._next_at = 0.0
        self._window = self._quick_up_to = math.inf
        self._share_of_backoff = _LONGEST_SHARE
        self._round = self._out = self._pauses_in_a_row = 0

    @property
    def free_at(self) -> float:
        return max(self._next_at, self.paused_until)

    @property
    def has_room(self) -> bool:
        return self._out + 1 <= self._window

    def depart(self, now: float) -> Departure:
        self._next_at = now + self._gap
        self._out += 1
        return Departure(self._round)

    def arrive(self, departure: Departure) -> None:
        if departure.round == self._round:
            self._out -= 1
        self.changed.set()

    def note_taken(self, departure: Departure) -> bool:
        """The first piece of a reply is proof enough. The result is true if this ends a time of refusals."""
        if departure.is_taken or departure.round != self._round:
            return False
        departure.is_taken = True
        was_refusing = self.refusing_since is not None
        if self._pauses_in_a_row == 1:
            self._share_of_backoff = max(_SHORTEST_SHARE, self._share_of_backoff / 2)
        self.refusing_since = None
        self._pauses_in_a_row = 0
        if self._window < self._quick_up_to:
            self._window += 1
        else:
            self._window += _SLOW_GROWTH / self._window
        self.changed.set()
        return was_refusing

    def note_turned_away(self, departure: Departure, retry_after: float | None, now: float) -> bool:
        """The request will wait and go again. The result is true if it starts a new pause."""
        self._pause(now + (retry_after or 0.0))
        if departure.round != self._round:
            return False
        if self.refusing_since is None:
            self.refusing_since = now
            self._quick_up_to = _REGAINED_QUICKLY * self._out
        else:
            self._share_of_backoff = min(_LONGEST_SHARE, self._share_of_backoff * 2)
        self._pauses_in_a_row += 1
        self._pause(now + backoff(self._retry, self._pauses_in_a_row, random.random()) * self._share_of_backoff)
        self._round += 1
        self._window = 1
        self._out = 0
        return True

    def note_failure(self, answer: Exchange, now: float) -> None:
        """The subagent retries this failure, but a provider that asks one request to wait is asking all of them."""
        if answer.fault and answer.fault.kind == "transport_error":
            default = self._retry.base_delay / 2 if answer.fault.cause == "rate_limit" else 0.0
            self._pause(now + (answer.retry_after or default))

    def _pause(self, until: float) -> None:
        self.paused_until = max(self.paused_until, until)
