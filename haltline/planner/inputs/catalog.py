"""The catalog knows a plan's units, what each gets from those that it needs, and who may write which file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs.listing import Listing, from_ledger, has_dynamic_items, list_stage, list_units
from haltline.planner.inputs.row_upstream import RowUpstream
from haltline.planner.inputs.unverified import Unverified
from haltline.planner.inputs.upstream import Upstream
from haltline.protocol import events as ev
from haltline.protocol import globs, paths
from haltline.protocol.globs import Index
from haltline.protocol.ids import UnitId
from haltline.runs.contents import Contents
from haltline.runs.history import RecordedState
from haltline.runs.index.paged import PagedState
from haltline.workspace.read import Files

_CHANGES_A_UNITS_STATE = {ev.Started, ev.Done, ev.Halted, ev.Held, ev.Skipped, ev.Retired, ev.Decided}


class _Writer(NamedTuple):
    """A brief may write at or below some path, as far as its glob and its protected files let it."""

    brief: str
    glob: str | None
    protected: tuple[str, ...]

    def may_write(self, path: str) -> bool:
        return (self.glob is None or globs.covers([self.glob], path)) and not globs.protects(self.protected, path)


class Catalog:
    """Answers are worked out when they are first asked for. A writer keeps them fresh by passing on each event."""

    def __init__(self, plan: Plan, state: PagedState, contents: Contents, files: Files) -> None:
        self.plan, self.state, self.contents, self.files = plan, state, contents, files
        self.has_stale_units: dict[str, bool] = {}  # by brief. `Freshness` fills it, and it is emptied here
        self._listings: dict[str, Listing] = {}
        self._upstreams: dict[str, Upstream] = {}
        self._latest_row: tuple[str, Upstream] | None = None  # one unit is asked about several times in a row
        self._unverified = Unverified(plan, state, files, self._allowed_files_of)
        self._granted: set[str] | None = None
        self._dependants: dict[str, list[str]] = {}
        for brief in plan.briefs.values():
            for needed in brief.whole_needs:
                self._dependants.setdefault(needed, []).append(brief.id)

    def on_event(self, unit_id: str, event: ev.Event) -> None:
        self._unverified.on_event(unit_id, event)
        self._latest_row = None
        if type(event) is ev.Decided:
            self._granted = None
        if type(event) is ev.Restarted:
            self._upstreams.clear()
            self.has_stale_units.clear()
        elif self._dependants and type(event) in _CHANGES_A_UNITS_STATE:
            self._forget_upstreams_from(UnitId.parse(unit_id).brief)

    def listing(self, brief: Brief) -> Listing:
        if brief.id in self._listings:
            return self._listings[brief.id]
        if brief.after:
            listing = list_stage(brief, self.listing(brief.follows) if brief.follows else None, self.state)
        else:
            needs_are_done = not has_dynamic_items(brief) or not self.upstream(brief).waits_for
            needed = {name for name, later in self.plan.descendants.items() if brief.id in later}
            listing = list_units(
                brief, self.files, self.state, self.contents, self._unverified, needed, needs_are_done=needs_are_done
            )
        self._listings[brief.id] = listing
        return listing

    def list_again(self, *briefs: Brief) -> None:
        """Dynamic items are listed again only on request, so that they do not shift under a brief that is running."""
        for brief in filter(has_dynamic_items, briefs):
            self._listings.pop(brief.id, None)
            self._forget_upstreams_from(brief.id)
            self._latest_row = None
            for of_writers in ("_writers", "_written", "_writers_below", "_writers_of_folders_below"):
                self.__dict__.pop(of_writers, None)
            self.list_again(*(later for later in self.plan.briefs.values() if later.follows is brief))

    def use_recorded_rows(self, brief: Brief) -> None:
        """They have just been recorded, so the copy that was read from their file can go."""
        self._listings[brief.id] = from_ledger(brief, self.state, self.contents)

    def find(self, unit_id: str) -> Unit | None:
        brief = self.plan.briefs.get(UnitId.parse(unit_id).brief)
        return self.listing(brief).find(unit_id) if brief else None

    def in_order(self, unit_ids: Iterable[str]) -> list[Unit]:
        places = {brief_id: place for place, brief_id in enumerate(self.plan.briefs)}
        found = filter(None, map(self.find, set(unit_ids)))
        return sorted(found, key=lambda unit: (places[unit.brief.id], self.listing(unit.brief).number(unit.id)))

    def count_states(self, brief: Brief) -> Counter[RecordedState]:
        listing = self.listing(brief)
        if not listing.is_recorded:
            return Counter(self.state.state_of(unit.id) for unit in listing.units)
        counts: Counter[RecordedState] = Counter()
        for standing, count in self.state.listed_standings(brief.id).items():
            counts[standing.state] += count
        counts["pending"] += len(listing.units) - counts.total()
        return counts

    def units(self) -> Iterator[Unit]:
        for brief in self.plan.briefs.values():
            yield from self.listing(brief).units

    def upstream(self, brief: Brief) -> Upstream:
        """All units of the brief get this alike, so its earlier stages are left out."""
        if brief.id not in self._upstreams:
            needs = () if self.plan.is_broken else brief.whole_needs  # they may be unknown, or form a cycle
            needed = {name: [unit.id for unit in self.listing(self.plan.briefs[name]).units] for name in needs}
            self._upstreams[brief.id] = Upstream(brief, needed, self.state, self.contents)
        return self._upstreams[brief.id]

    def upstream_of(self, unit: Unit) -> Upstream:
        brief = unit.brief
        if not brief.follows or self.plan.is_broken:
            return self.upstream(brief)
        if self._latest_row is None or self._latest_row[0] != unit.id:
            own = {name: self.own_units(unit, name) for name in brief.row_needs}
            self._latest_row = (unit.id, RowUpstream(unit, own, self.upstream(brief), self.state, self.contents))
        return self._latest_row[1]

    def own_units(self, unit: Unit, name: str) -> list[str]:
        brief, key = unit.brief, UnitId.parse(unit.id).key
        if name not in brief.row_needs or not key:  # with no key, it stands for items that are not known
            return [each.id for each in self.listing(self.plan.briefs[name]).units]
        if brief.by:
            return [f"{name}:{UnitId.parse(member).key}" for member in self.listing(brief).groups[unit.id]]
        return [f"{name}:{key}"]

    def writers_of(self, pattern: str) -> set[str]:
        found: set[_Writer] = set()
        for path in (pattern, *paths.folders_above(pattern)):
            found.update(self._writers.get(path, ()))
        if paths.is_glob(pattern):
            for path in self._written.matching(pattern):
                found.update(self._writers[path])
            found.update(self._writers_of_folders_below.get(paths.fixed_part(pattern), ()))
        elif pattern.endswith("/"):
            found.update(self._writers_below.get(pattern, ()))
        else:
            found = {each for each in found if each.may_write(pattern)}
        return {each.brief for each in found}

    def may_be_written(self, pattern: str) -> bool:
        return bool(self.writers_of(pattern))

    def was_granted(self, path: str) -> bool:
        """A person has allowed some unit to write the file, though the plan does not."""
        if self._granted is None:
            ids = [unit_id for unit_id, _ in self.state.units_where(lambda standing: standing.has_grants)]
            attempts = (attempt for unit_id in ids for attempt in self.state.of(unit_id).attempts)
            self._granted = {path for attempt in attempts for path in attempt.allowed}
        return path in self._granted

    def _allowed_files_of(self, unit_id: str) -> tuple[str, ...]:
        listing = self._listings.get(UnitId.parse(unit_id).brief)
        unit = listing.find(unit_id) if listing else None
        return unit.allowed if unit else ()

    def _forget_upstreams_from(self, brief_id: str) -> None:
        for dependant in self._dependants.get(brief_id, ()):
            self._upstreams.pop(dependant, None)
        for name in (brief_id, *self.plan.descendants[brief_id]) if brief_id in self.plan.briefs else ():
            self.has_stale_units.pop(name, None)

    @cached_property
    def _writers(self) -> dict[str, set[_Writer]]:
        writers: dict[str, set[_Writer]] = {}
        for brief in self.plan.briefs.values():
            if not brief.keys.allowed_files:
                continue
            for unit in self.listing(brief).units:
                for path in unit.allowed:
                    writer = _Writer(brief.id, path if paths.is_glob(path) else None, unit.protected)
                    writers.setdefault(paths.fixed_part(path), set()).add(writer)
        return writers

    @cached_property
    def _written(self) -> Index:
        return Index(list(self._writers))

    @cached_property
    def _writers_below(self) -> dict[str, set[_Writer]]:
        return _by_folder_above(self._writers)

    @cached_property
    def _writers_of_folders_below(self) -> dict[str, set[_Writer]]:
        return _by_folder_above({path: briefs for path, briefs in self._writers.items() if path.endswith("/")})


def _by_folder_above(writers: dict[str, set[_Writer]]) -> dict[str, set[_Writer]]:
    found: dict[str, set[_Writer]] = {}
    for path, briefs in writers.items():
        for folder in (*paths.folders_above(path), path):
            found.setdefault(folder, set()).update(briefs)
    return found
