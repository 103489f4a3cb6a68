"""This is what the engine, recovery and `check` ask of whoever makes an attempt."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from haltline.protocol.faults import fault

if TYPE_CHECKING:
    from haltline.briefs.expand import Unit
    from haltline.briefs.plan import Brief
    from haltline.planner.engine.parts import Engine
    from haltline.planner.engine.sending.gate import Gate
    from haltline.planner.inputs.showing import Material
    from haltline.planner.rules.step import Send
    from haltline.protocol import events as ev
    from haltline.protocol.faults import Fault
    from haltline.protocol.messages import Prompt, Report
    from haltline.runs.attempt import Attempt

REQUEST_OUT = fault("interrupted", "request_out", "haltline ended while a request was out, and it may have been billed")
FAILED_TRY = fault("interrupted", "request_out", "haltline ended after a failed try that may have been billed")


class Prepared(NamedTuple):
    """An attempt is ready to be made, and nothing of it is on record yet."""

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


class Subagent(Protocol):
    async def prepare(self, engine: Engine, unit_id: str, material: Material, step: Send, note: str | None) -> Prepared:
        """`note` is what a revision or a re-ask is told."""

    def loss(self, attempt: Attempt) -> Fault | None:
        """This returns the fault of an open attempt whose process is gone, or None if the attempt can go on."""

    def closing(self, attempt: Attempt) -> ev.Event | None:
        """This returns what must be recorded of an attempt that can go on, now that its process is gone."""

    def landed(self, engine: Engine, unit: Unit) -> None:
        """The unit's change is now in the workspace."""

    def expected(self, brief: Brief) -> Expected: ...
