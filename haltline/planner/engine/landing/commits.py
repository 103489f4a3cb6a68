"""A unit owes its commit from the moment that it is done, so a later command can make up for a failure."""

from contextlib import suppress

from haltline.briefs.inputs import commit_message
from haltline.briefs.plan import Plan
from haltline.planner.engine.parts import Engine
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.redact import visible
from haltline.runs.contents import Contents
from haltline.runs.recorder import Recorder
from haltline.runs.whole_change import whole_change
from haltline.system.git import GitError
from haltline.workspace.git import CommitReport, Edit

_SUBJECT_WIDTH = 72


async def commit_what_is_left(engine: Engine) -> None:
    """A run first makes the commits that failed before and, with --commit, those of work done without it."""
    for unit_id, history in engine.recorder.state.with_work().items():
        if history.state != "done":
            continue
        changes = [*(history.done.changes if history.done else ()), *history.uncommitted]
        is_left_out = engine.workspace.commits and changes and not history.is_committed
        if history.owes_commit or (is_left_out and any(_stands(engine, each) for each in changes)):
            await commit_unit(engine, unit_id)


async def commit_unit(engine: Engine, unit_id: str) -> None:
    workspace, recorder, control = engine.workspace, engine.recorder, engine.control
    history = recorder.state.of(unit_id)
    if not (history.done and history.current and history.current.reply):
        return
    summary = recorder.redacted(recorder.contents.sealed_reply(history.current.reply).summary, 2000)
    whole, edited = {change.path: change for change in history.done.changes}, []
    await recorder.durable()
    try:
        # A file that rework has wholly put back is no part of the unit's change, but an earlier commit may hold it.
        new = {change.path: change for change in whole_change(history.uncommitted, recorder.contents)}
        edited = [path for path, change in (new | whole).items() if not _stands(engine, change)]
        edits = {
            path: _edit(recorder.contents, change, new.get(path))
            for path, change in (new | whole).items()
            if path not in edited
        }
    except Refused as error:  # a version holds a credential that has changed since
        outcome = CommitReport(barred=dict.fromkeys(whole.keys() - edited, str(error)))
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


def _stands(engine: Engine, change: ev.Change) -> bool:
    """The file must be as the unit left it, or as a later one did whose own commit is still to come."""
    now = engine.workspace.files.digest(change.path)
    if now == change.after:
        return True
    owed = (each.uncommitted for each in engine.recorder.state.with_work().values() if each.state == "done")
    return any((later.path, later.after) == (change.path, now) for steps in owed for later in steps)


def _edit(contents: Contents, change: ev.Change, uncommitted: ev.Change | None) -> Edit:
    def content(name: str | None) -> bytes | None:
        return None if name is None else contents.verbatim(name)

    mode = change.mode if change.before is None else change.new_mode
    if mode is None and uncommitted:
        mode = uncommitted.new_mode
    committed = uncommitted.before if uncommitted else change.after
    is_executable = None if mode is None else bool(mode & 0o100)
    return Edit(content(change.before), content(change.after), is_executable, content(committed))


def _message(plan: Plan, recorder: Recorder, unit_id: str, summary: str) -> str:
    if plan.keys.commit_message:
        message = commit_message(plan, unit_id, summary)
        return visible(recorder.contents.secrets.seal(message)).strip() or unit_id
    subject = f"{unit_id}: {summary}"
    if len(subject) <= _SUBJECT_WIDTH:
        return subject
    return f"{subject[: _SUBJECT_WIDTH - 3]}...\n\n{summary}"
