"""What a crash, or a person's hand, has made of the record. Readers apply these events in memory only."""

from collections.abc import Callable

from haltline.protocol import events as ev
from haltline.protocol.faults import Fault, fault
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory
from haltline.runs.index.paged import PagedState
from haltline.runs.state import TRIAL, State
from haltline.workspace.read import Files

RecordEvent = Callable[[str, ev.Event], None]

_REQUEST_OUT = fault(
    "interrupted", "request_out", "haltline ended while a request was out, and it may have been billed"
)
_FAILED_TRY = fault("interrupted", "request_out", "haltline ended after a failed try that may have been billed")


def close_lost(state: State, record: RecordEvent, *, spare_workers: bool) -> None:
    """End each attempt that cannot go on unasked. One with a recorded reply, or with nothing out, stays open.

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
        if attempt.can_be_collected and (spare_workers or not attempt.is_with_a_worker):
            continue
        failure = _loss(attempt)
        if failure:
            record(unit_id, ev.Failed(attempt.number, failure))
        elif attempt.started.agent and not (attempt.paused or attempt.reply or attempt.latest_fault):
            record(unit_id, ev.Suspended())  # its process is gone, and so are the calls that were under way
        if unit_id.startswith(TRIAL):
            record(unit_id, ev.Dropped())
        elif failure and failure.kind == "interrupted":
            # A lost experiment, revision or round of rework leaves the unit as it was.
            stays_as_it_was = (attempt.started.approval or attempt.started.rework) and history.state != "pending"
            record(unit_id, ev.Dropped() if stays_as_it_was else ev.Halted(attempt.number, failure))


def has_open_journal(state: State) -> bool:
    return any(state.of(unit_id).journal for unit_id in state.unfinished())


def hold_what_was_put_back(state: PagedState, files: Files, record: RecordEvent) -> None:
    """Hold each done unit none of whose work is left, because a person has put its files back as they were."""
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


def looks_altered(history: UnitHistory, files: Files) -> bool:
    changes = history.done.changes if history.done else ()
    return any(files.digest(change.path) != change.after for change in changes)


def _loss(attempt: Attempt) -> Fault | None:
    """The fault with which an open attempt must end, now that its process is gone."""
    if attempt.latest_fault or attempt.reply:
        return None
    if attempt.started.agent:
        return _loss_of_agent(attempt)
    if attempt.request_is_out:
        return _REQUEST_OUT
    if attempt.call_is_out:
        message = f"haltline ended during a call of {attempt.calls[-1].tool}, which may have taken effect"
        return fault("interrupted", "call_out", message)
    if attempt.paused:
        return None
    last = attempt.last_received
    if last and last.fault:
        if last.fault.kind != "transport_error":
            return last.fault
        if last.billed:
            return _FAILED_TRY
    elif any(call.escalated for call in attempt.call_results().values()):
        return fault("interrupted", "call_out", "haltline ended after a call that failed, and may have taken effect")
    return None


def _loss_of_agent(attempt: Attempt) -> Fault | None:
    """With none, a new process goes on from the change that is on record."""
    if attempt.paused and not attempt.request_is_out:
        return None
    last = attempt.last_received
    # This comes before a request that was out, or a resend would lift a halt that needs a change.
    if last and last.fault and last.fault.kind != "transport_error":
        return last.fault
    if attempt.request_is_out:
        return _REQUEST_OUT
    if any(answer.fault and answer.billed for answer in attempt.last_answers):
        return _FAILED_TRY
    for command in attempt.commands_under_way:
        if not command.enclosed:
            message = f"haltline ended during the agent's call of {command.tool}, which may have taken effect"
            return fault("interrupted", "call_out", f"{message} outside its copy")
    return None
