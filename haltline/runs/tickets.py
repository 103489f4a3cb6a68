"""The review queue says what waits for a person, how urgently, and what cured the like before."""

from collections import Counter
from collections.abc import Iterable

from haltline.protocol.reply import confidence
from haltline.protocol.results import Priority, Queue, Ticket, TicketGroup
from haltline.runs.evidence import moment, why_held
from haltline.runs.history import TicketRecord, UnitHistory
from haltline.runs.state import State
from haltline.runs.storage.ledger import Ledger

_ORDER: dict[Priority, int] = {"high": 0, "medium": 1, "low": 2}
_RECALLED = 200  # earlier halts that are searched for a cure


def labels(history: UnitHistory) -> tuple[str, str] | None:
    """A unit that waits for a person is grouped and chosen by this kind and cause."""
    if history.hold:
        return "held", _cause_of_hold(history)
    ticket = history.open_ticket
    if ticket and history.state in ("halted", "done"):
        return ticket.fault.kind, ticket.fault.cause
    return None


def queue(units: Iterable[tuple[str, UnitHistory]], ledger: Ledger) -> Queue:
    tickets = [ticket for unit_id, history in units if (ticket := _ticket(unit_id, history))]
    tickets.sort(key=lambda ticket: _ORDER[ticket.priority])
    grouped: dict[tuple[str, str], list[Ticket]] = {}
    for ticket in tickets:
        grouped.setdefault((ticket.kind, ticket.cause), []).append(ticket)
    groups = [
        TicketGroup(alike[0].priority, kind, cause, [ticket.unit for ticket in alike], cures(ledger, kind, cause))
        for (kind, cause), alike in grouped.items()
    ]
    groups.sort(key=lambda group: (_ORDER[group.priority], -len(group.units)))
    return Queue(tickets, groups)


def cures(ledger: Ledger, kind: str, cause: str) -> dict[str, int]:
    """The latest halts with this cause are searched, in every plan of this workspace."""
    by_plan: dict[str, list[str]] = {}
    for plan, unit_id in ledger.halted_on(kind, cause, _RECALLED):
        by_plan.setdefault(plan, []).append(unit_id)
    found: Counter[str] = Counter()
    for plan, unit_ids in by_plan.items():
        with ledger.folding():
            state = State(ledger.read_some(plan, unit_ids))
        for _, history in state.histories():
            for ticket in history.tickets:
                if ticket.cured and ticket.closed_by and (ticket.fault.kind, ticket.fault.cause) == (kind, cause):
                    found[ticket.closed_by] += 1
    return dict(found.most_common(3))


def _ticket(unit_id: str, history: UnitHistory) -> Ticket | None:
    if history.hold and history.current:
        return Ticket(unit_id, "low", "held", _cause_of_hold(history), why_held(history), moment(history.current.ended))
    ticket = history.open_ticket
    if not (ticket and labels(history)):
        return None
    message = ticket.fault.message
    if history.state == "done":
        message += " (the predefined answer was given)"
    priority = _priority(history, ticket)
    return Ticket(unit_id, priority, ticket.fault.kind, ticket.fault.cause, message, moment(ticket.opened))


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
