"""The state of a plan is a pure fold of the ledger's events.

This class keeps every unit in memory. Commands use `index/paged.py`, which gives the same answers without doing so.
"""

from collections.abc import Iterable, Iterator
from typing import assert_never

from msgspec import structs

from haltline.protocol import events as ev
from haltline.protocol.ids import UnitId
from haltline.runs import fold
from haltline.runs.attempt import Attempt, SentRequest
from haltline.runs.batch import Batch, Queue
from haltline.runs.history import RecordedState, UnitHistory
from haltline.runs.spending import Charged, Recent, Spent

PLAN = ""  # stands in place of a unit's id, for an event about the whole plan
TRIAL = "/trial/"  # starts the id of each try of a trial, which no brief's id can

UNTOUCHED = UnitHistory()


class State:
    def __init__(self, records: Iterable[tuple[int, ev.Record]] = ()) -> None:
        """Each record comes with the number of its row in the ledger."""
        self._units: dict[str, UnitHistory] = {}
        self._halted: dict[str, set[str]] = {}
        self.outline: list[ev.BriefOutline] = []
        self.listed: dict[str, ev.Listed] = {}
        self.unclosed = False  # its last writer is still at work, or died
        self.since = 0  # the row at which the plan last started over
        self.charged = Charged()  # since the plan last finished or started over
        self.recent = Recent()  # whatever the plan has done
        self.spent = Spent()  # since it last started over
        self.longest_passed: dict[str, int] = {}  # the most output tokens of a reply that has passed, by brief
        self.batches: dict[str, Batch] = {}  # those that are not over, by label
        self.batch_ids: set[str] = set()  # of all that were ever submitted
        self.queues: dict[str, Queue] = {}  # by provider/model, of those that have turned a batch away
        for row, (unit_id, at, event) in records:
            self.apply(row, unit_id, at, event)

    @property
    def halted(self) -> dict[str, set[str]]:
        """These are the halted units, for each brief that has any."""
        return self._halted

    @property
    def batches_out(self) -> dict[str, Batch]:
        """A batch is out if the provider has it, or may have it."""
        return {label: batch for label, batch in self.batches.items() if batch.submitted is not None and batch.waiting}

    def of(self, unit_id: str) -> UnitHistory:
        return self._units.get(unit_id, UNTOUCHED)

    def state_of(self, unit_id: str) -> RecordedState:
        """For going through many units, this can be much quicker than `of`."""
        return self.of(unit_id).state

    def histories(self) -> Iterator[tuple[str, UnitHistory]]:
        return iter(self._units.items())

    def unfinished(self) -> list[str]:
        """A unit is unfinished if it has an open attempt, a decision or a journal, and does not wait in a batch."""
        return sorted(unit_id for unit_id, history in self.histories() if history.is_unfinished)

    def apply(self, row: int, unit_id: str, at: float, event: ev.Event) -> None:
        if unit_id == PLAN:
            assert isinstance(event, ev.PlanEvent)
            self._apply_to_plan(row, at, event)
            return
        history = self._to_change(unit_id)
        was_halted = history.state == "halted"
        if type(event) is ev.Sent:
            self._apply_sent(unit_id, history, row, at, event)
        elif type(event) is ev.Received or type(event) is ev.Returned:
            self._apply_outcome(history, row, at, event)
        else:
            fold.apply(history, row, at, event)
        if type(event) is ev.Done or type(event) is ev.Held:
            self._note_pass(unit_id, history.attempts[event.attempt])
        if was_halted != (history.state == "halted"):
            self._index_halt(unit_id, is_halted=not was_halted)

    def suppose(self, unit_id: str, event: ev.Event) -> None:
        """The event is what the next writer will record. It is applied as of the unit's last known moment."""
        last = self.of(unit_id).attempts[-1]
        self.apply(last.row, unit_id, last.ended, event)

    def _to_change(self, unit_id: str) -> UnitHistory:
        if unit_id not in self._units:
            self._units[unit_id] = UnitHistory()
        return self._units[unit_id]

    def _restart_units(self, at: float, event: ev.Restarted) -> None:
        for history in self._units.values():
            fold.restart(history, at, event)

    def _apply_to_plan(self, row: int, at: float, event: ev.PlanEvent) -> None:
        match event:
            case ev.Opened():
                self.unclosed = True
            case ev.Closed():
                self.unclosed = False
            case ev.Outlined():
                self.outline = event.briefs
            case ev.Listed():
                self.listed[event.brief] = event
            case ev.Finished():
                self.queues.clear()
                self._start_budget_again()
            case ev.Restarted():
                self.queues.clear()
                self._start_budget_again()
                self.spent = Spent()
                self.since = row
                self._halted.clear()
                self.longest_passed.clear()
                self._restart_units(at, event)
            case ev.BatchOpened():
                self.batches[event.label] = Batch(event)
            case ev.BatchBegun():
                self.batches[event.label].begin(at, event)
            case ev.BatchSubmitted():
                self.batches[event.label].id = event.id
                self.batch_ids.add(event.id)
            case ev.BatchRefused():
                self.queues.setdefault(self.batches[event.label].model_id, Queue()).take_refusal(at, event)
            case _:
                assert_never(event)

    def _start_budget_again(self) -> None:
        """Batches that are out go on counting, since one can outlast the brief that it was for."""
        self.charged = structs.replace(self.recent.in_batches)

    def _apply_sent(self, unit_id: str, history: UnitHistory, row: int, at: float, event: ev.Sent) -> None:
        fold.apply(history, row, at, event)
        attempt = history.attempts[-1]
        self.recent.open_minute(at)
        self._count(attempt, attempt.requests[-1], 1)
        if event.batch:
            batch = self.batches[event.batch]
            batch.waiting[event.request_key] = unit_id
            batch.requests += 1

    def _apply_outcome(self, history: UnitHistory, row: int, at: float, event: ev.Received | ev.Returned) -> None:
        attempt = history.attempts[-1]
        request = attempt.request(event.request_key if type(event) is ev.Received else None)
        self._count(attempt, request, -1)
        fold.apply(history, row, at, event)
        if type(event) is ev.Received:
            self._count(attempt, request, 1)
        if label := request.sent.batch:
            self._leave_batch(self.batches[label], request.sent.request_key, event)

    def _leave_batch(self, batch: Batch, request_key: str, outcome: ev.Received | ev.Returned) -> None:
        del batch.waiting[request_key]
        if type(outcome) is ev.Received:
            batch.count(outcome)
        if not batch.waiting:
            del self.batches[batch.label]
            if batch.answers and batch.model_id in self.queues:
                self.queues[batch.model_id].take_answered(batch)

    def _count(self, attempt: Attempt, request: SentRequest, times: int) -> None:
        self.charged.add(request, times)
        self.recent.add(request, times)
        if attempt.row > self.since:
            self.spent.add(request, times)

    def _note_pass(self, unit_id: str, attempt: Attempt) -> None:
        answer = attempt.last_received
        if answer and answer.usage and answer.usage.output_tokens:
            brief = UnitId.parse(unit_id).brief
            self.longest_passed[brief] = max(self.longest_passed.get(brief, 0), answer.usage.output_tokens)

    def _index_halt(self, unit_id: str, *, is_halted: bool) -> None:
        brief = UnitId.parse(unit_id).brief
        if is_halted:
            self._halted.setdefault(brief, set()).add(unit_id)
            return
        self._halted[brief].remove(unit_id)
        if not self._halted[brief]:
            del self._halted[brief]
