import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from haltline.planner.engine.signals import blocked_loop, has_a_loop, interrupt, run_to_end
from haltline.protocol.results import Event

T = TypeVar("T")


def block_on(work: Coroutine[Any, Any, T], emit: Callable[[Event], None] | None) -> T:
    if not has_a_loop():
        return run_to_end(work, emit)
    # A thread cannot run two loops, so the work gets a thread of its own, and this one passes Ctrl-C on to it.
    on_interrupt: Future[Callable[[], object]] = Future()

    async def interruptible() -> T:
        loop, task, asked = asyncio.get_running_loop(), asyncio.current_task(), interrupt()
        assert task

        def stop() -> None:
            if asked.is_set():
                task.cancel()
            elif emit:
                emit(Event("notice", text="Finishing what is in flight. Interrupt again to abandon it."))
            asked.set()

        on_interrupt.set_result(lambda: loop.call_soon_threadsafe(stop))
        return await work

    context = contextvars.copy_context()
    context.run(blocked_loop.set, asyncio.get_running_loop())
    with ThreadPoolExecutor(1, "haltline") as thread:
        outcome = thread.submit(context.run, run_to_end, interruptible(), emit)
        was_interrupted = False
        while not outcome.done():
            try:
                if was_interrupted:  # passed on inside the `try`, because the next Ctrl-C can come meanwhile
                    was_interrupted = False
                    with suppress(RuntimeError):  # its loop has just closed
                        on_interrupt.result()()
                wait([outcome], timeout=0.2)  # on Windows, Ctrl-C does not end a wait
            except KeyboardInterrupt:
                was_interrupted = True
        return outcome.result()
