"""What the next command makes of a coding agent's attempt that was killed."""

import pytest

from haltline.planner.engine.recovery import close_lost
from haltline.protocol import events as ev
from haltline.protocol.faults import fault
from haltline.runs.state import State

STARTED = ev.Started("plan", ev.Fingerprint("lab/m", 300, {}), agent="claude")
ONE, TWO, OK = ev.Sent("one", 1), ev.Sent("two", 1), ev.Received(200)
ENCLOSED, OPEN = ev.Calling((0, 0), "Bash", "", enclosed=True), ev.Calling((0, 0), "Bash", "")


def answer(key, kind=None, cause="", billed=True):
    return ev.Received(request_key=key, fault=fault(kind, cause, "") if kind else None, billed=billed)


CASES = {
    "nothing out": ([ONE, OK], None),
    "an earlier request is out": ([ONE, TWO, OK], "request_out"),
    "a fault while another is out": ([ONE, TWO, answer("one", "invalid_json", "truncated")], "truncated"),
    "a fault, then a good answer": ([ONE, TWO, answer("one", "invalid_json", "truncated"), OK], "truncated"),
    "two faults": ([ONE, TWO, answer("two", "refused", "first"), answer("one", "refused", "second")], "first"),
    "a fault after a failed try": (
        [ONE, TWO, answer("one", "transport_error"), answer("two", "refused", "filter")],
        "filter",
    ),
    "a fault that the plan has retried": ([ONE, answer("one", "gateway_error"), TWO, OK], None),
    "a failed try that may be billed": ([ONE, TWO, answer("one", "transport_error"), OK], "request_out"),
    "a failed try that was free": ([ONE, answer("one", "transport_error", billed=False)], None),
    "a structured output before the end": ([ONE, ev.Received(200, reply="early"), TWO], "request_out"),
    "a command in the sandbox": ([ONE, OK, ENCLOSED], None),
    "a command that can reach out": ([ONE, OK, OPEN], "call_out"),
    "such a command beside one that ended": ([ONE, OK, OPEN, ev.Called((0, 1), "Bash", "", True, "")], "call_out"),
    "such a command, stopped by a pause": ([ONE, OK, OPEN, ev.Suspended()], None),
    "such a command, before a pause": ([ONE, OK, OPEN, ev.Suspended(), TWO, OK], None),
}


@pytest.mark.parametrize(("events", "cause"), CASES.values(), ids=CASES)
def test_it_fails_or_stays_open(events, cause):
    state = State((row, ("a", float(row), event)) for row, event in enumerate([STARTED, *events], 1))
    close_lost(state, state.suppose, spare_workers=False)
    (attempt,) = state.of("a").attempts
    assert (attempt.latest_fault and attempt.latest_fault.cause) == cause
    assert (state.of("a").state == "halted") == (cause in ("request_out", "call_out"))  # the rules decide on the rest
    assert attempt.reply is None
