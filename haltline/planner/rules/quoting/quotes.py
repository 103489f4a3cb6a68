"""The texts, numbers and dates of a result that `quoted` names must stand in the unit's item or files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

from haltline.briefs.expand import Unit
from haltline.briefs.models import ForEachKeys
from haltline.briefs.plan import Brief
from haltline.briefs.quoted import EACH, is_declared, kinds_at
from haltline.planner.rules.quoting.marks import has_words
from haltline.planner.rules.quoting.places import NumberField, Text, Wanted, nearest_passage, nearest_value, texts_of
from haltline.protocol import events as ev
from haltline.protocol import redact, strict_json
from haltline.protocol.faults import Fault, as_exception, fault
from haltline.protocol.messages import Source
from haltline.protocol.secrets import Secrets
from haltline.protocol.strict_json import steps_of
from haltline.protocol.wording import many
from haltline.runs.attempt import Attempt

_ABSENT = object()
_OTHERS_NAMED = 5


class Grounding(NamedTuple):
    quotes: tuple[ev.Quote, ...] = ()  # those that were found
    fault: Fault | None = None
    missed: Wanted | None = None  # the value that the fault is about, if it is one that was not found
    nearest: ev.Quote | None = None  # the passage that is most like it

    def require(self) -> None:
        if self.fault:
            raise as_exception(self.fault)


def nothing_to_compare(unit: Unit, sources: Sequence[Source]) -> str | None:
    """A reason is given if no quote could be found, whatever the model replied. `sources` are the unit's files."""
    if unit.brief.by:  # It has the sources of its group too.
        return None
    if any(has_words(source.text) for source in chain(sources, item_sources(unit))):
        return None
    if sources or unit.context:
        return '"quoted" has no text to compare with: the files have none, as with a scan or an image'
    return '"quoted" has no text to compare with: there is none in an item, and no file is shown'


def item_sources(unit: Unit) -> Iterator[Source]:
    """Each text and number of the item is a source by itself, unless it only names a file."""
    for_each, item = unit.brief.for_each, unit.item
    if isinstance(for_each, ForEachKeys) and for_each.files:
        return
    paths = {*unit.context, *unit.allowed}
    if unit.brief.after and isinstance(item, dict) and item.keys() == {"path", "piece"}:
        return
    yield from (field for field in _fields("item", item) if field.text not in paths)


def binds(attempt: Attempt) -> bool:
    """Quotes must be found if a model made the attempt, and no person has overruled the check."""
    return attempt.was_worked_on and not attempt.quotes_overruled


def are_all_found(brief: Brief, attempt: Attempt, result: Any) -> bool:
    """The attempt's record must have every quote that the brief asks for now."""
    return not binds(attempt) or not not_found(brief, attempt, result)


def not_found(brief: Brief, attempt: Attempt, result: Any) -> list[str]:
    """The attempt's record has no quote for these pointers."""
    found = {quote.pointer for quote in attempt.judged.quotes} if attempt.judged else set()
    return [pointer for pointer in claims_of(brief, result) if pointer not in found]


def ground(brief: Brief, result: Any, sources: Sequence[Source], secrets: Secrets) -> Grounding:
    texts = texts_of(sources)
    quotes, failed = [], {}
    for pointer, value in claims_of(brief, result).items():
        if isinstance(value, Wanted) and (quote := _found(pointer, value, texts, secrets)):
            quotes.append(quote)
        else:
            failed[pointer] = value
    if not failed:
        return Grounding(tuple(quotes))
    (pointer, value), *others = failed.items()
    cause, why = _why_not(value, secrets)
    message = f"/result{pointer} {why}"
    if others:
        named = ", ".join(f"/result{other}" for other, _ in others[:_OTHERS_NAMED])
        more = ", ..." if len(others) > _OTHERS_NAMED else ""
        message += f"; {many(len(others), 'other quote')} failed too: {named}{more}"
    return Grounding(tuple(quotes), fault("ungrounded", cause, message), None if cause == "no_quote" else value)


def nearest(missed: Wanted, sources: Sequence[Source], secrets: Secrets) -> ev.Quote | None:
    texts = texts_of(sources)
    found = nearest_passage(missed, texts) if isinstance(missed, str) else nearest_value(missed, texts)
    if found is None:
        return None
    text, span = found
    return text.quote("nearest", span, secrets)


def _found(pointer: str, value: Wanted, texts: Sequence[Text], secrets: Secrets) -> ev.Quote | None:
    for text in texts:
        if span := text.find(value):
            return text.quote(secrets.seal(pointer), span, secrets)
    return None


def _why_not(value: Any, secrets: Secrets) -> tuple[str, str]:
    if value is _ABSENT:
        return "no_quote", "is missing, and must be a quote or null"
    if isinstance(value, Decimal | date):
        kind = "date" if isinstance(value, date) else "number"
        return "value_not_in_source", f"is not in the item or the files, in any usual spelling of the {kind}: {value}"
    if not isinstance(value, str):
        return "no_quote", "is not a text or a number, and must be a quote or null"
    if not value.strip():
        return "no_quote", "is empty, and must be a quote or null"
    shown = json.dumps(redact.line(value, secrets, 120), ensure_ascii=False)
    return "not_in_source", f"is not in the item or the files, word for word: {shown}"


def claims_of(brief: Brief, result: Any) -> dict[str, Any]:
    """A field that the schema names and lets be left out counts as null, and so needs no quote."""
    claims = {}
    for pattern in brief.keys.quoted:
        is_date = "date" in kinds_at(brief, pattern)
        for pointer, value in _reached(result, steps_of(pattern), ""):
            if value is not _ABSENT or not is_declared(brief.schema, pattern):
                claims[pointer] = _as_wanted(value, is_date=is_date)
    return claims


def _as_wanted(value: Any, *, is_date: bool) -> Any:
    if type(value) in (int, float):
        return Decimal(repr(value))
    if is_date and isinstance(value, str):
        with suppress(ValueError):  # The schema may allow other texts too.
            if (day := date.fromisoformat(value)).isoformat() == value:
                return day
    return value


def _reached(value: Any, steps: Sequence[str], pointer: str) -> Iterator[tuple[str, Any]]:
    if value is None:
        return
    if not steps:
        yield pointer, value
        return
    children: dict[str, Any] = {}
    if isinstance(value, dict):
        children = value
    elif isinstance(value, list):
        children = {str(number): child for number, child in enumerate(value)}
    step, *rest = steps
    if step == EACH and isinstance(value, dict | list):
        for name, child in children.items():
            yield from _reached(child, rest, pointer + strict_json.pointer([name]))
    elif step in children:
        yield from _reached(children[step], rest, pointer + strict_json.pointer([step]))
    else:
        yield pointer + strict_json.pointer(steps), _ABSENT


def _fields(name: str, value: Any) -> Iterator[Source]:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fields(f"{name}.{key}", child)
    elif isinstance(value, str):
        yield Source(name, value)
    elif type(value) in (int, float):
        yield NumberField(name, repr(value))
