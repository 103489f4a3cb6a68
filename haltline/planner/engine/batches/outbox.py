import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from haltline.planner.engine.batches.waves import Load, Waves
from haltline.planner.engine.control import Control
from haltline.planner.engine.outcomes import Outcomes
from haltline.protocol import events as ev
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import ModelId
from haltline.protocol.messages import Contract, Exchange, Prompt, Request
from haltline.protocol.ports import GivenBack, NoRoom
from haltline.protocol.results import Event
from haltline.protocol.wording import many
from haltline.runs.recorder import Recorder
from haltline.runs.state import PLAN
from haltline.subagents.senders.batches import Unanswered
from haltline.subagents.senders.batches.base import BatchService
from haltline.subagents.senders.batches.refusals import TurnedAway

ServiceOf = Callable[[str, str], Awaitable[BatchService]]  # by provider and model
_Kind = tuple[str, str, Contract, int]

_MOST_BYTES = 20_000_000  # of all drafts together. The providers take ten times that, but drafts are held in memory


@dataclass
class _Draft:
    label: str
    model: str  # with its provider
    service: BatchService
    lines: list[bytes] = field(default_factory=list)
    size: int = 0
    tokens: int = 0


class Outbox:
    waves: Waves  # It is set by Batches, since each of the two asks the other.

    def __init__(self, service_of: ServiceOf, recorder: Recorder, control: Control, outcomes: Outcomes) -> None:
        self.service_of = service_of
        self._salt = secrets.token_hex(8)
        self.turn = asyncio.Lock()  # held by the request that is joining, and while a batch is submitted
        self.submitting: str | None = None  # a label
        self.submitted: set[str] = set()  # the labels that this process has submitted, or tried to
        self.recorder, self.control, self.outcomes = recorder, control, outcomes
        self._drafts: dict[_Kind, _Draft] = {}

    @property
    def has_drafts(self) -> bool:
        return bool(self._drafts)

    def drafted_tokens(self, model: str) -> int:
        return sum(draft.tokens for draft in self._drafts.values() if draft.model == model)

    async def make_room(self, request: Request, service: BatchService, line: bytes, tokens: int) -> None:
        """Full drafts are submitted. A request that is over the limit by itself gets a batch of its own.

        NoRoom is raised if the request must wait for a later wave.
        """
        model, draft = _model(request), self._drafts.get(_kind(request))
        if draft and (
            len(draft.lines) >= service.most_requests or draft.size + _size(line) > self.waves.most_bytes(model)
        ):
            await self._submit(_kind(request))
        room = min(service.most_bytes, _MOST_BYTES) - _size(line)
        while self._drafts and sum(each.size for each in self._drafts.values()) > room:
            await self._submit(max(self._drafts, key=lambda kind: self._drafts[kind].size))
        if not self.waves.admits(model, tokens):
            raise NoRoom

    def add(
        self, request: Request, service: BatchService, line: bytes, tokens: int, record_sent: Callable[[str], None]
    ) -> None:
        draft = self._drafts.get(_kind(request)) or self._open(request, service)
        record_sent(draft.label)
        self._drafts[_kind(request)] = draft
        draft.lines.append(line)
        draft.size += _size(line)
        draft.tokens += tokens

    async def submit_all(self) -> None:
        async with self.turn:
            for kind in list(self._drafts):
                await self._submit(kind)

    def _open(self, request: Request, service: BatchService) -> _Draft:
        label = f"haltline-{secrets.token_hex(8)}"
        form = Request(
            request.provider,
            request.api,
            request.model,
            Prompt("", [], "", ""),
            request.contract,
            request.max_tokens,
            request.timeout,
            dialect=request.dialect,
        )
        stored = self.recorder.contents.put_value(form)
        self.recorder.record(PLAN, ev.BatchOpened(label, request.provider, request.model, stored))
        return _Draft(label, _model(request), service)

    async def _submit(self, kind: _Kind) -> None:
        draft = self._drafts.pop(kind)
        self.submitting = draft.label
        self.submitted.add(draft.label)
        await self._hand_over(draft)
        self.submitting = None
        self.control.wake.set()

    async def _hand_over(self, draft: _Draft) -> None:
        recorder, control = self.recorder, self.control
        batch = recorder.state.batches[draft.label]
        what = f"a batch of {many(batch.requests, 'request')}"
        try:
            key = f"{self._salt}:{await draft.service.key_digest(self._salt)}"
            load = Load(batch.requests, draft.tokens, draft.size)
            if self.waves.pause(draft.model) or not self.waves.has_room(draft.model, load):  # by a newer refusal
                self.outcomes.end_batch(batch.label, GivenBack(may_go_again=True))
                return
            recorder.record(PLAN, ev.BatchBegun(batch.label, key, draft.tokens, draft.size))
            await recorder.durable()
            if control.is_ending:
                self.outcomes.end_batch(batch.label, GivenBack())
                return
            control.emit(Event("batch", text=f"submitting {what} to {batch.provider}", count=batch.requests))
            batch_id = await draft.service.submit(draft.lines, batch.label)
        except TurnedAway as error:
            self.outcomes.end_batch(batch.label, self.waves.take_refusal(batch, error.refusal, batch.requests))
        except Faulted as error:
            self.outcomes.end_batch(batch.label, Exchange(billed=False, fault=recorder.redacted_fault(error.fault)))
        except Unanswered as error:
            control.notice(f"{batch.provider} did not confirm {what} ({error}). It is looked for, and not sent again.")
        else:
            recorder.record(PLAN, ev.BatchSubmitted(batch.label, batch_id))
        await recorder.durable()


def _model(request: Request) -> str:
    return str(ModelId(request.provider, request.model))


def _kind(request: Request) -> _Kind:
    return request.provider, request.model, request.contract, request.max_tokens


def _size(line: bytes) -> int:
    return len(line) + 1  # with what parts it from the next
