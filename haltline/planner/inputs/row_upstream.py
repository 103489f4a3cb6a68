"""A unit of a later stage gets its own units of the earlier stages, and whole briefs as usual."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from haltline.briefs.expand import Unit
from haltline.briefs.stages import declared_fields
from haltline.planner.inputs.upstream import Digests, Upstream
from haltline.protocol.digest import digest_of
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.judge import Reply
from haltline.runs.contents import Contents
from haltline.runs.state import State

_MISSING = object()


class RowUpstream(Upstream):
    """`own` maps each earlier stage to this unit's own units in it, and `whole` is what its siblings get too."""

    def __init__(
        self, unit: Unit, own: Mapping[str, Sequence[str]], whole: Upstream, state: State, contents: Contents
    ) -> None:
        brief = self._brief = unit.brief
        assert brief.follows
        self._earlier, self._whole, self._contents = brief.follows, whole, contents
        self._histories = {unit_id: state.of(unit_id) for unit_id in own[brief.follows.id]}
        self._own = Upstream(brief, own, state, contents)
        # A task that picks from the result is not shown the whole of it as well.
        is_only_picked = brief.result_fields and brief.follows.id not in brief.keys.reviews
        shown = {name: ids for name, ids in own.items() if name != brief.follows.id}
        self._shown = Upstream(brief, shown, state, contents) if is_only_picked else self._own
        unsettled = [unit_id for ids in own.values() for unit_id in ids if not state.of(unit_id).is_settled]
        self.waits_for = [*unsettled, *whole.waits_for]
        self._has_results = not unsettled and any(each.state == "done" for each in self._histories.values())
        self.stored = None

    def task_of(self, unit: Unit) -> str:
        if not self._picked or self._lack:
            return unit.task
        return unit.task_with(self._picked)

    def require_usable(self) -> None:
        if self._lack:
            raise Faulted("bad_input", "no_field", self._lack)

    @cached_property
    def skip(self) -> str | None:
        return self._whole.skip or self._own.skip

    @cached_property
    def digests(self) -> Digests:
        """What is picked from the result is part of the task, so it is not counted as shown."""
        whole, shown = self._whole.digests, self._shown.digests
        written = [
            [(change.path, change.after) for change in history.done.changes]
            for history in self._histories.values()
            if history.done and history.state == "done"
        ]
        picked = [None if self._lack else self._picked.get(name) for name in self._brief.result_fields]
        with_writes = digest_of(whole.with_writes, shown.with_writes, picked, written)
        return Digests(digest_of(whole.shown, shown.shown), with_writes)

    @cached_property
    def outcomes(self) -> str:
        return digest_of(self._whole.outcomes, self._own.outcomes)

    def diffing(self) -> Callable[[], None] | None:
        return self._whole.diffing() or self._shown.diffing()

    @cached_property
    def parts(self) -> list[str]:
        return self._whole.parts

    @property
    def own_parts(self) -> list[str]:
        return self._shown.parts

    @cached_property
    def size(self) -> int:
        return self._whole.size + self._shown.size

    @cached_property
    def least_tokens(self) -> int:
        return self._whole.least_tokens + self._shown.least_tokens

    @cached_property
    def _picked(self) -> dict[str | None, Any]:
        """With `by`, the value of a slot is a list over the group's done units."""
        if not (self._brief.result_fields and self._has_results):
            return {}
        results = [
            self._contents.verbatim_value(history.current.reply, Reply).result
            for history in self._histories.values()
            if history.state == "done" and history.current and history.current.reply
        ]
        picked = {name: [self._field(result, name) for result in results] for name in self._brief.result_fields}
        return dict(picked) if self._brief.by else {name: values[0] for name, values in picked.items()}

    @cached_property
    def _lack(self) -> str | None:
        for name, value in self._picked.items():
            if any(each is _MISSING for each in (value if self._brief.by else [value])):
                return f'the task uses result.{name}, and the result of "{self._earlier.id}" has no such field'
        return None

    def _field(self, result: Any, name: str | None) -> Any:
        """A field that the schema declares, and that the model left out, is null. So is all that lies below a null."""
        if name is None:
            return result
        if isinstance(result, dict) and name in result:
            return result[name]
        steps = name.split(".")
        if isinstance(result, dict) and steps[0] not in result and steps[0] in declared_fields(self._earlier.schema):
            return None
        for step in steps:
            if result is None:
                return None
            if not isinstance(result, dict) or step not in result:
                return _MISSING
            result = result[step]
        return result
