"""`--commit`. A unit owes its commit from the moment that it is done, so a later command can make up for a failure."""

from haltline.planner.engine.control import Control
from haltline.planner.workspace.git import GitError
from haltline.planner.workspace.parts import Workspace
from haltline.protocol import events as ev
from haltline.runs.recorder import Recorder

_SUBJECT_WIDTH = 72


async def commit_if_owed(workspace: Workspace, recorder: Recorder, control: Control, unit_id: str) -> None:
    history = recorder.state.of(unit_id)
    if not (history.owes_commit and history.done and history.current and history.current.reply):
        return
    summary = recorder.redacted(recorder.contents.sealed_reply(history.current.reply).summary, 2000)
    unedited = [change.path for change in history.done.changes if workspace.files.digest(change.path) == change.after]
    await recorder.durable()
    try:
        commit = await workspace.committer.commit(unedited, _message(unit_id, summary))
    except GitError as error:
        note = f"{unit_id} is done, but git did not commit it; resume tries again. git: {error}"
        control.notes.append(recorder.redacted(note, 600))
    else:
        recorder.record(unit_id, ev.Committed(commit))


def _message(unit_id: str, summary: str) -> str:
    subject = f"{unit_id}: {summary}"
    if len(subject) <= _SUBJECT_WIDTH:
        return subject
    return f"{subject[: _SUBJECT_WIDTH - 3]}...\n\n{summary}"
