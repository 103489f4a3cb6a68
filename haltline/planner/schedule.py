"""Which unit starts next: needs, shared files, the canary, open halts and the brake. It sends and writes nothing."""

import math
from bisect import insort
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.board import Board
from haltline.planner.claims import Claim, Claimer, Claims
from haltline.planner.listing import is_late
from haltline.planner.rules import Mode, Wish
from haltline.runs.state import UnitState

_RANKS = 2**21  # for each brief; more than the limit on units


@dataclass(frozen=True)
class Scope:
    """What one command is about."""

    mode: Mode = field(default_factory=Mode)
    keep_going: bool = False
    selects: Callable[[str], bool] = lambda _: True
    limit: int | None = None
    targets: Mapping[str, Wish | None] | None = None  # a decision's units; no other unit starts


@dataclass(slots=True, eq=False)
class Job:
    unit: Unit
    rank: int
    claims: frozenset[Claim]
    lane: "_Lane"
    standing: bool = False  # it has work or a halt from before, and is looked at whatever else is halted
    urgent: bool = False  # no open halt keeps it from sending
    attempts: int = 0  # that it had when it was taken


@dataclass(eq=False)
class _Lane:
    """One brief."""

    index: int
    brief: Brief
    waits_for: set[str]
    held: dict[int, frozenset[Claim]] = field(default_factory=dict)  # places kept before the lane opens
    standing: deque[Job] = field(default_factory=deque)
    waiting: deque[Job] = field(default_factory=deque)
    halted: list[str] = field(default_factory=list)
    unsettled: int = 0
    expected: int = 0
    running: int = 0
    proofs_needed: int = 0

    @property
    def provider(self) -> str:
        return (self.brief.keys.model or "").partition("/")[0]


class Schedule:
    def __init__(self, board: Board, scope: Scope, left_alone: set[str], opened: Callable[[Brief], None]) -> None:
        self._board, self._scope, self._left_alone, self._opened = board, scope, left_alone, opened
        plan = board.plan
        self._stops = plan.keys.on_halt == "stop" and not scope.keep_going
        self._claimer, self._order, self._running = Claimer(plan), Claims(), Claims()
        self._parked: dict[int, list[Job]] = {}
        self._active: list[_Lane] = []
        self._busy: Counter[str] = Counter()
        self._allowance = math.inf if scope.limit is None else scope.limit
        self._lanes = {brief.id: _Lane(n, brief, set(brief.needs)) for n, brief in enumerate(plan.briefs.values())}
        self._dependants: dict[str, list[_Lane]] = {name: [] for name in self._lanes}
        self._halted: list[str] = []
        self._cures: set[str] = set()  # briefs that a halted unit needs
        self._halted_anew = False
        self.streak = self.total = 0
        for lane in reversed(self._lanes.values()):
            self._survey(lane)
        self._open([lane for lane in self._lanes.values() if not lane.waits_for])

    def take(self) -> Job | None:
        for lane in list(self._active) if self._allowance > 0 else ():
            provider = self._board.plan.providers.get(lane.provider)
            if (provider and self._busy[lane.provider] == provider.concurrency) or (
                lane.proofs_needed and lane.running
            ):
                continue
            while queue := lane.standing or (lane.waiting if lane.waiting and self._is_clear(lane) else None):
                job = queue.popleft()
                clash = self._running.clash(job.claims, math.inf)
                if not (clash or job.standing or lane.brief.id in self._cures):
                    clash = self._order.clash(job.claims, job.rank)
                if clash:
                    self._parked.setdefault(clash[0], []).append(job)
                    continue
                job.attempts = len(self._state(job).attempts)
                self._count(job, 1)
                self._running.add(job.rank, job.claims)
                return job
            if not lane.waiting:
                self._active.remove(lane)
        return None

    def may_start(self, job: Job) -> bool:
        return job.urgent or self._is_clear(job.lane)

    def finish(self, job: Job) -> None:
        lane, state = job.lane, self._state(job)
        self._count(job, -1)
        self._running.remove(job.rank, job.claims)
        acted = len(state.attempts) > job.attempts
        self._allowance -= acted
        if state.state == "halted":
            self._halted.append(job.unit.id)
            lane.halted.append(job.unit.id)
            self._halted_anew |= acted and not job.urgent
        if acted and not state.open:
            self.streak = self.streak + 1 if state.ticket else 0
        if lane.proofs_needed and self._is_proof(job.unit, state):
            lane.proofs_needed -= 1
        settled = state.state in ("done", "skipped") and not (state.open or state.decision)
        if settled:
            self._order.remove(job.rank, job.claims)
            lane.unsettled -= 1
        self._unpark(job.rank)
        if settled and not lane.unsettled:
            self._open(self._freed_by(lane))

    def _state(self, job: Job) -> UnitState:
        return self._board.state.of(job.unit.id)

    def _count(self, job: Job, change: int) -> None:
        job.lane.running += change
        self._busy[job.lane.provider] += change
        self._allowance -= change

    def _is_clear(self, lane: _Lane) -> bool:
        """What a halted unit needs is not stopped by the halts that it may cure, but it is by new ones."""
        if lane.proofs_needed and self._any_open(lane.halted):
            return False
        if lane.brief.id in self._cures:
            return not (self._stops and self._halted_anew)
        return not (self._stops and self._any_open(self._halted))

    def _any_open(self, halted: list[str]) -> bool:
        while halted and self._board.state.of(halted[-1]).state != "halted":
            halted.pop()
        return bool(halted)

    def _is_proof(self, unit: Unit, state: UnitState) -> bool:
        """Whether the brief, as it now reads, has worked for this item by an ordinary attempt."""
        attempt = state.focus if state.state == "done" or state.hold == "approval" else None
        if attempt is None or attempt.origin != "plan":
            return False
        overruled = attempt.fault and state.done and state.done.via == "human"
        return not overruled and not self._board.stale(unit)

    def _is_wanted(self, name: str) -> bool:
        scope = self._scope
        return name not in self._left_alone and (
            scope.selects(name) if scope.targets is None else name in scope.targets
        )

    def _survey(self, lane: _Lane) -> None:
        """Until a lane opens, each of its units that may yet run keeps its place. Dependants come here first."""
        brief, state = lane.brief, self._board.state
        for name in brief.needs:
            self._dependants[name].append(lane)
        units = self._board.listing(brief).units
        lane.halted = [unit.id for unit in units if state.of(unit.id).state == "halted"]
        self._halted += lane.halted
        if lane.halted or brief.id in self._cures:
            self._cures |= set(brief.needs)
        lane.expected = sum(state.of(u.id).state in ("pending", "halted") and self._is_wanted(u.id) for u in units)
        self.total += lane.expected
        settled = ("skipped",) if self._scope.mode.redo_stale else ("skipped", "done")
        for number, unit in enumerate(units if brief.needs else ()):
            now = state.of(unit.id).state
            keeps = now in ("halted", "held") or (now not in settled and self._is_wanted(unit.id))
            if keeps and (claims := self._claimer.claims(unit)):
                lane.held[lane.index * _RANKS + number] = claims
                self._order.add(lane.index * _RANKS + number, claims)

    def _open(self, lanes: list[_Lane]) -> None:
        while lanes:
            lane = lanes.pop()
            brief, board = lane.brief, self._board
            board.refresh(brief)
            if is_late(brief):
                self._opened(brief)
            for rank, claims in lane.held.items():
                self._order.remove(rank, claims)
                self._unpark(rank)
            units = board.listing(brief).units
            if brief.for_each is not None and self._scope.targets is None and not board.upstream(brief).skip:
                lane.proofs_needed = brief.keys.canary
            for number, unit in enumerate(units):
                self._place(lane, unit, lane.index * _RANKS + number)
            self.total += len(lane.standing) + len(lane.waiting) - lane.expected
            self._activate(lane)
            lanes += [] if lane.unsettled else self._freed_by(lane)

    def _place(self, lane: _Lane, unit: Unit, rank: int) -> None:
        board, scope, state = self._board, self._scope, self._board.state.of(unit.id)
        skip, wanted = board.upstream(lane.brief).skip, self._is_wanted(unit.id)
        under_way = bool(state.open or state.decision)
        if lane.proofs_needed and self._is_proof(unit, state):
            lane.proofs_needed -= 1
        if not (wanted and (under_way or scope.targets is not None)):
            if state.state == "done" and not (wanted and scope.mode.redo_stale and board.stale(unit)):
                return
            if state.skip and (state.skip.by_person or skip):
                return
        lane.unsettled += 1
        wanted = wanted or bool(skip and scope.targets is not None and not under_way)
        if not wanted and state.state not in ("halted", "held"):
            return
        job = Job(unit, rank, self._claimer.claims(unit), lane)
        self._order.add(rank, job.claims)
        job.urgent = scope.targets is not None or state.state == "halted"
        job.standing = job.urgent or under_way or bool(skip) or state.state == "held"
        if wanted:
            (lane.standing if job.standing else lane.waiting).append(job)

    def _freed_by(self, lane: _Lane) -> list[_Lane]:
        for dependant in self._dependants[lane.brief.id]:
            dependant.waits_for.discard(lane.brief.id)
        return [dependant for dependant in self._dependants[lane.brief.id] if not dependant.waits_for]

    def _unpark(self, rank: int) -> None:
        for job in reversed(self._parked.pop(rank, [])):
            (job.lane.standing if job.standing else job.lane.waiting).appendleft(job)
            self._activate(job.lane)

    def _activate(self, lane: _Lane) -> None:
        if lane not in self._active:
            insort(self._active, lane, key=lambda each: each.index)
