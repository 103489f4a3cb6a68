"""`ask` makes one guarded request, as a plan of one unit on a ledger in memory."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from msgspec import structs
from pydantic import BaseModel

from haltline.briefs.load import load
from haltline.briefs.plan import Plan
from haltline.briefs.result_class import instance_of
from haltline.commands.run import conclude
from haltline.planner.engine.loop import drive
from haltline.planner.engine.open import open_engine
from haltline.planner.engine.signals import interrupt
from haltline.planner.rules.scope import Scope
from haltline.protocol.errors import Halted

M = TypeVar("M", bound=BaseModel)


async def ask(result_type: type[M], keys: Mapping[str, Any], providers: Mapping[str, Any] | None) -> M:
    plan = _plan_of(result_type, keys, providers)
    accepted: list[M] = []  # kept from the judging, so that the class's validators run only once
    plan = replace(plan, judge=lambda result: accepted.append(instance_of(result_type, result)))
    async with open_engine(plan, None, interrupt(), sends=True, in_memory=True) as engine:
        await drive(engine, Scope())
        reader = conclude(engine)
        if engine.recorder.state.of("ask").state != "done":
            raise Halted(structs.replace(reader.detail("ask", reader.find("ask")), next=[], advice=[], place=""))
    return accepted[-1]


def _plan_of(result_type: type[BaseModel], keys: Mapping[str, Any], providers: Mapping[str, Any] | None) -> Plan:
    """A program's texts may hold anything, so they go in as values, in which nothing is taken for a slot."""
    texts = {key: text for key in ("task", "instructions") if isinstance(text := keys.get(key), str) and text.strip()}
    brief = {**keys, "id": "ask", "role": "ask", "output_schema": result_type}
    brief |= {key: "{{ inputs.task }}" if key == "task" else "" for key in texts}
    plan = load(Path.cwd(), {"name": "ask", "providers": providers, "inputs": texts, "briefs": [brief]})
    if plan.is_broken:
        return plan
    read = plan.briefs["ask"]
    with_instructions = read.keys.model_copy(update={"instructions": texts.get("instructions", "")})
    return replace(plan, briefs={"ask": replace(read, keys=with_instructions)})
