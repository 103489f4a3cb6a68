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

UNASKED = 10  # done units that may be sent again with no confirmation


@dataclass(frozen=True)
class Loop:
    """A loop with no `authors` has ended, and one of the last four fields says why, or has `suspects`."""

    round: ev.Rework
    authors: Sequence[str] = ()  # the units that are now to be revised
    has_begun: bool = False  # Some attempt of this round is on record.
    suspects: Sequence[str] = ()  # It is yet to be found out which of these made the check fail.
    blame: ev.Blamed | None = None  # what was found out
    failed: Mapping[str, Attempt] = field(default_factory=dict)  # also those that got no reply, and may go again
    changed_nothing: bool = False
    is_used_up: bool = False

    @property
    def needs_consent(self) -> bool:
        """Many units are to be paid for again, though nothing says that they are at fault."""
        is_blind = self.blame is not None and not self.blame.guilty
        return is_blind and not self.has_begun and len(self.authors) > UNASKED


def calls_for_rework(brief: Brief, history: UnitHistory) -> bool:
    return history.fault is not None and history.fault.kind == ("verify_failed" if brief.is_check else "rejected")


def loop_of(
    brief: Brief,
    judge: UnitHistory,
    authors: Mapping[str, UnitHistory],
    briefs: str,
    work: str,
    *,
    is_current: bool,
    resend: bool,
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
    has_begun = last.work == work
    blame = _blame_for(judge, briefs, work, has_begun=has_begun)
    if blame and blame.is_nobodys:
        return Loop(last, blame=blame)
    blamed = [each.unit for each in blame.guilty if each.unit in authors] if blame and blame.guilty else list(authors)
    due = [unit_id for unit_id in blamed if not (has_begun and unit_id in latest and latest[unit_id].passed)]
    must_search = brief.is_check and len(authors) > 1 and blame is None
    if has_begun and due and not must_search:
        return Loop(last, due, has_begun=True, blame=blame, failed=failed)
    if not is_current:
        return None
    if has_begun and not due:
        return Loop(last, blame=blame, changed_nothing=True)
    if not has_begun and last.round >= brief.keys.rework:
        return Loop(last, is_used_up=True)
    mark = last if has_begun else ev.Rework(brief.id, last.round + 1, briefs, work)
    return Loop(mark, suspects=list(authors)) if must_search else Loop(mark, due, blame=blame)


def _blame_for(judge: UnitHistory, briefs: str, work: str, *, has_begun: bool) -> ev.Blamed | None:
    """A round keeps the authors that it began with. Until then, a new failure of the check may have a new cause."""
    blame = judge.blame
    if blame is None or (blame.briefs, blame.work) != (briefs, work):
        return None
    is_of_this_failure = judge.current is not None and blame.attempt == judge.current.number
    return blame if is_of_this_failure or (has_begun and not blame.is_nobodys) else None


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
