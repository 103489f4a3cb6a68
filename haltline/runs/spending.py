"""The totals run on: a request is taken out before its answer changes it, and then added again."""

from collections.abc import Iterator

from msgspec import Struct, field, structs

from haltline.protocol.messages import Usage
from haltline.protocol.results import Spend
from haltline.runs.attempt import SentRequest

_MINUTE, _DAY = 60, 24 * 60 * 60  # seconds
_PARTS_OF_A_DOLLAR = 10**15  # costs are added as whole numbers, so that no error builds up over a million of them


class Charged(Struct):
    """These totals count against the budget. A request that is still out counts at its worst case."""

    requests: int = 0
    tokens: int = 0
    usd: float = 0.0

    def add(self, request: SentRequest, times: int = 1) -> None:
        tokens, usd = request.charge
        self.requests += times
        self.tokens += times * tokens
        self.usd += times * usd

    def join(self, other: "Charged", times: int = 1) -> None:
        self.requests += times * other.requests
        self.tokens += times * other.tokens
        self.usd += times * other.usd


class _Minute(Charged):
    counts_until: float = 0.0


class Recent(Struct):
    """These are the charges of the last 24 hours, by the minute in which their requests were sent.

    A request in a batch counts for as long as it is out, and after that like any other. A request counts from the
    latest time at which any was sent, so one that goes while the clock is set back is not forgotten early.
    """

    minutes: dict[int, _Minute] = {}
    in_batches: Charged = field(default_factory=Charged)
    latest: int = 0  # minute

    def open_minute(self, at: float) -> None:
        """A request is being sent at this time."""
        minute = int(at // _MINUTE)
        if minute > self.latest:
            self.latest = minute
            self.minutes = {key: each for key, each in self.minutes.items() if each.counts_until > at}
        if minute not in self.minutes:
            self.minutes[minute] = _Minute()
        self.minutes[minute].counts_until = (self.latest + 1) * _MINUTE + _DAY

    def add(self, request: SentRequest, times: int = 1) -> None:
        if request.sent.batch and request.ended is None:
            self.in_batches.add(request, times)
            if not self.in_batches.requests:
                self.in_batches = Charged()  # with no remainder from rounding
        elif minute := self.minutes.get(int(request.at // _MINUTE)):
            minute.add(request, times)

    def total(self, now: float) -> Charged:
        total = structs.replace(self.in_batches)
        for minute in self._counting(now):
            total.join(minute)
        return total

    def falling(self, now: float) -> Iterator[tuple[float, Charged]]:
        """If nothing more is sent or collected, the total falls at each of these times, to the charges beside it."""
        left = self.total(now)
        for minute in sorted(self._counting(now), key=lambda each: each.counts_until):
            left = structs.replace(left)
            left.join(minute, -1)
            yield minute.counts_until, left

    def _counting(self, now: float) -> list[_Minute]:
        return [minute for minute in self.minutes.values() if minute.requests and minute.counts_until > now]


class Spent(Struct):
    """These totals are what the providers have reported."""

    requests: int = 0
    unreported: int = 0
    priced: int = 0
    unpriced: int = 0
    cost: int = 0
    tokens: dict[str, int] = {}  # by the fields of Usage
    reports: dict[str, int] = {}  # how many requests gave each of those

    def add(self, request: SentRequest, times: int = 1) -> None:
        self.requests += times
        usage = request.usage
        if request.received and usage and usage.input_tokens is not None and usage.output_tokens is not None:
            if request.received.usd is None:
                self.unpriced += times
            else:
                self.priced += times
                self.cost += times * round(request.received.usd * _PARTS_OF_A_DOLLAR)
        elif request.billed and not (request.sent.batch and request.ended is None):  # that answer is yet to come
            self.unreported += times
        for name in Usage.__struct_fields__ if usage else ():
            if (count := getattr(usage, name)) is not None:
                self.tokens[name] = self.tokens.get(name, 0) + times * count
                self.reports[name] = self.reports.get(name, 0) + times

    @property
    def total(self) -> Spend:
        """The cost is known only if every request that reported its tokens had a price."""
        cost = round(self.cost / _PARTS_OF_A_DOLLAR, 10) if self.priced and not self.unpriced else None
        counts = {name: count for name, count in self.tokens.items() if self.reports[name]}
        return Spend(self.requests, **counts, cost_usd=cost, unreported=self.unreported)
