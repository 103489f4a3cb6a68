import getpass
import time
from collections.abc import Callable

from haltline.planner.attempts import subagent_for
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.facts import UnitInputs
from haltline.planner.rules.step import Send
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Proposal
from haltline.runs import conversation
from haltline.runs.evidence import moment

Confirm = bool | Callable[[Proposal], bool]

TOOLS_NOTE = "With tools, each further turn is another request."
_FEEDBACK_WORDING = 1000  # bytes that a revision is told, beside the earlier reply and the output of verify


def require_consent(confirm: Confirm, proposal: Proposal) -> None:
    if confirm is False:
        raise Refused(f"{proposal.action}: {len(proposal.units):,} units. That needs confirm=True. Nothing was sent.")
    if confirm is not True and not confirm(proposal):
        raise Refused("not confirmed. Nothing was sent or changed.")


def worst_cost(engine: Engine, inputs: UnitInputs, step: Send) -> float | None:
    """The cost is that of the step's first request. A coding agent writes its own, so there it is not known."""
    if not subagent_for(inputs.unit.brief).expected(inputs.unit.brief).is_first_request_known:
        return None
    contents = engine.recorder.contents
    note = ""
    if step.about:
        told = [step.about.reply, *(verified.output for verified in step.about.verifies[-1:])]
        note = "".join(contents.sealed_text(name) for name in told if name) + " " * _FEEDBACK_WORDING
    lineage = engine.recorder.state.of(inputs.unit.id).lineage(step.continues)
    rounds = conversation.rounds_after(lineage, contents, note, waives=True)
    try:
        request = engine.assignments.make(inputs.material, step.request, rounds).request
    except Faulted as error:
        raise Refused(f"{inputs.unit.id} cannot be sent to {step.request.model}: {error}") from None
    return engine.budget.prices.worst_case(request).usd


def person() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


def approval(reason: str | None, changed: dict[str, str | int], caveat: str | None = None) -> ev.Approval:
    return ev.Approval(person(), moment(time.time()), reason, changed, caveat)
