"""Each ticket becomes a row, with all that a person needs to decide it away from the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from haltline.briefs.expand import Unit
from haltline.commands.queries import audits
from haltline.commands.queries.query import PlanReader
from haltline.commands.sheets.fields import Field, Layout
from haltline.commands.sheets.stamp import Stamp, stamped_as
from haltline.protocol import strict_json
from haltline.protocol.errors import Refused
from haltline.protocol.events import Quote
from haltline.protocol.ids import UnitId
from haltline.protocol.results import Ticket
from haltline.protocol.secrets import map_texts
from haltline.protocol.sheets import (
    DECISION,
    NOTE,
    QUOTED_AT,
    RESULT,
    SECOND,
    SUMMARY,
    UNIT,
    VERSION,
    WHY,
    Sheet,
    ShownField,
    ShownResult,
    as_cell,
    heading,
    is_under,
)
from haltline.protocol.wording import many, some
from haltline.runs import disputes
from haltline.system.spill import Spill

_OWN = (UNIT, WHY, SUMMARY, QUOTED_AT, DECISION, NOTE, VERSION)
_QUOTE_CHARS = 200


def sheet(reader: PlanReader, size: int | None, only: str | None) -> Sheet:
    """With a `size`, the rows are a sample for an audit. Otherwise they are the open tickets."""
    layouts = {brief.id: Layout(brief.schema) for brief in audits.chosen_briefs(reader, only)}
    if size is None:
        tickets = [ticket for ticket in reader.queue().tickets if UnitId.parse(ticket.unit).brief in layouts]
    else:
        tickets = audits.sample(reader, size, only)
    if not tickets:
        raise Refused("no ticket is open, so no sheet was written. To check rows that are done, add --sample N")
    rows = _Rows(reader, layouts, is_audit=size is not None)
    for ticket in tickets:
        rows.add(ticket)
    made = rows.sheet()
    if size and len(tickets) < size:
        made.notes.append(f"The sample has only {many(len(tickets), 'row')}, since there are no more to check.")
    return made


def shown_result(reader: PlanReader, unit_id: str) -> ShownResult | None:
    """The terminal shows of one unit what a sheet would, if its result can be decided on its own."""
    unit = reader.find(unit_id)
    if unit is None or unit.brief.schema is None or is_about_files(reader, unit):
        return None
    result, shown = reader.proposed(unit_id), reader.state.of(unit_id).proposing
    fields = Layout(unit.brief.schema).fields(result)
    return ShownResult(
        item_cells(reader, unit),
        [
            ShownField(each.name, strict_json.pointer(each.steps), each.value_in(result), each.choices)
            for each in fields
        ],
        list(_places(shown.judged.quotes)) if shown and shown.judged else [],
    )


def is_about_files(reader: PlanReader, unit: Unit) -> bool:
    """To pass such a unit is to pass a change to files, which a sheet does not show."""
    brief = unit.brief
    if brief.keys.allowed_files or brief.is_check or brief.keys.reviews:
        return True
    history = reader.state.of(unit.id)
    kept = history.last_valid
    if any(attempt and attempt.worked for attempt in (kept, history.current)):
        return True
    return bool(kept and kept.reply and reader.contents.sealed_reply(kept.reply).files)


def item_cells(reader: PlanReader, unit: Unit) -> dict[str, Any]:
    item = map_texts(unit.item, reader.contents.secrets.seal)
    fields = item if isinstance(item, dict) else {} if item is None else {"item": item}
    return {_item_column(name): value for name, value in fields.items()}


def _item_column(name: str) -> str:
    read_as = heading(name)
    is_taken = read_as in _OWN or is_under(read_as, RESULT) or is_under(read_as, SECOND) or name.startswith("item.")
    return str(as_cell(f"item.{name}" if is_taken else name))


class _Rows:
    """The columns are known only after the last row, so the rows wait outside memory."""

    def __init__(self, reader: PlanReader, layouts: dict[str, Layout], *, is_audit: bool) -> None:
        self._reader, self._layouts, self._is_audit = reader, layouts, is_audit
        assert reader.inputs
        self._plan = stamped_as(reader.inputs.catalog.plan)
        self._rows: Spill[dict[str, Any]] = Spill()
        self._item_columns: dict[str, None] = {}
        self._fields: dict[str, dict[str, Field]] = {}  # for each column, its field in each brief
        self._others: dict[str, None] = {}
        self._about_files: list[str] = []

    def add(self, ticket: Ticket) -> None:
        reader, unit = self._reader, self._reader.find(ticket.unit)
        assert unit
        shown = reader.state.of(unit.id).proposing
        stamp = Stamp(ticket.version, shown.number + 1 if shown and shown.reply else 0, self._is_audit)
        why = ticket.message if ticket.kind in ("held", "audit") else f"{ticket.kind}: {ticket.message}"
        item = item_cells(reader, unit)
        self._item_columns |= dict.fromkeys(item)
        cells = {}
        if is_about_files(reader, unit):
            why += "\nThis is about a change to files, which cannot be seen here. It can only be skipped."
            self._about_files.append(unit.id)
        else:
            cells = self._result_cells(unit)
            if unit.brief.schema is not None and not stamp.attempt:
                why += "\nThere is no result. Fill one in, or skip the row."
        own = {UNIT: unit.id, WHY: why, DECISION: None, NOTE: None, VERSION: stamp.text(self._plan, unit.id)}
        self._rows[unit.id] = own | item | cells

    def sheet(self) -> Sheet:
        results = []
        for column in self._fields:  # A second answer stands beside the first.
            second = SECOND + column.removeprefix(RESULT)
            results += [column, second] if second in self._others else [column]
        rest = [column for column in (SUMMARY, QUOTED_AT) if column in self._others]
        columns = [UNIT, WHY, *self._item_columns, *results, *rest, DECISION, NOTE, VERSION]
        made = Sheet(columns, iter(self._rows.values()), len(self._rows), self._is_audit)
        has_disputes = any(is_under(column, SECOND) for column in self._others)
        made.choices[DECISION] = ["accept"] if self._is_audit else ["accept", "skip", *[SECOND] * has_disputes]
        for column, by_brief in self._fields.items():
            fields = by_brief.values()
            if all(field.choices for field in fields):  # A list stays in its place when the rows are sorted.
                made.choices[column] = list({repr(each): each for field in fields for each in field.choices}.values())
            if all(field.kinds & {"number", "integer"} and "string" not in field.kinds for field in fields):
                made.numeric.add(column)
        if self._about_files:
            made.notes.append(
                f"The sheet can only skip what is about a change to files: {some(self._about_files)}. "
                "To see the change and accept it: haltline review"
            )
        return made

    def _result_cells(self, unit: Unit) -> dict[str, Any]:
        history, contents = self._reader.state.of(unit.id), self._reader.contents
        shown = history.proposing
        reply = contents.sealed_reply(shown.reply) if shown and shown.reply else None
        if unit.brief.schema is None:
            self._others[SUMMARY] = None
            return {SUMMARY: reply and reply.summary}
        result, dispute = reply and reply.result, disputes.standing(history, contents)
        cells, others = {}, {}
        layout = self._layouts[unit.brief.id]
        for field in [*layout.fields(result), *(layout.fields(dispute.second) if dispute else ())]:
            self._fields.setdefault(field.column(), {})[unit.brief.id] = field
            cells[field.column()] = field.value_in(result)
            if dispute and (second := field.value_in(dispute.second)) != field.value_in(result):
                others[field.column(SECOND)] = "(empty)" if second in (None, "") else second
        if shown and shown.judged and shown.judged.quotes:
            others[QUOTED_AT] = "\n".join(_places(shown.judged.quotes))
        self._others |= dict.fromkeys(others)
        return cells | others


def _places(quotes: Sequence[Quote]) -> Iterator[str]:
    for quote in quotes:
        steps = (str(int(step) + 1) if step.isdecimal() else step for step in strict_json.steps_of(quote.pointer))
        place = [quote.source, quote.page and f"page {quote.page}", quote.line and f"line {quote.line}"]
        text = " ".join(quote.text.split())
        text = text if len(text) <= _QUOTE_CHARS else f"{text[:_QUOTE_CHARS]}..."
        yield f'{" ".join(steps) or RESULT}: "{text}" in {", ".join(part for part in place if part)}'
