"""The API's work is run to its end for a caller that does not await it, or in a thread while the caller goes on."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, Generic, TypeVar

from haltline.planner.engine.signals import blocked_loop, has_a_loop, interrupt, run_to_end
from haltline.protocol.results import Event

T = TypeVar("T")


class InAThread(Generic[T]):
    """The work has a thread and a loop of its own, and the caller's context variables."""

    def __init__(self, work: Coroutine[Any, Any, T], emit: Callable[[Event], None] | None) -> None:
        self._emit = emit
        self._on_interrupt: Future[Callable[[], object]] = Future()
        thread = ThreadPoolExecutor(1, "haltline")
        self.outcome: Future[T] = thread.submit(contextvars.copy_context().run, run_to_end, self._do(work), emit)
        thread.shutdown(wait=False)

    def interrupt(self) -> None:
        """The first call has it finish what is in flight, and the second has it abandon that."""
        with suppress(RuntimeError):  # its loop has just closed
            self._on_interrupt.result()()

    async def _do(self, work: Coroutine[Any, Any, T]) -> T:
        loop, task, asked = asyncio.get_running_loop(), asyncio.current_task(), interrupt()
        assert task

        def stop() -> None:
            if asked.is_set():
                task.cancel()
            elif self._emit:
                self._emit(Event("notice", text="Finishing what is in flight. Interrupt again to abandon it."))
            asked.set()

        self._on_interrupt.set_result(lambda: loop.call_soon_threadsafe(stop))
        return await work


def block_on(work: Coroutine[Any, Any, T], emit: Callable[[Event], None] | None) -> T:
    if not has_a_loop():
        return run_to_end(work, emit)
    # A thread cannot run two loops, so the work gets a thread of its own, and this one passes Ctrl-C on to it.
    context = contextvars.copy_context()
    context.run(blocked_loop.set, asyncio.get_running_loop())
    running = context.run(InAThread, work, emit)
    was_interrupted = False
    while not running.outcome.done():
        try:
            if was_interrupted:  # passed on inside the `try`, because the next Ctrl-C can come meanwhile
                was_interrupted = False
                running.interrupt()
            wait([running.outcome], timeout=0.2)  # on Windows, Ctrl-C does not end a wait
        except KeyboardInterrupt:
            was_interrupted = True
    return running.outcome.result()
