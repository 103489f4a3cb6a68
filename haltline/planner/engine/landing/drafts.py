"""A draft's result is judged as `check` would judge the plan that it becomes."""

from typing import Any

from haltline.briefs.drafts.asking import Wish
from haltline.briefs.drafts.written import drafted_text
from haltline.briefs.load import load
from haltline.planner.engine import preflight
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.facts import reading_inputs
from haltline.protocol.errors import PlanError
from haltline.protocol.faults import Faulted
from haltline.protocol.secrets import map_texts
from haltline.runs.storage.ledger import in_memory

_MOST = 5  # mistakes that are named


def sound_plan_text(engine: Engine, wish: Wish, result: Any) -> str:
    """Raises Faulted unless the plan could be run as it is."""
    if map_texts(result, engine.recorder.contents.secrets.seal) != result:
        raise Faulted("invalid_schema", "bad_plan", "the drafted plan holds a credential")
    text = drafted_text(engine.plan, wish, result)
    try:
        plan = load(engine.plan.root, wish.output, text=text)
        with in_memory() as no_record, reading_inputs(plan, no_record) as inputs:
            preflight.require_sound(preflight.find_problems(inputs.catalog, engine.environ, sends=False))
    except PlanError as error:
        mistakes = [
            f"{problem.message} ({problem.hint})" if problem.hint else problem.message
            for problem in error.problems
            if not problem.warning
        ]
        raise Faulted("invalid_schema", "bad_plan", f"check refuses the plan: {'; '.join(mistakes[:_MOST])}") from None
    return text
