"""How an attempt ends, for each way in which an agent's process can."""

import sys

import pytest
from lab import Says, reply
from project import brief, question

import haltline
from haltline.protocol.config import Agent
from haltline.subagents.coding import adapters

ASK = """
import json, os, urllib.request
body = {"model": "any", "messages": [{"role": "user", "content": open(os.environ["HALTLINE_PROMPT"]).read()}]}
headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["HALTLINE_API_KEY"]}
url = os.environ["HALTLINE_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body | {"stream": True}).encode(), headers)).read()
"""
WORDS = "The model's own last words."


def shell(script):
    """An agent in whose script `ask` makes one request."""
    return {"command": ["sh", "-c", f'ask() {{ "$0" ask.py; }}; {script}', sys.executable]}


@pytest.fixture(autouse=True)
def asking(project, lab):
    project.write("ask.py", ASK)
    lab.on("a", Says(WORDS))


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (shell("ask; echo hello > a.txt; exit 7"), "exit_code"),
        (shell("ask; echo hello > a.txt; kill -9 $$"), "crashed"),
        (shell("echo hello > a.txt; echo Done."), "no_request"),
        (shell("ask; echo hello > a.txt; sleep 100"), "hung"),
    ],
)
def test_an_agent_that_fails_lands_nothing_and_keeps_its_change(project, agent, cause):
    project.plan(brief("a", agent=agent, timeout=2 if cause == "hung" else 60))
    project.cli("run", code=3)
    assert (project.fault("a"), project.read("a.txt")) == (("agent_failed", cause), None)
    assert "+hello" in project.cli("diff", "a")


def test_an_agent_that_not_started(project):
    project.plan(brief("a", agent={"command": ["./no-such-agent"]}))
    project.cli("run", code=3)
    assert project.fault("a") == ("agent_failed", "not_started")


def test_a_fault_that_comes_after_the_agent_has_gone_still_counts(project, lab):
    project.plan(brief("a", agent=shell("echo hello > a.txt; ask & sleep 1.5; echo Done.")))
    lab.on("a", Says("I will now", end="cut", after=2.5))
    project.cli("run", code=3)
    assert project.fault("a") == ("invalid_json", "truncated")


@pytest.mark.parametrize(("prints", "summary"), [("echo Wrote the greeting.", "Wrote the greeting."), (":", WORDS)])
def test_the_last_message_is_the_summary(project, prints, summary):
    project.plan(brief("a", agent=shell(f"ask; echo hello > a.txt; {prints}")))
    project.cli("run")
    assert haltline.inspect("a").summary == summary


def test_a_long_log_is_shortened(project):
    project.plan(brief("a", agent=shell("ask; echo hello > a.txt; seq 50000")))
    project.cli("run")
    summary = haltline.inspect("a").summary
    assert summary.endswith("50000") and len(summary) < 8100


def test_a_reply_object_is_read_from_the_last_message(project):
    project.write("answer.json", reply(result={"n": 1}))
    project.plan(question("a", agent=shell("ask; echo working >&2; cat answer.json")))
    project.cli("run")
    assert haltline.inspect("a").result == {"n": 1}


def test_a_last_message_that_is_no_reply_object_halts_with_its_sample(project):
    project.plan(question("a", agent=shell("ask; echo It is $((6*7)).")))
    project.cli("run", code=3)
    assert project.fault("a") == ("invalid_json", "prose")
    assert "It is 42." in project.cli("inspect", "a")


def test_a_wrong_api_and_a_missing_extra_are_named(monkeypatch):
    monkeypatch.setattr(adapters, "package_folder", lambda _: None)
    codex = Agent("codex", None)
    assert "openai-responses" in adapters.mistake(codex, "openai")[0]
    assert 'pip install ".[codex]"' in adapters.mistake(codex, "openai-responses")[1]
    assert adapters.mistake(Agent(None, ["mine"]), "openai") is None
