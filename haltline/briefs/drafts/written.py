"""The plan that a draft's result becomes."""

import textwrap
from collections.abc import Mapping
from typing import Any

from haltline.briefs.drafts.asking import BRIEF_KEYS, DraftRequest, settings_of
from haltline.briefs.drafts.layout import plan_text
from haltline.briefs.plan import Plan
from haltline.protocol.ids import ModelId


def drafted_text(asking: Plan, asked: DraftRequest, result: Mapping[str, Any]) -> str:
    briefs = [_with_role(brief) for brief in result["briefs"]]
    plan = settings_of(asking, "env_file", "providers", "budget", "executor")
    provider = ModelId.parse(asked.model).provider
    if provider in plan.get("providers", {}):
        plan["providers"] = {provider: plan["providers"][provider]}
    else:
        plan.pop("providers", None)
    plan["roles"] = {brief["role"]: {"model": asked.model} for brief in briefs if "role" in brief}
    goal = textwrap.shorten(asked.goal, 300, placeholder=" ...")
    comment = f"Drafted by {asked.model}. Read each verify before you run it. The goal: {goal}"
    return plan_text(comment, {**plan, "briefs": briefs})


def _with_role(drafted: Mapping[str, Any]) -> dict[str, Any]:
    """Empty keys are left out, since a provider that enforces the schema may make the model give every key."""
    brief = {"id": drafted["id"]}
    if drafted.get("task"):  # otherwise it is a check, which has no role
        brief["role"] = "reviewer" if drafted.get("reviews") else "implementer"
    return brief | {key: drafted[key] for key in BRIEF_KEYS if drafted.get(key)}
