"""The same call with the same result, again and again, halts a model with tools and a coding agent alike."""

import sys

import pytest
from confining import AGENT, DONE, by_agent, need_a_sandbox, runs
from lab import Says, gives
from project import question
from test_current_models import executes, plan, script
from test_real_agents import Rig

import haltline
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Call, Exchange, Turn
from haltline.subagents.coding.calls import OpenCalls

LOOPING = ("turn_limit", "looping")
WRITES_COMMANDS_AS_TEXT = """
import json, os, subprocess, urllib.request
messages = [{"role": "user", "content": open(os.environ["HALTLINE_PROMPT"]).read()}]
headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["HALTLINE_API_KEY"]}
while True:
    body = json.dumps({"model": "any", "messages": messages, "stream": True}).encode()
    request = urllib.request.Request(os.environ["HALTLINE_BASE_URL"] + "/chat/completions", body, headers)
    events = [json.loads(line[5:]) for line in urllib.request.urlopen(request) if line.startswith(b"data: {")]
    said = "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
    if "```sh" not in said:
        break
    output = subprocess.getoutput(said.split("```sh")[1].split("```")[0])
    messages += [{"role": "assistant", "content": said}, {"role": "user", "content": output}]
print(said)
"""


def reads(*paths):
    return Says(calls=[("read_file", {"path": path}) for path in paths])


@pytest.fixture
def browsing(project):
    project.write("docs/x.txt", "x\n")
    project.write("docs/y.txt", "y\n")
    return lambda **keys: project.plan(question("a", browse="docs", **keys))


def test_parallel_calls_count_as_one_reply_in_any_order(browsing, project, lab):
    browsing()
    lab.on("a", reads(*["docs/x.txt"] * 6), *[reads("docs/x.txt", "docs/y.txt"), reads("docs/y.txt", "docs/x.txt")] * 9)
    haltline.run()
    assert (project.fault("a"), len(lab.seen())) == (LOOPING, 6)


def test_another_call_between_them_starts_the_count_again(browsing, project, lab):
    browsing()
    lab.on("a", *[reads("docs/x.txt")] * 4, reads("docs/y.txt"), *[reads("docs/x.txt")] * 4, gives({}))
    assert haltline.run().state == "done"


@pytest.mark.parametrize(
    ("before", "after", "is_lifted"),
    [({}, {"max_repeats": 6}, True), ({"max_repeats": 2}, {}, True), ({}, {"max_repeats": 4}, False),
     ({}, {"max_repeats": 5}, False), ({}, {"max_turns": 50}, False)],
)  # fmt: skip
def test_only_a_higher_limit_lifts_the_halt_and_old_repeats_do_not_count(
    browsing, project, lab, before, after, is_lifted
):
    browsing(**before)
    lab.on("a", reads("docs/x.txt"))
    haltline.run()
    assert len(lab.seen()) == before.get("max_repeats", 5)
    browsing(**after)
    lab.on("a", *[reads("docs/x.txt")] * 4, gives({}))
    assert haltline.resume().state == ("done" if is_lifted else "halted")


@pytest.mark.parametrize("kind", ["tools", "agent"])
def test_a_note_is_advised_first_and_gets_the_model_out(browsing, project, lab, kind):
    if kind == "tools":
        browsing(max_repeats=2)
        again, ending = reads("docs/x.txt"), [gives({})]
    else:
        need_a_sandbox(project.root)
        project.write("agent.py", AGENT)
        project.plan(by_agent(max_repeats=2))
        again, ending = runs("cat missing"), [runs("echo hello > a.txt"), DONE]
    lab.on("a", again)
    haltline.run()
    assert haltline.inspect("a").next[0] == "haltline revise a --note 'what to do instead'"
    lab.on("a", again, *ending)
    project.cli("revise", "a", "--note", "Look elsewhere.", "--yes")
    assert "Look elsewhere." in lab.seen()[2].text


def test_commands_that_are_written_as_text_can_loop_too(project, lab):
    need_a_sandbox(project.root)
    project.write("agent.py", WRITES_COMMANDS_AS_TEXT)
    project.plan(by_agent(agent={"command": [sys.executable, "-S", "agent.py"]}, max_repeats=3))
    polls = [Says("```sh\necho . >> a.txt; wc -l a.txt\n```")] * 4
    lab.on("a", *polls, *[Says(f"Try {number}.\n```sh\ncat missing\n```") for number in range(9)])
    haltline.run()
    assert (project.fault("a"), len(lab.seen())) == (LOOPING, 7)
    outputs = [entry.text for entry in haltline.log("a").entries if entry.kind == "output"]
    assert outputs[:4] == [f"{number} a.txt" for number in range(1, 5)]


@pytest.mark.parametrize("name", ["claude", "codex", "codex with scripts"])
def test_a_real_agent_may_poll_but_not_loop(project, lab, name):
    def step(command, number):
        if name == "codex with scripts":
            return executes(f'text(await tools.exec_command({{cmd: "{command}"}}))')
        described = {"description": f"Try {number}"} if name == "claude" else {}
        return Says(calls=[(rig.shell, {rig.argument: command, **described})], usage=(20_000, 50))

    if name == "codex with scripts":
        rig = plan(project, "codex", "openai", "gpt-6.1-sol", max_repeats=3)
    else:
        rig = Rig(project, name)
        rig.plan(max_repeats=3)
    commands = ["echo . >> a.txt; wc -l a.txt"] * 3 + ["cat missing"] * 9
    script(lab, "a", *[step(command, number) for number, command in enumerate(commands)])
    haltline.run()
    assert (project.fault("a"), len(lab.seen())) == (LOOPING, 6)
    assert "cat missing" in haltline.inspect("a").fault.message
    shown = project.cli("log", "a")
    assert "3 a.txt" in shown and shown.count("No such file") == 3 and "Wall time" not in shown
    if name != "codex with scripts":  # The conversation goes on with its old repeats in it, and they do not count.
        rig.plan(max_repeats=4)
        script(lab, "a", *[step("cat missing", number) for number in range(3)], DONE)
        assert (haltline.resume().state, len(lab.seen())) == ("done", 10)
        assert lab.seen()[-1].text.count("No such file") == 6
        assert project.cli("log", "a").count("No such file") == 6


class Conversations:
    """Stands for the gate and the agent around the relay's record of calls."""

    def __init__(self):
        self.calls, self.turns, self.last = OpenCalls(self, 3), 0, {}

    def announce(self, *_):
        pass

    settle = announce

    def turn(self, who, name, arguments, result):
        repeats = self.calls.settle(self.last.get(who, []))
        self.turns += 1
        call = Call(f"c{self.turns}", name, arguments)
        self.calls.announce(self.turns, Exchange(turn=Turn("", [call], "", None)), repeats)
        self.last[who] = [{"type": "function_call_output", "call_id": call.id, "output": result}]


def test_each_subagent_has_a_count_of_its_own():
    agent = Conversations()
    for _ in range(3):
        for who in "abcd":
            agent.turn(who, "sh", {"cmd": "ls"} if who != "b" else {"cmd": "pwd"}, "same")
    with pytest.raises(Faulted, match="3 times in a row: sh pwd"):
        agent.turn("b", "sh", {}, "")


def codex_says(process, number):
    return f"Chunk ID: a{number}\nWall time: 5.{number} seconds\nProcess {process}\nOriginal token count: 0\nOutput:\n"


@pytest.mark.parametrize(
    ("name", "arguments", "result", "is_a_loop"),
    [
        ("write_stdin", lambda n: {"session_id": 7}, lambda n: codex_says("running with session ID 7", n), False),
        ("exec_command", lambda n: {"cmd": "cat"}, lambda n: codex_says(f"running with session ID {n}", n), True),
        ("exec_command", lambda n: {"cmd": "t"}, lambda n: codex_says("exited", 1) + codex_says("exited", n), False),
        ("Read", lambda n: {"file_path": "a.png"}, lambda n: [{"type": "image", "source": {"data": n}}], False),
        ("Bash", lambda n: {"command": "ls"}, lambda n: "a" + "\n\n<system-reminder>\nx\n</system-reminder>" * n, True),
        ("Bash", lambda n: {"command": "seq 99999"}, lambda n: f"Full output saved to: /tmp/{n}.txt\n1\n2", True),
        ("file_ticket", lambda n: {"description": f"Bug {n}"}, lambda n: "ok", False),
    ],
    ids=["waiting", "hanging", "own output", "pictures", "reminders", "long output", "a real description"],
)
def test_only_what_is_incidental_is_passed_over(name, arguments, result, is_a_loop):
    agent, has_halted = Conversations(), False
    try:
        for number in range(5):
            agent.turn("a", name, arguments(number), result(number))
    except Faulted:
        has_halted = True
    assert has_halted == is_a_loop
