"""A change is credited with getting a unit past its halt only if it bears on the fault."""

from collections.abc import Iterator
from typing import Literal

from haltline.protocol.faults import Fault
from haltline.protocol.manifest import ASKS, HELPS, SETS, SHOWS, changed, parts_with
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory

MENDED_WORK = "a change to the work"  # which is what gets a reviewer past its rejection

_Lever = Literal["model", "max_tokens", "brief", "inputs", "settings"]

_REQUEST: set[_Lever] = {"model", "brief", "inputs", "settings"}
# For faults that are not in the model's reply, by cause or else by kind. Those that are not here pass with time.
_BEARING: dict[str, set[_Lever]] = {
    "bad_request": _REQUEST | {"max_tokens"},
    "too_large": _REQUEST | {"max_tokens"},
    "deadline": _REQUEST,
    "timeout": {"settings"},
    "provider_error": {"model"},
    "tool_error": {"brief"},
    "agent_failed": {"brief", "settings"},
}


def cure(history: UnitHistory, failed: Attempt, passed: Attempt) -> str:
    if history.decision:
        return f"resolve --{history.decision.choice}"
    if failed.is_second:  # It is a later second answer that has got past the halt, if there is one.
        if not passed.compared or passed.compared.second < failed.number:
            return "a change to how it is judged"
        passed = history.attempts[passed.compared.second]
    if passed.first_fault:
        return "a change to how it is judged"
    if passed.started.waives:
        return "resolve --continue"
    if passed.origin == "rework":
        return "rework"
    if passed.origin == "revision":
        return "revise"
    if passed.origin not in ("plan", "experiment", "cross_check"):
        return "fallback"
    changes = dict(_changes(failed, passed))
    credited = [words for lever, words in changes.items() if _bears_on(lever, failed, passed)]
    if changes and not credited:
        return "sending it again"
    if passed.started.approval:
        return f"an experiment with {credited[0] if credited else 'nothing changed'}"
    if credited:
        return " and ".join(credited)
    return "resume --resend" if passed.started.lifted_by == "resend" else "resume"


def _changes(failed: Attempt, passed: Attempt) -> Iterator[tuple[_Lever, str]]:
    was, now = failed.started.request, passed.started.request
    if now.model and now.model != was.model:
        yield "model", f"model {now.model}"
    if now.max_tokens and now.max_tokens != was.max_tokens:
        yield "max_tokens", f"max_tokens {now.max_tokens}"
    parts = changed(was.manifest, now.manifest)
    if parts & parts_with(ASKS):
        yield "brief", "a rewritten brief"
    if parts & parts_with(SHOWS):
        is_review = failed.first_fault and failed.first_fault.kind == "rejected"
        yield "inputs", MENDED_WORK if is_review else "changed inputs"
    if parts & parts_with(SETS | HELPS):
        yield "settings", "changed settings"


def _bears_on(lever: _Lever, failed: Attempt, passed: Attempt) -> bool:
    failure: Fault | None = failed.latest_fault or failed.first_fault
    if failure is None:
        return True
    if failure.category != "logical":
        return lever in _BEARING.get(failure.cause, _BEARING.get(failure.kind, set()))
    if lever != "max_tokens":
        return True
    is_raised = (passed.started.request.max_tokens or 0) > (failed.started.request.max_tokens or 0)
    return failure.cause == "truncated" and is_raised
