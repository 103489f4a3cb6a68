from dataclasses import replace

from msgspec import structs

from haltline.commands.consent import Confirm, require_consent
from haltline.commands.run import conclude
from haltline.planner.engine.loop import drive, task_group
from haltline.planner.engine.parts import Engine
from haltline.planner.rules.scope import Scope
from haltline.protocol.results import Proposal
from haltline.protocol.summary import PlanSummary
from haltline.protocol.wording import many
from haltline.runs.batch import Batch

_KEPT = "What the provider has finished is billed and kept. The other units are pending again."


async def cancel(engine: Engine, confirm: Confirm) -> PlanSummary:
    control = engine.control
    batches = list(engine.recorder.state.batches_out.values())
    if batches:
        units = [unit_id for batch in batches for unit_id in batch.waiting.values()]
        which = "the batch" if len(batches) == 1 else f"{len(batches):,} batches"
        action = f"Cancel {which}, with {many(len(units), 'request')}"
        watches = [engine.deferred.new_watch(batch, cancels=True) for batch in batches]
        shut_out = {watch: why for watch in watches if (why := await watch.why_shut_out())}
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
        await drive(engine, Scope(selects=set(units).__contains__, sends=False))
    else:
        control.notes.append("No batch is out, so there was nothing to cancel.")
    summary = conclude(engine).summary()
    stopped = "interrupted" if control.is_interrupted else None
    status = structs.replace(summary.status, stopped=stopped, notes=control.notes, uncommitted=control.uncommitted)
    return replace(summary, status=status)


def _given_up(batch: Batch, why: str) -> str:
    return (
        f"Batch {batch.id or batch.label} cannot be cancelled, because {why}. It is given up: it may go on and be "
        f"billed, its answers are never collected, and {many(len(batch.waiting), 'unit')} will halt as interrupted."
    )
