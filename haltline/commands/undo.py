"""`undo`: take a done unit's change back, unless anyone has touched its files since."""

from dataclasses import replace

from haltline.briefs.expand import Unit
from haltline.commands.approve import settled
from haltline.commands.consent import Confirm, person, require_consent
from haltline.commands.select import Selection, choose
from haltline.planner.engine.parts import Engine
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Proposal, Settled
from haltline.workspace.read import Files
from haltline.workspace.transaction import Transaction


async def undo(engine: Engine, selection: Selection, confirm: Confirm) -> Settled:
    state = engine.recorder.state

    def objection(unit: Unit) -> str | None:
        history = state.of(unit.id)
        work = history.standing_work
        if not work or not work.changes or history.open_attempt:
            return "has no change in the files to undo"
        if history.attempts[work.attempt].origin == "human":
            return "was done by hand, and haltline never takes back a person's edit"
        return None

    chosen = choose(engine.catalog, selection, objection)
    # Latest first, so that units that share a file can be undone together.
    units = sorted(chosen.units, key=lambda unit: -state.of(unit.id).done_row)
    work = {unit.id: done for unit in units if (done := state.of(unit.id).done)}
    _require_untouched(engine.workspace.files, work)
    if not selection.names_just(units):
        require_consent(confirm, Proposal("Undo", list(work), 0, 0.0, chosen.left_out))
    for unit_id, done in work.items():
        await _take_back(engine, unit_id, done)
    return settled(engine, replace(chosen, units=units), passed=True)


def _require_untouched(files: Files, work: dict[str, ev.Done]) -> None:
    by_then: dict[str, str | None] = {}  # each file, once the later units are undone
    for unit_id, done in work.items():
        for change in done.changes:
            if by_then.get(change.path, files.digest(change.path)) != change.after:
                raise Refused(f"{change.path} has changed since {unit_id} wrote it, so nothing was undone")
            by_then[change.path] = change.before


async def _take_back(engine: Engine, unit_id: str, done: ev.Done) -> None:
    recorder, workspace = engine.recorder, engine.workspace
    changes = [change.inverse() for change in done.changes]
    made = recorder.state.of(unit_id).folders_made
    try:
        async with Transaction(workspace, recorder, unit_id, changes, engine.control.notice):
            workspace.writer.prune(made)
    except Faulted as error:
        raise Refused(f"{unit_id} was not undone: {error}") from None
    recorder.record(unit_id, ev.Decided("undo", person()))
    recorder.record(unit_id, ev.Held(done.attempt, "undone"))
    recorder.commit()
