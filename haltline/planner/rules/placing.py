"""One pass goes through the plan in its order, and puts each unit that is to have a turn in its brief's lane.

A lane opens when every unit of the briefs that it needs has settled, and only then are its units placed, because its
items may come from their results. A brief with `after` is a later stage. Its lane opens with that of the stage before
it, and each of its units is placed once its own units there have settled.

An author whose work is sent back is unsettled until that is over, so all that is made from it waits as it did at first.
"""

from collections.abc import Callable, Container, Sequence

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Plan
from haltline.planner.rules import canary
from haltline.planner.rules.claims import Claim, Claimer, Claims
from haltline.planner.rules.lanes import Job, Lane, Waiter, new_lane
from haltline.planner.rules.rounds import Rounds
from haltline.planner.rules.scope import Scope, Units
from haltline.planner.rules.step import Mode
from haltline.protocol.faults import named
from haltline.runs.history import UnitHistory
from haltline.runs.state import State


class Pass:
    """It gives each job to `queue`, and tells `unpark` of each rank that is no longer in anybody's way.

    The units that have `had_a_turn` in vain get another only if rework has changed what they are made from.
    """

    def __init__(
        self,
        plan: Plan,
        state: State,
        units: Units,
        scope: Scope,
        rounds: Rounds,
        had_a_turn: Container[str],
        queue: Callable[[Job], None],
        unpark: Callable[[int], None],
    ) -> None:
        self.total = 0  # its jobs, as far as they are known
        self.lanes = {brief.id: new_lane(index, brief) for index, brief in enumerate(plan.briefs.values())}
        self.unsettled_claims = Claims()
        self.set_aside: dict[str, Job] = {}  # by unit, unsettled jobs that get no turn without a decision
        self.needed_by_halted: set[str] = set()  # briefs
        self._state, self._units, self._scope, self._rounds = state, units, scope, rounds
        self._had_a_turn, self._queue, self._unpark = had_a_turn, queue, unpark
        self._followed_by_halted: set[str] = set()  # units of earlier stages
        self._claimer = Claimer(plan)
        self._dependants: dict[str, list[Lane]] = {brief_id: [] for brief_id in plan.briefs}

    def begin(self) -> None:
        self._units.begin_pass([*(self._scope.targets or ()), *self._scope.skipped, *self._rounds.authors])
        lanes = list(self.lanes.values())
        for lane in reversed(lanes):  # dependants first, so that what a halted unit needs is found to any depth
            self._prepare(lane)
        self._open([lane for lane in lanes if not lane.waits_for])

    def settle(self, job: Job) -> None:
        self.unsettled_claims.remove(job.rank, job.claims)
        self._open(self._settle(job.lane, job.unit.id))

    def count_canary(self, lane: Lane, unit: Unit, history: UnitHistory) -> None:
        if not (lane.canaries_left and canary.has_passed(history)) or self._units.is_stale(unit):
            return
        if unit.brief.second_model and self._units.owes_judging(unit):  # The second model may be untried.
            return
        lane.canaries_left -= 1
        while lane.passed_over and not lane.canaries_left:
            job = lane.passed_over.pop()
            lane.queue_for(job).appendleft(job)

    def _prepare(self, lane: Lane) -> None:
        brief = lane.brief
        for needed in brief.whole_needs:
            self._dependants[needed].append(lane)
        if brief.follows:
            self.lanes[brief.follows.id].later_stages.append(lane)
        if brief.id in self.needed_by_halted:
            self.needed_by_halted.update(brief.needs)
        halted = self._state.halted.get(brief.id, ())
        for number, unit in self._units.of(brief):
            lane.expected += self._is_expected(unit)
            if unit.id in halted or unit.id in self._followed_by_halted:
                self.needed_by_halted.update(brief.whole_needs)
                if brief.follows:
                    self._followed_by_halted.update(self._units.own_units(unit, brief.follows.id))
            if brief.needs:  # A lane that opens late keeps its units' places, or later briefs would overtake them.
                self._keep_place(lane, unit, lane.rank(number))
        if halted:  # also on an item that is not listed now
            self.needed_by_halted.update(brief.whole_needs)
        self.total += lane.expected

    def _is_expected(self, unit: Unit) -> bool:
        if not self._scope.wants(unit.id) or unit.id in self._had_a_turn:
            return False
        return self._state.state_of(unit.id) in ("pending", "halted")

    def _keep_place(self, lane: Lane, unit: Unit, rank: int) -> None:
        if (claims := self._claimer.claims(unit)) and self._may_yet_write(unit):
            lane.places_kept[rank] = claims
            self.unsettled_claims.add(rank, claims)

    def _give_up_place(self, rank: int, claims: frozenset[Claim]) -> None:
        self.unsettled_claims.remove(rank, claims)
        self._unpark(rank)

    def _may_yet_write(self, unit: Unit) -> bool:
        history = self._state.of(unit.id)
        if history.state in ("halted", "held") or unit.id in self._rounds.authors:
            return True
        if history.state == "skipped" or not self._scope.wants(unit.id):
            return False
        may_be_redone = self._scope.mode.redo_stale or bool(self._rounds.authors)
        return history.state != "done" or may_be_redone or self._units.owes_judging(unit)

    def _open(self, lanes: list[Lane]) -> None:
        while lanes:
            lane = lanes.pop()
            brief = lane.brief
            self._units.begin(brief)
            self.total -= lane.expected
            is_skipped, left_out = self._units.is_wholly_skipped(brief), self._units.left_out(brief)
            if brief.for_each is not None and self._scope.targets is None and not is_skipped:
                lane.canaries_left = max(0, brief.keys.canary - left_out.canaries)
            places_kept, lane.places_kept = lane.places_kept, {}
            for rank, claims in places_kept.items():
                self._give_up_place(rank, claims)
            lane.unsettled = left_out.unsettled
            for number, unit in self._units.of(brief):
                if brief.follows:
                    is_unsettled = self._wait_or_place(lane, unit, lane.rank(number))
                else:
                    is_unsettled = self._place(lane, unit, lane.rank(number), is_skipped=is_skipped)
                lane.unsettled += is_unsettled
                if is_unsettled and lane.later_stages:
                    lane.unsettled_ids.add(unit.id)
            lanes += _without_need(lane.later_stages, brief.id)
            if not lane.unsettled:
                lanes += _without_need(self._dependants[brief.id], brief.id)

    def _wait_or_place(self, lane: Lane, unit: Unit, rank: int) -> bool:
        assert lane.brief.follows
        earlier = self.lanes[lane.brief.follows.id]
        awaited = [each for each in self._units.own_units(unit, earlier.brief.id) if each in earlier.unsettled_ids]
        if not awaited:
            return self._place(lane, unit, rank, is_skipped=self._units.is_skipped(unit))
        waiter = Waiter(unit, rank, len(awaited), self._is_expected(unit))
        lane.waiters.update(dict.fromkeys(awaited, waiter))
        self.total += waiter.is_expected
        self._keep_place(lane, unit, rank)
        return True

    def _settle(self, lane: Lane, unit_id: str) -> list[Lane]:
        """The units that waited for this one are placed, and the lanes that may now open are returned."""
        freed = []
        lane.unsettled_ids.discard(unit_id)
        for later in lane.later_stages:
            waiter = later.waiters.pop(unit_id, None)
            if waiter is None:
                continue
            waiter.waits_for -= 1
            if waiter.waits_for:
                continue
            self.total -= waiter.is_expected
            if claims := later.places_kept.pop(waiter.rank, None):
                self._give_up_place(waiter.rank, claims)
            if not self._place(later, waiter.unit, waiter.rank, is_skipped=self._units.is_skipped(waiter.unit)):
                freed += self._settle(later, waiter.unit.id)
        lane.unsettled -= 1
        if not lane.unsettled:
            freed += _without_need(self._dependants[lane.brief.id], lane.brief.id)
        return freed

    def _place(self, lane: Lane, unit: Unit, rank: int, *, is_skipped: bool) -> bool:
        """The unit is queued if it is to have a turn. The answer is whether it is unsettled."""
        history, scope = self._state.of(unit.id), self._scope
        is_decision = scope.targets is not None
        approved = scope.targets.get(unit.id) if scope.targets else self._rounds.authors.get(unit.id)
        is_wanted, mode = scope.wants(unit.id) or approved is not None, scope.mode
        if self._rounds.have_led_to(unit):  # Even `resume` renews what its own rework has made stale.
            mode = Mode(redo_stale=True, resend=mode.resend and unit.id not in self._had_a_turn, asked_by=mode.asked_by)
        elif unit.id in self._had_a_turn:
            is_wanted = False
        if not is_wanted and history.fault:
            self._rounds.give_up(unit)
        self.count_canary(lane, unit, history)
        has_a_turn_anyway = is_wanted and (is_decision or approved or history.is_under_way)
        if not has_a_turn_anyway and self._stays_settled(unit, history, mode if is_wanted else None, is_skipped):
            return False
        if is_decision and is_skipped and not history.is_under_way:
            is_wanted = True  # a decision to skip a unit skips its dependants too
        waits_for_a_person = history.state in ("halted", "held")
        if not is_wanted and not waits_for_a_person:
            return True
        job = Job(unit, rank, self._claimer.claims(unit), lane, mode, approved)
        self.unsettled_claims.add(rank, job.claims)
        if not is_wanted:
            self.set_aside[unit.id] = job
            return True
        job.ignores_halts = is_decision or history.state == "halted" or unit.id in self._followed_by_halted
        job.is_new_work = not (
            job.ignores_halts or approved or waits_for_a_person or history.is_under_way or is_skipped
        )
        if history.fault and not history.is_under_way:
            job.halted_on = named(history.fault)
        job.was_under_way = history.is_under_way
        job.is_answered = bool(history.open_attempt and history.open_attempt.was_deferred)
        self.total += 1
        self._queue(job)
        return True

    def _stays_settled(self, unit: Unit, history: UnitHistory, mode: Mode | None, is_skipped: bool) -> bool:
        """There is no `mode` for a unit that the command leaves alone."""
        if history.state == "done":
            return not mode or not ((mode.redo_stale and self._units.is_stale(unit)) or self._units.owes_judging(unit))
        return history.skip is not None and (history.skip.by_person or is_skipped)


def _without_need(lanes: Sequence[Lane], brief_id: str) -> list[Lane]:
    for lane in lanes:
        lane.waits_for.discard(brief_id)
    return [lane for lane in lanes if not lane.waits_for]
