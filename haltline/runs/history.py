"""A history has all that the ledger says about one unit. `fold.py` builds it, and everything else only reads it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from haltline.protocol import events as ev
from haltline.protocol.faults import Fault
from haltline.protocol.routes import who
from haltline.runs.attempt import Attempt

RecordedState = Literal["pending", "held", "done", "halted", "skipped"]

LEFT_THE_PLAN = "left the plan"  # what closes the ticket of a brief that is removed, or split into others


class TicketRecord(Struct, gc=False):
    """A fault that came before a person has a ticket, which is open until something closes it."""

    fault: Fault
    attempt: int
    opened: float
    closed: float | None = None
    closed_by: str | None = None
    cured: bool = False  # the unit went on to pass


class Step(NamedTuple):
    row: int  # of the ledger, which orders the steps of different units in one file
    change: ev.Change


class UnitHistory(Struct, weakref=True):
    state: RecordedState = "pending"
    attempts: tuple[Attempt, ...] = ()
    first_live_attempt: int = 0  # attempts before this one were set aside by --redo or --fresh
    open_attempt: Attempt | None = None  # begun, and not yet ended as done, held, halted or dropped
    current: Attempt | None = None  # the attempt that the state is about
    fault: Fault | None = None  # what it is halted on
    done: ev.Done | None = None  # the latest, whatever the state is now
    done_row: int = 0  # of the ledger, where that stands
    halted_row: int = 0  # where it last halted, which may be on an attempt from long before
    blame: ev.Blamed | None = None  # the latest, of a check
    hold: ev.Hold | None = None
    skip: ev.Skipped | None = None
    journal: ev.Journalled | None = None  # of files that are changed, and not yet kept or put back
    decision: ev.Decided | None = None  # made, and not yet carried out
    decisions: tuple[tuple[float, ev.Decided], ...] = ()
    tickets: tuple[TicketRecord, ...] = ()
    folders_made: tuple[str, ...] = ()  # by its standing work
    owed: ev.Owed | None = None  # the commit that it owes
    uncommitted: tuple[Step, ...] = ()  # each step that it has made in a file since its last commit
    first_uncommitted: int = 0  # the attempt after the last one whose work was committed
    unmended: tuple[ev.Change, ...] | None = None  # its change as later units saw it, if a hook has mended that since
    withdrawn: bool = False  # the changes in `done` are no longer in the files
    times_settled: int = 0  # as done or skipped, since the plan last started over

    @property
    def is_settled(self) -> bool:
        return self.state in ("done", "skipped")

    @property
    def is_under_way(self) -> bool:
        return self.open_attempt is not None or self.decision is not None

    @property
    def is_deferred(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].is_deferred

    @property
    def is_unfinished(self) -> bool:
        """A process is in the middle of something with it, or was when it died."""
        return (self.is_under_way or self.journal is not None) and not self.is_deferred

    @property
    def has_work(self) -> bool:
        return self.done is not None and (bool(self.done.changes or self.uncommitted) or self.owed is not None)

    @property
    def result_row(self) -> int:
        """Its result has been what it is since this row of the ledger."""
        return max(self.done_row, self.current.row if self.current else 0)

    @property
    def open_ticket(self) -> TicketRecord | None:
        if self.tickets and self.tickets[-1].closed is None:
            return self.tickets[-1]
        return None

    @property
    def live_attempts(self) -> tuple[Attempt, ...]:
        return self.attempts[self.first_live_attempt :]

    @property
    def standing_work(self) -> ev.Done | None:
        """Finished work stands until it is taken back, even if the unit has since been started again."""
        return None if self.withdrawn else self.done

    @property
    def last_valid(self) -> Attempt | None:
        """A person can accept or revise this attempt's reply."""
        if self.state in ("done", "held"):
            return self.current
        first = self.first_live_attempt
        if self.done:  # work that was done is not offered again, unless it was taken back or has failed since
            work = self.attempts[self.done.attempt]
            is_offered = self.withdrawn or work.latest_fault or work.referred
            first = max(first, self.done.attempt if is_offered else self.done.attempt + 1)
        for attempt in reversed(self.attempts[first:]):
            if attempt.reply and attempt.was_worked_on and not attempt.is_second:
                return attempt
        return None

    @property
    def proposing(self) -> Attempt | None:
        """This attempt has the result that waits or stands. It may be a person's, which has failed a new judging."""
        return self.last_valid or (
            self.current if self.done and self.current is self.attempts[self.done.attempt] else None
        )

    @property
    def proposed_reply(self) -> str | None:
        """A correction that a kill has left on record comes first, so that the next one does not lose it."""
        if self.decision and self.decision.reply:
            return self.decision.reply
        return self.proposing.reply if self.proposing else None

    @property
    def persons_result(self) -> Attempt | None:
        """A person gave or confirmed this attempt's reply. Whether it is stale, the history cannot tell."""
        return self.current if self.state == "done" and self.was_done_on_a_persons_word else None

    @property
    def was_done_on_a_persons_word(self) -> bool:
        """To accept a model's change to files is no word on its result."""
        attempt = self.attempts[self.done.attempt] if self.done else None
        return bool(
            self.done and attempt and attempt.is_confirmed and (attempt.origin == "human" or not self.done.changes)
        )

    @property
    def models_answer(self) -> Attempt | None:
        """It is the last valid reply of a model's that stood or waited, whatever a person has made of it since."""
        attempt = self.proposing
        while attempt and attempt.corrects is not None:
            attempt = self.attempts[attempt.corrects]
        return attempt if attempt and attempt.was_worked_on else None

    @property
    def author(self) -> Attempt | None:
        """This attempt last did the unit's work. A correction of only its result is passed over."""
        attempt = self.attempts[self.done.attempt] if self.done else None
        while attempt and attempt.amends and attempt.corrects is not None:
            attempt = self.attempts[attempt.corrects]
        return attempt

    @property
    def latest(self) -> Attempt:
        """This is the last attempt or, if that only gave a second answer, the one that it checks."""
        checks = self.attempts[-1].started.checks
        return self.attempts[-1 if checks is None else checks]

    @property
    def unjudged_work(self) -> Attempt | None:
        attempt = self.open_attempt or (self.current if self.state == "halted" else None)
        return attempt if attempt and attempt.started.agent and not attempt.judged else None

    @property
    def is_retired(self) -> bool:
        return self.state == "pending" and bool(self.tickets) and self.tickets[-1].closed_by == LEFT_THE_PLAN

    @property
    def conversation(self) -> list[Attempt]:
        return self.lineage(self.current.number if self.current else None)

    @property
    def turns_so_far(self) -> int:
        """They are those of the latest attempt, and of all that it goes on from."""
        return sum(attempt.turns for attempt in self.lineage(len(self.attempts) - 1))

    def choices(self) -> Iterator[tuple[str, str]]:
        """Each decision and each approved attempt is given as what was chosen, and by whom."""
        for attempt in self.attempts:
            if approval := attempt.started.approval:
                choice = "revise" if attempt.origin == "revision" else "experiment"
                yield "continue" if attempt.started.waives else choice, who(approval.by, approval.route)
        for _, decided in self.decisions:
            yield decided.choice, who(decided.by, decided.route)

    def lineage(self, number: int | None) -> list[Attempt]:
        chain = []
        while number is not None:
            chain.append(self.attempts[number])
            number = chain[-1].started.continues
        return chain[::-1]
