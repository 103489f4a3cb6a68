from dataclasses import replace

from haltline.briefs.expand import Unit
from haltline.commands.approve import settled
from haltline.commands.consent import Confirm, person, require_consent, route
from haltline.commands.select import Selection, choose
from haltline.planner.engine.parts import Engine
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Proposal, Settled
from haltline.runs.whole_change import moved_onto
from haltline.workspace.transaction import Transaction


async def undo(engine: Engine, selection: Selection, confirm: Confirm) -> Settled:
    state = engine.recorder.state

    def objection(unit: Unit) -> str | None:
        history = state.of(unit.id)
        work = history.standing_work
        if not work or not work.changes or history.open_attempt:
            return "has no change in the files to undo"
        if history.author and history.author.origin == "human":
            return "was done by hand, and haltline never takes back a person's edit"
        return None

    chosen = choose(engine.catalog, selection, objection)
    # Latest first, so that units that share a file can be undone together.
    units = sorted(chosen.units, key=lambda unit: -state.of(unit.id).done_row)
    work = _steps_back(engine, [unit.id for unit in units])
    if not selection.names_just(units):
        require_consent(confirm, Proposal("Undo", list(work), 0, 0.0, chosen.left_out))
    for unit_id, changes in work.items():
        await _take_back(engine, unit_id, changes)
    return settled(engine, replace(chosen, units=units), passed=True)


def _steps_back(engine: Engine, unit_ids: list[str]) -> dict[str, list[ev.Change]]:
    """Nothing is undone if anyone but these units has changed one of their files since."""
    state, steps = engine.recorder.state, dict[str, list[ev.Change]]()
    by_then: dict[str, str | None] = {}  # each file, once the later units are undone
    first_landed: dict[str, int] = {}  # for each file, the row at which the first work of those units began
    for unit_id in unit_ids:
        history, steps[unit_id] = state.of(unit_id), []
        assert history.done
        began = min(attempt.row for attempt in history.attempts if attempt.passed)
        for change in history.done.changes:
            found = by_then.get(change.path, engine.workspace.files.digest(change.path))
            step: ev.Change | None = change
            if found != change.after:
                # With rework, units take turns at a file, so undoing one takes out lines that another had found there.
                took_turns = first_landed.get(change.path, history.done_row) < history.done_row
                step = moved_onto(change, found, engine.recorder.contents) if took_turns else None
            if step is None:
                raise Refused(f"{change.path} has changed since {unit_id} wrote it, so nothing was undone")
            steps[unit_id].append(step.inverse())
            by_then[change.path] = step.before
            first_landed[change.path] = min(began, first_landed.get(change.path, began))
    return steps


async def _take_back(engine: Engine, unit_id: str, changes: list[ev.Change]) -> None:
    recorder, workspace = engine.recorder, engine.workspace
    done = recorder.state.of(unit_id).done
    assert done
    made = recorder.state.of(unit_id).folders_made
    try:
        async with Transaction(workspace, recorder, unit_id, changes, engine.control.notice):
            workspace.writer.prune(made)
    except Faulted as error:
        raise Refused(f"{unit_id} was not undone: {error}") from None
    recorder.record(unit_id, ev.Decided("undo", person(), route=route()))
    recorder.record(unit_id, ev.Held(done.attempt, "undone"))
    recorder.commit()
