"""A unit owes its commit from the moment that it is done, and the commit is made once its judges have passed.

What is owed is on record, with its branch, so any later command can make the commit. `inputs/owed_commits.py` says
which commits are due.
"""

from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from haltline.briefs.expand import Unit
from haltline.planner.engine.landing.mends import Mends
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.judges import Judges
from haltline.planner.inputs.owed_commits import OwedCommit, owed_commits
from haltline.planner.rules.commit_messages import message
from haltline.protocol import events as ev
from haltline.protocol.drafts import is_task
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.redact import visible
from haltline.protocol.wording import some
from haltline.runs.contents import Contents
from haltline.runs.summaries import whole_summary
from haltline.runs.whole_change import whole_change
from haltline.system.git import GitError
from haltline.workspace.git import CommitReport, Edit

_IN_THE_QUEUE = "/commit"  # which no unit's id can be


def settle_terms(engine: Engine, *, squash: bool = False) -> None:
    """A command goes on with the branch and the `--squash` of a run that still owes commits."""
    if engine.floor.commit_terms:
        return
    owed = [each.owed for each in engine.recorder.state.with_work().values() if each.owed]
    engine.floor.may_commit = bool(owed) or engine.workspace.commits
    squash = squash or any(each.squash for each in owed)
    if engine.workspace.commits or squash:
        committer = engine.workspace.committer
        try:
            branches = dict.fromkeys(each.branch for each in owed if each.branch)
            kept = next(filter(committer.has_branch, branches), None)
            engine.floor.commit_terms = ev.Owed(kept or committer.branch(), squash)
        except GitError as error:
            raise Refused(f"nothing can be committed. git says: {error}") from None


def owe(engine: Engine, unit_id: str) -> None:
    """The unit's work is to be committed, if this command commits."""
    terms, history = engine.floor.commit_terms, engine.recorder.state.of(unit_id)
    if terms and (engine.workspace.commits or terms.squash) and history.has_work and history.owed != terms:
        engine.recorder.record(unit_id, terms)


async def commit_what_is_left(engine: Engine, *, squash: bool) -> None:
    """A run first makes the commits that failed before and, with --commit, takes up work that was done without it."""
    settle_terms(engine, squash=squash)
    if engine.floor.commit_terms:
        versions = _versions_to_come(engine)
        for unit_id, history in engine.recorder.state.with_work().items():
            steps = (step.change for step in history.uncommitted if history.standing_work)
            if history.owed or any(_stands(engine, change, versions) for change in steps):
                owe(engine, unit_id)
    if not (engine.floor.commit_terms and engine.floor.commit_terms.squash):  # the run may have more to put in
        await commit_what_is_due(engine)


async def commit_after(engine: Engine, unit: Unit) -> None:
    """Most units that pass make no commit due, and this finds that out without going through the others."""
    terms = engine.floor.commit_terms
    if terms and terms.squash:
        return
    is_judge = unit.brief.is_check or bool(unit.brief.keys.reviews)
    if is_judge or (engine.recorder.state.of(unit.id).owed and not Judges(engine.inputs).awaited_by(unit)):
        await commit_what_is_due(engine)


async def commit_what_is_due(engine: Engine) -> None:
    workspace, joined = engine.workspace, list[tuple[str, str]]()
    if not (engine.floor.may_commit and _due(engine, joined)):
        return
    async with engine.floor.committing, AsyncExitStack() as stack:
        has_hook = False
        with suppress(GitError):  # the commit will meet the same error, and report it
            has_hook = workspace.committer.has_hook()
        if has_hook:  # It may set uncommitted work aside while it runs, which a verify in a copy would see.
            await stack.enter_async_context(engine.merge_queue.in_place(_IN_THE_QUEUE))
        await stack.enter_async_context(workspace.lock.exclusive())
        mended: set[str] = set()
        while commits := _due(engine, joined):
            for commit in commits:
                if not await _try(engine, commit.units, joined, mended, has_hook=has_hook):
                    break  # what is due must be worked out again


def _due(engine: Engine, joined: Sequence[tuple[str, str]]) -> list[OwedCommit]:
    """A command tries each piece of work once, and what comes after a commit that failed must wait for it."""
    state, tried = engine.recorder.state, engine.control.commits_tried
    due, held_up = [], set[str]()
    for commit in owed_commits(engine.inputs, joined):
        outcomes = [tried.get((unit_id, state.of(unit_id).done_row)) for unit_id in commit.units]
        if commit.waits_for or not held_up.isdisjoint(commit.after) or set(outcomes) == {"failed"}:
            held_up.update(commit.units)
        elif None in outcomes:
            due.append(commit)
    return due


async def _try(
    engine: Engine, units: Sequence[str], joined: list[tuple[str, str]], mended: set[str], *, has_hook: bool
) -> bool:
    """The answer is whether all went as planned. `mended` has the units that are on their second try."""
    is_last_try = not mended.isdisjoint(units)
    mends = Mends(engine, units) if has_hook else None
    outcome = await _commit(engine, units, keeps_mends=is_last_try)
    try:
        was_mended = mends is not None and await mends.take()
    except Faulted as error:
        if outcome.commit:  # The commit stands, so the person must hear that the files differ from it.
            engine.control.notes.append(engine.recorder.redacted(str(error), 800))
        outcome.failed = dict.fromkeys(outcome.failed, str(error))
        _report(engine, units, outcome)
        return False
    if outcome.failed and not outcome.commit:
        if not is_last_try and (was_mended or outcome.was_taken_back):
            mended.update(units)
            return False
        # A hook cannot mend a version that is no longer on disk, so this is tried together with the later ones.
        later = {(units[0], each) for each in _later_writers(engine, units)}.difference(joined)
        if has_hook and later and not outcome.is_on_another_branch:
            joined += later
            mended.difference_update(units)
            return False
    _report(engine, units, outcome)
    return not (outcome.failed or was_mended)


def _later_writers(engine: Engine, units: Sequence[str]) -> list[str]:
    state = engine.recorder.state

    def files(unit_ids: Sequence[str]) -> set[str]:
        return {step.change.path for unit_id in unit_ids for step in state.of(unit_id).uncommitted}

    later = (each for each in owed_commits(engine.inputs) if not each.after.isdisjoint(units) and not each.waits_for)
    return [each.units[0] for each in later if each.units[0] not in units and files(each.units) & files(units)]


async def _commit(engine: Engine, units: Sequence[str], *, keeps_mends: bool) -> CommitReport:
    committer, recorder = engine.workspace.committer, engine.recorder
    histories = [recorder.state.of(unit_id) for unit_id in units]
    steps: dict[str, list[ev.Change]] = {}
    for step in sorted((step for each in histories for step in each.uncommitted), key=lambda step: step.row):
        steps.setdefault(step.change.path, []).append(step.change)
    wholes: dict[str, list[ev.Change]] = {}
    for change in (change for each in histories if each.done for change in each.done.changes):
        wholes.setdefault(change.path, []).append(change)
        if change.path not in steps and engine.workspace.files.digest(change.path) == change.after:
            steps[change.path] = []  # It was committed before, but a person may have dropped that commit.
    to_come = _versions_to_come(engine)
    edited = [path for path, of_file in steps.items() if of_file and not _stands(engine, of_file[-1], to_come)]
    standing = [path for path in steps if path not in edited]
    await recorder.durable()
    try:
        edits = {path: _edit(recorder.contents, steps[path], wholes.get(path, [])) for path in standing}
    except Refused as error:  # a version holds a credential that has changed since
        outcome = CommitReport(barred=dict.fromkeys(standing, str(error)))
    else:
        branch = next((each.owed.branch for each in histories if each.owed and each.owed.branch), None)
        outcome = await committer.commit(edits, _message(engine, units), branch, keeps_mends=keeps_mends)
    with suppress(GitError):
        edited = await committer.not_in_head(edited)
    outcome.barred |= dict.fromkeys(edited, "it was edited after the unit was done")
    return outcome


def _report(engine: Engine, units: Sequence[str], outcome: CommitReport) -> None:
    recorder, control = engine.recorder, engine.control
    if outcome.commit and is_task(engine.plan.name):  # That commit is what the person asked for.
        control.notice(f"Committed. To read it: git show {outcome.commit[:12]}")
    by_reason: dict[tuple[str, bool], list[str]] = {}
    for path, why in (outcome.barred | outcome.failed).items():
        by_reason.setdefault((why, path in outcome.failed), []).append(path)
        if path not in control.uncommitted:
            control.uncommitted.append(path)
    for (why, has_failed), paths in by_reason.items():
        note = f"{_are(units)} done, but {_are(paths)} not committed{', and resume tries again' * has_failed}"
        control.notes.append(recorder.redacted(f"{note}: {why}", 800))
    for unit_id in units:
        history = recorder.state.of(unit_id)
        control.commits_tried[unit_id, history.done_row] = "failed" if outcome.failed else "ended"
        own = {step.change.path for step in history.uncommitted}
        # What no try can commit is named by each command with --commit, and one last time by the first without it.
        left_out = [*outcome.failed, *(outcome.barred if outcome.failed or engine.workspace.commits else ())]
        left_out = [path for path in left_out if path in own]
        if outcome.commit or not left_out:
            recorder.record(unit_id, ev.Committed(outcome.commit, tuple(left_out)))
        if left_out and not outcome.failed:
            recorder.record(unit_id, ev.Owed())  # which ties no later run to this branch
    recorder.commit()


def _are(names: Sequence[str]) -> str:
    return f"{some(list(names), 3)} {'is' if len(names) == 1 else 'are'}"


def _versions_to_come(engine: Engine) -> set[tuple[str, str | None]]:
    work = (each for each in engine.recorder.state.with_work().values() if each.standing_work)
    return {(step.change.path, step.change.after) for history in work for step in history.uncommitted}


def _stands(engine: Engine, change: ev.Change, to_come: set[tuple[str, str | None]]) -> bool:
    """The file must be as some unit left it whose commit is still to come."""
    return (change.path, engine.workspace.files.digest(change.path)) in to_come


def _edit(contents: Contents, steps: Sequence[ev.Change], wholes: Sequence[ev.Change]) -> Edit:
    """`steps` are those in the file that are not committed, and `wholes` has each unit's whole change of it."""

    def content(name: str | None) -> bytes | None:
        return None if name is None else contents.verbatim(name)

    last = (steps or wholes)[-1]
    versions = {last.after}
    while more := {step.before for step in steps if step.after in versions} - versions:
        versions |= more
    versions.update(whole.before for whole in wholes if whole.after == last.after)
    new = next(iter(whole_change(steps, contents)), ev.Change(last.path, last.after, last.after))
    modes = (each.mode if each.before is None else each.new_mode for each in (new, *reversed(wholes)))
    mode = next(filter(None, modes), None)
    is_executable = None if mode is None else bool(mode & 0o100)
    earlier = [content(name) for name in versions - {last.after}]
    return Edit(earlier, content(last.after), is_executable, content(new.before))


def _message(engine: Engine, units: Sequence[str]) -> str:
    state, contents = engine.recorder.state, engine.recorder.contents
    summaries = {
        each: whole_summary(state.of(each), contents, since=state.of(each).first_uncommitted) for each in units
    }
    return visible(contents.secrets.seal(message(engine.plan, summaries)))
