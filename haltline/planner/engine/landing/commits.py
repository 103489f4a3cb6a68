"""A unit owes its commit from the moment that it is done, so a later command can make up for a failure."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from haltline.briefs.inputs import commit_message
from haltline.briefs.plan import Plan
from haltline.planner.engine.parts import Engine
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.redact import visible
from haltline.runs.contents import Contents
from haltline.runs.history import UnitHistory
from haltline.runs.recorder import Recorder
from haltline.runs.whole_change import whole_change
from haltline.system.git import GitError
from haltline.workspace.git import CommitReport, Edit

_SUBJECT_WIDTH = 72


async def commit_what_is_left(engine: Engine) -> None:
    """A run first makes the commits that failed before and, with --commit, those of work done without it."""
    done = {unit_id: each for unit_id, each in engine.recorder.state.with_work().items() if each.state == "done"}
    to_come: dict[str, list[ev.Change]] = {}  # by path, the steps of the units that have not had their turn here
    for history in reversed(done.values()):
        for step in history.uncommitted:
            to_come.setdefault(step.path, []).append(step)
    for unit_id, history in done.items():
        for step in history.uncommitted:
            to_come[step.path].pop()
        changes = [*(history.done.changes if history.done else ()), *history.uncommitted]
        is_left_out = engine.workspace.commits and changes and not history.is_committed
        if history.owes_commit or (is_left_out and any(_stands(engine, each) for each in changes)):
            await commit_unit(engine, unit_id, to_come)


async def commit_unit(engine: Engine, unit_id: str, to_come: Mapping[str, Sequence[ev.Change]]) -> None:
    workspace, recorder, control = engine.workspace, engine.recorder, engine.control
    history = recorder.state.of(unit_id)
    if not (history.done and history.current and history.current.reply):
        return
    summary = recorder.redacted(recorder.contents.sealed_reply(history.current.reply).summary, 2000)
    # A file that rework has wholly put back is no part of the unit's change, but an earlier commit may hold it.
    files = {change.path: change for change in (*history.uncommitted, *history.done.changes)}
    edited = [path for path, change in files.items() if not _stands(engine, change)]
    standing = [change for path, change in files.items() if path not in edited]
    await recorder.durable()
    try:
        edits = {each.path: _edit(recorder.contents, history, each, to_come.get(each.path, ())) for each in standing}
    except Refused as error:  # a version holds a credential that has changed since
        outcome = CommitReport(barred={change.path: str(error) for change in standing})
    else:
        outcome = await workspace.committer.commit(edits, _message(engine.plan, recorder, unit_id, summary))
    with suppress(GitError):
        edited = await workspace.committer.not_in_head(edited)
    outcome.barred |= dict.fromkeys(edited, "it was edited after the unit was done")

    for path, why in (outcome.barred | outcome.failed).items():
        note = f"{unit_id} is done, but {path} is not committed"
        if path in outcome.failed:
            note += ", and resume tries again"
        control.notes.append(recorder.redacted(f"{note}: {why}", 600))
        if path not in control.uncommitted:
            control.uncommitted.append(path)
    # What no try can commit is named by each command with --commit, and one last time by the first without it.
    if not outcome.failed and not (outcome.barred and workspace.commits):
        recorder.record(unit_id, ev.Committed(outcome.commit))
    elif outcome.commit:
        recorder.record(unit_id, ev.Committed(outcome.commit, left_out=(*outcome.barred, *outcome.failed)))


def _stands(engine: Engine, change: ev.Change) -> bool:
    """The file must be as the unit left it, or as a later one did whose own commit is still to come."""
    now = engine.workspace.files.digest(change.path)
    if now == change.after:
        return True
    owed = (each.uncommitted for each in engine.recorder.state.with_work().values() if each.state == "done")
    return any((later.path, later.after) == (change.path, now) for steps in owed for later in steps)


def _edit(contents: Contents, history: UnitHistory, change: ev.Change, of_later_units: Sequence[ev.Change]) -> Edit:
    """Units that took turns at a file cannot always be parted, so a commit may take in a later unit's earlier turn."""

    def content(name: str | None) -> bytes | None:
        return None if name is None else contents.verbatim(name)

    own = [step for step in history.uncommitted if step.path == change.path]
    versions = {change.after}
    while more := {step.before for step in (*own, *of_later_units) if step.after in versions} - versions:
        versions |= more
    new = next(iter(whole_change(own, contents)), ev.Change(change.path, change.after, change.after))
    mode = change.mode if change.before is None else change.new_mode or new.new_mode
    is_executable = None if mode is None else bool(mode & 0o100)
    earlier = [content(name) for name in {change.before, *versions} - {change.after}]
    return Edit(earlier, content(change.after), is_executable, content(new.before))


def _message(plan: Plan, recorder: Recorder, unit_id: str, summary: str) -> str:
    if plan.keys.commit_message:
        message = commit_message(plan, unit_id, summary)
        return visible(recorder.contents.secrets.seal(message)).strip() or unit_id
    subject = f"{unit_id}: {summary}"
    if len(subject) <= _SUBJECT_WIDTH:
        return subject
    return f"{subject[: _SUBJECT_WIDTH - 3]}...\n\n{summary}"
