"""`haltline worker`: what a worker's file says, checked, and served."""

import asyncio
import os
from collections.abc import Callable

from haltline.briefs.credentials import key_mistake, secrets_of
from haltline.briefs.plan import Plan
from haltline.briefs.providers import full_name
from haltline.planner.preflight import require_sound
from haltline.protocol.errors import need_extra
from haltline.protocol.results import Event


async def serve(plan: Plan, emit: Callable[[Event], None], stop: asyncio.Event) -> None:
    """A worker serves the providers that its file declares, or that its roles and briefs name, and no other."""
    environ, problems = dict(os.environ), list(plan.problems)
    roles = (role.get("model") for role in (plan.written.get("roles") or {}).values() if isinstance(role, dict))
    models = {full_name(str(m)) for m in roles if m} | {m for brief in plan.briefs.values() for m in brief.models}
    names = {*plan.keys.providers, *(model.partition("/")[0] for model in models)}
    providers = {name: provider for name, provider in plan.providers.items() if name in names}
    if plan.temporal is None:
        problems.append(plan.at().problem("a worker's file needs executor: {temporal: {address, task_queue}}"))
    if not providers:
        problems.append(plan.at().problem("a worker's file needs providers", "for a built-in one, write anthropic: {}"))
    for name, provider in providers.items():
        if not provider.base_url and not provider.local:
            problems.append(plan.at("providers", name).problem(f'on a worker, provider "{name}" needs "base_url"'))
        if provider.key_env and (mistake := key_mistake(provider.key_env, environ)):
            problems.append(
                plan.at("providers", name).problem(f'provider "{name}" needs a key, and {mistake[0]}', mistake[1])
            )
    require_sound(problems)
    assert plan.temporal
    need_extra("temporal", "temporalio", "A worker")
    if any(provider.local for provider in providers.values()):
        need_extra("local", "xllamacpp", "The local provider")
    from haltline.subagents.senders.temporal import worker

    local = {model.partition("/")[2] for model in models if model.startswith("local/")}
    secrets, root = secrets_of(plan, environ), str(plan.root)
    await worker.serve(plan.temporal, providers, local, plan.keys.concurrency, environ, secrets, root, emit, stop)
