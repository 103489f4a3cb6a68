"""The ledger keeps an outline of the plan, by which its units and its files are known while the YAML is broken."""

import re
from collections.abc import Iterator, Sequence

from haltline.briefs.expand import Unit
from haltline.briefs.models import SHOWN_PATH_KEYS, ForEachKeys
from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs.catalog import Catalog
from haltline.protocol import events as ev
from haltline.protocol import paths
from haltline.protocol.ids import UnitId
from haltline.runs import row_lists
from haltline.runs.recorder import Recorder
from haltline.runs.state import PLAN

_ROWS_PER_COMMIT = 5000
_IS_THE_ITEM = re.compile(r"\{\{\s*item(\.path)?\s*\}\}")


def record_outline(catalog: Catalog, recorder: Recorder) -> None:
    """The halted units of briefs that have left the plan are retired too."""
    briefs, state = catalog.plan.briefs, recorder.state
    outline = [
        ev.BriefOutline(b.id, b.file_and_line, list(b.needs), b.for_each is not None, paths_of(catalog.plan, b))
        for b in briefs.values()
    ]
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


def paths_of(plan: Plan, brief: Brief) -> list[str]:
    """These are the files that the brief is made of, and the paths that it gives to a model."""
    given = [plan.path, plan.keys.env_file, brief.place.file, brief.keys.output_schema, brief.for_each]
    found = [path for path in given if isinstance(path, str)]
    if isinstance(brief.for_each, ForEachKeys):
        found += map(paths.tidy, brief.for_each.files or ())
    for key in SHOWN_PATH_KEYS:
        # An item that is a file's path says no more than the glob that found it.
        found += [path for path in getattr(brief.keys, key) if not (brief.names_files and _IS_THE_ITEM.fullmatch(path))]
    return list(dict.fromkeys(found))


def record_items(catalog: Catalog, recorder: Recorder, brief: Brief) -> None:
    """The halted units whose items are gone are retired too."""
    listing, state = catalog.listing(brief), recorder.state
    if listing.is_recorded:
        return
    if not listing.known:
        rows = None
    elif brief.follows and brief.data_file:
        rows = state.listed[brief.follows.id].rows
    else:
        rows = row_lists.store(recorder.contents, _keys_and_rows(listing.units, recorder))
    # These come first, since a listing that is on record is not looked at again.
    _retire(recorder, {unit_id for unit_id in state.halted.get(brief.id, ()) if listing.number(unit_id) is None})
    listed = ev.Listed(brief.id, listing.source, rows)
    if listed != state.listed.get(brief.id):
        recorder.record(PLAN, listed)
    if listing.source:
        catalog.use_recorded_rows(brief)


def _keys_and_rows(units: Sequence[Unit], recorder: Recorder) -> Iterator[tuple[str, bytes]]:
    for number, unit in enumerate(units, 1):
        yield UnitId.parse(unit.id).key, unit.packed
        if number % _ROWS_PER_COMMIT == 0:
            recorder.commit()


def _retire(recorder: Recorder, unit_ids: set[str]) -> None:
    for unit_id in sorted(unit_ids):
        recorder.record(unit_id, ev.Retired())
