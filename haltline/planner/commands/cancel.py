"""`cancel`: end the batches that are out, and keep what they had finished."""

from dataclasses import replace

from msgspec import structs

from haltline.planner.commands.consent import Confirm, require_consent
from haltline.planner.commands.run import conclude
from haltline.planner.engine.batches.watch import Watch
from haltline.planner.engine.loop import drive, task_group
from haltline.planner.engine.parts import Engine
from haltline.planner.rules.schedule import Scope
from haltline.protocol.glance import Glance
from haltline.protocol.results import Proposal
from haltline.protocol.wording import many

_KEPT = "What the provider has finished is billed and kept. The other units are pending again."


async def cancel(engine: Engine, confirm: Confirm) -> Glance:
    control = engine.control
    batches = list(engine.recorder.state.batches_out.values())
    if batches:
        units = [unit_id for batch in batches for unit_id in batch.waiting.values()]
        which = "the batch" if len(batches) == 1 else f"{len(batches):,} batches"
        action = f"Cancel {which}, with {many(len(units), 'request')}"
        require_consent(confirm, Proposal(action, units, 0, 0.0, [_KEPT]))
        async with task_group() as tasks:
            for batch in batches:
                tasks.create_task(Watch(engine, batch, cancels=True).run())
        await drive(engine, Scope(selects=set(units).__contains__, sends=False))
    else:
        control.notes.append("No batch is out, so there was nothing to cancel.")
    glance = conclude(engine).glance()
    stopped = "interrupted" if control.is_interrupted else None
    status = structs.replace(glance.status, stopped=stopped, notes=control.notes, uncommitted=control.uncommitted)
    return replace(glance, status=status)
