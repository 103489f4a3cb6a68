"""How each request in a batch ends. Its unit then goes on by the usual steps, when the loop next looks."""

from haltline.planner.engine.control import Control
from haltline.planner.engine.sending.budget import Budget
from haltline.protocol import events as ev
from haltline.protocol.faults import Fault
from haltline.protocol.messages import Exchange
from haltline.runs.batch import Batch
from haltline.runs.recorder import Recorder


class Outcomes:
    def __init__(self, recorder: Recorder, budget: Budget, control: Control) -> None:
        self.left_for_next_run: set[str] = set()  # units whose request came back unbilled
        self._recorder, self._budget, self._control = recorder, budget, control
        self._new: list[str] = []

    def take_new(self) -> list[str]:
        """The units that have left their batch since this was last asked."""
        new, self._new = self._new, []
        return new

    def answer(self, batch: Batch, request_key: str, answer: Exchange) -> None:
        unit_id = batch.waiting[request_key]
        self._budget.record_answer(unit_id, request_key, batch.provider, batch.model, answer)
        if answer.fault:
            self._recorder.record_fault(unit_id, answer.fault)
        self._tell_loop(unit_id)

    def fail_all(self, batch: Batch, failure: Fault, *, may_be_billed: bool) -> None:
        answer = Exchange(billed=may_be_billed, fault=self._recorder.redacted_fault(failure))
        for request_key in list(batch.waiting):
            self.answer(batch, request_key, answer)

    def give_back(self, batch: Batch, request_key: str, *, may_go_again: bool = False) -> None:
        """Only for a request that was certainly not billed."""
        unit_id = batch.waiting[request_key]
        self._recorder.record(unit_id, ev.Returned())
        if not may_go_again:
            self.left_for_next_run.add(unit_id)
        self._tell_loop(unit_id)

    def give_all_back(self, batch: Batch, *, may_go_again: bool = False) -> None:
        for request_key in list(batch.waiting):
            self.give_back(batch, request_key, may_go_again=may_go_again)

    def _tell_loop(self, unit_id: str) -> None:
        self._new.append(unit_id)
        self._control.wake.set()
