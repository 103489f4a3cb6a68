"""The HTML and Markdown reports are made from these values. None of them is printed as JSON."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from haltline.protocol.results import Results, Stats, Status, Unit, UnitDetail
from haltline.protocol.summary import PlanSummary

ENTRIES = 30  # of each section of the Markdown report


class Span(Struct, frozen=True, gc=False):
    unit: str
    start: float
    end: float
    failed: bool
    cost_usd: float | None
    tokens: int


class Overview(Struct, frozen=True):
    """An Overview holds all that the HTML report shows."""

    made: str
    summary: PlanSummary
    stats: Stats
    needs: dict[str, list[str]]
    spans: Collection[Span]  # by their start. These three need not fit in memory
    details: Mapping[str, UnitDetail]  # by unit
    diffs: Mapping[str, str]
    results: list[Results]

    @property
    def status(self) -> Status:
        return self.summary.status


class Review(Struct, frozen=True):
    unit: str
    approved: bool
    summary: str
    findings: list[str]


class HaltGroup(Struct, frozen=True):
    fault: str
    settled_by: str | None
    units: list[str]


@dataclass
class Description:
    """A Description holds all that the Markdown report shows."""

    status: Status  # with no units
    tasks: dict[str, str]  # by brief
    counts: Counter[str] = field(default_factory=Counter)  # of units by state, with "stale" as one more
    units: list[Unit] = field(default_factory=list)  # at least the first ENTRIES, with trouble before the rest
    files: dict[str, list[str]] = field(default_factory=dict)  # of those units
    verified: dict[str, list[str]] = field(default_factory=dict)  # each command, and the done units that it passed for
    unverified: list[str] = field(default_factory=list)  # units whose changes no command passed
    reviews: list[Review] = field(default_factory=list)  # the first ENTRIES
    review_count: int = 0
    halts: list[HaltGroup] = field(default_factory=list)
