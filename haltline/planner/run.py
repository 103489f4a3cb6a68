"""What the units of one command share."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from haltline.briefs.credentials import without_credentials
from haltline.briefs.plan import Plan
from haltline.planner.board import Board
from haltline.planner.prices import Prices
from haltline.planner.recorder import Recorder
from haltline.planner.turns import Turns
from haltline.planner.workspace import Workspace
from haltline.protocol import redact
from haltline.protocol.faults import Fault, fault
from haltline.protocol.ports import Sender
from haltline.protocol.results import Event
from haltline.runs.ledger import Ledger
from haltline.subagents.tools.toolbox import Toolbox

Stop = Literal["interrupted", "budget", "streak", "rate_limit"]


@dataclass
class Pace:
    """How fast one provider is sent requests."""

    slots: asyncio.Semaphore
    line: asyncio.Lock = field(default_factory=asyncio.Lock)
    next_at: float = 0.0
    paused_until: float = 0.0


@dataclass
class Run:
    plan: Plan
    ledger: Ledger
    board: Board
    record: Recorder
    workspace: Workspace
    sender: Sender
    toolbox: Toolbox
    prices: Prices
    environ: Mapping[str, str]
    emit: Callable[[Event], None]
    interrupt: asyncio.Event  # the first Ctrl-C
    commit: bool = False
    stopped: Stop | None = None  # no new unit starts
    notes: list[str] = field(default_factory=list)
    paces: dict[str, Pace] = field(default_factory=dict)
    turns: Turns = field(default_factory=Turns)
    git: asyncio.Lock = field(default_factory=asyncio.Lock)
    requests_out: int = 0
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    wake: asyncio.Event = field(default_factory=asyncio.Event)  # something may have become ready
    left_alone: set[str] = field(default_factory=set)  # units that recovery has just halted

    @cached_property
    def child_environ(self) -> dict[str, str]:
        return without_credentials(self.plan, self.environ)

    def stop(self, why: Stop, note: str) -> None:
        if self.stopped is None:
            self.stopped = why
            self.notes.append(note)

    def notice(self, text: str) -> None:
        self.emit(Event("notice", text=self.clean(text, 1000)))

    def clean(self, text: str, size: int = 400) -> str:
        return redact.line(text, self.board.contents.secrets, size)

    def clean_fault(self, failure: Fault) -> Fault:
        return fault(failure.kind, failure.cause, self.clean(failure.message, 600))

    async def sleep_until(self, moment: float) -> None:
        """Or until the first Ctrl-C."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.interrupt.wait(), max(0.0, moment - time.monotonic()))
