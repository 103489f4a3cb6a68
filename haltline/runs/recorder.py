"""A plan's record is written only here: each event goes into the ledger, into the state, and to the listeners.

All that is recorded within a few turns of the event loop shares one time and one commit. Whoever is about to act on the
world awaits `durable` first, so that the record of the act is on disk before the act.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from haltline.protocol import events as ev
from haltline.protocol import redact
from haltline.protocol.errors import StorageError
from haltline.protocol.faults import Fault, fault
from haltline.protocol.limits import TRACE_CHARS
from haltline.protocol.ports import Paused
from haltline.protocol.secrets import Secrets
from haltline.runs.contents import Contents
from haltline.runs.index.paged import PagedState
from haltline.runs.storage.ledger import Ledger

Listener = Callable[[str, ev.Event], None]

# A reply takes several turns to get from its socket to the record, and its successor to the gate. Waiting for those
# lets more units share a commit. An idle loop makes these turns in microseconds.
_TURNS_PER_COMMIT = 8


class Recorder:
    def __init__(
        self, ledger: Ledger, state: PagedState, plan_name: str, secrets: Secrets, *, owes_audit: bool = False
    ) -> None:
        self._owes_audit = owes_audit and not ledger.was_audited
        self.ledger, self.state = ledger, state
        self.contents = Contents(ledger, secrets)
        self.on_failure: Callable[[StorageError], None] = lambda _: None
        self.on_loss: Callable[[], None] = lambda: None  # the ledger's files were lost, and put back
        self.supposed: dict[str, list[ev.Restated]] = {}  # by unit. They go on record before its next event
        self._plan_name = plan_name
        self._listeners: list[Listener] = []
        self._loop = asyncio.get_running_loop()
        self._commit_is_due = False
        self._now = 0.0
        self._waiting: list[asyncio.Future[None]] = []

    def listen(self, listener: Listener) -> None:
        """A listener is told of each event once the state includes it."""
        self._listeners.append(listener)

    def audit_once(self) -> None:
        """This comes before a command's first act, so that nothing is done on the word of a damaged record."""
        if self._owes_audit:
            self.commit()
            self.ledger.audit()
            self.state.audit()
            self._owes_audit = False

    def record(self, unit_id: str, event: ev.Event) -> None:
        """A request raises Paused in place of being recorded, if the ledger's files were lost."""
        if type(event) is ev.Sent:
            self.ledger.check()
            if self.ledger.loss:
                self.on_loss()
                raise Paused
        for earlier in self.supposed.pop(unit_id, ()):
            self.record(unit_id, earlier)
        self._commit_soon()
        self.state.apply(self.ledger.row_for(self._plan_name, unit_id, self._now, event), unit_id, self._now, event)
        self.ledger.append(self._plan_name, unit_id, self._now, event)
        for listener in self._listeners:
            listener(unit_id, event)
        if type(event) is ev.Listed or type(event) is ev.Restarted:
            self.commit()  # these bear on every unit, and the index takes them in only from the ledger

    def record_fault(self, unit_id: str, failure: Fault, trace: str | None = None) -> None:
        number = len(self.state.of(unit_id).attempts) - 1
        if trace:
            trace, _ = redact.sample(trace, self.contents.secrets, size=TRACE_CHARS)
        self.record(unit_id, ev.Failed(number, self.redacted_fault(failure), trace=trace))

    async def durable(self) -> None:
        """The wait ends once all that was recorded is on disk."""
        waiter = self._loop.create_future()
        self._waiting.append(waiter)
        self._commit_soon()
        await waiter

    def commit(self) -> None:
        """Code that must not be interrupted by a wait calls this in place of `durable`."""
        self.ledger.commit()
        if self.ledger.loss:
            self.on_loss()
        if self.state.should_be_saved:
            self.state.save()

    def save_index(self) -> None:
        """A failure does no harm, since the next command only has more to catch up on."""
        with suppress(StorageError):
            self.commit()
            self.state.save()

    def redacted(self, text: str, size: int = 400) -> str:
        return redact.line(text, self.contents.secrets, size)

    def redacted_fault(self, failure: Fault) -> Fault:
        return fault(failure.kind, failure.cause, self.redacted(failure.message, 600))

    def _commit_soon(self) -> None:
        if not self._commit_is_due:
            self._commit_is_due = True
            self._now = time.time()
            self._flush_after(_TURNS_PER_COMMIT)

    def _flush_after(self, turns: int) -> None:
        if turns:
            self._loop.call_soon(self._flush_after, turns - 1)
            return
        waiting, self._waiting = self._waiting, []
        self._commit_is_due = False
        failure = None
        try:
            self.commit()
        except StorageError as error:
            failure = error
            self.on_failure(error)
        for waiter in waiting:
            if waiter.done():  # its task was cancelled
                continue
            if failure:
                waiter.set_exception(failure)
            else:
                waiter.set_result(None)
