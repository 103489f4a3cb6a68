"""The schedule says which unit starts next.

The engine calls `take` for a job whenever it has room, and `finish` when that job has gone as far as it can. The
schedule only decides who is looked at: what a unit then does is up to `step.py`.

`placing.py` queues each unit in its brief's lane, once what it needs has settled. `take` gives the first queued job, in
the plan's order but with later stages first, that none of these holds back:

- A halt. With `on_halt: stop`, an open halt holds back every job that would begin new work. Two kinds of job still
  go, or the halt could never end: a unit that is itself halted or has work under way, and the briefs that a halted
  unit needs.
- The canary. Until enough items of a for_each brief have passed, they go one at a time, and none goes once one of them
  has halted. `canary.py` says which rows can serve.
- Shared files. A job waits for any running or deferred unit that it shares a file with. It also waits for any earlier
  one that has not settled, even a halted or held one, so that the outcome is that of the plan's order whatever the
  timing. Such a job is parked, and queued again when the unit in its way has had its turn.
- A streak of units that had halted with the same cause, and have halted again. The rest with that cause get no turn.
  They have a streak of their own, so that they never stop the units that are yet to be tried.
- The provider's `concurrency`, and the command's `--limit`.
- A model that has no room for more deferred requests. The job that found this out is turned back, to go first.

A verdict that calls for rework is no halt in that sense. When no job is left, another pass begins, in which each author
of such work has a job like any other. Nothing is in flight at that moment, so no answer comes back to replaced work.

A job whose request is deferred `wait`s: it is not running, and not settled. Once the answer is on record it is woken,
and `take_answered` gives it whatever has halted or stopped, because that answer is paid for.

A decision that is made during a run has a schedule of its own, and both see the same running jobs. When it has been
carried out, the run's schedule will `look_again` at the jobs that it had set aside.

Taking and finishing a job cost the same however many units the plan has.
"""

import math
from bisect import insort
from collections import Counter, deque
from collections.abc import Callable, Container

from haltline.briefs.plan import Plan
from haltline.planner.rules import canary
from haltline.planner.rules.claims import Claims, Clash
from haltline.planner.rules.lanes import Job, Lane
from haltline.planner.rules.placing import Pass
from haltline.planner.rules.rounds import Rounds
from haltline.planner.rules.running import Running, Work
from haltline.planner.rules.scope import Scope, Units
from haltline.planner.rules.step import Send, next_step
from haltline.protocol.faults import named
from haltline.runs.history import UnitHistory
from haltline.runs.state import State


class Schedule:
    def __init__(
        self,
        plan: Plan,
        state: State,
        units: Units,
        scope: Scope,
        has_no_room: Callable[[str], bool] = lambda model: False,
        running: Running | None = None,
    ) -> None:
        self.short_of_room: set[str] = set()  # the models for which the last `take` has held a job back
        self._has_no_room = has_no_room
        self.streak = 0  # units in a row that ended with a ticket, and had not been halted
        self.held_back: Counter[str] = Counter()  # halted units that got no turn, by their cause
        self.notices: list[str] = []  # for the person, until the engine takes them
        self._plan, self._state, self._units, self._scope = plan, state, units, scope
        self._stops_on_halt = plan.keys.on_halt == "stop" and not scope.keep_going
        self._has_new_halt = False
        self._streaks: Counter[str] = Counter()  # by stage
        self._streaks_after_halts: Counter[str] = Counter()  # by cause
        self._given_up: set[str] = set()  # causes
        self._allowance = math.inf if scope.limit is None else scope.limit
        self._running_at: Counter[str] = Counter()  # by provider
        self._running = running or Running()
        self._behind_running: set[int] = set()  # the ranks of running jobs that others are parked behind
        self._had_a_turn: set[str] = set()  # units that are halted, or whose request came back unanswered
        self._finished = 0
        self._rounds = Rounds(plan, state, units, scope)
        self._begin_pass()

    @property
    def total(self) -> int:
        return self._finished_before + self._pass.total

    def begin_next_pass(self) -> bool:
        """No job may be running when this is called."""
        if not self._rounds.are_due or self._allowance <= 0 or (self._stops_on_halt and self._has_new_halt):
            return False
        self._rounds.ask_for_consent(self._scope.consents)
        if not self._rounds.are_due:
            return False
        self._begin_pass()
        return True

    def take(self) -> Job | None:
        self.short_of_room.clear()
        if self._allowance <= 0:
            return None
        for lane in list(self._active):
            if self._is_full(lane):
                continue
            if model := self._lacks_room(lane):
                if lane.old_work or (lane.new_work and not self._is_held_by_a_halt(lane)):
                    self.short_of_room.add(model)
                continue
            if job := self._first_free_job(lane):
                return self._start(job)
            if not (lane.new_work or lane.passed_over):
                self._active.remove(lane)
        if not self._running_at.total():  # No other canary is to be had.
            for lane in self._active:
                job = lane.passed_over[0] if lane.passed_over and not lane.has_halted_canary else None
                if job and self.may_start(job) and not self._in_the_way_of(job):
                    lane.passed_over.popleft()
                    if not self._puts_off(job):
                        return self._start(job)
        return None

    def may_start(self, job: Job) -> bool:
        """This is asked again just before the job's first request, since a halt may have come while it waited."""
        if job.halted_on in self._given_up:
            return False
        if job.is_rework:
            return not (self._stops_on_halt and self._has_new_halt)
        return job.ignores_halts or job.is_answered or not self._is_held_by_a_halt(job.lane)

    def finish(self, job: Job) -> None:
        unit, lane, history = job.unit, job.lane, self._state.of(job.unit.id)
        self._stop_running(job)
        self._finished += 1
        if job.was_under_way and self._has_answered_an_old_question(job, history):
            job.is_answered = job.was_under_way = False
            job.ignores_halts |= history.fault is not None
            job.is_new_work = not job.ignores_halts
            self._pass.total += 1
            self.queue_again(job)
            return
        has_tried = len(history.attempts) > job.attempts_before
        is_sent_back = self._rounds.take_verdict(unit)
        if history.fault:
            self._had_a_turn.add(unit.id)
        if not has_tried or (is_sent_back and unit.brief.is_check):
            self._allowance += 1  # Neither has cost a request, so neither counts against --limit.
        if not has_tried and job.halted_on in self._given_up and history.fault:
            self.held_back[named(history.fault)] += 1
        if has_tried and not is_sent_back:
            self._count_outcome(job, history)
        if lane.canaries_left:
            self._count_canary(job, history, is_sent_back=is_sent_back)
        self._unpark(job.rank)
        has_worked = has_tried or job.was_under_way
        if not history.is_settled or history.is_under_way or (job.is_rework and not has_worked):
            self._pass.set_aside[unit.id] = job
            return
        if (job.is_rework and history.latest.passed) or self._rounds.have_led_to(unit):
            self._rounds.note_redone(unit)
        self._pass.settle(job)

    def queue_again(self, job: Job) -> None:
        self._pass.set_aside.pop(job.unit.id, None)
        self._queue_for(job).append(job)
        self._activate(job.lane)

    def is_past_canary(self, job: Job) -> bool:
        return not job.lane.canaries_left and self._scope.targets is None

    # Decisions during a run

    @property
    def has_queued(self) -> bool:
        return any(lane.old_work or lane.new_work for lane in self._active)

    @property
    def waits_for_others(self) -> bool:
        return bool(self._behind_running)

    def see_what_has_ended(self) -> None:
        """Another schedule's job may have been in the way."""
        for rank in [rank for rank in self._behind_running if rank not in self._running.jobs]:
            self._unpark(rank)

    def look_again(self, decided: Work, busy: Container[str]) -> set[Job]:
        """Decisions on these units have been carried out. The jobs that this settles or queues are returned."""
        taken = set()
        for job in list(self._pass.set_aside.values()):
            unit = job.unit
            is_as_it_was = self._state.state_of(unit.id) in ("halted", "held") and not job.is_put_off
            if unit.id in busy or (is_as_it_was and not decided.is_needed_by(unit, self._units.own_units)):
                continue  # There may be thousands, whose histories need not be read.
            history = self._state.of(unit.id)
            is_settled = history.is_settled and not history.is_under_way
            if job.is_put_off or self._is_freed(job, history, decided):
                self._take_up(job, history)
            elif is_settled and (unit.id in decided.units or not job.is_rework):
                del self._pass.set_aside[unit.id]
                self._rounds.give_up(unit)
                self._unpark(job.rank)
                self._pass.settle(job)
            else:
                continue
            taken.add(job)
        for lane in {job.lane for job in taken if job.lane.has_halted_canary}:
            rows = (job.unit for job in self._pass.set_aside.values() if job.lane is lane)
            lane.has_halted_canary = any(
                canary.holds_the_rest(self._state.of(row.id), self._units.facts(row)) for row in rows
            )
        self._has_new_halt &= any(self._state.halted.values())
        return taken

    def _is_freed(self, job: Job, history: UnitHistory, decided: Work) -> bool:
        """A halt may have turned it back before it began, or it has halted on work that has since been revised."""
        unit = job.unit
        if not (self._scope.is_a_run and self._scope.wants(unit.id)) or unit.id in decided.units or job.is_rework:
            return False
        if history.state == "pending":
            return unit.id not in self._had_a_turn
        if not (history.fault and history.current and decided.is_needed_by(unit, self._units.own_units)):
            return False
        return unit.brief.is_check or not self._units.facts(unit).today.is_same_question(history.current)

    def _take_up(self, job: Job, history: UnitHistory) -> None:
        if not job.is_put_off:
            self._pass.total += 1
            job.is_answered = job.was_under_way = False
        if history.fault:
            job.ignores_halts, job.is_new_work, job.halted_on = True, False, named(history.fault)
        job.is_put_off = False
        self.queue_again(job)

    def _puts_off(self, job: Job) -> bool:
        """Nothing is made from work that a decision is about to replace."""
        if self._scope.is_a_run and self._running.reopened.is_needed_by(job.unit, self._units.own_units):
            job.is_put_off = True
            self._pass.set_aside[job.unit.id] = job
        return job.is_put_off

    # Deferred requests

    @property
    def may_defer_more(self) -> bool:
        return any(
            lane.running or ((lane.new_work or lane.old_work or lane.waiters) and not self._lacks_room(lane))
            for lane in self._deferring
        )

    def turn_back(self, job: Job) -> None:
        """There was no room for its request, so it has not had its turn."""
        self._stop_running(job)
        self._allowance += 1
        if job.is_answered:  # Its first answer has come, and the second must wait its turn like any request.
            job.is_answered = job.was_under_way = False
            job.is_new_work = not job.ignores_halts
        self._unpark(job.rank)
        self._queue_for(job).appendleft(job)
        self._activate(job.lane)

    def wait(self, job: Job) -> None:
        self._stop_running(job)
        self._begin_waiting(job)
        self._unpark(job.rank)

    def is_waiting(self, unit_id: str) -> bool:
        return unit_id in self._waiting

    def wake(self, unit_id: str, *, may_go_again: bool) -> None:
        """Its request has been answered, or has come back unbilled."""
        job = self._waiting.pop(unit_id, None)
        if job is None:
            return
        self._waiting_claims.remove(job.rank, job.claims)
        job.is_answered = self._state.of(unit_id).open_attempt is not None
        if job.is_answered:
            self.queue_again(job)
        elif may_go_again:
            self._allowance += not job.was_under_way  # It is to count only once against --limit.
            job.was_under_way, job.is_new_work = False, not job.ignores_halts
            self.queue_again(job)
        else:
            self._had_a_turn.add(unit_id)
            self._unpark(job.rank)

    @property
    def has_answered(self) -> bool:
        return bool(self._answered)

    def take_answered(self) -> Job | None:
        while self._answered:
            job = self._answered.popleft()
            if self._puts_off(job):
                continue
            if in_the_way := self._running.clash(job):
                self._park(job, in_the_way.rank)
                continue
            self._start_running(job)
            job.attempts_before = len(self._state.of(job.unit.id).attempts) - 1  # The deferred one counts as its own.
            return job
        return None

    # Queueing and taking a job

    def _begin_pass(self) -> None:
        self.notices += self._rounds.begin()
        self._finished_before = self._finished
        self._parked: dict[int, list[Job]] = {}  # by the rank of the unit in their way
        self._waiting: dict[str, Job] = {}  # by unit
        self._waiting_claims = Claims()
        self._answered: deque[Job] = deque()
        self._active: list[Lane] = []  # open lanes that may have a job queued, in order
        self._pass = Pass(
            self._plan, self._state, self._units, self._scope, self._rounds, self._had_a_turn, self._queue, self._unpark
        )
        self._deferring = [lane for lane in self._pass.lanes.values() if lane.brief.defers]
        self._pass.begin()

    def _queue(self, job: Job) -> None:
        if self._state.of(job.unit.id).is_deferred:
            self._begin_waiting(job)
        else:
            self.queue_again(job)

    def _begin_waiting(self, job: Job) -> None:
        """Its answer is made for its files as they are, so even an earlier unit must leave those alone meanwhile."""
        self._waiting[job.unit.id] = job
        self._waiting_claims.add(job.rank, job.claims)

    def _queue_for(self, job: Job) -> deque[Job]:
        return self._answered if job.is_answered else job.lane.queue_for(job)

    def _is_full(self, lane: Lane) -> bool:
        if lane.canaries_left and lane.running:
            return True
        provider = self._plan.providers.get(lane.provider)
        return provider is not None and self._running_at[lane.provider] >= (provider.concurrency or math.inf)

    def _lacks_room(self, lane: Lane) -> str | None:
        """The answer is a model of the lane's that has no room for its deferred requests."""
        if not lane.brief.defers or lane.canaries_left or not self._scope.is_a_run:
            return None
        models = (lane.brief.keys.model, lane.brief.second_model)
        return next((model for model in models if model and self._has_no_room(model)), None)

    def _first_free_job(self, lane: Lane) -> Job | None:
        while job := self._next_in_line(lane):
            if self._puts_off(job):
                continue
            if lane.canaries_left and self._is_no_canary(job):
                lane.passed_over.append(job)
                continue
            in_the_way = self._in_the_way_of(job)
            if not in_the_way:
                job.ignores_halts |= self._stands_in_for_a_halted_row(lane)
                return job
            self._park(job, in_the_way.rank)
        return None

    def _in_the_way_of(self, job: Job) -> Clash | None:
        clash = self._running.clash(job) or self._waiting_claims.clash(job.claims, math.inf)
        if clash or not job.is_new_work or job.lane.brief.id in self._pass.needed_by_halted:
            return clash
        return self._pass.unsettled_claims.clash(job.claims, before=job.rank)

    def _next_in_line(self, lane: Lane) -> Job | None:
        while lane.old_work:
            job = lane.old_work.popleft()
            if not job.is_rework or self.may_start(job):
                return job
        if not lane.new_work or (lane.canaries_left and self._rounds.judges.get(lane.brief.id)):
            return None  # A canary whose verdict was sent back is seen through first.
        if self._stands_in_for_a_halted_row(lane) or not self._is_held_by_a_halt(lane):
            return lane.new_work.popleft()
        return None

    def _is_no_canary(self, job: Job) -> bool:
        """A row that has halted before is still looked at if that sends nothing, since it may then pass for free."""
        history = self._state.of(job.unit.id)
        if job.approved or history.is_under_way or not canary.has_halted_before(history):
            return False
        if self._rounds.awaits_a_round(job.unit):
            return False
        return isinstance(next_step(history, self._units.facts(job.unit), job.mode), Send)

    def _stands_in_for_a_halted_row(self, lane: Lane) -> bool:
        """The halted row would have gone whatever is halted, so the canary that takes its place does too."""
        return bool(lane.passed_over) and lane.passed_over[0].ignores_halts and not lane.has_halted_canary

    def _is_held_by_a_halt(self, lane: Lane) -> bool:
        if lane.canaries_left and lane.has_halted_canary:
            return True
        if not self._stops_on_halt:
            return False
        if lane.brief.id in self._pass.needed_by_halted:  # its work may cure the old halts, so only a new one stops it
            return self._has_new_halt
        return bool(self._rounds.halts) or not self._rounds.briefs.issuperset(self._state.halted)

    def _start(self, job: Job) -> Job:
        job.attempts_before = len(self._state.of(job.unit.id).attempts)
        if self._rounds.awaits_a_round(job.unit):
            job.halted_on = None  # Its verdict on the new work is a new one.
        self._allowance -= 1
        self._start_running(job)
        return job

    def _start_running(self, job: Job) -> None:
        job.lane.running += 1
        self._running_at[job.lane.provider] += 1
        self._running.add(job)

    def _stop_running(self, job: Job) -> None:
        job.lane.running -= 1
        self._running_at[job.lane.provider] -= 1
        self._running.remove(job)

    def _park(self, job: Job, rank: int) -> None:
        self._parked.setdefault(rank, []).append(job)
        if rank in self._running.jobs:
            self._behind_running.add(rank)

    def _unpark(self, rank: int) -> None:
        self._behind_running.discard(rank)
        for job in reversed(self._parked.pop(rank, [])):
            self._queue_for(job).appendleft(job)
            self._activate(job.lane)

    def _activate(self, lane: Lane) -> None:
        if lane not in self._active:
            insort(self._active, lane, key=self._turn)

    def _turn(self, lane: Lane) -> tuple[int, int]:
        return self._pass.lanes[lane.brief.first_stage.id].index, -lane.index

    # Finishing a job

    def _count_outcome(self, job: Job, history: UnitHistory) -> None:
        has_failed_rework = job.is_rework and history.latest.latest_fault is not None
        is_a_new_halt = history.state == "halted" and job.halted_on is None and self._scope.targets is None
        self._has_new_halt |= has_failed_rework or is_a_new_halt
        if history.open_attempt:
            return
        has_passed = not (history.open_ticket or has_failed_rework)
        if job.halted_on is None:
            name = job.lane.streak_name
            self.streak = self._streaks[name] = 0 if has_passed else self._streaks[name] + 1
            return
        streaks = self._streaks_after_halts
        streaks[job.halted_on] = 0 if has_passed else streaks[job.halted_on] + 1
        if streaks[job.halted_on] >= self._plan.keys.max_halt_streak:
            self._given_up.add(job.halted_on)

    def _count_canary(self, job: Job, history: UnitHistory, *, is_sent_back: bool) -> None:
        if history.fault and not is_sent_back:
            job.lane.has_halted_canary |= canary.holds_the_rest(history, self._units.facts(job.unit))
        if not job.is_rework:  # Its row was counted when it was placed.
            self._pass.count_canary(job.lane, job.unit, history)
        self._activate(job.lane)

    def _has_answered_an_old_question(self, job: Job, history: UnitHistory) -> bool:
        """An earlier command sent the request, so what it was made from may have changed since."""
        if history.is_under_way or history.current is None or not self._scope.is_a_run:
            return False
        if history.fault:
            return not self._units.facts(job.unit).today.is_same_question(history.current)
        return job.mode.redo_stale and self._units.is_stale(job.unit)
