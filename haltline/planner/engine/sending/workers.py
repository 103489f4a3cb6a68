"""The planner's dealings with Temporal workers, apart from sending."""

import asyncio
from collections.abc import Iterable, Mapping

from haltline.briefs.plan import Plan
from haltline.planner.engine.control import Control
from haltline.planner.engine.sending.budget import Budget
from haltline.protocol.ids import ModelId
from haltline.protocol.ports import Sender
from haltline.protocol.wording import many
from haltline.runs.attempt import Attempt
from haltline.runs.recorder import Recorder


async def rejoin(
    plan: Plan, environ: Mapping[str, str], recorder: Recorder, budget: Budget, control: Control
) -> Sender:
    """The sender that goes through the workers, once what they have finished since the last run is collected."""
    from haltline.subagents.senders.temporal.planner_side import Remote

    assert plan.temporal
    remote = Remote(plan.temporal, plan.providers, environ, recorder.contents.secrets)

    async def collect(unit_id: str, attempt: Attempt, request_key: str) -> None:
        provider, model = ModelId.parse(attempt.started.request.model or "")
        answer = await remote.collect(provider, request_key)
        budget.record_answer(unit_id, request_key, provider, model, answer)

    out = [
        (unit_id, history.open_attempt, request.sent.request_key)
        for unit_id, history in recorder.state.units.items()
        if history.open_attempt and history.open_attempt.is_with_a_worker
        for request in history.open_attempt.requests_out
    ]
    if out:
        control.notice(f"Collecting {many(len(out), 'request')} that the workers had when the last run ended.")
        await remote.connect()
        await asyncio.gather(*(collect(*each) for each in out))
    return remote


async def require_workers(plan: Plan, sender: Sender, models: Iterable[str]) -> None:
    """With an executor, make sure before anything starts that someone is there to send. Raises Refused."""
    if plan.temporal:
        for model in sorted(set(models)):
            await sender.prepare(*ModelId.parse(model))
