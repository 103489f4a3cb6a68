"""The totals run on: a request is taken out before its answer changes it, and then added again."""

from msgspec import Struct

from haltline.protocol.messages import Usage
from haltline.protocol.results import Spend
from haltline.runs.attempt import SentRequest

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
