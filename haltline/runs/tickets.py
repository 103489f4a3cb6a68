"""The review queue says what waits for a person, how urgently, and what cured the like before."""

from collections.abc import Iterator
from typing import NamedTuple

from haltline.protocol.reply import confidence
from haltline.protocol.results import Priority, Ticket
from haltline.runs.evidence import moment, why_held
from haltline.runs.history import TicketRecord, UnitHistory
from haltline.runs.state import State
from haltline.runs.storage.ledger import Ledger

URGENCY: dict[Priority, int] = {"high": 0, "medium": 1, "low": 2}
_RECALLED = 200  # earlier halts that are searched for a cure


class Filing(NamedTuple):
    """A ticket has its place in the queue by these."""

    priority: Priority
    kind: str
    cause: str


class Cured(NamedTuple):
    kind: str
    cause: str
    by: str


def labels(history: UnitHistory) -> tuple[str, str] | None:
    """A unit that waits for a person is grouped and chosen by this kind and cause."""
    if history.hold:
        return "held", _cause_of_hold(history)
    ticket = history.open_ticket
    if ticket and history.state in ("halted", "done"):
        return ticket.fault.kind, ticket.fault.cause
    return None


def filing(history: UnitHistory) -> Filing | None:
    if not (found := labels(history)):
        return None
    opened = history.open_ticket
    return Filing(_priority(history, opened) if opened and not history.hold else "low", *found)


def ticket(unit_id: str, history: UnitHistory, version: str) -> Ticket:
    """The unit must have one."""
    filed, opened = filing(history), history.open_ticket
    assert filed
    if history.hold and history.current:
        return Ticket(unit_id, *filed, why_held(history), moment(history.current.ended), version)
    assert opened
    message = opened.fault.message
    if history.state == "done":
        message += " (the predefined answer was given)"
    return Ticket(unit_id, *filed, message, moment(opened.opened), version)


def cured(history: UnitHistory) -> tuple[Cured, ...]:
    past = history.tickets
    return tuple(
        Cured(each.fault.kind, each.fault.cause, each.closed_by) for each in past if each.cured and each.closed_by
    )


def cured_elsewhere(ledger: Ledger, own_plan: str, kind: str, cause: str) -> Iterator[Cured]:
    """The workspace's other plans may have no index at hand, so only their latest halts with this cause are read."""
    by_plan: dict[str, list[str]] = {}
    for plan, unit_id in ledger.halted_on(kind, cause, _RECALLED, but=own_plan):
        by_plan.setdefault(plan, []).append(unit_id)
    for plan, unit_ids in by_plan.items():
        with ledger.folding():
            state = State(ledger.read_some(plan, unit_ids))
        for _, history in state.histories():
            yield from cured(history)


def _priority(history: UnitHistory, ticket: TicketRecord) -> Priority:
    if ticket.fault.category == "critical":
        return "high"
    judged = history.attempts[ticket.attempt].judged
    if not (judged and ticket.fault.kind == "low_confidence"):
        return "medium"
    score = confidence.score(judged.signs)
    if score < 0.2:
        return "high"
    return "medium" if score < 0.4 else "low"


def _cause_of_hold(history: UnitHistory) -> str:
    """Units that pass only by changing their tests are a group of their own, so that none is accepted with the rest."""
    assert history.hold and history.current
    return "tests" if history.current.held_for else history.hold
