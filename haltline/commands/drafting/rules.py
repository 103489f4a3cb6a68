"""A draft's plan has rules of its own: its result must be a plan that `check` accepts, and it has its own advice."""

import os
import textwrap
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from haltline.briefs.connections.credentials import secrets_of
from haltline.briefs.drafts.asking import BRIEF_KEYS, DraftRequest, settings_of
from haltline.briefs.drafts.layout import plan_text
from haltline.briefs.load import load
from haltline.briefs.plan import Plan
from haltline.commands.drafting.advice import advised
from haltline.planner.engine import preflight
from haltline.planner.inputs.facts import reading_inputs
from haltline.protocol.errors import PlanError
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import ModelId
from haltline.protocol.secrets import map_texts
from haltline.runs.storage.ledger import in_memory

_MOST = 5  # mistakes that are named


def with_its_rules(plan: Plan) -> Plan:
    asked = DraftRequest.of(plan)
    if asked is None:
        return plan
    return replace(plan, judge=partial(sound_plan_text, plan, asked), adviser=partial(advised, asked))


def sound_plan_text(asking: Plan, asked: DraftRequest, result: Any) -> str:
    """Faulted is raised unless the drafted plan could be run as it is."""
    environ = asking.environment(os.environ)
    if map_texts(result, secrets_of(asking, environ).seal) != result:
        raise Faulted("invalid_schema", "bad_plan", "the drafted plan holds a credential")
    text = _drafted_text(asking, asked, result)
    try:
        plan = load(asking.root, asked.output, text=text)
        with in_memory() as no_record, reading_inputs(plan, no_record) as inputs:
            preflight.require_sound(preflight.find_problems(inputs.catalog, environ, sends=False))
    except PlanError as error:
        mistakes = [
            f"{problem.message} ({problem.hint})" if problem.hint else problem.message
            for problem in error.problems
            if not problem.warning
        ]
        raise Faulted("invalid_schema", "bad_plan", f"check refuses the plan: {'; '.join(mistakes[:_MOST])}") from None
    return text


def _drafted_text(asking: Plan, asked: DraftRequest, result: Mapping[str, Any]) -> str:
    briefs = [_with_role(brief) for brief in result["briefs"]]
    plan = settings_of(asking, "env_file", "providers", "budget", "executor")
    provider = ModelId.parse(asked.model).provider
    if provider in plan.get("providers", {}):
        plan["providers"] = {provider: plan["providers"][provider]}
    else:
        plan.pop("providers", None)
    plan["roles"] = {brief["role"]: {"model": asked.model} for brief in briefs if "role" in brief}
    if asked.agent and "implementer" in plan["roles"]:
        plan["roles"]["implementer"]["agent"] = asked.agent
    goal = textwrap.shorten(asked.goal, 300, placeholder=" ...")
    comment = f"Drafted by {asked.model}. Read each verify before you run it. The goal: {goal}"
    return plan_text(comment, {**plan, "briefs": briefs})


def _with_role(drafted: Mapping[str, Any]) -> dict[str, Any]:
    """Empty keys are left out, since a provider that enforces the schema may make the model give every key."""
    brief = {"id": drafted["id"]}
    if drafted.get("task"):  # otherwise it is a check, which has no role
        brief["role"] = "reviewer" if drafted.get("reviews") else "implementer"
    return brief | {key: drafted[key] for key in BRIEF_KEYS if drafted.get(key)}
