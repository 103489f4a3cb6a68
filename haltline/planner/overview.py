"""A whole plan's record, gathered for an export or a report."""

import time
from collections.abc import Iterator
from functools import cache

from haltline.planner.survey import Survey
from haltline.protocol import redact
from haltline.protocol.results import Overview, Row, Span
from haltline.protocol.secrets import map_texts
from haltline.runs import evidence
from haltline.runs.stats import stats

_DIFF = 20_000  # characters of each that a report holds
_DONE_DIFFS = 200


def rows(survey: Survey) -> Iterator[Row]:
    recorded = cache(survey.contents.shown_value)
    for name, unit in survey.units():
        stored = survey.state.listed.get(name.partition(":")[0])
        item = unit.item if unit else recorded(stored.items).get(name) if stored and stored.items else None
        view, item = survey.view(name, unit), map_texts(item, survey.contents.secrets.seal)
        yield Row(name, item, view.state, view.via, view.stale, view.fault, view.result, view.gaps)


def overview(survey: Survey) -> Overview:
    """In detail: each unit that has ever failed or is held, and the first that changed files."""
    details, diffs, spans, done = [], {}, [], 0
    for name, unit in survey.units():
        state = survey.state.of(name)
        troubled = state.state == "held" or any(attempt.fault for attempt in state.attempts)
        done += (changed := not troubled and bool(state.done and state.done.changes))
        if troubled or (changed and done <= _DONE_DIFFS):
            details.append(survey.detail(name, unit))
            if (found := survey.diff(name)) and found.diff:
                diffs[name] = redact.sample(found.diff.replace("\r\n", "\n"), survey.contents.secrets, size=_DIFF)[0]
        for attempt in (attempt for attempt in state.attempts if attempt.tries):
            spent = evidence.spend(attempt.tries)
            tokens, last = (spent.input_tokens or 0) + (spent.output_tokens or 0), attempt.tries[-1]
            end = last.ended or last.at
            spans.append(Span(name, attempt.at, end, attempt.fault is not None, spent.cost_usd, tokens))
    spans.sort(key=lambda span: span.start)
    made = evidence.moment(time.time())
    return Overview(made, survey.status(), stats(survey.state, "model"), survey.briefs(), spans, details, diffs)
