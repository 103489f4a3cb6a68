"""A glob is to match the files that would be there if no unit were in the middle of changing them.

A brief with `for_each: {files}` is listed when what it needs is done, and an unrelated unit may be verifying just then.
What that unit wrote is in its journal. What its `verify` has made or removed so far is on no record, so the globs of
such briefs are noted before it starts.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from haltline.briefs.models import ForEachKeys
from haltline.briefs.plan import Brief, Plan
from haltline.protocol import events as ev
from haltline.protocol import paths
from haltline.protocol.faults import Faulted
from haltline.protocol.globs import covers, matches
from haltline.protocol.ids import UnitId
from haltline.runs.state import State
from haltline.workspace.read import Files

_ENDS_A_VERIFY = (ev.Done, ev.Mended, ev.Held, ev.Failed, ev.Halted, ev.Dropped, ev.RolledBack)


class _Before(NamedTuple):
    matched: dict[str, list[str]]  # by each glob
    is_journalled: bool
    is_alone: bool  # no other unit can change a file meanwhile, so every difference is this unit's


class Unverified:
    def __init__(self, plan: Plan, state: State, files: Files, allowed_of: Callable[[str], Sequence[str]]) -> None:
        self._plan, self._state, self._files, self._allowed_of = plan, state, files, allowed_of
        self._before: dict[str, _Before] = {}
        self._globs: list[tuple[Brief, str]] = []
        for brief in plan.briefs.values():
            if isinstance(brief.for_each, ForEachKeys) and brief.for_each.files and brief.needs:
                self._globs += [(brief, paths.tidy(pattern)) for pattern in brief.for_each.files]

    def on_event(self, unit_id: str, event: ev.Event) -> None:
        if not self._globs:
            return
        if isinstance(event, _ENDS_A_VERIFY):
            self._before.pop(unit_id, None)
        elif isinstance(event, ev.Judged | ev.Journalled):
            self._note(unit_id, is_journalled=isinstance(event, ev.Journalled))

    def without(self, pattern: str, present: list[str]) -> set[str]:
        """Files that are only provisionally there are left out, and those only provisionally gone are added."""
        found = set(present)
        for unit_id, before in self._before.items():
            if pattern not in before.matched:
                continue
            allowed = ["./"] if before.is_alone else self._allowed_of(unit_id)
            found = {path for path in found if not covers(allowed, path)}
            found.update(path for path in before.matched[pattern] if covers(allowed, path))
        for history in map(self._state.of, self._state.unfinished()):
            for change in history.journal.changes if history.journal else ():
                if change.before is None:
                    found.discard(change.path)
                elif change.after is None and matches(pattern, change.path):
                    found.add(change.path)
        return found

    def _note(self, unit_id: str, *, is_journalled: bool) -> None:
        own, earlier = self._plan.briefs.get(UnitId.parse(unit_id).brief), self._before.get(unit_id)
        if not (own and own.keys.verify) or (earlier and earlier.is_journalled):  # a rollback journals once more
            return
        matched = {}
        for brief, pattern in self._globs:
            if brief is not own and own.id not in brief.needs:  # otherwise it is not listed while this unit runs
                with suppress(Faulted):  # listing it will say the same
                    matched[pattern] = self._files.matching(pattern)
        is_alone = is_journalled and own.verifies_alone(in_a_copy=False)
        self._before[unit_id] = _Before(matched, is_journalled, is_alone)
