"""haltline holds a model's conversation itself, so it can rebuild it from the ledger and go on."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.inputs.showing import Material
from haltline.planner.rules.step import Send
from haltline.protocol import events as ev
from haltline.protocol.faults import Fault, fault
from haltline.protocol.messages import Prompt, Report
from haltline.runs import conversation
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory

if TYPE_CHECKING:
    from haltline.planner.engine.parts import Engine
    from haltline.planner.engine.sending.gate import Gate

REQUEST_OUT = fault("interrupted", "request_out", "haltline ended while a request was out, and it may have been billed")
FAILED_TRY = fault("interrupted", "request_out", "haltline ended after a failed try that may have been billed")


class Prepared(NamedTuple):
    prompt: Prompt
    make: Callable[[Gate], Awaitable[Report]]
    made_by: str | None = None  # the name of the coding agent
    opening: Sequence[ev.Event] = ()  # These are recorded as it starts or goes on.


class Expected(NamedTuple):
    """An estimate assumes this of a brief that has not run yet."""

    turns: int = 1
    added_tokens: int = 0  # that each request has beside haltline's prompt
    is_cached: bool = False  # Each turn reads the earlier ones from the provider's cache.
    is_first_request_known: bool = True


class Subagent:
    """The engine, recovery and `check` ask these things of whoever makes an attempt. A model answers them so."""

    async def prepare(self, engine: Engine, unit_id: str, material: Material, step: Send, note: str | None) -> Prepared:
        """Nothing is on record yet. `note` is what a revision or a re-ask is told."""
        from haltline.subagents import agent

        contents, earlier = engine.recorder.contents, engine.recorder.state.of(unit_id).lineage(step.goes_on_from)
        if step.resumes:
            rounds = conversation.rounds_so_far(earlier, contents)
        else:
            rounds = conversation.rounds_after(earlier, contents, note, step.waives)
        assignment = engine.assignments.make(material, step.request, rounds)
        return Prepared(assignment.request.prompt, lambda gate: agent.work(assignment, gate, engine.toolbox))

    def why_starts_over(self, brief: Brief, history: UnitHistory, step: Send) -> str | None:
        """A person who approves the step is told this, if it cannot continue the conversation that it goes on from."""
        return None

    def turn_limit(self, brief: Brief, history: UnitHistory, step: Send) -> int:
        """The step gets at most so many replies."""
        return brief.keys.max_turns

    def loss(self, attempt: Attempt) -> Fault | None:
        """An open attempt whose process is gone must end with this fault. With none, it can go on."""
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

    def closing(self, attempt: Attempt) -> ev.Event | None:
        """An attempt that can go on may need this on record, now that its process is gone."""
        return None

    def landed(self, engine: Engine, unit: Unit) -> None:
        """The unit's change is now in the workspace."""

    def expected(self, brief: Brief) -> Expected:
        return Expected(turns=4, added_tokens=1000) if brief.has_tools else Expected()
