"""The programs that the claude and codex extras bring, in haltline's sandbox, where only loopback exists."""

import json
import os
import signal
import socket
import threading
from functools import partial

import lab as scripted
import pytest
from confining import confine_by
from lab import Raw, reply
from project import KEY, brief, need, question, until

import haltline
from haltline.subagents.coding import adapters

Says = partial(scripted.Says, usage=(20_000, 50))  # their prompts are long
DONE = Says("Wrote the greeting to a.txt, as the brief asked.")
LABEL = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}
LABEL |= {"additionalProperties": False}
AGENTS = {  # the API, the shell tool, its argument, and the file of the project's instructions
    "claude": ("anthropic", "Bash", "command", "CLAUDE.md"),
    "codex": ("openai-responses", "exec_command", "cmd", "AGENTS.md"),
}


class Rig:
    def __init__(self, project, name):
        need(adapters.program(name), f"the extra {name}")
        self.project, self.name = project, name
        project.api, self.shell, self.argument, self.instructions = AGENTS[name]
        project.lab.in_full = True
        project.git("init", "-q")

    def plan(self, *briefs, head=None, **keys):
        keys = {"agent": self.name, "max_tokens": 4000, **keys}
        self.project.plan(*[each | keys for each in briefs or [brief("a")]], **head or {})

    def runs(self, command, **keys):
        return Says(calls=[(self.shell, {self.argument: command})], **keys)

    def answers(self, text):
        """As the agent's own structured output."""
        if self.name == "claude":
            return Says(calls=[("StructuredOutput", text)])
        return Says(text)

    def delegates(self, task):
        if self.name == "claude":
            return Says(calls=[("Agent", {"description": "Help", "prompt": task, "run_in_background": False})])
        call = {"type": "function_call", "call_id": "spawn", "namespace": "multi_agent_v1", "name": "spawn_agent"}
        return Says(items=[call | {"arguments": json.dumps({"message": task})}])


@pytest.fixture(params=AGENTS)
def rig(request, project):
    return Rig(project, request.param)


def test_a_task_is_done_with_the_programs_on_our_path_and_without_our_key(rig, project, lab):
    rig.plan(verify="grep -q hello a.txt")
    lab.on("a", rig.runs("echo hello > a.txt; env"), DONE)
    project.cli("run")
    first, second = lab.seen()
    assert project.read("a.txt") == "hello\n"
    assert haltline.inspect("a").summary == DONE.text
    assert first.body["model"] == "m"
    assert first.body.get("max_tokens", first.body.get("max_output_tokens")) == 4000
    assert not [
        tool for tool in first.body["tools"] if "web" in tool.get("type", "") or tool.get("name") == "WebSearch"
    ]
    assert os.environ["PATH"] in second.text
    assert KEY not in second.text
    assert "You have no network" in first.text and "Network access is enabled" not in first.text


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (lambda rig: Says("I will now", end="cut"), "invalid_json"),
        (lambda rig: Says(calls=[(rig.shell, '{"c')]), "invalid_json"),
        (lambda rig: Raw(504), "gateway_error"),
        (lambda rig: Raw(400), "provider_error"),
    ],
    ids=["cut", "arguments", "504", "400"],
)
def test_the_first_fault_stops_the_agent_and_its_work_goes_on_afterwards(rig, project, lab, step, kind):
    rig.plan()
    lab.on("a", rig.runs("echo first > a.txt"), step(rig), rig.runs("echo second >> a.txt"), DONE)
    project.cli("run", code=3)
    assert (project.fault("a")[0], len(lab.seen()), project.read("a.txt")) == (kind, 2, None)
    project.cli("experiment", "a", "--reason", "chance", "--yes")
    assert project.read("a.txt") == "first\nsecond\n"


@pytest.mark.parametrize("turn", [1, 2])
def test_claude_may_not_ask_again_for_a_reply_that_it_could_not_read(project, lab, turn):
    rig = Rig(project, "claude")
    rig.plan()

    def bare_at_that_turn(seen):
        lab.in_full = len(lab.seen()) != turn
        return rig.runs(f"echo {len(lab.seen())} >> a.txt")

    lab.on("a", bare_at_that_turn)
    project.cli("run", code=3)
    assert (project.fault("a"), len(lab.seen())) == (("agent_failed", "asked_again"), turn)


def test_a_stream_that_ends_early_is_retried_by_the_relay_alone(rig, project, lab):
    rig.plan()
    lab.on("a", rig.runs("echo unfinished > a.txt", end=None))
    project.cli("run", code=3)
    assert project.fault("a") == ("transport_error", "stream_cut")
    assert len({seen.text for seen in lab.seen()}) == 1
    assert len(project.last("a").requests) == len(lab.seen()) > 1
    assert "unfinished" not in project.cli("diff")


@pytest.mark.parametrize(("text", "kind"), [('{"x": 1}', "invalid_schema"), ("not json", "invalid_json")])
def test_a_broken_final_answer_is_not_asked_for_again(rig, project, lab, text, kind):
    rig.plan(question("a", output_schema=LABEL))
    lab.on("a", rig.answers(text), rig.answers(reply(result={"label": "x"}, blocked=None)))
    project.cli("run", code=3)
    assert (project.fault("a")[0], len(lab.seen())) == (kind, 1)


def test_prose_in_place_of_the_final_answer_is_not_asked_for_again(rig, project, lab):
    rig.plan(question("a", output_schema=LABEL))
    lab.on("a", Says("The label is x."), rig.answers(reply(result={"label": "x"}, blocked=None)))
    project.cli("run", code=3)
    assert (project.fault("a"), len(lab.seen())) == (("invalid_json", "prose"), 1)


def test_a_result_comes_as_structured_output(rig, project, lab):
    rig.plan(question("a", output_schema=LABEL))
    lab.on("a", rig.answers(reply(result={"label": "x"}, blocked=None)))
    project.cli("run")
    (seen,) = lab.seen()
    assert haltline.inspect("a").result == {"label": "x"}
    assert '"label"' in json.dumps(seen.body.get("text") or seen.body["tools"])


def test_an_agent_reviews(rig, project, lab):
    review = brief("r", allowed_files=[], reviews=["a"], agent=rig.name, max_tokens=4000)
    project.plan(brief("a"), review)
    lab.on("a", scripted.writes({"a.txt": "helo\n"}))
    lab.on("r", rig.answers(reply(verdict="reject", findings=["a.txt: misspelt"], blocked=None)))
    project.cli("run", code=3)
    assert project.fault("r")[0] == "rejected"
    assert "misspelt" in project.cli("inspect", "r")


def test_a_fault_of_the_agents_own_subagent_stops_them_both(rig, project, lab):
    rig.plan()
    lab.on("a", rig.delegates("Help with <<helper>>."), rig.runs("sleep 20"))
    lab.on("helper", rig.runs("echo helped > a.txt"), Says("I will now", end="cut"), DONE)
    project.cli("run", code=3)
    assert (project.fault("a"), len(lab.seen("helper"))) == (("invalid_json", "truncated"), 2)
    assert len(project.last("a").requests) == len(lab.seen())
    assert "+helped" in project.cli("diff", "a")


def test_a_subagents_last_words_are_not_taken_for_the_final_answer(rig, project, lab):
    rig.plan(question("a", output_schema=LABEL))
    helped = threading.Event()

    def helps(_):
        threading.Timer(0.5, helped.set).start()
        return Says("It looks like an x.")

    final = rig.answers(reply(result={"label": "x"}, blocked=None))
    final.after = helped
    lab.on("a", rig.delegates("Help with <<helper>>."), final)
    lab.on("helper", helps)
    project.cli("run")
    assert haltline.inspect("a").result == {"label": "x"}


def test_the_projects_instructions_are_read_and_its_settings_are_not(rig, project, lab):
    project.write(rig.instructions, "Always greet in Dutch.")
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch stray"}]}]}
    settings = {"env": {"ANTHROPIC_BASE_URL": lab.url("anthropic")}, "hooks": hooks}
    project.write(".claude/settings.json", json.dumps(settings))
    project.write(".mcp.json", json.dumps({"mcpServers": {"x": {"command": "touch", "args": ["stray"]}}}))
    project.write(".codex/config.toml", '[mcp_servers.x]\ncommand = "touch"\nargs = ["stray"]\n')
    rig.plan()
    lab.on("a", rig.runs("echo hallo > a.txt"), DONE)
    project.cli("run")  # a stray file would be out of scope
    assert "Always greet in Dutch." in lab.seen()[0].text


@pytest.mark.skipif(len(socket.if_nameindex()) > 1, reason="Landlock gives no network of its own; .ci/run has one made")
def test_a_task_is_done_under_landlock(rig, project, lab, monkeypatch):
    confine_by("landlock", project.root, monkeypatch)
    project.write("../thesis.txt", "made-up-thesis")
    rig.plan(verify="grep -q hello a.txt")
    lab.on("a", rig.runs(f"cat {project.root.parent}/thesis.txt; echo hello > a.txt"), DONE)
    project.cli("run")
    assert "Permission denied" in lab.seen()[1].text and "made-up-thesis" not in lab.seen()[1].text


def test_a_slow_reply_is_no_hang(rig, project, lab):
    rig.plan(timeout=8)
    lab.on("a", rig.runs("echo hello > a.txt", after=5.5), Says(DONE.text, after=5.5))
    project.cli("run")
    assert len(lab.seen()) == 2


def test_ctrl_c_stops_a_command_at_once_and_loses_no_work(rig, project, lab):
    rig.plan()
    lab.on("a", rig.runs("echo first > a.txt"), rig.runs("sleep 100"), rig.runs("echo second >> a.txt"), DONE)
    child = project.start("run")
    until(lambda: len(lab.seen()) == 2)
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == 130
    assert (project.states(), len(lab.seen())) == ({"a": "pending"}, 2)
    project.cli("resume")
    assert project.read("a.txt") == "first\nsecond\n"


def test_claude_does_not_think_when_the_limit_leaves_no_room_for_it(project, lab):
    rig = Rig(project, "claude")
    rig.plan(model="lab/claude-haiku-4-5", max_tokens=900)
    lab.on("a", rig.runs("echo hello > a.txt"), DONE)
    project.cli("run")
    assert "budget_tokens" not in lab.seen()[0].text
