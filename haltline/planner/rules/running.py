"""A run and the decisions that join it each have a schedule, and all keep out of the way of the same running jobs."""

import math
from collections.abc import Callable, Iterable, Sequence

from haltline.briefs.expand import Unit
from haltline.planner.rules.claims import Claims, Clash
from haltline.planner.rules.lanes import Job


class Work:
    """This is the work of some units, on which that of others may rest."""

    def __init__(self, units: Iterable[Unit] = ()) -> None:
        self.units: dict[str, Unit] = {}
        self._briefs: set[str] = set()
        for unit in units:
            self.add(unit)

    def add(self, unit: Unit) -> None:
        self.units[unit.id] = unit
        self._briefs.add(unit.brief.id)

    def is_needed_by(self, unit: Unit, own_units: Callable[[Unit, str], Sequence[str]]) -> bool:
        if not self.units:
            return False
        own = (unit_id for name in unit.brief.row_needs for unit_id in own_units(unit, name))
        return not self._briefs.isdisjoint(unit.brief.whole_needs) or any(each in self.units for each in own)


class Running:
    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}  # by rank
        self.reopened = Work()  # It was done, until a decision took it up again.
        self._claims = Claims()

    def add(self, job: Job) -> None:
        self.jobs[job.rank] = job
        self._claims.add(job.rank, job.claims)

    def remove(self, job: Job) -> None:
        del self.jobs[job.rank]
        self._claims.remove(job.rank, job.claims)

    def clash(self, job: Job) -> Clash | None:
        if job.rank in self.jobs:  # the unit itself, in another schedule
            return Clash(job.rank, "")
        return self._claims.clash(job.claims, before=math.inf)
