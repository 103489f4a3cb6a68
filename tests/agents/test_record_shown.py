"""What people see of a coding agent's attempt, while it runs, after a halt and after a kill."""

import signal
import sys
import threading

import pytest
from confining import need_a_sandbox
from lab import Says
from project import KEY, brief, until

import haltline
from haltline.commands.queries.reading import open_reader

AGENT = r"""
import json, os, subprocess, urllib.request

messages = [{"role": "user", "content": open(os.environ["HALTLINE_PROMPT"]).read()}]
while True:
    body = {"model": "m", "max_tokens": 100, "stream": True, "messages": messages, "tools": [
        {"name": "shell", "input_schema": {"type": "object"}}
    ]}
    headers = {"x-api-key": os.environ["HALTLINE_API_KEY"], "content-type": "application/json"}
    asked = urllib.request.Request(os.environ["HALTLINE_BASE_URL"] + "/v1/messages", json.dumps(body).encode(), headers)
    events = [json.loads(line[5:]) for line in urllib.request.urlopen(asked) if line.startswith(b"data:")]
    call = next(event["content_block"] for event in events if "content_block" in event)
    if call["type"] == "text":
        print("All done.")
        break
    call["input"] = json.loads("".join(event.get("delta", {}).get("partial_json", "") for event in events))
    print("running", call["input"]["command"], flush=True)
    ran = subprocess.run(call["input"]["command"], shell=True, capture_output=True, text=True)
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": ran.stdout, "is_error": ran.returncode > 0}
    messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
"""


def runs(command, **keys):
    return Says(calls=[("shell", {"command": command})], **keys)


def plan(project, *, sandbox=False):
    if sandbox:
        need_a_sandbox(project.root)
    project.api = "anthropic"
    project.write("agent.py", AGENT)
    agent = {"command": [sys.executable, "agent.py"], "sandbox": sandbox}
    project.plan(brief("a", agent=agent, allowed_files=["a.txt", "a.bin"]))


def test_a_halt_after_many_turns_shows_the_work_in_one_screen_of_inert_text(project, lab):
    plan(project)
    project.write("a.txt", "old\n")
    project.write("key.txt", KEY)
    first = runs(r"echo partial > a.txt; printf '\0\377' > a.bin")
    last = runs("echo no such test; cat key.txt; false # \x1b[2J [bold]")
    lab.on("a", first, *[runs(f"true {number}") for number in range(38)], last, Says("cut sho", end="cut"))
    progress = project.cli("run", code=3)
    shown = project.cli("inspect", "a")
    assert "turn 40: shell echo no such test" in progress and "turn 41: command asks lab/m" in progress
    assert "command, 40 turns" in shown and "40, of which 1 failed" in shown and "2 files: a.bin, a.txt" in shown
    assert "running echo no such test" in shown and len(shown.splitlines()) < 75
    diff = project.cli("diff", "a")
    assert "-old\n+partial" in diff and "Binary files a/a.bin and b/a.bin differ" in diff and "is not applied" in diff
    (attempt,) = project.json("inspect", "a")["attempts"]
    assert (attempt["agent"]["turns"], len(attempt["tool_calls"]), attempt["sample"]) == (40, 40, "cut sho")
    project.cli("report")
    assert "the last 20 of 40" in project.read("report.html")
    others = project.cli("report", "--format", "markdown") + project.cli("stats")
    for text in (progress, shown, others, project.read("report.html")):
        assert "\x1b" not in text and KEY not in text
    assert KEY.encode() not in project.stored()
    with open_reader(project.root, None) as reader:
        kept = reader.last_request("a")
    assert kept["messages"][:-2] == lab.seen()[-1].body["messages"][:-2]
    assert kept | {"messages": [], "max_tokens": 100} == lab.seen()[-1].body | {"messages": []}


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_running_command_is_shown_and_after_a_kill_the_work_goes_on(project, lab, sandbox):
    plan(project, sandbox=sandbox)
    lab.on("a", runs("echo one > a.txt"), runs("sleep 20"), runs("echo two >> a.txt"), Says("Done."))
    child = project.start("run")
    until(lambda: "under way   shell sleep 20" in project.cli("inspect", "a"))
    assert "+one" in haltline.diff("a").diff
    child.send_signal(signal.SIGKILL)
    child.wait()
    assert "no outcome  shell sleep 20" in project.cli("inspect", "a") and "+one" in haltline.diff("a").diff
    if not sandbox:
        assert project.fault("a") == ("interrupted", "call_out")
    assert haltline.run(resend=not sandbox).state == "done"
    assert project.read("a.txt") == "one\ntwo\n"
    if sandbox:
        assert [call.ok for call in project.last("a").tool_calls] == [True, False, True]


def test_a_kill_with_a_request_out_halts_and_keeps_the_change(project, lab):
    plan(project)
    release = threading.Event()
    lab.on("a", runs("echo one > a.txt"), Says("Done.", after=release))
    child = project.start("run")
    until(lambda: len(lab.seen()) == 2)
    child.send_signal(signal.SIGKILL)
    child.wait()
    release.set()
    haltline.run()
    assert project.fault("a") == ("interrupted", "request_out") and len(lab.seen()) == 2
    assert "+one" in haltline.diff("a").diff and project.read("a.txt") is None
