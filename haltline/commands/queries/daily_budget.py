"""`check` and `status` both say how a budget for each day stands."""

import time
from collections.abc import Iterator

from haltline.briefs.models import BudgetKeys
from haltline.runs.evidence import moment
from haltline.runs.spending import Recent


def daily_notes(limits: BudgetKeys, recent: Recent) -> Iterator[str]:
    """A budget for each day gets one note, which says how much of it is used and when that comes back."""
    if not limits.per:
        return
    now = time.time()
    charged, used = recent.total(now), []
    if limits.usd is not None:
        used.append(f"${charged.usd:.4f} of ${limits.usd:g}")
    if limits.tokens is not None:
        used.append(f"{charged.tokens:,} of {limits.tokens:,} tokens")
    if limits.requests is not None:
        used.append(f"{charged.requests:,} of {limits.requests:,} requests")
    note = f"Budget used in the last 24 hours: {', '.join(used)}."
    if times := [moment(at) for at, _ in recent.falling(now)]:
        when = f"at {times[0]}" if times[0] == times[-1] else f"between {times[0]} and {times[-1]}"
        note += f" It comes back {when}."
    if recent.in_batches.requests:
        note += " Batches count at their worst case until they are collected."
    yield note
