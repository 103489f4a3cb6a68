"""A commit's subject is the first line of a summary, and its body is the rest."""

import re
import textwrap
from collections.abc import Mapping

from haltline.briefs.inputs import commit_message
from haltline.briefs.plan import Plan
from haltline.protocol.drafts import is_task
from haltline.protocol.ids import UnitId
from haltline.protocol.wording import many

_WIDTH = 72
_TOLD_IN_FULL = 10  # units of one commit. More get a line each
_LISTED = 200
_LIKE_A_TRAILER = re.compile(r"^(?=[A-Za-z0-9-]+[ \t]*:)", re.MULTILINE)


def message(plan: Plan, summaries: Mapping[str, str]) -> str:
    """`summaries` has one for each unit of the commit."""
    parts = {unit_id: _parts(summary) for unit_id, summary in summaries.items()}
    name, (headline, body) = next(iter(parts.items()))
    if len(parts) > 1:
        name, headline = _of_several(plan, {unit_id: line for unit_id, (line, _) in parts.items()})
        body = _listed(parts)
    if plan.keys.commit_message:
        subject, _, own_words = commit_message(plan, name, headline).strip().partition("\n\n")
        body = body if re.search(r"\{\{\s*summary\s*\}\}", plan.keys.commit_message) else ""
        return _paragraphs(subject or name, _without_trailers(body), own_words)
    subject = f"{name}: {headline}" if headline else name
    if is_task(plan.name) and len(parts) == 1 and name in plan.briefs:
        # A task's id would only repeat its words. The task itself says more than a first line that is cut short.
        subject, asked = headline, _parts(plan.briefs[name].task)[0]
        if not headline or len(asked) <= _WIDTH < len(headline):
            subject, body = asked.removesuffix("."), _paragraphs(_filled(headline), body)
    if len(subject) > _WIDTH:
        subject = _shortened(subject)
        if len(parts) == 1:
            body = _paragraphs(_filled(headline), body)
    return _paragraphs(subject, _without_trailers(body))


def _filled(line: str) -> str:
    return textwrap.fill(line, _WIDTH, break_long_words=False, break_on_hyphens=False)


def _parts(summary: str) -> tuple[str, str]:
    first, _, rest = summary.strip().partition("\n")
    first = re.sub(r"^#+ +|^\*\*([^*]+)\*\*$", r"\1", first.strip())  # agents write Markdown
    return " ".join(first.split()), rest.strip("\n")


def _of_several(plan: Plan, headlines: Mapping[str, str]) -> tuple[str, str]:
    briefs = {UnitId.parse(unit_id).brief for unit_id in headlines}
    first, *others = dict.fromkeys(headlines.values())
    if others:
        first = f"{first.removesuffix('.')}, and {many(len(headlines) - 1, 'more change')}"
    return briefs.pop() if len(briefs) == 1 else re.sub(r".*/|\.ya?ml$", "", plan.name), first


def _listed(parts: Mapping[str, tuple[str, str]]) -> str:
    lines = [f"- {unit_id}: {headline}" for unit_id, (headline, _) in parts.items()]
    if len(parts) <= _TOLD_IN_FULL and any(bodies := [textwrap.indent(body, "  ") for _, body in parts.values()]):
        return _paragraphs(*map(_paragraphs, lines, bodies))
    if len(lines) > _LISTED:
        lines[_LISTED:] = [f"- and {len(lines) - _LISTED:,} more"]
    return "\n".join(lines)


def _shortened(subject: str) -> str:
    """It ends with its first sentence if that fits, and otherwise with a whole word."""
    sentence, stop, _ = subject[: _WIDTH + 1].partition(". ")
    if stop and len(sentence) > _WIDTH // 3:
        return f"{sentence}."
    start = subject[: _WIDTH - 2]
    words = start.rpartition(" ")[0]
    return f"{words if len(words) > _WIDTH // 2 else start[:-1]}..."


def _without_trailers(body: str) -> str:
    """Git would read a line such as "Signed-off-by:" in the last paragraph as a trailer, unless it is indented."""
    earlier, gap, last = body.rpartition("\n\n")
    return earlier + gap + _LIKE_A_TRAILER.sub(" ", last)


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
