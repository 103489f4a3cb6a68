"""A plan's status says why work waits, wherever no halt or state says so by itself."""

from collections.abc import Iterator
from itertools import islice

from haltline.briefs.plan import Brief
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.facts import Inputs
from haltline.planner.inputs.feedback import rework_loop
from haltline.planner.inputs.listing import has_dynamic_items
from haltline.planner.rules import canary
from haltline.planner.rules.advising.diagnosis import who_broke_it
from haltline.protocol.faults import named
from haltline.protocol.summary import Summary
from haltline.protocol.wording import many

_JUDGES_LOOKED_AT = 200  # of each brief
_FAULTS_TOLD = 3


def broken_items(catalog: Catalog) -> Iterator[str]:
    for brief in catalog.plan.briefs.values():
        if not has_dynamic_items(brief) and (problems := catalog.listing(brief).problems):
            yield f"The items of {brief.id} have a mistake, at {problems[0].place}. See: haltline check"


def reasons(inputs: Inputs, whole: Summary, briefs: dict[str, Summary]) -> Iterator[str]:
    plan = inputs.catalog.plan
    for name, summary in briefs.items():
        left = summary.counts["pending"] + summary.stale + (summary.owing if plan.briefs[name].second_model else 0)
        if left and summary.halts and (first := halted_canary(inputs, plan.briefs[name])):
            yield f"Until its canary {first} passes or is skipped, {name} leaves {many(left, 'unit')} unsent."
        yield from islice(_faults_of_rework(inputs, plan.briefs[name]), _FAULTS_TOLD)
    stale = {name for name, summary in briefs.items() if summary.stale}
    is_held_up = any(not briefs[later].is_settled for name in stale for later in plan.descendants[name] & briefs.keys())
    if is_held_up:
        yield "Nothing is sent on top of a stale result. To renew what is stale: haltline run"
    elif whole.outdated_verdicts:
        yield "Work has been replaced since it was approved. To have it judged again: haltline run"


def halted_canary(inputs: Inputs, brief: Brief) -> str | None:
    catalog, state = inputs.catalog, inputs.catalog.state
    if brief.for_each is None or not brief.keys.canary:
        return None
    if not any(standing.halt for standing in state.standings() if standing.brief == brief.id):
        return None
    freshness, passed = inputs.freshness, 0
    if catalog.listing(brief).is_recorded:  # The index can count most of them.
        passed += sum(
            count for each, count in state.listed_standings(brief.id).items() if each.origin in canary.UNAIDED
        )
        passed -= sum(each.origin in canary.UNAIDED for _, each in freshness.unsure(brief))
    others = (unit for unit in freshness.to_look_at(brief) if canary.has_passed(state.of(unit.id)))
    conditions = map(freshness.of, others)
    fresh = (each for each in conditions if not (each.stale or (each.owed and brief.second_model)))
    if passed + len(list(islice(fresh, max(0, brief.keys.canary - passed)))) >= brief.keys.canary:
        return None
    halted = catalog.in_order(state.halted[brief.id])
    return next((unit.id for unit in halted if canary.holds_the_rest(state.of(unit.id), inputs.of(unit).facts)), None)


def _faults_of_rework(inputs: Inputs, brief: Brief) -> Iterator[str]:
    """An author whose rework failed stays done, so its fault shows nowhere else. Nor does why no round began."""
    halted = inputs.catalog.state.halted.get(brief.id, ()) if brief.keys.rework else ()
    for judge in inputs.catalog.in_order(sorted(halted)[: _JUDGES_LOOKED_AT if brief.follows else 1]):
        loop = rework_loop(inputs, judge)
        if loop and loop.blame and loop.blame.is_nobodys:
            yield f"{judge.id}: {who_broke_it(loop.blame)}"
        for unit_id, attempt in loop.failed.items() if loop else ():
            assert attempt.latest_fault
            yield f"The rework of {unit_id} failed with {named(attempt.latest_fault)}: {attempt.latest_fault.message}"
