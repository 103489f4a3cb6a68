"""`ask` makes one guarded request, as a plan of one unit on a ledger in memory."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec import structs
from pydantic import BaseModel, ValidationError

from haltline.briefs.load import load
from haltline.commands.run import conclude
from haltline.planner.engine.loop import drive
from haltline.planner.engine.open import open_engine
from haltline.planner.engine.signals import interrupt
from haltline.planner.rules.scope import Scope
from haltline.protocol import strict_json
from haltline.protocol.errors import Halted
from haltline.protocol.faults import fault
from haltline.protocol.reply.judge import Reply

M = TypeVar("M", bound=BaseModel)


async def ask(result_type: type[M], keys: Mapping[str, Any], providers: Mapping[str, Any] | None) -> M:
    brief = {**keys, "id": "ask", "role": "ask", "output_schema": result_type.model_json_schema()}
    plan = load(Path.cwd(), {"name": "ask", "providers": providers, "briefs": [brief]})
    async with open_engine(plan, None, interrupt(), sends=True, in_memory=True) as engine:
        await drive(engine, Scope())
        reader, history = conclude(engine), engine.recorder.state.of("ask")
        evidence = structs.replace(reader.detail("ask", reader.find("ask")), next=[], advice=[], place="")
        if history.state != "done" or not (history.current and history.current.reply):
            raise Halted(evidence)
        result = reader.contents.verbatim_value(history.current.reply, Reply).result
        try:
            return result_type.model_validate_json(json.dumps(result))
        except ValidationError as error:  # a validator of the model's own, which no schema can express
            first = error.errors()[0]
            message = engine.recorder.redacted(f"{strict_json.pointer(['result', *first['loc']])}: {first['msg']}")
    failure = fault("invalid_schema", "validator", message)
    attempts = [*evidence.attempts[:-1], structs.replace(evidence.attempts[-1], fault=failure)]
    raise Halted(structs.replace(evidence, state="halted", via=None, result=None, fault=failure, attempts=attempts))
