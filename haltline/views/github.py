"""A run's halts, as the Markdown of a GitHub Actions step summary."""

import re
from collections import Counter

from haltline.protocol.faults import named
from haltline.protocol.redact import visible
from haltline.protocol.results import Status
from haltline.views import groups
from haltline.views.status import batches_out
from haltline.views.text import short, some, spent

_GROUPS = 50


def summary(status: Status) -> str:
    counts = ", ".join(f"{n:,} {state}" for state, n in Counter(unit.state for unit in status.units).items())
    lines = [
        f"### haltline: {_code(status.plan)} is {status.state}",
        "",
        f"{counts}. Spent: {spent(status.usage)}.",
        "",
    ]
    for fault, units in groups.by_cause(status.units)[:_GROUPS]:
        ids = some([unit.id for unit in units], 5)
        cause = named(fault)
        lines.append(f"- **{len(units):,}** halted on {_code(cause)}: {_code(ids)}. First: {_code(fault.message)}")
    if status.batches:
        lines.append(f"- {batches_out(status)}")
    lines += [f"- {_code(note)}" for note in status.notes]
    return "\n".join([*lines, "", ""])


def _code(words: str) -> str:
    """Nothing inside a code span is a link, a mention or HTML."""
    flat = visible(short(words, 300))
    fence = "`" * (1 + max(map(len, re.findall("`+", flat)), default=0))
    return f"{fence} {flat} {fence}"
