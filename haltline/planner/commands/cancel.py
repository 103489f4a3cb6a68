"""`cancel`: end the batches that are out, and keep what they had finished."""

from haltline.planner.commands.consent import Confirm
from haltline.planner.commands.run import conclude
from haltline.planner.engine.parts import Engine
from haltline.protocol.errors import Refused
from haltline.protocol.results import Status


async def cancel(engine: Engine, confirm: Confirm) -> Status:
    if engine.recorder.state.batches_out:
        raise Refused("batches cannot be cancelled from here yet")
    return conclude(engine).final_status()
