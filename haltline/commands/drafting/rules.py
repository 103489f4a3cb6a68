"""A draft's plan has rules of its own: its result must be a plan that `check` accepts, and it has its own advice."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from haltline.briefs.connections.credentials import secrets_of
from haltline.briefs.drafts.asking import DraftRequest
from haltline.briefs.drafts.written import drafted_text
from haltline.briefs.load import load
from haltline.briefs.plan import Plan
from haltline.commands.drafting.advice import advised
from haltline.planner.engine import preflight
from haltline.planner.inputs.facts import reading_inputs
from haltline.protocol.errors import PlanError
from haltline.protocol.faults import Faulted
from haltline.protocol.secrets import map_texts
from haltline.runs.storage.ledger import in_memory

_MOST = 5  # mistakes that are named


def with_its_rules(plan: Plan) -> Plan:
    asked = DraftRequest.of(plan)
    if asked is None:
        return plan
    return replace(plan, judge=partial(sound_plan_text, plan, asked), adviser=partial(advised, asked))


def sound_plan_text(asking: Plan, asked: DraftRequest, result: Any) -> str:
    """This raises Faulted unless the drafted plan could be run as it is."""
    environ = asking.environment(os.environ)
    if map_texts(result, secrets_of(asking, environ).seal) != result:
        raise Faulted("invalid_schema", "bad_plan", "the drafted plan holds a credential")
    text = drafted_text(asking, asked, result)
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
