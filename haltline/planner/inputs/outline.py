"""The plan's outline in the ledger, by which its units can be listed while the YAML is broken."""

from msgspec import Raw

from haltline.briefs.plan import Brief
from haltline.planner.inputs.catalog import Catalog
from haltline.protocol import events as ev
from haltline.runs.recorder import Recorder
from haltline.runs.state import PLAN


def record_outline(catalog: Catalog, recorder: Recorder) -> None:
    """Also retires the halted units of briefs that have left the plan."""
    briefs, state = catalog.plan.briefs, recorder.state
    outline = [ev.BriefOutline(b.id, b.file_and_line, list(b.needs), b.for_each is not None) for b in briefs.values()]
    if outline != state.outline:
        recorder.record(PLAN, ev.Outlined(outline))
    for brief in briefs.values():
        if brief.for_each is not None:
            record_items(catalog, recorder, brief)
    for brief_id, halted in list(state.halted.items()):
        owner = briefs.get(brief_id)
        if owner is None:
            _retire(recorder, halted)
        elif owner.for_each is None:  # it may once have had items
            _retire(recorder, halted - {owner.id})


def record_items(catalog: Catalog, recorder: Recorder, brief: Brief) -> None:
    """Also retires the halted units whose items are gone."""
    listing, earlier = catalog.listing(brief), recorder.state.listed.get(brief.id)
    if listing.source and earlier and earlier.source == listing.source:
        return
    items = {unit.id: Raw(unit.packed) for unit in listing.units}
    stored = recorder.contents.put_value(items) if listing.known else None
    listed = ev.Listed(brief.id, stored, listing.source)
    if listed != earlier:
        recorder.record(PLAN, listed)
    _retire(recorder, {unit_id for unit_id in recorder.state.halted.get(brief.id, ()) if unit_id not in items})


def _retire(recorder: Recorder, unit_ids: set[str]) -> None:
    for unit_id in sorted(unit_ids):
        recorder.record(unit_id, ev.Retired())
