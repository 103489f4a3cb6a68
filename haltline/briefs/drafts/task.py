"""`do` writes a plan for one task. It is an ordinary plan in a file, so every command can be used on it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from haltline.briefs import slots
from haltline.briefs.drafts.layout import plan_text
from haltline.protocol import drafts, globs, paths
from haltline.protocol.config import AgentName
from haltline.protocol.digest import digest

REVIEWER = "review"
_ROUNDS = 2
_REVIEW = (
    "Review this change as the project's maintainer would. Reject it if it does not do all of its task, has a bug, "
    "weakens a test, or changes what the task did not ask for. Say in each finding what is wrong and where. "
    "Do not reject it over taste."
)
_HEAD = (
    "haltline do wrote this plan. You may edit it, and go on with: haltline resume. "
    "If you give do the same task again, it changes only what its options name."
)

_NAME_CHARS = 24
_END_OF_CLAUSE = re.compile(r"[,;:.!?](?:\s|$)|\n")
_FILLERS = {"a", "an", "the", "please"}
_JOINERS = {"and", "as", "at", "by", "for", "from", "in", "into", "of", "on", "or", "so", "that", "to", "when", "with"}


@dataclass(frozen=True)
class Task:
    text: str
    agent: AgentName | None = None
    model: str | None = None
    verify: str | None = None
    files: Sequence[str] = ()
    review: bool = False
    branch: str | None = None

    @property
    def unit(self) -> str:
        """The name is made of the first words, so that it can be typed, and says what the task is."""
        text = unicodedata.normalize("NFC", self.text).lower().replace("'", "").replace("\u2019", "")
        clauses = (re.findall(r"\w+", clause) for clause in _END_OF_CLAUSE.split(text))
        words = next(filter(None, ([word for word in each if word not in _FILLERS] for each in clauses)), ["task"])
        while len(words) > 1 and (len("-".join(words)) > _NAME_CHARS or words[-1] in _JOINERS):
            words = words[: min(len(words) - 1, _NAME_CHARS)]
        name = "-".join(words)[:_NAME_CHARS]
        return f"{name}-task" if name == REVIEWER else name

    @property
    def file(self) -> str:
        """One text makes one plan on each branch, so new options only change that plan's keys, and lose no work."""
        identity = f"{self.branch}\0{self.text}" if self.branch else self.text
        return f"{drafts.TASKS}{self.unit}-{digest(identity.encode())[:8]}.yaml"


def task_plan(task: Task, earlier: Mapping[str, Any], lender: str | None) -> str:
    """What the task does not give stays as in the `earlier` plan, so that repeating it never drops a judge."""
    plan = dict(earlier)
    briefs = {brief["id"]: brief for brief in earlier.get("briefs", ())}
    is_new = task.unit not in briefs
    briefs[task.unit] = work = _brief(task, briefs.get(task.unit, {}))
    if "{{" in task.text and work["task"] == task.text:  # No slot is looked for in the value of an input.
        plan["inputs"] = {**plan.get("inputs", {}), "task": task.text}
        work["task"] = "{{ inputs.task }}"
    # A unit that could rewrite the plan which lends the budget could lift the limits of the next task.
    if is_new and lender and lender not in task.files and globs.covers(work["allowed_files"], lender):
        work["protected_files"] = [lender]
    if task.review or REVIEWER in briefs:
        reviewer = {"id": REVIEWER, "model": "", "task": _REVIEW, "reviews": [task.unit], "rework": _ROUNDS}
        briefs[REVIEWER] = {**reviewer, **briefs.get(REVIEWER, {}), "model": task.model}
    return plan_text(_HEAD, {**plan, "briefs": list(briefs.values())})


def _brief(task: Task, earlier: Mapping[str, Any]) -> dict[str, Any]:
    brief = {"id": task.unit, "task": task.text, **earlier, "model": task.model}
    if task.agent:
        brief["agent"] = task.agent
    if task.files or not earlier:
        brief["allowed_files"] = allowed = list(task.files) or ["./"]
        brief.pop("inline", None)
        if "agent" not in brief and not all(map(paths.is_one_file, allowed)):
            brief["inline"] = False  # The model reads what it needs, and is not sent whole folders.
    if task.verify:
        command = re.sub(f"(?={slots.SHAPE})", r"\\", task.verify)
        was = earlier.get("verify")
        brief["verify"] = {**was, "run": command} if isinstance(was, dict) else command
    return brief
