"""An audit has a person check done rows that were drawn by lot, and tells from that how many of all are right.

A row's lot never changes, and a draw takes the unchecked rows with the lowest. So nobody can draw again until the rows
look good, and a row that was drawn and passed over can be told by its lot, with no record of the draw.
"""

from collections.abc import Iterator
from functools import cache, partial
from itertools import islice

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.commands.lots import Lots
from haltline.commands.queries.query import PlanReader
from haltline.planner.inputs.freshness import FRESH
from haltline.protocol.digest import digest_of
from haltline.protocol.errors import Refused, nearest
from haltline.protocol.manifest import STALES
from haltline.protocol.results import Audit, Ticket
from haltline.runs import corrections
from haltline.runs.attempt import Attempt
from haltline.runs.evidence import moment
from haltline.runs.history import UnitHistory
from haltline.runs.stats import wilson

_PROBED = 50  # unchecked rows, which show whose answers the brief has now


def sample(reader: PlanReader, size: int, only: str | None) -> list[Ticket]:
    if size < 1:
        raise Refused("a sample needs at least one row")
    briefs = {brief.id for brief in chosen_briefs(reader, only) if _can_be_audited(brief)}
    if not briefs:
        raise Refused("an audit is for briefs that have for_each and an output_schema, and that change no files")
    tickets = []
    for unit in islice(_unchecked(reader, briefs), size):
        current = reader.state.of(unit.id).current
        assert current
        version = reader.version(unit.id, unit)
        tickets.append(Ticket(unit.id, "low", "audit", "sample", "drawn at random", moment(current.ended), version))
    if not tickets:
        raise Refused("there is no row to draw. It must be done, not stale, and not yet checked by a person")
    return tickets


def chosen_briefs(reader: PlanReader, only: str | None) -> list[Brief]:
    if reader.inputs is None:
        why = reader.problem.one_line if reader.problem else "it was built in Python, so pass it to this function there"
        raise Refused(f"the plan cannot be read: {why}")
    briefs = reader.inputs.catalog.plan.briefs
    if only is not None and only not in briefs:
        hint = nearest(only, briefs) or f"it has: {', '.join(briefs)}"
        raise Refused(f'plan {reader.name} has no brief "{only}"; {hint}')
    return list(briefs.values()) if only is None else [briefs[only]]


def audits(reader: PlanReader) -> list[Audit]:
    audited: dict[str, list[tuple[str, Unit | None]]] = {}
    for unit_id, unit in reader.units_where(lambda standing: standing.was_audited):
        audited.setdefault(unit_id.partition(":")[0], []).append((unit_id, unit))
    return [_audit(reader, brief_id, units) for brief_id, units in audited.items()]


def _audit(reader: PlanReader, brief_id: str, audited: list[tuple[str, Unit | None]]) -> Audit:
    """The interval allows for every row that was passed over to be wrong, and for every one to be right."""
    models_in_use = cache(partial(_models_in_use, reader, brief_id))
    verdicts = {}
    for unit in (unit for _, unit in audited if unit):
        history = reader.state.of(unit.id)
        if not ((answer := _answer_judged(history)) and _is_todays(reader, unit, answer)):
            continue
        model = _planned_model(history, answer)
        if model == unit.brief.keys.model or model in models_in_use() or not models_in_use():
            verdicts[unit.id] = _is_right(reader, history, answer)
    checked, correct, outdated = len(verdicts), sum(verdicts.values()), len(audited) - len(verdicts)
    if not checked:
        return Audit(brief_id, outdated=outdated)
    last_lot = max(_lot(reader.name, unit_id) for unit_id in verdicts)
    unjudged = sum(1 for _ in _unchecked(reader, {brief_id}, before=last_lot))
    interval = wilson(correct, checked + unjudged)[0], wilson(correct + unjudged, checked + unjudged)[1]
    return Audit(brief_id, checked, correct, correct / checked, interval, unjudged, outdated)


def _models_in_use(reader: PlanReader, brief_id: str) -> set[str | None]:
    """A new model makes nothing stale, so only the rows can tell whether they have been done again by it."""
    histories = (reader.state.of(unit.id) for unit in islice(_unchecked(reader, {brief_id}), _PROBED))
    return {_planned_model(history, history.current) for history in histories}


def _unchecked(reader: PlanReader, briefs: set[str], before: str | None = None) -> Iterator[Unit]:
    """The rows come in the order of their lots. Only those that are reached are read from the ledger."""
    assert reader.inputs
    done = reader.state.units_where(lambda standing: standing.brief in briefs and standing.state == "done")
    ids, lot_of = [unit_id for unit_id, _ in done], partial(_lot, reader.name)
    lots = Lots(ids, lot_of)
    for position, unit_id in enumerate(ids):
        lots.add(position, unit_id)
    for unit_id in lots.in_order():
        if before is not None and lot_of(unit_id) >= before:
            return
        unit, history = reader.inputs.catalog.find(unit_id), reader.state.of(unit_id)
        is_open = not (history.persons_result or history.is_under_way)
        if unit and is_open and reader.inputs.freshness.of(unit) == FRESH:
            yield unit


def _lot(plan: str, unit_id: str) -> str:
    """These are not the lots of a trial, whose rows the brief may have been worded for."""
    return digest_of("audit", plan, unit_id)


def _can_be_audited(brief: Brief) -> bool:
    return brief.for_each is not None and brief.schema is not None and not brief.keys.allowed_files


def _answer_judged(history: UnitHistory) -> Attempt | None:
    """A verdict of an audit was about this answer, and the unit's result still goes back to that."""
    answer = history.persons_result
    while answer and answer.corrects is not None:
        answer = history.attempts[answer.corrects]
    judged = {each.attempt if each.choice == "accept" else each.corrects for _, each in history.decisions if each.audit}
    return answer if answer and answer.number in judged and answer.origin != "human" else None


def _is_right(reader: PlanReader, history: UnitHistory, answer: Attempt) -> bool:
    """The person's last word counts, so a row that was accepted and later corrected is wrong."""
    assert answer.reply and history.current and history.current.reply
    given, settled = (reader.contents.sealed_reply(name).result for name in (answer.reply, history.current.reply))
    return not any(corrections.field_changes(given, settled))


def _is_todays(reader: PlanReader, unit: Unit, answer: Attempt) -> bool:
    assert reader.inputs
    return not reader.inputs.of(unit).facts.today.differs(answer, STALES)


def _planned_model(history: UnitHistory, answer: Attempt | None) -> str | None:
    """It is the model that the brief named at the time, even if a fallback or an experiment gave the answer."""
    earlier = reversed(history.attempts[: answer.number + 1] if answer else ())
    return next((each.started.request.model for each in earlier if each.origin == "plan" and not each.is_second), None)
