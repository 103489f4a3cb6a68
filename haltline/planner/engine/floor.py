"""A person's decision can join a command that is at work. Each has a loop of its own, and they share this floor."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from haltline.briefs.expand import Unit
from haltline.planner.rules.running import Running
from haltline.protocol import events as ev


class Floor:
    def __init__(self) -> None:
        self.running = Running()
        self.is_open = asyncio.Event()  # while the command's own loop goes round
        self.guests = 0  # The command does not end before they have left.
        self.targets: dict[str, Unit] = {}  # the units that decisions are being carried out on
        self.decided: list[Unit] = []  # those that guests have finished with, until the command has looked at them
        self.wanting_room: set[object] = set()  # the guests' loops that wait for a job to end. They go first.
        self.listeners: dict[str, Callable[[ev.Told], None]] = {}  # by unit, the attempts that can take a note now
        self.guests_jobs = 0  # that have ended. They count in the command's progress.
        self.commit_terms: ev.Owed | None = None  # They are settled once, as the first that commits begins.
        self.may_commit = False  # If not, no time is spent on looking for commits that are due.
        self.committing = asyncio.Lock()
        self._wakes: set[asyncio.Event] = set()

    def busy(self) -> dict[str, Unit]:
        return {job.unit.id: job.unit for job in self.running.jobs.values()} | self.targets

    @contextmanager
    def waking(self, wake: asyncio.Event) -> Iterator[None]:
        self._wakes.add(wake)
        try:
            yield
        finally:
            self._wakes.discard(wake)

    def wake_others(self, own: asyncio.Event | None = None) -> None:
        for wake in self._wakes:
            if wake is not own:
                wake.set()

    @contextmanager
    def hosting(self) -> Iterator[None]:
        self.guests += 1
        try:
            yield
        finally:
            self.guests -= 1
            self.wake_others()
