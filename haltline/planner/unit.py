"""The path of one unit: ask the rules, do what they say, and ask again."""

from collections.abc import Callable
from typing import assert_never

from haltline.briefs.expand import Unit
from haltline.planner import assign, prompt
from haltline.planner.apply import apply
from haltline.planner.gate import Gate
from haltline.planner.rules import Apply, Close, Give, Mode, Send, Wish, next_step
from haltline.planner.run import Run
from haltline.protocol import events as ev
from haltline.protocol.faults import Fault
from haltline.protocol.reply.judge import Reply
from haltline.runs import conversation
from haltline.runs.attempt import Attempt
from haltline.runs.state import UnitState
from haltline.subagents import agent


async def advance(
    run: Run, unit: Unit, mode: Mode, wish: Wish | None, may_start: Callable[[], bool], name: str | None = None
) -> None:
    """Take a unit as far as it can go. A trial keeps its record under another `name`."""
    name = name or unit.id
    now = await _look(run, unit)
    while True:
        state = run.board.state.of(name)
        match step := next_step(state, now.facts, mode, wish):
            case Send():
                if not await _send(run, name, now, step, may_start):
                    return
                wish = None  # an approval is for one attempt
            case Give():
                _give(run, name, now, step)
            case Apply():
                if await apply(run, name, now, step) and wish is None:
                    return
                if unit.allowed:
                    now = await _look(run, unit)
            case Close():
                run.record(name, step.event)
                if step.final:
                    return
            case None:
                return
            case _:
                assert_never(step)


async def _look(run: Run, unit: Unit) -> assign.Situation:
    if not (unit.allowed or unit.context):
        return assign.situation(run.board, unit)
    async with run.turns.take(exclusive=False):
        return assign.situation(run.board, unit)


async def _send(run: Run, name: str, now: assign.Situation, step: Send, may_start: Callable[[], bool]) -> bool:
    """False if the attempt was paused."""
    board, state, contents = run.board, run.board.state.of(name), run.board.contents
    wish, request = step.wish, step.request
    note = _feedback(run, now.unit, state, step.about, wish) if step.about else None
    waives = bool(wish and wish.waives)
    if step.resumes:
        rounds = conversation.rounds_so_far(state.lineage(step.resumes.number), contents)
    else:
        rounds = conversation.rounds_of(state.lineage(step.continues), contents, note, waives)
    assignment = assign.assignment(board, now, request, rounds)
    words = assignment.request.prompt

    def start() -> None:
        if step.resumes:
            return
        parts, least = assign.store_prompt(board, now, request.model or "")
        started = ev.Started(
            step.origin,
            request,
            now.basis,
            role=now.unit.brief.keys.role,
            prompt=parts,
            size=len(words.system) + len(words.shared) + len(words.own) + len(note or ""),
            least_tokens=least,
            seen=now.own.digests or None,
            continues=step.continues if now.unit.brief.has_tools else None,
            note=contents.put_text(note) if note else None,
            waives=waives,
            approval=wish.approval if wish else None,
            step=step.step,
            lifted_by=step.lifted_by,
        )
        run.record(name, started)
        if step.lifted_by:
            run.wake.set()  # its halt no longer stops the others

    gate = Gate(run, name, start, (lambda: True) if state.open and not step.resumes else may_start, now.unit.browse)
    report = await agent.work(assignment, gate, run.toolbox)
    if report.fault:
        gate.start()
        fail(run, name, report.fault)
    elif report.paused and (attempt := board.state.of(name).open) and not attempt.verdict:
        run.record(name, ev.Suspended())
    return not report.paused


def _give(run: Run, name: str, now: assign.Situation, step: Give) -> None:
    contents, unit = run.board.contents, run.board.state.of(name)
    said = (
        Reply("The predefined answer.", result=step.answer) if step.answer is not None else Reply("The check passed.")
    )
    reply = None if step.fault else step.reply or contents.put_value(said)
    seen = next((each.started.seen for each in reversed(unit.attempts[unit.floor :]) if each.tries), None)
    contents.put_json(now.context.manifest)
    asked = now.facts.request
    request = ev.Fingerprint(asked.asked, asked.inputs, asked.limits, None, None)
    role = now.unit.brief.keys.role
    run.record(name, ev.Started(step.origin, request, now.basis, role, seen=seen, step=step.step, reply=reply))
    if step.fault:
        fail(run, name, step.fault)


def fail(run: Run, name: str, failure: Fault) -> None:
    """Record the fault of the unit's latest attempt."""
    number = len(run.board.state.of(name).attempts) - 1
    run.record(name, ev.Failed(number, run.clean_fault(failure)))


def _feedback(run: Run, unit: Unit, state: UnitState, about: Attempt, wish: Wish | None) -> str:
    contents, failure = run.board.contents, about.verdict
    verified = about.verifies[-1] if about.verifies and failure and failure.kind == "verify_failed" else None
    return prompt.feedback(
        contents.exact_text(about.reply) if about.reply else None,
        applied=state.state == "done",
        fault=failure,
        verify=(unit.command or "", contents.exact_text(verified.output)) if verified else None,
        findings=_findings(run, unit) if state.state == "done" else [],
        note=wish.approval.reason if wish else None,
    )


def _findings(run: Run, unit: Unit) -> list[str]:
    """What reviewers have found in this unit's latest work, and what checks that need it have printed."""
    board, found = run.board, []
    done_at = board.state.of(unit.id).done_at
    for brief in run.plan.briefs.values():
        if unit.brief.id in brief.keys.reviews or (brief.is_check and unit.brief.id in brief.needs):
            for state in (board.state.of(each.id) for each in board.listing(brief).units):
                if not (state.focus and state.focus.reply and state.focus.at >= done_at):
                    continue
                found += board.contents.exact_value(state.focus.reply, Reply).findings or []
                if brief.is_check and state.state == "halted" and state.focus.verifies:
                    output = board.contents.exact_text(state.focus.verifies[-1].output)
                    found.append(f'The check "{brief.id}" failed afterwards:\n{output}')
    return found
