"""A unit has one path: ask the rules, do what they say, and ask again."""

import asyncio
from collections.abc import Callable
from typing import Literal, assert_never

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.planner.attempts import subagent_for
from haltline.planner.engine import starting
from haltline.planner.engine.landing.apply import apply
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.gate import Gate
from haltline.planner.inputs.facts import UnitInputs
from haltline.planner.inputs.feedback import feedback
from haltline.planner.rules.step import Apply, ApprovedAttempt, Mode, Record, Send, Stay, Supply, is_a_resend, next_step
from haltline.protocol import events as ev
from haltline.protocol.ports import Deferred, NoRoom

# A unit is paused when the gate lets nothing more leave. It is waiting when its request has left, to be answered later.
# It is turned back when there is no room yet for another such request.
Ending = Literal["finished", "paused", "waiting", "turned_back"]


async def advance(
    engine: Engine,
    unit: Unit,
    mode: Mode,
    approved: ApprovedAttempt | None,
    may_start: Callable[[], bool],
    recorded_as: str | None = None,
    past_canary: bool = False,
) -> Ending:
    """The unit is taken as far as it can go.

    A trial is `recorded_as` another id, and so leaves the unit untouched. Only the plan's own attempt and its
    cross-check are deferred, and only past the canary. A fallback step is for the few that failed, and they should not
    wait another day.
    """
    unit, unit_id = unit.loaded(), recorded_as or unit.id
    may_defer = past_canary and approved is None
    inputs = await _read_inputs(engine, unit)
    while True:
        step = next_step(engine.recorder.state.of(unit_id), inputs.facts, mode, approved)
        if not isinstance(step, Stay):
            engine.recorder.audit_once()
        match step:
            # The attempt's model may be another than the brief's, and a file may have changed since it was approved.
            case Send() if fault := inputs.material.why_not_for(step.request.model or ""):
                if step.resumes:
                    engine.recorder.record_fault(unit_id, fault)
                else:
                    supply = Supply(step.origin, fault=fault, checks=step.checks)
                    starting.supply(engine.recorder, unit_id, inputs, supply)
                approved = None
            case Send():
                notes_before = len(step.resumes.notes) if step.resumes else 0
                is_planned = step.origin in ("plan", "cross_check")
                ending = await _send(engine, unit_id, inputs, step, mode, may_start, may_defer and is_planned)
                if ending == "paused" and _has_paused_for_a_note(engine, unit_id, notes_before):
                    may_start = _always  # It is work in flight, which another unit's halt does not stop.
                elif ending != "finished":
                    return ending
                approved = None  # an approval is for one attempt
            case Supply():
                starting.supply(engine.recorder, unit_id, inputs, step)
            case Apply():
                has_passed = await apply(engine, unit_id, inputs, step)
                if has_passed and approved is None:
                    return "finished"
                if unit.allowed or has_passed:
                    inputs = await _read_inputs(engine, unit)
            case Record():
                engine.recorder.record(unit_id, step.event)
                if step.final:
                    return "finished"
            case Stay():
                return "finished"
            case _:
                assert_never(step)


def _has_paused_for_a_note(engine: Engine, unit_id: str, notes_before: int) -> bool:
    attempt = engine.recorder.state.of(unit_id).open_attempt
    is_noted = attempt is not None and attempt.paused and len(attempt.notes) > notes_before
    return is_noted and not engine.control.is_ending


def _always() -> bool:
    return True


async def _read_inputs(engine: Engine, unit: Unit) -> UnitInputs:
    """What may be slow is done in a thread, or the requests in flight would run into their deadlines."""
    showing = engine.inputs.showing
    if diffing := engine.catalog.upstream_of(unit).diffing():
        await asyncio.to_thread(diffing)
    browsed = showing.browsed(unit) if unit.browsable else None
    if not (unit.allowed or browsed or unit.brief.id in engine.plan.resting_on_files):
        return engine.inputs.of(unit)
    async with engine.workspace.lock.shared():  # so that it never sees another unit's unverified files
        outdated = await asyncio.to_thread(browsed.outdated, engine.workspace.files) if browsed else None
        attaching = showing.attaching(unit)
        attached = await asyncio.to_thread(attaching) if attaching else None
        return engine.inputs.of(unit, outdated, attached)


async def _send(
    engine: Engine,
    unit_id: str,
    inputs: UnitInputs,
    step: Send,
    mode: Mode,
    may_start: Callable[[], bool],
    past_canary: bool,
) -> Ending:
    recorder, unit = engine.recorder, inputs.unit
    note = None
    if step.about:
        word = step.approved.approval if step.approved else None
        note = recorder.contents.secrets.mask(feedback(engine.catalog, unit, step.about, word.reason if word else None))
    prepared = await subagent_for(unit.brief).prepare(engine, unit_id, inputs.material, step, note)

    def record_start() -> None:
        if not step.resumes:
            resent = mode.asked_by if mode.resend and is_a_resend(recorder.state.of(unit_id), step) else None
            started = starting.started(engine, inputs.material, step, prepared, note, past_canary)
            recorder.record(unit_id, structs.replace(started, resent=resent) if resent else started)
        for event in prepared.opening:
            recorder.record(unit_id, event)
        if step.lifted_by:
            engine.control.wake.set()  # its halt no longer stops the others

    # Many deferred requests can fail at once, so their fallbacks are new spending, which a stopped run does not begin.
    failed = recorder.state.of(unit_id).open_attempt
    is_fallback_in_flight = failed is not None and not (step.resumes or failed.was_deferred)
    patience, defers = engine.plan.patience(unit.brief), unit.brief.defers and past_canary
    gate = Gate(
        engine, unit_id, record_start, lambda: is_fallback_in_flight or may_start(), unit.browsable, patience, defers
    )
    try:
        report = await prepared.make(gate)
    except Deferred:
        return "waiting"
    except NoRoom:
        return "turned_back"
    if report.fault:
        gate.start()
        recorder.record_fault(unit_id, report.fault)
    elif report.paused:
        attempt = recorder.state.of(unit_id).open_attempt
        if attempt and not attempt.latest_fault:
            recorder.record(unit_id, ev.Suspended())
    return "paused" if report.paused else "finished"
