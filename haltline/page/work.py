"""Each decision is carried out in a thread of its own, so the page stays quick and several can be under way.

The first takes the workspace, and the API hands the others to it, as it would to a run in another process.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from typing import Any

from haltline import api
from haltline.protocol.errors import HaltlineError, Interrupted, Refused, explained
from haltline.protocol.results import Event, Proposal, Settled, Settlement, Status
from haltline.protocol.suggested import with_branch
from haltline.views.text import console, say

Outcome = Settled | Settlement | Status
Start = Callable[..., Coroutine[Any, Any, Outcome]]  # takes `confirm` and `on_event`

_KEPT = 6  # jobs that have ended, of those that went well and of the others
_STATES = ("done", "held", "halted", "skipped")
_DOING = {"sent": "asking the model", "verifying": "verifying", "queued": "waiting its turn", "batched": "in a batch"}


class Job:
    """Its thread only ever sets its fields, and the server only reads them."""

    def __init__(
        self, title: str, units: Collection[str], note: str, start: Start, agrees: Callable[[Proposal], bool]
    ) -> None:
        self.title, self.note = title, note
        self.unit = next(iter(units)) if len(units) == 1 else None
        self.waiting = set(units)  # those that it has yet to finish with
        self.doing = "starting"
        self.question: Proposal | None = None  # what the person has to confirm first
        self.is_listed = False  # Its outcome came too late for the answer to its request, or must not be missed.
        self.can_answer, self.has_ended = asyncio.Event(), asyncio.Event()
        self._states: dict[str, str] = {}
        self._why = ""  # the last fault
        self._has_units, self._agrees, self._loop = bool(units), agrees, asyncio.get_running_loop()
        self._thread = api.in_a_thread(start(confirm=self._confirm, on_event=self._hear))
        self._thread.outcome.add_done_callback(lambda _: self._set(self.has_ended, self.can_answer))

    @property
    def is_under_way(self) -> bool:
        """The first of several jobs ends only with the last of them, but its own units are finished sooner."""
        return not self.has_ended.is_set() and (bool(self.waiting) or not self._has_units)

    @property
    def error(self) -> BaseException | None:
        return self._thread.outcome.exception() if self.has_ended.is_set() else None

    @property
    def outcome(self) -> Any:
        if not self.has_ended.is_set():
            return None
        error = self.error
        return getattr(error, "result", None) if error else self._thread.outcome.result()

    @property
    def has_gone_wrong(self) -> bool:
        found = self.outcome
        has_failed = self.error or not {"halted", "failed"}.isdisjoint(self._endings().values())
        return bool(has_failed or (found and (found.stopped or found.uncommitted)))

    @property
    def said(self) -> str:
        error = self.error
        if isinstance(error, Interrupted) and not (self.outcome and self._states):
            return "interrupted"
        if isinstance(error, HaltlineError):
            return f"{'refused' if isinstance(error, Refused) else 'failed'}: {with_branch(str(error))}"
        if isinstance(error, Exception):
            return f"failed: {explained(error)[1]}"
        if self.is_under_way:
            return self.doing
        endings = self._endings()
        if self.unit in endings:
            return f"{endings[self.unit]}{self._why}"
        counts = Counter(endings.values()).most_common()
        return ", ".join(f"{count:,} {ending}" for ending, count in counts) or "nothing has changed"

    @property
    def notes(self) -> list[str]:
        return [with_branch(note) for note in self.outcome.notes] if self.outcome else []

    def interrupt(self) -> None:
        self._thread.interrupt()

    def _endings(self) -> dict[str, str]:
        """What was heard comes first, since a later decision may have moved the unit before this job could end."""
        found = self.outcome
        units = (
            found.units if isinstance(found, Settled) else found.carried_out if isinstance(found, Settlement) else []
        )
        heard = {} if self.is_under_way else self._states.copy()
        return {unit.id: unit.state for unit in units} | heard

    def _confirm(self, proposal: Proposal) -> bool:
        if not self._agrees(proposal):
            self.question = proposal
            return False
        if proposal.requests:  # It has passed every check, and the rest is slow.
            self._set(self.can_answer)
        return True

    def _hear(self, event: Event) -> None:
        if event.unit is None or (self._has_units and event.unit not in self.waiting):
            return
        if event.type in (*_STATES, "failed"):
            self._states[event.unit] = event.type
            self._why = f" on {event.text}" if event.type in ("halted", "failed") else ""
        elif event.type == "left":
            self.waiting.discard(event.unit)
        elif event.type in _DOING:
            self.doing = _DOING[event.type]
            if not self.can_answer.is_set():
                self._set(self.can_answer)

    def _set(self, *events: asyncio.Event) -> None:
        with suppress(RuntimeError):  # The server has broken off.
            for event in events:
                self._loop.call_soon_threadsafe(event.set)


class Work:
    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._interrupted: list[Job] = []
        self.is_ending = False
        self.has_uncommitted = False  # A file that was to be committed is not.

    @property
    def under_way(self) -> set[str]:
        return set().union(*(job.waiting for job in self._jobs if job.is_under_way))

    @property
    def unfinished(self) -> list[Job]:
        return [job for job in self._jobs if not job.has_ended.is_set()]

    @property
    def listed(self) -> list[Job]:
        """Those under way come first. Good news never pushes bad news off the list."""
        jobs = [job for job in reversed(self._jobs) if job.is_listed]
        ended = [job for job in jobs if not job.is_under_way]
        bad, good = ([job for job in ended if job.has_gone_wrong is is_bad] for is_bad in (True, False))
        return [*(job for job in jobs if job.is_under_way), *bad[:_KEPT], *good[: max(1, _KEPT - len(bad))]]

    def add(self, job: Job) -> None:
        self._forget_old_jobs()
        self._jobs.append(job)

    def interrupt(self) -> None:
        """The first call has each job finish what is in flight, and the second has it abandon that."""
        if not self.is_ending:
            self.is_ending, self._interrupted = True, self.unfinished
        for job in self.unfinished:
            job.interrupt()

    async def end(self) -> int:
        """The page has gone, so the last outcomes are told in the terminal. The answer is the command's exit code."""
        for job in self._interrupted:
            await job.has_ended.wait()
            say(console("err"), f"{job.title}: {job.said}")
        was_interrupted = any(isinstance(job.error, Interrupted) for job in self._jobs)
        self._forget_old_jobs()
        return 130 if was_interrupted else 3 if self.has_uncommitted else 0

    def _forget_old_jobs(self) -> None:
        self.has_uncommitted |= any(job.outcome and job.outcome.uncommitted for job in self._jobs)
        kept = {*self.unfinished, *self.listed}
        self._jobs = [job for job in self._jobs if job in kept]
