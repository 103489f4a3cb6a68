"""Each `verify` runs once on the unchanged files, so that what its sandbox lacks shows before money is spent."""

from haltline.briefs.expand import Unit
from haltline.planner.engine.landing import verifying
from haltline.planner.engine.parts import Engine
from haltline.protocol.excerpts import error_line
from haltline.protocol.faults import Faulted
from haltline.protocol.results import VerifyProbe
from haltline.workspace.transaction import Transaction

_NOT_RUN = (126, 127)  # a shell's codes for a program that it cannot start, and for one that it cannot find


def distinct(engine: Engine) -> list[list[Unit]]:
    found: dict[object, list[Unit]] = {}
    for brief in engine.plan.briefs.values():
        listing = engine.catalog.listing(brief)
        if brief.keys.verify and listing.known and (first := next(iter(listing.units), None)):
            unit = first.loaded()
            found.setdefault((unit.command, brief.verify_sandbox, brief.wants_a_copy), []).append(unit)
    return list(found.values())


async def probe(engine: Engine, try_id: str, units: list[Unit]) -> VerifyProbe:
    """A plain failure is no trouble, since the work is not done yet."""
    unit, recorder, briefs = units[0], engine.recorder, [each.brief.id for each in units]
    try:
        if await verifying.runs_in_a_copy(engine, unit):
            verdict = await verifying.in_a_copy(engine, unit, None, (), ())
        else:
            async with Transaction(engine.workspace, recorder, try_id, (), engine.control.notice) as transaction:
                transaction.give_up()
                verdict = await verifying.in_place(engine, unit, None, transaction)
    except Faulted as error:
        return VerifyProbe(briefs, None, False, [recorder.redacted(str(error))])
    code, output, withheld = verdict.run
    troubles = [*withheld, *([f"{verdict.objection}."] if verdict.objection else [])]
    if code is None:
        troubles.append("It did not end within its timeout.")
    last_line = output.strip().rpartition("\n")[2]
    is_sound = not troubles and not (code in _NOT_RUN and "No such file" not in last_line)
    notes = [f"Its output says: {error_line(output)}"] if code and last_line else []
    return VerifyProbe(briefs, code, is_sound, [recorder.redacted(note) for note in (*notes, *troubles)])
