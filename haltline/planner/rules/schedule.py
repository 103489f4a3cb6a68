"""Which unit starts next.

The engine calls `take` for a job whenever it has room, and `finish` when that job has gone as far as it can. The
schedule only decides who is looked at: what a unit then does is up to `step.py`.

Each brief has a lane. A lane opens when every unit of the briefs that it needs has settled, and only then are its
units queued, because its items may come from their results. `take` gives the first queued job, in the plan's order,
that none of these holds back:

- A halt. With `on_halt: stop`, an open halt holds back every job that would begin new work. Two kinds of job still
  go, or the halt could never end: a unit that is itself halted or has work under way, and the briefs that a halted
  unit needs.
- The canary. Until enough items of a for_each brief have passed by an ordinary attempt, they go one at a time, and
  none goes while one of them is halted.
- Shared files. A job waits for any running unit that it shares a file with. It also waits for any earlier unit that
  it shares a file with and that has not settled, even a halted or held one, so that the outcome is that of the plan's
  order whatever the timing. Such a job is parked, and queued again when the unit in its way has had its turn.
- A streak of units that had halted with the same cause, and have halted again. The rest with that cause get no turn.
  They have a streak of their own, so that they never stop the units that are yet to be tried.
- The provider's `concurrency`, and the command's `--limit`.

A brief with `after` is a later stage. Its lane opens with that of the stage before it, and each of its units is queued
once its own units there have settled. Later stages are served first, so that rows are finished early.

A job whose request is in a batch is set aside: it is not running, and not settled. Once the answer is on record the job
is collected, and `take_collected` gives it whatever has halted or stopped, because that answer is paid for.

Taking and finishing a job cost the same however many units the plan has.
"""

import math
from bisect import insort
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.planner.rules.claims import Claim, Claimer, Claims
from haltline.planner.rules.lanes import Job, Lane, Waiter, new_lane, without_need
from haltline.planner.rules.step import ApprovedAttempt, Mode
from haltline.protocol.faults import named
from haltline.runs.history import UnitHistory
from haltline.runs.state import State


class Units(Protocol):
    """What the schedule needs to be told about the plan's units."""

    def of(self, brief: Brief) -> Sequence[Unit]:
        """For a decision, it may leave out the units that the decision cannot bear on."""

    def unsettled_beside(self, brief: Brief) -> int:
        """How many of those that were left out have not settled."""

    def begin(self, brief: Brief) -> None:
        """The brief's turn has come. From here on, `of` gives its final list."""

    def is_skipped(self, brief: Brief) -> bool: ...

    def is_row_skipped(self, unit: Unit) -> bool:
        """Asked of a later stage's unit, once those that it follows have settled."""

    def awaited_by(self, unit: Unit) -> Sequence[str]:
        """The ids of the units that a later stage's unit follows."""

    def is_surely_finished(self, unit: Unit) -> bool:
        """A quick way to know that it is done, not stale, and owes no verify. False says nothing."""

    def is_stale(self, unit: Unit) -> bool: ...

    def owes_verify(self, unit: Unit) -> bool: ...


@dataclass(frozen=True)
class Scope:
    """What one command is about."""

    mode: Mode = field(default_factory=Mode)
    keep_going: bool = False
    selects: Callable[[str], bool] = lambda _: True
    limit: int | None = None
    targets: Mapping[str, ApprovedAttempt | None] | None = None  # a decision's units; no other unit starts
    skipped: Collection[str] = ()  # the units that a decision has just skipped
    left_alone: Collection[str] = ()  # halted units that are to have no turn in this command, or no second one
    detach: bool = False  # batches are not waited for
    sends: bool = True  # otherwise only the answers that batches have given are dealt with

    def wants(self, unit_id: str) -> bool:
        if unit_id in self.left_alone:
            return False
        if self.targets is not None:
            return unit_id in self.targets
        return self.selects(unit_id)


class Schedule:
    def __init__(self, plan: Plan, state: State, units: Units, scope: Scope) -> None:
        self.total = 0  # the jobs of this command, as far as they are known
        self.streak = 0  # units in a row that ended with a ticket, and had not been halted
        self.held_back: Counter[str] = Counter()  # halted units that got no turn, by their cause
        self._plan, self._state, self._units, self._scope = plan, state, units, scope
        self._stops_on_halt = plan.keys.on_halt == "stop" and not scope.keep_going
        self._has_new_halt = False
        self._streaks: Counter[str] = Counter()  # by stage
        self._streaks_after_halts: Counter[str] = Counter()  # by cause
        self._given_up: set[str] = set()  # causes
        self._needed_by_halted: set[str] = set()  # briefs
        self._followed_by_halted: set[str] = set()  # units of earlier stages
        self._allowance = math.inf if scope.limit is None else scope.limit
        self._running_at: Counter[str] = Counter()  # by provider

        self._claimer = Claimer(plan)
        self._unsettled_claims = Claims()
        self._running_claims = Claims()
        self._parked: dict[int, list[Job]] = {}  # by the rank of the unit in their way

        self._in_batches: dict[str, Job] = {}  # by unit
        self._collected: deque[Job] = deque()

        self._active: list[Lane] = []  # open lanes that may have a job queued, in order
        self._dependants: dict[str, list[Lane]] = {brief_id: [] for brief_id in plan.briefs}
        self._lanes = {brief.id: new_lane(index, brief) for index, brief in enumerate(plan.briefs.values())}
        lanes = list(self._lanes.values())
        self._batching = [lane for lane in lanes if lane.brief.keys.batch]
        for lane in reversed(lanes):  # dependants first, so that what a halted unit needs is found to any depth
            self._prepare(lane)
        self._open([lane for lane in lanes if not lane.waits_for])

    def take(self) -> Job | None:
        if self._allowance <= 0:
            return None
        for lane in list(self._active):
            if self._is_full(lane):
                continue
            if job := self._first_free_job(lane):
                self._start(job)
                return job
            if not lane.new_work:
                self._active.remove(lane)
        return None

    def may_start(self, job: Job) -> bool:
        """Asked again just before the job's first request, since a halt may have come while it waited."""
        if job.halted_on in self._given_up:
            return False
        return job.ignores_halts or job.is_collected or not self._is_held_by_a_halt(job.lane)

    def finish(self, job: Job) -> None:
        lane, history = job.lane, self._state.of(job.unit.id)
        self._stop_running(job)
        if len(history.attempts) == job.attempts_before:
            self._allowance += 1  # a job that made no attempt does not count against --limit
            if job.halted_on in self._given_up and history.fault:
                self.held_back[named(history.fault)] += 1
        else:
            if history.state == "halted" and not job.ignores_halts:
                self._has_new_halt = True
            if not history.open_attempt:
                self._count_streak(job, has_passed=not history.open_ticket)
        self._count_canary(lane, job.unit, history)
        self._unpark(job.rank)
        if history.is_settled and not history.is_under_way:
            self._unsettled_claims.remove(job.rank, job.claims)
            self._open(self._settle(lane, job.unit.id))

    def _count_streak(self, job: Job, *, has_passed: bool) -> None:
        if job.halted_on is None:
            name = job.lane.streak_name
            self.streak = self._streaks[name] = 0 if has_passed else self._streaks[name] + 1
            return
        streaks = self._streaks_after_halts
        streaks[job.halted_on] = 0 if has_passed else streaks[job.halted_on] + 1
        if streaks[job.halted_on] >= self._plan.keys.max_halt_streak:
            self._given_up.add(job.halted_on)

    # Batches

    def may_batch(self, job: Job) -> bool:
        return job.lane.brief.keys.batch and not job.lane.canaries_left and self._scope.targets is None

    @property
    def may_add_to_a_batch(self) -> bool:
        """Whether an open lane still has a job that could join one."""
        return any(lane.running or lane.new_work or lane.old_work or lane.waiters for lane in self._batching)

    def set_aside(self, job: Job) -> None:
        """In place of `finish`, for a job whose request has joined a batch."""
        self._stop_running(job)
        self._in_batches[job.unit.id] = job
        self._unpark(job.rank)

    def is_set_aside(self, unit_id: str) -> bool:
        return unit_id in self._in_batches

    def bring_back(self, unit_id: str, *, may_go_again: bool) -> None:
        """Its request has left its batch, with an answer or unbilled."""
        job = self._in_batches.pop(unit_id, None)
        if job is None:
            return
        job.is_collected = self._state.of(unit_id).open_attempt is not None
        if job.is_collected or may_go_again:
            self.queue_again(job)

    def queue_again(self, job: Job) -> None:
        self._queue_for(job).append(job)
        self._activate(job.lane)

    @property
    def has_collected(self) -> bool:
        return bool(self._collected)

    def take_collected(self) -> Job | None:
        while self._collected:
            job = self._collected.popleft()
            if in_the_way := self._running_claims.clash(job.claims, before=math.inf):
                self._parked.setdefault(in_the_way.rank, []).append(job)
                continue
            self._start_running(job)
            job.attempts_before = len(self._state.of(job.unit.id).attempts) - 1  # the batched one counts as its own
            return job
        return None

    # Taking a job

    def _queue_for(self, job: Job) -> deque[Job]:
        return self._collected if job.is_collected else job.lane.queue_for(job)

    def _is_full(self, lane: Lane) -> bool:
        if lane.canaries_left and lane.running:
            return True
        provider = self._plan.providers.get(lane.provider)
        return provider is not None and self._running_at[lane.provider] >= (provider.concurrency or math.inf)

    def _first_free_job(self, lane: Lane) -> Job | None:
        while job := self._next_in_line(lane):
            in_the_way = self._running_claims.clash(job.claims, before=math.inf)
            if not in_the_way and job.is_new_work and lane.brief.id not in self._needed_by_halted:
                in_the_way = self._unsettled_claims.clash(job.claims, before=job.rank)
            if not in_the_way:
                return job
            self._parked.setdefault(in_the_way.rank, []).append(job)
        return None

    def _next_in_line(self, lane: Lane) -> Job | None:
        if lane.old_work:
            return lane.old_work.popleft()
        if lane.new_work and not self._is_held_by_a_halt(lane):
            return lane.new_work.popleft()
        return None

    def _is_held_by_a_halt(self, lane: Lane) -> bool:
        if lane.canaries_left and self._has_halted_canary(lane):
            return True
        if not self._stops_on_halt:
            return False
        if lane.brief.id in self._needed_by_halted:  # its work may cure the old halts, so only a new one stops it
            return self._has_new_halt
        return bool(self._state.halted)

    def _has_halted_canary(self, lane: Lane) -> bool:
        """An item that could not be sent has not tried the brief, and so says nothing about the others."""
        faults = (self._state.of(unit_id).fault for unit_id in self._state.halted.get(lane.brief.id, ()))
        return any(failure and failure.kind != "bad_input" for failure in faults)

    def _start(self, job: Job) -> None:
        job.attempts_before = len(self._state.of(job.unit.id).attempts)
        self._allowance -= 1
        self._start_running(job)

    def _start_running(self, job: Job) -> None:
        job.lane.running += 1
        self._running_at[job.lane.provider] += 1
        self._running_claims.add(job.rank, job.claims)

    def _stop_running(self, job: Job) -> None:
        job.lane.running -= 1
        self._running_at[job.lane.provider] -= 1
        self._running_claims.remove(job.rank, job.claims)

    def _unpark(self, rank: int) -> None:
        for job in reversed(self._parked.pop(rank, [])):
            self._queue_for(job).appendleft(job)
            self._activate(job.lane)

    def _activate(self, lane: Lane) -> None:
        if lane not in self._active:
            insort(self._active, lane, key=self._turn)

    def _turn(self, lane: Lane) -> tuple[int, int]:
        return self._lanes[lane.brief.first_stage.id].index, -lane.index

    def _count_canary(self, lane: Lane, unit: Unit, history: UnitHistory) -> None:
        if lane.canaries_left and _passed_unaided(history) and not self._units.is_stale(unit):
            lane.canaries_left -= 1

    # Filling the lanes

    def _prepare(self, lane: Lane) -> None:
        brief, units = lane.brief, self._units.of(lane.brief)
        for needed in brief.whole_needs:
            self._dependants[needed].append(lane)
        if brief.follows:
            self._lanes[brief.follows.id].later_stages.append(lane)
        if brief.id in self._needed_by_halted:
            self._needed_by_halted.update(brief.needs)
        halted = self._state.halted.get(brief.id, ())
        for number, unit in enumerate(units):
            lane.expected += self._is_expected(unit)
            if unit.id in halted or unit.id in self._followed_by_halted:
                self._needed_by_halted.update(brief.whole_needs)
                self._followed_by_halted.update(self._units.awaited_by(unit) if brief.follows else ())
            # A lane that opens late keeps its units' places in the order, or later briefs would overtake them.
            if brief.needs and (claims := self._claimer.claims(unit)) and self._may_yet_write(unit):
                lane.places_kept[lane.rank(number)] = claims
                self._unsettled_claims.add(lane.rank(number), claims)
        if halted:  # also on an item that is not listed now
            self._needed_by_halted.update(brief.whole_needs)
        self.total += lane.expected

    def _is_expected(self, unit: Unit) -> bool:
        return self._scope.wants(unit.id) and self._state.state_of(unit.id) in ("pending", "halted")

    def _may_yet_write(self, unit: Unit) -> bool:
        history = self._state.of(unit.id)
        if history.state in ("halted", "held"):
            return True
        if history.state == "skipped" or not self._scope.wants(unit.id):
            return False
        return history.state != "done" or self._scope.mode.redo_stale or self._units.owes_verify(unit)

    def _open(self, lanes: list[Lane]) -> None:
        while lanes:
            lane = lanes.pop()
            brief = lane.brief
            self._units.begin(brief)
            self.total -= lane.expected
            is_skipped = self._units.is_skipped(brief)
            if brief.for_each is not None and self._scope.targets is None and not is_skipped:
                lane.canaries_left = brief.keys.canary
            places_kept, lane.places_kept = lane.places_kept, {}
            for rank, claims in places_kept.items():
                self._give_up_place(rank, claims)
            lane.unsettled = self._units.unsettled_beside(brief)
            for number, unit in enumerate(self._units.of(brief)):
                if brief.follows:
                    is_unsettled = self._wait_or_place(lane, unit, lane.rank(number))
                elif self._needs_no_look(lane, unit):
                    is_unsettled = False
                else:
                    is_unsettled = self._place(lane, unit, lane.rank(number), is_skipped=is_skipped)
                lane.unsettled += is_unsettled
                if is_unsettled and lane.later_stages:
                    lane.unsettled_ids.add(unit.id)
            self._activate(lane)
            lanes += without_need(lane.later_stages, brief.id)
            if not lane.unsettled:
                lanes += without_need(self._dependants[brief.id], brief.id)

    def _needs_no_look(self, lane: Lane, unit: Unit) -> bool:
        """Then `_place` would do nothing with it, and its history can stay unread."""
        return not lane.canaries_left and self._scope.targets is None and self._units.is_surely_finished(unit)

    def _give_up_place(self, rank: int, claims: frozenset[Claim]) -> None:
        self._unsettled_claims.remove(rank, claims)
        self._unpark(rank)

    def _wait_or_place(self, lane: Lane, unit: Unit, rank: int) -> bool:
        """For a later stage. Returns whether the unit is unsettled."""
        assert lane.brief.follows
        earlier = self._lanes[lane.brief.follows.id]
        awaited = [unit_id for unit_id in self._units.awaited_by(unit) if unit_id in earlier.unsettled_ids]
        if not awaited and self._needs_no_look(lane, unit):
            return False
        if not awaited:
            return self._place(lane, unit, rank, is_skipped=self._units.is_row_skipped(unit))
        waiter = Waiter(unit, rank, len(awaited), self._is_expected(unit))
        lane.waiters.update(dict.fromkeys(awaited, waiter))
        self.total += waiter.is_expected
        if (claims := self._claimer.claims(unit)) and self._may_yet_write(unit):
            lane.places_kept[rank] = claims
            self._unsettled_claims.add(rank, claims)
        return True

    def _settle(self, lane: Lane, unit_id: str) -> list[Lane]:
        """Place the units that waited for this one. Returns the lanes that may now open."""
        freed = []
        lane.unsettled_ids.discard(unit_id)
        for later in lane.later_stages:
            waiter = later.waiters.pop(unit_id, None)
            if waiter is None:
                continue
            waiter.waits_for -= 1
            if waiter.waits_for:
                continue
            self.total -= waiter.is_expected
            if claims := later.places_kept.pop(waiter.rank, None):
                self._give_up_place(waiter.rank, claims)
            if self._place(later, waiter.unit, waiter.rank, is_skipped=self._units.is_row_skipped(waiter.unit)):
                self._activate(later)
            else:
                freed += self._settle(later, waiter.unit.id)
        lane.unsettled -= 1
        if not lane.unsettled:
            freed += without_need(self._dependants[lane.brief.id], lane.brief.id)
        return freed

    def _place(self, lane: Lane, unit: Unit, rank: int, *, is_skipped: bool) -> bool:
        """Queue the unit, if it is to have a turn. Returns whether it is unsettled."""
        history = self._state.of(unit.id)
        is_decision = self._scope.targets is not None
        is_wanted = self._scope.wants(unit.id)
        self._count_canary(lane, unit, history)
        if self._stays_settled(unit, history, is_wanted=is_wanted, is_skipped=is_skipped):
            return False
        if is_decision and is_skipped and not history.is_under_way:
            is_wanted = True  # a decision to skip a unit skips its dependants too
        waits_for_a_person = history.state in ("halted", "held")
        if not is_wanted and not waits_for_a_person:
            return True
        job = Job(unit, rank, self._claimer.claims(unit), lane)
        job.ignores_halts = is_decision or history.state == "halted" or unit.id in self._followed_by_halted
        job.is_new_work = not (job.ignores_halts or waits_for_a_person or history.is_under_way or is_skipped)
        if history.fault and not history.is_under_way:
            job.halted_on = named(history.fault)
        self._unsettled_claims.add(rank, job.claims)
        if not is_wanted:
            return True
        self.total += 1
        if history.is_in_a_batch:
            self._in_batches[unit.id] = job
        else:
            job.is_collected = bool(history.open_attempt and history.open_attempt.batch)
            self._queue_for(job).append(job)
        return True

    def _stays_settled(self, unit: Unit, history: UnitHistory, *, is_wanted: bool, is_skipped: bool) -> bool:
        if is_wanted and (history.is_under_way or self._scope.targets is not None):
            return False
        if history.state == "done":
            if not is_wanted:
                return True
            is_redone = self._scope.mode.redo_stale and self._units.is_stale(unit)
            return not (is_redone or self._units.owes_verify(unit))
        if history.skip:
            return history.skip.by_person or is_skipped
        return False


def _passed_unaided(history: UnitHistory) -> bool:
    """Whether the brief has worked for this item by an ordinary attempt, which is what a canary must show."""
    if history.state != "done" and history.hold != "approval":
        return False
    attempt = history.current
    if attempt is None or attempt.origin != "plan":
        return False
    was_overruled = attempt.first_fault and history.done and history.done.via == "human"
    return not was_overruled
