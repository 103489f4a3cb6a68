"""What a crash, or a person's hand, has made of the record. Readers apply these events in memory only."""

from collections.abc import Callable, Iterator

from haltline.planner.files import Files
from haltline.planner.workspace import Workspace
from haltline.protocol import events as ev
from haltline.protocol.faults import Fault, fault
from haltline.runs.attempt import Attempt
from haltline.runs.state import TRIAL, State, UnitState

Record = Callable[[str, ev.Event], None]


def restore_files(state: State, workspace: Workspace, record: Record) -> set[str]:
    """Roll back every open journal. Returns the units that halt, because someone has edited one of their files."""
    halted = set()
    for name, unit in state.units.items():
        if unit.journal:
            foreign = workspace.roll_back(unit.journal)
            record(name, ev.RolledBack())
            number = unit.decision.attempt if unit.decision else None
            attempt = unit.attempts[number] if number is not None else unit.open or (unit.fault and unit.kept)
            if foreign and attempt:
                message = f"after a crash, {foreign[0]} matches neither its old nor its new version, and was left alone"
                failure = fault("bad_edit", "changed_after_crash", message)
                record(name, ev.Failed(attempt.number, failure))
                record(name, ev.Halted(attempt.number, failure))
                halted.add(name)
    return halted


def close_lost(state: State, record: Record, *, collectable: bool = False) -> None:
    """End each attempt that cannot go on unasked. One with a recorded reply, or with nothing out, stays open.

    So does one that a worker has, if it is still `collectable`.
    """
    for name, unit in state.units.items():
        attempt = unit.open
        if attempt is None or (collectable and attempt.request_is_out and attempt.tries[-1].sent.remote):
            continue
        if not attempt.verdict and not attempt.reply and (failure := _loss(attempt)):
            record(name, ev.Failed(attempt.number, failure))
            if failure.kind == "interrupted" and not name.startswith(TRIAL):
                stays = attempt.started.approval and unit.state != "pending"
                record(name, ev.Dropped() if stays else ev.Halted(attempt.number, failure))
        if name.startswith(TRIAL):
            record(name, ev.Dropped())


def hold_what_was_put_back(state: State, files: Files, record: Record) -> None:
    for name in list(_put_back(state, files)):
        done = state.units[name].done
        assert done
        record(name, ev.Held(done.attempt, "put_back"))


def looks_altered(unit: UnitState, files: Files) -> bool:
    return unit.done is not None and any(files.digest(change.path) != change.after for change in unit.done.changes)


def _loss(attempt: Attempt) -> Fault | None:
    if attempt.request_is_out:
        return fault(
            "interrupted", "request_out", "haltline ended while a request was out, and it may have been billed"
        )
    if attempt.call_is_out:
        message = f"haltline ended during a call of {attempt.calls[-1].tool}, which may have taken effect"
        return fault("interrupted", "call_out", message)
    if attempt.paused:
        return None
    if (last := attempt.last) and last.fault:
        if last.fault.kind != "transport_error":
            return last.fault
        if last.billed:
            return fault("interrupted", "request_out", "haltline ended after a failed try that may have been billed")
    elif any(call.escalated for call in attempt.outcomes().values()):
        return fault("interrupted", "call_out", "haltline ended after a call that failed, and may have taken effect")
    return None


def _put_back(state: State, files: Files) -> Iterator[str]:
    """Done units none of whose work is left, because each file is as it was before them, and not by a later unit."""
    done = [
        (name, unit) for name, unit in state.units.items() if unit.done and unit.done.changes and not unit.withdrawn
    ]
    done.sort(key=lambda pair: pair[1].done_at)
    latest = {change.path: change.after for _, unit in done if unit.done for change in unit.done.changes}
    now = {path: files.digest(path) for path in latest}
    earlier: dict[str, set[str | None]] = {}
    for name, unit in done:
        changes = unit.done.changes if unit.done else ()
        for change in changes:
            earlier.setdefault(change.path, set()).add(change.before)
        gone = all(now[c.path] in earlier[c.path] and now[c.path] not in (latest[c.path], c.after) for c in changes)
        if gone and unit.state == "done" and not (unit.open or unit.journal or unit.decision):
            yield name
