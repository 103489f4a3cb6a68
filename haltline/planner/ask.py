"""One guarded request: a plan of one unit, on a ledger in memory."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec import structs
from pydantic import BaseModel, ValidationError

from haltline.briefs.load import load
from haltline.planner.loop import drive
from haltline.planner.runner import conclude
from haltline.planner.schedule import Scope
from haltline.planner.signals import interrupt
from haltline.planner.writing import writing
from haltline.protocol import strict_json
from haltline.protocol.errors import Halted
from haltline.protocol.faults import fault
from haltline.protocol.reply.judge import Reply

M = TypeVar("M", bound=BaseModel)


async def ask(result_type: type[M], keys: Mapping[str, Any], providers: Mapping[str, Any] | None) -> M:
    brief = {**keys, "id": "ask", "role": "ask", "output_schema": result_type.model_json_schema()}
    plan = load(Path.cwd(), {"name": "ask", "providers": providers, "briefs": [brief]})
    async with writing(plan, None, interrupt(), sends=True, in_memory=True) as run:
        await drive(run, Scope())
        survey, state = conclude(run), run.board.state.of("ask")
        evidence = structs.replace(survey.detail("ask", survey.find("ask")), next=[], advice=[], place="")
        if state.state != "done" or not (state.focus and state.focus.reply):
            raise Halted(evidence)
        try:
            return result_type.model_validate_json(
                json.dumps(survey.contents.exact_value(state.focus.reply, Reply).result)
            )
        except ValidationError as error:  # a validator of the model's own, which no schema can express
            first = error.errors()[0]
            message = run.clean(f"{strict_json.pointer(['result', *first['loc']])}: {first['msg']}")
    failure = fault("invalid_schema", "validator", message)
    attempts = [*evidence.attempts[:-1], structs.replace(evidence.attempts[-1], fault=failure)]
    raise Halted(structs.replace(evidence, state="halted", via=None, result=None, fault=failure, attempts=attempts))
