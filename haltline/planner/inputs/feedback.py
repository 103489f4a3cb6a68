"""What a revision or a re-ask is told about the attempt before it."""

from collections.abc import Iterator

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.inputs import prompt
from haltline.planner.inputs.catalog import Catalog
from haltline.protocol.reply.judge import Reply
from haltline.runs.attempt import Attempt


def feedback(catalog: Catalog, unit: Unit, about: Attempt, note: str | None) -> str:
    contents, failure = catalog.contents, about.latest_fault
    is_applied = catalog.state.of(unit.id).state == "done"
    verify = None
    if about.verifies and failure and failure.kind == "verify_failed":
        verify = (unit.command or "", contents.verbatim_text(about.verifies[-1].output))
    return prompt.feedback(
        contents.verbatim_text(about.reply) if about.reply else None,
        applied=is_applied,
        fault=failure,
        verify=verify,
        findings=list(_findings(catalog, unit)) if is_applied else [],
        note=note,
    )


def _findings(catalog: Catalog, unit: Unit) -> Iterator[str]:
    """What reviewers have found in this unit's latest work, and what checks that need it have printed."""
    contents, done_at = catalog.contents, catalog.state.of(unit.id).done_at
    for brief in catalog.plan.briefs.values():
        if not _judges(brief, unit.brief):
            continue
        for judge in catalog.listing(brief).units:
            history = catalog.state.of(judge.id)
            attempt = history.current
            if not (attempt and attempt.reply and attempt.at >= done_at):
                continue
            yield from contents.verbatim_value(attempt.reply, Reply).findings or []
            if brief.is_check and history.state == "halted" and attempt.verifies:
                output = contents.verbatim_text(attempt.verifies[-1].output)
                yield f'The check "{brief.id}" failed afterwards:\n{output}'


def _judges(brief: Brief, other: Brief) -> bool:
    return other.id in brief.keys.reviews or (brief.is_check and other.id in brief.needs)
