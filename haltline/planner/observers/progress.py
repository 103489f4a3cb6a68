import logging
import re
from collections.abc import Callable

from haltline.protocol import events as ev
from haltline.protocol import redact
from haltline.protocol.faults import named
from haltline.protocol.results import Event
from haltline.protocol.secrets import Secrets
from haltline.protocol.suggested import advised
from haltline.runs.contents import Contents
from haltline.runs.conversation import words_of
from haltline.runs.evidence import why_held
from haltline.runs.recorder import Listener
from haltline.runs.state import TRIAL, State
from haltline.subagents.coding.decorations import without_header

_LINES, _LINE_CHARS = 3, 400
_SEARCHED = 50_000  # characters at the end of an output; far more than any credential has


def shielded(listener: Callable[[Event], None] | None) -> Callable[[Event], None]:
    """A listener that raises is logged and dropped. It must not cost a reply that is being paid for."""

    def emit(event: Event) -> None:
        nonlocal listener
        try:
            if listener:
                listener(advised(event))
        except Exception:
            listener = None
            logging.getLogger("haltline").exception("on_event raised, and is not called again")

    return emit


def reporter(state: State, contents: Contents, emit: Callable[[Event], None]) -> Listener:
    def report(unit: str, event: ev.Event) -> None:
        if type(event) is ev.Sent and not event.batch:  # the gate says "batched" of those
            attempt = state.of(unit).attempts[-1]
            origin = "" if attempt.origin == "plan" else f" ({attempt.origin})"
            agent = attempt.started.agent
            turn = f"turn {state.of(unit).turns_so_far + 1}: {agent} asks " if agent else ""
            emit(Event("sent", unit, f"{turn}{attempt.started.request.model}{origin}"))
        elif type(event) is ev.Received:
            emit(Event("received", unit, usage=event.usage, cost_usd=event.usd))
            if state.of(unit).attempts[-1].started.agent and (words := words_of(event, contents)):
                emit(Event("said", unit, redact.line(words, contents.secrets)))
        elif type(event) is ev.Called and state.of(unit).attempts[-1].started.agent:
            emit(Event("output", unit, _last_lines(contents.sealed_text(event.output), contents.secrets)))
        elif type(event) is ev.Done:
            via = "rework" if state.of(unit).attempts[event.attempt].origin == "rework" else event.via
            emit(Event("done", unit, "" if event.via in ("model", "check") else f"via {via}"))
        elif type(event) is ev.Calling:
            emit(Event("calling", unit, event.tool))
        elif type(event) is ev.Failed and not unit.startswith(TRIAL):
            emit(Event("failed", unit, f"{named(event.fault)}: {event.fault.message}"))
        elif type(event) is ev.Halted:
            emit(Event("halted", unit, f"{named(event.fault)}: {event.fault.message}"))
        elif type(event) is ev.Held:
            emit(Event("held", unit, why_held(state.of(unit))))
        elif type(event) is ev.Skipped:
            emit(Event("skipped", unit, event.reason))

    return report


def _last_lines(output: str, secrets: Secrets) -> str:
    """A progress bar draws itself again after a carriage return, so that starts a line too."""
    end = redact.redact(without_header(output)[-_SEARCHED:], secrets)
    lines = [line for line in re.split(r"[\r\n]", end) if line.strip()][-_LINES:]
    return "\n".join(redact.visible(line[:_LINE_CHARS]) for line in lines)
