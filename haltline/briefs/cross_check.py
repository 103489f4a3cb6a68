"""A brief's `cross_check` needs a result to compare, a request that is safe to send twice, and another model."""

from collections.abc import Iterator

from haltline.briefs.plan import Brief
from haltline.briefs.quoted import NoSuchStep, fields_of, shapes_at
from haltline.protocol.errors import Mistake, nearest
from haltline.protocol.results import Problem
from haltline.protocol.strict_json import steps_of
from haltline.protocol.wording import some


def check_cross_check(brief: Brief) -> Iterator[Problem]:
    keys, second = brief.keys, brief.keys.cross_check
    if second is None:
        return
    place = brief.at("cross_check")
    if misfit := _misfit(brief):
        key, hint = misfit
        yield place.problem(f'brief "{brief.id}" has "{key}", so it cannot have "cross_check"', hint)
        return
    if keys.output_schema is None:
        message = f'brief "{brief.id}" has "cross_check", and no output_schema'
        yield place.problem(message, "it is the results that are compared, so give the result a schema")
    if second.model == keys.model:
        message = f"cross_check names {second.model}, which is the brief's own model"
        yield place.problem(message, "a model tends to repeat its own mistakes, so name another")
    for number, step in enumerate(keys.fallback.steps if keys.fallback else ()):
        if step.model == second.model != keys.model:
            message = f"{second.model} cannot be a fallback too, since it would cross-check its own answer"
            yield brief.at("fallback", "steps", number).problem(message, "name another model in one of the two")
    if brief.schema is not None:  # one that cannot be read has been reported
        yield from _check_fields(brief, second.fields)


def _check_fields(brief: Brief, pointers: list[str]) -> Iterator[Problem]:
    for number, pointer in enumerate(pointers):
        if mistake := why_nowhere(brief, pointer):
            message = f'cross_check cannot compare "{pointer}", since {mistake.message}'
            yield brief.at("cross_check", "fields", number).problem(message, mistake.hint)


def why_nowhere(brief: Brief, pointer: str) -> Mistake | None:
    """A pointer that leads nowhere would find no difference, and so pass every answer."""
    steps = steps_of(pointer)
    try:
        shapes_at(brief.schema, steps)
    except NoSuchStep as error:
        step, fields = steps[error.number], fields_of(error.shapes)
        hint = "write * for each element of a list, and end the pointer at any other value"
        if fields:
            hint = nearest(step, fields) or f"it has: {some(fields, 12)}"
        return Mistake(f'output_schema has no "{step}" there', hint)
    return None


def _misfit(brief: Brief) -> tuple[str, str] | None:
    """The answer is a key that rules a cross-check out, with a hint."""
    keys = brief.keys
    for_changes = "two changes to files are never alike, so judge this one with verify, or with a brief that reviews it"
    for_reading = "each model would choose what to read, so show the files with context_files"
    misfits = [
        ("agent", keys.agent, for_changes),
        ("allowed_files", keys.allowed_files, for_changes),
        ("reviews", keys.reviews, "for a second verdict, add a second reviewer"),
        ("tools", keys.tools, "the second model would call the tools again, so fetch the facts in an earlier brief"),
        ("browse", keys.browse, for_reading),
        ("inline: false", brief.lists_files, for_reading),
    ]
    return next(((key, hint) for key, is_set, hint in misfits if is_set), None)
