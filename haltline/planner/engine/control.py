import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Literal

from haltline.protocol import redact
from haltline.protocol.errors import HaltlineError, StorageError
from haltline.protocol.results import Event
from haltline.protocol.secrets import Secrets

Stop = Literal["interrupted", "budget", "streak", "rate_limit"]


class Control:
    def __init__(self, interrupt: asyncio.Event, emit: Callable[[Event], None], secrets: Secrets) -> None:
        self.emit = emit
        self.notes: list[str] = []  # shown when the command ends
        self.uncommitted: list[str] = []  # files that --commit could not commit
        self.commits_tried: dict[tuple[str, int], Literal["failed", "ended"]] = {}  # by unit, and its row as done
        self.targets: Collection[str] = ()  # the units of the decision that is being carried out
        self.wake = asyncio.Event()  # set when some unit may have become ready
        self._interrupt, self._secrets = interrupt, secrets
        self._stop: Stop | None = None
        self._stop_note = ""
        self._failure: HaltlineError | None = None

    @property
    def is_interrupted(self) -> bool:
        """After the first Ctrl-C nothing more leaves, not even the next turn of a conversation."""
        return self._interrupt.is_set()

    @property
    def stopped(self) -> Stop | None:
        return "interrupted" if self.is_interrupted else self._stop

    @property
    def may_start_units(self) -> bool:
        return self.stopped is None and self._failure is None

    @property
    def is_ending(self) -> bool:
        """An ending command leaves as soon as it can. After any other stop, batches are still seen through."""
        return self.is_interrupted or self._failure is not None

    def fail(self, error: HaltlineError) -> None:
        """The command is to end with this error, but only once the replies that are being paid for are on record."""
        self._failure = self._failure or error

    def run_out(self, what: object) -> None:
        """This machine has run out of something, which is no unit's fault."""
        advice = "The replies so far are kept. Free some, or lower concurrency, then: haltline resume"
        self.fail(StorageError(f"this machine has run out of resources ({what}). {advice}"))

    def raise_if_failed(self) -> None:
        if self._failure:
            raise self._failure

    def stop(self, why: Stop, note: str) -> None:
        if self._stop is None:
            self._stop, self._stop_note = why, note
            self.notes.append(note)

    def lift_budget_stop(self) -> None:
        """A batch has given back what it had reserved and did not use."""
        if self._stop == "budget":
            self._stop = None
            self.notes.remove(self._stop_note)

    def notice(self, text: str) -> None:
        self.emit(Event("notice", text=redact.line(text, self._secrets, 1000)))

    async def interrupted(self) -> None:
        await self._interrupt.wait()

    async def sleep_until(self, moment: float) -> None:
        """The first Ctrl-C cuts the sleep short."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._interrupt.wait(), max(0.0, moment - time.monotonic()))
