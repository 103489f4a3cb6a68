"""These problems keep a whole brief from its documents or quotes. One file that cannot be sent halts only its unit."""

from collections.abc import Iterable, Iterator
from itertools import islice

from haltline import documents
from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.inputs.attached.gathering import piece_path
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.files import kind_for
from haltline.planner.inputs.showing import NOTHING_TO_QUOTE, Showing
from haltline.protocol.results import Problem


def document_problems(catalog: Catalog, *, sends: bool, is_sound: bool) -> Iterator[Problem]:
    """No unit is put together unless the plan `is_sound` otherwise."""
    for brief in catalog.plan.briefs.values():
        keys, listing = brief.keys, catalog.listing(brief)
        if brief.is_check or not listing.known or not (keys.context_files or brief.split or keys.quoted):
            continue
        if not _has_pending_units(catalog, brief):
            continue
        differ = brief.split or brief.names_context_by_item
        if missing := _missing_extra(brief, _pending(catalog, brief) if differ else islice(listing.units, 1)):
            yield brief.at("for_each" if brief.split else "context_files").problem(*missing, warning=not sends)
        elif keys.quoted and is_sound and (why := _nothing_to_quote(Showing(catalog), listing.units)):
            yield brief.at("quoted").problem(why, "show the unit a text to quote from, or take quoted out")


def _has_pending_units(catalog: Catalog, brief: Brief) -> bool:
    if catalog.listing(brief).is_recorded:
        return catalog.count_states(brief)["pending"] > 0
    return next(_pending(catalog, brief), None) is not None


def _pending(catalog: Catalog, brief: Brief) -> Iterator[Unit]:
    return (unit for unit in catalog.listing(brief).units if catalog.state.state_of(unit.id) == "pending")


def _missing_extra(brief: Brief, units: Iterable[Unit]) -> tuple[str, str] | None:
    named = (path for unit in units for path in (piece_path(unit) or "", *(() if brief.agent else unit.context)))
    for kind in sorted(set(filter(None, (kind_for(brief, path) for path in named)))):
        if missing := documents.missing(kind):
            return missing
    return None


def _nothing_to_quote(showing: Showing, units: Iterable[Unit]) -> str | None:
    """The search stops at the first unit that has text, so that a sound brief's files are not all read before a run."""
    why = None
    for unit in units:
        fault = showing.material(unit).fault
        if fault is None:
            return None
        if fault.cause == NOTHING_TO_QUOTE:
            why = fault.message
    return why
