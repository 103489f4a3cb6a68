"""A plan of one unit asks for the draft. It is kept as a file, so that every command can be used on it."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple, Self

from haltline.briefs.plan import Plan
from haltline.protocol import drafts
from haltline.protocol.digest import digest
from haltline.protocol.reply.schemas.walk import closed_object

_TEXT = {"type": "string"}
_NAMES = {"type": "array", "items": _TEXT}
# In the order in which they are written.
BRIEF_KEYS: dict[str, Any] = {
    "id": _TEXT,
    "needs": _NAMES,
    "reviews": _NAMES,
    "task": _TEXT,
    "allowed_files": _NAMES,
    "context_files": _NAMES,
    "verify": _TEXT,
}


class DraftRequest(NamedTuple):
    """A person's request becomes the inputs of the draft's plan, so any later command knows it."""

    goal: str
    model: str
    output: str
    lender: str = ""  # the plan that lends its providers and budget
    other_model: str = ""  # one of the lender's, to suggest after a halt
    agent: str = ""  # that does the drafted briefs

    @classmethod
    def of(cls, plan: Plan) -> Self | None:
        if drafts.is_draft(plan.name) and {*plan.inputs, "agent"} == set(cls._fields):
            return cls(**plan.inputs)
        return None

    @property
    def record(self) -> str:
        """One goal and one model, with or without an agent, make one draft, wherever it is to be written."""
        words = " ".join([self.model, *self.goal.split()]) + ("\nfor an agent" if self.agent else "")
        return f"{drafts.FOLDER}{digest(words.encode())[:12]}.yaml"


def settings_of(plan: Plan, *keys: str) -> dict[str, Any]:
    """The settings name variables, and hold none of their values."""
    # pydantic warns of each {env: NAME}, although it writes it correctly.
    return plan.keys.model_dump(include=set(keys), exclude_unset=True, warnings=False)


def asking_plan(asked: DraftRequest, lent: Mapping[str, Any], *, every_key: bool = False) -> dict[str, Any]:
    """The schema has no optional key with `every_key`, and the model leaves empty those that it does not need."""
    drafted = closed_object(BRIEF_KEYS, required=None if every_key else ["id"])
    brief = {
        "id": drafts.UNIT,
        "role": "planner",
        "model": asked.model,
        "instructions": _instructions(asked),
        "task": "Write the briefs for this goal:\n\n{{ inputs.goal }}",
        "browse": ["."],
        "output_schema": closed_object({"briefs": {"type": "array", "items": drafted}}),
    }
    return {"name": asked.record, "inputs": asked._asdict(), **lent, "briefs": [brief]}


def _instructions(asked: DraftRequest) -> str:
    folder = files(__package__)
    worker = folder.joinpath("for_an_agent.txt" if asked.agent else "for_a_model.txt").read_text("utf-8")
    return folder.joinpath("prompt.txt").read_text("utf-8").replace("@WORKER@", worker.strip())
