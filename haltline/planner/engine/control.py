"""Whether a run goes on, and what it tells the person who started it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from haltline.protocol import redact
from haltline.protocol.results import Event
from haltline.protocol.secrets import Secrets

Stop = Literal["interrupted", "budget", "streak", "rate_limit"]


class Control:
    def __init__(self, interrupt: asyncio.Event, emit: Callable[[Event], None], secrets: Secrets) -> None:
        self.emit = emit
        self.notes: list[str] = []  # shown when the command ends
        self.uncommitted: list[str] = []  # files that --commit could not commit
        self.wake = asyncio.Event()  # set when some unit may have become ready
        self._interrupt, self._secrets = interrupt, secrets
        self._stop: Stop | None = None

    @property
    def is_interrupted(self) -> bool:
        """After the first Ctrl-C nothing more leaves, not even the next turn of a conversation."""
        return self._interrupt.is_set()

    @property
    def stopped(self) -> Stop | None:
        """Why no new unit starts."""
        return "interrupted" if self.is_interrupted else self._stop

    def stop(self, why: Stop, note: str) -> None:
        if self._stop is None:
            self._stop = why
            self.notes.append(note)

    def notice(self, text: str) -> None:
        """Shown at once."""
        self.emit(Event("notice", text=redact.line(text, self._secrets, 1000)))

    async def sleep_until(self, moment: float) -> None:
        """Or until the first Ctrl-C."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._interrupt.wait(), max(0.0, moment - time.monotonic()))
