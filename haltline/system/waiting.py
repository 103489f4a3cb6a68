"""Some work must not be left half done, however often the task that waits for it is cancelled."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def to_the_end(work: Awaitable[T]) -> T:
    """A cancellation takes effect only once the work has ended."""
    running = asyncio.ensure_future(work)
    cancellation = None
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError as error:
            cancellation = error
    result = running.result()
    if cancellation:
        raise cancellation
    return result


async def off_the_loop(work: Callable[[], T]) -> T:
    """The work runs in a thread, and to its end even if the caller is cancelled."""
    try:
        running = in_a_thread(work)
    except RuntimeError:  # the machine has no thread to give, and a rollback must still happen
        return work()
    return await to_the_end(running)


def in_a_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """The work gets a thread of its own, because the loop's few shared threads are needed to look up host names."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run).start()
    return asyncio.wrap_future(outcome)
