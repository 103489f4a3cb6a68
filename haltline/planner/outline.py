"""The plan's outline in the ledger, by which its units can be listed while the YAML is broken."""

from msgspec import Raw

from haltline.briefs.plan import Brief
from haltline.planner.run import Run
from haltline.protocol import events as ev
from haltline.runs.state import State


def record_outline(run: Run) -> None:
    """Also retires the units of briefs that have left the plan."""
    briefs, state = run.plan.briefs, run.board.state
    outline = [
        ev.BriefOutline(b.id, f"{b.place.file}:{b.place.line or 1}", list(b.needs), b.for_each is not None)
        for b in briefs.values()
    ]
    if outline != state.outline:
        run.record("", ev.Outlined(outline))
    for brief in briefs.values():
        if brief.for_each is not None:
            record_items(run, brief)
    for name in _halted(state):
        owner = briefs.get(name.partition(":")[0])
        if owner is None or (owner.for_each is None and name != owner.id):
            run.record(name, ev.Retired())


def record_items(run: Run, brief: Brief) -> None:
    """Also retires the units whose items are gone."""
    listing, state = run.board.listing(brief), run.board.state
    if listing.source and brief.id in state.listed and state.listed[brief.id].source == listing.source:
        return
    items = {unit.id: Raw(unit.packed) for unit in listing.units}
    stored = run.board.contents.put_value(items) if listing.known else None
    if state.listed.get(brief.id) != (listed := ev.Listed(brief.id, stored, listing.source)):
        run.record("", listed)
    for name in _halted(state):
        if name.partition(":")[0] == brief.id and name not in items:
            run.record(name, ev.Retired())


def _halted(state: State) -> list[str]:
    return [name for name, unit in state.units.items() if unit.state == "halted"]
