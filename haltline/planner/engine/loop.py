"""The loop starts what is ready, waits for something to change, and repeats.

A decision that joins a command has a loop of its own, as a guest. It leaves deferred requests to the command's loop,
which goes on until its last guest has left.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

from haltline.planner.engine.advance import Ending, advance
from haltline.planner.engine.landing.blaming import find_who_broke
from haltline.planner.engine.landing.commits import commit_what_is_due, settle_terms
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.scheduled import ScheduledUnits
from haltline.planner.engine.sending.descriptors import affordable_concurrency
from haltline.planner.rules.lanes import Job
from haltline.planner.rules.running import Work
from haltline.planner.rules.schedule import Schedule
from haltline.planner.rules.scope import Scope
from haltline.planner.rules.step import ApprovedAttempt, ending_after
from haltline.protocol.errors import HaltlineError, StorageError, Unreachable, is_machine_trouble, trace_of
from haltline.protocol.faults import fault
from haltline.protocol.results import Event
from haltline.protocol.wording import many


async def drive(engine: Engine, scope: Scope) -> None:
    """It ends when nothing is running, nothing more may start, and none of its units waits for an answer."""
    if not engine.is_guest:
        left_alone = {*scope.left_alone, *engine.halted_by_recovery, *engine.outcomes.left_for_next_run}
        scope = replace(scope, left_alone=left_alone)
        engine.outcomes.take_new()  # the schedule finds those in the state
    settle_terms(engine)
    with _on_the_floor(engine, [*(scope.targets or ()), *scope.skipped]):
        await (_GuestLoop if engine.is_guest else _HostLoop)(engine, scope).run()
    await commit_what_is_due(engine)


@contextmanager
def _on_the_floor(engine: Engine, targets: Sequence[str]) -> Iterator[None]:
    floor, state, units = engine.floor, engine.recorder.state, engine.catalog.in_order(targets)
    engine.control.targets = set(targets)
    floor.targets |= {unit.id: unit for unit in units}
    for unit in units:
        if state.state_of(unit.id) == "done":
            floor.running.reopened.add(unit)
    try:
        with floor.waking(engine.control.wake):
            yield
    finally:
        for unit in units:
            floor.targets.pop(unit.id, None)
        floor.decided += units
        reopened = floor.running.reopened.units.values()
        floor.running.reopened = Work(u for u in reopened if u.id in floor.targets or not state.of(u.id).is_settled)


async def drive_approved(engine: Engine, unit_ids: Sequence[str], approved: ApprovedAttempt) -> bool:
    """Each of these units gets the attempt, and no other starts. The answer is whether all passed."""
    state = engine.recorder.state
    attempts_before = {unit_id: len(state.of(unit_id).attempts) for unit_id in unit_ids}
    await drive(engine, Scope(targets=dict.fromkeys(unit_ids, approved)))
    histories = ((state.of(unit_id), count) for unit_id, count in attempts_before.items())
    return all(len(history.attempts) > count and history.latest.passed for history, count in histories)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """The first failure is raised as itself, since that is what callers of the API catch."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__


class _Loop:
    def __init__(self, engine: Engine, scope: Scope) -> None:
        self._engine, self._control, self._scope, self._floor = engine, engine.control, scope, engine.floor
        units, state = ScheduledUnits(engine, scope), engine.recorder.state
        self._schedule = Schedule(engine.plan, state, units, scope, engine.deferred.is_full, self._floor.running)
        self._concurrency = affordable_concurrency(engine.plan)
        self._running: set[Job] = set()
        self._ended: list[tuple[Job, Ending]] = []
        self._short_of_budget: list[Job] = []  # they get another turn if an answer gives some back
        self._had_streak = False
        self._announced_total: int | None = None

    async def run(self) -> None:
        try:
            await self._go_round()
        finally:
            for job in self._running:
                self._floor.running.remove(job)
        self._control.raise_if_failed()
        if held_back := self._schedule.held_back:
            self._control.stop("streak", " ".join(self._why_held_back(*each) for each in held_back.items()))

    async def _go_round(self) -> None:
        raise NotImplementedError

    def _has_room(self) -> bool:
        return len(self._floor.running.jobs) < self._concurrency

    def _start_jobs(self, tasks: asyncio.TaskGroup) -> None:
        self._announce()
        self._schedule.see_what_has_ended()
        while self._has_room() and (job := self._next_job()):
            self._running.add(job)
            tasks.create_task(self._work(job))

    async def _wait(self) -> None:
        await self._control.wake.wait()
        self._control.wake.clear()

    def _why_held_back(self, cause: str, count: int) -> str:
        streak = many(self._engine.plan.keys.max_halt_streak, "unit")
        return f"{streak} in a row that had halted on {cause} did not pass, so {count:,} more like them were not sent."

    def _next_job(self) -> Job | None:
        if self._control.is_ending:
            return None
        if job := self._schedule.take_answered():
            return job
        return self._schedule.take() if self._control.may_start_units and self._scope.sends else None

    def _take_back_jobs(self) -> None:
        schedule = self._schedule
        if self._ended:
            self._floor.wake_others(self._control.wake)
        for job, ending in self._ended:
            self._running.remove(job)
            if ending == "waiting":
                schedule.wait(job)
                continue
            if ending == "turned_back":
                schedule.turn_back(job)
                continue
            schedule.finish(job)
            if not self._engine.is_guest:  # The command stays for its guests, who may decide on this unit anew.
                self._floor.targets.pop(job.unit.id, None)
            self._control.emit(Event("left", job.unit.id))
            self._floor.guests_jobs += self._engine.is_guest
            if ending == "paused" and self._control.stopped == "budget":
                self._short_of_budget.append(job)
            if schedule.streak >= self._engine.plan.keys.max_halt_streak:
                self._had_streak = True
                self._control.stop("streak", f"{schedule.streak} units in a row did not pass, so the run stopped.")
        self._ended.clear()

    def _announce(self) -> None:
        while self._schedule.notices:
            self._control.notice(self._schedule.notices.pop(0))
        total = self._schedule.total
        total = min(total, self._scope.limit or total) + (0 if self._engine.is_guest else self._floor.guests_jobs)
        if total != self._announced_total:
            self._announced_total = total
            self._control.emit(Event("total", count=total))

    async def _work(self, job: Job) -> None:
        def may_start() -> bool:
            return self._scope.sends and self._control.may_start_units and self._schedule.may_start(job)

        ending: Ending = "finished"
        past_canary = self._schedule.is_past_canary(job)
        try:
            ending = await advance(self._engine, job.unit, job.mode, job.approved, may_start, past_canary=past_canary)
            if self._scope.is_a_run:
                await find_who_broke(self._engine, job.unit, resend=self._scope.mode.resend)
        except Unreachable:
            raise  # what the workers have is safe with them
        except HaltlineError as error:
            self._control.fail(error)
        except Exception as error:
            if is_machine_trouble(error):
                self._control.run_out(error)
            elif not self._end_on_bug(job.unit.id, error):
                raise
        self._ended.append((job, ending))
        self._control.wake.set()

    def _end_on_bug(self, unit_id: str, error: Exception) -> bool:
        """A bug in the middle of an attempt ends that attempt, and the others go on. This is False if there is none."""
        recorder = self._engine.recorder
        history = recorder.state.of(unit_id)
        attempt = history.open_attempt
        if attempt is None or attempt is not history.attempts[-1]:
            return False
        failure = fault("internal_error", "exception", f"{type(error).__name__}: {error}")
        recorder.record_fault(unit_id, failure, trace_of(error))
        recorder.record(unit_id, ending_after(history, attempt))
        return True


class _HostLoop(_Loop):
    def __init__(self, engine: Engine, scope: Scope) -> None:
        super().__init__(engine, scope)
        self._deferred = engine.deferred
        self._may_have_budget_back = False
        self._storage_failure: StorageError | None = None
        engine.recorder.on_failure = self._abort

    async def _go_round(self) -> None:
        if self._concurrency < self._engine.plan.keys.concurrency:
            self._control.notice(
                f"The limit on open files (ulimit -n) allows {many(self._concurrency, 'unit')} at once."
            )
        async with task_group() as tasks:
            self._floor.is_open.set()
            try:
                while self._take_a_turn(tasks):
                    await self._wait()
            finally:
                self._floor.is_open.clear()
            self._deferred.stop_watching()

    def _take_a_turn(self, tasks: asyncio.TaskGroup) -> bool:
        """The answer is whether there is anything left to wait for."""
        while True:
            if self._storage_failure:
                raise self._storage_failure
            self._take_back_jobs()
            self._look_at_decided()
            if self._scope.is_a_run:
                self._deferred.watch(tasks)
            self._wake_answered()
            self._start_jobs(tasks)
            self._deferred.hand_over(tasks, may_grow=bool(self._running) and self._schedule.may_defer_more)
            if self._running or self._floor.guests:
                return True
            if self._deferred.is_worth_waiting_for(self._is_awaited) or self._awaits_room():
                return True
            if not (self._control.may_start_units and self._schedule.begin_next_pass()):
                return False

    def _has_room(self) -> bool:
        return super()._has_room() and not self._floor.wanting_room

    def _look_at_decided(self) -> None:
        if self._floor.decided:
            decided, self._floor.decided = Work(self._floor.decided), []
            taken = self._schedule.look_again(decided, self._floor.targets)
            self._short_of_budget = [job for job in self._short_of_budget if job not in taken]

    def _is_awaited(self, unit_id: str) -> bool:
        return not self._scope.detach and self._schedule.is_waiting(unit_id)

    def _awaits_room(self) -> bool:
        return self._control.may_start_units and any(
            self._deferred.will_have_room(model, detach=self._scope.detach) for model in self._schedule.short_of_room
        )

    def _abort(self, error: StorageError) -> None:
        self._storage_failure = error
        self._control.wake.set()

    def _wake_answered(self) -> None:
        outcomes, schedule = self._engine.outcomes, self._schedule
        for unit_id in () if schedule.has_answered else outcomes.take_new():  # which paces the results
            schedule.wake(unit_id, may_go_again=unit_id not in outcomes.left_for_next_run)
            self._may_have_budget_back = True
        if self._may_have_budget_back and not (self._running or self._deferred.is_busy or schedule.has_answered):
            self._may_have_budget_back = False
            self._try_budget_again()

    def _try_budget_again(self) -> None:
        if self._had_streak:
            return
        self._control.lift_budget_stop()
        for job in self._short_of_budget:
            self._schedule.queue_again(job)
        self._short_of_budget.clear()


class _GuestLoop(_Loop):
    async def _go_round(self) -> None:
        try:
            async with task_group() as tasks:
                while self._take_a_turn(tasks):
                    await self._wait()
        finally:
            self._floor.wanting_room.discard(self)

    def _take_a_turn(self, tasks: asyncio.TaskGroup) -> bool:
        self._take_back_jobs()
        self._start_jobs(tasks)
        has_more = self._control.may_start_units and self._schedule.has_queued
        if has_more and not self._has_room():
            self._floor.wanting_room.add(self)
        elif self in self._floor.wanting_room:
            self._floor.wanting_room.remove(self)
            self._floor.wake_others(self._control.wake)
        is_behind_others = self._control.may_start_units and self._schedule.waits_for_others
        return bool(self._running) or self in self._floor.wanting_room or is_behind_others

    def _has_room(self) -> bool:
        """A decision that sends nothing does not wait for one of the run's long jobs to end."""
        if next(iter((self._scope.targets or {}).values()), None):
            return super()._has_room()
        return len(self._running) < self._concurrency
