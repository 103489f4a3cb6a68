"""The plans that `draft` and `do` keep are told from a person's plans by their folders."""

from msgspec import Struct

from haltline.protocol.results import Check, Spend, UnitDetail

FOLDER = ".haltline/drafts/"
TASKS = ".haltline/tasks/"
UNIT = "draft"


def is_draft(plan_name: str) -> bool:
    return plan_name.startswith(FOLDER)


def is_task(plan_name: str) -> bool:
    return plan_name.startswith(TASKS)


class Draft(Struct, frozen=True):
    """`--json` prints it as it is, so its fields are promises."""

    output: str | None  # the file that was written, if one was
    record: str  # the draft's own plan, which other commands take as --plan
    unit: UnitDetail
    usage: Spend  # of this draft, over all of its attempts
    verify: dict[str, str] = {}  # each drafted command, by its brief
    check: Check | None = None
    stopped: str | None = None
    notes: list[str] = []
    next: list[str] = []
