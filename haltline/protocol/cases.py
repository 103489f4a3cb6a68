"""The review page is made from these values. None of them is printed as JSON, or grows with the plan."""

from msgspec import Struct

from haltline.protocol.changes import ShownChange
from haltline.protocol.forms import ResultCase
from haltline.protocol.results import Priority, Proposal, Suggestion, UnitDetail
from haltline.protocol.summary import PlanSummary


class Case(Struct, frozen=True):
    """A Case is all that one screen shows of a unit."""

    detail: UnitDetail
    suggestions: list[Suggestion]
    prices: dict[str, Proposal]  # by the names of the choices that send
    change: ShownChange | None = None
    result: ResultCase | None = None


class Group(Struct, frozen=True):
    """These tickets have one kind and cause."""

    priority: Priority
    kind: str
    cause: str
    count: int
    units: list[str]  # a few of them: those around the unit that is shown, or else the first
    passed_over: int = 0  # how many come before those


class Position(Struct, frozen=True):
    """The unit that is shown stands here in the queue, which goes round from its end to its start."""

    unit: str
    version: str
    group: Group | None = None  # None if it has no ticket
    previous: str | None = None
    next: str | None = None


class Glance(Struct, frozen=True):
    summary: PlanSummary
    groups: list[Group]  # in the order of the queue
    position: Position | None = None
    case: Case | None = None

    @property
    def tickets(self) -> int:
        return sum(group.count for group in self.groups)
