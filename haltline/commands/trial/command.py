"""A trial sends one unit many times, or a sample of a brief's items, to each model or limit."""

import secrets
from collections.abc import Sequence
from functools import partial
from itertools import product

from haltline.briefs.expand import Unit
from haltline.commands.approve import usable_model, why_unsendable
from haltline.commands.consent import Confirm, approval, require_consent
from haltline.commands.pricing import TOOLS_NOTE, Pricing
from haltline.commands.select import Selection, choose
from haltline.commands.trial import comparison, conclusion, scores
from haltline.commands.trial.sample import Sample, draw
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
from haltline.protocol.results import Event, Proposal, Spend, Trial
from haltline.runs.attempt import Attempt
from haltline.runs.evidence import spend
from haltline.runs.state import TRIAL
from haltline.runs.stats import rate

Arms = dict[str, ApprovedAttempt]  # the things that are compared, by the names that they are shown under
Made = dict[str, list[Attempt]]  # the attempts at one unit, by arm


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
    compare: bool,
    fields: Sequence[str],
) -> Trial:
    if fields and not compare:
        raise Refused("--field goes only with --compare")
    if compare and max(len(models), len(limits), repeat or 1) > 1:
        raise Refused("--compare sends each row once, so it takes one --model, one --max-tokens and no --repeat")
    is_of_items = bool(sample or expect or compare)
    chosen = draw(engine, pattern, sample, expect, only_kept=compare) if is_of_items else _one_unit(engine, pattern)
    repeat = repeat or (1 if is_of_items else 10)
    brief = chosen.units[0].brief
    compared = comparison.pointers(brief, fields) if compare else None
    await _require_read_only(engine, chosen.units[0])
    models = [usable_model(engine, model) for model in models or brief.models[:1]]
    for model in models:
        if mistake := preflight.agent_mistake(engine.plan, brief, model):
            raise Refused("; ".join(mistake))
    arms = _arms(models, limits)
    await require_workers(engine.plan, engine.sender, models)
    require_consent(confirm, _proposal(engine, chosen, arms, repeat))

    made = await _measure(engine, chosen.units, arms, repeat)
    total = spend(attempt for by_arm in made.values() for attempts in by_arm.values() for attempt in attempts)
    if is_of_items:
        return _of_a_sample(engine, chosen, made, repeat, total, compared)
    ((unit_id, by_arm),) = made.items()
    rows = [rate(arm, attempts) for arm, attempts in _ended(by_arm).items() if attempts]
    conclusive, words = conclusion.of_one_unit(rows)
    return Trial(unit_id, rows, conclusive, " ".join([*engine.control.notes, words]), total, engine.control.stopped)


def _one_unit(engine: Engine, pattern: str) -> Sample:
    unit, *others = choose(engine.catalog, Selection(pattern), partial(why_unsendable, engine.inputs)).units
    if others:
        raise Refused(f"a trial is of one unit, such as {unit.id}, or of some items of a brief, with --sample N")
    return Sample([unit], [], [])


def _of_a_sample(
    engine: Engine, sample: Sample, made: dict[str, Made], repeat: int, total: Spend, compared: Sequence[str] | None
) -> Trial:
    """`compared` are the fields in which new answers are compared with the kept ones. None compares the arms."""
    items, pairs = [], []
    for unit in sample.units:
        ended = _ended(made[unit.id])
        if all(len(attempts) == repeat for attempts in ended.values()):
            items.append(scores.mark(unit, ended, sample.expected, engine.recorder.contents))
            if compared is not None:
                ((attempt,),) = ended.values()
                pairs.append(comparison.pair(engine, unit, attempt, compared, sample.expected))
    arms = list(items[0].tries) if items else []
    rows = [scores.row(arm, items, has_labels=bool(sample.expected)) for arm in arms]
    notes = [*engine.control.notes, *sample.notes, *conclusion.unanswered(items, arms)]
    if 0 < len(items) < len(sample.units):
        notes.append(f"The figures are of the {len(items):,} of {len(sample.units):,} items that every model finished.")
    found = None if compared is None else comparison.tally(pairs)
    conclusive, lines = conclusion.of_a_comparison(found, pairs) if found else conclusion.of_a_sample(rows, items)
    words = "\n".join([*notes, *lines])
    brief = sample.units[0].brief
    return Trial(brief.id, rows, conclusive, words, total, engine.control.stopped, scores.disagreements(items), found)


def _ended(made: Made) -> Made:
    return {arm: [each for each in attempts if each.first_fault or each.reply] for arm, attempts in made.items()}


def _arms(models: Sequence[str], limits: Sequence[int]) -> Arms:
    word = approval("trial", {})
    if not limits:
        return {model: ApprovedAttempt("trial", word, model) for model in models}
    return {
        f"{model} max_tokens={limit}": ApprovedAttempt("trial", word, model, limit)
        for model in models
        for limit in limits
    }


def _proposal(engine: Engine, sample: Sample, arms: Arms, repeat: int) -> Proposal:
    pricing, costs = Pricing(engine.inputs), []
    for unit in sample.units:
        inputs = engine.inputs.of(unit)
        for arm in arms.values():
            step = Send("trial", with_overrides(inputs.facts.request, arm.model, arm.max_tokens))
            costs += [pricing.worst_cost(inputs, step)] * repeat
    notes = ["Nothing is applied and verify does not run, so this measures the replies alone.", *sample.notes]
    if sample.units[0].brief.has_tools:
        notes.append(TOOLS_NOTE)
    times = "once" if repeat == 1 else f"{repeat} times"
    action = f"A trial, {times} each, of {' and '.join(arms)}"
    return Proposal(action, [unit.id for unit in sample.units], len(costs), total_cost(costs), notes)


async def _measure(engine: Engine, units: Sequence[Unit], arms: Arms, repeat: int) -> dict[str, Made]:
    """The arms take turns, so that a spent budget or a provider's bad minute falls on all of them alike."""
    control, label = engine.control, f"{TRIAL}{secrets.token_hex(3)}"
    turns = enumerate(product(units, range(repeat), arms), 1)  # the tasks share it, so each turn is taken once
    made: dict[str, Made] = {unit.id: {arm: [] for arm in arms} for unit in units}
    control.emit(Event("total", count=len(units) * repeat * len(arms)))

    async def take_turns() -> None:
        for number, (unit, _, arm) in turns:
            if not control.may_start_units:
                return
            try_id = f"{label}/{number}"
            await advance(engine, unit, Mode(), arms[arm], lambda: control.may_start_units, recorded_as=try_id)
            for attempt in engine.recorder.state.of(try_id).attempts:
                made[unit.id][arm].append(attempt)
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
