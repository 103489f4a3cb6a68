"""What the index knows of a unit. Most units stand like many others, so a plan's totals are a short table."""

from typing import NamedTuple

from msgspec import Struct, structs

from haltline.protocol.ids import UnitId
from haltline.runs.history import RecordedState, UnitHistory

ROW_DIGITS = 16  # of a row's name, that a unit's basis keeps


class Standing(Struct, frozen=True, array_like=True, gc=False):
    brief: str
    state: RecordedState = "pending"
    halt: tuple[str, str] | None = None  # its kind and its cause
    tries: int = 0  # the live attempts of a halted unit
    has_ticket: bool = False  # or is held
    batch: str | None = None  # the label of the one that it waits in
    is_unfinished: bool = False
    has_work: bool = False
    was_reopened: bool = False  # it has not stayed as it first settled, so a later stage may have seen something else
    by_fallback: bool = False
    rests_on: str | None = None  # `common` of its basis, if it is done or held with nothing else to say of it
    is_listed: bool = False  # it is among its brief's rows, as they were last recorded
    has_its_row: bool = False  # and that row is the one that its work was made from

    @property
    def is_settled(self) -> bool:
        return self.state in ("done", "skipped")

    def is_made_from(self, common: str | None) -> bool:
        """Whether its work rests on this, and on its row as that is now."""
        return common is not None and self.rests_on == common and self.has_its_row

    def after_restart(self) -> "Standing":
        return Standing(self.brief, batch=self.batch, has_work=self.has_work, is_listed=self.is_listed)


class Entry(NamedTuple):
    standing: Standing
    row: str | None  # as in its basis
    request_key: str | None  # of its request in a batch

    def against(self, listed_row: str | None) -> "Entry":
        """Given the name of the unit's row among those that were last recorded, if it is there."""
        has_its_row = listed_row is not None and listed_row[:ROW_DIGITS] == self.row
        standing = structs.replace(self.standing, is_listed=listed_row is not None, has_its_row=has_its_row)
        return Entry(standing, self.row, self.request_key)


def entry_of(unit_id: str, history: UnitHistory) -> Entry:
    """As if it were not listed."""
    sent = history.attempts[-1].requests[-1].sent if history.is_in_a_batch else None
    current, failure = history.current, history.fault
    basis = history.basis if _has_plainly_passed(history) else None
    standing = Standing(
        UnitId.parse(unit_id).brief,
        history.state,
        halt=(failure.kind, failure.cause) if failure else None,
        tries=len(history.live_attempts) if failure else 0,
        has_ticket=bool(history.hold or (history.open_ticket and history.state in ("halted", "done"))),
        batch=sent.batch if sent else None,
        is_unfinished=history.is_unfinished,
        has_work=history.has_work,
        was_reopened=history.times_settled > history.is_settled,
        by_fallback=history.state == "done" and current is not None and current.origin == "fallback",
        rests_on=basis.common if basis else None,
    )
    return Entry(standing, basis.row if basis else None, sent.request_key if sent else None)


def _has_plainly_passed(history: UnitHistory) -> bool:
    """Not by a person's word, which can pass what the rules would not, and with no call that may have left a gap."""
    if history.state not in ("done", "held") or history.current is None:
        return False
    if history.state == "done" and history.done and history.done.via == "human":
        return False
    calls = (call for attempt in history.conversation for call in attempt.call_results().values())
    return not any(call.escalated and not call.ok for call in calls)
