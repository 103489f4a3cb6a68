"""A model is in a loop when reply after reply makes the same calls, and gets the same results.

This one rule serves a model with tools and a coding agent. The calls of one reply count together, in any order. Only
replies that were made since the attempt last started or went on are counted, so old repeats never halt it again.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from haltline.protocol.digest import digest
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Call
from haltline.protocol.results import call_subject


class Repeats(NamedTuple):
    """The last replies of one conversation were alike, and `likeness` is the digest of each."""

    count_in_a_row: int = 0
    likeness: str = ""

    def after(self, outcomes: Sequence[tuple[Call, object]], most: int) -> "Repeats":
        """`outcomes` are the calls of the next reply, each with its result as plain data. A loop raises Faulted."""
        described = sorted(json.dumps([call.name, call.arguments, result], sort_keys=True) for call, result in outcomes)
        likeness = digest("\n".join(described).encode())
        count = self.count_in_a_row + 1 if likeness == self.likeness else 1
        if count >= most:
            calls = "; ".join(f"{call.name} {call_subject(call.arguments)}".strip() for call, _ in outcomes)
            raise Faulted("turn_limit", "looping", f"the same call had the same result {count} times in a row: {calls}")
        return Repeats(count, likeness)
