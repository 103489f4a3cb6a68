"""An attempt starts with a record of what it is made from, whether it asks a model or not."""

from msgspec import structs

from haltline.planner.attempts.model import Prepared
from haltline.planner.engine.landing.grounding import store_sources
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.facts import UnitInputs
from haltline.planner.inputs.showing import Material
from haltline.planner.rules.step import Send, Supply
from haltline.protocol import events as ev
from haltline.protocol.reply.judge import Reply
from haltline.runs.recorder import Recorder


def started(
    engine: Engine, material: Material, step: Send, prepared: Prepared, note: str | None, past_canary: bool
) -> ev.Started:
    brief, model, contents = material.unit.brief, step.request.model or "", engine.recorder.contents
    words = prepared.prompt
    return ev.Started(
        step.origin,
        step.request,
        role=brief.keys.role,
        prompt=engine.assignments.store_prompt(material, model, contents, engine.recorder.ledger),
        size=len(words.system) + len(words.shared) + len(words.own) + len(note or ""),
        least_tokens=engine.assignments.least_tokens(material, model),
        seen=material.own.digests or None,
        continues=step.continues if brief.has_tools else None,
        note=contents.put_text(note) if note else None,
        waives=step.waives,
        approval=step.approved.approval if step.approved else None,
        step=step.fallback_step,
        lifted_by=step.lifted_by,
        rework=step.approved.rework if step.approved else None,
        agent=prepared.made_by,
        past_canary=past_canary,
        sources=store_sources(engine, material),
        checks=step.checks,
    )


def supply(recorder: Recorder, unit_id: str, inputs: UnitInputs, step: Supply) -> None:
    contents = recorder.contents
    if step.fault:
        reply = None
    elif step.reply:
        reply = step.reply
    elif step.answer is not None:
        reply = contents.put_value(Reply("The predefined answer.", result=step.answer))
    else:
        reply = contents.put_value(Reply("The check passed."))
    # Work that is done by hand is measured against the files as a model last saw them.
    sent = [attempt for attempt in recorder.state.of(unit_id).live_attempts if attempt.requests]
    contents.put_json(inputs.material.context_map)
    event = ev.Started(
        step.origin,
        structs.replace(inputs.facts.request, model=None, max_tokens=None),
        role=inputs.unit.brief.keys.role,
        seen=sent[-1].started.seen if sent else None,
        step=step.fallback_step,
        reply=reply,
        checks=step.checks,
    )
    recorder.record(unit_id, event)
    if step.fault:
        recorder.record_fault(unit_id, step.fault)
