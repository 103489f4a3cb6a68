"""A mistake in a brief would fail on every row, so its rows go one at a time until a canary has passed.

A row that has halted before may simply be a hard one. Its next halt would say nothing about the brief, so it is passed
over while another row can be had.
"""

from haltline.planner.rules.step import Facts
from haltline.protocol.events import Origin
from haltline.runs.history import UnitHistory

UNAIDED: tuple[Origin, ...] = ("plan", "rework")  # Rework only follows an attempt that has passed.


def has_passed(history: UnitHistory) -> bool:
    """A canary must show that the brief works by an ordinary attempt."""
    if history.state != "done" and history.hold != "approval":
        return False
    attempt = history.current
    if attempt is None or attempt.origin not in UNAIDED:
        return False
    was_overruled = attempt.first_fault and history.done and history.done.via == "human"
    return not was_overruled


def has_halted_before(history: UnitHistory) -> bool:
    """A row that could not be sent has not tried the brief."""
    return any(ticket.fault.kind != "bad_input" for ticket in history.tickets)


def holds_the_rest(history: UnitHistory, facts: Facts) -> bool:
    """A halted row stands as a canary only if it was sent as one, on today's brief, and had not halted before."""
    if not (history.fault and history.current) or history.fault.kind == "bad_input":
        return False
    planned = [each for each in history.live_attempts if each.origin in ("plan", "cross_check")]
    if planned and planned[-1].started.past_canary:
        return False
    # A reviewer that rejects, round after round, is still on its first row.
    halts = [each.first_fault for each in planned if each.halted]
    is_first_halt = sum(1 for each in halts if each and each.kind not in ("bad_input", "rejected")) <= 1
    return (is_first_halt or facts.request.model is None) and facts.today.is_same_question(history.current)
