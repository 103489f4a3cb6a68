"""An attempt is the fold of its events."""

from msgspec import Struct, structs

from haltline.protocol import events as ev
from haltline.protocol.faults import Fault, Lift, lifted_by
from haltline.protocol.manifest import Manifest
from haltline.protocol.messages import Usage, total_usage


class SentRequest(Struct, gc=False):
    sent: ev.Sent
    at: float
    received: ev.Received | None = None
    ended: float | None = None
    arrival: int = 0  # its answer's place among those of the attempt
    sent_by_then: int = 0  # how many of the attempt's requests had left when its answer came
    calls_by_then: int = 0  # how many records of calls the attempt had by then

    @property
    def usage(self) -> Usage | None:
        return self.received.usage if self.received else None

    @property
    def billed(self) -> bool:
        """A request with no answer may have been billed."""
        return self.received is None or self.received.billed

    @property
    def charge(self) -> tuple[int, float]:
        """The budget is charged the tokens and dollars that were reported, or else the worst case."""
        usage = self.usage
        if self.received and usage and usage.input_tokens is not None and usage.output_tokens is not None:
            return usage.input_tokens + usage.output_tokens, self.received.usd or 0.0
        if self.billed:
            return self.sent.tokens, self.sent.usd or 0.0
        return 0, 0.0


class Attempt(Struct, gc=False):
    number: int
    started: ev.Started
    row: int  # of the ledger, where it began. Order goes by this, since a clock can be set back
    at: float
    ended: float
    reply: str | None  # the digest of its valid reply
    basis: Manifest  # what that reply rests on, and was last judged by
    requests: tuple[SentRequest, ...] = ()
    calls: tuple[ev.Calling | ev.Called, ...] = ()
    worked: tuple[ev.Change, ...] = ()  # a coding agent's change so far
    ignored: tuple[str, ...] = ()  # the paths in it that git ignores
    links: tuple[str, ...] = ()  # as in Worked
    discarded: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()  # as in Decided, over all decisions about it
    dropped: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()  # what its sandbox kept from it, if it failed
    held_for: tuple[str, ...] = ()  # the tests without whose changes it fails
    held_by: str = ""  # the rule of `approve`, with its values
    output: str | None = None  # the digest of the end of what that agent printed
    notes: tuple[tuple[int, str], ...] = ()  # left for it at work, each after so many requests
    earlier_calls: int = 0  # how many of `calls` belong to processes of that agent that have ended
    judged: ev.Judged | None = None
    quotes_overruled: bool = False  # a person took the reply, having been told that it is ungrounded
    rules_overruled: bool = False  # a person took the reply, having been told that it breaks a rule
    referred: Manifest | None = None  # what its reply has passed by, while it waits for a second answer
    compared: ev.Compared | None = None
    verifies: tuple[ev.Verified, ...] = ()
    first_fault: Fault | None = None  # it stays in evidence whatever follows
    latest_fault: Fault | None = None  # None once the reply has passed
    trace: str | None = None  # of a bug in haltline that ended it
    decided: bool = False  # a person, not the plan, had it judged last
    is_confirmed: bool = False  # it has passed on a person's word
    corrects: int | None = None  # the attempt whose result a person has replaced with this one's
    amends: bool = False  # That attempt was done, and its change stands.
    passed: bool = False
    paused: bool = False
    halted: bool = False  # its fault came before a person

    @property
    def origin(self) -> ev.Origin:
        return self.started.origin

    @property
    def is_second(self) -> bool:
        """A second answer is only ever compared. It does not become the unit's result, and is not revised."""
        return self.started.checks is not None

    @property
    def was_worked_on(self) -> bool:
        return bool(self.requests or self.started.agent)

    @property
    def lifted_by(self) -> Lift | None:
        return lifted_by(self.latest_fault) if self.latest_fault else None

    @property
    def usage(self) -> Usage | None:
        if len(self.requests) == 1:
            return self.requests[0].usage
        return total_usage(request.usage for request in self.requests)

    @property
    def turns(self) -> int:
        return sum(1 for request in self.requests if request.received and not request.received.fault)

    @property
    def last_answers(self) -> list[ev.Received]:
        """Nothing was sent after these answers. Only a coding agent can have more than one."""
        last = [request for request in self.requests if request.sent_by_then == len(self.requests)]
        last.sort(key=lambda request: request.arrival)
        return [request.received for request in last if request.received]

    @property
    def last_received(self) -> ev.Received | None:
        """An answer that comes late, from a request that was out too, hides no fault."""
        if not self.started.agent:
            return self.requests[-1].received if self.requests else None
        answers = self.last_answers
        failed = [answer for answer in answers if answer.fault]
        halting = [answer for answer in failed if answer.fault and answer.fault.kind != "transport_error"]
        return next(iter(halting or failed or reversed(answers)), None)

    @property
    def requests_out(self) -> list[SentRequest]:
        return [request for request in self.requests if request.received is None]

    @property
    def request_is_out(self) -> bool:
        return any(request.received is None for request in self.requests)

    @property
    def is_with_a_worker(self) -> bool:
        return self.request_is_out and all(request.sent.remote for request in self.requests_out)

    @property
    def batch(self) -> str | None:
        return self.requests[-1].sent.batch if self.requests else None

    @property
    def was_deferred(self) -> bool:
        return self.batch is not None

    @property
    def is_deferred(self) -> bool:
        return self.was_deferred and self.request_is_out

    @property
    def call_is_out(self) -> bool:
        return bool(self.calls) and isinstance(self.calls[-1], ev.Calling)

    @property
    def commands_under_way(self) -> list[ev.Calling]:
        last = {call.place: call for call in self.calls[self.earlier_calls :]}
        return [call for call in last.values() if isinstance(call, ev.Calling)]

    def settle_scope(self, decided: ev.Decided) -> None:
        self.allowed = tuple(sorted({*self.allowed, *decided.allowed} - set(decided.dropped)))
        self.dropped = tuple(sorted({*self.dropped, *decided.dropped} - set(decided.allowed)))
        if decided.seen:
            self.started = structs.replace(self.started, seen=(self.started.seen or {}) | decided.seen)

    def request(self, key: str | None) -> SentRequest:
        if key is None:
            return self.requests[-1]
        return {request.sent.request_key: request for request in self.requests}[key]

    def call_results(self) -> dict[tuple[int, int], ev.Called]:
        return {call.place: call for call in self.calls if isinstance(call, ev.Called)}
