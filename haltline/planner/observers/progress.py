import logging
from collections.abc import Callable

from haltline.protocol import events as ev
from haltline.protocol.faults import named
from haltline.protocol.results import Event
from haltline.runs.evidence import why_held
from haltline.runs.recorder import Listener
from haltline.runs.state import TRIAL, State


def shielded(listener: Callable[[Event], None] | None) -> Callable[[Event], None]:
    """A listener that raises is logged and dropped. It must not cost a reply that is being paid for."""

    def emit(event: Event) -> None:
        nonlocal listener
        try:
            if listener:
                listener(event)
        except Exception:
            listener = None
            logging.getLogger("haltline").exception("on_event raised, and is not called again")

    return emit


def reporter(state: State, emit: Callable[[Event], None]) -> Listener:
    def report(unit: str, event: ev.Event) -> None:
        if type(event) is ev.Sent and not event.batch:  # the gate says "batched" of those
            attempt = state.of(unit).attempts[-1]
            origin = "" if attempt.origin == "plan" else f" ({attempt.origin})"
            turn = f"turn {attempt.turns + 1}: {attempt.started.agent} asks " if attempt.started.agent else ""
            emit(Event("sent", unit, f"{turn}{attempt.started.request.model}{origin}"))
        elif type(event) is ev.Received:
            emit(Event("received", unit, usage=event.usage, cost_usd=event.usd))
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
