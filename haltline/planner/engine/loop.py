"""Start what is ready, wait for something to change, and repeat."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from haltline.planner.engine.advance import advance
from haltline.planner.engine.batches.errands import Errands
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.scheduled import ScheduledUnits
from haltline.planner.engine.sending.descriptors import affordable_concurrency
from haltline.planner.rules.lanes import Job
from haltline.planner.rules.schedule import Schedule, Scope
from haltline.planner.rules.step import ApprovedAttempt
from haltline.protocol import events as ev
from haltline.protocol.errors import HaltlineError, StorageError, Unreachable, is_machine_trouble, trace_of
from haltline.protocol.faults import fault
from haltline.protocol.results import Event
from haltline.protocol.wording import many


async def drive(engine: Engine, scope: Scope) -> None:
    """Returns when nothing is running and nothing more may start, and none of its units waits in a batch."""
    left_alone = {*scope.left_alone, *engine.halted_by_recovery, *engine.outcomes.left_for_next_run}
    engine.outcomes.take_new()  # the schedule finds those in the state
    await _Loop(engine, replace(scope, left_alone=left_alone)).run()


async def drive_approved(engine: Engine, unit_ids: Sequence[str], approved: ApprovedAttempt) -> bool:
    """Make this attempt at each of these units, and start no other. Returns whether all were made, and passed."""
    state = engine.recorder.state
    attempts_before = {unit_id: len(state.of(unit_id).attempts) for unit_id in unit_ids}
    await drive(engine, Scope(targets=dict.fromkeys(unit_ids, approved)))
    made = [state.of(unit_id).attempts[count:] for unit_id, count in attempts_before.items()]
    return all(attempts and attempts[-1].passed for attempts in made)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """As asyncio's, but it raises the first failure as itself, which is what callers of the API catch."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__


class _Loop:
    def __init__(self, engine: Engine, scope: Scope) -> None:
        self._engine, self._control, self._scope = engine, engine.control, scope
        self._schedule = Schedule(engine.plan, engine.recorder.state, ScheduledUnits(engine, scope), scope)
        self._concurrency = affordable_concurrency(engine.plan)
        self._running = 0
        self._rework_has_failed = False  # as after a halt, no more is begun
        self._finished: list[Job] = []
        self._batched: list[Job] = []
        self._short_of_budget: list[Job] = []  # they get another turn if a batch gives some back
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
            errands = Errands(self._engine, tasks)
            while True:
                if self._storage_failure:
                    raise self._storage_failure
                self._collect_finished()
                self._take_in_batches(errands)
                self._announce_total()
                while self._running < self._concurrency and (job := self._next_job()):
                    self._running += 1
                    tasks.create_task(self._work(job))
                if self._engine.outbox.has_drafts and self._are_drafts_complete(errands):
                    errands.submit()
                if not self._running and not self._waits_for_batches(errands):
                    break
                await self._control.wake.wait()
                self._control.wake.clear()
            errands.stop_watching()
        self._control.raise_if_failed()
        if held_back := self._schedule.held_back:
            self._control.stop("streak", " ".join(self._why_held_back(*each) for each in held_back.items()))

    def _why_held_back(self, cause: str, count: int) -> str:
        streak = many(self._engine.plan.keys.max_halt_streak, "unit")
        return f"{streak} in a row that had halted on {cause} did not pass, so {count:,} more like them were not sent."

    def _abort(self, error: StorageError) -> None:
        self._storage_failure = error
        self._control.wake.set()

    def _next_job(self) -> Job | None:
        if self._control.is_ending:
            return None
        if job := self._schedule.take_collected():
            return job
        if self._control.may_start_units and self._scope.sends and not self._rework_has_failed:
            return self._schedule.take()
        return None

    def _take_in_batches(self, errands: Errands) -> None:
        """Set aside the jobs that have joined a batch, and bring back those that have left one."""
        for job in self._batched:
            self._running -= 1
            self._schedule.set_aside(job)
            self._control.emit(Event("batched", job.unit.id))
        self._batched.clear()
        if self._engine.recorder.state.batches and self._scope.targets is None and self._scope.sends:
            errands.watch_new_batches()
        outcomes = self._engine.outcomes
        for unit_id in () if self._schedule.has_collected else outcomes.take_new():  # which paces the results
            self._schedule.bring_back(unit_id, may_go_again=unit_id not in outcomes.left_for_next_run)
            self._may_have_budget_back = True
        if self._may_have_budget_back and not (self._running or errands.is_busy or self._schedule.has_collected):
            self._may_have_budget_back = False
            self._try_budget_again()

    def _try_budget_again(self) -> None:
        if self._had_streak:
            return
        self._control.lift_budget_stop()
        for job in self._short_of_budget:
            self._schedule.queue_again(job)
        self._short_of_budget.clear()

    def _are_drafts_complete(self, errands: Errands) -> bool:
        """Results that are coming in may let a later stage add to them."""
        if errands.is_busy and not self._control.is_ending:
            return False
        return not (self._running and self._schedule.may_add_to_a_batch)

    def _waits_for_batches(self, errands: Errands) -> bool:
        """Every batch gets one look. Only one that holds a unit of this command is waited for."""
        if errands.is_submitting:
            return True
        if self._control.is_ending:
            return False
        if errands.is_busy:
            return True
        waiting = (unit_id for batch in errands.watched for unit_id in batch.waiting.values())
        return not self._scope.detach and any(map(self._schedule.is_set_aside, waiting))

    def _collect_finished(self) -> None:
        schedule = self._schedule
        for job in self._finished:
            self._running -= 1
            schedule.finish(job)
            self._control.emit(Event("left", job.unit.id))
            if schedule.streak >= self._engine.plan.keys.max_halt_streak:
                self._had_streak = True
                self._control.stop("streak", f"{schedule.streak} units in a row did not pass, so the run stopped.")
        self._finished.clear()

    def _announce_total(self) -> None:
        total = self._schedule.total
        if total != self._announced_total:
            self._announced_total = total
            self._control.emit(Event("total", count=min(total, self._scope.limit or total)))

    async def _work(self, job: Job) -> None:
        def may_start() -> bool:
            return self._scope.sends and self._control.may_start_units and self._schedule.may_start(job)

        approved = self._scope.targets.get(job.unit.id) if self._scope.targets else None
        was_paused = False
        may_batch = self._schedule.may_batch(job)
        try:
            was_paused = await advance(
                self._engine, job.unit, self._scope.mode, approved, may_start, may_batch=may_batch
            )
        except Unreachable:
            raise  # what the workers have is safe with them
        except HaltlineError as error:
            self._control.fail(error)
        except Exception as error:
            if is_machine_trouble(error):
                self._control.run_out(error)
            elif not self._halt_on_bug(job.unit.id, error):
                raise
        if approved and approved.rework and self._engine.recorder.state.of(job.unit.id).attempts[-1].latest_fault:
            self._rework_has_failed = True
        if self._engine.recorder.state.of(job.unit.id).is_in_a_batch:
            self._batched.append(job)
        else:
            self._finished.append(job)
            if was_paused and self._control.stopped == "budget":
                self._short_of_budget.append(job)
        self._control.wake.set()

    def _halt_on_bug(self, unit_id: str, error: Exception) -> bool:
        """A bug in the middle of an attempt halts that unit, and the others go on. False if there is no attempt."""
        recorder = self._engine.recorder
        history = recorder.state.of(unit_id)
        attempt = history.open_attempt
        if attempt is None or attempt is not history.attempts[-1]:
            return False
        failure = fault("internal_error", "exception", f"{type(error).__name__}: {error}")
        recorder.record_fault(unit_id, failure, trace_of(error))
        assert attempt.latest_fault
        recorder.record(unit_id, ev.Halted(attempt.number, attempt.latest_fault))
        return True
