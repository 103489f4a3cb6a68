"""A brief whose rows are kept outside memory makes each unit when it is asked for."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import overload

from haltline.briefs.expand import Rows, Unit, has_item_in_paths, single, with_paths
from haltline.briefs.plan import Brief


class RowUnits(Sequence[Unit]):
    def __init__(self, brief: Brief, rows: Rows) -> None:
        self.rows = rows
        self._base, self._fills_paths = single(brief), has_item_in_paths(brief)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Unit]:
        return map(self.unit, self.rows)

    @overload
    def __getitem__(self, index: int) -> Unit: ...
    @overload
    def __getitem__(self, index: slice) -> list[Unit]: ...
    def __getitem__(self, index: int | slice) -> Unit | list[Unit]:
        if isinstance(index, slice):
            return [self.unit(key) for key in self._keys[index]]
        return self.unit(self._keys[index])

    def unit(self, key: str) -> Unit:
        base = self._base
        unit = Unit(f"{base.id}:{key}", base.brief, self.rows, base.allowed, base.context, base.browse)
        return with_paths(unit) if self._fills_paths else unit

    @cached_property
    def _keys(self) -> list[str]:
        return list(self.rows)
