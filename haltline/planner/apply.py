"""From a valid reply to its verdict: done, held, or a fault."""

from haltline.planner import assess, git
from haltline.planner.assign import Situation
from haltline.planner.landing import land
from haltline.planner.rules import Apply
from haltline.planner.run import Run
from haltline.protocol import events as ev
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.judge import Reply

_VIA: dict[ev.Origin, ev.Via] = {
    "plan": "model",
    "experiment": "experiment",
    "revision": "revision",
    "fallback": "fallback",
}


async def apply(run: Run, name: str, now: Situation, step: Apply) -> bool:
    """True if the attempt passed and is closed. Otherwise its fault is on record."""
    unit, attempt, decision = now.unit, step.attempt, step.decision
    state, contents = run.board.state.of(unit.id), run.board.contents
    assert attempt.reply
    reply = contents.exact_value(attempt.reply, Reply)
    try:
        judged = assess.weigh(unit, attempt, reply, contents)
        if judged != attempt.judged:
            run.record(name, judged)
        if not decision:
            was_done = state.done is not None and not state.withdrawn
            assess.require_work(unit, reply, judged, is_redo=was_done and attempt.origin != "revision")
        if attempt.origin == "trial":
            run.record(name, ev.Dropped())
        elif unit.brief.keys.approve and not decision:
            run.workspace.check(judged.changes)
            run.record(name, ev.Held(attempt.number, "approval", now.facts.judging))
        elif not unit.allowed and not unit.brief.keys.verify:
            run.record(name, _done(run, now, step, ()))
        else:
            exclusive = bool(unit.brief.keys.verify and unit.brief.keys.verify.exclusive)
            async with run.turns.take(exclusive=exclusive):
                run.record(name, _done(run, now, step, await land(run, now, step, reply)))
                await run.record.durable()
                await git.commit_if_owed(run, name)
    except Faulted as error:
        run.record(name, ev.Failed(attempt.number, run.clean_fault(error.fault), now.facts.judging))
        return False
    return True


def _done(run: Run, now: Situation, step: Apply, changes: tuple[ev.Change, ...]) -> ev.Done:
    started, asked = step.attempt.started, now.facts.request
    via = "human" if step.decision or started.waives else "check" if now.unit.brief.is_check else _VIA[started.origin]
    is_current = (started.request.asked, started.request.inputs) == (asked.asked, asked.inputs)
    basis = now.basis if is_current and now.basis != started.basis else None
    return ev.Done(step.attempt.number, via, changes, run.commit and bool(changes), basis)
