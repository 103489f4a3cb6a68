"""A run's halts, as the Markdown of a GitHub Actions step summary."""

import re

from haltline.protocol.faults import named
from haltline.protocol.redact import visible
from haltline.protocol.summary import NAMED_UNITS, PlanSummary
from haltline.views.status import batches_out
from haltline.views.text import short, some, spent

_GROUPS = 50


def summary(found: PlanSummary) -> str:
    status = found.status
    counts = ", ".join(f"{n:,} {state}" for state, n in status.counts.items() if n)
    lines = [
        f"### haltline: {_code(status.plan)} is {status.state}",
        "",
        f"{counts}. Spent: {spent(status.usage)}.",
        "",
    ]
    for halts in found.whole.causes()[:_GROUPS]:
        ids, fault = some(halts.first, NAMED_UNITS, of=halts.count), halts.fault
        cause = named(fault)
        lines.append(f"- **{halts.count:,}** halted on {_code(cause)}: {_code(ids)}. First: {_code(fault.message)}")
    if status.batches:
        lines.append(f"- {batches_out(status)}")
    lines += [f"- {_code(note)}" for note in status.notes]
    return "\n".join([*lines, "", ""])


def _code(words: str) -> str:
    """Nothing inside a code span is a link, a mention or HTML."""
    flat = visible(short(words, 300))
    fence = "`" * (1 + max(map(len, re.findall("`+", flat)), default=0))
    return f"{fence} {flat} {fence}"
