"""Work that a reviewer or a check has failed goes back to its authors, for a bounded number of rounds.

Nothing counts the rounds but the record itself: each attempt of a round says whose verdict it answers, and which work
that verdict was about. So the count survives a crash and a `resume` without any state of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from haltline.briefs.plan import Brief
from haltline.protocol import events as ev
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory


@dataclass(frozen=True)
class Loop:
    """A loop with no `authors` has ended, and one of the last three fields says why."""

    round: ev.Rework
    authors: Sequence[str] = ()  # the units that are now to be revised
    has_begun: bool = False  # Some attempt of this round is on record.
    failed: Mapping[str, Attempt] = field(default_factory=dict)  # also those that got no reply, and may go again
    changed_nothing: bool = False
    is_used_up: bool = False


def calls_for_rework(brief: Brief, history: UnitHistory) -> bool:
    return history.fault is not None and history.fault.kind == ("verify_failed" if brief.is_check else "rejected")


def loop_of(
    brief: Brief, authors: Mapping[str, UnitHistory], briefs: str, work: str, *, is_current: bool, resend: bool
) -> Loop | None:
    """`briefs` is the digest of the judge's brief and the authors', and `work` that of the work that it has failed.

    Unless that work `is_current`, only a round that has begun goes on, and otherwise the judge must look again.
    """
    made = _attempts_of_loop(brief, authors, briefs)
    last = max((mark for _, _, mark in made), key=lambda mark: mark.round, default=ev.Rework(brief.id, 0, briefs, ""))
    latest = {unit_id: attempt for unit_id, attempt, mark in made if mark == last}
    failed = {unit_id: attempt for unit_id, attempt in latest.items() if attempt.latest_fault}
    if any(_ends_the_loop(attempt, resend=resend) for attempt in failed.values()):
        return Loop(last, failed=failed)
    left = [unit_id for unit_id in authors if unit_id not in latest or not latest[unit_id].passed]
    if last.work == work and left:
        return Loop(last, left, has_begun=True, failed=failed)
    if not is_current:
        return None
    if last.work == work:
        return Loop(last, changed_nothing=True)
    if last.round >= brief.keys.rework:
        return Loop(last, is_used_up=True)
    return Loop(ev.Rework(brief.id, last.round + 1, briefs, work), list(authors))


def _attempts_of_loop(
    brief: Brief, authors: Mapping[str, UnitHistory], briefs: str
) -> list[tuple[str, Attempt, ev.Rework]]:
    """The count starts again after a person's revision, an edit of the briefs, or an edit of the author's item."""
    revisions = [each.row for history in authors.values() for each in history.attempts if each.origin == "revision"]
    since, made = max(revisions, default=0), []
    for unit_id, history in authors.items():
        row = history.current.basis.get("row") if history.current else None
        for attempt in history.live_attempts:
            mark = attempt.started.rework
            is_of_this_loop = mark and (mark.judge, mark.briefs) == (brief.id, briefs) and attempt.row > since
            if mark and is_of_this_loop and attempt.basis.get("row", row) == row:
                made.append((unit_id, attempt, mark))
    return made


def _ends_the_loop(failed: Attempt, *, resend: bool) -> bool:
    """An attempt that got no reply is lifted as a halt would be, and is then as if it had not been made."""
    return failed.lifted_by == "change" or (failed.lifted_by == "resend" and not resend)
