"""Changes reach the files: journal, write, verify; and put everything back unless it passes."""

import time
from collections.abc import Sequence

from haltline.briefs.expand import Unit
from haltline.planner import assess
from haltline.planner.assign import Situation
from haltline.planner.rules import Apply
from haltline.planner.run import Run
from haltline.planner.verify import verify
from haltline.protocol import events as ev
from haltline.protocol.digest import digest
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.judge import Reply
from haltline.protocol.results import Event
from haltline.runs import diffs
from haltline.runs.attempt import Attempt


def proposed(run: Run, unit: str, attempt: Attempt) -> tuple[ev.Change, ...]:
    """What accepting this attempt would write: after an undo, the unit's whole change as `verify` had left it."""
    state = run.board.state.of(unit)
    if state.withdrawn and state.done and state.done.attempt == attempt.number:
        return state.done.changes
    return attempt.judged.changes if attempt.judged else ()


async def land(run: Run, now: Situation, step: Apply, reply: Reply) -> tuple[ev.Change, ...]:
    """Returns the unit's whole change, with its journal still open. Raises Faulted once the files are back."""
    unit, files, state = now.unit, run.board.files, run.board.state.of(now.unit.id)
    wanted = [
        ev.Change(c.path, c.before, c.after, files.mode(c.path) or c.mode) for c in proposed(run, unit.id, step.attempt)
    ]
    there = [change for change in wanted if step.decision and files.digest(change.path) == change.after]
    changes: Sequence[ev.Change] = [change for change in wanted if change not in there]
    assess.require_scope(unit, changes)
    run.workspace.check(changes)
    journal = run.workspace.journal(changes)
    tampered: list[ev.Change] = []
    try:
        if changes:
            run.record(unit.id, journal)
            await run.record.durable()
            run.workspace.write(changes)
        if unit.brief.keys.verify and (not step.decision or step.decision.verify):
            await _verify(run, unit, step.attempt, reply, changes, tampered)
        left = diffs.combined(changes, tampered)
        if changes and not left and not step.decision and not unit.brief.keys.allow_no_change:
            raise Faulted("no_work", "undone_by_verify", "verify put every file back as it was")
    except BaseException as error:
        kept = _put_back(run, unit.id, journal, tampered)
        if kept and isinstance(error, Faulted):
            raise Faulted(error.fault.kind, error.fault.cause, f"{error}. {kept}") from None
        if kept:
            run.notice(f"{unit.id}: {kept}")
        raise
    finally:
        run.board.files_changed()
    earlier = _by_hand(run, now, step.attempt) if step.attempt.origin == "human" else there
    if state.done and not state.withdrawn and state.attempts[state.done.attempt].origin != "human":  # never undone
        earlier = list(diffs.combined(state.done.changes, earlier))
    return diffs.combined(earlier, left)


async def _verify(
    run: Run, unit: Unit, attempt: Attempt, reply: Reply, changes: Sequence[ev.Change], tampered: list[ev.Change]
) -> None:
    """However it ends, `tampered` gets what changed in the allowed files while it ran."""
    contents, files = run.board.contents, run.board.files
    written = [change.path for change in changes]
    before, began = _snapshot(run, unit, written), time.time() - 0.05
    modes = {path: files.mode(path) for path in before}
    run.emit(Event("verifying", unit.id))
    await run.record.durable()
    try:
        code, output = await verify(unit, reply.result, files.root, run.child_environ)
    finally:
        after = _snapshot(run, unit, [*written, *before])
        for path in sorted(before.keys() | after.keys()):
            old, new = before.get(path), after.get(path)
            if old != new and (path in before or (files.root / path).stat().st_ctime >= began):
                old_name, new_name = (None if data is None else contents.put(data) for data in (old, new))
                tampered.append(ev.Change(path, old_name, new_name, modes.get(path)))
    run.record(
        unit.id, ev.Verified(attempt.number, run.clean(unit.command or "", 2000), code, contents.put_text(output))
    )
    if code is None:
        assert unit.brief.keys.verify
        raise Faulted("verify_failed", "timeout", f"verify did not end within {unit.brief.keys.verify.timeout:g} s")
    if code:
        raise Faulted("verify_failed", "exit_code", f"verify exited with {code}")


def _snapshot(run: Run, unit: Unit, also: Sequence[str]) -> dict[str, bytes | None]:
    files, found = run.board.files, {}
    listed = (path for entry in unit.allowed for path in (files.below(entry) if entry.endswith("/") else [entry]))
    for path in {*listed, *also}:
        try:
            found[path] = files.read(path, None) if files.is_direct(path) else None
        except Faulted:
            found[path] = None
    return found


def _put_back(run: Run, unit: str, journal: ev.Journalled, tampered: Sequence[ev.Change]) -> str:
    """Who changed a file while `verify` ran cannot be known, so a copy is kept. Returns words that say where."""
    said = ""
    if tampered:
        journal = ev.Journalled(diffs.combined(journal.changes, tampered), journal.folders)
        if any(change.after for change in tampered):
            folder = run.workspace.rescue(tampered, f"{unit} {time.time()}")
            said = f"Files that changed while verify ran were put back too, and copies are in {folder}"
        run.record(unit, journal)
        run.record.commit()
    if journal.changes or tampered:
        run.workspace.roll_back(journal)
        run.record(unit, ev.RolledBack())
    return said


def _by_hand(run: Run, now: Situation, attempt: Attempt) -> list[ev.Change]:
    """What a person changed since a model last saw the files, for reviewers to read."""
    unit, contents = run.board.state.of(now.unit.id), run.board.contents
    if not any(each.tries for each in unit.attempts[unit.floor :]):
        return []
    seen, texts = attempt.started.seen or {}, now.own.texts
    changed = [
        p for p in sorted(seen.keys() | texts.keys()) if p not in texts or seen.get(p) != digest(texts[p].encode())
    ]
    return [
        ev.Change(path, seen.get(path), contents.put_text(texts[path]) if path in texts else None) for path in changed
    ]
