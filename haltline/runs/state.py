"""The state of a plan, as a pure fold of the ledger's events."""

from collections.abc import Iterable
from typing import assert_never

from msgspec import Struct

from haltline.protocol import events as ev
from haltline.protocol.ids import UnitId
from haltline.runs.attempt import Attempt, SentRequest
from haltline.runs.batch import Batch
from haltline.runs.cures import cure
from haltline.runs.history import LEFT_THE_PLAN, RecordedState, TicketRecord, UnitHistory

PLAN = ""  # stands in place of a unit's id, for an event about the whole plan
TRIAL = "/trial/"  # starts the id of each try of a trial, which no brief's id can

_UNTOUCHED = UnitHistory()


class Charged(Struct):
    requests: int = 0
    tokens: int = 0
    usd: float = 0.0

    def add(self, request: SentRequest) -> None:
        tokens, usd = request.charge
        self.requests += 1
        self.tokens += tokens
        self.usd += usd

    def remove(self, request: SentRequest) -> None:
        tokens, usd = request.charge
        self.requests -= 1
        self.tokens -= tokens
        self.usd -= usd


class State:
    def __init__(self, records: Iterable[ev.Record] = ()) -> None:
        self.units: dict[str, UnitHistory] = {}
        self.halted: dict[str, set[str]] = {}  # the halted units, for each brief that has any
        self.outline: list[ev.BriefOutline] = []
        self.listed: dict[str, ev.Listed] = {}
        self.unclosed = False  # its last writer is still at work, or died
        self.since = 0.0  # when the plan last started over
        self.charged = Charged()  # against the budget; a request still out counts at its worst case
        self.batches: dict[str, Batch] = {}  # those that are not over, by label
        self.batch_ids: set[str] = set()  # of all that were ever submitted
        for unit_id, at, event in records:
            self.apply(unit_id, at, event)

    @property
    def batches_out(self) -> dict[str, Batch]:
        """Those that the provider has, or may have, by label."""
        return {label: batch for label, batch in self.batches.items() if batch.submitted is not None and batch.waiting}

    def of(self, unit_id: str) -> UnitHistory:
        return self.units.get(unit_id, _UNTOUCHED)

    def unfinished(self) -> list[str]:
        """The units with an open attempt, a decision or a journal, except those that wait in a batch."""
        return [
            unit_id
            for unit_id, history in self.units.items()
            if (history.open_attempt or history.decision or history.journal) and not history.is_in_a_batch
        ]

    def apply(self, unit_id: str, at: float, event: ev.Event) -> None:
        if unit_id == PLAN:
            assert isinstance(event, ev.PlanEvent)
            self._apply_to_plan(at, event)
            return
        history = self.units.get(unit_id)
        if history is None:
            history = self.units[unit_id] = UnitHistory()
        was_halted = history.state == "halted"
        self._apply_to_unit(unit_id, history, at, event)
        if was_halted != (history.state == "halted"):
            self._index_halt(unit_id, is_halted=not was_halted)

    def suppose(self, unit_id: str, event: ev.Event) -> None:
        """Apply what the next writer will record, as of the unit's last known moment."""
        self.apply(unit_id, self.units[unit_id].attempts[-1].ended, event)

    def forget(self, unit_id: str) -> None:
        """Free the memory of a unit that nobody will ask about again."""
        del self.units[unit_id]

    def _apply_to_plan(self, at: float, event: ev.PlanEvent) -> None:
        match event:
            case ev.Opened():
                self.unclosed = True
            case ev.Closed():
                self.unclosed = False
            case ev.Outlined():
                self.outline = event.briefs
            case ev.Listed():
                self.listed[event.brief] = event
            case ev.Finished():
                self.charged = self._reserved_for_batches()
            case ev.Restarted():
                self.charged = self._reserved_for_batches()
                self.since = at
                self.halted.clear()
                for history in self.units.values():
                    _start_over(history, at, "abandoned", set_attempts_aside=True)
            case ev.BatchOpened():
                self.batches[event.label] = Batch(event)
            case ev.BatchBegun():
                self.batches[event.label].submitted = at
            case ev.BatchSubmitted():
                self.batches[event.label].id = event.id
                self.batch_ids.add(event.id)
            case _:
                assert_never(event)

    def _reserved_for_batches(self) -> Charged:
        """What a budget starts again from, since a batch can outlast the brief that it was for."""
        charged = Charged()
        for batch in self.batches.values():
            for unit_id in batch.waiting.values():
                charged.add(self.units[unit_id].attempts[-1].requests[-1])
        return charged

    def _apply_to_unit(self, unit_id: str, history: UnitHistory, at: float, event: ev.Event) -> None:
        # The events of an ordinary unit come first, since the cases are tried in order.
        match event:
            case ev.Started():
                _started(history, at, event)
            case ev.Sent():
                self._sent(unit_id, history.attempts[-1], at, event)
            case ev.Received():
                self._received(history.attempts[-1], at, event)
            case ev.Judged():
                history.attempts[event.attempt].judged = event
            case ev.Done():
                _done(history, at, event)
            case ev.Calling() | ev.Called():
                history.attempts[-1].calls += (event,)
                history.attempts[-1].paused = False
            case ev.Worked():
                history.attempts[-1].worked = event.changes
            case ev.Exited():
                attempt = history.attempts[-1]
                attempt.output, attempt.reply, attempt.ended = event.output, event.reply, at
                attempt.earlier_calls = len(attempt.calls)
            case ev.Suspended():
                attempt = history.attempts[-1]
                attempt.paused, attempt.earlier_calls = True, len(attempt.calls)
            case ev.Journalled():
                history.journal = event
            case ev.RolledBack():
                history.journal = None
            case ev.Verified():
                history.attempts[event.attempt].verifies += (event,)
            case ev.Failed():
                _failed(history, at, event)
            case ev.Returned():
                self._returned(history)
            case ev.Dropped():
                history.open_attempt = history.decision = None
            case ev.Decided():
                _decided(history, at, event)
            case ev.Halted():
                _halted(history, at, event)
            case ev.Held():
                _held(history, at, event)
            case ev.Skipped():
                _close_ticket(history, at, "skipped")
                _enter(history, "skipped", None)
                history.skip = event
            case ev.Retired():
                _close_ticket(history, at, LEFT_THE_PLAN)
                _enter(history, "pending", None)
            case ev.Committed():
                history.is_committed = True
                history.owes_commit = False
            case _:
                raise ValueError(f"{event} is not about a unit")

    def _sent(self, unit_id: str, attempt: Attempt, at: float, event: ev.Sent) -> None:
        request = SentRequest(event, at)
        attempt.requests += (request,)
        attempt.paused = False
        self.charged.add(request)
        if event.batch:
            batch = self.batches[event.batch]
            batch.waiting[event.request_key] = unit_id
            batch.requests += 1

    def _received(self, attempt: Attempt, at: float, event: ev.Received) -> None:
        request = attempt.request(event.request_key)
        reserved_tokens, reserved_usd = request.charge
        request.received = event
        request.ended = attempt.ended = at
        request.sent_by_then = len(attempt.requests)
        if attempt.started.agent:  # its reply counts only once it has ended, with all of its change on record
            attempt.trace = attempt.trace or event.trace
        else:
            attempt.reply, attempt.trace = event.reply, event.trace
        tokens, usd = request.charge
        self.charged.tokens += tokens - reserved_tokens
        self.charged.usd = self.charged.usd - reserved_usd + usd
        if request.sent.batch:
            self._leave_batch(request.sent)

    def _returned(self, history: UnitHistory) -> None:
        attempt = history.attempts[-1]
        request = attempt.requests[-1]
        attempt.requests = attempt.requests[:-1]
        history.open_attempt = None
        self.charged.remove(request)
        self._leave_batch(request.sent)

    def _leave_batch(self, sent: ev.Sent) -> None:
        assert sent.batch
        waiting = self.batches[sent.batch].waiting
        del waiting[sent.request_key]
        if not waiting:
            del self.batches[sent.batch]

    def _index_halt(self, unit_id: str, *, is_halted: bool) -> None:
        brief = UnitId.parse(unit_id).brief
        if is_halted:
            self.halted.setdefault(brief, set()).add(unit_id)
            return
        self.halted[brief].remove(unit_id)
        if not self.halted[brief]:
            del self.halted[brief]


def _started(history: UnitHistory, at: float, event: ev.Started) -> None:
    history.open_attempt = Attempt(len(history.attempts), event, at, at, event.reply)
    history.attempts += (history.open_attempt,)
    # An attempt that a person approved leaves the unit as it is, until its outcome is known.
    if event.origin in ("plan", "fallback"):
        history.state = "pending"
        history.fault = history.hold = history.skip = None


def _decided(history: UnitHistory, at: float, event: ev.Decided) -> None:
    history.decisions += ((at, event),)
    history.decision = event
    if event.choice == "redo":
        # A halt that was skipped must still bind the unit when it is taken up again.
        _start_over(history, at, "redone", set_attempts_aside=history.state != "skipped")
    if event.choice == "accept" and event.attempt is not None:
        attempt = history.attempts[event.attempt]
        if attempt.latest_fault and attempt.latest_fault.kind == "ungrounded":
            attempt.quotes_overruled = True


def _failed(history: UnitHistory, at: float, event: ev.Failed) -> None:
    attempt = history.attempts[event.attempt]
    attempt.first_fault = attempt.first_fault or event.fault
    attempt.latest_fault = event.fault
    attempt.judging = event.judging
    attempt.judged_item = event.item
    attempt.trace = attempt.trace or event.trace
    attempt.decided = history.decision is not None
    attempt.ended = at
    history.open_attempt = attempt
    history.decision = None


def _done(history: UnitHistory, at: float, event: ev.Done) -> None:
    attempt = _pass(history, event.attempt, at)
    was_worked_on = attempt.requests or attempt.started.agent
    is_predefined_answer = attempt.origin == "fallback" and not was_worked_on and not history.decision
    if is_predefined_answer:  # the unit is done, but a person should hear why no model's answer was used
        failed = history.attempts[attempt.number - 1]
        if failed.first_fault:
            history.tickets += (TicketRecord(failed.first_fault, failed.number, at),)
    if history.journal and history.journal.folders:
        history.folders_made = tuple(sorted({*history.folders_made, *history.journal.folders}))
    _enter(history, "done", attempt)
    history.done = event
    history.done_at = at
    history.owes_commit = event.commit
    history.is_committed = False
    history.withdrawn = False


def _held(history: UnitHistory, at: float, event: ev.Held) -> None:
    attempt = _pass(history, event.attempt, at)
    attempt.judging = event.judging
    _enter(history, "held", attempt)
    history.hold = event.why
    history.owes_commit = False
    if event.why != "approval":
        history.withdrawn = True
        history.folders_made = ()


def _halted(history: UnitHistory, at: float, event: ev.Halted) -> None:
    ticket = history.open_ticket
    if ticket and ticket.fault == event.fault:
        ticket.attempt = event.attempt
    else:
        _close_ticket(history, at, "another halt")
        history.tickets += (TicketRecord(event.fault, event.attempt, at),)
    attempt = history.attempts[event.attempt]
    attempt.halted = True
    _enter(history, "halted", attempt)
    history.fault = event.fault


def _enter(history: UnitHistory, state: RecordedState, current: Attempt | None) -> None:
    """Move to a state, with nothing left under way."""
    history.state = state
    history.current = current
    history.open_attempt = history.journal = history.decision = None
    history.fault = history.hold = history.skip = None


def _pass(history: UnitHistory, number: int, at: float) -> Attempt:
    attempt = history.attempts[number]
    if not attempt.passed and not attempt.first_fault:
        attempt.ended = at
    attempt.latest_fault = None
    attempt.passed = True
    if ticket := history.open_ticket:
        ticket.cured = True
        _close_ticket(history, at, cure(history, history.attempts[ticket.attempt], attempt))
    return attempt


def _start_over(history: UnitHistory, at: float, why: str, *, set_attempts_aside: bool) -> None:
    _close_ticket(history, at, why)
    _enter(history, "pending", None)
    if set_attempts_aside:
        history.first_live_attempt = len(history.attempts)


def _close_ticket(history: UnitHistory, at: float, by: str) -> None:
    if ticket := history.open_ticket:
        ticket.closed = at
        ticket.closed_by = by
