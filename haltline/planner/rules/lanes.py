"""The schedule keeps a lane for each brief, with the jobs that are queued and the units that wait."""

from collections import deque
from dataclasses import dataclass, field

from msgspec import Struct

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.rules.claims import Claim
from haltline.planner.rules.step import ApprovedAttempt, Mode
from haltline.protocol.ids import ModelId

_RANKS_PER_BRIEF = 2**21  # more than the limit on units


class Job(Struct, eq=False, gc=False):  # there may be a million, which the garbage collector need not go through
    unit: Unit
    rank: int  # its place in the plan's order
    claims: frozenset[Claim]
    lane: "Lane"
    mode: Mode
    approved: ApprovedAttempt | None = None
    is_new_work: bool = True  # otherwise it has work or a halt from before, and is looked at whatever else is halted
    ignores_halts: bool = False  # it may even send while a halt is open
    attempts_before: int = 0
    halted_on: str | None = None  # the kind and cause of the halt that it has from before
    was_under_way: bool = False  # An earlier command began its attempt.
    is_answered: bool = False  # Its deferred request has an answer.
    is_put_off: bool = False  # It has had no turn, since what it needs was reopened.

    @property
    def is_rework(self) -> bool:
        return self.approved is not None and self.approved.rework is not None


class Waiter(Struct, gc=False):
    """A unit of a later stage waits until its own earlier units have settled."""

    unit: Unit
    rank: int
    waits_for: int
    is_expected: bool  # it is counted in the total


@dataclass(eq=False)
class Lane:
    index: int
    brief: Brief
    provider: str
    waits_for: set[str]  # briefs that must settle, and an earlier stage that must only open
    later_stages: list["Lane"] = field(default_factory=list)
    unsettled_ids: set[str] = field(default_factory=set)  # kept only if there are later stages
    waiters: dict[str, Waiter] = field(default_factory=dict)  # by the id of each unit that they wait for
    places_kept: dict[int, frozenset[Claim]] = field(default_factory=dict)  # by rank, until the unit is placed
    old_work: deque[Job] = field(default_factory=deque)
    new_work: deque[Job] = field(default_factory=deque)
    unsettled: int = 0
    expected: int = 0  # its share of the total, until it opens
    running: int = 0
    canaries_left: int = 0
    has_halted_canary: bool = False
    passed_over: deque[Job] = field(default_factory=deque)  # as canaries, because they have halted before

    @property
    def streak_name(self) -> str:
        """Stages run side by side, so the passes of one must not hide that another keeps failing."""
        return self.brief.id if self.brief.follows or self.later_stages else ""

    def rank(self, number: int) -> int:
        return self.index * _RANKS_PER_BRIEF + number

    def queue_for(self, job: Job) -> deque[Job]:
        return self.new_work if job.is_new_work else self.old_work


def new_lane(index: int, brief: Brief) -> Lane:
    waits_for = set(brief.whole_needs)
    if brief.follows:
        waits_for.add(brief.follows.id)
    return Lane(index, brief, ModelId.parse(brief.keys.model or "").provider, waits_for)
