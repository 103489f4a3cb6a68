"""Whether work that a reviewer or a check has failed goes back to its authors for another round.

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
class Standing:
    """Where the loop stands. If `authors` is empty it has ended, and one of the last three fields says why."""

    round: ev.Rework
    authors: Sequence[str] = ()  # the units that are now to be revised
    failed: Mapping[str, Attempt] = field(default_factory=dict)
    changed_nothing: bool = False
    is_used_up: bool = False


def calls_for_rework(brief: Brief, history: UnitHistory) -> bool:
    return history.fault is not None and history.fault.kind == ("verify_failed" if brief.is_check else "rejected")


def standing(
    brief: Brief, judge: UnitHistory, authors: Mapping[str, UnitHistory], briefs: str, work: str, *, resend: bool
) -> Standing:
    """`briefs` is the digest of the judge's brief and the authors', and `work` that of the work that it has failed."""
    revisions = [each.row for history in authors.values() for each in history.attempts if each.origin == "revision"]
    since = max(revisions, default=0)  # a person's revision starts the count again
    made: list[tuple[str, Attempt, ev.Rework]] = []
    for unit_id, history in authors.items():
        for attempt in history.live_attempts:
            mark = attempt.started.rework
            is_of_this_loop = mark and (mark.judge, mark.briefs) == (brief.id, briefs) and attempt.row > since
            if mark and is_of_this_loop and _counts(attempt, resend=resend):
                made.append((unit_id, attempt, mark))

    first = ev.Rework(brief.id, 0, briefs, work="")
    last = max((mark for _, _, mark in made), key=lambda mark: mark.round, default=first)
    if failed := {unit_id: attempt for unit_id, attempt, _ in made if attempt.latest_fault}:
        return Standing(last, failed=failed)
    if last.work == work:  # the round is still under way, or it changed nothing
        answered = {unit_id for unit_id, _, mark in made if mark == last}
        left = [unit_id for unit_id in authors if unit_id not in answered]
        return Standing(last, left, changed_nothing=not left)
    if last.round >= brief.keys.rework:
        return Standing(last, is_used_up=True)
    return Standing(ev.Rework(brief.id, last.round + 1, briefs, work), list(authors))


def _counts(attempt: Attempt, *, resend: bool) -> bool:
    """An attempt that got no reply is lifted as a halt would be, and is then as if it had not been made."""
    if attempt.latest_fault is None:
        return attempt.passed
    return attempt.lifted_by == "change" or (attempt.lifted_by == "resend" and not resend)
