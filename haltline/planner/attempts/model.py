"""In this kind of attempt haltline holds the conversation, so it can rebuild it from the ledger and go on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from haltline.planner.attempts.subagent import FAILED_TRY, REQUEST_OUT, Expected, Prepared
from haltline.protocol.faults import Fault, fault
from haltline.runs import conversation

if TYPE_CHECKING:
    from haltline.briefs.expand import Unit
    from haltline.briefs.plan import Brief
    from haltline.planner.engine.parts import Engine
    from haltline.planner.inputs.showing import Material
    from haltline.planner.rules.step import Send
    from haltline.runs.attempt import Attempt

_WITH_TOOLS = Expected(turns=4, added_tokens=1000)


class Model:
    async def prepare(self, engine: Engine, unit_id: str, material: Material, step: Send, note: str | None) -> Prepared:
        from haltline.subagents import agent

        contents, earlier = engine.recorder.contents, engine.recorder.state.of(unit_id).lineage(step.goes_on_from)
        if step.resumes:
            rounds = conversation.rounds_so_far(earlier, contents)
        else:
            rounds = conversation.rounds_after(earlier, contents, note, step.waives)
        assignment = engine.assignments.make(material, step.request, rounds)
        return Prepared(assignment.request.prompt, lambda gate: agent.work(assignment, gate, engine.toolbox))

    def loss(self, attempt: Attempt) -> Fault | None:
        if attempt.request_is_out:
            return REQUEST_OUT
        if attempt.call_is_out:
            message = f"haltline ended during a call of {attempt.calls[-1].tool}, which may have taken effect"
            return fault("interrupted", "call_out", message)
        if attempt.paused:
            return None
        last = attempt.last_received
        if last and last.fault:
            if last.fault.kind != "transport_error":
                return last.fault
            return FAILED_TRY if last.billed else None
        if any(call.escalated for call in attempt.call_results().values()):
            message = "haltline ended after a call that failed, and may have taken effect"
            return fault("interrupted", "call_out", message)
        return None

    def closing(self, attempt: Attempt) -> None:
        """The record has all of the conversation already."""

    def landed(self, engine: Engine, unit: Unit) -> None:
        """A model's reply leaves nothing behind."""

    def expected(self, brief: Brief) -> Expected:
        return _WITH_TOOLS if brief.has_tools else Expected()
