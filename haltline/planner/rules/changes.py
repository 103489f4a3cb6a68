from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from haltline.briefs.expand import Unit
from haltline.planner.rules.edits import edited
from haltline.planner.rules.strays import path_of
from haltline.protocol import events as ev
from haltline.protocol import globs, paths
from haltline.protocol.faults import Faulted
from haltline.protocol.reply import confidence
from haltline.protocol.reply.judge import FileEdit, Reply
from haltline.protocol.secrets import Secrets
from haltline.protocol.wording import many, some
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory

_Texts = Mapping[str, tuple[str | None, str | None]]  # each file's text before and after


class TextStore(Protocol):
    secrets: Secrets

    def put_text(self, text: str) -> str: ...

    def verbatim_text(self, name: str) -> str: ...


def assess_reply(unit: Unit, attempt: Attempt, reply: Reply, store: TextStore) -> ev.Judged:
    """The reply is held against the files as the model saw them, and none is touched. A misfit raises Faulted."""
    if reply.blocked and reply.blocked.strip():
        raise Faulted("blocked", "model", f"the model says: {reply.blocked}")
    if links := [path for path in attempt.links if path not in attempt.dropped]:
        raise Faulted("out_of_scope", "link", f"the agent made, changed or removed {links[0]}, a link or special file")
    worked = tuple(change for change in attempt.worked if change.path not in attempt.dropped)
    entries = [entry for entry in reply.files or () if path_of(entry) not in attempt.dropped]
    for path in (*(change.path for change in worked), *map(path_of, entries)):
        if globs.covers(unit.allowed, path) and not unit.may_write(path):
            message = f'"{path}" is part of the plan, which a folder or a glob in allowed_files never covers'
            if globs.protects(unit.protected, path):
                message = f'"{path}" is among the protected files'
            raise Faulted("out_of_scope", "not_allowed", message)
    if attempt.started.agent:
        changes, texts = worked, _texts_of_agent(unit, attempt, worked, store)
    else:
        changes, texts = _edits_of_reply(unit, attempt, entries, store)
    if not attempt.requests:  # no model made this reply, so there is nothing to score
        return ev.Judged(attempt.number, (), changes)
    edits = [(path, before, after) for path, (before, after) in texts.items() if before and after]
    for path, before, after in edits:
        if mask := store.secrets.new_mask(before, after):
            raise Faulted("bad_edit", "masked", f"the change would write {mask} into {path}, in place of that secret")
    usage = attempt.last_received.usage if attempt.last_received else None
    signs = confidence.signs(reply.summary, usage, attempt.started.least_tokens, edits)
    sealed = tuple(confidence.Sign(sign.name, sign.points, store.secrets.seal(sign.detail)) for sign in signs)
    return ev.Judged(attempt.number, sealed, changes)


def _edits_of_reply(
    unit: Unit, attempt: Attempt, entries: Sequence[FileEdit], store: TextStore
) -> tuple[tuple[ev.Change, ...], _Texts]:
    seen = attempt.started.seen or {}

    def text_as_seen(path: str) -> str | None:
        return store.verbatim_text(seen[path]) if path in seen else None

    texts = edited(entries, unit.may_write, text_as_seen)
    changes = tuple(
        ev.Change(path, seen.get(path), None if after is None else store.put_text(after))
        for path, (_, after) in texts.items()
    )
    return changes, texts


def _texts_of_agent(unit: Unit, attempt: Attempt, worked: Sequence[ev.Change], store: TextStore) -> _Texts:
    strays = [change.path for change in worked if not _is_allowed(unit, change)]
    if strays:
        others = f" and {many(len(strays) - 1, 'other file')}" if len(strays) > 1 else ""
        message = f'the agent changed "{strays[0]}"{others}, outside the allowed files'
        raise Faulted("out_of_scope", "not_allowed", message)
    seen = attempt.started.seen or {}
    return {
        change.path: (store.verbatim_text(seen[change.path]), store.verbatim_text(change.after))
        for change in worked
        if change.path in seen and change.after
    }


def to_go_on_from(
    unit: Unit, worked: Iterable[ev.Change], digest_now: Callable[[str], str | None], *, keeps_strays: bool = False
) -> tuple[tuple[ev.Change, ...], list[str]]:
    """A coding agent's next run starts with a part of its earlier change. The list names the paths left out."""
    kept, set_aside = [], []
    for change in worked:
        if paths.objection(change.path) or not (keeps_strays or unit.may_write(change.path)):
            set_aside.append(change.path)
        elif (now := digest_now(change.path)) == change.before:
            kept.append(change)
        elif now != change.after:  # otherwise it has landed
            set_aside.append(change.path)
    return tuple(kept), set_aside


def _is_allowed(unit: Unit, change: ev.Change) -> bool:
    return unit.may_write(change.path) and not paths.objection(change.path)


def proposed_changes(history: UnitHistory, attempt: Attempt) -> tuple[ev.Change, ...]:
    """After an undo, accepting an attempt writes the unit's whole change as `verify` had left it."""
    if history.done and history.done.attempt == attempt.number:
        changes = history.done.changes if history.withdrawn else ()
        return tuple(change for change in changes if change.path not in attempt.dropped)
    return attempt.judged.changes if attempt.judged else ()


def require_scope(unit: Unit, changes: Iterable[ev.Change]) -> None:
    """The changes may have been worked out under an earlier version of the brief."""
    for change in changes:
        if not unit.may_write(change.path):
            raise Faulted("out_of_scope", "not_allowed", f'"{change.path}" is no longer among the allowed files')


def require_nothing_ignored(attempt: Attempt) -> None:
    """Such a file would pass `verify` here, and be missing from every commit and every other checkout."""
    if ignored := [path for path in attempt.ignored if path not in (*attempt.allowed, *attempt.dropped)]:
        message = f"the agent wrote {some(ignored, 3)}, which git ignores"
        raise Faulted("out_of_scope", "ignored", message)


def require_work(unit: Unit, reply: Reply, judged: ev.Judged, *, is_redo: bool) -> None:
    """Only a person may let through a reply that fails here."""
    keys = unit.brief.keys
    if unit.allowed and not judged.changes and not (keys.allow_no_change or is_redo):
        raise Faulted("no_work", "no_change", "the reply changes no byte of the allowed files")
    score = confidence.score(judged.signs)
    if score < keys.confidence.accept or any(sign.name == "placeholder" for sign in judged.signs):
        worst = max(judged.signs, key=lambda sign: sign.points)
        raise Faulted("low_confidence", worst.name, f"score {score:g}: {worst.detail}")
    if reply.verdict == "reject":
        raise Faulted("rejected", "review", "; ".join(reply.findings or []) or "the reviewer gave no findings")
