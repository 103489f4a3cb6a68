"""A coding agent works in a private copy, and its change is what is kept when it ends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from haltline.planner.attempts import going_on
from haltline.planner.attempts.model import FAILED_TRY, REQUEST_OUT, Expected, Prepared, Subagent
from haltline.planner.inputs import prompt
from haltline.planner.rules.changes import to_go_on_from
from haltline.protocol import events as ev
from haltline.protocol import redact
from haltline.protocol.faults import Fault, Faulted, fault
from haltline.protocol.messages import Assignment, Report
from haltline.system.branches import checkout_of

if TYPE_CHECKING:
    from haltline.briefs.expand import Unit
    from haltline.briefs.plan import Brief
    from haltline.planner.engine.parts import Engine
    from haltline.planner.engine.sending.gate import Gate
    from haltline.planner.inputs.showing import Material
    from haltline.planner.rules.step import Send
    from haltline.runs.attempt import Attempt
    from haltline.runs.history import UnitHistory
    from haltline.runs.recorder import Recorder

_OUTPUT_CHARS = 4000


class CodingAgent(Subagent):
    async def prepare(self, engine: Engine, unit_id: str, material: Material, step: Send, note: str | None) -> Prepared:
        """The prompt has an account of any earlier work. Where it can, the relay sends the conversation instead."""
        import asyncio

        unit, assignment = material.unit, engine.assignments.make(material, step.request, [])
        assert unit.brief.agent
        history, contents = engine.recorder.state.of(unit_id), engine.recorder.contents
        lineage = history.lineage(step.goes_on_from)
        worked = lineage[-1].worked if lineage else ()
        keeps_strays = bool(lineage) and going_on.was_broken_off(lineage[-1], step)
        async with engine.workspace.lock.shared():
            digest = engine.workspace.files.digest
            start, set_aside = await asyncio.to_thread(to_go_on_from, unit, worked, digest, keeps_strays=keeps_strays)
        seen = material.own.digests
        if step.resumes:
            seen = step.resumes.started.seen or {}
            if step.resumes.started.note:
                note = contents.verbatim_text(step.resumes.started.note)
        words, earlier = assignment.request.prompt, None
        if lineage and not going_on.why_not_continued(unit.brief, lineage, step):
            root = str(checkout_of(engine.workspace.files.root))
            earlier = going_on.conversation(lineage, step, contents, words, root, set_aside, note)
        files = prompt.going_on([change.path for change in start], set_aside)
        told = [words.own, going_on.account_of(lineage, contents), files, note, going_on.notes_of(lineage)]
        words = structs.replace(words, own="\n\n".join(filter(None, told)))
        request = structs.replace(assignment.request, prompt=words)
        max_turns = self.turn_limit(unit.brief, history, step)
        assignment = structs.replace(assignment, request=request, max_turns=max_turns, earlier=earlier)
        make = partial(work_in_a_copy, engine, unit_id, unit, assignment, seen=seen, start=start)
        return Prepared(words, make, unit.brief.agent.label, [ev.Worked(start)])

    def why_starts_over(self, brief: Brief, history: UnitHistory, step: Send) -> str | None:
        lineage = history.lineage(step.goes_on_from)
        if not any(attempt.turns for attempt in lineage):
            return None
        why = going_on.why_not_continued(brief, lineage, step)
        return why and (
            f"The conversation cannot be continued, since {why}. "
            "The agent starts a new one with its change so far, and is told what was said and done."
        )

    def turn_limit(self, brief: Brief, history: UnitHistory, step: Send) -> int:
        return going_on.turns_left(brief.keys.max_turns, history.lineage(step.goes_on_from), step)

    def loss(self, attempt: Attempt) -> Fault | None:
        if attempt.paused and not attempt.request_is_out:
            return None
        last = attempt.last_received
        # This comes before a request that was out, or a resend would lift a halt that needs a change.
        if last and last.fault and last.fault.kind != "transport_error":
            return last.fault
        if attempt.request_is_out:
            return REQUEST_OUT
        if any(answer.fault and answer.billed for answer in attempt.last_answers):
            return FAILED_TRY
        for command in attempt.commands_under_way:
            if not command.enclosed:
                message = f"haltline ended during the agent's call of {command.tool}, which may have taken effect"
                return fault("interrupted", "call_out", f"{message} outside its copy")
        return None

    def closing(self, attempt: Attempt) -> ev.Event | None:
        """The calls that were under way are gone. A new process goes on from the change that is on record."""
        return None if attempt.paused else ev.Suspended()

    def landed(self, engine: Engine, unit: Unit) -> None:
        from haltline.workspace.trees import installed

        if installed.discard(engine.workspace.files.root, engine.plan.name, unit.id):
            engine.control.notes.append(f"{unit.id} changed the dependencies. Install them in your own workspace too.")

    def expected(self, brief: Brief) -> Expected:
        return Expected(turns=12, added_tokens=15_000, is_cached=True, is_first_request_known=False)


async def work_in_a_copy(
    engine: Engine,
    unit_id: str,
    unit: Unit,
    assignment: Assignment,
    gate: Gate,
    seen: Mapping[str, str],
    start: Sequence[ev.Change] = (),
) -> Report:
    """The copy begins as the workspace with `start` laid over it."""
    # These bring in an HTTP server, which no other plan needs.
    from haltline.planner.attempts.workplace import agent_workplace
    from haltline.subagents.coding.agent import AgentRun

    provider = engine.plan.providers[assignment.request.provider]
    report, withheld = Report(), list[str]()
    notes: list[ev.Told] = []

    def take_note(told: ev.Told) -> None:
        """The closed gate pauses the agent at its next request, and it then goes on with the note."""
        gate.start()
        engine.recorder.record(unit_id, told)
        notes.append(told)
        gate.close()

    engine.floor.listeners[unit_id] = take_note
    try:
        async with agent_workplace(engine, unit_id, unit, seen, start, gate.start) as workplace:
            report = await AgentRun(workplace, assignment, provider, gate).make()
            withheld = workplace.withheld()
    except Faulted as error:
        report = Report(report.fault or error.fault, output=report.output)
    finally:
        del engine.floor.listeners[unit_id]
    if notes and not report.fault:  # Even if it has just finished, it has yet to hear them.
        report = Report(paused=True)
    if not report.paused:
        gate.start()
        engine.recorder.record(unit_id, _exited(engine.recorder, report, withheld))
    return report


def _exited(recorder: Recorder, report: Report, withheld: Sequence[str]) -> ev.Exited:
    contents, output, reply = recorder.contents, None, None
    if report.output:
        printed = contents.secrets.mask(report.output)
        output = contents.put_text(redact.output(printed, contents.secrets, _OUTPUT_CHARS))
    if report.reply and not report.fault:
        reply = contents.put_json(contents.secrets.mask(report.reply).encode())
    return ev.Exited(output, reply, tuple(map(recorder.redacted, withheld)))
