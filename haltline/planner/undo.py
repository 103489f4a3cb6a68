"""Take a done unit's change back, unless anyone has touched its files since."""

from haltline.briefs.expand import Unit
from haltline.planner import choose
from haltline.planner.choose import Confirm, Selection
from haltline.planner.decisions import settled
from haltline.planner.run import Run
from haltline.planner.workspace import inverse
from haltline.protocol import events as ev
from haltline.protocol import paths
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Proposal, Settled


def undo(run: Run, selection: Selection, confirm: Confirm) -> Settled:
    state = run.board.state

    def objection(unit: Unit) -> str | None:
        found = state.of(unit.id)
        if not found.done or found.withdrawn or not found.done.changes or found.open:
            return "has no change in the files to undo"
        if found.attempts[found.done.attempt].origin == "human":
            return "was done by hand, and haltline never takes back a person's edit"
        return None

    units = sorted(choose.choose(run.board, selection, objection), key=lambda unit: -state.of(unit.id).done_at)
    work = [(unit.id, done) for unit in units if (done := state.of(unit.id).done)]
    expected: dict[str, str | None] = {}
    for name, done in work:  # latest first, so that units that share a file can be undone together
        for change in done.changes:
            if expected.get(change.path, run.board.files.digest(change.path)) != change.after:
                raise Refused(f"{change.path} has changed since {name} wrote it, so nothing was undone")
            expected[change.path] = change.before
    if not selection.is_one(units):
        choose.require_consent(confirm, Proposal("Undo", [unit.id for unit in units], 0, 0.0))
    for name, done in work:
        _take_back(run, name, done)
    return settled(run, units, passed=True)


def _take_back(run: Run, name: str, done: ev.Done) -> None:
    journal = run.workspace.journal([inverse(change) for change in done.changes])
    run.record(name, journal)
    run.record.commit()
    try:
        run.workspace.write(journal.changes)
    except BaseException as error:
        run.workspace.roll_back(journal)
        run.record(name, ev.RolledBack())
        if isinstance(error, Faulted):
            raise Refused(f"{name} was not undone: {error}") from None
        raise
    made = {folder for change in done.changes if not change.before for folder in paths.folders_above(change.path)}
    run.workspace.prune(made - {"./"})
    run.record(name, ev.Decided("undo", choose.person()))
    run.record(name, ev.Held(done.attempt, "undone"))
    run.record.commit()
