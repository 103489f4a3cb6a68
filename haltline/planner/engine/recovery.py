"""A crash, or a person's hand, calls for some events. Readers apply them in memory only."""

from collections.abc import Callable

from haltline.planner.attempts import subagent_that_made
from haltline.planner.rules.step import ending_after
from haltline.protocol import events as ev
from haltline.runs.index.paged import PagedState
from haltline.runs.state import TRIAL, State
from haltline.workspace.read import Files

RecordEvent = Callable[[str, ev.Event], None]


def close_lost(state: State, record: RecordEvent, *, spare_workers: bool) -> None:
    """An attempt that cannot go on unasked is ended. One with a recorded reply, or with nothing out, stays open.

    So does one whose answer can still be collected: from a batch or, with `spare_workers`, from a worker.
    """
    for batch in list(state.batches.values()):
        if batch.submitted is None:  # it never left this machine
            for unit_id in list(batch.waiting.values()):
                record(unit_id, ev.Returned())
    for unit_id in state.unfinished():
        history = state.of(unit_id)
        attempt = history.open_attempt
        if attempt is None:
            continue
        if attempt.is_deferred or (spare_workers and attempt.is_with_a_worker):
            continue
        subagent, failure = subagent_that_made(attempt), None
        if not (attempt.latest_fault or attempt.reply):
            failure = subagent.loss(attempt)
            if event := ev.Failed(attempt.number, failure) if failure else subagent.closing(attempt):
                record(unit_id, event)
        if unit_id.startswith(TRIAL):
            record(unit_id, ev.Dropped())
        elif failure and failure.kind == "interrupted":  # No fallback can follow, so the rules need no facts for it.
            record(unit_id, ending_after(history, attempt))


def has_open_journal(state: State) -> bool:
    return any(state.of(unit_id).journal for unit_id in state.unfinished())


def hold_what_was_put_back(state: PagedState, files: Files, record: RecordEvent) -> None:
    """A done unit is held if none of its work is left, because a person has put its files back."""
    work = {
        unit_id: history.standing_work
        for unit_id, history in state.with_work().items()
        if history.standing_work and history.standing_work.changes
    }
    oldest_first = list(work)
    last_written = {change.path: change.after for unit_id in oldest_first for change in work[unit_id].changes}
    now = {path: files.digest(path) for path in last_written}
    earlier_versions: dict[str, set[str | None]] = {path: set() for path in last_written}

    def was_put_back(change: ev.Change) -> bool:
        """A later unit that happens to write the old bytes again does not count."""
        found = now[change.path]
        return found in earlier_versions[change.path] and found not in (last_written[change.path], change.after)

    for unit_id in oldest_first:
        history, done = state.of(unit_id), work[unit_id]
        for change in done.changes:
            earlier_versions[change.path].add(change.before)
        is_idle = history.state == "done" and not history.is_under_way and not history.journal
        if is_idle and all(map(was_put_back, done.changes)):
            record(unit_id, ev.Held(done.attempt, "put_back"))
