"""Start what is ready, wait for something to change, and repeat."""

import asyncio
from functools import partial

from haltline.planner import outline
from haltline.planner.run import Run
from haltline.planner.schedule import Job, Schedule, Scope
from haltline.planner.unit import advance, fail
from haltline.protocol import events as ev
from haltline.protocol.errors import HaltlineError
from haltline.protocol.faults import fault
from haltline.protocol.results import Event


async def drive(run: Run, scope: Scope) -> None:
    schedule = Schedule(run.board, scope, run.left_alone, lambda brief: outline.record_items(run, brief))
    running: set[asyncio.Task[None]] = set()
    finished: list[Job] = []
    failures: list[BaseException] = []
    total = None

    def ended(job: Job, task: asyncio.Task[None]) -> None:
        running.discard(task)
        finished.append(job)
        if not task.cancelled() and (error := task.exception()):
            failures.append(error)
        run.wake.set()

    def abort(error: BaseException) -> None:
        failures.append(error)
        run.wake.set()

    run.record.on_failure = abort
    try:
        while not failures:
            for job in finished:
                schedule.finish(job)
                run.emit(Event("left", job.unit.id))
                if schedule.streak >= run.plan.keys.max_halt_streak:
                    run.stop("streak", f"{schedule.streak} units in a row did not pass, so the run stopped.")
            finished.clear()
            if total != schedule.total:
                total = schedule.total
                run.emit(Event("total", count=min(total, scope.limit or total)))
            while len(running) < run.plan.keys.concurrency and not (run.stopped or run.interrupt.is_set()):
                if (ready := schedule.take()) is None:
                    break
                running.add(task := asyncio.create_task(_work(run, scope, schedule, ready)))
                task.add_done_callback(partial(ended, ready))
            if not running:
                return
            await run.wake.wait()
            run.wake.clear()
        raise failures[0]
    finally:
        await cancel_all(running)


async def cancel_all(tasks: set[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _work(run: Run, scope: Scope, schedule: Schedule, job: Job) -> None:
    name = job.unit.id
    wish = scope.targets.get(name) if scope.targets else None
    try:
        await advance(run, job.unit, scope.mode, wish, lambda: not run.stopped and schedule.may_start(job))
    except HaltlineError:
        raise
    except Exception as error:
        attempt = run.board.state.of(name).open
        if attempt is None or attempt.number != len(run.board.state.of(name).attempts) - 1:
            raise
        fail(run, name, fault("internal_error", "exception", f"{type(error).__name__}: {error}"))
        assert attempt.verdict
        run.record(name, ev.Halted(attempt.number, attempt.verdict))
