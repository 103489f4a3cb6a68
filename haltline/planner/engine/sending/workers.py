from collections.abc import Iterable, Mapping

from haltline.briefs.plan import Plan
from haltline.planner.engine.control import Control
from haltline.planner.engine.outcomes import Outcomes
from haltline.protocol.ids import ModelId
from haltline.protocol.ports import Sender
from haltline.protocol.secrets import Secrets
from haltline.protocol.wording import many


async def rejoin(
    plan: Plan, environ: Mapping[str, str], secrets: Secrets, outcomes: Outcomes, control: Control
) -> Sender:
    """What the workers had when the last run ended is collected before anything new is sent."""
    from haltline.subagents.senders.temporal.planner_side import Remote

    assert plan.temporal
    remote = Remote(plan.temporal, plan.providers, environ, secrets)
    if held := len(outcomes.awaited(batch=None)):
        control.notice(f"Collecting {many(held, 'request')} that the workers had when the last run ended.")
        await outcomes.collect(remote.collect, batch=None)
    return remote


async def require_workers(plan: Plan, sender: Sender, models: Iterable[str]) -> None:
    """A plan with an executor is refused before it starts unless a worker is there to send."""
    if plan.temporal:
        for model in sorted(set(models)):
            await sender.prepare(*ModelId.parse(model))
