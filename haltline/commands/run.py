"""`run` and `resume` differ only in whether stale units are redone."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.commands import agent_limits
from haltline.commands.consent import Confirm, person, require_consent, route
from haltline.commands.pricing import Pricing
from haltline.commands.queries.query import PlanReader
from haltline.commands.select import Selection, choose, matcher, named_units
from haltline.planner.engine.landing.commits import commit_what_is_left
from haltline.planner.engine.loop import drive
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.workers import require_workers
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.lasting import has_lasting_result
from haltline.planner.inputs.listing import has_dynamic_items
from haltline.planner.rules.rework import UNASKED
from haltline.planner.rules.scope import Scope
from haltline.planner.rules.step import ApprovedAttempt, Mode, Send, approved_send, next_step
from haltline.protocol import events as ev
from haltline.protocol.drafts import is_draft, is_task
from haltline.protocol.errors import Refused
from haltline.protocol.ids import UnitId
from haltline.protocol.results import Event
from haltline.protocol.summary import PlanSummary
from haltline.protocol.wording import many, some
from haltline.runs.state import PLAN

IN_A_BATCH = "is in a batch. Collect it with: haltline resume, or end it with: haltline cancel"

Selects = Callable[[str], bool]


@dataclass(frozen=True)
class Options:
    redo_stale: bool
    resend: bool = False
    keep_going: bool = False
    only: Sequence[str] = ()
    limit: int | None = None
    redo: Sequence[str] = ()
    fresh: bool = False
    confirm: Confirm = False
    detach: bool = False
    squash: bool = False


async def run_plan(engine: Engine, options: Options) -> PlanSummary:
    recorder, state, control = engine.recorder, engine.recorder.state, engine.control
    if state.is_new and not is_task(engine.plan.name):
        _announce_new_plan(engine)
    if options.fresh and state.batches_out:
        raise Refused(
            "a batch is still out, and --fresh would pay for its units again. "
            "Collect it with: haltline resume, or end it with: haltline cancel"
        )
    selects = _selector(engine.catalog, options.only)
    redone = {unit.id: unit for pattern in options.redo for unit in _to_redo(engine.catalog, pattern)}
    if options.fresh:
        _ask_before_starting_over(engine, options.confirm)
    else:
        _ask_before_redoing(engine, options, selects, redone)
    sendable = (u for u in engine.catalog.units() if selects(u.id) and _may_be_sent(engine, u, options, redone))
    await require_workers(engine.plan, engine.sender, (model for unit in sendable for model in unit.brief.models))

    if options.fresh:
        recorder.record(PLAN, ev.Restarted(person(), route()))
    for unit_id in redone:
        recorder.record(unit_id, ev.Decided("redo", person(), route=route()))
    await commit_what_is_left(engine, squash=options.squash)
    halted = [unit_id for units in state.halted.values() for unit_id in units if selects(unit_id)]
    attempts_before = {unit_id: len(state.of(unit_id).attempts) for unit_id in halted}

    mode = Mode(options.redo_stale, options.resend, (person(), route()))
    scope = Scope(mode, options.keep_going, selects, options.limit, detach=options.detach)
    scope = replace(scope, consents=partial(_consents_to_rework, engine, options.confirm))
    for sentence in agent_limits.of_going_again(engine.inputs, halted, scope.mode):
        control.notice(sentence)
    await drive(engine, scope)

    not_lifted = [
        unit_id
        for unit_id, count in attempts_before.items()
        if len(state.of(unit_id).attempts) == count and _stays_halted(engine, unit_id, scope.mode)
    ]
    if returned := len(engine.outcomes.left_for_next_run):
        again = "resume --keep-going" if state.halted and engine.plan.keys.on_halt == "stop" else "resume"
        came_back = f"{many(returned, 'request')} came back from a batch, not run and not billed."
        control.notes.append(f"{came_back} To send again: haltline {again}")
    if not_lifted and not control.stopped:
        control.notes.append(f"Nothing was sent for {many(len(not_lifted), 'unit')} whose halt is not lifted.")
    summary = conclude(engine).summary()
    stopped = control.stopped
    if stopped == "streak" and summary.whole.is_finished and not summary.whole.stale:
        stopped = None  # the streak ended with the last unit, so it kept nothing from running
    notes = [*control.notes, *summary.status.notes]
    status = structs.replace(summary.status, stopped=stopped, notes=notes, uncommitted=control.uncommitted)
    return replace(summary, status=status)


def _stays_halted(engine: Engine, unit_id: str, mode: Mode) -> bool:
    """A unit whose halt is lifted may have had no turn, because of the canary or of `--limit`."""
    history, unit = engine.recorder.state.of(unit_id), engine.catalog.find(unit_id)
    if not (history.fault and unit):
        return False
    return not isinstance(next_step(history, engine.inputs.of(unit).facts, mode), Send)


def conclude(engine: Engine) -> PlanReader:
    """A plan that has finished is noted as such, so that its budget starts again."""
    recorder = engine.recorder
    if engine.is_guest:  # That is for the run to say, when it ends.
        recorder.commit()
        return reader_of(engine)
    engine.catalog.list_again(*engine.plan.briefs.values())
    engine.catalog.has_stale_units.clear()  # A person may have edited a file meanwhile.
    recorder.commit()
    reader = reader_of(engine)
    if recorder.state.charged.requests and not engine.control.stopped and reader.summary().whole.is_finished:
        recorder.record(PLAN, ev.Finished())
        recorder.commit()
    return reader


def reader_of(engine: Engine) -> PlanReader:
    recorder, goes_on = engine.recorder, engine.is_guest
    return PlanReader(engine.plan.name, recorder.ledger, recorder.state, recorder.contents, engine.inputs, goes_on)


def _announce_new_plan(engine: Engine) -> None:
    notice = f"Starting {engine.plan.name}, a plan with no history here."
    by_people = [name for name in engine.recorder.ledger.plans() if not (is_draft(name) or is_task(name))]
    if others := [name for name in by_people if name != engine.plan.name]:
        notice += f" If it was renamed, set its old name in it. This workspace has run: {', '.join(others[-5:])}"
    engine.control.notice(notice)


def _may_be_sent(engine: Engine, unit: Unit, options: Options, redone: dict[str, Unit]) -> bool:
    if options.fresh or unit.id in redone:
        return True
    history = engine.recorder.state.of(unit.id)
    if history.state in ("pending", "halted"):
        return bool(unit.brief.second_model) or not (history.open_attempt and history.open_attempt.reply)
    if unit.brief.second_model and "cross_check" in engine.inputs.freshness.of(unit).owed:
        return True
    return options.redo_stale and engine.inputs.freshness.of(unit).stale is not None


def _selector(catalog: Catalog, only: Sequence[str]) -> Selects:
    """An `--only` that names nothing, or leaves out something that its units need, is refused."""
    if not only:
        return lambda _: True
    for pattern in only:
        brief = catalog.plan.briefs.get(UnitId.parse(pattern).brief)
        if not (brief and has_dynamic_items(brief)):  # those items may be yet to come
            named_units(catalog, Selection(pattern))
    selects = matcher(only)
    for brief in catalog.plan.briefs.values():
        for name in brief.needs:
            chosen = (unit for unit in catalog.listing(brief).units if selects(unit.id))
            for unit in chosen if name in brief.row_needs else islice(chosen, 1):
                for needed in catalog.own_units(unit, name):
                    if not selects(needed) and not catalog.state.of(needed).is_settled:
                        add = shlex.quote(needed) if name in brief.row_needs else name
                        raise Refused(f"{unit.id} needs {needed}, which is not done. Add: --only {add}")
    return selects


def _to_redo(catalog: Catalog, pattern: str) -> list[Unit]:
    def objection(unit: Unit) -> str | None:
        state = catalog.state.of(unit.id).state
        if catalog.state.of(unit.id).is_deferred:
            return IN_A_BATCH
        if state == "halted":
            return "is halted, and --redo lifts no halt. See what does with: haltline inspect"
        return "has not been done yet" if state == "pending" else None

    return choose(catalog, Selection(pattern), objection).units


def _ask_before_starting_over(engine: Engine, confirm: Confirm) -> None:
    state = engine.recorder.state
    settled = [unit_id for unit_id, _ in state.units_where(lambda each: each.has_persons_result)]
    if units := [unit for unit in engine.catalog.in_order(settled) if has_lasting_result(unit, state.of(unit.id))]:
        steps = (
            (each, Send("plan", each.facts.request))
            for each in map(engine.inputs.of, units)
            if each.facts.request.model
        )
        action = "Start over, and replace results that a person gave or confirmed"
        require_consent(confirm, Pricing(engine.inputs).proposal(action, [unit.id for unit in units], steps))


def _ask_before_redoing(engine: Engine, options: Options, selects: Selects, named: dict[str, Unit]) -> None:
    units, unsure = list(named.values()), 0
    if options.redo_stale and not engine.recorder.state.is_new:
        stale, unsure = _stale_or_soon_stale(engine, selects, named)
        units += stale
    units = units[: options.limit]
    settled = [unit.id for unit in units if has_lasting_result(unit, engine.recorder.state.of(unit.id))]
    notes = list(_on_results_to_be_replaced(settled, named))
    # Whoever names a brief or a glob may not have thought of the results that people gave in it.
    takes_a_persons_result = any(unit_id in named and unit_id not in options.redo for unit_id in settled)
    needs_consent = len(units) > UNASKED or takes_a_persons_result
    for note in notes if options.confirm is True or not needs_consent else ():
        engine.control.notice(note)
    if not needs_consent:
        return
    each_inputs = map(engine.inputs.of, units)
    steps = ((each, Send("plan", each.facts.request)) for each in each_inputs if each.facts.request.model)
    proposal = Pricing(engine.inputs).proposal("Redo work that is done", [unit.id for unit in units], steps)
    if unsure:
        notes.append(f"{unsure:,} of them are redone only if what they need turns out different.")
    notes.append("To finish the plan and leave done units alone: haltline resume")
    require_consent(options.confirm, structs.replace(proposal, notes=notes))


def _on_results_to_be_replaced(unit_ids: list[str], named: dict[str, Unit]) -> Iterator[str]:
    if redone := [unit_id for unit_id in unit_ids if unit_id in named]:
        yield f"--redo replaces {many(len(redone), 'result')} that a person gave or confirmed: {some(redone, 5)}."
    if stale := [unit_id for unit_id in unit_ids if unit_id not in named]:
        yield (
            f"{many(len(stale), 'result')} that a person gave or confirmed may be replaced, since what they went by "
            f"has changed: {some(stale, 5)}. The record keeps them."
        )


def _consents_to_rework(engine: Engine, confirm: Confirm, check: str, attempts: Mapping[str, ApprovedAttempt]) -> bool:
    """A refusal is no error, since the run has done work that its summary must tell of."""
    state = engine.recorder.state
    each_inputs = (engine.inputs.of(unit.loaded()) for unit in engine.catalog.in_order(attempts))
    steps = (
        (each, approved_send(state.of(each.unit.id), each.facts, attempts[each.unit.id]))
        for each in each_inputs
        if not (each.facts.fault or each.facts.skip)
    )
    engine.recorder.commit()  # The answer may be long in coming.
    engine.control.emit(Event("asking"))
    try:
        require_consent(
            confirm, Pricing(engine.inputs).proposal(f"Rework all that {check} needs", list(attempts), steps)
        )
    except Refused:
        how = "resume(confirm=True)" if confirm is False else "haltline resume --yes"
        units = many(len(attempts), "unit")
        engine.control.notes.append(f"The rework of all {units} for {check} was not approved. To approve it: {how}")
        return False
    return True


def _stale_or_soon_stale(engine: Engine, selects: Selects, named: dict[str, Unit]) -> tuple[list[Unit], int]:
    """The run may pay for these done units again. The count is of those that only follow another's change."""
    catalog, freshness = engine.catalog, engine.inputs.freshness
    changing = {name for unit in named.values() for name in (unit.id, unit.brief.id)}  # by --redo, or after it
    found, unsure = [], 0
    for brief in engine.plan.briefs.values():
        follows_redo = not changing.isdisjoint(brief.needs)
        for unit in catalog.listing(brief).units if follows_redo else freshness.to_look_at(brief):
            if unit.id in named or not selects(unit.id) or catalog.state.state_of(unit.id) not in ("done", "held"):
                continue
            own = (unit_id for name in brief.row_needs for unit_id in catalog.own_units(unit, name))
            is_after_redo = follows_redo and not changing.isdisjoint([*brief.whole_needs, *own])
            if is_after_redo:
                changing.update((unit.id, brief.id))
            if not brief.is_check and (is_after_redo or freshness.of(unit).stale):
                found.append(unit)
                unsure += bool(is_after_redo or catalog.upstream_of(unit).waits_for or freshness.stale_source(unit))
    return found, unsure
