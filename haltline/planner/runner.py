"""`run` and `resume`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.planner import assign, choose
from haltline.planner.choose import Confirm
from haltline.planner.git import commit_if_owed
from haltline.planner.listing import is_late
from haltline.planner.loop import drive
from haltline.planner.rules import Mode, Send
from haltline.planner.run import Run
from haltline.planner.schedule import Scope
from haltline.planner.survey import Survey
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.results import Proposal, Status

_UNASKED = 10  # done units that may be redone with no confirmation


@dataclass(frozen=True)
class Options:
    redo_stale: bool
    resend: bool = False
    keep_going: bool = False
    only: Sequence[str] = ()
    limit: int | None = None
    redo: Sequence[str] = ()
    fresh: bool = False
    confirm: Confirm = False


async def run_plan(run: Run, options: Options) -> Status:
    board, state = run.board, run.board.state
    if not state.units:
        others = [name for name in run.ledger.plans() if name != run.plan.name]
        known = f" If it was renamed, set its old name in it. This workspace has run: {', '.join(others[-5:])}"
        run.notice(f"Starting {run.plan.name}, a plan with no history here.{known * bool(others)}")
    selects = _selector(run, options)
    redone = {unit.id: unit for pattern in options.redo for unit in _to_redo(run, pattern)}
    if not options.fresh:
        _ask_before_redoing(run, options, selects, redone)
    await reach_workers(run, (u for u in board.units() if _may_send(run, u, options, redone) and selects(u.id)))

    if options.fresh:
        run.record("", ev.Restarted(choose.person()))
    for name in redone:
        run.record(name, ev.Decided("redo", choose.person()))
    for name in [name for name, unit in state.units.items() if unit.owes_commit]:
        await commit_if_owed(run, name)
    before = {name: len(unit.attempts) for name, unit in state.units.items() if unit.fault and selects(name)}
    await drive(run, Scope(Mode(options.redo_stale, options.resend), options.keep_going, selects, options.limit))
    kept = sum(bool(state.of(name).fault) and len(state.of(name).attempts) == count for name, count in before.items())
    status = conclude(run).status(last=True)
    if kept and not run.stopped:
        run.notes.append(f"Nothing was sent for {kept:,} unit{'s' * (kept > 1)} whose halt is not lifted.")
    nothing_left = run.stopped == "streak" and status.state == "done" and not any(unit.stale for unit in status.units)
    return structs.replace(status, stopped=None if nothing_left else run.stopped, notes=run.notes)


def conclude(run: Run) -> Survey:
    """Note a plan that has finished, so that its budget starts again, and look at where things stand."""
    board = run.board
    if run.interrupt.is_set():
        run.stopped = "interrupted"
    for brief in run.plan.briefs.values():
        board.refresh(brief)
    states = (board.state.of(unit.id).state for unit in board.units())
    if board.state.charged.requests and not run.stopped and all(each in ("done", "skipped") for each in states):
        run.record("", ev.Finished())
    run.record.commit()
    return Survey(run.plan.name, run.ledger, board.state, board.contents, board)


async def reach_workers(run: Run, units: Iterable[Unit], model: str | None = None) -> None:
    """With an executor, make sure before anything starts that someone is there to send. Raises Refused."""
    if run.plan.temporal:
        for name in sorted({name for unit in units for name in ([model] if model else unit.brief.models)}):
            provider, rest = run.plan.provider_of(name)
            await run.sender.prepare(provider.name, rest)


def _may_send(run: Run, unit: Unit, options: Options, redone: dict[str, Unit]) -> bool:
    state = run.board.state.of(unit.id)
    waits = state.state in ("pending", "halted") and not (state.open and state.open.reply)
    return waits or options.fresh or unit.id in redone or (options.redo_stale and bool(run.board.stale(unit)))


def _selector(run: Run, options: Options) -> Callable[[str], bool]:
    if not options.only:
        return lambda _: True
    board = run.board
    selects = choose.matcher(options.only)
    for pattern in set(options.only) - {unit.id for unit in board.units()}:
        brief = run.plan.briefs.get(pattern.partition(":")[0])
        if not (brief and is_late(brief)):
            choose.choose(board, choose.Selection(pattern), lambda _: None)
    for unit in (unit for unit in board.units() if selects(unit.id)):
        for name in board.upstream(unit.brief).waits_for:
            left_out = (each.id for each in board.listing(run.plan.briefs[name]).units if not selects(each.id))
            if need := next((each for each in left_out if board.state.of(each).state not in ("done", "skipped")), None):
                raise Refused(f"{unit.id} needs {need}, which is not done. Add: --only {name}")
    return selects


def _to_redo(run: Run, pattern: str) -> list[Unit]:
    def objection(unit: Unit) -> str | None:
        state = run.board.state.of(unit.id).state
        if state == "halted":
            return "is halted, and --redo lifts no halt. See what does with: haltline inspect"
        return "has not been done yet" if state == "pending" else None

    return choose.choose(run.board, choose.Selection(pattern), objection)


def _ask_before_redoing(run: Run, options: Options, selects: Callable[[str], bool], named: dict[str, Unit]) -> None:
    """Done units downstream of anything that may change are counted too, since they can go stale during the run."""
    board = run.board
    units, unsure = list(named.values()), 0
    changing: set[str] = set()
    for brief in run.plan.briefs.values() if options.redo_stale and board.state.units else ():
        follows = not changing.isdisjoint(brief.needs)
        for unit in (unit for unit in board.listing(brief).units if selects(unit.id)):
            state = board.state.of(unit.id).state
            stale = state in ("done", "held") and unit.id not in named and (follows or board.stale(unit))
            if stale and not brief.is_check:
                units.append(unit)
                unsure += follows
            if stale or unit.id in named or state in ("pending", "halted"):
                changing.add(brief.id)
    if min(len(units), options.limit or len(units)) <= _UNASKED:
        return
    situations = (assign.situation(board, unit) for unit in units[: options.limit])
    costs = [
        choose.worst_case(board, run.prices, s, Send("plan", s.facts.request))
        for s in situations
        if s.facts.request.model
    ]
    notes = [f"{unsure:,} of them are redone only if what they need turns out different."] * bool(unsure)
    notes.append("To finish the plan and leave done units alone: haltline resume")
    ids = [unit.id for unit in units[: options.limit]]
    choose.require_consent(
        options.confirm, Proposal("Redo work that is done", ids, len(ids), choose.total(costs), notes)
    )
