"""A roster lists the units of one brief. While the plan or its data file is broken, it lists those last recorded.

It gives each unit's id together with its `Unit`, which is None if only the ledger knows of it. `number` is a unit's
place, and `packed` its item as JSON. If it `is_indexed`, the index's totals of listed units are about just these.
"""

from collections.abc import Iterator
from itertools import islice

from haltline.briefs.expand import Rows, RowUnits, Unit
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.data_files import RecordedRows
from haltline.planner.inputs.listing import Listing, has_dynamic_items
from haltline.protocol.ids import UnitId
from haltline.runs import upgrade
from haltline.runs.contents import Contents
from haltline.runs.index.paged import PagedState
from haltline.system.spill import Spill

_NO_ITEM = b"null"


class _InThePlan:
    def __init__(self, listing: Listing) -> None:
        self._listing, self.is_indexed = listing, listing.is_recorded

    def __len__(self) -> int:
        return len(self._listing.units)

    def __iter__(self) -> Iterator[tuple[str, Unit | None]]:
        return ((unit.id, unit) for unit in self._listing.units)

    def starting_at(self, start: int) -> Iterator[tuple[str, Unit | None]]:
        units = self._listing.units
        rest = map(units.unit, _keys_from(units.rows, start)) if isinstance(units, RowUnits) else units[start:]
        return ((unit.id, unit) for unit in rest)

    def number(self, unit_id: str) -> int | None:
        return self._listing.number(unit_id)

    def unit(self, unit_id: str) -> Unit | None:
        return self._listing.find(unit_id)

    def packed(self, unit_id: str) -> bytes:
        unit = self.unit(unit_id)
        return unit.packed if unit else _NO_ITEM


class _OnRecord:
    def __init__(self, brief_id: str, rows: Rows, *, is_indexed: bool) -> None:
        self._brief_id, self._rows, self.is_indexed = brief_id, rows, is_indexed

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[tuple[str, Unit | None]]:
        return self.starting_at(0)

    def starting_at(self, start: int) -> Iterator[tuple[str, Unit | None]]:
        return ((str(UnitId(self._brief_id, key)), None) for key in _keys_from(self._rows, start))

    def number(self, unit_id: str) -> int | None:
        return self._rows.number(UnitId.parse(unit_id).key)

    def unit(self, unit_id: str) -> Unit | None:
        return None

    def packed(self, unit_id: str) -> bytes:
        if self.number(unit_id) is None:
            return _NO_ITEM
        return self._rows[UnitId.parse(unit_id).key]


Roster = _InThePlan | _OnRecord


def _keys_from(rows: Rows, start: int) -> Iterator[str]:
    return rows.keys_from(start) if start and isinstance(rows, RecordedRows) else islice(rows, start, None)


def roster_of(brief_id: str, catalog: Catalog | None, state: PagedState, contents: Contents) -> Roster:
    listed = state.listed.get(brief_id)
    was_listed = listed is not None and bool(listed.rows or listed.items)
    was_listed = was_listed and any(brief.id == brief_id and brief.many for brief in state.outline)
    if catalog:
        brief = catalog.plan.briefs[brief_id]
        listing = catalog.listing(brief)
        if not listing.problems or not was_listed or has_dynamic_items(brief):
            return _InThePlan(listing)
    if listed and was_listed and listed.rows:
        return _OnRecord(brief_id, RecordedRows(brief_id, listed.rows, state, contents), is_indexed=True)
    rows: Spill[bytes] = Spill()
    for key, packed in upgrade.listed_items(contents, listed).items() if listed and was_listed else [("", _NO_ITEM)]:
        rows.add(key, packed)
    return _OnRecord(brief_id, rows, is_indexed=False)
