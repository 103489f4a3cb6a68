"""`export --wide` has one row for each item, with each stage's outcome beside it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import structs

from haltline.briefs.expand import field_of
from haltline.commands.queries import columns
from haltline.commands.queries.elements import ListField, lists_declared, lists_in
from haltline.commands.queries.pipelines import Member, Stage, side_by_side, stages
from haltline.commands.queries.query import PlanReader
from haltline.commands.queries.staleness import Staleness
from haltline.protocol.errors import Refused
from haltline.protocol.events import Quote
from haltline.protocol.faults import named
from haltline.protocol.results import ResultRow, StageResult, Table, Unit, quote_places
from haltline.protocol.secrets import map_texts
from haltline.protocol.wording import many
from haltline.runs import evidence
from haltline.runs.history import UnitHistory
from haltline.system.spill import Spill

_WHOLE = None  # in place of a field's name, for a result that is not an object


def wide(
    reader: PlanReader,
    staleness: Staleness,
    *,
    only: str | Sequence[str] | None = None,
    each: str | None = None,
    on_note: Callable[[str], None],
) -> Table:
    """Pipelines over different items stand one below the other. A plan with no for_each is one row."""
    names = None if only is None else columns.names_in(only)
    every = stages(reader)
    chosen = [stage for stage in every if stage.has_items]
    firsts = [stage for stage in chosen if stage.first is stage]
    spread = None if each is None else _find_list(reader, every, each.strip())
    if spread and chosen:
        # A group stands on each of its rows, and its elements would be counted as often. So the groups are the rows.
        firsts = [next(stage for stage in spread[0].lineage if stage.groups is not None or not stage.follows)]
        chosen = [stage for stage in every if firsts[0] in stage.lineage]
    sheet = _Sheet(reader, chosen or every, firsts or every[:1], staleness, spread=spread)
    if names is None:
        return Table(sheet.columns, (line for row in sheet.rows() for line in sheet.lines(row)))
    lists = [_list_name(stage, field) for stage in chosen or every for field in lists_declared(stage.schema)]
    kept = columns.choose(names, sheet.columns, [] if spread else lists)
    return Table(kept, _narrowed(sheet, kept, on_note))


def outcome_of(reader: PlanReader, view: Unit, member: Member, staleness: Staleness) -> StageResult:
    history = reader.state.of(member.id)
    cost = evidence.spend(attempt for attempt in history.attempts if attempt.row > reader.state.since).cost_usd
    model = _model(history)
    if view.state != "done":
        return StageResult(view.state, model, cost, fault=view.fault)
    is_stale = staleness.judge(view, member.unit)
    if is_stale and not staleness.gives_stale:
        return StageResult("stale", model, cost, via=view.via)
    fields, quotes = fields_of(view.result), quotes_of(reader, member.id)
    return StageResult("stale" if is_stale else "done", model, cost, fields, quotes, view.gaps, via=view.via)


def item_of(reader: PlanReader, stage: Stage, member: Member, only: Sequence[str] | None = None) -> dict[str, Any]:
    """With `only`, the item has just those fields."""
    item = stage.item(member)
    if item is None:
        return {}
    if only is not None and isinstance(item, dict):
        item = {name: field_of(stage.brief, item, name) for name in only} if stage.brief and member.unit else {}
    item = map_texts(item, reader.contents.secrets.seal)
    return item if isinstance(item, dict) else {"item": item}


def quotes_of(reader: PlanReader, unit_id: str) -> tuple[Quote, ...]:
    history = reader.state.of(unit_id)
    if history.state != "done" or not (history.current and history.current.judged):
        return ()
    return history.current.judged.quotes


class _Sheet:
    """It learns the columns first, so that rows can then be made one at a time."""

    def __init__(
        self,
        reader: PlanReader,
        members: Sequence[Stage],
        firsts: Sequence[Stage],
        staleness: Staleness,
        spread: tuple[Stage, ListField] | None = None,
    ) -> None:
        """With `spread`, each element of that list is a line."""
        self._reader, self._stages, self._firsts = reader, members, firsts
        self._staleness, self._spread = staleness, spread
        self._rows_of_group = _rows_of_groups(firsts, [stage for stage in members if stage.is_grouped])
        self._repeated: Spill[StageResult] = Spill()  # of the units that stand on several rows
        self._own: dict[Stage, list[str]] = {}
        self.fields: dict[Stage, dict[str | None, str]] = {}  # each field of the result, and its column
        self._element_columns: dict[str | None, str] = {}
        self.result_columns: dict[Stage, list[str]] = {}
        stage_columns = []
        for stage in members:
            self._own[stage], self.fields[stage] = self._learn(stage)
            own = [f"{stage.id}.{name}" for name in self._own[stage]]
            self.result_columns[stage] = list(self.fields[stage].values())
            if spread and spread[0] is stage:
                self._make_room_for_elements(*spread, own)
            stage_columns += [*own[:3], *self.result_columns[stage], *own[3:]]
        items = (item_of(reader, first, member) for first in firsts for member in first.members())
        names = dict.fromkeys(name for item in items for name in item)
        self.item_columns = _item_columns(list(names), set(stage_columns))
        self.columns = [*self.item_columns.values(), *stage_columns]

    def rows(self) -> Iterator[ResultRow]:
        for first in self._firsts:
            beside = [stage for stage in self._stages if first in stage.lineage or not stage.has_items]
            for row, members in side_by_side(first, beside):
                outcomes = {stage.id: self._outcome_once(stage, member) for stage, member in members.items()}
                yield ResultRow(item_of(self._reader, first, row), outcomes)

    def lines(self, row: ResultRow) -> Iterator[dict[str, Any]]:
        """An item with no element, because its list is empty or it has no result, still has a line."""
        cells = self._cells(row)
        if not self._spread:
            yield cells
            return
        stage, field = self._spread
        outcome = row.outcomes.get(stage.id)
        fields = outcome.fields if outcome else {}
        elements = field.elements(fields.get(_WHOLE, fields or None)) or [None]
        for costly in self._stages:  # so that the column adds up to what was spent
            if cells[column := f"{costly.id}.cost_usd"]:
                cells[column] /= len(elements)
        quotes = field.share_out(outcome.quotes if outcome else (), len(elements))
        for element, own_quotes in zip(elements, quotes, strict=True):
            line = cells | {self._element_columns[name]: value for name, value in fields_of(element).items()}
            if "quoted_at" in self._own[stage]:
                line[f"{stage.id}.quoted_at"] = quote_places(own_quotes)
            yield line

    def _cells(self, row: ResultRow) -> dict[str, Any]:
        cells: dict[str, Any] = dict.fromkeys(self.columns)
        cells |= {self.item_columns[name]: value for name, value in row.item.items()}
        for stage in self._stages:
            if outcome := row.outcomes.get(stage.id):
                own = {
                    "state": outcome.state,
                    "model": outcome.model,
                    "cost_usd": outcome.cost_usd,
                    "via": outcome.via,
                    "fault": outcome.fault and named(outcome.fault),
                    "quoted_at": quote_places(outcome.quotes),
                    "gaps": list(outcome.gaps) or None,
                }
                cells |= {f"{stage.id}.{name}": own[name] for name in self._own[stage]}
                shown = self.fields[stage]
                cells |= {shown[name]: value for name, value in outcome.fields.items() if name in shown}
        return cells

    def _make_room_for_elements(self, stage: Stage, field: ListField, own: Sequence[str]) -> None:
        """The elements' columns take the place of the list's, or stand after that of the object which holds it."""
        names = dict.fromkeys(field.declared(stage.schema))
        for result in _results_of(self._reader, stage):
            for element in field.elements(result):
                names |= dict.fromkeys(fields_of(element))
        shown, holder = self.result_columns[stage], field.steps[0] if field.steps else _WHOLE
        place = shown.index(self.fields[stage][holder]) + 1 if holder in self.fields[stage] else len(shown)
        if len(field.steps) <= 1 and holder in self.fields[stage]:
            place -= 1
            del shown[place], self.fields[stage][holder]
        taken, path = {*own, *shown}, ".".join(field.steps) or "result"
        for name in names or [_WHOLE]:
            column = path if name is _WHOLE else f"{path}.{name}"
            while f"{stage.id}.{column}" in taken:
                column = f"result.{column}"
            self._element_columns[name] = f"{stage.id}.{column}"
            taken.add(self._element_columns[name])
        shown[place:place] = self._element_columns.values()

    def _learn(self, stage: Stage) -> tuple[list[str], dict[str | None, str]]:
        """A result's columns are the schema's fields, and then any others that it has."""
        schema = stage.schema
        declared = schema.get("properties", {})
        names: dict[str | None, None] = dict.fromkeys(declared)
        has_quotes, has_gaps = bool(stage.brief and stage.brief.keys.quoted), False
        ids = (member.id for member in stage.members())
        is_closed = declared and schema.get("additionalProperties") is False and "patternProperties" not in schema
        if is_closed and self._reader.inputs and stage.brief:  # A row that the index vouches for can add no column.
            ids = (unit.id for unit in self._reader.inputs.freshness.to_look_at(stage.brief))
        for unit_id in ids:
            history = self._reader.state.of(unit_id)
            view = evidence.unit_view(unit_id, history, self._reader.contents, stale=None, running=False)
            names |= dict.fromkeys(fields_of(view.result))
            has_quotes = has_quotes or bool(quotes_of(self._reader, unit_id))
            has_gaps = has_gaps or bool(view.gaps)
        own = ["state", "model", "cost_usd", "via", "fault"]
        if has_quotes:
            own.append("quoted_at")
        if has_gaps:
            own.append("gaps")
        return own, {name: f"{stage.id}.{_field_column(name, own)}" for name in names}

    def _outcome_once(self, stage: Stage, member: Member) -> StageResult:
        """It takes all of a group's rows to tell whether it is stale, so that is not done again for each of them."""
        if not (stage.is_grouped or stage.is_lone):
            return self._outcome(stage, member)
        if (outcome := self._repeated.get(member.id)) is None:
            outcome = self._repeated[member.id] = self._outcome(stage, member)
        return outcome

    def _outcome(self, stage: Stage, member: Member) -> StageResult:
        outcome = outcome_of(self._reader, self._reader.view(member.id, member.unit), member, self._staleness)
        if outcome.cost_usd and stage.is_grouped:  # so that the column adds up to what was spent
            return structs.replace(outcome, cost_usd=outcome.cost_usd / self._rows_of_group[member.id])
        return outcome


def _find_list(reader: PlanReader, every: Sequence[Stage], name: str) -> tuple[Stage, ListField]:
    """A list is known by its schema or, where that does not say, by a result that has it."""

    def candidates() -> Iterator[tuple[Stage, ListField]]:
        for stage in every:
            yield from ((stage, field) for field in lists_declared(stage.schema))
        for stage in sorted(every, key=lambda stage: not name.startswith(f"{stage.id}.")):
            for result in _results_of(reader, stage):
                yield from ((stage, field) for field in lists_in(result))

    known: dict[str, None] = {}
    for stage, field in candidates():
        if (found := _list_name(stage, field)) == name:
            return stage, field
        known[found] = None
    hint = columns.hint(name, list(known)) if known else "no brief's output_schema or result has a list"
    raise Refused(f'--each takes a list, as BRIEF.FIELD, and "{name}" is none; {hint}')


def _list_name(stage: Stage, field: ListField) -> str:
    return ".".join([stage.id, *(field.steps or ["result"])])


def _results_of(reader: PlanReader, stage: Stage) -> Iterator[Any]:
    for member in stage.members():
        yield evidence.unit_view(
            member.id, reader.state.of(member.id), reader.contents, stale=None, running=False
        ).result


def _narrowed(sheet: _Sheet, kept: Sequence[str], on_note: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    """Without its state, a row that has no result looks like one whose result is empty, so those are counted."""
    unexplained = [
        stage.id
        for stage, shown in sheet.result_columns.items()
        if f"{stage.id}.state" not in kept and not set(shown).isdisjoint(kept)
    ]
    states: dict[str, Counter[str]] = {brief_id: Counter() for brief_id in unexplained}
    for row in sheet.rows():
        for brief_id, counts in states.items():
            if (outcome := row.outcomes.get(brief_id)) and outcome.state not in ("done", "stale"):
                counts[outcome.state] += 1
        for line in sheet.lines(row):
            yield {column: line[column] for column in kept}
    for brief_id, counts in states.items():
        if counts:
            which = ", ".join(f"{count:,} {state}" for state, count in counts.items())
            on_note(
                f"Left empty: {many(counts.total(), 'row')} with no result of {brief_id} ({which}). "
                f"To see which, add the column {brief_id}.state."
            )


def _rows_of_groups(firsts: Sequence[Stage], grouped: Sequence[Stage]) -> Mapping[str, int]:
    counts: Spill[int] = Spill()
    for first in firsts:
        beside = [stage for stage in grouped if first in stage.lineage]
        for _, members in side_by_side(first, beside) if beside else ():
            for member in members.values():
                counts[member.id] = counts.get(member.id, 0) + 1
    return counts


def _model(history: UnitHistory) -> str | None:
    """A result that a person or a predefined answer gave has none."""
    attempt = history.current
    if attempt and attempt.was_worked_on:
        return attempt.started.request.model
    return None


def fields_of(result: Any) -> dict[str | None, Any]:
    if result is None:
        return {}
    return result if isinstance(result, dict) else {_WHOLE: result}


def _field_column(name: str | None, own: Sequence[str]) -> str:
    if name is _WHOLE:
        return "result"
    is_taken = name in own or name == "result" or name.startswith("result.")
    return f"result.{name}" if is_taken else name


def _item_columns(names: Sequence[str], stage_columns: set[str]) -> dict[str, str]:
    """A field keeps its name unless a stage's column has it, as when an export is the input of the next run."""
    columns, taken = {}, stage_columns | set(names)
    for name in names:
        column = name
        if name in stage_columns:
            while column in taken:
                column = f"item.{column}"
            taken.add(column)
        columns[name] = column
    return columns
