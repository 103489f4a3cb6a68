"""A decision is handed to the planner that holds the workspace, and the run goes on with what that frees."""

import asyncio
import json
import random
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from confining import confine_by
from lab import Says, gives, writes
from project import brief, question, rows, unconfined, until

import haltline

BAD = Says("Sure!")


def good(name, text="good", **keys):
    return Says(writes({f"{name}.txt": text}).text, **keys)


@contextmanager
def a_run(project, lab, *briefs, until_states, run=haltline.run, **keys):
    """The run lasts until `finish`, because the reply to its unit `slow` is held back."""
    gate = threading.Event()
    project.plan(question("slow"), *briefs, **{"on_halt": "continue", **keys})
    lab.on("slow", gives({}, after=gate))
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)

        def finish():
            gate.set()
            return running.result(60)

        try:
            until(lambda: running.done() or (lab.seen("slow") and until_states.items() <= project.states().items()))
            assert not running.done(), running.result()
            yield finish
        finally:
            gate.set()


DECISIONS = {
    "experiment": (lambda: haltline.experiment("a", reason="chance"), "done", 2),
    "revise": (lambda: haltline.revise("a", note="mend it"), "done", 2),
    "accept": (lambda: haltline.resolve("a", "accept", verify=False, attempt=1), "done", 1),
    "done": (lambda: haltline.resolve("a", "done"), "done", 1),
    "skip": (lambda: haltline.resolve("a", "skip"), "skipped", 1),
}


@pytest.mark.parametrize(("name", "on_halt"), [*((name, "stop") for name in DECISIONS), ("skip", "continue")])
def test_what_a_decision_frees_goes_on_while_other_work_is_still_out(project, lab, name, on_halt):
    decide, state, requests = DECISIONS[name]
    lab.on("a", good("a", "bad"), good("a"))
    lab.on("b", good("b"))
    briefs = brief("a", verify=unconfined("! grep -qs bad a.txt")), brief("b", needs=["a"])
    with a_run(project, lab, *briefs, until_states={"a": "halted"}, on_halt=on_halt) as finish:
        settled = decide()
        assert (settled.passed, settled.units[0].state) == (True, state)
        assert not any("resume" in command for command in settled.next)
        until(lambda: project.states()["b"] == state)
        assert finish().state == "done"
    assert len(lab.seen("a")) == requests


def test_the_command_asks_and_exits_as_usual_and_a_failed_decision_leaves_the_run_alone(project, lab):
    lab.on("a", BAD, BAD, good("a"))
    with a_run(project, lab, brief("a"), until_states={"a": "halted"}) as finish:
        assert "add --yes" in project.cli("experiment", "a", "--reason", "x", code=2)
        with pytest.raises(haltline.Refused, match="not confirmed"):
            haltline.experiment("a", reason="x", confirm=lambda _: False)
        with pytest.raises(haltline.Refused, match="confirm=True"):
            haltline.experiment("a", reason="x", confirm=False)
        assert "is being worked on" in project.cli("resolve", "slow", "--skip", code=2)
        assert len(lab.seen("a")) == 1
        shown = project.cli("experiment", "a", "--reason", "x", "--yes", code=3)
        assert shown.count("1 request") >= 1 and "invalid_json" in shown
        assert project.json("experiment", "a", "--reason", "x", "--max-tokens", "500", "--yes")["passed"]
        assert finish().state == "done"


def test_consent_is_for_the_units_as_they_were_shown(project, lab):
    lab.on("a", BAD, BAD, good("a"))
    asked = []

    def confirm(proposal):
        asked.append(proposal.units)
        if len(asked) == 1:  # somebody else is quicker
            assert not haltline.experiment("a", reason="first", max_tokens=400).passed
        return True

    with a_run(project, lab, brief("a"), until_states={"a": "halted"}), pytest.raises(haltline.Refused, match="moved"):
        haltline.experiment("a", reason="second", confirm=confirm)
    assert (asked, len(lab.seen("a"))) == ([["a"]], 2)


def test_verdicts_are_handed_to_the_run_with_their_versions_and_problems(project, lab):
    lab.on("row", gives({"n": 1}))
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    held = {"row:a": "held", "row:b": "held"}
    with a_run(project, lab, rows(["a", "b"], approve=True, output_schema=schema), until_states=held) as finish:
        seen = {ticket.unit: ticket.version for ticket in haltline.queue().tickets}
        with pytest.raises(haltline.Refused) as refusal:
            haltline.resolve("row:b", "done", fields={"n": "x"}, seen=seen)
        verdicts = [
            haltline.Verdict(unit, "done", seen[unit], fields={"n": n}) for unit, n in zip(held, "2x", strict=True)
        ]
        outcome = haltline.settle(verdicts, confirm=lambda proposal: proposal.units == ["row:a"])
        assert [(unit.id, unit.result) for unit in outcome.carried_out] == [("row:a", {"n": 2})]
        assert outcome.refused[0].problems == refusal.value.problems == [("/n", '"x" is not a whole number')]
        assert "moved on" in haltline.settle(verdicts).refused[0].message
        assert finish().counts["held"] == 1


def test_a_decision_is_not_lost_if_the_run_ends_while_the_person_thinks(project, lab):
    lab.on("a", BAD, good("a"))
    with a_run(project, lab, brief("a"), until_states={"a": "halted"}) as finish:
        ended = []
        assert haltline.experiment("a", reason="x", confirm=lambda _: not ended.append(finish().state)).passed
    assert (ended, len(lab.seen("a"))) == (["halted"], 2)


@pytest.mark.parametrize("seed", range(3))
def test_decisions_that_race_each_other_and_the_end_of_the_run_are_each_made_once(project, lab, seed):
    chance, names = random.Random(seed), [f"u{number}" for number in range(4)]
    for name in names:
        lab.on(name, BAD, good(name, after=chance.random() / 20))

    def decide(name, wait):
        threading.Event().wait(wait)
        return haltline.experiment(name, reason="chance").passed

    halted = dict.fromkeys(names, "halted")
    with a_run(project, lab, *map(brief, names), until_states=halted, concurrency=2) as finish:
        with ThreadPoolExecutor(4) as threads:
            outcomes = [threads.submit(decide, name, chance.random() / 2) for name in names]
            threading.Event().wait(chance.random() / 2)
            finish()
        assert all(each.result() for each in outcomes)
    assert [len(lab.seen(name)) for name in names] == [2] * 4 and lab.peak <= 4


def test_a_halted_canary_that_is_settled_lets_the_other_rows_go(project, lab):
    lab.on("row", BAD, gives({}))
    with a_run(project, lab, rows(list("wxyz")), until_states={"row:w": "halted"}) as finish:
        assert haltline.experiment(cause=project.fault("row:w")[1], reason="chance").passed
        until(lambda: project.states()["row:z"] == "done")
        assert finish().state == "done"
    assert len(lab.seen("row")) == 5


def test_rows_are_settled_one_by_one_and_their_later_stages_follow(project, lab):
    lab.on("row", gives({}), BAD, BAD, gives({}))
    lab.on("two", gives({}))
    lab.on("sum", gives({}))
    later = question("two", for_each={"after": "row"}, task="<<two>> {{ result }}"), question("sum", needs=["two"])
    with a_run(project, lab, rows(list("wxyz")), *later, until_states={"two:z": "done"}, concurrency=2) as finish:
        assert haltline.resolve("row:x", "skip").passed
        assert haltline.experiment(kind="invalid_json", reason="chance", confirm=lambda _: True).passed
        states = until(lambda: (states := project.states())["sum"] == "done" and states)
        assert (states["two:x"], states["two:y"], finish().state) == ("skipped", "done", "done")


def test_a_check_runs_again_once_what_it_judged_is_revised(project, lab):
    lab.on("a", good("a", "bad"), good("a"))
    check = {"id": "check", "needs": ["a"], "verify": unconfined("grep -q good a.txt")}
    with a_run(project, lab, brief("a"), check, until_states={"check": "halted"}) as finish:
        assert haltline.revise("a").passed
        assert finish().state == "done"


def test_nothing_is_made_from_work_that_is_being_revised(project, lab):
    first, revision = threading.Event(), threading.Event()
    lab.on("a", good("a", "old-words"), good("a", "new-words", after=revision))
    lab.on("first", good("first", after=first))
    lab.on("b", good("b"))
    briefs = brief("a"), brief("first"), brief("b", needs=["a", "first"])
    with a_run(project, lab, *briefs, until_states={"a": "done"}) as finish, ThreadPoolExecutor(1) as thread:
        revising = thread.submit(haltline.revise, "a", note="again")
        until(lambda: len(lab.seen("a")) == 2)
        first.set()
        until(lambda: project.states()["first"] == "done")
        assert not lab.seen("b")
        revision.set()
        assert revising.result(60).passed
        status = finish()
    assert status.state == "done" and not any(unit.stale for unit in status.units) and len(lab.seen("b")) == 1


def test_an_edited_brief_or_another_plan_is_not_decided_by_the_run(project, lab):
    lab.on("a", BAD)
    lab.on("b", BAD, good("b"))
    with a_run(project, lab, brief("a"), brief("b"), until_states={"a": "halted", "b": "halted"}):
        written = project.read("plan.yaml")
        project.write("other.yaml", written)
        assert "cannot decide for other" in project.cli("resolve", "a", "--skip", "--plan", "other.yaml", code=4)
        project.write("plan.yaml", written + "budget: {usd: 5}\n")
        assert "a plan that was edited" in project.cli("resolve", "b", "--skip", code=2)
        project.write("plan.yaml", "# a comment\n" + written.replace("Work on <<a>>", "Mend <<a>>"))
        assert "a brief that was edited" in project.cli("experiment", "a", "--reason", "x", "--yes", code=2)
        assert haltline.experiment("b", reason="x").passed
    assert len(lab.seen("a")) == 1


def test_a_decision_commits_if_it_is_asked_to_and_a_long_path_is_no_obstacle(project, lab, monkeypatch):
    project.root = project.root / ("long" * 30) / ("path" * 30)
    project.root.mkdir(parents=True)
    monkeypatch.chdir(project.root)
    for words in (["init"], ["config", "user.name", "T"], ["config", "user.email", "t@example.com"]):
        project.git(*words)
    project.git("commit", "--allow-empty", "-m", "first")
    lab.on("a", BAD, good("a"))
    with a_run(project, lab, brief("a"), until_states={"a": "halted"}):
        assert haltline.experiment("a", reason="x", commit=True).passed
        assert project.git("ls-files") == "a.txt\n"


@pytest.mark.parametrize("killed", ["caller", "planner"])
def test_a_decision_is_carried_out_once_whichever_side_is_killed(project, lab, killed):
    slow, answer = threading.Event(), threading.Event()
    project.plan(question("slow"), brief("a"), on_halt="continue")
    lab.on("slow", gives({}, after=slow))
    lab.on("a", BAD, good("a", after=answer))
    run = project.start("run")
    until(lambda: lab.seen("a") and project.states()["a"] == "halted")
    caller = project.start("experiment", "a", "--reason", "x", "--yes")
    until(lambda: len(lab.seen("a")) == 2)
    victim = caller if killed == "caller" else run
    victim.kill()
    victim.wait()
    answer.set()
    slow.set()
    if killed == "caller":
        assert (run.wait(60), project.read("a.txt")) == (0, "good")
    else:
        assert caller.wait(60) == 3 and "was not sent again" in " ".join(caller.stdout.read().split())
    assert len(lab.seen("a")) == 2


def test_a_blocking_call_from_the_runs_own_loop_is_refused_and_the_async_form_works(project, lab):
    lab.on("a", BAD)
    gate = threading.Event()
    project.plan(question("slow"), brief("a"), on_halt="continue")
    lab.on("slow", gives({}, after=gate))

    async def both():
        halted = asyncio.Event()
        run = asyncio.create_task(haltline.arun(on_event=lambda event: event.type == "left" and halted.set()))
        await halted.wait()
        with pytest.raises(haltline.Busy, match="async form"):
            haltline.resolve("a", "skip")
        assert (await haltline.aresolve("a", "skip")).passed
        gate.set()
        return await run

    assert asyncio.run(both()).state == "done"


SEEKER = """
import json
try:
    process, descriptor = json.load(open(".haltline/planner"))
    open(f"/proc/{process}/fd/{descriptor}").read()
    print("has the token")
except OSError:
    print("has nothing")
raise SystemExit(1)
"""


@pytest.mark.parametrize("way", ["unconfined", "namespaces", "no overlays", "landlock"])
def test_a_sandboxed_command_cannot_learn_the_token(project, lab, monkeypatch, way):
    if way != "unconfined":
        confine_by(way, project.root, monkeypatch)
    project.write("seek.py", SEEKER)
    command = f"{sys.executable} -S seek.py"
    project.plan(brief("a", verify=unconfined(command) if way == "unconfined" else command))
    lab.on("a", good("a"))
    haltline.run()
    assert ("has the token" if way == "unconfined" else "has nothing") in project.cli("inspect", "a")


def test_the_port_answers_to_nothing_but_the_token(project, lab):
    with a_run(project, lab, until_states={}):
        process, descriptor = json.loads(project.read(".haltline/planner"))
        port, token, _ = json.loads(project.read(f"/proc/{process}/fd/{descriptor}"))
        assert token.encode() not in project.stored()
        for given, answer in ((token, b'["hello"'), ("0" * len(token), b"")):
            with socket.create_connection(("127.0.0.1", port)) as line:
                line.sendall(given.encode())
                assert line.recv(8) == answer
