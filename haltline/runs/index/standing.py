"""The index knows each unit by its standing. Most stand like many others, so a plan's totals are a short table."""

from typing import NamedTuple

from msgspec import Struct, structs

from haltline.protocol.events import Origin, Via
from haltline.protocol.ids import UnitId
from haltline.runs import tickets, upgrade
from haltline.runs.history import RecordedState, UnitHistory

_A_PERSONS_WORD = "person"


class Standing(Struct, frozen=True, array_like=True, gc=False):
    brief: str
    state: RecordedState = "pending"
    halt: tuple[str, str] | None = None  # its kind and its cause
    tries: int = 0  # the live attempts of a halted unit
    ticket: tickets.Filing | None = None  # A held unit has one too.
    cures: tuple[tickets.Cured, ...] = ()  # of its earlier halts
    batch: str | None = None  # the label of the one that it waits in
    is_unfinished: bool = False
    has_work: bool = False
    was_reopened: bool = False  # it has not stayed as it first settled, so a later stage may have seen something else
    origin: Origin | None = None  # of the attempt by which it has passed
    rests_on: str | None = None  # what it shares with its brief's other rows, if there is nothing else to say of it
    lacks_manifest: bool = False
    is_listed: bool = False  # it is among its brief's rows, as they were last recorded
    has_its_row: bool = False  # and that row is the one that its work was made from
    has_grants: bool = False  # a person has allowed it files outside its scope
    was_audited: bool = False
    via: Via | None = None  # if it is done
    has_persons_result: bool = False

    @property
    def is_settled(self) -> bool:
        return self.state in ("done", "skipped")

    @property
    def has_ended(self) -> bool:
        return self.state in ("done", "held", "skipped") and not self.batch

    def is_skipped_on(self, links: str | None) -> bool:
        return self.state == "skipped" and self.rests_on is not None and self.rests_on in (links, _A_PERSONS_WORD)

    def is_made_from(self, shared: str | None) -> bool:
        return shared is not None and self.rests_on == shared and self.has_its_row

    def after_restart(self) -> "Standing":
        return Standing(
            self.brief,
            cures=self.cures,
            batch=self.batch,
            has_work=self.has_work,
            lacks_manifest=self.lacks_manifest,
            is_listed=self.is_listed,
            has_grants=self.has_grants,
            was_audited=self.was_audited,
        )


class IndexEntry(NamedTuple):
    standing: Standing
    row: str | None  # as in its basis
    request_key: str | None  # of its request in a batch
    place: int | None = (
        None  # of its row, if it waits for a person. A new row would change the places of too many others
    )

    def against(self, listed: tuple[int, str] | None) -> "IndexEntry":
        """`listed` has the place and the name of the unit's row among those that were last recorded, if it is there."""
        place, listed_row = listed or (None, None)
        has_its_row = listed_row is not None and self.row is not None and listed_row.startswith(self.row)
        standing = structs.replace(self.standing, is_listed=listed_row is not None, has_its_row=has_its_row)
        return IndexEntry(standing, self.row, self.request_key, place if standing.ticket or standing.halt else None)


def entry_of(unit_id: str, history: UnitHistory) -> IndexEntry:
    """The entry does not know yet whether the unit's row is listed, which `against` adds."""
    sent = history.attempts[-1].requests[-1].sent if history.is_deferred else None
    current, failure = history.current, history.fault
    basis = current.basis if current and _has_plainly_passed(history) else {}
    rests_on = basis.get("shared")
    if history.skip:
        rests_on = _A_PERSONS_WORD if history.skip.by_person else history.skip.rests_on
    standing = Standing(
        UnitId.parse(unit_id).brief,
        history.state,
        halt=(failure.kind, failure.cause) if failure else None,
        tries=len(history.live_attempts) if failure else 0,
        ticket=tickets.filing(history),
        cures=tickets.cured(history),
        batch=sent.batch if sent else None,
        is_unfinished=history.is_unfinished,
        has_work=history.has_work,
        was_reopened=history.times_settled > history.is_settled,
        origin=current.origin if current and (history.state == "done" or history.hold == "approval") else None,
        rests_on=rests_on,
        lacks_manifest=upgrade.is_due(history),
        has_grants=any(attempt.allowed for attempt in history.attempts),
        was_audited=any(decided.audit for _, decided in history.decisions),
        via=upgrade.via(history.done, current) if history.state == "done" and history.done and current else None,
        has_persons_result=history.persons_result is not None,
    )
    return IndexEntry(standing, basis.get("row") if "shared" in basis else None, sent.request_key if sent else None)


def _has_plainly_passed(history: UnitHistory) -> bool:
    """A failed call may have left a gap."""
    if history.state not in ("done", "held") or history.current is None:
        return False
    calls = (call for attempt in history.conversation for call in attempt.call_results().values())
    return not any(call.escalated and not call.ok for call in calls)
