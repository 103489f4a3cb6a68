"""Release 1.0 could not show documents, and halted a unit that named one. The upgrade alone lifts no such halt."""

from collections.abc import Sequence

from haltline.briefs.plan import Brief
from haltline.protocol.faults import Faulted
from haltline.runs.history import UnitHistory

_CAUSE = "before_documents"


def asks_for_documents(brief: Brief) -> bool:
    """Release 1.0 had no such key, so whoever wrote it has changed the brief since."""
    return any("documents" in written for written in brief.written)


def keep_halt(history: UnitHistory, brief: Brief, paths: Sequence[str], asked: str) -> None:
    """Raises Faulted while the unit stands halted by release 1.0 on one of these documents, with the same brief."""
    fault = history.fault
    if fault is None or fault.kind != "bad_input" or asks_for_documents(brief):
        return
    started = history.attempts[-1].started
    is_from_1_0 = started.terms is None and fault.cause in ("not_text", "too_large")
    if started.request.asked != asked or not (is_from_1_0 or fault.cause == _CAUSE):
        return
    for path in paths:
        if fault.message.startswith(f"{path} "):
            message = f"{path} could not be shown by release 1.0, and can be now; to send it, give the brief"
            raise Faulted("bad_input", _CAUSE, f"{message} documents: auto")
