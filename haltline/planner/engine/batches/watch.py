"""A watch finds a batch if its id was lost, polls it until it ends, and reads its results."""

import asyncio
import time
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing

from haltline.briefs.connections.environment import provider_mistakes
from haltline.briefs.plan import Plan
from haltline.planner.engine.batches.outbox import Outbox
from haltline.protocol import events as ev
from haltline.protocol.faults import Fault, Faulted, fault
from haltline.protocol.messages import Exchange, Request
from haltline.protocol.ports import Collected, GivenBack
from haltline.protocol.results import Event
from haltline.protocol.wording import many
from haltline.runs.batch import Batch
from haltline.runs.state import PLAN
from haltline.subagents.senders.batches import Search, Unanswered, refusals
from haltline.subagents.senders.batches.base import BatchService
from haltline.subagents.senders.batches.refusals import Refusal

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 60.0  # seconds between two looks
_SLOWING = 1.5
_LONGEST_SEARCH = 26 * 3600  # seconds. By then every batch that could be the lost one has expired
_KEY_REFUSED = ("HTTP 401", "HTTP 403")  # by the message, since a key_command that fails has the same cause


class Watch:
    def __init__(self, plan: Plan, environ: Mapping[str, str], outbox: Outbox, batch: Batch, *, cancels: bool) -> None:
        self.batch = batch
        self.is_busy = True  # it has yet to have its first look, or results are coming in
        self.is_over = False
        self._plan, self._environ, self._outbox = plan, environ, outbox
        self._recorder, self._control, self._outcomes = outbox.recorder, outbox.control, outbox.outcomes
        self._cancels = self._owes_cancel = cancels
        self._was_submitted_here = batch.label in outbox.submitted
        self._has_results = False
        self._outcome_of_rest: Collected | None = None  # once it is known that no more results will come
        self._turned_away: set[str] = set()  # the keys of requests that met a limit, which `_refusal` gives
        self._refusal: Refusal | None = None
        self._said: set[str] = set()

    async def run(self, *, waits_for_loop: bool = False) -> None:
        """The watch lasts until the batch is over, or is out of this command's reach, or the command is ending."""
        await self._outcomes.collect(self._collect, self.batch.label, waits_for_loop=waits_for_loop)
        self.is_busy, self.is_over = False, True
        self._control.wake.set()

    async def _collect(self, request_keys: Collection[str]) -> AsyncGenerator[dict[str, Collected]]:
        """`request_keys` is a view of the batch's waiting requests, which shrinks as their outcomes are recorded."""
        pause = _FIRST_PAUSE
        while request_keys and not self._control.is_ending:
            try:
                service = await self._look()
                if service and self._has_results:
                    async with self._outcomes.download_turn, aclosing(self._results(service)) as results:
                        async for result in results:
                            yield result
            except Unanswered as error:
                self._say_once("unanswered", f"No answer about {self._name} ({error}). It is asked about again later.")
            except Faulted as error:
                await self._take_failure(error.fault)
            if self._outcome_of_rest is not None:
                # All at once: a lost batch is known by its size, so a crash must not leave a part of one waiting.
                yield dict.fromkeys(request_keys, self._outcome_of_rest) | self._outcomes_of_turned_away()
            if self.is_over or not request_keys:
                return
            self.is_busy = False
            self._control.wake.set()
            await self._control.sleep_until(time.monotonic() + pause)
            pause = min(_LONGEST_PAUSE, pause * _SLOWING)

    async def why_shut_out(self, *, insists: bool) -> str | None:
        """A silent provider shuts no batch out for good. Nor does a missing or other key, unless a person `insists`."""
        batch = self.batch
        if why := self._why_out_of_reach():
            return why if insists or batch.provider not in self._plan.providers else None
        try:
            service = await self._outbox.service_of(batch.provider, batch.model)
            if batch.id:
                await service.poll(batch.id)
                return None
            search = await self._search(service)
            is_settled = search.batch_id or (search.is_certain and await self._has_its_key())
            return "it cannot be found" if insists and not is_settled else None
        except Unanswered:
            return None
        except Faulted as error:
            if error.fault.message.startswith(_KEY_REFUSED) and await self._has_its_key():
                return f"{batch.provider} refuses the key ({error.fault.message})"
            return f"it cannot be reached ({error.fault.message})" if insists else None

    def give_up(self, why: str) -> None:
        """Only a person may give a batch up, since it may go on, and its answers are then never collected."""
        self._lose("batch_given_up", f"{self._name} was given up, because {why}")
        assert self._outcome_of_rest is not None
        self._outcomes.end_batch(self.batch.label, self._outcome_of_rest)

    @property
    def _name(self) -> str:
        return f"batch {self.batch.id or self.batch.label} at {self.batch.provider}"

    async def _look(self) -> BatchService | None:
        batch = self.batch
        if why := self._why_out_of_reach():
            self._leave(why)
            return None
        service = await self._outbox.service_of(batch.provider, batch.model)
        if batch.id is None:
            await self._find(service)
        if batch.id is not None:
            await self._poll(service, batch.id)
        return service

    async def _has_its_key(self) -> bool:
        """A batch of an older release has no digest, so any key may be another's."""
        batch = self.batch
        if self._was_submitted_here or batch.key is None:
            return self._was_submitted_here
        salt, _, digest = batch.key.partition(":")
        try:
            service = await self._outbox.service_of(batch.provider, batch.model)
            return await service.key_digest(salt) == digest
        except Faulted:
            return False

    async def _take_failure(self, failure: Fault) -> None:
        batch = self.batch
        is_denied = failure.cause == "not_found" or failure.message.startswith(_KEY_REFUSED)
        if is_denied and not await self._has_its_key():
            self._leave_for_its_key(f"{batch.provider} does not show it to this key ({failure.message})")
        elif failure.cause == "not_found" and batch.id:
            self._lose("batch_unknown", f"{batch.provider} no longer knows batch {batch.id} ({failure.message})")
        elif failure.cause == "not_found":
            self._lose("batch_unconfirmed", f"{batch.provider} does not list its batches ({failure.message})")
        elif failure.cause == "not_a_reply":  # results that are missing or garbled, twice alike
            self._fail(failure, may_be_billed=True)
        else:  # such as a key that is refused, which says nothing about the batch
            self._leave(failure.message)

    def _why_out_of_reach(self) -> str | None:
        """The plan may have changed since, and was checked only for what it uses now."""
        plan, batch = self._plan, self.batch
        if batch.provider not in plan.providers:
            return f'the plan no longer has the provider "{batch.provider}"'
        mistakes = provider_mistakes(plan.providers[batch.provider], self._environ)
        return next((mistake[0] for _, mistake in mistakes), None)

    async def _find(self, service: BatchService) -> None:
        batch = self.batch
        assert batch.submitted is not None
        if self._was_submitted_here:  # the provider may still be making it
            await asyncio.sleep(_FIRST_PAUSE)
        search = await self._search(service)
        has_expired = time.time() - batch.submitted > _LONGEST_SEARCH
        if search.batch_id:
            self._recorder.record(PLAN, ev.BatchSubmitted(batch.label, search.batch_id))
        elif (search.is_certain or has_expired) and not await self._has_its_key():
            self._leave_for_its_key("its submission was never confirmed, and this key does not find it")
        elif search.is_certain:
            self._control.notice(f"{batch.provider} never got a batch of {many(batch.requests, 'request')}.")
            self._outcome_of_rest = GivenBack(may_go_again=not self._was_submitted_here)
        elif has_expired:
            self._lose("batch_unconfirmed", f"it cannot be told whether {batch.provider} got this request's batch")
        elif self._owes_cancel:  # the one that is running may be somebody else's
            self._leave("its id was lost, and it cannot be told from other batches until it has ended")
        else:
            self._say_once("search", f"The id of {self._name} was lost. It can be recognised once it has ended.")

    async def _search(self, service: BatchService) -> Search:
        batch = self.batch
        assert batch.submitted is not None
        return await service.find(batch.label, set(batch.waiting), batch.submitted, self._recorder.state.batch_ids)

    async def _poll(self, service: BatchService, batch_id: str) -> None:
        progress = await service.poll(batch_id)
        if isinstance(progress.refusal, Refusal):
            self._refusal, self._turned_away = progress.refusal, set(self.batch.waiting)
            self._outcome_of_rest = GivenBack()
            self._show("turned away")
        elif progress.refusal:
            self._fail(progress.refusal, may_be_billed=False)
        elif progress.has_ended:
            self._has_results = self.is_busy = True
        elif self._owes_cancel:
            await service.cancel(batch_id)
            self._owes_cancel = False
        elif progress.finished is None:
            self._show(f"{many(self.batch.requests, 'request')} under way, with no count until all have ended")
        else:
            self._show(f"{progress.finished:,} of {self.batch.requests:,} finished")

    async def _results(self, service: BatchService) -> AsyncGenerator[dict[str, Collected]]:
        batch = self.batch
        assert batch.id
        self._has_results = False  # if this download fails, the next look says whether to try again
        self._show("collecting")
        form = self._recorder.contents.verbatim_value(batch.opened.form, Request)
        async with aclosing(service.results(batch.id, lambda key: form if key in batch.waiting else None)) as results:
            async for key, answer in results:
                if answer and (refusal := refusals.of_line(answer)):
                    self._refusal = refusal
                    self._turned_away.add(key)
                elif key in batch.waiting:
                    yield {key: GivenBack() if answer is None else answer}
        self._lose("batch_incomplete", f"{self._name} ended with no result for this request")

    def _outcomes_of_turned_away(self) -> dict[str, Collected]:
        """They come last, so that it is known whether the provider has answered any other."""
        keys = [key for key in self.batch.waiting if key in self._turned_away]
        if not (keys and self._refusal) or self._cancels:
            return dict.fromkeys(keys, GivenBack())
        return dict.fromkeys(keys, self._outbox.waves.take_refusal(self.batch, self._refusal, len(keys)))

    def _leave_for_its_key(self, why: str) -> None:
        which = "It was submitted with" if self.batch.key else "It may have been submitted with"
        self._leave(
            f"{why[:250]}. {which} another key, address or headers. Put those back, or use a key of the same project. "
            "If that cannot be done: haltline cancel --give-up"
        )

    def _lose(self, cause: str, what: str) -> None:
        self._fail(fault("interrupted", cause, f"{what}, and it may have been billed"), may_be_billed=True)

    def _fail(self, failure: Fault, *, may_be_billed: bool) -> None:
        self._outcome_of_rest = Exchange(billed=may_be_billed, fault=self._recorder.redacted_fault(failure))

    def _leave(self, why: str) -> None:
        """The batch stays on record as it is, for a later command."""
        self.is_over = True
        note = self._recorder.redacted(f"The {self._name} is still out: {why}", 600)
        self._control.notes.append(note)
        if not self._owes_cancel:
            self._outcomes.on_out_of_reach(len(self.batch.waiting), note)

    def _show(self, how_far: str) -> None:
        text = self._recorder.redacted(f"{self._name}: {how_far}")
        self._control.emit(Event("batch", text=text, count=len(self.batch.waiting)))

    def _say_once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._control.notice(text)
