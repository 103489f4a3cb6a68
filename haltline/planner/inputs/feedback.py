"""A failure reaches the unit that can mend it, through a revision, a round of rework or a re-ask."""

from collections.abc import Iterator

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs import prompt
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.facts import Inputs
from haltline.planner.rules import rework
from haltline.protocol import redact
from haltline.protocol.digest import digest_of
from haltline.protocol.events import Guilty
from haltline.protocol.ids import UnitId
from haltline.protocol.reply.judge import Reply
from haltline.protocol.wording import some
from haltline.runs import diffs
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents
from haltline.runs.history import UnitHistory

_FAILURES_TOLD = 3  # for each brief; the items of a for_each tend to fail alike
_CHANGE_CHARS = 30_000


def feedback(catalog: Catalog, unit: Unit, about: Attempt, note: str | None) -> str:
    contents, failure = catalog.contents, about.latest_fault
    work = catalog.state.of(unit.id).standing_work
    is_applied = work is not None and work.attempt == about.number
    if failure and failure.kind == "disputed":  # A model that is shown the other's answer would copy it.
        failure = structs.replace(failure, message="another model, which was asked the same, gave a different result")
    verify = None
    if about.verifies and failure and failure.kind == "verify_failed" and failure.cause != "rule":
        verify = (unit.command or "", contents.verbatim_text(about.verifies[-1].output))
    return prompt.feedback(
        contents.verbatim_text(about.reply) if about.reply else None,
        applied=is_applied,
        by_agent=unit.brief.agent is not None,
        fault=failure,
        verify=verify,
        findings=list(_findings(catalog, unit)) if is_applied else [],
        note=note,
    )


def authors_of(plan: Plan, brief: Brief) -> list[Brief]:
    """A brief judges those that it reviews, or else those that it builds on."""
    needed = [plan.briefs[name] for name in brief.keys.reviews or brief.needs]
    return [each for each in needed if not each.is_check and not each.keys.reviews]


def rework_loop(inputs: Inputs, unit: Unit, *, resend: bool = False) -> rework.Loop | None:
    """This is None unless the unit's brief has `rework`, and the unit is halted on a verdict that still counts."""
    catalog, brief = inputs.catalog, unit.brief
    judge = catalog.state.of(unit.id)
    if not (brief.keys.rework and judge.current and rework.calls_for_rework(brief, judge)):
        return None
    upstream = catalog.upstream_of(unit)
    if upstream.waits_for:
        return None
    work = judge.current.basis.get("upstream", upstream.digests.with_writes)
    is_current = work == upstream.digests.with_writes and not inputs.freshness.stale_source(unit)
    briefs = authors_of(catalog.plan, brief)
    ids = (unit_id for each in briefs for unit_id in catalog.own_units(unit, each.id))
    histories = {unit_id: catalog.state.of(unit_id) for unit_id in ids}
    # What a person did by hand, confirmed, or gave as a predefined answer, is not a model's to change.
    authors = {
        unit_id: each
        for unit_id, each in histories.items()
        if each.current and each.current.requests
        if not (each.persons_result and catalog.plan.briefs[UnitId.parse(unit_id).brief].schema is not None)
    }
    if not authors:
        return None
    wording = digest_of(*map(_wording, [brief, *briefs]))
    return rework.loop_of(brief, judge, authors, wording, work, is_current=is_current, resend=resend)


def _wording(brief: Brief) -> str:
    keys = brief.keys
    examples = [(example.task, example.reply) for example in keys.examples]
    asks = (brief.task, keys.instructions, examples, brief.schema, keys.allowed_files, keys.context_files, keys.browse)
    settings = (keys.model, keys.max_tokens, keys.params, keys.tools, keys.verify and keys.verify.run, keys.rework)
    return digest_of(asks, settings, *keys.protected_files)


def _findings(catalog: Catalog, unit: Unit) -> Iterator[str]:
    """Only what was found since the unit was last done is still about its work."""
    done_row = catalog.state.of(unit.id).done_row
    for brief in catalog.plan.briefs.values():
        if unit.brief.id not in brief.needs:
            continue
        later = catalog.listing(brief).units
        if unit.brief.id in brief.row_needs and not brief.by and catalog.listing(brief).known:
            later = catalog.in_order([f"{brief.id}:{UnitId.parse(unit.id).key}"])
        elif unit.brief.id in brief.row_needs:
            later = [each for each in later if unit.id in catalog.own_units(each, unit.brief.id)]
        histories = ((each.id, catalog.state.of(each.id)) for each in later)
        since = [
            (unit_id, each)
            for unit_id, each in histories
            if each.current and max(each.current.row, each.halted_row) > done_row
        ]
        if unit.brief.id in brief.keys.reviews:
            for _, history in since:
                if history.current and history.current.reply:
                    yield from catalog.contents.verbatim_value(history.current.reply, Reply).findings or []
        elif not brief.keys.reviews:
            halted = [(name, each) for name, each in since if each.fault and each.current and each.current.reply]
            blaming = [(name, each) for name, each in halted if _guilt(each, unit.id)]
            for unit_id, history in (blaming or halted)[:_FAILURES_TOLD]:
                assert history.current
                guilt = _guilt(history, unit.id)
                yield _failure(catalog.contents, unit_id, history.current, guilt, is_check=brief.is_check)


def _guilt(check: UnitHistory, unit_id: str) -> Guilty | None:
    """What was found out counts while the check fails on the same work."""
    blame = check.blame
    if not (blame and check.current and check.current.basis.get("upstream", blame.work) == blame.work):
        return None
    return next((each for each in blame.guilty if each.unit == unit_id), None)


def _failure(contents: Contents, unit_id: str, attempt: Attempt, guilt: Guilty | None, *, is_check: bool) -> str:
    """The other unit's task is left out, since a model that is shown two tasks tends to do both."""
    output = contents.verbatim_text(attempt.verifies[-1].output) if attempt.verifies else None
    if guilt:
        output = contents.verbatim_text(guilt.output) if guilt.output else output
        why = "Your change makes it fail"
        if guilt.partners:
            why += f", but only together with that of {some(guilt.partners, 5)}, which is being revised too"
        return f'The check "{unit_id}" failed afterwards. {why}:\n{output or ""}'
    if is_check:
        return f'The check "{unit_id}" failed afterwards:\n{output or ""}'
    parts = [f'The later step "{unit_id}", which builds on your work, failed.']
    if failure := attempt.latest_fault:
        parts.append(f"{failure.kind}: {failure.cause if redact.MARK in failure.message else failure.message}")
    if output:
        parts.append(prompt.quoted("its_verify_output", output))
    if attempt.judged and attempt.judged.changes:
        change = diffs.unified(attempt.judged.changes, contents.verbatim_text)
        if len(change) > _CHANGE_CHARS:
            change = f"{change[:_CHANGE_CHARS]}\n[cut]"
        parts.append(prompt.quoted("its_change_which_was_not_applied", change))
    return "\n".join(parts)
