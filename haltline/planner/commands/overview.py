"""`export` and `report`: a whole plan's record."""

import time
from collections.abc import Iterator
from functools import cache

from haltline.planner.commands.query import PlanReader
from haltline.protocol import redact
from haltline.protocol.ids import UnitId
from haltline.protocol.results import Overview, Row, Span
from haltline.protocol.secrets import map_texts
from haltline.runs import evidence
from haltline.runs.attempt import Attempt
from haltline.runs.stats import stats

_DIFF_CHARS = 20_000  # of each diff that a report holds
_DONE_DIFFS = 200


def rows(reader: PlanReader) -> Iterator[Row]:
    recorded_items = cache(reader.contents.sealed_value)
    for unit_id, unit in reader.units():
        item = None
        if unit:
            item = unit.item
        elif (listed := reader.state.listed.get(UnitId.parse(unit_id).brief)) and listed.items:
            item = recorded_items(listed.items).get(unit_id)
        item = map_texts(item, reader.contents.secrets.seal)
        view = reader.view(unit_id, unit)
        yield Row(unit_id, item, view.state, view.via, view.stale, view.fault, view.result, view.gaps)


def overview(reader: PlanReader) -> Overview:
    """In detail: each unit that has ever failed or is held, and the first that changed files."""
    details, diffs, spans = [], {}, []
    room = _DONE_DIFFS
    for unit_id, unit in reader.units():
        history = reader.state.of(unit_id)
        spans += [_span(unit_id, attempt) for attempt in history.attempts if attempt.requests]
        had_trouble = history.state == "held" or any(attempt.first_fault for attempt in history.attempts)
        if not had_trouble:
            if not (room and history.done and history.done.changes):
                continue
            room -= 1
        details.append(reader.detail(unit_id, unit))
        if (found := reader.diff(unit_id)) and found.diff:
            text = found.diff.replace("\r\n", "\n")
            diffs[unit_id] = redact.sample(text, reader.contents.secrets, size=_DIFF_CHARS)[0]
    spans.sort(key=lambda span: span.start)
    made = evidence.moment(time.time())
    return Overview(made, reader.status(), stats(reader.state, "model"), reader.briefs(), spans, details, diffs)


def _span(unit_id: str, attempt: Attempt) -> Span:
    spent, last = evidence.spend([attempt]), attempt.requests[-1]
    tokens = (spent.input_tokens or 0) + (spent.output_tokens or 0)
    return Span(unit_id, attempt.at, last.ended or last.at, attempt.first_fault is not None, spent.cost_usd, tokens)
