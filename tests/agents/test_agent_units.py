"""A coding agent's unit takes the usual path: scope, approval, verify, halts and what lifts them."""

import json

import pytest
from confining import AGENT, COMMAND, DONE, by_agent, need_a_sandbox, runs
from lab import Raw, Says, gives, reply
from project import OBJECT, brief

import haltline


@pytest.fixture(autouse=True)
def agent_script(project):
    need_a_sandbox(project.root)
    project.write("agent.py", AGENT)


def told(request):
    return request.body["messages"][0]["content"]


def test_the_agent_is_told_its_task_and_its_change_lands(project, lab):
    project.write("notes.txt", "a line that is not sent\n")
    project.plan(by_agent(instructions="Be tidy.", context_files="notes.txt", verify="grep -q hello a.txt"))
    lab.on("a", runs("echo hello > a.txt"), DONE)
    project.cli("run")
    assert project.read("a.txt") == "hello\n"
    assert haltline.inspect("a").summary == "I wrote the file."
    prompt = told(lab.seen()[0])
    assert all(part in prompt for part in ("Be tidy.", "Allowed files: a.txt", "notes.txt", "grep -q hello a.txt"))
    assert "a line that is not sent" not in prompt
    assert project.json("inspect", "a", "--request")["messages"] == lab.seen()[-1].body["messages"]


def test_an_agent_has_higher_defaults_than_one_reply(project, lab):
    project.plan(by_agent(role="other", model="lab/m"))
    lab.on("a", runs("echo hello > a.txt"), DONE)
    assert project.json("check")["requests"] == 100
    project.cli("run")
    body = lab.seen()[0].body
    assert body.get("max_tokens", body.get("max_completion_tokens")) == 32_000


def test_binary_files_land_and_are_undone(project, lab):
    project.write("logo.png", b"\x89PNG\xff\x00old")
    project.plan(by_agent(allowed_files=["logo.png"]))
    lab.on("a", runs(r"printf '\377new' > logo.png"), DONE)
    project.cli("run")
    assert (project.root / "logo.png").read_bytes() == b"\xffnew"
    project.cli("undo", "a", "--yes")
    assert (project.root / "logo.png").read_bytes() == b"\x89PNG\xff\x00old"


def test_a_stray_file_can_be_allowed_and_accepted_with_no_request(project, lab):
    project.plan(by_agent())
    lab.on("a", runs("echo hello > a.txt; echo more > b.txt"), DONE)
    project.cli("run", code=3)
    assert project.fault("a") == ("out_of_scope", "not_allowed")
    assert "outside the allowed files" in project.cli("resolve", "a", "--accept", "--yes", code=2)
    project.plan(by_agent(allowed_files=["a.txt", "b.txt"]))
    project.cli("resolve", "a", "--accept", "--yes")
    assert (project.read("a.txt"), project.read("b.txt"), len(lab.seen())) == ("hello\n", "more\n", 2)


def test_a_revision_starts_without_the_stray_file(project, lab):
    project.plan(by_agent())
    lab.on("a", runs("echo hello > a.txt; echo more > b.txt"), DONE, DONE)
    project.cli("run", code=3)
    project.cli("revise", "a", "--yes")
    assert (project.read("a.txt"), project.read("b.txt")) == ("hello\n", None)
    assert "out_of_scope" in told(lab.seen()[-1]) and "were not kept" in told(lab.seen()[-1])


def test_a_revision_goes_on_from_a_change_that_failed_verify(project, lab):
    project.plan(by_agent(verify="grep -q two a.txt || { echo lacks-$((1+1)); false; }"))
    lab.on("a", runs("echo one > a.txt"), DONE, runs("echo two >> a.txt"), DONE)
    project.cli("run", code=3)
    assert (project.fault("a")[0], project.read("a.txt")) == ("verify_failed", None)
    project.cli("revise", "a", "--yes")
    assert project.read("a.txt") == "one\ntwo\n"
    assert "lacks-2" in told(lab.seen()[2])


def test_a_run_that_was_cut_can_be_revised_twice_and_loses_nothing(project, lab):
    project.plan(by_agent())
    cut = Says("I will", end="cut")
    lab.on("a", runs("echo one > a.txt"), cut, runs("echo two >> a.txt"), cut, DONE)
    project.cli("run", code=3)
    project.cli("resume", code=3)
    assert len(lab.seen()) == 2
    project.cli("revise", "a", "--note", "Write less at once.", "--yes", code=3)
    assert "Write less at once." in told(lab.seen()[2])
    project.cli("experiment", "a", "--reason", "chance", "--yes")
    assert project.read("a.txt") == "one\ntwo\n"


def test_a_revision_of_done_work_is_undone_with_it(project, lab):
    project.plan(by_agent())
    lab.on("a", runs("echo one > a.txt"), DONE, runs("echo two >> a.txt"), DONE)
    project.cli("run")
    project.cli("revise", "a", "--note", "Add a line.", "--yes")
    assert project.read("a.txt") == "one\ntwo\n"
    project.cli("undo", "a", "--yes")
    assert project.read("a.txt") is None


def test_resend_keeps_a_persons_edit_and_the_rest_of_the_change(project, lab):
    project.write("b.txt", "old\n")
    project.plan(by_agent(allowed_files=["a.txt", "b.txt"]))
    lab.on("a", runs("echo agent | tee a.txt > b.txt"), Raw(504), DONE)
    project.cli("run", code=3)
    project.write("b.txt", "by hand\n")
    project.cli("resume", code=3)
    project.cli("resume", "--resend")
    assert (project.read("a.txt"), project.read("b.txt")) == ("agent\n", "by hand\n")


def test_a_spent_budget_pauses_and_the_turns_left_still_bind(project, lab):
    lab.on("a", runs("echo more >> a.txt"))
    project.plan(by_agent(max_turns=4), budget={"requests": 2})
    project.cli("run", code=3)
    assert project.states() == {"a": "pending"}
    project.plan(by_agent(max_turns=4))
    project.cli("resume", code=3)
    assert (project.fault("a")[0], len(lab.seen())) == ("turn_limit", 4)
    lab.on("a", DONE)
    project.plan(by_agent(max_turns=5))
    project.cli("resume")
    assert project.read("a.txt") == "more\n" * 4


@pytest.mark.parametrize(
    ("change", "is_lifted"),
    [
        ({}, False),
        ({"timeout": 500}, False),
        ({"inline": False}, False),
        ({"agent": {**COMMAND, "sandbox": True}}, False),
        ({"agent": {"command": [*COMMAND["command"], "--careful"]}}, True),
        ({"max_tokens": 900}, True),
    ],
)
def test_only_a_change_to_the_request_lifts_a_halt(project, lab, change, is_lifted):
    project.plan(by_agent())
    lab.on("a", Says("I will", end="cut"))
    project.cli("run", code=3)
    project.plan(by_agent(**change))
    project.cli("resume", code=3)
    assert len(lab.seen()) == 1 + is_lifted


def test_approval_and_a_reviewer_see_the_agents_change(project, lab):
    review = brief("r", allowed_files=[], reviews="a", agent=COMMAND)
    project.plan(by_agent(approve=True), review)
    lab.on("a", runs("echo hello > a.txt"), DONE)
    lab.on("r", Says(reply(verdict="reject", findings=["Too short."])))
    project.cli("run", code=3)
    assert (project.states()["a"], project.read("a.txt")) == ("held", None)
    project.cli("resolve", "a", "--accept", "--yes")
    project.cli("resume", code=3)
    assert project.fault("r")[0] == "rejected" and "+hello" in told(lab.seen("r")[0])


def test_an_agent_gives_a_result(project, lab):
    project.plan(by_agent(allowed_files=[], output_schema=OBJECT))
    lab.on("a", runs("ls"), gives({"files": 2}))
    project.cli("run")
    assert haltline.inspect("a").result == {"files": 2}


def test_a_trial_of_an_agent_changes_nothing(project, lab):
    project.plan(by_agent())
    lab.on("a", runs("echo hello > a.txt"), DONE)
    found = project.json("trial", "a", "--repeat", "1", "--yes")
    assert (found["rows"][0]["halt_rate"], project.read("a.txt"), project.states()) == (0, None, {"a": "pending"})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"agent": "claude"}, "anthropic"),
        ({"agent": "claud"}, "claude"),
        ({"agent": {"sandbox": False}}, 'needs either "name" or "command"'),
        ({"agent": {"command": "python agent.py"}}, "list"),
        ({"browse": ["./"]}, 'cannot have "browse"'),
        ({"fallback": {"when": ["invalid_json"], "steps": [{"reask": 1}]}}, "always halts on invalid_json"),
    ],
)
def test_check_refuses_with_the_reason(project, keys, said):
    project.plan(by_agent(**keys))
    assert said in " ".join(project.cli("check", code=2).split())


def test_doctor_tries_the_agent_and_sends_no_task(project, lab):
    broken = by_agent("b", agent={"command": ["sh", "-c", "echo no-such-module >&2; exit 1"]})
    project.plan(by_agent(), broken)
    lab.on("", Says("Hello."))
    shapes = project.json("doctor", "--yes", code=3)["shapes"]
    assert [(shape["briefs"], shape["accepted"]) for shape in shapes] == [(["a"], True), (["b"], False)]
    assert "no-such-module" in json.dumps(shapes[1]["notes"])
    assert len(lab.seen()) == 3 and not any("<<a>>" in request.text for request in lab.seen())
