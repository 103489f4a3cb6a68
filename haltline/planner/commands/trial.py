"""`trial`: the same unit, many times, for each model or limit. It is a planned measurement, and applies nothing."""

import secrets
from collections.abc import Sequence

from haltline.briefs.expand import Unit
from haltline.planner.commands.approve import usable_model, why_unsendable
from haltline.planner.commands.consent import TOOLS_NOTE, Confirm, approval, require_consent, worst_cost
from haltline.planner.commands.select import Selection, select
from haltline.planner.engine import preflight
from haltline.planner.engine.advance import advance
from haltline.planner.engine.loop import task_group
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.descriptors import affordable_concurrency
from haltline.planner.engine.sending.prices import total_cost
from haltline.planner.engine.sending.workers import require_workers
from haltline.planner.rules.step import ApprovedAttempt, Mode, Send, with_overrides
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Event, Proposal, Rate, Trial
from haltline.runs.attempt import Attempt
from haltline.runs.evidence import spend
from haltline.runs.state import TRIAL
from haltline.runs.stats import rate

Arms = dict[str, ApprovedAttempt]  # the things that are compared, by the names that they are shown under


async def trial(
    engine: Engine,
    pattern: str,
    models: Sequence[str],
    limits: Sequence[int],
    repeat: int | None,
    confirm: Confirm,
    *,
    sample: int | None,
    expect: Sequence[str],
) -> Trial:
    repeat = repeat or (1 if sample else 10)
    unit, *others = select(engine.catalog, Selection(pattern), lambda unit: why_unsendable(engine.inputs, unit))
    if others:
        raise Refused(f"a trial is of one unit, such as {unit.id}")
    await _require_read_only(engine, unit)
    models = [usable_model(engine, model) for model in models or unit.brief.models[:1]]
    for model in models:
        if mistake := preflight.agent_mistake(engine.plan, unit.brief, model):
            raise Refused("; ".join(mistake))
    arms = _arms(models, limits)
    await require_workers(engine.plan, engine.sender, models)
    require_consent(confirm, _proposal(engine, unit, arms, repeat))

    made = await _measure(engine, unit, arms, repeat)
    rows = []
    for arm, attempts in made.items():
        if ended := [attempt for attempt in attempts if attempt.first_fault or attempt.reply]:
            rows.append(rate(arm, ended))
    conclusive, conclusion = _conclude(rows)
    total = spend(attempt for attempts in made.values() for attempt in attempts)
    return Trial(
        unit.id, rows, conclusive, " ".join([*engine.control.notes, conclusion]), total, engine.control.stopped
    )


def _arms(models: Sequence[str], limits: Sequence[int]) -> Arms:
    word = approval("trial", {})
    if not limits:
        return {model: ApprovedAttempt("trial", word, model) for model in models}
    return {
        f"{model} max_tokens={limit}": ApprovedAttempt("trial", word, model, limit)
        for model in models
        for limit in limits
    }


def _proposal(engine: Engine, unit: Unit, arms: Arms, repeat: int) -> Proposal:
    inputs = engine.inputs.of(unit)
    steps = [Send("trial", with_overrides(inputs.facts.request, arm.model, arm.max_tokens)) for arm in arms.values()]
    costs = [worst_cost(engine, inputs, step) for step in steps] * repeat
    notes = ["Nothing is applied and verify does not run, so this measures the replies alone."]
    if unit.brief.has_tools:
        notes.append(TOOLS_NOTE)
    action = f"A trial, {repeat} times each, of {' and '.join(arms)}"
    return Proposal(action, [unit.id], len(costs), total_cost(costs), notes)


async def _measure(engine: Engine, unit: Unit, arms: Arms, repeat: int) -> dict[str, list[Attempt]]:
    """The arms take turns, so that a spent budget or a provider's bad minute falls on all of them alike."""
    control, label = engine.control, f"{TRIAL}{secrets.token_hex(3)}"
    turns = enumerate(list(arms) * repeat, 1)  # the tasks share it, so each turn is taken once
    made: dict[str, list[Attempt]] = {arm: [] for arm in arms}
    control.emit(Event("total", count=len(arms) * repeat))

    async def take_turns() -> None:
        for number, arm in turns:
            try_id = f"{label}/{number}"
            await advance(engine, unit, Mode(), arms[arm], lambda: control.may_start_units, recorded_as=try_id)
            for attempt in engine.recorder.state.of(try_id).attempts:
                made[arm].append(attempt)
                if attempt.first_fault:
                    control.emit(Event("measured", try_id, f"{arm}: {attempt.first_fault.kind}"))
                elif attempt.reply:
                    control.emit(Event("measured", try_id, f"{arm}: valid"))
            control.emit(Event("left", try_id))

    async with task_group() as tasks:
        for _ in range(affordable_concurrency(engine.plan)):
            tasks.create_task(take_turns())
    control.raise_if_failed()
    return made


async def _require_read_only(engine: Engine, unit: Unit) -> None:
    try:
        tools = await engine.toolbox.offer(unit.brief.keys.tools)
    except Faulted as error:
        raise Refused(engine.recorder.redacted(str(error))) from None
    if risky := [tool.label for tool in tools if not tool.read_only]:
        raise Refused(f"a trial would repeat calls of tools that are not marked read-only: {', '.join(risky)}")


def _conclude(rows: list[Rate]) -> tuple[bool, str]:
    if len(rows) < 2:
        return False, "There is nothing to compare: give a second --model or --max-tokens."
    best, *others = sorted(rows, key=lambda row: row.halt_rate)
    if close := [row.group for row in others if row.interval[0] <= best.interval[1]]:
        return False, f"The intervals of {best.group} and {' and '.join(close)} overlap too much to conclude."
    return True, f"{best.group} halts least on this unit: its interval overlaps no other."
