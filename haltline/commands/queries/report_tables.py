"""A report is made to be shared, so its tables are short, masked as evidence is, and hold only what the briefs use."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec import structs

from haltline.briefs import slots
from haltline.briefs.expand import fields_used
from haltline.commands.queries.pipelines import Stage
from haltline.commands.queries.query import PlanReader
from haltline.commands.queries.staleness import Staleness
from haltline.commands.queries.table import Pipeline, pipelines
from haltline.protocol import redact
from haltline.protocol.events import Quote
from haltline.protocol.reports import Cell, ResultTable, RowState, TableRow, Wanted
from haltline.protocol.secrets import Secrets, map_texts
from haltline.protocol.summary import Summary

_ROWS = 200  # that are halted, as many that are held, as many that are stale, and as many from the start
_NEED_ATTENTION: tuple[RowState, ...] = ("halted", "held", "stale")


def tables(reader: PlanReader, staleness: Staleness) -> Iterator[ResultTable]:
    for pipeline in pipelines(reader, staleness):
        pipeline.item_fields = _used_fields(pipeline.stages)
        chosen: dict[str, TableRow] = {}
        for state in (*_NEED_ATTENTION, None):
            found = (row for _, row in pipeline.search(Wanted(state=state)) if row)
            chosen |= {row.key: row for row in islice(found, _ROWS)}
        rows = [_redacted(row, reader.contents.secrets) for row in chosen.values()]
        if rows:
            yield structs.replace(pipeline.table(rows, rows), left_out=_left_out(reader, staleness, pipeline, rows))


def _left_out(reader: PlanReader, staleness: Staleness, pipeline: Pipeline, rows: Sequence[TableRow]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for stage in pipeline.stages:
        summary = reader.summary().briefs.get(stage.id, Summary())
        stale = summary.counts["done"] if staleness.is_unread(stage.id) else summary.stale_results
        counts.update(halted=summary.counts["halted"], held=summary.counts["held"], stale=stale)
    return dict(counts - Counter(cell.outcome.state for row in rows for cell in row.cells.values()))


def _used_fields(pipeline: Sequence[Stage]) -> list[str] | None:
    """None stands for all of an item's fields."""
    names: list[str] = []
    for stage in pipeline:
        if stage.brief is None or stage.is_as_recorded or stage.is_lone:
            continue
        if stage.is_grouped:  # Its item is no row, but one field of the rows.
            names += [stage.brief.by] if stage.brief.by else []
        elif stage.brief.names_files or any(
            not slot["field"] for slot in slots.ITEM.finditer(stage.brief.keys.task or "")
        ):
            return None
        else:
            key = stage.brief.keys.key
            names += sorted(fields_used(stage.brief), key=lambda name: name != key)
    return list(dict.fromkeys(names))


def _redacted(row: TableRow, secrets: Secrets) -> TableRow:
    def mask(text: str) -> str:
        return redact.line(text, secrets)

    def masked(values: dict[Any, Any]) -> dict[Any, Any]:
        return {name: map_texts(value, mask) for name, value in values.items()}

    cells = {}
    for brief_id, cell in row.cells.items():
        quotes = tuple(_redacted_quote(quote, secrets) for quote in cell.outcome.quotes)
        outcome = structs.replace(cell.outcome, fields=masked(cell.outcome.fields), quotes=quotes)
        cells[brief_id] = Cell(cell.unit, outcome, cell.said and mask(cell.said))
    return TableRow(mask(row.key), masked(row.item), cells)


def _redacted_quote(quote: Quote, secrets: Secrets) -> Quote:
    before, text, after = (redact.redact(part, secrets) for part in (quote.before, quote.text, quote.after))
    whole = redact.redact(quote.before + quote.text + quote.after, secrets)
    if whole != before + text + after:  # something to mask lies across the quote's edge
        before = after = ""
    return structs.replace(quote, before=before, text=text, after=after)
