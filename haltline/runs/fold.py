"""Each event changes its unit's history. No unit's history depends on another's."""

from msgspec import structs

from haltline.protocol import events as ev
from haltline.runs.attempt import Attempt, SentRequest
from haltline.runs.cures import cure
from haltline.runs.history import LEFT_THE_PLAN, RecordedState, Step, TicketRecord, UnitHistory


def apply(history: UnitHistory, row: int, at: float, event: ev.Event) -> None:
    # The events of an ordinary unit come first, since the cases are tried in order.
    match event:
        case ev.Started():
            _started(history, row, at, event)
        case ev.Sent():
            _sent(history.attempts[-1], at, event)
        case ev.Received():
            _received(history.attempts[-1], at, event)
        case ev.Judged():
            history.attempts[event.attempt].judged = event
        case ev.Done():
            _done(history, row, at, event)
        case ev.Calling() | ev.Called():
            history.attempts[-1].calls += (event,)
            history.attempts[-1].paused = False
        case ev.Worked():
            history.attempts[-1].worked, history.attempts[-1].ignored = event.changes, event.ignored
            history.attempts[-1].links, history.attempts[-1].discarded = event.links, event.discarded
        case ev.Exited():
            attempt = history.attempts[-1]
            attempt.output, attempt.reply, attempt.ended = event.output, event.reply, at
            attempt.earlier_calls, attempt.withheld = len(attempt.calls), event.withheld
        case ev.Told():
            attempt = history.attempts[-1]
            attempt.notes += ((len(attempt.requests), event.note),)
            _list_decision(history, at, ev.Decided("note", event.by, event.note, route=event.route))
        case ev.Suspended():
            attempt = history.attempts[-1]
            attempt.paused, attempt.earlier_calls = True, len(attempt.calls)
        case ev.Referred():
            _referred(history, event)
        case ev.Compared():
            history.attempts[event.attempt].compared = event
        case ev.Journalled():
            history.journal = event
        case ev.RolledBack():
            history.journal = None
        case ev.Verified():
            history.attempts[event.attempt].verifies += (event,)
        case ev.Failed():
            _failed(history, at, event)
        case ev.Returned():
            history.attempts[-1].requests = history.attempts[-1].requests[:-1]
            history.open_attempt = None
        case ev.Dropped():
            history.open_attempt = history.decision = None
        case ev.Decided():
            _decided(history, at, event)
        case ev.Halted():
            _halted(history, at, event)
            history.halted_row = row
        case ev.Blamed():
            history.blame = event
        case ev.Held():
            _held(history, row, at, event)
        case ev.Skipped():
            _close_ticket(history, at, "skipped")
            _enter(history, "skipped", None)
            history.skip = event
        case ev.Retired():
            _close_ticket(history, at, LEFT_THE_PLAN)
            _enter(history, "pending", None)
        case ev.Owed():
            history.owed = event
        case ev.Mended():
            _mended(history, row, event)
        case ev.Committed():
            history.uncommitted = tuple(step for step in history.uncommitted if step.change.path in event.left_out)
            if history.done and not event.left_out:
                history.owed, history.first_uncommitted = None, history.done.attempt + 1
        case ev.Restated():
            restate(history, event)
        case _:
            raise ValueError(f"{event} is not about a unit")


def restart(history: UnitHistory, at: float, event: ev.Restarted) -> None:
    _list_decision(history, at, ev.Decided("fresh", event.by, route=event.route))
    _start_over(history, at, "abandoned", set_attempts_aside=True)
    history.times_settled = 0
    history.owed = None


def restate(history: UnitHistory, event: ev.Restated) -> None:
    attempt = history.attempts[event.attempt]
    attempt.started = structs.replace(attempt.started, request=event.request)
    attempt.basis = event.basis or event.request.manifest


def _sent(attempt: Attempt, at: float, event: ev.Sent) -> None:
    attempt.requests += (SentRequest(event, at),)
    attempt.paused = False


def _received(attempt: Attempt, at: float, event: ev.Received) -> None:
    request = attempt.request(event.request_key)
    request.received = event
    request.ended = attempt.ended = at
    request.arrival = max(each.arrival for each in attempt.requests) + 1
    request.sent_by_then, request.calls_by_then = len(attempt.requests), len(attempt.calls)
    if attempt.started.agent:  # its reply counts only once it has ended, with all of its change on record
        attempt.trace = attempt.trace or event.trace
    else:
        attempt.reply, attempt.trace = event.reply, event.trace


def _started(history: UnitHistory, row: int, at: float, event: ev.Started) -> None:
    history.open_attempt = Attempt(len(history.attempts), event, row, at, at, event.reply, event.request.manifest)
    history.attempts += (history.open_attempt,)
    if event.resent:
        by, route = event.resent
        _list_decision(history, at, ev.Decided("resend", by, route=route))
    if event.origin == "human" and history.decision:
        history.open_attempt.corrects = history.decision.corrects
        history.open_attempt.amends = history.state == "done" and history.decision.corrects is not None
    # An attempt that a person approved leaves the unit as it is, until its outcome is known.
    is_second_sent_again = event.origin == "cross_check" and history.state == "halted" and not event.approval
    if event.origin in ("plan", "fallback") or is_second_sent_again:
        _reopen(history)


def _referred(history: UnitHistory, event: ev.Referred) -> None:
    """Work that is done or held stays so while it waits. Any other reply is now what the unit rests on."""
    attempt = history.attempts[event.attempt]
    attempt.referred, attempt.latest_fault = event.judging or attempt.started.request.manifest, None
    history.open_attempt = None
    if not (history.state in ("done", "held") and attempt is history.current):
        _reopen(history)


def _reopen(history: UnitHistory) -> None:
    history.state = "pending"
    history.fault = history.hold = history.skip = None


def _list_decision(history: UnitHistory, at: float, decided: ev.Decided) -> None:
    """There is nothing to carry out. Records without a route are left out, so that old units read as they did."""
    if decided.route:
        history.decisions += ((at, decided),)


def _decided(history: UnitHistory, at: float, event: ev.Decided) -> None:
    history.decisions += ((at, event),)
    history.decision = event
    if event.choice == "redo":
        # A halt that was skipped must still bind the unit when it is taken up again.
        _start_over(history, at, "redone", set_attempts_aside=history.state != "skipped")
    if event.choice == "accept" and event.attempt is not None:
        attempt = history.attempts[event.attempt]
        attempt.settle_scope(event)
        if attempt.latest_fault and attempt.latest_fault.kind == "ungrounded":
            attempt.quotes_overruled = True
        if attempt.latest_fault and attempt.latest_fault.cause == "rule":
            attempt.rules_overruled = True


def _failed(history: UnitHistory, at: float, event: ev.Failed) -> None:
    attempt = history.attempts[event.attempt]
    attempt.first_fault = attempt.first_fault or event.fault
    attempt.latest_fault, attempt.referred = event.fault, None
    attempt.basis = event.judging or attempt.started.request.manifest
    attempt.trace = attempt.trace or event.trace
    attempt.decided = history.decision is not None
    attempt.ended = at
    history.open_attempt = attempt
    history.decision = None


def _done(history: UnitHistory, row: int, at: float, event: ev.Done) -> None:
    attempt = history.attempts[event.attempt]
    attempt.basis = event.basis or attempt.started.request.manifest
    if history.state == "done" and attempt is history.current and event.written == () and not history.decision:
        # It was only judged again, so it keeps its place in the order, its commit and its ticket.
        history.journal = attempt.referred = None
        return
    _pass(history, event.attempt, at)
    attempt.is_confirmed |= history.decision is not None
    # A word on only the result leaves the unit's change where it is among those of the others.
    if not (history.state == "done" and history.decision and event.written == ()):
        history.done_row = row
    is_predefined_answer = attempt.origin == "fallback" and not attempt.was_worked_on and not history.decision
    if is_predefined_answer:  # the unit is done, but a person should hear why no model's answer was used
        failed = history.attempts[attempt.number - 1]
        if failed.first_fault:
            history.tickets += (TicketRecord(failed.first_fault, failed.number, at),)
    if history.journal and history.journal.folders:
        history.folders_made = tuple(sorted({*history.folders_made, *history.journal.folders}))
    _enter(history, "done", attempt)
    history.done = event
    if event.written is None:
        history.uncommitted = ()
    history.uncommitted += tuple(
        Step(row, each) for each in (event.changes if event.written is None else event.written)
    )
    if event.written != () or history.withdrawn:
        history.unmended = None
    if event.commit:
        history.owed = ev.Owed()
    history.withdrawn = False


def _mended(history: UnitHistory, row: int, event: ev.Mended) -> None:
    assert history.done
    if history.unmended is None:
        history.unmended = history.done.changes
    history.done = structs.replace(history.done, changes=event.changes)
    history.uncommitted += tuple(Step(row, change) for change in event.written)
    history.journal = None


def _held(history: UnitHistory, row: int, at: float, event: ev.Held) -> None:
    attempt = _pass(history, event.attempt, at)
    attempt.held_for, attempt.held_by = event.tests, event.rule
    _enter(history, "held", attempt)
    history.hold = event.why
    if event.why == "approval":
        attempt.basis = event.judging or attempt.started.request.manifest
    else:
        if work := history.standing_work:
            history.uncommitted += tuple(Step(row, change.inverse()) for change in work.changes)
        history.owed = None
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
    history.state = state
    history.times_settled += history.is_settled
    history.current = current
    history.open_attempt = history.journal = history.decision = None
    history.fault = history.hold = history.skip = None


def _pass(history: UnitHistory, number: int, at: float) -> Attempt:
    attempt = history.attempts[number]
    if not attempt.passed and not attempt.first_fault:
        attempt.ended = at
    attempt.latest_fault = attempt.referred = None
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
        history.blame = None


def _close_ticket(history: UnitHistory, at: float, by: str) -> None:
    if ticket := history.open_ticket:
        ticket.closed = at
        ticket.closed_by = by
