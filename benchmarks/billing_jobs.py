"""The two jobs of billing.py, and the answers that the simulated provider gives to them."""

import re

from harness import TICKET
from job import Label
from pydantic import BaseModel

SHARED_TOKENS = 5000
_RULE = "Rule {}: say what a thing is for, keep each part short, and leave all else as it was.\n"
GUIDE = "".join(map(_RULE.format, range(SHARED_TOKENS)))[: SHARED_TOKENS * 4].rpartition("\n")[0] + "\n"

CLASSIFY = "Classify this ticket: {}"
REWRITE = "Rewrite {} so that it follows the guide."


class Rewritten(BaseModel):
    content: str


FORMS = {"rows": Label, "files": Rewritten}
UNITS = {"rows": 1000, "files": 100}


def path_of(number):
    return f"src/part_{number}.py"


def source_of(number, name="x"):
    """A file has about 400 tokens, and no line that another has."""
    return "".join(f"def step_{number}_{step}({name}): return {name} * {step} + {number}\n" for step in range(42))


def own_part(job, number):
    """This is all that a model must be told about one unit, beside the guide."""
    if job == "rows":
        return CLASSIFY.format(TICKET.format(number))
    return f"{REWRITE.format(path_of(number))}\n{source_of(number)}"


def unit_in(prompt):
    if found := re.search(r"twice for order (\d+)", prompt):
        return "rows", int(found[1])
    return "files", int(re.search(r"Rewrite src/part_(\d+)", prompt)[1])


def answer(job, number):
    if job == "rows":
        return {"category": "billing", "urgent": False, "reason": f"The customer was charged twice for order {number}."}
    return {"content": source_of(number, "n")}


def answer_to_haltline(job, number):
    """Its replies have a summary as well, which is paid for."""
    if job == "rows":
        return {"summary": "Classified the ticket.", "result": answer(job, number)}
    return {"summary": "Rewrote the file.", "files": [{"path": path_of(number), **answer(job, number)}]}
