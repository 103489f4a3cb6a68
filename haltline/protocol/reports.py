"""The reports and the page show a whole plan from these values. None of them is printed as JSON."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from haltline.protocol.cases import Case
from haltline.protocol.results import StageResult, Stats, Status, Unit
from haltline.protocol.summary import PlanSummary
from haltline.protocol.texts import text_of

ENTRIES = 30  # of each section of the Markdown report
PAGE_ROWS = 100  # of the page's table

RowState = Literal["halted", "held", "stale", "running", "pending", "skipped", "done"]


class Span(Struct, frozen=True, gc=False):
    unit: str
    start: float
    end: float
    failed: bool
    cost_usd: float | None
    tokens: int


class PlanMap(Struct, frozen=True):
    """A PlanMap is what can be said of a plan of any size without going through its units."""

    summary: PlanSummary
    needs: dict[str, list[str]]
    at_work: list[str]  # the first of the units that are running, outside batches

    @property
    def status(self) -> Status:
        return self.summary.status


class Figures(Struct, frozen=True):
    """Figures take a pass over the whole ledger."""

    stats: Stats
    causes: list[tuple[str, int]]  # of the planned attempts that failed, with the commonest first
    spans: Collection[Span]  # by their start. They need not fit in memory


class Cell(Struct, frozen=True):
    """A Cell is one unit in a table of results."""

    unit: str
    outcome: StageResult
    said: str | None  # its summary, or why it has no result


class TableRow(Struct, frozen=True):
    key: str
    item: dict[str, Any]
    cells: dict[str, Cell]  # by brief

    @property
    def beside_the_key(self) -> list[tuple[str, Any]]:
        """These are the item's fields, without the first one that only repeats the key."""
        repeated = next((name for name, value in self.item.items() if text_of(value) == self.key), None)
        return [(name, value) for name, value in self.item.items() if name != repeated]


class ResultTable(Struct, frozen=True):
    """The rows are some of one pipeline's, out of `total`. A brief with no items is a pipeline of one row."""

    item_fields: list[str]
    fields: dict[str, list[str | None]]  # of each brief's result
    rows: list[TableRow]
    total: int
    has_items: bool
    left_out: dict[str, int] = {}  # in a report, the halted, held and stale units that are not among the rows


class Wanted(Struct, frozen=True):
    """A row is wanted if one of its units passes the filters, and the row holds the text."""

    briefs: tuple[str, ...] = ()  # none stands for all
    state: RowState | None = None
    by_person: bool = False
    text: str = ""

    @property
    def picks_units(self) -> bool:
        return bool(self.state or self.by_person)

    def takes(self, cell: Cell) -> bool:
        return self.state in (None, cell.outcome.state) and (cell.outcome.via == "human" or not self.by_person)


class Found(Struct, frozen=True):
    """One step through the results has found these. Places count the rows of the wanted briefs, from 0."""

    plan: str
    pipelines: list[list[str]]  # all that the plan has, each as its briefs
    tables: list[ResultTable]  # those in which something was found
    reached: int  # the place at which the next step begins
    total: int
    notes: list[str]

    @property
    def count(self) -> int:
        return sum(len(table.rows) for table in self.tables)


class Overview(Struct, frozen=True):
    """An Overview holds all that the HTML report shows."""

    made: str
    plan_map: PlanMap
    figures: Figures
    results: list[ResultTable]
    notes: list[str]  # on the results
    cases: Mapping[str, Case]  # by unit. They need not fit in memory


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
    decisions: dict[tuple[str, str], list[str]] = field(
        default_factory=dict
    )  # the units, by the choice and who made it
