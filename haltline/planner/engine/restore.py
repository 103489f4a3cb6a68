from collections.abc import Callable
from pathlib import Path

from haltline.planner.rules.step import ending_after
from haltline.protocol import events as ev
from haltline.protocol.faults import fault
from haltline.protocol.wording import some
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory
from haltline.runs.recorder import Recorder
from haltline.workspace.trees.in_place import remove_saved, rescue_after_crash
from haltline.workspace.trees.tree import VERIFY, as_storage_error, folders_of, remove
from haltline.workspace.write import Writer, listed, rescue_folder


def restore_files(recorder: Recorder, writer: Writer, notice: Callable[[str], None]) -> frozenset[str]:
    """Every open journal is rolled back. The units that are returned halt, since someone edited one of their files."""
    halted = set()
    for unit_id in recorder.state.unfinished():
        history = recorder.state.of(unit_id)
        if not history.journal:
            continue
        left = writer.recover(history.journal)
        if not left:
            recorder.record(unit_id, ev.RolledBack())
            continue
        message = (
            f"after a crash, the rollback was not whole: {listed(left)} matched neither the old nor the new version, "
            f"and was left alone. {writer.rescue_old_versions(left, unit_id)}"
        )
        recorder.record(unit_id, ev.RolledBack())
        if attempt := _being_applied(history):
            failure = fault("bad_edit", "changed_after_crash", message)
            recorder.record(unit_id, ev.Failed(attempt.number, failure))
            recorder.record(unit_id, ending_after(history, attempt))
        if attempt and history.state == "halted":
            halted.add(unit_id)
        else:
            notice(f"{unit_id}: {message}")
    return frozenset(halted)


def clear_up_after_verify(root: Path, notice: Callable[[str], None]) -> None:
    """The caller holds the workspace's lock, so any such folder was left by a crash."""
    for folder in folders_of(root, VERIFY):
        into = rescue_folder("")
        with as_storage_error("save what a crash left"):
            if differing := rescue_after_crash(root, folder, root / into):
                said = f"{some(differing, 3)} changed during or after a verify that a crash cut short"
                notice(f"{said}. What was there before is saved in {into}")
        remove(folder)
    remove_saved(root)


def _being_applied(history: UnitHistory) -> Attempt | None:
    """An undo has a journal too, but belongs to no attempt."""
    if history.decision and history.decision.attempt is not None:
        return history.attempts[history.decision.attempt]
    if history.open_attempt:
        return history.open_attempt
    return history.last_valid if history.fault else None
