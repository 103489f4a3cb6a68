"""The screen for a result has its form, what is in doubt, and the sources."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.commands.forms import building
from haltline.commands.forms.marking import Marker, Place
from haltline.commands.forms.sources import Sources
from haltline.commands.queries.query import PlanReader
from haltline.commands.sheets.writing import is_about_files
from haltline.planner.rules.quoting import quotes
from haltline.planner.rules.requirements import broken_rules, reasons_to_hold
from haltline.protocol import redact
from haltline.protocol.errors import Refused
from haltline.protocol.events import Quote
from haltline.protocol.faults import Faulted
from haltline.protocol.forms import Box, Doubt, Field, Picture, ResultCase
from haltline.protocol.results import Dispute
from haltline.protocol.secrets import map_texts
from haltline.runs import disputes
from haltline.runs.history import UnitHistory


def result_case(reader: PlanReader, unit: Unit | None, *, to_share: bool = False) -> ResultCase | None:
    """A unit has one if its result can be decided on its own. A copy `to_share` is redacted, and has no sources."""
    if unit is None or unit.brief.schema is None or reader.inputs is None or is_about_files(reader, unit):
        return None
    history, result = reader.state.of(unit.id), reader.proposed(unit.id)
    if not reader.inputs.catalog.listing(unit.brief).known:
        return None
    is_at_rest = history.state in ("done", "held", "halted")
    has_result = is_at_rest and history.proposed_reply is not None
    secrets, dispute = reader.contents.secrets, disputes.standing(history, reader.contents)

    def shown(value: Any) -> Any:
        return map_texts(value, partial(redact.redact, secrets=secrets)) if to_share else value

    form = building.form_of(unit.brief.schema, shown(result) if has_result else building.ABSENT)
    judged = history.proposing.judged if has_result and history.proposing else None
    found, near = {quote.pointer: quote for quote in (judged.quotes if judged else ())}, {}
    sources = None if to_share else _sources(reader, unit)
    if sources:
        marked = _mark(sources.marker, unit, result, dispute)
        found, near = ({key: text.quote(key, span, secrets) for key, (text, span) in each.items()} for each in marked)
    for pointer, quote in found.items():
        if (field := building.field_for(form, pointer)).pointer == pointer:
            field.quote, field.place = shown(quote.text), shown(_place(quote))
    for doubt, pointers in _doubts(unit, history, result, found, near) if has_result else ():
        _attach(form, doubt, pointers or [""])
    if dispute:
        _attach(form, Doubt("dispute", "The two models differ here."), dispute.pointers)
        dispute = structs.replace(dispute, first=shown(dispute.first), second=shown(dispute.second))
    return ResultCase(
        unit.id,
        form,
        has_result,
        can_be_corrected=is_at_rest and not history.is_deferred,
        is_the_evidence=has_result and (history.fault is None or any(each.doubts for each in building.walk(form))),
        sources=sources.shown() if sources else [],
        models=(dispute.first_model, dispute.second_model) if dispute else None,
        differences=building.differences(unit.brief.schema, dispute) if dispute else [],
    )


def picture(reader: PlanReader, unit_id: str, name: str, page: int) -> Picture:
    try:
        return _sources(reader, reader.find(unit_id)).picture(name, page)
    except Faulted as error:
        raise Refused(str(error)) from None


def boxes(reader: PlanReader, unit_id: str, name: str, page: int) -> list[Box]:
    unit = reader.find(unit_id)
    sources, dispute = _sources(reader, unit), disputes.standing(reader.state.of(unit_id), reader.contents)
    assert unit
    _mark(sources.marker, unit, reader.proposed(unit_id), dispute)
    try:
        return sources.boxes(name, page)
    except Faulted as error:
        raise Refused(str(error)) from None


def _sources(reader: PlanReader, unit: Unit | None) -> Sources:
    if unit is None or reader.inputs is None:
        raise Refused("the plan does not say what this unit is shown")
    history = reader.state.of(unit.id)
    sent = (each for each in reversed(history.attempts) if each.was_worked_on)
    return Sources(reader.inputs, unit, history.models_answer or next(sent, None))


def _mark(
    marker: Marker, unit: Unit, result: Any, dispute: Dispute | None
) -> tuple[dict[str, Place], dict[str, Place]]:
    """The answer has the places of the quotes, and the nearest places for those that are not there."""
    claims = quotes.claims_of(unit.brief, result)
    found = marker.places(claims)
    near = marker.nearest({pointer: value for pointer, value in claims.items() if pointer not in found})
    marker.mark(found, "quote")
    marker.mark(near, "nearest")
    if dispute:
        others = quotes.claims_of(unit.brief, dispute.second)
        places = marker.places(others)
        marker.mark({key: place for key, place in places.items() if others[key] != claims.get(key)}, "second")
    return found, near


def _doubts(
    unit: Unit, history: UnitHistory, result: Any, found: dict[str, Quote], near: dict[str, Quote]
) -> Iterator[tuple[Doubt, Sequence[str]]]:
    if history.state == "done":
        return
    is_ungrounded = history.fault is not None and history.fault.kind == "ungrounded"
    for pointer in quotes.claims_of(unit.brief, result) if is_ungrounded else ():
        if pointer not in found:
            hint = f" The nearest is “{' '.join(near[pointer].text.split())}”." if pointer in near else ""
            yield Doubt("quote", f"This is not in the source.{hint}"), [pointer]
    for rule in broken_rules(unit.brief, result, unit.item):
        yield Doubt("rule", f"A rule fails: {rule.rule}"), rule.pointers
    for rule in reasons_to_hold(unit, result) if history.state == "held" else ():
        yield Doubt("held", f"It waits for you because {rule.rule}"), rule.pointers


def _attach(form: Field, doubt: Doubt, pointers: Iterable[str]) -> None:
    for pointer in pointers:
        if doubt not in (field := building.field_for(form, pointer)).doubts:
            field.doubts.append(doubt)


def _place(quote: Quote) -> str:
    parts = [quote.source, quote.page and f"page {quote.page}", quote.line and f"line {quote.line}"]
    return ", ".join(part for part in parts if part)
