"""A valid reply, weighed before any file is touched."""

from collections.abc import Iterable

from haltline.briefs.expand import Unit
from haltline.planner.edits import edited
from haltline.protocol import events as ev
from haltline.protocol import paths
from haltline.protocol.faults import Faulted
from haltline.protocol.reply import confidence
from haltline.protocol.reply.judge import Reply
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents


def weigh(unit: Unit, attempt: Attempt, reply: Reply, contents: Contents) -> ev.Judged:
    """The reply's changes and signs, against the files as the model saw them. Raises Faulted if it cannot apply."""
    if reply.blocked and reply.blocked.strip():
        raise Faulted("blocked", "model", f"the model says: {reply.blocked}")
    seen = attempt.started.seen or {}
    texts = edited(reply.files or [], unit.allowed, lambda p: contents.exact_text(seen[p]) if p in seen else None)
    changes = tuple(
        ev.Change(path, seen.get(path), None if after is None else contents.put_text(after))
        for path, (_, after) in texts.items()
    )
    edits = [(path, before, after) for path, (before, after) in texts.items() if before and after]
    usage = attempt.last.usage if attempt.last else None
    signs = confidence.signs(reply.summary, usage, attempt.started.least_tokens, edits) if attempt.tries else []
    seal = contents.secrets.seal
    return ev.Judged(attempt.number, tuple(confidence.Sign(s.name, s.points, seal(s.detail)) for s in signs), changes)


def require_scope(unit: Unit, changes: Iterable[ev.Change]) -> None:
    """For changes that were worked out under an earlier version of the brief."""
    for change in changes:
        if not paths.covers(unit.allowed, change.path):
            raise Faulted("out_of_scope", "not_allowed", f'"{change.path}" is no longer among the allowed files')


def require_work(unit: Unit, reply: Reply, judged: ev.Judged, *, is_redo: bool) -> None:
    """Raises Faulted for a reply that only a person may let through."""
    keys = unit.brief.keys
    if unit.allowed and not judged.changes and not (keys.allow_no_change or is_redo):
        raise Faulted("no_work", "no_change", "the reply changes no byte of the allowed files")
    score = confidence.score(judged.signs)
    if score < keys.confidence.accept or any(sign.name == "placeholder" for sign in judged.signs):
        worst = max(judged.signs, key=lambda sign: sign.points)
        raise Faulted("low_confidence", worst.name, f"score {score:g}: {worst.detail}")
    if reply.verdict == "reject":
        raise Faulted("rejected", "review", "; ".join(reply.findings or []) or "the reviewer gave no findings")
