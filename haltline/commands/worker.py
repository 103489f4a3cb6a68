import asyncio
import os
from collections.abc import Callable, Iterator, Mapping

from haltline.briefs.connections.credentials import secrets_of
from haltline.briefs.connections.environment import provider_mistakes
from haltline.briefs.plan import Plan
from haltline.planner.engine.preflight import require_sound
from haltline.protocol.config import Provider
from haltline.protocol.errors import need_extra
from haltline.protocol.results import Event, Problem


async def serve(plan: Plan, emit: Callable[[Event], None], stop: asyncio.Event) -> None:
    """A worker serves the providers that its file declares, or that its roles and briefs name, and no other."""
    environ, providers = plan.environment(os.environ), plan.used_providers
    require_sound([*plan.problems, *_problems(plan, providers, environ)])
    assert plan.temporal
    need_extra("temporal", "temporalio", "A worker")
    if any(provider.local for provider in providers.values()):
        need_extra("local", "xllamacpp", "The local provider")
    from haltline.subagents.senders.temporal import worker

    local = {model.name for model in plan.models if model.provider == "local"}
    secrets, root = secrets_of(plan, environ), str(plan.root)
    await worker.serve(plan.temporal, providers, local, plan.keys.concurrency, environ, secrets, root, emit, stop)


def _problems(plan: Plan, providers: Mapping[str, Provider], environ: Mapping[str, str]) -> Iterator[Problem]:
    if plan.temporal is None:
        yield plan.at().problem("a worker's file needs executor: {temporal: {address, task_queue}}")
    if not providers:
        yield plan.at().problem("a worker's file needs providers", "for a built-in one, write anthropic: {}")
    for name, provider in providers.items():
        if not (provider.base_url or provider.base_url_env or provider.local):
            yield plan.at("providers", name).problem(f'on a worker, provider "{name}" needs "base_url"')
        for steps, mistake in provider_mistakes(provider, environ):
            yield plan.at("providers", name, *steps).problem(*mistake)
