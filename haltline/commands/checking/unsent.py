"""`check` warns of what a unit cannot be sent."""

from collections.abc import Iterator

from msgspec import structs

from haltline.briefs.plan import Brief
from haltline.planner.engine import preflight
from haltline.planner.inputs.attached.gathering import whole_files
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.facts import UnitInputs
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Problem


def not_sent(catalog: Catalog, shown: UnitInputs) -> list[Problem]:
    unit, brief, fault = shown.unit, shown.unit.brief, shown.facts.fault
    found = [brief.at("allowed_files").problem(why, warning=True) for why in shown.material.own.left_out]
    found += [brief.at("context_files").problem(why, warning=True) for why in shown.material.context.left_out]
    if fault is None or fault.cause == "missing":  # preflight has named what is missing
        return found
    causes = preflight.unsendable_files(catalog.files, unit, unit.allowed, whole_files(unit), warning=True)
    if shown.material.attached and brief.keys.model:
        place = brief.at(_key_of_documents(brief))
        causes += [place.problem(why, warning=True) for why in shown.material.attached.obstacles()]
    for cause in causes or [brief.place.problem(fault.message, warning=True)]:
        found.append(structs.replace(cause, message=f"{unit.id} would halt: {cause.message}"))
    return found


def documents_not_sent(shown: UnitInputs) -> Iterator[Problem]:
    """A unit that can be sent may still lose parts of its documents, or have a fallback that cannot take them."""
    if not shown.material.attached or shown.facts.fault:
        return
    brief = shown.unit.brief
    for model in brief.models:
        try:
            for why in shown.material.form(model).left_out:
                yield brief.at(_key_of_documents(brief)).problem(why, warning=True)
        except Faulted as error:
            what = "would halt at its cross-check by" if model == brief.second_model else "would not fall back on"
            yield brief.naming(model).problem(f"{shown.unit.id} {what} {model}: {error}", warning=True)


def _key_of_documents(brief: Brief) -> str:
    return "for_each" if brief.split else "context_files"
