"""Screens and advice see a plan in these totals. None of them is printed as JSON, or grows with the plan."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from haltline.protocol.faults import Fault, Lift, lifted_by
from haltline.protocol.results import Status, Suggestion, Unit, UnitState

FEW_UNITS = 12  # a plan with no more than these is shown unit by unit
NAMED_UNITS = 5  # of those that halted alike


@dataclass
class Halts:
    """These units halted with one kind and cause."""

    fault: Fault  # that of the first
    count: int = 0
    first: list[str] = field(default_factory=list)

    @property
    def lifted_by(self) -> Lift:
        return lifted_by(self.fault)


@dataclass
class Summary:
    """A Summary counts the units of a brief or a plan. States and halts keep the order in which they were added."""

    counts: Counter[UnitState] = field(default_factory=Counter)
    stale: int = 0
    stale_results: int = 0  # done units that are stale or must be judged again, whose results are not given out
    by_fallback: int = 0
    by_person: int = 0
    with_gaps: int = 0
    owing: int = 0  # done units that must be judged again
    outdated_verdicts: int = 0  # approvals of work that has since been replaced
    other_tickets: int = 0  # units that wait for a person, though they are not halted
    halts: dict[tuple[str, str], Halts] = field(default_factory=dict)  # by kind and cause

    @classmethod
    def of_all(cls, parts: Iterable["Summary"]) -> "Summary":
        whole = cls()
        for part in parts:
            whole.counts.update(part.counts)
            whole.stale += part.stale
            whole.stale_results += part.stale_results
            whole.by_fallback += part.by_fallback
            whole.by_person += part.by_person
            whole.with_gaps += part.with_gaps
            whole.owing += part.owing
            whole.outdated_verdicts += part.outdated_verdicts
            whole.other_tickets += part.other_tickets
            for halts in part.halts.values():
                whole._add_halts(halts.fault, halts.count, halts.first)
        return whole

    def add(self, view: Unit, n: int = 1, *, has_ticket: bool = False) -> None:
        """`n` units like `view` are counted."""
        if not n:
            return
        self.counts[view.state] += n
        self.stale += n if view.stale else 0
        self.stale_results += n if view.state == "done" and (view.stale or view.reason) else 0
        self.by_fallback += n if view.used_fallback else 0
        self.by_person += n if view.via == "human" else 0
        self.with_gaps += n if view.gaps else 0
        if view.fault:
            self._add_halts(view.fault, n, [view.id])
        elif has_ticket:
            self.other_tickets += n

    @property
    def shown_counts(self) -> Counter[str]:
        """A stale result counts as "stale" here, and not as "done"."""
        counts = Counter({str(state): count for state, count in self.counts.items()})
        counts.update(done=-self.stale_results, stale=self.stale_results)
        return counts

    @property
    def is_settled(self) -> bool:
        return self.counts.keys() <= {"done", "skipped"}

    @property
    def is_finished(self) -> bool:
        return self.is_settled and not (self.owing or self.outdated_verdicts)

    def causes(self) -> list[Halts]:
        return sorted(self.halts.values(), key=lambda halts: halts.count, reverse=True)

    def _add_halts(self, fault: Fault, count: int, ids: Sequence[str]) -> None:
        halts = self.halts.setdefault((fault.kind, fault.cause), Halts(fault))
        halts.count += count
        halts.first += ids[: NAMED_UNITS - len(halts.first)]


@dataclass(frozen=True)
class PlanSummary:
    status: Status  # with no units
    whole: Summary
    briefs: dict[str, Summary]  # those that have units, in the plan's order
    few: list[Unit]  # every unit, if there are at most FEW_UNITS
    see_log: Suggestion | None = None  # if a coding agent has worked on one of them
