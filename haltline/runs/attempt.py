"""One attempt, as the fold of its events."""

from msgspec import Struct

from haltline.protocol import events as ev
from haltline.protocol.faults import Fault
from haltline.protocol.messages import Usage, total_usage


class Try(Struct, gc=False):
    """One request."""

    sent: ev.Sent
    at: float
    received: ev.Received | None = None
    ended: float | None = None

    @property
    def usage(self) -> Usage | None:
        return self.received.usage if self.received else None

    @property
    def billed(self) -> bool:
        return self.received is None or self.received.billed

    @property
    def charge(self) -> tuple[int, float]:
        """Tokens and dollars against the budget: what was reported, or else the worst case."""
        usage = self.usage
        if self.received and usage and usage.input_tokens is not None and usage.output_tokens is not None:
            return usage.input_tokens + usage.output_tokens, self.received.usd or 0.0
        return (self.sent.tokens, self.sent.usd or 0.0) if self.billed else (0, 0.0)


class Attempt(Struct, gc=False):
    number: int
    started: ev.Started
    at: float
    ended: float
    reply: str | None
    tries: tuple[Try, ...] = ()
    calls: tuple[ev.Calling | ev.Called, ...] = ()
    judged: ev.Judged | None = None
    verifies: tuple[ev.Verified, ...] = ()
    fault: Fault | None = None  # the first, which stays in evidence whatever follows
    verdict: Fault | None = None  # the latest, or None once the reply has passed
    judging: str | None = None  # the fingerprint of the rules behind that verdict
    decided: bool = False  # a person, not the plan, had it judged last
    passed: bool = False
    paused: bool = False
    halted: bool = False  # its fault came before a person

    @property
    def origin(self) -> ev.Origin:
        return self.started.origin

    @property
    def usage(self) -> Usage | None:
        return self.tries[0].usage if len(self.tries) == 1 else total_usage(each.usage for each in self.tries)

    @property
    def last(self) -> ev.Received | None:
        return self.tries[-1].received if self.tries else None

    @property
    def request_is_out(self) -> bool:
        return bool(self.tries) and self.tries[-1].received is None

    @property
    def call_is_out(self) -> bool:
        return bool(self.calls) and isinstance(self.calls[-1], ev.Calling)

    def outcomes(self) -> dict[tuple[int, int], ev.Called]:
        """The last outcome of each call."""
        return {call.place: call for call in self.calls if isinstance(call, ev.Called)}
