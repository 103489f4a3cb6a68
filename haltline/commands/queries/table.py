"""The table of results is read in steps, each of which takes a bounded time whatever the size of the plan.

A step begins at a place and says where it has got to, so nothing is kept from one to the next. If the index can narrow
a filter down to a few units, only their rows are read. Otherwise the rows are walked, and the index says which of them
are worth a look. It only ever rules rows out: what is shown is judged as for an export.
"""

import json
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

from haltline.commands.queries.pipelines import Member, Stage, stages
from haltline.commands.queries.query import PlanReader
from haltline.commands.queries.staleness import Staleness
from haltline.commands.queries.wide import fields_of, item_of, outcome_of
from haltline.protocol.errors import Refused
from haltline.protocol.faults import named
from haltline.protocol.ids import UnitId
from haltline.protocol.reports import Cell, Found, ResultTable, TableRow, Wanted
from haltline.runs import evidence
from haltline.runs.index.standing import Standing

STEP_SECONDS = 0.3
FEW = 5000  # units that a filter may gather from the index, to sort them by place
_SAMPLE = 20  # items and results of each stage, from which the columns are learnt


def find(reader: PlanReader, wanted: Wanted, start: int, most: int, began: float) -> Found:
    """A step ends when it has `most` rows, or when a filter or a search has used up its time.

    `began` is the monotonic time from before the reader was opened.
    """
    staleness = Staleness(reader, gives_stale=False)
    every = pipelines(reader, staleness)
    names = [[stage.id for stage in each.stages] for each in every]
    for name in set(wanted.briefs).difference(*names):
        raise Refused(f'plan {reader.name} has no brief "{name}"')
    chosen = [part for each in every if (part := each.narrowed(wanted.briefs))]
    # A plan that is slow to open gets longer steps, so that opening it is never most of the work.
    now = time.monotonic()
    deadline = now + max(STEP_SECONDS, now - began) if wanted.picks_units or wanted.text else float("inf")

    tables, offset, total = [], 0, sum(each.size for each in chosen)
    reached = total
    for pipeline in chosen:
        rows = []
        for place, row in pipeline.search(wanted, max(0, start - offset)):
            rows += [row] if row else []
            if len(rows) >= most or time.monotonic() > deadline:
                reached = offset + place + 1
                break
        if rows:
            tables.append(pipeline.table(rows, pipeline.sample))
        if reached < total:
            break
        offset, most = offset + pipeline.size, most - len(rows)
    return Found(reader.name, names, tables, reached, total, [*reader.notes, *staleness.notes_on_rows()])


def pipelines(reader: PlanReader, staleness: Staleness) -> list["Pipeline"]:
    """Groups are rows of their own, so `by` begins a pipeline. Briefs with no items come last."""
    members: dict[Stage, list[Stage]] = {}
    for stage in stages(reader):
        first = next(each for each in stage.lineage if each.is_lone or each.groups is not None or not each.follows)
        members.setdefault(first, []).append(stage)
    firsts = sorted(members, key=lambda first: first.is_lone)
    return [Pipeline(reader, staleness, first, members[first]) for first in firsts]


class Pipeline:
    """Its stages have one unit each for a row of `first`, under the same key."""

    def __init__(self, reader: PlanReader, staleness: Staleness, first: Stage, members: Sequence[Stage]) -> None:
        self.first, self.stages, self.size = first, members, first.size
        self.item_fields: Sequence[str] | None = None  # if an item is to show only these
        self._reader, self._staleness = reader, staleness

    def narrowed(self, briefs: Sequence[str]) -> "Pipeline | None":
        kept = [stage for stage in self.stages if not briefs or stage.id in briefs]
        return Pipeline(self._reader, self._staleness, self.first, kept) if kept else None

    def search(self, wanted: Wanted, start: int = 0) -> Iterator[tuple[int, TableRow | None]]:
        """Each row that is looked at gives its place, and itself if it is wanted."""
        if start >= self.size:
            return
        text = _folded(wanted.text)
        for place, member in self._to_look_at(wanted, start):
            if not (self._may_pass(member, wanted) and self._may_hold(member, text)):
                yield place, None
                continue
            row = self._row(member)
            is_wanted = any(map(wanted.takes, row.cells.values()))
            yield place, row if is_wanted and (not text or _holds(_shown(row), text)) else None

    def table(self, rows: list[TableRow], sample: Sequence[TableRow]) -> ResultTable:
        """The columns are each schema's fields, and then any others that the sample has."""
        fields = {}
        for stage in self.stages:
            seen = (name for row in sample if stage.id in row.cells for name in row.cells[stage.id].outcome.fields)
            fields[stage.id] = list(dict.fromkeys([*stage.schema.get("properties", {}), *seen]))
        item_fields = list(dict.fromkeys(name for row in sample for name, _ in row.beside_the_key))
        return ResultTable(item_fields, fields, rows, self.size, has_items=not self.first.is_lone)

    @cached_property
    def sample(self) -> list[TableRow]:
        """These are the same for every page and step, so that the columns stay where they are."""
        keys = [member.key for member in islice(self.first.members(), _SAMPLE)]
        for stage in self.stages:
            done = self._units(stage, lambda standing: standing.state == "done")
            keys += [UnitId.parse(unit_id).key for unit_id in islice(done, _SAMPLE)]
        return [self._row(member) for key in dict.fromkeys(keys) if (member := self.first.find(key))]

    def _to_look_at(self, wanted: Wanted, start: int) -> Iterator[tuple[int, Member]]:
        keys = self._few_keys(wanted)
        if keys is None:
            return enumerate(self.first.members(start), start)
        roster = self._reader.roster(self.first.id)
        places = ((roster.number(str(UnitId(self.first.id, key))), key) for key in keys)
        ahead = sorted((place, key) for place, key in places if place is not None and place >= start)
        return ((place, member) for place, key in ahead if (member := self.first.find(key)))

    def _few_keys(self, wanted: Wanted) -> set[str] | None:
        """Every row that passes the filters has one of these keys. None means that they are too many to gather."""
        if not wanted.picks_units:
            return None
        keys: set[str] = set()
        for stage in self.stages:
            if (suspects := self._suspects(stage, wanted)) is None:
                return None
            found = list(islice(suspects, FEW + 1))
            if len(found) > FEW:
                return None
            keys.update(UnitId.parse(unit_id).key for unit_id in found)
        return keys

    def _suspects(self, stage: Stage, wanted: Wanted) -> Iterator[str] | None:
        reader = self._reader
        if wanted.state == "stale" and not self._staleness.is_unread(stage.id):
            if not (reader.inputs and stage.brief):
                return iter(())  # Nothing can be told to be stale.
            return (unit.id for unit in reader.inputs.freshness.to_look_at(stage.brief))
        if wanted.state == "pending":  # The index knows nothing of a unit that has never been touched.
            on_record = sum(reader.state.listed_standings(stage.id).values())
            if on_record != stage.size or not reader.roster(stage.id).is_indexed:
                return None
        return self._units(stage, partial(_may_pass, wanted))

    def _units(self, stage: Stage, fits: Callable[[Standing], bool]) -> Iterator[str]:
        found = self._reader.state.units_where(lambda standing: standing.brief == stage.id and fits(standing))
        return (unit_id for unit_id, _ in found)

    def _ids(self, member: Member) -> list[str]:
        return [str(UnitId(stage.id, member.key)) for stage in self.stages]

    def _may_pass(self, member: Member, wanted: Wanted) -> bool:
        standings = map(self._reader.state.standing_of, self._ids(member))
        return not wanted.picks_units or any(_may_pass(wanted, each or Standing("")) for each in standings)

    def _may_hold(self, member: Member, text: str) -> bool:
        """Most rows of a search are ruled out here, before anything asks whether they are stale."""
        if not text or _holds([*self._ids(member), *self._item(member).values()], text):
            return True
        for unit_id in self._ids(member):
            history = self._reader.state.of(unit_id)
            view = evidence.unit_view(unit_id, history, self._reader.contents, stale=None, running=False)
            values = [view.summary, view.fault and named(view.fault), *fields_of(view.result).values()]
            if _holds(values, text):
                return True
        return False

    def _item(self, member: Member) -> dict[str, Any]:
        return item_of(self._reader, self.first, member, self.item_fields)

    def _row(self, member: Member) -> TableRow:
        cells = {}
        for stage in self.stages:
            if own := member if stage is self.first else stage.find(member.key):
                view = self._reader.view(own.id, own.unit)
                outcome = outcome_of(self._reader, view, own, self._staleness)
                said = view.summary if outcome.state == "done" else view.fault.message if view.fault else view.reason
                cells[stage.id] = Cell(own.id, outcome, said)
        return TableRow(member.key, self._item(member), cells)


def _may_pass(wanted: Wanted, standing: Standing) -> bool:
    if wanted.by_person and standing.via != "human":
        return False
    match wanted.state:
        case None:
            return True
        case "running":
            return standing.is_unfinished or bool(standing.batch)
        case "stale":
            return standing.state == "done"
        case "pending" | "skipped":  # A skip may be over, and a unit that has left the plan shows as skipped.
            return standing.state in ("pending", "skipped")
        case state:
            return standing.state == state


def _shown(row: TableRow) -> Iterator[Any]:
    yield from row.item.values()
    for cell in row.cells.values():
        yield from (cell.unit, cell.outcome.fault and named(cell.outcome.fault), *cell.outcome.fields.values())
        if cell.outcome.state == "done" and not (row.key and cell.outcome.fields):  # Only then is its summary shown.
            yield cell.said


def _holds(values: Any, text: str) -> bool:
    """The names of a row's fields are not searched, since every row has them."""
    if isinstance(values, str):
        return text in _folded(values)
    if isinstance(values, bool | int | float):
        return text in json.dumps(values)
    inner = values.values() if isinstance(values, dict) else values or ()
    return any(_holds(value, text) for value in inner)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
