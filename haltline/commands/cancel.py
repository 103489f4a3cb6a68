"""`cancel` needs only the ledger and the plan's providers, since a mistake elsewhere is a reason to cancel."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from msgspec import structs

from haltline.briefs.load import load
from haltline.briefs.models import BriefKeys, PlanKeys
from haltline.briefs.plan import Plan
from haltline.commands.consent import Confirm, require_consent
from haltline.commands.queries.query import PlanReader
from haltline.commands.run import conclude
from haltline.planner.engine.loop import drive, task_group
from haltline.planner.engine.open import open_engine
from haltline.planner.engine.parts import Engine
from haltline.planner.rules.scope import Scope
from haltline.protocol.errors import PlanError
from haltline.protocol.results import Event, Proposal, Unit
from haltline.protocol.summary import PlanSummary
from haltline.protocol.wording import many
from haltline.runs.batch import Batch

_KEPT = "What the provider has finished is billed and kept. The other units are pending again."


async def cancel(
    plan: Plan,
    confirm: Confirm,
    listener: Callable[[Event], None] | None,
    on_unit: Callable[[Unit], None] | None,
    interrupt: asyncio.Event,
    *,
    give_up: bool,
) -> PlanSummary:
    async with AsyncExitStack() as stack:
        mistake = None
        try:  # Only the batches' own keys are needed.
            engine = await stack.enter_async_context(open_engine(plan, listener, interrupt, sends=False))
        except PlanError as error:
            bare = _providers_alone(plan)
            if bare is None:
                raise
            mistake = next(each for each in error.problems if not each.warning)
            engine = await stack.enter_async_context(open_engine(bare, listener, interrupt, sends=False, is_a_try=True))
        control, recorder = engine.control, engine.recorder
        units = await _end_batches(engine, confirm, give_up=give_up)
        if mistake:
            if units:
                kept = "The answers that came are on record, and haltline resume takes them up once the plan is mended"
                control.notes.append(f"{kept} ({mistake.one_line}).")
            recorder.commit()
            reader = PlanReader(plan.name, recorder.ledger, recorder.state, recorder.contents, None, problem=mistake)
        else:
            if units:
                await drive(engine, Scope(selects=set(units).__contains__, sends=False))
            reader = conclude(engine)
        if on_unit:
            for view in reader.views():
                on_unit(view)
        summary = reader.summary()
        stopped = "interrupted" if control.is_interrupted else None
        status = structs.replace(summary.status, stopped=stopped, notes=control.notes, uncommitted=control.uncommitted)
        return replace(summary, status=status)


def _providers_alone(plan: Plan) -> Plan | None:
    """There is none if they may not be as they were meant, since a key could then go to the wrong address."""
    if plan.written.keys() - PlanKeys.model_fields.keys() - BriefKeys.model_fields.keys():  # such as "provders"
        return None
    kept = {key: plan.written[key] for key in ("name", "providers", "env_file") if key in plan.written}
    bare = load(plan.root, {"name": plan.name, "briefs": [], **kept}, needs_briefs=False)
    return None if bare.is_broken else replace(bare, path=plan.path)


async def _end_batches(engine: Engine, confirm: Confirm, *, give_up: bool) -> list[str]:
    """The result is the units that were in them."""
    batches = list(engine.recorder.state.batches_out.values())
    if not batches:
        engine.control.notes.append("No batch is out, so there was nothing to cancel.")
        return []
    units = [unit_id for batch in batches for unit_id in batch.waiting.values()]
    which = "the batch" if len(batches) == 1 else f"{len(batches):,} batches"
    action = f"Cancel {which}, with {many(len(units), 'request')}"
    watches = [engine.deferred.new_watch(batch, cancels=True) for batch in batches]
    shut_out = {watch: why for watch in watches if (why := await watch.why_shut_out(insists=give_up))}
    notes = [_given_up(watch.batch, why) for watch, why in shut_out.items()]
    if len(shut_out) < len(watches):
        notes.append(_KEPT)
    require_consent(confirm, Proposal(action, units, 0, 0.0, notes))
    async with task_group() as tasks:
        for watch in watches:
            if watch in shut_out:
                watch.give_up(shut_out[watch])
            else:
                tasks.create_task(watch.run())
    return units


def _given_up(batch: Batch, why: str) -> str:
    return (
        f"Batch {batch.id or batch.label} cannot be cancelled, because {why}. It is given up: it may go on and be "
        f"billed, its answers are never collected, and {many(len(batch.waiting), 'unit')} will halt as interrupted."
    )
