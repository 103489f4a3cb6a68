"""A rate limit is waited out by one request at a time, each on record."""

import signal
import threading
from itertools import count

import pytest
from lab import Raw, Says, gives
from project import question, rows, until

import haltline

GOOD = gives({})


@pytest.mark.parametrize("status", [429, 529])
def test_a_storm_is_probed_by_one_request_and_concurrency_then_climbs_back(project, lab, status):
    everyone_is_out, numbers, open_when_sent = threading.Barrier(8), count(1), {}

    def storm(_):
        number = next(numbers)
        open_when_sent[number] = lab.open
        if number <= 8:
            everyone_is_out.wait(20)
        return Raw(status) if number <= 13 else Says(GOOD.text, after=0.05)

    project.plan(rows(list(range(40)), canary=0), concurrency=8, retry={"base_delay": 0.02})
    lab.on("row", storm)
    events = []
    done = haltline.run(on_event=events.append)
    assert (done.state, done.usage.requests, len(lab.seen())) == ("done", 53, 53)
    assert [open_when_sent[number] for number in range(9, 15)] == [1] * 6
    assert open_when_sent[16] <= 2 and max(open_when_sent[number] for number in range(20, 54)) >= 4
    assert [event.type for event in events if event.type.startswith("wait")] == ["waiting"] * 6 + ["waited"]


def test_refusals_do_not_use_up_the_attempts(project, lab):
    project.plan(question("a"))
    lab.on("a", Raw(503), *[Raw(429)] * 4, Raw(503), GOOD)
    assert "waiting  lab is limiting the rate (HTTP 429)" in project.cli("run")
    assert [request.status for request in project.last("a").requests] == [503, 429, 429, 429, 429, 503, 200]


def test_when_patience_runs_out_nothing_more_is_sent_and_resume_goes_on(project, lab):
    project.plan(rows(list(range(20)), canary=0), retry={"base_delay": 0.05, "patience": 0.3})
    lab.on("row", Raw(429))
    states = [unit.state for unit in haltline.run().units]
    assert states == ["halted"] * 4 + ["pending"] * 16 and len(lab.seen()) <= 4 + 6
    assert "retry.patience" in haltline.inspect("row:0").fault.message
    lab.on("row", GOOD)
    assert haltline.resume().state == "done"


def test_a_request_that_is_never_taken_halts_while_the_others_pass(project, lab):
    project.plan(
        question("a"), rows(list(range(30)), canary=0), on_halt="continue", retry={"patience": 0.2, "base_delay": 0.01}
    )
    lab.on("a", Raw(429))
    lab.on("row", GOOD)
    haltline.run()
    assert [unit for unit, state in project.states().items() if state != "done"] == ["a"]


@pytest.mark.parametrize(
    ("retry", "keys", "refusals"),
    [
        ({"attempts": 2}, {}, 2),
        ({"max_delay": 1}, {}, 3),
        ({"patience": 0}, {}, 3),
        ({}, {"fallback": {"steps": [{"answer": {}}]}}, 3),
        ({"attempts": 2, "patience": 60}, {}, 5),
        ({}, {"fallback": {"when": ["refused"], "steps": [{"answer": {}}]}}, 5),
    ],
)
def test_a_plan_that_says_what_else_to_do_has_no_patience_by_default(project, lab, retry, keys, refusals):
    project.plan(question("a", **keys), retry={"base_delay": 0.001, **retry})
    lab.on("a", *[Raw(429)] * 5, GOOD)
    haltline.run()
    assert [request.status for request in haltline.inspect("a").attempts[0].requests].count(429) == refusals


def test_a_spent_quota_is_not_waited_for(project, lab):
    project.plan(question("a"))
    lab.on("a", Raw(429, {"error": {"code": "insufficient_quota"}}))
    haltline.run()
    assert (project.fault("a"), len(lab.seen())) == (("provider_error", "quota"), 1)


def test_a_long_retry_after_is_waited_for_until_ctrl_c_which_halts_nothing(project, lab):
    project.plan(question("a"))
    lab.on("a", Raw(429, "", {"retry-after": "300"}), GOOD)
    run = project.start("run")
    until(lambda: "tries again in 300" in run.stdout.readline())
    run.send_signal(signal.SIGINT)
    assert (run.wait(20), project.states(), len(lab.seen())) == (130, {"a": "pending"}, 1)
    assert haltline.resume().state == "done"
