"""After out_of_scope, a person allows or drops each stray file, and the kept change lands with no request."""

import json
import os
import shlex
import time

import pytest
from confining import AGENT, DONE, by_agent, need_a_sandbox, runs
from lab import Raw, Says, reply, writes
from project import brief

import haltline
from haltline.briefs.load import load
from haltline.planner.inputs import confines
from haltline.planner.rules.advising.remedies import remedy
from haltline.protocol.faults import fault
from haltline.workspace.sandbox.support import Support

BOTH = {"a.txt": "work\n", "new test.txt": "test\n", "uv.lock": "new\n"}


@pytest.fixture
def agent(project):
    need_a_sandbox(project.root)
    project.git("init", "-q")
    project.write("agent.py", AGENT)


def halt(project, lab, files=BOTH, *others, **keys):
    project.write("uv.lock", "old\n")
    project.plan(brief("a", **keys), *others)
    lab.on("a", writes(files))
    project.cli("run", code=3)


def refusal(**options):
    with pytest.raises(haltline.Refused) as refused:
        haltline.resolve("a", "accept", **options)
    return str(refused.value)


def test_every_stray_of_a_reply_is_settled_on_record(project, lab):
    halt(project, lab, verify="test -s 'new test.txt' && grep -q old uv.lock")
    assert "-old\n+new" in haltline.diff("a").diff
    assert "uv.lock" in refusal(allow="new test.txt")
    assert "both" in refusal(allow=["*"], drop=["*"])
    assert '"a.txt" names none' in refusal(allow=".", drop="a.txt")
    assert project.read("a.txt") is None and not haltline.inspect("a").decisions

    project.cli("resolve", "a", "--accept", "--allow", ".", "--drop", "*.lock")
    assert [project.read(path) for path in BOTH] == ["work\n", "test\n", "old\n"] and len(lab.seen()) == 1
    (decision,) = haltline.inspect("a").decisions
    assert (decision.allowed, decision.dropped) == (("new test.txt",), ("uv.lock",))


@pytest.mark.parametrize(("number", "lock"), [(0, "new\n"), (1, "old\n")])
def test_inspect_offers_both_first(project, lab, number, lock):
    halt(project, lab)
    project.cli(*shlex.split(haltline.inspect("a").next[number])[1:])
    assert (project.read("a.txt"), project.read("uv.lock")) == ("work\n", lock)


def test_an_allowed_file_is_part_of_the_units_change(project, lab):
    project.write("uv.lock", "old\n")
    reader = brief("first", context_files=["uv.lock"])
    project.plan(
        reader,
        brief("a", needs=["first"], context_files=["uv.lock"]),
        brief("r", allowed_files=[], reviews=["a"], rework=1),
    )
    project.git("init", "-q")
    project.git("config", "user.name", "Tester")
    project.git("config", "user.email", "tester@example.invalid")
    project.git("add", ".")
    project.git("commit", "-qm", "Start")
    lab.on("first", writes({"first.txt": "1\n"}))
    lab.on("a", writes({"a.txt": "work\n", "uv.lock": "new\n"}), writes({"uv.lock": "newer\n"}))
    lab.on("r", Says(reply(verdict="reject", findings=["Too old."])), Says(reply(verdict="approve", findings=[])))
    project.cli("run", "--commit", code=3)
    haltline.resolve("a", "accept", allow="uv.lock", commit=True)
    assert "+new" in haltline.diff("a").diff
    assert not any(unit.stale for unit in haltline.status().units)
    project.cli("undo", "a", "--yes")
    assert project.read("uv.lock") == "old\n"
    haltline.resolve("a", "accept")

    project.cli("run", "--commit")
    assert "+new" in lab.seen("r")[0].text and project.git("show", "HEAD:uv.lock") == "newer\n"
    assert len(lab.seen("first")) == 1


@pytest.mark.parametrize("path", ["../out.txt", "/tmp/out.txt", ".git/config", ".haltline/x", "link/x.txt"])
def test_what_no_plan_could_allow_can_only_be_dropped(project, lab, path):
    (project.root / "real").mkdir()
    (project.root / "link").symlink_to("real")
    halt(project, lab, {"a.txt": "work\n", path: "x\n"})
    assert path in refusal(allow=path) and path in refusal(allow=".")
    assert haltline.resolve("a", "accept", drop=path).passed and project.read("real/x.txt") is None


def test_a_persons_own_edit_and_a_private_file_are_not_overwritten(project, lab):
    project.write(".env", "SOME=value\n")
    halt(project, lab, BOTH | {".env": "SOME=other\n"})
    project.write("uv.lock", "mine\n")
    os.utime(project.root / "uv.lock", (time.time() + 1,) * 2)
    assert "uv.lock has changed" in refusal(allow="uv.lock", drop=".")
    assert "not shown" in refusal(allow=".env", drop=".") and "SOME=value" not in haltline.diff("a").diff


def test_a_person_may_think_again_and_overrules_nothing_else(project, lab):
    halt(project, lab, verify="test -s 'new test.txt'")
    assert not haltline.resolve("a", "accept", drop=".").passed
    assert "Left out by --drop: new test.txt" in haltline.inspect("a").diagnosis
    project.cli("resume", code=3)
    assert haltline.resolve("a", "accept", allow="new*").passed
    assert (project.read("new test.txt"), project.read("uv.lock"), len(lab.seen())) == ("test\n", "old\n", 1)


def test_dropping_the_whole_change_is_no_pass(project, lab):
    halt(project, lab, {"b.txt": "b\n"})
    assert not any("--drop" in command for command in haltline.inspect("a").next)
    assert not haltline.resolve("a", "accept", drop="b.txt").passed
    assert project.fault("a") == ("no_work", "no_change")


def test_a_protected_file_is_allowed_only_once(project, lab):
    halt(project, lab, protected_files=["uv.lock"], allowed_files=["./"])
    haltline.resolve("a", "accept", allow="uv.lock")
    lab.on("a", writes({"uv.lock": "newer\n"}))
    assert not haltline.revise("a", note="Again.").passed and project.read("uv.lock") == "new\n"


def test_an_agents_links_and_ignored_files_are_settled_too(project, lab, agent):
    project.write(".gitignore", "*.log\n")
    project.plan(by_agent(allowed_files=["src/"]))
    script = "mkdir src; echo work > src/a.txt; echo x > src/x.log; echo b > b.txt; ln -s b.txt link"
    lab.on("a", runs(script), DONE)
    project.cli("run", code=3)
    assert "cannot be allowed" in refusal(allow=".") and "src/x.log" in refusal(allow="b.txt", drop="link")
    assert haltline.resolve("a", "accept", allow="b.txt", drop=".").passed
    assert [project.read(path) for path in ("src/a.txt", "b.txt", "src/x.log", "link")] == ["work\n", "b\n", None, None]


def test_an_agent_is_told_its_sandbox_and_a_halt_says_what_was_dropped(project, lab, agent, monkeypatch):
    monkeypatch.setenv("SOME_NAME", "its-own-value")
    project.write(".gitignore", "gen/\nidle/\n__pycache__/\n")
    project.write("idle/kept.txt", "as it was\n")
    project.plan(by_agent(verify="test -e gen/made.txt", sandbox={"env": ["SOME_NAME"], "read": ["/usr/share"]}))
    lab.on("a", runs("mkdir gen idle/__pycache__; touch gen/made.txt idle/__pycache__/x; echo work > a.txt"), DONE)
    project.cli("run", code=3)
    assert "copy before verify, as ignored by git: gen/." in haltline.inspect("a").diagnosis
    told = json.dumps(lab.seen()[0].body)
    assert all(words in told for words in ("no network", "SOME_NAME", "/usr/share")) and "its-own-value" not in told


@pytest.mark.parametrize(
    ("sandbox", "way", "words"),
    [
        ({}, "namespaces", "You can start a server"),
        ({}, None, "You cannot start a server"),
        ({"network": ["pypi.org", "localhost:5432"]}, None, "reach only"),
        ({"network": True}, None, "the whole network"),
        (False, None, "No sandbox confines you"),
    ],
)
def test_the_words_fit_the_kind_of_sandbox(project, monkeypatch, sandbox, way, words):
    monkeypatch.setattr(confines, "support", lambda root: Support(way, None))
    project.plan(by_agent(sandbox=sandbox))
    told = confines.told_to_agent(load(project.root, "plan.yaml").briefs["a"], project.root)
    assert words in told and ("no network" in told) == (sandbox == {})


@pytest.mark.parametrize(
    ("said", "cure"),
    [
        ("Unknown parameter: 'reasoning.summary'.", "{reasoning: {summary: null}}"),
        ("output_config.effort: Extra inputs are not permitted", "{output_config: {effort: null}}"),
        ("Unsupported parameter: store", "{store: null}"),
        ("thinking is not supported", "{thinking: null}"),
    ],
)
def test_an_agents_refused_field_is_removed_with_a_null(said, cure):
    assert f"params: {cure}" in remedy(fault("provider_error", "bad_request", f"HTTP 400: {said}"), by_agent=True).edit


def test_inspect_gives_that_cure_for_an_agent(project, lab, agent):
    project.plan(by_agent())
    lab.on("a", Raw(400, json.dumps({"error": {"message": "metadata: Extra inputs are not permitted"}})))
    project.cli("run", code=3)
    assert "params: {metadata: null}" in haltline.inspect("a").advice[0].text


def test_a_stray_of_verify_is_not_first_put_to_the_model(project, lab):
    need_a_sandbox(project.root)
    halt(project, lab, {"a.txt": "work\n"}, verify="echo x > left.txt", isolate=False)
    assert project.fault("a") == ("verify_failed", "stray")
    assert haltline.inspect("a").advice[0].text.startswith("Mend verify")
