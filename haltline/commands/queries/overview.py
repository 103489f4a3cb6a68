"""`export`, `report`, `diff` and the page's screen of the plan are about a whole plan."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice

import msgspec

from haltline.briefs import expand
from haltline.commands.forms.case import result_case
from haltline.commands.queries.audits import audits
from haltline.commands.queries.changes import shown_change
from haltline.commands.queries.query import PlanReader
from haltline.commands.queries.report_tables import tables
from haltline.commands.queries.staleness import Staleness
from haltline.commands.queries.wide import quotes_of
from haltline.protocol import redact
from haltline.protocol.cases import Case
from haltline.protocol.digest import digest
from haltline.protocol.drafts import is_task
from haltline.protocol.faults import named
from haltline.protocol.ids import UnitId
from haltline.protocol.reports import ENTRIES, Description, Figures, HaltGroup, Overview, PlanMap, Review, Span
from haltline.protocol.results import PlanDiff, Row, Unit
from haltline.protocol.secrets import map_texts
from haltline.runs import evidence
from haltline.runs.attempt import Attempt
from haltline.runs.cures import MENDED_WORK
from haltline.runs.patch import NetChange, patch
from haltline.runs.stats import stats
from haltline.runs.summaries import whole_summary
from haltline.system.spill import Spill

_DONE_DIFFS = 200
_AT_WORK = 24


def rows(reader: PlanReader, staleness: Staleness) -> Iterator[Row]:
    for unit_id, unit in reader.units():
        item = unit.item if unit else msgspec.json.decode(reader.roster(UnitId.parse(unit_id).brief).packed(unit_id))
        item = map_texts(item, reader.contents.secrets.seal)
        view = reader.view(unit_id, unit)
        is_stale = staleness.judge(view, unit)
        if view.state == "done" and (staleness.gives_stale or not is_stale):
            result, gaps, quotes = view.result, view.gaps, quotes_of(reader, unit_id)
        else:
            result, gaps, quotes = None, (), ()
        yield Row(unit_id, item, view.state, view.via, is_stale or view.stale, view.fault, result, gaps, quotes)


def plan_map(reader: PlanReader) -> PlanMap:
    unfinished = reader.state.units_where(lambda each: reader.running and each.is_unfinished and not each.batch)
    histories = ((unit_id, reader.state.of(unit_id)) for unit_id, _ in list(islice(unfinished, 10 * _AT_WORK)))
    at_work = [unit_id for unit_id, each in histories if each.open_attempt and not each.open_attempt.paused]
    return PlanMap(reader.summary(), reader.briefs(), at_work[:_AT_WORK])


def figures(reader: PlanReader) -> Figures:
    spans: Spill[Span] = Spill(is_sorted=True)
    causes: Counter[str] = Counter()
    numbers = count()
    for unit_id, history in reader.state.histories():
        name = redact.line(unit_id, reader.contents.secrets)
        for attempt in history.attempts:
            if attempt.requests:  # as text, these keys sort by time
                spans.add(f"{attempt.at:022.9f} {next(numbers):012}", _span(name, attempt))
            if attempt.origin == "plan" and attempt.first_fault:
                causes[named(attempt.first_fault)] += 1
    rates = msgspec.structs.replace(stats(reader.state, "model", reader.contents), audits=audits(reader))
    return Figures(rates, causes.most_common(), spans.values())


def overview(reader: PlanReader) -> Overview:
    """The units in detail are those that have ever failed or are held, and the first that changed files."""
    cases: Spill[Case] = Spill()
    room, staleness = _DONE_DIFFS, Staleness(reader, gives_stale=False)
    for unit_id, unit in reader.units():
        history = reader.state.of(unit_id)
        had_trouble = history.state == "held" or any(attempt.first_fault for attempt in history.attempts)
        if not had_trouble:
            if not (room and history.done and history.done.changes):
                continue
            room -= 1
        cases.add(unit_id, _shared_case(reader, staleness, unit_id, unit))
    made = evidence.moment(time.time())
    results, notes = list(tables(reader, staleness)), list(staleness.notes_on_rows())
    return Overview(made, plan_map(reader), figures(reader), results, notes, cases)


def whole_diff(reader: PlanReader) -> PlanDiff:
    net = NetChange(reader.ledger.read(reader.name))
    for unit_id, history in reader.state.with_work().items():
        if history.withdrawn:  # also when a person has put its files back, and no writer has recorded that yet
            net.withdraw(unit_id)
    changes, notes, read = net.changes, list(reader.notes), reader.contents.sealed
    for change in changes:
        if change.path in net.edited_between:
            notes.append(f"Someone else edited {change.path} between two units, and the patch holds that edit too.")
        if any(name and digest(read(name)) != name for name in (change.before, change.after)):
            notes.append(f"{change.path} holds a credential, which is masked here, so its part may not apply.")
    return PlanDiff(reader.name, [change.path for change in changes], patch(changes, read), notes)


def description(reader: PlanReader) -> Description:
    secrets = reader.contents.secrets
    briefs = reader.inputs.catalog.plan.briefs if reader.inputs else {}
    asked = (brief for brief in briefs.values() if not brief.is_check)
    # The reviewer of a task has haltline's own words, which nobody asked for.
    tasks = {brief.id: secrets.seal(brief.task) for brief in asked if not (is_task(reader.name) and brief.keys.reviews)}
    found = Description(reader.summary().status, tasks)
    halts: dict[tuple[str, str | None], list[str]] = {}
    troubled: list[Unit] = []
    sound: list[Unit] = []
    for unit in reader.views():
        found.counts["stale" if unit.stale else unit.state] += 1
        history = reader.state.of(unit.id)
        work = history.standing_work
        alike = sound if unit.state == "done" and not unit.stale else troubled
        if len(alike) < ENTRIES:
            whole = whole_summary(history, reader.contents) if unit.summary else None
            alike.append(msgspec.structs.replace(unit, summary=whole))
            found.files[unit.id] = [change.path for change in work.changes] if work else []
        for key in dict.fromkeys((named(ticket.fault), ticket.closed_by) for ticket in history.tickets):
            if key[1] != MENDED_WORK:  # The reviews tell of a rejection that was mended.
                halts.setdefault(key, []).append(unit.id)
        for decision in dict.fromkeys(history.choices()):
            found.decisions.setdefault(decision, []).append(unit.id)
        brief = briefs.get(UnitId.parse(unit.id).brief)
        if brief and brief.keys.reviews:
            for review in _reviews(reader, unit.id):
                found.review_count += 1
                if len(found.reviews) < ENTRIES:
                    found.reviews.append(review)
        if not work:
            continue
        verifies = history.attempts[work.attempt].verifies
        if verifies and verifies[-1].exit_code == 0:
            if unit.state == "done" and not unit.stale:
                found.verified.setdefault(verifies[-1].command, []).append(unit.id)
        elif work.changes:
            found.unverified.append(unit.id)
    found.units = [*troubled, *sound]
    found.halts.extend(HaltGroup(fault, settled_by, units) for (fault, settled_by), units in halts.items())
    return found


def _shared_case(reader: PlanReader, staleness: Staleness, unit_id: str, unit: expand.Unit | None) -> Case:
    detail = reader.detail(unit_id, unit)
    result = None if detail.stale or staleness.judge(detail, unit) else result_case(reader, unit, to_share=True)
    return Case(detail, [], {}, change=shown_change(reader, unit_id, unit, to_share=True), result=result)


def _reviews(reader: PlanReader, unit_id: str) -> Iterator[Review]:
    for attempt in reader.state.of(unit_id).live_attempts:
        if attempt.reply and (reply := reader.contents.sealed_reply(attempt.reply)).verdict:
            yield Review(unit_id, reply.verdict == "approve", reply.summary, reply.findings or [])


def _span(unit_id: str, attempt: Attempt) -> Span:
    spent, last = evidence.spend([attempt]), attempt.requests[-1]
    tokens = (spent.input_tokens or 0) + (spent.output_tokens or 0)
    return Span(unit_id, attempt.at, last.ended or last.at, attempt.first_fault is not None, spent.cost_usd, tokens)
