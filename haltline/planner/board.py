"""The plan, its recorded state and the workspace, seen together."""

import time
from collections.abc import Iterator
from functools import cached_property

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.planner import inputs
from haltline.planner.files import Files, matches
from haltline.planner.listing import Listing, is_late, list_units, recall
from haltline.planner.prompt import Frame
from haltline.planner.upstream import Upstream
from haltline.protocol import paths
from haltline.protocol.digest import digest_of
from haltline.protocol.faults import Faulted
from haltline.runs.contents import Contents
from haltline.runs.state import State

_FRESH_FOR = 1.0  # seconds for which the units of a brief share one reading of its context


class Board:
    def __init__(self, plan: Plan, state: State, contents: Contents) -> None:
        self.plan, self.state, self.contents, self.files = plan, state, contents, Files(plan.root)
        self.frames: dict[tuple[str, str], Frame] = {}
        self._listings: dict[str, Listing] = {}
        self._upstreams: dict[str, Upstream] = {}
        self._meanings: dict[str, str] = {}
        self._contexts: dict[str, tuple[tuple[str, ...], float, inputs.Shown]] = {}

    def listing(self, brief: Brief) -> Listing:
        if brief.id not in self._listings:
            ready = not is_late(brief) or not self.upstream(brief).waits_for
            self._listings[brief.id] = list_units(brief, self.files, self.state, self.contents, needs_are_done=ready)
        return self._listings[brief.id]

    def narrow_to(self, name: str) -> None:
        """Only this unit of its brief will be asked about, so the other rows may go unread."""
        brief = self.plan.briefs.get(name.partition(":")[0])
        if brief and (listing := recall(brief, name, self.files, self.state, self.contents)):
            self._listings[brief.id] = listing

    def units(self) -> Iterator[Unit]:
        return (unit for brief in self.plan.briefs.values() for unit in self.listing(brief).units)

    def upstream(self, brief: Brief) -> Upstream:
        if brief.id not in self._upstreams:
            needs = () if self.plan.is_broken else brief.needs  # they may be unknown, or form a cycle
            needed = {name: [unit.id for unit in self.listing(self.plan.briefs[name]).units] for name in needs}
            self._upstreams[brief.id] = Upstream(brief, needed, self.state, self.contents)
        return self._upstreams[brief.id]

    def refresh(self, brief: Brief) -> None:
        """Look again, because what the brief needs may have changed."""
        self._upstreams.pop(brief.id, None)
        if is_late(brief):
            self._listings.pop(brief.id, None)

    def files_changed(self) -> None:
        self._contexts.clear()

    def context(self, unit: Unit) -> inputs.Shown:
        if not unit.context:
            return inputs.NOTHING
        patterns, at, shown = self._contexts.get(unit.brief.id, ((), 0.0, inputs.NOTHING))
        if patterns != unit.context or time.monotonic() - at > _FRESH_FOR:
            shown = inputs.context_files(self.files, unit.context, self.may_be_written)
            self._contexts[unit.brief.id] = (unit.context, time.monotonic(), shown)
        return shown

    def meaning(self, brief: Brief) -> str:
        """The digest of what, beside its task, tells a brief's model what is wanted."""
        if brief.id not in self._meanings:
            keys = brief.keys
            pairs = [(example.task, example.reply) for example in keys.examples]
            self._meanings[brief.id] = digest_of(keys.instructions, pairs, brief.schema)
        return self._meanings[brief.id]

    def words(self, unit: Unit) -> str:
        return digest_of(unit.command if unit.brief.is_check else unit.task, self.meaning(unit.brief), unit.item)

    def stale(self, unit: Unit) -> str | None:
        """Why a done or held unit no longer stands on what it was made from."""
        state = self.state.of(unit.id)
        if state.state not in ("done", "held") or not state.focus:
            return None
        newer = state.done.basis if state.done and state.done.attempt == state.focus.number else None
        basis, upstream = newer or state.focus.started.basis, self.upstream(unit.brief)
        if basis.words != self.words(unit):
            return "its brief or its item changed"
        if upstream.waits_for:
            return f"{upstream.waits_for[0]} is not done"
        if upstream.skip or basis.upstream != upstream.digests[1]:
            return upstream.skip or "what it needs has changed"
        try:
            context = self.context(unit)
        except Faulted as error:
            return str(error)
        if context.digest == basis.context:
            return None
        was = self.contents.shown_value(basis.context) if basis.context != inputs.NOTHING.digest else {}
        changed = {path for path, _ in was.items() ^ context.digests.items()}
        return next((f"{path} changed" for path in sorted(changed) if not self.may_be_written(path)), None)

    def may_be_written(self, pattern: str, by: set[str] | None = None) -> bool:
        """Whether a unit (of any brief, or of one of these) may write what a path, a folder or a glob names."""
        found = [self._writers.get(path, set()) for path in (pattern, *paths.folders_above(pattern))]
        if paths.is_glob(pattern) or pattern.endswith("/"):
            folder = paths.fixed_part(pattern)
            found += [
                briefs
                for path, briefs in self._writers.items()
                if matches(pattern, path) or (path.endswith("/") and paths.covers([folder], path))
            ]
        return any(briefs if by is None else briefs & by for briefs in found)

    @cached_property
    def _writers(self) -> dict[str, set[str]]:
        writers: dict[str, set[str]] = {}
        for brief in self.plan.briefs.values():
            if brief.keys.allowed_files:
                for path in (path for unit in self.listing(brief).units for path in unit.allowed):
                    writers.setdefault(paths.fixed_part(path), set()).add(brief.id)
        return writers
