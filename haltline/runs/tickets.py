"""The review queue: what waits for a person, how urgently, and what cured the like before."""

from collections import Counter
from collections.abc import Iterable

from haltline.protocol.reply import confidence
from haltline.protocol.results import Priority, Queue, Ticket, TicketGroup
from haltline.runs.evidence import HOLDS, moment
from haltline.runs.ledger import Ledger
from haltline.runs.state import State, UnitState

_ORDER: dict[Priority, int] = {"high": 0, "medium": 1, "low": 2}
_RECALLED = 200


def labels(unit: UnitState) -> tuple[str, str] | None:
    """The kind and the cause by which a unit that waits for a person is grouped and chosen."""
    if unit.hold:
        return "held", unit.hold
    if ticket := unit.ticket:
        return (ticket.fault.kind, ticket.fault.cause) if unit.state in ("halted", "done") else None
    return None


def queue(units: Iterable[tuple[str, UnitState]], ledger: Ledger) -> Queue:
    tickets = sorted(filter(None, (_ticket(*pair) for pair in units)), key=lambda ticket: _ORDER[ticket.priority])
    grouped: dict[tuple[str, str], list[Ticket]] = {}
    for ticket in tickets:
        grouped.setdefault((ticket.kind, ticket.cause), []).append(ticket)
    groups = [
        TicketGroup(alike[0].priority, *key, [ticket.unit for ticket in alike], cures(ledger, *key))
        for key, alike in grouped.items()
    ]
    return Queue(tickets, sorted(groups, key=lambda group: (_ORDER[group.priority], -len(group.units))))


def cures(ledger: Ledger, kind: str, cause: str) -> dict[str, int]:
    """What closed the latest halts with this cause, in any plan of this workspace."""
    by_plan: dict[str, list[str]] = {}
    for plan, unit in ledger.halted_on(kind, cause, _RECALLED):
        by_plan.setdefault(plan, []).append(unit)
    found = Counter(
        halt.closed_by
        for plan, units in by_plan.items()
        for unit in State(ledger.read_some(plan, units)).units.values()
        for halt in unit.halts
        if halt.cured and halt.closed_by and (halt.fault.kind, halt.fault.cause) == (kind, cause)
    )
    return dict(found.most_common(3))


def _ticket(name: str, unit: UnitState) -> Ticket | None:
    if unit.hold and unit.focus:
        return Ticket(name, "low", "held", unit.hold, HOLDS[unit.hold], moment(unit.focus.ended))
    if not (labels(unit) and (halt := unit.ticket)):
        return None
    judged = unit.attempts[halt.attempt].judged
    score = confidence.score(judged.signs) if judged and halt.fault.kind == "low_confidence" else None
    priority: Priority = "low"
    if halt.fault.category == "critical" or (score is not None and score < 0.2):
        priority = "high"
    elif score is None or score < 0.4:
        priority = "medium"
    message = halt.fault.message + " (the predefined answer was given)" * (unit.state == "done")
    return Ticket(name, priority, halt.fault.kind, halt.fault.cause, message, moment(halt.opened))
