"""The next step, asked directly: a unit's events and the facts go in, and one move comes out."""

import pytest
from msgspec import structs

from haltline.briefs.models import StepKeys
from haltline.planner.rules.sameness import Comparison
from haltline.planner.rules.step import Apply, ApprovedAttempt, Facts, Mode, Record, Send, Stay, Supply, next_step
from haltline.protocol import events as ev
from haltline.protocol.faults import fault
from haltline.runs.state import State

MANIFEST = {"task": "task", "shown": "files", "bytes": "files", "verify": "verify", "max_turns": "20"}
REQUEST = ev.Fingerprint("lab/m", 100, MANIFEST)
WORD = ev.Approval("tester", "now", "why", {}, None)
EXPERIMENT = ApprovedAttempt("experiment", WORD, max_tokens=200)
REVISION = ApprovedAttempt("revision", WORD)
BAD_INPUT = fault("bad_input", "missing", "a file is missing")
CHAIN = {"fallback_when": ["refused", "transport_error"], "fallback_steps": [StepKeys(model="lab/other")]}


def request(**changes):
    return structs.replace(REQUEST, **changes)


def edited(**parts):
    return {"request": request(manifest=MANIFEST | {part.replace("__", "."): value for part, value in parts.items()})}


NEW_TASK, NEW_FILE, NEW_VERIFY = edited(task="new"), edited(shown="new", bytes="new"), edited(verify="new")
OWED = frozenset({"verify"})


def started(origin="plan", asked=REQUEST, **keys):
    return [ev.Started(origin, asked, **keys), ev.Sent("key", 1)]


def replied(origin="plan", **keys):
    return [*started(origin, **keys), ev.Received(reply="reply")]


def failed(kind, number=0, cause="cause", **keys):
    """A fault that is on record, and that nothing has followed yet."""
    before = replied(**keys) if kind == "verify_failed" else [*started(**keys), ev.Received()]
    return [*before, ev.Failed(number, fault(kind, cause, "message"))]


def halted(kind, number=0, cause="cause", **keys):
    return [*failed(kind, number, cause, **keys), ev.Halted(number, fault(kind, cause, "message"))]


FIRST_STEP = {"origin": "fallback", "asked": request(model="lab/other"), "step": 0}
DONE = [*replied(), ev.Done(0, "model")]
HELD = [*replied(), ev.Held(0, "approval")]
PAUSED = [*started(), ev.Received(turn="turn"), ev.Suspended()]

# What is on record; how the facts, the mode or an approval differ from the plain case; and the move.
CASES = {
    "a new unit": ([], {}, "send plan lab/m 100"),
    "a check": ([], {"request": request(model=None)}, "supply plan"),
    "a halted check": (halted("verify_failed"), {"request": request(model=None)}, "supply plan"),
    "a condition that fails": ([], {"skip": ev.Skipped("only_if")}, "record Skipped"),
    "a missing file": ([], {"fault": BAD_INPUT}, "supply plan fault"),
    "the same missing file": ([*started(), ev.Halted(0, BAD_INPUT)], {"fault": BAD_INPUT}, "stay"),
    # What was begun is finished first.
    "a reply on record": (replied(), {}, "apply 0"),
    "a reply on record, before an approval": (replied(), {"approved": EXPERIMENT}, "apply 0"),
    "a fault on record": (failed("invalid_json"), {}, "record Halted"),
    "a pause": (PAUSED, {}, "send plan lab/m 100 resuming 0"),
    "a pause, and a new task": (PAUSED, NEW_TASK, "record Dropped and go on"),
    "a pause, and a skip": (PAUSED, {"skip": ev.Skipped("a was skipped")}, "record Dropped and go on"),
    "accepted": ([*HELD, ev.Decided("accept", "tester", attempt=0)], {}, "apply 0 as decided"),
    "done by hand": ([*halted("refused"), ev.Decided("done", "tester", reply="r")], {}, "supply human"),
    # Finished work is left alone.
    "done": (DONE, {}, "stay"),
    "stale, on resume": (DONE, {"stale": True}, "stay"),
    "stale, on run": (DONE, {"stale": True, "mode": Mode(redo_stale=True)}, "send plan lab/m 100"),
    "fresh, on run": (DONE, {"mode": Mode(redo_stale=True)}, "stay"),
    "a stale check, on resume": (
        DONE,
        {"request": request(model=None), "stale": True, "owed": OWED},
        "supply plan",
    ),
    "a row that verify has not seen": (DONE, {"owed": OWED}, "apply 0"),
    "held": (HELD, {}, "stay"),
    "held, and judged anew": (HELD, NEW_VERIFY, "apply 0"),
    "skipped by a person": ([ev.Skipped("no", by_person=True)], {}, "stay"),
    "skipped, and still to be": ([ev.Skipped("only_if")], {"skip": ev.Skipped("only_if")}, "stay"),
    "skipped, and no longer to be": ([ev.Skipped("only_if")], {}, "send plan lab/m 100"),
    # Nothing is sent on top of a stale result.
    "pending, after a stale unit": ([], {"stale_source": "a"}, "stay"),
    "paused, after a stale unit": (PAUSED, {"stale_source": "a"}, "stay"),
    "an experiment, after a stale unit": (halted("refused"), {"stale_source": "a", "approved": EXPERIMENT}, "stay"),
    "a fallback, after a stale unit": (failed("refused"), {**CHAIN, "stale_source": "a"}, "record Halted"),
    # The stop rule.
    "malformed, and only line endings": (halted("invalid_json"), edited(bytes="new"), "stay"),
    "a bad edit, and only line endings": (halted("bad_edit"), edited(bytes="new"), "send plan lab/m 100"),
    "malformed": (halted("invalid_json"), {}, "stay"),
    "malformed, with --resend": (halted("invalid_json"), {"mode": Mode(resend=True)}, "stay"),
    "malformed, and a new task": (halted("invalid_json"), NEW_TASK, "send plan lab/m 100"),
    "malformed, and a new file": (halted("invalid_json"), NEW_FILE, "send plan lab/m 100"),
    "malformed, and a new limit": (halted("invalid_json"), {"request": request(max_tokens=9)}, "send plan lab/m 9"),
    "malformed, and judged anew": (halted("invalid_json"), NEW_VERIFY, "stay"),
    "malformed, and new params": (halted("invalid_json"), edited(params="new"), "send plan lab/m 100"),
    "malformed, and more turns": (halted("invalid_json"), edited(max_turns="30"), "stay"),
    "malformed, and unwrap": (halted("invalid_json"), edited(unwrap__fence="1"), "stay"),
    "malformed, and a browsed file": (halted("invalid_json"), {"outdated": {0}}, "send plan lab/m 100"),
    "fenced, and unwrap": (
        halted("invalid_json", cause="fenced"),
        edited(unwrap__fence="1"),
        "send plan lab/m 100",
    ),
    "fenced, and another unwrap": (halted("invalid_json", cause="fenced"), edited(unwrap__think="1"), "stay"),
    "out of turns, and more": (halted("turn_limit", cause="max_turns"), edited(max_turns="30"), "send plan lab/m 100"),
    "out of turns, and fewer": (halted("turn_limit", cause="max_turns"), edited(max_turns="10"), "stay"),
    "too long": (halted("provider_error", cause="too_large"), {}, "stay"),
    "a wrong key": (halted("provider_error", cause="key"), {}, "send plan lab/m 100"),
    "an edit that was reverted": (
        [*halted("invalid_json"), *replied(asked=NEW_TASK["request"]), ev.Done(1, "model")],
        {"stale": True, "mode": Mode(redo_stale=True)},
        "record Halted",
    ),
    "malformed, and started over": (
        [*halted("invalid_json"), ev.Decided("redo", "tester")],
        {},
        "send plan lab/m 100",
    ),
    "malformed, skipped, and taken up again": (
        [*halted("invalid_json"), ev.Skipped("no", by_person=True), ev.Decided("redo", "tester")],
        {},
        "record Halted",
    ),
    "a gateway": (halted("gateway_error"), {}, "stay"),
    "a gateway, and a new file": (halted("gateway_error"), NEW_FILE, "stay"),
    "a gateway, and a new task": (halted("gateway_error"), NEW_TASK, "send plan lab/m 100"),
    "a gateway, with --resend": (halted("gateway_error"), {"mode": Mode(resend=True)}, "send plan lab/m 100"),
    "a lost connection": (halted("transport_error"), {}, "send plan lab/m 100"),
    "a red test": (halted("verify_failed"), {}, "stay"),
    "a red test, and a new verify": (halted("verify_failed"), NEW_VERIFY, "apply 0"),
    # A person's approval.
    "an experiment": (halted("invalid_json"), {"approved": EXPERIMENT}, "send experiment lab/m 200"),
    "a revision": (halted("verify_failed"), {"approved": REVISION}, "send revision lab/m 100 about 0"),
    "an experiment that failed": (
        [*halted("refused"), *failed("refused", 1, origin="experiment", approval=WORD)],
        CHAIN,
        "record Halted",
    ),
    "an experiment with no reply": (
        [*halted("refused"), *failed("gateway_error", 1, origin="experiment", approval=WORD)],
        {},
        "record Dropped",
    ),
    "a failed revision of done work": (
        [*DONE, *failed("verify_failed", 1, origin="revision", approval=WORD)],
        {},
        "record Dropped",
    ),
    # The fallback chain.
    "a listed fault": (failed("refused"), CHAIN, "send fallback lab/other 100"),
    "a fault that is not listed": (failed("blocked"), CHAIN, "record Halted"),
    "a chain that is added later": (halted("refused"), CHAIN, "send fallback lab/other 100"),
    "a re-ask": (
        failed("refused"),
        {**CHAIN, "fallback_steps": [StepKeys(reask=1)]},
        "send fallback lab/m 100 about 0",
    ),
    "a predefined answer": (failed("refused"), {**CHAIN, "fallback_steps": [StepKeys(answer={})]}, "supply fallback"),
    "the end of the chain": (
        [*failed("refused"), *failed("refused", 1, **FIRST_STEP)],
        CHAIN,
        "record Halted",
    ),
    "a step that got no reply": (
        [
            *failed("refused"),
            *halted("transport_error", 1, **FIRST_STEP),
        ],
        CHAIN,
        "send fallback lab/other 100",
    ),
}


def in_words(step):
    match step:
        case Send():
            words = f"send {step.origin} {step.request.model} {step.request.max_tokens}"
            if step.resumes:
                words += f" resuming {step.resumes.number}"
            if step.about:
                words += f" about {step.about.number}"
            return words
        case Supply():
            return f"supply {step.origin} fault" if step.fault else f"supply {step.origin}"
        case Apply():
            return f"apply {step.attempt.number} as decided" if step.decision else f"apply {step.attempt.number}"
        case Record():
            name = type(step.event).__name__
            return f"record {name}" if step.final else f"record {name} and go on"
        case Stay():
            return "stay"


@pytest.mark.parametrize(("events", "given", "move"), CASES.values(), ids=CASES)
def test_the_next_step(events, given, move):
    given = dict(given)
    today = Comparison(given.pop("request", REQUEST), given.pop("outdated", ()))
    mode, approved = given.pop("mode", Mode()), given.pop("approved", None)
    history = State(enumerate((("a", 0.0, event) for event in events), 1)).of("a")
    assert in_words(next_step(history, Facts(today, **given), mode, approved)) == move
