"""`doctor` asks each coding agent for a greeting, to learn that it starts and that the provider takes it."""

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.commands.examining.probes import end_try, explained, gate_for_try
from haltline.planner.attempts.coding import work_in_a_copy
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.shapes import stand_in
from haltline.protocol.digest import digest_of
from haltline.protocol.excerpts import error_line
from haltline.protocol.messages import Report
from haltline.protocol.results import Probe, Shape

TURNS = 3


def distinct(plan: Plan) -> list[tuple[str, list[Brief]]]:
    found: dict[tuple[str, str], list[Brief]] = {}
    for brief in plan.briefs.values():
        keys = brief.keys
        if keys.agent is None:
            continue
        way = digest_of(keys.agent.model_dump(), keys.params, keys.max_tokens, brief.schema, brief.contract.review)
        for model in dict.fromkeys(brief.models):
            found.setdefault((model, way), []).append(brief)
    return [(model, briefs) for (model, _), briefs in found.items()]


async def probe(engine: Engine, try_id: str, model: str, briefs: list[Brief], of_model: Probe) -> Shape:
    names = [brief.id for brief in briefs]
    if not of_model.reachable or of_model.key_accepted is False:
        return Shape(model, names, None, [])
    report = await _greet(engine, try_id, model, briefs[0])
    if report.paused:
        engine.control.raise_if_failed()
        return Shape(model, names, None, list(engine.control.notes))
    failure = report.fault
    if failure is None or failure.category == "logical":  # the model ran, and what it made of a greeting is no matter
        return Shape(model, names, True, [])
    notes = [engine.recorder.redacted(note) for note in explained(failure)]
    if failure.kind == "agent_failed" and report.output:
        notes.append(f"Its output says: {engine.recorder.redacted(error_line(report.output))}")
    return Shape(model, names, False if failure.kind in ("provider_error", "agent_failed") else None, notes)


async def _greet(engine: Engine, try_id: str, model: str, brief: Brief) -> Report:
    assert brief.agent
    assignment = structs.replace(stand_in(brief, model, engine.inputs, engine.assignments), max_turns=TURNS)
    gate = gate_for_try(engine, try_id, model, assignment.request, brief.agent.label)
    report = await work_in_a_copy(engine, try_id, Unit(brief.id, brief), assignment, gate, seen={})
    end_try(engine, try_id, report.fault)
    return report
