"""A draft's own plan is told from a person's plans by its folder."""

from msgspec import Struct

from haltline.protocol.results import Check, Spend, UnitDetail

FOLDER = ".haltline/drafts/"
UNIT = "draft"


def is_draft(plan_name: str) -> bool:
    return plan_name.startswith(FOLDER)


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
