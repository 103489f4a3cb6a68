"""A schedule is told what its command is about, and can ask about the plan's units."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.rules.rework import Loop
from haltline.planner.rules.step import ApprovedAttempt, Facts, Mode

Consents = Callable[[str, Mapping[str, ApprovedAttempt]], bool]  # to a check's round, which makes these attempts


@dataclass(frozen=True)
class Scope:
    mode: Mode = field(default_factory=Mode)
    keep_going: bool = False
    selects: Callable[[str], bool] = lambda _: True
    limit: int | None = None
    targets: Mapping[str, ApprovedAttempt | None] | None = None  # a decision's units; no other unit starts
    skipped: Collection[str] = ()  # the units that a decision has just skipped
    left_alone: Collection[str] = ()  # units that are to have no turn in this command
    detach: bool = False  # Deferred answers are not waited for.
    sends: bool = True  # Otherwise only the answers that have come are dealt with.
    consents: Consents = lambda _check, _attempts: False

    @property
    def is_a_run(self) -> bool:
        return self.targets is None and self.sends

    def wants(self, unit_id: str) -> bool:
        if unit_id in self.left_alone:
            return False
        if self.targets is not None:
            return unit_id in self.targets
        return self.selects(unit_id)


class LeftOut(NamedTuple):
    unsettled: int = 0
    canaries: int = 0  # that have passed


class Units(Protocol):
    def begin_pass(self, named: Collection[str]) -> None:
        """The pass is about these units, whatever their state."""

    def of(self, brief: Brief) -> Iterable[tuple[int, Unit]]:
        """Each unit comes with its place in the brief. Those that the pass cannot bear on may be left out."""

    def left_out(self, brief: Brief) -> LeftOut: ...

    def begin(self, brief: Brief) -> None:
        """The brief's turn has come. From here on, `of` gives its final list."""

    def find(self, unit_id: str) -> Unit | None: ...

    def is_wholly_skipped(self, brief: Brief) -> bool: ...

    def is_skipped(self, unit: Unit) -> bool:
        """This is asked of a later stage's unit, once those that it follows have settled."""

    def own_units(self, unit: Unit, name: str) -> Sequence[str]: ...

    def is_stale(self, unit: Unit) -> bool: ...

    def owes_judging(self, unit: Unit) -> bool: ...

    def facts(self, unit: Unit) -> Facts:
        """This can be slow, so it is asked only of halted units."""

    def rework(self, judge: Unit) -> Loop | None: ...
