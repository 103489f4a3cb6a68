import asyncio
import os
import signal
import threading
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, TypeVar

from haltline.protocol.errors import Interrupted, Refused
from haltline.protocol.results import Event

T = TypeVar("T")

_interrupt: ContextVar[asyncio.Event | None] = ContextVar("interrupt", default=None)
# the loop that stands still until a blocking call, made from inside it, returns
blocked_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("blocked_loop", default=None)


def interrupt() -> asyncio.Event:
    """The first Ctrl-C sets this event. In a caller's own event loop nothing does, and one cancels to stop."""
    return _interrupt.get() or asyncio.Event()


def has_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def run_to_end(work: Coroutine[Any, Any, T], emit: Callable[[Event], None] | None) -> T:
    """The first Ctrl-C or a lost terminal asks for a pause. Any other signal cancels. Both raise Interrupted."""
    if has_a_loop():
        work.close()
        raise Refused("an event loop is running here, so await the async form instead: arun for run, and so on")
    asked = asyncio.Event()
    terminals = [number for number in range(3) if os.isatty(number)]

    results: list[T] = []  # not the task's own result, of which asyncio.run would make a repr, however large

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        _interrupt.set(asked)

        def on_signal(number: int) -> None:
            is_hangup = number not in (signal.SIGINT, signal.SIGTERM)
            if is_hangup and not all(map(os.isatty, terminals)):
                pass  # nobody asked to abandon what is being paid for, however often the shell repeats the signal
            elif number != signal.SIGINT or asked.is_set():
                task.cancel()
            elif emit:
                emit(Event("notice", text="Finishing what is in flight. Press Ctrl-C again to abandon it."))
            asked.set()

        with ExitStack() as stack:
            for number in _signals_to_handle():
                earlier = signal.signal(number, lambda got, _: loop.call_soon_threadsafe(on_signal, got))
                stack.callback(signal.signal, number, earlier)
            results.append(await work)

    try:
        asyncio.run(main())
    except asyncio.CancelledError:
        raise Interrupted(None) from None
    if asked.is_set():
        raise Interrupted(results[0])
    return results[0]


def _signals_to_handle() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():
        return []
    handled = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        handled.append(signal.SIGHUP)
    return handled
