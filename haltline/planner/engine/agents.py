"""An attempt by a coding agent: what it starts from, and what is kept when it ends."""

import asyncio
from collections.abc import Mapping, Sequence

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.gate import Gate
from haltline.planner.inputs import prompt
from haltline.planner.rules.changes import to_go_on_from
from haltline.planner.rules.step import Send
from haltline.protocol import events as ev
from haltline.protocol import redact
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Assignment, Report
from haltline.runs.attempt import Attempt
from haltline.runs.recorder import Recorder

_OUTPUT_CHARS = 4000


async def going_on(
    engine: Engine, unit: Unit, assignment: Assignment, earlier: Sequence[Attempt], step: Send, note: str | None
) -> tuple[Assignment, tuple[ev.Change, ...]]:
    """An agent's conversation ends with its process. The next one starts from the files, and is told so."""
    worked = earlier[-1].worked if earlier else ()
    async with engine.workspace.lock.shared():
        start, set_aside = await asyncio.to_thread(to_go_on_from, unit, worked, engine.workspace.files.digest)
    turns_left = assignment.max_turns
    if step.resumes:
        turns_left -= step.resumes.turns
        if step.resumes.started.note:
            note = engine.recorder.contents.verbatim_text(step.resumes.started.note)
    request = assignment.request
    told = [request.prompt.own, prompt.going_on([change.path for change in start], set_aside), note]
    words = structs.replace(request.prompt, own="\n\n".join(filter(None, told)))
    request = structs.replace(request, prompt=words)
    return structs.replace(assignment, request=request, max_turns=max(turns_left, 1)), start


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
    from haltline.planner.engine.workplace import agent_workplace
    from haltline.subagents.coding.agent import CodingAgent

    report, withheld = Report(), list[str]()
    try:
        async with agent_workplace(engine, unit_id, unit, seen, start, gate.start) as workplace:
            report = await CodingAgent(workplace).work(assignment, gate)
            withheld = workplace.withheld()
    except Faulted as error:
        report = Report(report.fault or error.fault, output=report.output)
    if not report.paused:
        gate.start()
        engine.recorder.record(unit_id, _exited(engine.recorder, report, withheld))
    return report


def _exited(recorder: Recorder, report: Report, withheld: Sequence[str]) -> ev.Exited:
    contents, output, reply = recorder.contents, None, None
    if report.output:
        printed = contents.secrets.mask(report.output)
        redacted, _ = redact.sample(printed, contents.secrets, len(printed), _OUTPUT_CHARS)
        output = contents.put_text(redacted)
    if report.reply and not report.fault:
        reply = contents.put_json(contents.secrets.mask(report.reply).encode())
    return ev.Exited(output, reply, tuple(map(recorder.redacted, withheld)))
