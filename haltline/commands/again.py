"""Halted units go again as `resume` would have them, but as a decision, which a run that is at work can take."""

from haltline.briefs.expand import Unit
from haltline.commands.approve import settled
from haltline.commands.consent import Confirm, person, require_consent, route
from haltline.commands.pricing import Pricing
from haltline.commands.run import IN_A_BATCH, Options, run_plan
from haltline.commands.select import Selection, choose
from haltline.planner.engine.loop import drive
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.workers import require_workers
from haltline.planner.rules.rework import calls_for_rework
from haltline.planner.rules.scope import Scope
from haltline.planner.rules.step import Mode
from haltline.protocol.results import Settled


async def go_again(engine: Engine, selection: Selection, resend: bool, confirm: Confirm) -> Settled:
    state, mode = engine.recorder.state, Mode(resend=resend, asked_by=(person(), route()))

    def objection(unit: Unit) -> str | None:
        history = state.of(unit.id)
        if history.is_deferred:
            return IN_A_BATCH
        if history.state != "halted":
            return f"is {history.state}, and only a halted unit goes again"
        if engine.is_guest and unit.brief.defers:  # Only the command that holds the workspace makes batches.
            return "goes in a batch, which has to wait until the work in progress has ended"
        if engine.is_guest and calls_for_rework(unit.brief, history):
            return "calls for rework, which has to wait until the work in progress has ended"
        return None

    chosen = choose(engine.catalog, selection, objection)
    ids = [unit.id for unit in chosen.units]
    await require_workers(engine.plan, engine.sender, [model for unit in chosen.units for model in unit.brief.models])
    require_consent(confirm, Pricing(engine.inputs).going_again(chosen.units, mode, chosen.left_out))
    if engine.is_guest:
        await drive(engine, Scope(mode, targets=dict.fromkeys(ids)))
    else:
        await run_plan(engine, Options(redo_stale=False, resend=resend, only=ids))
    return settled(engine, chosen, passed=all(state.state_of(each) in ("done", "held") for each in ids))
