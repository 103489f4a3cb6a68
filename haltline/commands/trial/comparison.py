"""`--compare` sets the answers to today's brief beside those on record, and beside what a person said is right."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from haltline.briefs.cross_check import why_nowhere
from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.commands.trial.labels import Expectation, labels_of
from haltline.commands.trial.scores import NO_ANSWER
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.manifest import row_name
from haltline.planner.rules.seconds import differences
from haltline.protocol import strict_json
from haltline.protocol.equality import same
from haltline.protocol.errors import Refused
from haltline.protocol.results import ComparedAs, ComparedRow, Comparison
from haltline.protocol.secrets import map_texts
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory

_ORDER = get_args(ComparedAs)


@dataclass(frozen=True)
class Pair:
    """A row's two answers. `was_right` and `is_right` are None where nobody has said what is right."""

    row: ComparedRow | None  # None if there is nothing to say of it
    is_changed: bool | None  # None if there is no new answer
    was_right: bool | None
    is_right: bool | None
    has_new_item: bool


def has_kept_result(history: UnitHistory) -> bool:
    return history.state != "skipped" and bool(history.models_answer or history.persons_result)


def pointers(brief: Brief, fields: Sequence[str]) -> list[str]:
    """A field is a name, names with dots between them, or a JSON pointer."""
    if brief.schema is None:
        raise Refused(f'"{brief.id}" has no output_schema, so it has no result to compare')
    found = []
    for field in fields:
        spellings = [field] if field.startswith("/") else list(map(strict_json.pointer, [field.split("."), [field]]))
        mistakes = {pointer: why_nowhere(brief, pointer) for pointer in spellings}
        if mistake := all(mistakes.values()) and mistakes[spellings[0]]:
            raise Refused(f'--field cannot compare "{field}", since {"; ".join(mistake)}')
        found += [pointer for pointer in spellings if not mistakes[pointer]]
    return found


def pair(engine: Engine, unit: Unit, new: Attempt, fields: Sequence[str], expected: Sequence[Expectation]) -> Pair:
    """A reply that a check halted still has an answer to compare. With no valid reply, a row counts as wrong."""
    history, contents = engine.recorder.state.of(unit.id), engine.recorder.contents
    is_stale = engine.inputs.freshness.of(unit).stale is not None
    old, persons = history.models_answer, None if is_stale else history.persons_result
    before, now, right = (
        contents.sealed_reply(each.reply).result if each and each.reply else None for each in (old, new, persons)
    )
    labels = {each: map_texts(label, contents.secrets.seal) for each, label in labels_of(unit, expected).items()}
    if labels:
        right = {each.field: label for each, label in labels.items()}

    def is_correct(attempt: Attempt | None, result: Any) -> bool:
        if not (attempt and attempt.reply):
            return False
        if labels:
            return all(same(each.answer(result), label) for each, label in labels.items())
        return not differences(result, right, fields)

    fault = new.first_fault
    is_judged = bool(labels or persons) and not (fault and fault.kind in NO_ANSWER)
    was_right, is_right = (is_correct(old, before), is_correct(new, now)) if is_judged else (None, None)
    differing = differences(before, now, fields) if new.reply else ()
    outcome: ComparedAs | None = None
    if was_right != is_right:
        outcome = "fixed" if is_right else "broken"
    elif fault:
        outcome = "halted"
    elif differing:
        outcome = "changed"
    row = outcome and ComparedRow(unit.id, outcome, differing, before, now, right, fault)
    has_new_item = is_stale and old is not None and old.basis.get("row", row_name(unit)) != row_name(unit)
    return Pair(row, bool(differing) if new.reply else None, was_right, is_right, has_new_item)


def tally(pairs: Sequence[Pair]) -> Comparison:
    rows = sorted((each.row for each in pairs if each.row), key=lambda row: _ORDER.index(row.outcome))
    outcomes = Counter(row.outcome for row in rows)
    return Comparison(
        same=sum(each.is_changed is False for each in pairs),
        changed=sum(each.is_changed is True for each in pairs),
        halted=sum(row.fault is not None for row in rows),
        checked=sum(each.is_right is not None for each in pairs),
        fixed=outcomes["fixed"],
        broken=outcomes["broken"],
        rows=rows,
    )
