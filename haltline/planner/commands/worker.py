"""`worker`: what a worker's file says, checked, and served."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping

from haltline.briefs.credentials import key_mistake, secrets_of
from haltline.briefs.plan import Plan
from haltline.briefs.providers import full_name
from haltline.planner.engine.preflight import require_sound
from haltline.protocol.config import Provider
from haltline.protocol.errors import need_extra
from haltline.protocol.ids import ModelId
from haltline.protocol.results import Event, Problem


async def serve(plan: Plan, emit: Callable[[Event], None], stop: asyncio.Event) -> None:
    """A worker serves the providers that its file declares, or that its roles and briefs name, and no other."""
    environ, models = dict(os.environ), _models_named(plan)
    served = {*plan.keys.providers, *(model.provider for model in models)}
    providers = {name: provider for name, provider in plan.providers.items() if name in served}
    require_sound([*plan.problems, *_problems(plan, providers, environ)])
    assert plan.temporal
    need_extra("temporal", "temporalio", "A worker")
    if any(provider.local for provider in providers.values()):
        need_extra("local", "xllamacpp", "The local provider")
    from haltline.subagents.senders.temporal import worker

    local = {model.name for model in models if model.provider == "local"}
    secrets, root = secrets_of(plan, environ), str(plan.root)
    await worker.serve(plan.temporal, providers, local, plan.keys.concurrency, environ, secrets, root, emit, stop)


def _models_named(plan: Plan) -> set[ModelId]:
    models = {model for brief in plan.briefs.values() for model in brief.models}
    for role in (plan.written.get("roles") or {}).values():
        if isinstance(role, dict) and role.get("model"):
            models.add(full_name(str(role["model"])))
    return {ModelId.parse(model) for model in models}


def _problems(plan: Plan, providers: Mapping[str, Provider], environ: Mapping[str, str]) -> Iterator[Problem]:
    if plan.temporal is None:
        yield plan.at().problem("a worker's file needs executor: {temporal: {address, task_queue}}")
    if not providers:
        yield plan.at().problem("a worker's file needs providers", "for a built-in one, write anthropic: {}")
    for name, provider in providers.items():
        place = plan.at("providers", name)
        if not provider.base_url and not provider.local:
            yield place.problem(f'on a worker, provider "{name}" needs "base_url"')
        if provider.key_env and (mistake := key_mistake(provider.key_env, environ)):
            yield place.problem(f'provider "{name}" needs a key, and {mistake.message}', mistake.hint)
