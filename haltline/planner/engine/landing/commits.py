"""`--commit`. A unit owes its commit from the moment that it is done, so a later command can make up for a failure."""

from contextlib import suppress

from haltline.briefs.inputs import commit_message
from haltline.briefs.plan import Plan
from haltline.planner.engine.parts import Engine
from haltline.planner.workspace.git import GitError
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.redact import visible
from haltline.runs.recorder import Recorder

_SUBJECT_WIDTH = 72


async def commit_what_is_left(engine: Engine) -> None:
    """At the start of a run: commits that failed before, and with --commit, work that was done without that flag."""
    files = engine.workspace.files
    for unit_id, history in engine.recorder.state.with_work().items():
        if history.state != "done":
            continue
        changes = history.done.changes if history.done else ()
        is_left_out = engine.workspace.commits and changes and not history.is_committed
        if history.owes_commit or (is_left_out and any(files.digest(each.path) == each.after for each in changes)):
            await _commit(engine, unit_id)


async def commit_if_owed(engine: Engine, unit_id: str) -> None:
    if engine.recorder.state.of(unit_id).owes_commit:
        await _commit(engine, unit_id)


async def _commit(engine: Engine, unit_id: str) -> None:
    workspace, recorder, control = engine.workspace, engine.recorder, engine.control
    history = recorder.state.of(unit_id)
    if not (history.done and history.current and history.current.reply):
        return
    summary = recorder.redacted(recorder.contents.sealed_reply(history.current.reply).summary, 2000)
    seen = history.current.started.seen or {}
    before: dict[str, bytes | None] = {}
    edited = []
    for change in history.done.changes:
        now = workspace.files.digest(change.path)
        if now == change.after:
            # After a redo, the change starts before the unit's first commit, and what was last seen starts after it.
            before[change.path] = _content(recorder, seen.get(change.path, change.before))
        elif not _is_owed_by_another(recorder, change.path, now):
            edited.append(change.path)
    await recorder.durable()
    outcome = await workspace.committer.commit(before, _message(engine.plan, recorder, unit_id, summary))
    with suppress(GitError):
        edited = await workspace.committer.not_in_head(edited)
    barred = outcome.barred | dict.fromkeys(edited, "it was edited after the unit was done")

    for path, why in (barred | outcome.failed).items():
        note = f"{unit_id} is done, but {path} is not committed"
        if path in outcome.failed:
            note += ", and resume tries again"
        control.notes.append(recorder.redacted(f"{note}: {why}", 600))
        if path not in control.uncommitted:
            control.uncommitted.append(path)
    if outcome.with_earlier_edits and history.current.origin != "human":
        named = ", ".join(outcome.with_earlier_edits)
        control.notes.append(recorder.redacted(f"The commit of {unit_id} also holds earlier edits to {named}.", 600))
    # What no try can commit is named by each command with --commit, and one last time by the first without it.
    if not outcome.failed and not (barred and workspace.commits):
        recorder.record(unit_id, ev.Committed(outcome.commit))


def _content(recorder: Recorder, name: str | None) -> bytes | None:
    if name is None:
        return None
    try:
        return recorder.contents.verbatim(name)
    except Refused:  # it held a credential that has changed since, which costs at most a needless warning
        return recorder.contents.sealed(name)


def _is_owed_by_another(recorder: Recorder, path: str, now: str | None) -> bool:
    """Whether the file is as a later unit left it, whose own commit will hold it."""
    owed = (each.done for each in recorder.state.with_work().values() if each.done and not each.is_committed)
    return any((change.path, change.after) == (path, now) for done in owed for change in done.changes)


def _message(plan: Plan, recorder: Recorder, unit_id: str, summary: str) -> str:
    if plan.keys.commit_message:
        message = commit_message(plan, unit_id, summary)
        return visible(recorder.contents.secrets.seal(message)).strip() or unit_id
    subject = f"{unit_id}: {summary}"
    if len(subject) <= _SUBJECT_WIDTH:
        return subject
    return f"{subject[: _SUBJECT_WIDTH - 3]}...\n\n{summary}"
