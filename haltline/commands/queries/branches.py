"""`status` also names the other branches that are running or need a person, since each has a record of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import structs

from haltline.commands.queries.reading import open_reader
from haltline.protocol.errors import HaltlineError, PlanError
from haltline.protocol.suggested import with_branch
from haltline.protocol.wording import many
from haltline.runs.storage import lock
from haltline.runs.storage.ledger import HOME, for_reading
from haltline.system.branches import Branch, branches_of, checkout_of
from haltline.workspace.branches import worktree

_DONE = "is done"


@contextmanager
def other_branches(root: Path) -> Iterator[list[str]]:
    """The block gets one note on them all, if any matter. If it finds no plan, its error names the done ones too."""
    standings = {each.name: _standing(each) for each in branches_of(checkout_of(root)) if each.root != root}
    lines = {
        name: f"The branch {name} {standing}: {with_branch('haltline status', name)}"
        for name, standing in standings.items()
        if standing
    }
    note = "\n".join(line for name, line in lines.items() if standings[name] != _DONE)
    try:
        yield [note] if note else []
    except PlanError as error:
        *first, last = error.problems
        hint = "\n".join(filter(None, [last.hint, *lines.values()]))
        raise PlanError([*first, structs.replace(last, hint=hint)]) from None


def _standing(branch: Branch) -> str | None:
    """A branch that a person has deleted is of no more concern, whatever its record says."""
    if lock.is_held(branch.root / HOME):
        return "is running"
    worktree.release_if_abandoned(branch)
    if not worktree.exists(branch):
        return None
    try:
        with for_reading(branch.root) as ledger:
            if not ledger.plans():
                return None
        with open_reader(branch.root, None) as reader:
            summary = reader.summary()
            is_owed = any(history.owed and history.uncommitted for history in reader.state.with_work().values())
    except HaltlineError:
        return "has a record that cannot be read"
    if waiting := summary.whole.counts["halted"] + summary.whole.other_tickets:
        return f"needs a person for {many(waiting, 'unit')}"
    if not summary.whole.is_finished:
        return "has stopped with work left"
    return "has work that is not committed" if is_owed else _DONE
