"""`export --wide` and the report have one row for each item, with each stage's outcome beside it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from msgspec import structs

from haltline.briefs import slots
from haltline.briefs.expand import field_of, fields_used
from haltline.commands.queries.pipelines import Member, Stage, side_by_side, stages
from haltline.commands.queries.query import PlanReader
from haltline.commands.queries.staleness import Staleness
from haltline.protocol import redact
from haltline.protocol.events import Quote
from haltline.protocol.faults import named
from haltline.protocol.results import ResultRow, Results, StageResult, Table, quote_places
from haltline.protocol.secrets import Secrets, map_texts
from haltline.runs import evidence
from haltline.runs.history import UnitHistory
from haltline.system.spill import Spill

_REPORT_ROWS = 200
_WHOLE = None  # in place of a field's name, for a result that is not an object


def wide(reader: PlanReader, staleness: Staleness) -> Table:
    """Pipelines over different items stand one below the other. A plan with no for_each is one row."""
    every = stages(reader)
    chosen = [stage for stage in every if stage.has_items]
    firsts = [stage for stage in chosen if stage.first is stage]
    sheet = _Sheet(reader, chosen or every, firsts or every[:1], staleness)
    return Table(sheet.columns, map(sheet.cells, sheet.rows()))


def results(reader: PlanReader) -> Iterator[Results]:
    """A brief with no for_each is a pipeline of one row."""
    pipelines: dict[Stage, list[Stage]] = {}
    for stage in stages(reader):
        pipelines.setdefault(stage.first, []).append(stage)
    for first, members in pipelines.items():
        sheet = _Sheet(reader, members, [first], Staleness(reader, gives_stale=False), _used_fields(members))
        fields = {stage.id: list(sheet.fields[stage]) for stage in members}
        if any(fields.values()):
            rows = [_redacted(row, reader.contents.secrets) for row in islice(sheet.rows(), _REPORT_ROWS)]
            yield Results(list(sheet.item_columns), fields, rows, sum(1 for _ in first.members()))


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
        only: Sequence[str] | None = None,
    ) -> None:
        """With `only`, an item shows just those fields."""
        self._reader, self._stages, self._firsts = reader, members, firsts
        self._staleness, self._only = staleness, only
        self._rows_of_group = _rows_of_groups([stage for stage in members if stage.is_grouped])
        self._repeated: Spill[StageResult] = Spill()  # of the units that stand on several rows
        self._own: dict[Stage, list[str]] = {}
        self.fields: dict[Stage, dict[str | None, str]] = {}  # each field of the result, and its column
        stage_columns = []
        for stage in members:
            self._own[stage], self.fields[stage] = self._learn(stage)
            own = [f"{stage.id}.{name}" for name in self._own[stage]]
            stage_columns += [*own[:3], *self.fields[stage].values(), *own[3:]]
        items = (self._item(first, member) for first in firsts for member in first.members())
        names = dict.fromkeys(name for item in items for name in item)
        self.item_columns = _item_columns(list(names), set(stage_columns))
        self.columns = [*self.item_columns.values(), *stage_columns]

    def rows(self) -> Iterator[ResultRow]:
        for first in self._firsts:
            beside = [stage for stage in self._stages if stage.first is first or not stage.has_items]
            for row, members in side_by_side(first, beside):
                outcomes = {stage.id: self._outcome_once(stage, member) for stage, member in members.items()}
                yield ResultRow(self._item(first, row), outcomes)

    def cells(self, row: ResultRow) -> dict[str, Any]:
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
                cells |= {self.fields[stage][name]: value for name, value in outcome.fields.items()}
        return cells

    def _learn(self, stage: Stage) -> tuple[list[str], dict[str | None, str]]:
        """A result's columns are the schema's fields, and then any others that it has."""
        schema = stage.brief.schema if stage.brief and isinstance(stage.brief.schema, dict) else {}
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
            names |= dict.fromkeys(_fields(view.result))
            has_quotes = has_quotes or bool(quotes_of(self._reader, unit_id))
            has_gaps = has_gaps or bool(view.gaps)
        own = ["state", "model", "cost_usd", "via", "fault"]
        if has_quotes:
            own.append("quoted_at")
        if has_gaps:
            own.append("gaps")
        return own, {name: f"{stage.id}.{_field_column(name, own)}" for name in names}

    def _item(self, stage: Stage, member: Member) -> dict[str, Any]:
        item = stage.item(member)
        if item is None:
            return {}
        if self._only is not None and isinstance(item, dict):
            if self._only and stage.brief and member.unit:
                item = {name: field_of(stage.brief, item, name) for name in self._only}
            else:  # Its key, which is part of its unit's id, still tells the row from the others.
                item = {"key": member.key}
        item = map_texts(item, self._reader.contents.secrets.seal)
        return item if isinstance(item, dict) else {"item": item}

    def _outcome_once(self, stage: Stage, member: Member) -> StageResult:
        """It takes all of a group's rows to tell whether it is stale, so that is not done again for each of them."""
        if not (stage.is_grouped or stage.is_lone):
            return self._outcome(stage, member)
        if (outcome := self._repeated.get(member.id)) is None:
            outcome = self._repeated[member.id] = self._outcome(stage, member)
        return outcome

    def _outcome(self, stage: Stage, member: Member) -> StageResult:
        unit_id, state = member.id, self._reader.state
        view, history = self._reader.view(unit_id, member.unit), state.of(unit_id)
        cost = evidence.spend(attempt for attempt in history.attempts if attempt.row > state.since).cost_usd
        if cost and stage.is_grouped:  # so that the column adds up to what was spent
            cost /= self._rows_of_group[unit_id]
        model = _model(history)
        if view.state != "done":
            return StageResult(view.state, model, cost, fault=view.fault)
        is_stale = self._staleness.judge(view, member.unit)
        if is_stale and not self._staleness.gives_stale:
            return StageResult("stale", model, cost, via=view.via)
        fields, quotes = _fields(view.result), quotes_of(self._reader, unit_id)
        return StageResult("stale" if is_stale else "done", model, cost, fields, quotes, view.gaps, via=view.via)


def _used_fields(pipeline: Sequence[Stage]) -> list[str] | None:
    """A report is made to be shared, so it has only the fields that the briefs use. None stands for all of them."""
    names: list[str] = []
    for stage in pipeline:
        if stage.brief is None or stage.is_as_recorded or stage.is_lone:
            continue
        if stage.is_grouped:  # Its item is no row, but one field of the rows.
            names += [stage.brief.by] if stage.brief.by and stage.follows and not stage.follows.is_grouped else []
        elif stage.brief.names_files or any(
            not slot["field"] for slot in slots.ITEM.finditer(stage.brief.keys.task or "")
        ):
            return None
        else:
            key = stage.brief.keys.key
            names += sorted(fields_used(stage.brief), key=lambda name: name != key)
    return list(dict.fromkeys(names))


def _redacted(row: ResultRow, secrets: Secrets) -> ResultRow:
    """A report is made to be shared, so its values are masked as evidence is."""

    def mask(text: str) -> str:
        return redact.line(text, secrets)

    def masked(values: dict[Any, Any]) -> dict[Any, Any]:
        return {name: map_texts(value, mask) for name, value in values.items()}

    outcomes = {}
    for brief_id, outcome in row.outcomes.items():
        quotes = tuple(_redacted_quote(quote, secrets) for quote in outcome.quotes)
        outcomes[brief_id] = structs.replace(outcome, fields=masked(outcome.fields), quotes=quotes)
    return ResultRow(masked(row.item), outcomes)


def _redacted_quote(quote: Quote, secrets: Secrets) -> Quote:
    before, text, after = (redact.redact(part, secrets) for part in (quote.before, quote.text, quote.after))
    whole = redact.redact(quote.before + quote.text + quote.after, secrets)
    if whole != before + text + after:  # something to mask lies across the quote's edge
        before = after = ""
    return structs.replace(quote, before=before, text=text, after=after)


def _rows_of_groups(grouped: Sequence[Stage]) -> Mapping[str, int]:
    counts: Spill[int] = Spill()
    for first in dict.fromkeys(stage.first for stage in grouped):
        for _, members in side_by_side(first, [stage for stage in grouped if stage.first is first]):
            for member in members.values():
                counts[member.id] = counts.get(member.id, 0) + 1
    return counts


def _model(history: UnitHistory) -> str | None:
    """A result that a person or a predefined answer gave has none."""
    attempt = history.current
    if attempt and attempt.was_worked_on:
        return attempt.started.request.model
    return None


def _fields(result: Any) -> dict[str | None, Any]:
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
