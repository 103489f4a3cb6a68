"""A run with its rounds of rework: do the plan, send failed work back to its authors, and go on."""

from dataclasses import replace

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.engine.loop import drive, drive_approved
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.feedback import judges, rework_standing
from haltline.planner.rules.rework import Standing
from haltline.planner.rules.schedule import Scope
from haltline.planner.rules.step import ApprovedAttempt, Mode
from haltline.protocol.wording import many


async def drive_with_rework(engine: Engine, scope: Scope, most_redone: int) -> None:
    """Rework can make done units stale. They are redone if the scope says so and there are at most `most_redone`."""
    await drive(engine, scope)
    ended: set[str] = set()  # the loops that this command has given up
    while engine.control.may_start_units and (due := _next_round(engine, scope, ended)):
        judge, standing = due
        has_failed = await _make_round(engine, judge.brief, standing)
        if has_failed or engine.catalog.upstream_of(judge).digests.with_writes == standing.round.work:
            ended.add(_loop_of(judge))
        elif engine.control.may_start_units:
            await drive(engine, _after_round(engine, scope, ended, most_redone))


def _loop_of(judge: Unit) -> str:
    """The units of a later stage each judge their own work. Those of any other brief all judge the same."""
    return judge.id if judge.brief.follows else judge.brief.id


def _next_round(engine: Engine, scope: Scope, ended: set[str]) -> tuple[Unit, Standing] | None:
    for brief in engine.plan.briefs.values():
        for judge in judges(engine.catalog, brief):
            if _loop_of(judge) in ended or not scope.wants(judge.id):
                continue
            standing = rework_standing(engine.catalog, judge, resend=scope.mode.resend)
            if standing and standing.authors:
                return judge, standing
            if standing and not brief.follows:
                break
    return None


async def _make_round(engine: Engine, brief: Brief, standing: Standing) -> bool:
    """Returns whether any reply failed, or was never asked for."""
    authors = standing.authors
    who = authors[0] if len(authors) == 1 else many(len(authors), "unit")
    rounds = f"{standing.round.round} of {brief.keys.rework}"
    engine.control.notice(f"Rework, round {rounds}: what {brief.id} found goes back to {who}.")
    return not await drive_approved(engine, authors, ApprovedAttempt("rework", approval=None, rework=standing.round))


def _after_round(engine: Engine, scope: Scope, ended: set[str], most_redone: int) -> Scope:
    """Going on is no new `resume`: of the halted units, only those that judge the new work get another turn."""
    halted = {unit_id for units in engine.recorder.state.halted.values() for unit_id in units}
    due = {
        unit.id
        for unit in engine.catalog.in_order(halted)
        if _loop_of(unit) not in ended and _has_new_work_to_judge(engine, unit)
    }
    if scope.limit is not None:
        return Scope(
            keep_going=scope.keep_going,
            selects=lambda unit_id: unit_id in due and scope.selects(unit_id),
            detach=scope.detach,
        )
    redo_stale = scope.mode.redo_stale
    if redo_stale:
        stale = sum(
            1 for unit in engine.catalog.units() if not unit.brief.is_check and engine.inputs.freshness.of(unit).stale
        )
        redo_stale = stale <= most_redone
    return replace(scope, mode=Mode(redo_stale), left_alone=halted - due)


def _has_new_work_to_judge(engine: Engine, unit: Unit) -> bool:
    basis = engine.recorder.state.of(unit.id).current
    is_judge = unit.brief.is_check or bool(unit.brief.keys.reviews)
    return (
        is_judge
        and basis is not None
        and basis.basis.get("upstream") != engine.catalog.upstream_of(unit).digests.with_writes
    )
