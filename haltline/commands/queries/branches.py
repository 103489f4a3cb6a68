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


@contextmanager
def other_branches(root: Path) -> Iterator[list[str]]:
    """The block gets one note about them all, if there are any. If it finds no plan, its error has that note."""
    lines = [
        f"The branch {branch.name} {standing}: {with_branch('haltline status', branch.name)}"
        for branch in branches_of(checkout_of(root))
        if branch.root != root and (standing := _standing(branch))
    ]
    notes = ["\n".join(lines)] if lines else []
    try:
        yield notes
    except PlanError as error:
        if not notes:
            raise
        *first, last = error.problems
        raise PlanError([*first, structs.replace(last, hint="\n".join([last.hint, *notes]).strip())]) from None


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
    return "has work that is not committed" if is_owed else None
