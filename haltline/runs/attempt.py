"""One attempt, as the fold of its events."""

from msgspec import Struct

from haltline.protocol import events as ev
from haltline.protocol.faults import Fault, Lift, lifted_by
from haltline.protocol.messages import Usage, total_usage


class SentRequest(Struct, gc=False):
    """One request, with its answer once that is on record."""

    sent: ev.Sent
    at: float
    received: ev.Received | None = None
    ended: float | None = None

    @property
    def usage(self) -> Usage | None:
        return self.received.usage if self.received else None

    @property
    def billed(self) -> bool:
        """Whether it may have been billed."""
        return self.received is None or self.received.billed

    @property
    def charge(self) -> tuple[int, float]:
        """Tokens and dollars against the budget: what was reported, or else the worst case."""
        usage = self.usage
        if self.received and usage and usage.input_tokens is not None and usage.output_tokens is not None:
            return usage.input_tokens + usage.output_tokens, self.received.usd or 0.0
        if self.billed:
            return self.sent.tokens, self.sent.usd or 0.0
        return 0, 0.0


class Attempt(Struct, gc=False):
    number: int
    started: ev.Started
    at: float
    ended: float
    reply: str | None  # the digest of its valid reply
    requests: tuple[SentRequest, ...] = ()
    calls: tuple[ev.Calling | ev.Called, ...] = ()
    worked: tuple[ev.Change, ...] = ()  # a coding agent's change so far
    output: str | None = None  # the digest of the end of what that agent printed
    judged: ev.Judged | None = None
    verifies: tuple[ev.Verified, ...] = ()
    first_fault: Fault | None = None  # it stays in evidence whatever follows
    latest_fault: Fault | None = None  # None once the reply has passed
    judging: str | None = None  # the digest of the settings under which it was last judged
    judged_item: str | None = None  # and of the row that `verify` was then given
    trace: str | None = None  # of a bug in haltline that ended it
    decided: bool = False  # a person, not the plan, had it judged last
    passed: bool = False
    paused: bool = False
    halted: bool = False  # its fault came before a person

    @property
    def origin(self) -> ev.Origin:
        return "rework" if self.started.rework else self.started.origin

    @property
    def lifted_by(self) -> Lift | None:
        """What it takes to go on after its fault, if it has one."""
        return lifted_by(self.latest_fault) if self.latest_fault else None

    @property
    def usage(self) -> Usage | None:
        if len(self.requests) == 1:
            return self.requests[0].usage
        return total_usage(request.usage for request in self.requests)

    @property
    def last_received(self) -> ev.Received | None:
        return self.requests[-1].received if self.requests else None

    @property
    def request_is_out(self) -> bool:
        return bool(self.requests) and self.requests[-1].received is None

    @property
    def is_with_a_worker(self) -> bool:
        """Such a request outlives the process that sent it, and its answer can be collected later."""
        return self.request_is_out and self.requests[-1].sent.remote

    @property
    def call_is_out(self) -> bool:
        return bool(self.calls) and isinstance(self.calls[-1], ev.Calling)

    def call_results(self) -> dict[tuple[int, int], ev.Called]:
        """The last result of each tool call, by its place in the conversation."""
        return {call.place: call for call in self.calls if isinstance(call, ev.Called)}
