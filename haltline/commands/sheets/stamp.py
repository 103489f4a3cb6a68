"""Each row of a sheet says in its last cell what it showed, so nothing else has to be kept of the sheet."""

import re
from typing import NamedTuple

from haltline.briefs.plan import Plan
from haltline.protocol.digest import digest_of
from haltline.system.branches import branch_at

_FORM = re.compile(r"(\w+)-([ta])(\d{1,9})-(\w+)", re.ASCII)


class Stamp(NamedTuple):
    version: str  # of the unit
    attempt: int  # whose result was shown, counted from 1. It is 0 for none.
    is_audit: bool

    def text(self, plan: str, unit_id: str) -> str:
        """The end ties it to its unit, so that one which was copied or sorted into another row is noticed."""
        check = digest_of(plan, unit_id, *self)[:6]
        return f"{self.version}-{'a' if self.is_audit else 't'}{self.attempt}-{check}"


def stamped_as(plan: Plan) -> str:
    """A branch has a ledger of its own, so its sheet must not be taken for the checkout's."""
    branch = branch_at(plan.root)
    return f"{plan.name} on the branch {branch.name}" if branch else plan.name


def read_stamp(text: str, plan: str, unit_id: str) -> Stamp | None:
    if not (found := _FORM.fullmatch(text.lower())):
        return None
    stamp = Stamp(found[1], int(found[3]), found[2] == "a")
    return stamp if stamp.text(plan, unit_id) == found[0] else None
