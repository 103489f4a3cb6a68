"""The loop starts what is ready, waits for something to change, and repeats."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from haltline.planner.engine.advance import Ending, advance
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.scheduled import ScheduledUnits
from haltline.planner.engine.sending.descriptors import affordable_concurrency
from haltline.planner.rules.lanes import Job
from haltline.planner.rules.schedule import Schedule
from haltline.planner.rules.scope import Scope
from haltline.planner.rules.step import ApprovedAttempt, ending_after
from haltline.protocol.errors import HaltlineError, StorageError, Unreachable, is_machine_trouble, trace_of
from haltline.protocol.faults import fault
from haltline.protocol.results import Event
from haltline.protocol.wording import many


async def drive(engine: Engine, scope: Scope) -> None:
    """It ends when nothing is running, nothing more may start, and none of its units waits for an answer."""
    left_alone = {*scope.left_alone, *engine.halted_by_recovery, *engine.outcomes.left_for_next_run}
    engine.outcomes.take_new()  # the schedule finds those in the state
    await _Loop(engine, replace(scope, left_alone=left_alone)).run()


async def drive_approved(engine: Engine, unit_ids: Sequence[str], approved: ApprovedAttempt) -> bool:
    """Each of these units gets the attempt, and no other starts. The answer is whether all passed."""
    state = engine.recorder.state
    attempts_before = {unit_id: len(state.of(unit_id).attempts) for unit_id in unit_ids}
    await drive(engine, Scope(targets=dict.fromkeys(unit_ids, approved)))
    made = [state.of(unit_id).attempts[count:] for unit_id, count in attempts_before.items()]
    return all(attempts and attempts[-1].passed for attempts in made)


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
        self._engine, self._control, self._scope, self._deferred = engine, engine.control, scope, engine.deferred
        units = ScheduledUnits(engine, scope)
        self._schedule = Schedule(engine.plan, engine.recorder.state, units, scope, self._deferred.is_full)
        self._concurrency = affordable_concurrency(engine.plan)
        self._running = 0
        self._ended: list[tuple[Job, Ending]] = []
        self._short_of_budget: list[Job] = []  # they get another turn if an answer gives some back
        self._may_have_budget_back = False
        self._had_streak = False
        self._announced_total: int | None = None
        self._storage_failure: StorageError | None = None
        engine.recorder.on_failure = self._abort

    async def run(self) -> None:
        if self._concurrency < self._engine.plan.keys.concurrency:
            self._control.notice(
                f"The limit on open files (ulimit -n) allows {many(self._concurrency, 'unit')} at once."
            )
        async with task_group() as tasks:
            while True:
                if self._storage_failure:
                    raise self._storage_failure
                self._take_back_jobs()
                if self._scope.is_a_run:
                    self._deferred.watch(tasks)
                self._wake_answered()
                self._announce()
                while self._running < self._concurrency and (job := self._next_job()):
                    self._running += 1
                    tasks.create_task(self._work(job))
                self._deferred.hand_over(tasks, may_grow=bool(self._running) and self._schedule.may_defer_more)
                if self._running or self._deferred.is_worth_waiting_for(self._is_awaited) or self._awaits_room():
                    await self._control.wake.wait()
                    self._control.wake.clear()
                elif not (self._control.may_start_units and self._schedule.begin_next_pass()):
                    break
            self._deferred.stop_watching()
        self._control.raise_if_failed()
        if held_back := self._schedule.held_back:
            self._control.stop("streak", " ".join(self._why_held_back(*each) for each in held_back.items()))

    def _is_awaited(self, unit_id: str) -> bool:
        return not self._scope.detach and self._schedule.is_waiting(unit_id)

    def _awaits_room(self) -> bool:
        return self._control.may_start_units and any(
            self._deferred.will_have_room(model, detach=self._scope.detach) for model in self._schedule.short_of_room
        )

    def _why_held_back(self, cause: str, count: int) -> str:
        streak = many(self._engine.plan.keys.max_halt_streak, "unit")
        return f"{streak} in a row that had halted on {cause} did not pass, so {count:,} more like them were not sent."

    def _abort(self, error: StorageError) -> None:
        self._storage_failure = error
        self._control.wake.set()

    def _next_job(self) -> Job | None:
        if self._control.is_ending:
            return None
        if job := self._schedule.take_answered():
            return job
        return self._schedule.take() if self._control.may_start_units and self._scope.sends else None

    def _take_back_jobs(self) -> None:
        schedule = self._schedule
        for job, ending in self._ended:
            self._running -= 1
            if ending == "waiting":
                schedule.wait(job)
                continue
            if ending == "turned_back":
                schedule.turn_back(job)
                continue
            schedule.finish(job)
            self._control.emit(Event("left", job.unit.id))
            if ending == "paused" and self._control.stopped == "budget":
                self._short_of_budget.append(job)
            if schedule.streak >= self._engine.plan.keys.max_halt_streak:
                self._had_streak = True
                self._control.stop("streak", f"{schedule.streak} units in a row did not pass, so the run stopped.")
        self._ended.clear()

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

    def _announce(self) -> None:
        while self._schedule.notices:
            self._control.notice(self._schedule.notices.pop(0))
        total = self._schedule.total
        if total != self._announced_total:
            self._announced_total = total
            self._control.emit(Event("total", count=min(total, self._scope.limit or total)))

    async def _work(self, job: Job) -> None:
        def may_start() -> bool:
            return self._scope.sends and self._control.may_start_units and self._schedule.may_start(job)

        ending: Ending = "finished"
        past_canary = self._schedule.is_past_canary(job)
        try:
            ending = await advance(self._engine, job.unit, job.mode, job.approved, may_start, past_canary=past_canary)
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
