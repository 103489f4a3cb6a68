"""The state of a plan, as a pure fold of the ledger's events."""

from collections.abc import Iterable
from typing import Literal, assert_never

from msgspec import Struct, structs

from haltline.protocol import events as ev
from haltline.protocol.faults import Fault
from haltline.runs.attempt import Attempt, Try
from haltline.runs.ledger import Record

TRIAL = "/trial/"  # starts the id of each try of a trial, which no brief's id can


class Halt(Struct, gc=False):
    """A ticket: open until something closes it."""

    fault: Fault
    attempt: int
    opened: float
    closed: float | None = None
    closed_by: str | None = None
    cured: bool = False


class UnitState(Struct, gc=False):
    state: Literal["pending", "held", "done", "halted", "skipped"] = "pending"
    attempts: tuple[Attempt, ...] = ()
    floor: int = 0  # attempts before this one were set aside by --redo or --fresh
    open: Attempt | None = None
    focus: Attempt | None = None  # the attempt that the state is about
    fault: Fault | None = None
    done: ev.Done | None = None  # the latest, whatever the state is now
    done_at: float = 0.0
    hold: ev.Hold | None = None
    skip: ev.Skipped | None = None
    journal: ev.Journalled | None = None
    decision: ev.Decided | None = None  # made, and not yet carried out
    decisions: tuple[tuple[float, ev.Decided], ...] = ()
    halts: tuple[Halt, ...] = ()
    owes_commit: bool = False
    withdrawn: bool = False  # the changes in `done` are no longer in the files

    @property
    def ticket(self) -> Halt | None:
        return self.halts[-1] if self.halts and self.halts[-1].closed is None else None

    @property
    def is_at_rest(self) -> bool:
        return not (self.open or self.journal or self.decision or self.ticket)

    @property
    def kept(self) -> Attempt | None:
        """The attempt with the valid reply that a person can accept or revise."""
        if self.state in ("done", "held"):
            return self.focus
        first = self.floor if self.done is None else max(self.floor, self.done.attempt + (not self.withdrawn))
        return next((each for each in reversed(self.attempts[first:]) if each.reply and each.tries), None)

    @property
    def conversation(self) -> list[Attempt]:
        """The attempt in focus, after those whose conversation it went on from."""
        return self.lineage(self.focus.number if self.focus else None)

    def lineage(self, number: int | None) -> list[Attempt]:
        chain = []
        while number is not None:
            chain.append(self.attempts[number])
            number = chain[-1].started.continues
        return chain[::-1]


class Charged(Struct):
    requests: int = 0
    tokens: int = 0
    usd: float = 0.0


_UNTOUCHED = UnitState()


class State:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.units: dict[str, UnitState] = {}
        self.outline: list[ev.BriefOutline] = []
        self.listed: dict[str, ev.Listed] = {}
        self.unclosed = False
        self.since = 0.0  # when the plan last started over
        self.charged = Charged()  # against the budget; a request still out counts at its worst case
        for unit, at, event in records:
            self.apply(unit, at, event)

    def of(self, unit: str) -> UnitState:
        return self.units.get(unit, _UNTOUCHED)

    def suppose(self, name: str, event: ev.Event) -> None:
        """Apply what the next writer will record, as of the unit's last known moment."""
        self.apply(name, self.units[name].attempts[-1].ended, event)

    def apply(self, name: str, at: float, event: ev.Event) -> None:
        if not name:
            assert isinstance(event, ev.PlanEvent)
            return self._apply_to_plan(at, event)
        unit = self.units.get(name) or self.units.setdefault(name, UnitState())
        match event:
            case ev.Started():
                unit.open = Attempt(len(unit.attempts), event, at, at, event.reply)
                unit.attempts += (unit.open,)
                if event.origin in ("plan", "fallback"):
                    unit.state, unit.fault, unit.hold, unit.skip = "pending", None, None, None
            case ev.Sent():
                unit.attempts[-1].tries += (Try(event, at),)
                unit.attempts[-1].paused = False
                self.charged.requests += 1
                self._charge(unit.attempts[-1].tries[-1], 1)
            case ev.Received():
                attempt = unit.attempts[-1]
                self._charge(last := attempt.tries[-1], -1)
                last.received, last.ended, attempt.ended, attempt.reply = event, at, at, event.reply
                self._charge(last, 1)
            case ev.Judged():
                unit.attempts[event.attempt].judged = event
            case ev.Done():
                attempt = _pass(unit, event.attempt, at)
                _close_ticket(unit, at, _cure(unit, attempt), cured=True)
                if attempt.origin == "fallback" and not attempt.tries and not unit.decision:  # a predefined answer
                    cause = unit.attempts[attempt.number - 1]
                    unit.halts += (Halt(cause.fault, cause.number, at),) if cause.fault else ()
                _settle(unit, "done", attempt)
                unit.done, unit.done_at, unit.owes_commit, unit.withdrawn = event, at, event.commit, False
            case ev.Calling() | ev.Called():
                unit.attempts[-1].calls += (event,)
                unit.attempts[-1].paused = False
            case ev.Suspended():
                unit.attempts[-1].paused = True
            case ev.Journalled():
                unit.journal = event
            case ev.RolledBack():
                unit.journal = None
            case ev.Verified():
                unit.attempts[event.attempt].verifies += (event,)
            case ev.Failed():
                unit.open = attempt = unit.attempts[event.attempt]
                attempt.fault, attempt.verdict = attempt.fault or event.fault, event.fault
                attempt.judging, attempt.decided, attempt.ended = event.judging, unit.decision is not None, at
                unit.decision = None
            case ev.Dropped():
                unit.open = unit.decision = None
            case ev.Decided():
                unit.decisions += ((at, event),)
                unit.decision = event
                if event.choice == "redo":
                    _start_over(unit, at, "redone", forget=unit.state != "skipped")
            case ev.Halted():
                if unit.ticket and unit.ticket.fault == event.fault:
                    unit.ticket.attempt = event.attempt
                else:
                    _close_ticket(unit, at, "another halt")
                    unit.halts += (Halt(event.fault, event.attempt, at),)
                unit.attempts[event.attempt].halted = True
                _settle(unit, "halted", unit.attempts[event.attempt])
                unit.fault = event.fault
            case ev.Held():
                attempt = _pass(unit, event.attempt, at)
                _close_ticket(unit, at, _cure(unit, attempt), cured=True)
                _settle(unit, "held", attempt)
                unit.hold, unit.withdrawn = event.why, unit.withdrawn or event.why != "approval"
                unit.owes_commit, attempt.judging = False, event.judging
            case ev.Skipped():
                _close_ticket(unit, at, "skipped")
                _settle(unit, "skipped", None)
                unit.skip = event
            case ev.Retired():
                _close_ticket(unit, at, "left the plan")
                _settle(unit, "pending", None)
            case ev.Committed():
                unit.owes_commit = False
            case _:
                raise ValueError(f"{event} is not about a unit")
        return None

    def _apply_to_plan(self, at: float, event: ev.PlanEvent) -> None:
        match event:
            case ev.Opened() | ev.Closed():
                self.unclosed = isinstance(event, ev.Opened)
            case ev.Outlined():
                self.outline = event.briefs
            case ev.Listed():
                self.listed[event.brief] = event
            case ev.Finished():
                self.charged = Charged()
            case ev.Restarted():
                self.charged, self.since = Charged(), at
                for unit in self.units.values():
                    _start_over(unit, at, "abandoned", forget=True)
            case _:
                assert_never(event)

    def _charge(self, request: Try, sign: int) -> None:
        tokens, usd = request.charge
        self.charged.tokens += sign * tokens
        self.charged.usd += sign * usd


def _settle(
    unit: UnitState, state: Literal["pending", "held", "done", "halted", "skipped"], focus: Attempt | None
) -> None:
    unit.state, unit.focus = state, focus
    unit.open = unit.fault = unit.hold = unit.skip = unit.journal = unit.decision = None


def _pass(unit: UnitState, number: int, at: float) -> Attempt:
    attempt = unit.attempts[number]
    if not attempt.passed and not attempt.fault:
        attempt.ended = at
    attempt.verdict, attempt.passed = None, True
    return attempt


def _start_over(unit: UnitState, at: float, why: str, *, forget: bool) -> None:
    _close_ticket(unit, at, why)
    _settle(unit, "pending", None)
    if forget:
        unit.floor = len(unit.attempts)


def _close_ticket(unit: UnitState, at: float, by: str, *, cured: bool = False) -> None:
    if ticket := unit.ticket:
        ticket.closed, ticket.closed_by, ticket.cured = at, by, cured


def _cure(unit: UnitState, attempt: Attempt) -> str:
    """In a few words, what got this unit past its halt."""
    if not unit.ticket:
        return ""
    if unit.decision:
        return f"resolve --{unit.decision.choice}"
    if attempt.fault:
        return "a change to how it is judged"
    was, now = (structs.asdict(each.started.request) for each in (unit.attempts[unit.ticket.attempt], attempt))
    changed = [f"{key} {now[key]}" for key in ("model", "max_tokens") if now[key] != was[key] and now[key]]
    if attempt.origin == "experiment":
        return f"an experiment with {changed[0] if changed else 'nothing changed'}"
    if attempt.origin != "plan":
        return (
            "resolve --continue" if attempt.started.waives else {"revision": "revise"}.get(attempt.origin, "fallback")
        )
    words = {"asked": "a rewritten brief", "inputs": "changed inputs", "limits": "changed settings"}
    changed += [text for key, text in words.items() if now[key] != was[key]]
    return " and ".join(changed) or ("resume --resend" if attempt.started.lifted_by == "resend" else "resume")
