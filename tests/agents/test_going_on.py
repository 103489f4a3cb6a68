"""An agent's conversation goes on after a halt, a pause or a kill, or else the agent is told what was said and done."""

import json
import re
import shutil
import threading
from itertools import pairwise

import pytest
from confining import AGENT, by_agent, need_a_sandbox, runs
from confining import DONE as COMMAND_DONE
from lab import Raw, in_full
from project import until
from strict import strictly
from test_current_models import plan
from test_real_agents import DONE, Rig, Says

import haltline

AT_THEIR_MAKERS = [("claude", "anthropic", "claude-sonnet-5-5"), ("codex", "azure", "gpt-5.5")]


def blocks(body):
    """The prompt is in the order in which it is cached, without the marks."""
    found = [body.get("prompt_cache_key"), body.get("tools"), body.get("system")]
    for message in body.get("messages") or body["input"]:
        content = message.get("content")
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        if message.get("role") != "system" or message is not body["messages"][-1]:
            found += [(message.get("role"), part | {"cache_control": None}) for part in content or [message]]
    return [json.dumps(block) for block in found]


def added(earlier, later):
    """`later` must begin with all of `earlier`."""
    before, after = blocks(earlier.body), blocks(later.body)
    assert after[: len(before)] == before
    assert later.text.count('"cache_control"') <= 4
    return "\n".join(after[len(before) :])


def held_to_the_rules(says):
    """A reply with thinking comes signed over all that precedes it, as a bare stream."""

    def answer(seen):
        reply = strictly(says)(seen)
        if isinstance(reply, Raw) and reply.status == 200:
            reply.body = in_full(seen, reply.body)
        return reply

    return answer


@pytest.mark.parametrize(("agent", "service", "model"), AT_THEIR_MAKERS)
def test_one_conversation_lasts_through_a_kill_a_move_a_pause_and_a_revision(
    project, lab, monkeypatch, agent, service, model
):
    rig = plan(project, agent, service, model)
    never = threading.Event()
    first = rig.runs("echo one >> a.txt; echo token=$ANTHROPIC_API_KEY$HALTLINE_API_KEY.", text="It is the carry.")
    second = rig.runs("echo two >> a.txt; echo finding-$((6*7))", thinking="Hm." if agent == "claude" else "")
    steps = [first, Says("lost", after=never), second, DONE, rig.runs("echo three >> a.txt"), DONE]
    lab.on("a", *map(held_to_the_rules, steps))
    child = project.start("run")
    until(lambda: len(lab.seen()) == 2)
    child.kill()
    child.wait()
    never.set()

    project.root = shutil.move(project.root, project.root.with_name("moved"))
    monkeypatch.chdir(project.root)
    written = project.read("plan.yaml")
    project.write("plan.yaml", f"{written}\nbudget: {{requests: 3}}\n")
    haltline.resume(resend=True)  # It is paused with a result that no request has carried.
    assert (project.states(), len(lab.seen())) == ({"a": "pending"}, 3)
    project.write("plan.yaml", written)
    project.cli("resume")
    assert "cannot be continued" not in project.cli("revise", "a", "--note", "Count to three.", "--yes")

    seen = lab.seen()
    assert (project.read("a.txt"), len(seen)) == ("one\ntwo\nthree\n", 6)
    assert [each.refused for each in seen if each.refused] == []
    news = [added(*pair) for pair in pairwise(seen[1:])]
    assert str(project.root) in news[0] and "lost" not in news[0]
    assert "finding-42" in news[1] and ("Hm." in news[1] or agent == "codex")
    assert DONE.text in news[2] and "Count to three." in news[2]
    assert seen[-1].text.count("Work on <<a>>") == 1 and "said_and_done" not in seen[-1].text
    assert not re.search(r"token=[0-9a-f]{48}", seen[-1].text)
    assert not re.search(rb"token=[0-9a-f]{48}", project.stored())


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_fault_in_a_subagent_leaves_the_main_conversation_to_go_on(project, lab, agent):
    rig = Rig(project, agent)
    rig.plan()
    lab.on(
        "a",
        rig.runs("true"),
        rig.delegates("Help with <<helper>>."),
        *[rig.runs("sleep 20")] * (agent == "codex"),
        DONE,
    )
    lab.on("helper", rig.runs("echo helped > a.txt; echo finding-$((6*7))", after=0.5), Raw(504))
    project.cli("run", code=3)
    before = lab.seen("a")[-1]
    project.cli("experiment", "a", "--reason", "chance", "--yes")
    news = added(before, lab.seen()[-1])
    assert "stopped during this call" in news and "finding-42" in news
    assert project.read("a.txt") == "helped\n"


def test_claude_may_edit_a_file_that_it_read_before_the_halt(project, lab):
    rig = Rig(project, "claude")
    project.write("a b.txt", "one\ntwo\nhelo\n")
    rig.plan(model="lab/claude-haiku-4-5", allowed_files=["a b.txt"])
    path = {"file_path": str(project.root / "a b.txt")}
    edit = Says(calls=[("Edit", path | {"old_string": "helo", "new_string": "hello"})])
    lab.on("a", Says(calls=[("Read", path)]), Raw(504), edit, DONE)
    project.cli("run", code=3)
    project.cli("experiment", "a", "--reason", "chance", "--yes")
    assert project.read("a b.txt") == "one\ntwo\nhello\n"
    added(*lab.seen()[1:3])


def test_a_conversation_that_cannot_go_on_is_told_to_a_new_one(project, lab):
    rig = Rig(project, "codex")
    rig.plan()
    too_long = Raw(400, {"error": {"code": "context_length_exceeded", "message": "It is too long."}})
    first = rig.runs("echo one >> a.txt; echo finding-$((6*7))", text="It is the carry.")
    lab.on("a", first, too_long, rig.runs("echo two >> a.txt"), Raw(504), DONE)
    project.cli("run", code=3)
    haltline.experiment("a", reason="a new conversation is shorter", confirm=True)
    project.cli("experiment", "a", "--model", "lab/other", "--reason", "another", "--yes")
    for opening in (lab.seen()[2], lab.seen()[4]):
        assert all(words in opening.text for words in ("said_and_done", "It is the carry.", "finding-42"))
        assert "function_call_output" not in opening.text
    assert project.read("a.txt") == "one\ntwo\n"


class TestACommand:
    @pytest.fixture(autouse=True)
    def agent_script(self, project):
        need_a_sandbox(project.root)
        project.write("agent.py", AGENT)

    def test_its_change_and_findings_survive_an_edit_of_the_task_until_redo(self, project, lab):
        project.plan(by_agent())
        lab.on("a", runs("echo one >> a.txt; echo finding-$((6*7))"), Raw(504), COMMAND_DONE)
        project.cli("run", code=3)
        project.plan(by_agent(task="Work on <<a>>, and be brief."))
        project.cli("resume")
        assert project.read("a.txt") == "one\n"
        assert all(words in lab.seen()[-1].body["messages"][0]["content"] for words in ("be brief", "finding-42"))
        lab.on("a", runs("echo again > a.txt"), COMMAND_DONE)
        project.cli("run", "--redo", "a")
        assert "finding-42" not in lab.seen()[-1].text

    def test_a_stray_file_that_is_then_allowed_is_kept(self, project, lab):
        project.plan(by_agent())
        lab.on("a", runs("echo work > a.txt; echo test > b.txt"), COMMAND_DONE)
        project.cli("run", code=3)
        project.plan(by_agent(allowed_files=["a.txt", "b.txt"]))
        project.cli("resume")
        assert (project.read("a.txt"), project.read("b.txt")) == ("work\n", "test\n")

    def test_a_file_that_it_meant_to_clear_up_is_there_after_a_fault(self, project, lab):
        project.plan(by_agent())
        lab.on("a", runs("echo work > draft"), Raw(504), runs("mv draft a.txt"), COMMAND_DONE)
        project.cli("run", code=3)
        project.cli("experiment", "a", "--reason", "chance", "--yes")
        assert project.read("a.txt") == "work\n"

    def test_a_revision_that_broke_off_is_gone_on_from(self, project, lab):
        project.plan(by_agent())
        lab.on("a", runs("echo 1 >> a.txt"), COMMAND_DONE, runs("echo 2 >> a.txt"), Raw(504), COMMAND_DONE)
        project.cli("run")
        haltline.revise("a", note="Add more.", confirm=True)
        project.cli("revise", "a", "--note", "Go on.", "--yes")
        assert project.read("a.txt") == "1\n2\n" and "Add more." in lab.seen()[-1].text

    def test_a_fault_buys_no_turns_but_a_person_does(self, project, lab):
        project.plan(by_agent(max_turns=3))
        steps = [runs(f"echo {number} >> a.txt") for number in range(20)]
        lab.on("a", *steps[:2], Raw(504), *steps[2:])
        project.cli("run", code=3)
        project.cli("resume", "--resend", code=3)
        assert (project.fault("a"), len(lab.seen())) == (("turn_limit", "max_turns"), 4)
        project.plan(by_agent(max_turns=5))
        project.cli("resume", code=3)
        assert len(lab.seen()) == 6
        project.cli("revise", "a", "--note", "Go on.", "--yes", code=3)
        assert len(lab.seen()) == 11
