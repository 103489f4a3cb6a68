"""These views write Markdown for GitHub: a pull request's description, and the summary of an Actions step.

All that a person or a model wrote goes into code spans or blocks, where nothing is a link, a mention or HTML.
"""

import re
from collections.abc import Iterable, Iterator

from haltline.protocol.drafts import is_task
from haltline.protocol.faults import named
from haltline.protocol.redact import visible
from haltline.protocol.reports import ENTRIES, Description
from haltline.protocol.results import Unit
from haltline.protocol.summary import NAMED_UNITS, PlanSummary
from haltline.views.status import batches_out
from haltline.views.text import short, some, spent

_SECTION_CHARS = 10_000  # GitHub takes a description of 65,536 characters
_CAUSES = 50
_LINE_CHARS = 300
_BLOCK_CHARS = 4000


def code(words: str, width: int = _LINE_CHARS) -> str:
    flat = visible(short(words, width))
    fence = "`" * (1 + max(map(len, re.findall("`+", flat)), default=0))
    if "`" in flat or not flat:
        flat = f" {flat} "
    return f"{fence}{flat}{fence}"


def _block(text: str) -> str:
    """The block keeps its lines, and belongs to the entry of a list that comes before it."""
    lines = visible(text if len(text) <= _BLOCK_CHARS else f"{text[:_BLOCK_CHARS]}...").splitlines()
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return "\n".join(f"  {line}".rstrip() for line in (f"{fence}text", *lines, fence))


def step_summary(found: PlanSummary) -> str:
    status = found.status
    counts = ", ".join(f"{n:,} {state}" for state, n in status.counts.items() if n)
    lines = [f"### haltline: {code(status.plan)} is {status.state}", ""]
    lines += [f"{counts}. Spent: {spent(status.usage)}.", ""]
    for halts in found.whole.causes()[:_CAUSES]:
        ids, fault = some(halts.first, NAMED_UNITS, of=halts.count), halts.fault
        lines.append(f"- **{halts.count:,}** halted on {code(named(fault))}: {code(ids)}. First: {code(fault.message)}")
    if status.batches:
        lines.append(f"- {batches_out(status)}")
    lines += [f"- {code(note)}" for note in status.notes]
    return "\n".join([*lines, "", ""])


def description(found: Description) -> str:
    status = found.status
    counted = ", ".join(f"{count:,} {state}" for state, count in found.counts.items())
    # A task's plan is a file that the readers of a pull request never see.
    subject = "The task" if is_task(status.plan) else f"The plan {code(status.plan)}"
    lines = [f"{subject} is **{status.state}**: {counted}.", ""]
    if status.batches:
        lines += [batches_out(status), ""]
    lines += _section("Notes", map(code, status.notes))
    lines += _section("What was asked", (f"{code(brief)}: {code(task, 1500)}" for brief, task in found.tasks.items()))
    approvers = {review.unit for review in found.reviews if review.approved}  # They have a section of their own.
    told = (u for u in found.units if u.id not in approvers or u.state != "done" or u.stale or u.via == "human")
    units = (_unit(unit, found.files.get(unit.id, [])) for unit in told)
    lines += _section("What was done", units, left_out=found.counts.total() - len(found.units))
    lines += _section("What verified it", _verified(found))
    lines += _section("Reviews", _reviews(found), left_out=found.review_count - len(found.reviews))
    lines += _section("Halts", _halts(found))
    lines += _section("Who decided", _decisions(found))
    return "\n".join([*lines, f"Spent: {spent(status.usage)}.", ""])


def _section(title: str, entries: Iterable[str], *, left_out: int = 0) -> list[str]:
    """`left_out` is how many more there are than `entries`."""
    lines: list[str] = []
    room = _SECTION_CHARS
    for entry in entries:
        room -= len(entry)
        if len(lines) < ENTRIES and room >= 0:
            lines.append(f"- {entry}")
        else:
            left_out += 1
    if left_out:
        lines.append(f"- and {left_out:,} more")
    return [f"## {title}", "", *lines, ""] if lines else []


def _unit(unit: Unit, files: list[str]) -> str:
    entry = code(unit.id)
    if unit.stale or unit.state != "done":
        entry += f" is **{'stale' if unit.stale else unit.state}**"
    elif unit.via not in ("model", "check"):
        entry += f" (via {unit.via})"
    headline, _, details = (unit.summary or "").partition("\n")
    if unit.reason or headline:
        entry += f": {code(unit.reason or headline)}"
    details = (unit.summary or "" if len(headline) > _LINE_CHARS else details).strip("\n")
    if details and not unit.reason:
        entry += f"\n{_block(details)}"
    if files:
        entry += f"\n  - Files: {code(some(files, 8), 600)}"
    return entry


def _verified(found: Description) -> Iterator[str]:
    if found.unverified:
        yield f"**No command verified** the changes of {code(some(found.unverified, 5))}."
    for command, units in found.verified.items():
        yield f"{code(command)} passed for {code(some(units, 5))}."


def _reviews(found: Description) -> Iterator[str]:
    for review in found.reviews:
        entry = f"{code(review.unit)} {'approved' if review.approved else '**rejected**'}: {code(review.summary)}"
        entry += "".join(f"\n  - {code(finding)}" for finding in review.findings[:5])
        if len(review.findings) > 5:
            entry += f"\n  - and {len(review.findings) - 5:,} more"
        yield entry


def _decisions(found: Description) -> Iterator[str]:
    for (choice, who), units in found.decisions.items():
        yield f"{code(some(units, 5))}: {choice}, by {code(who)}."


def _halts(found: Description) -> Iterator[str]:
    for halt in sorted(found.halts, key=lambda halt: halt.settled_by is not None):
        outcome = f"Settled by: {code(halt.settled_by)}." if halt.settled_by else "**Still open.**"
        yield f"{code(some(halt.units, 5))} halted on {code(halt.fault)}. {outcome}"
