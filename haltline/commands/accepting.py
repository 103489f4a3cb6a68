"""Before `resolve --accept` goes on record, the kept change is tried as it would land, with its strays settled."""

from collections.abc import Sequence

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.files import editable_text
from haltline.planner.rules import strays
from haltline.planner.rules.changes import assess_reply, proposed_changes, require_scope
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.judge import Reply
from haltline.protocol.wording import some
from haltline.runs.attempt import Attempt


def acceptance(engine: Engine, unit: Unit, allow: Sequence[str], drop: Sequence[str]) -> ev.Decided:
    """The decision has only what bears on the change. One that could not land raises Faulted."""
    contents, workspace, history = engine.recorder.contents, engine.workspace, engine.recorder.state.of(unit.id)
    kept = history.last_valid
    assert kept and kept.reply
    reply = contents.verbatim_value(kept.reply, Reply)
    allowed, dropped = strays.settle(unit, history, kept, reply, allow, drop)
    seen = {}
    for path in allowed:
        if path in kept.allowed or path in (kept.started.seen or {}):
            continue
        if _was_edited_meanwhile(engine, kept, path):
            message = f"{path} has changed since the attempt began, and that would be lost. Leave it out with --drop"
            raise Faulted("bad_edit", "changed_meanwhile", message)
        if not kept.started.agent and (text := editable_text(workspace.files, path)) is not None:
            seen[path] = contents.put_text(text)
    decided = ev.Decided("accept", "", attempt=kept.number, allowed=allowed, dropped=dropped, seen=seen or None)

    settled = structs.replace(kept)
    settled.settle_scope(decided)
    unit = strays.with_grants(unit, history, settled)
    settled.judged = assess_reply(unit, settled, reply, contents)
    changes = proposed_changes(history, settled)
    require_scope(unit, changes)
    workspace.writer.check(change for change in changes if workspace.files.digest(change.path) != change.after)
    return decided


def require_all_used(given: Sequence[str], decisions: Sequence[ev.Decided]) -> None:
    """A person who drops a file that is no stray must not find that it has landed."""
    settled = sorted({path for each in decisions for path in (*each.allowed, *each.dropped)})
    for each in given:
        if not any(strays.names(each, path) for path in settled):
            those = f"Those are: {some(settled, 20)}" if settled else "There are none"
            raise Refused(f'"{each}" names none of the files that were changed outside the allowed files. {those}')


def _was_edited_meanwhile(engine: Engine, attempt: Attempt, path: str) -> bool:
    """No digest of a stray was taken when the attempt began, unless it is a context file, so its time has to tell."""
    files = engine.workspace.files
    if not (files.is_direct(path) and files.stamp(path)):
        return False
    edited_at, now = (files.root / path).stat().st_mtime, files.digest(path)
    if attempt.started.agent:  # its change has the file as it was by the end, so a later edit shows by itself
        is_its_own = any((change.path, change.after) == (path, now) for change in attempt.worked)
        return attempt.at < edited_at < attempt.ended and not is_its_own
    context = attempt.started.request.manifest.get("context")
    shown = engine.inputs.showing.stored_context(context) if context else {}
    return shown[path] != now if path in shown else edited_at > attempt.at
