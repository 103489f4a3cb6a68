"""Both real agents against the strict provider, with the newest model of each family and an older one."""

import json
from dataclasses import replace

import lab as scripted
import pytest
from frames import binary, chunk
from lab import Raw
from project import further
from strict import strictly
from strict_agents import LITE
from test_real_agents import DONE, Rig, Says

import haltline
from haltline.subagents.coding import adapters, codex

SERVICES = {
    "anthropic": {"dialect": "anthropic"},
    "gateway": {},
    "bedrock": {"platform": "bedrock", "region": "eu-west-1"},
    "vertex": {"platform": "vertex", "region": "global", "project": "shop"},
    "openai": {"dialect": "openai"},
    "azure": {"dialect": "azure"},
}


def plan(project, agent, service, model, **keys):
    rig = Rig(project, agent)
    provider = project.provider(base_url=project.lab.url(project.api, service), **SERVICES[service])
    rig.plan(model=f"lab/{model}", head={"providers": {"lab": provider}}, **keys)
    return rig


def script(lab, tag, *steps):
    lab.on(tag, *[strictly(on_its_platform(step)) for step in steps])


def on_its_platform(says):
    """A cloud's request names no model in its body, and Bedrock answers in frames."""

    def answer(seen):
        if "model" in seen.body:
            return says
        named = replace(seen, body=seen.body | {"model": "claude"})
        stream = scripted.in_full(named, scripted.STREAMS["anthropic"](named, says))
        if seen.path.endswith(":streamRawPredict"):
            return Raw(200, stream, {"content-type": "text/event-stream"})
        return binary(*[chunk(line[6:]) for line in stream.splitlines() if line.startswith("data: ")])

    return answer


def run(project, lab):
    haltline.run()
    assert [seen.refused for seen in lab.seen() if seen.refused] == []
    assert project.read("a.txt") == "hello\n"


@pytest.mark.parametrize(
    ("service", "model", "subagents"),
    [
        ("anthropic", "claude-opus-5-5", "haiku"),
        ("anthropic", "claude-haiku-4-5", "sonnet"),
        ("gateway", "claude-fable-5-1", "haiku"),
        ("bedrock", "eu.anthropic.claude-sonnet-5-5", "haiku"),
        *further(
            ("anthropic", "claude-haiku-5-5", "fable"),
            ("bedrock", "eu.anthropic.claude-haiku-4-5-20251001-v1:0", "opus"),
            ("vertex", "claude-sonnet-4-6", "fable"),
        ),
    ],
)
def test_claude_and_its_subagent_are_accepted(project, lab, service, model, subagents):
    rig = plan(project, "claude", service, model)
    task = {"description": "Help", "prompt": "Help with <<helper>>.", "run_in_background": False, "model": subagents}
    script(lab, "a", Says(calls=[("Agent", task)]), DONE)
    script(lab, "helper", rig.runs("echo hello > a.txt"), DONE)
    run(project, lab)
    assert len({seen.body["thinking"]["type"] for seen in lab.seen()}) == 1
    assert ("context_management" in lab.seen()[0].body) == (service == "anthropic")


def test_claude_is_accepted_with_an_hours_cache_and_without_thinking(project, lab):
    params = {"cache_control": {"type": "ephemeral", "ttl": "1h"}, "thinking": None}
    rig = plan(project, "claude", "anthropic", "claude-sonnet-4-6", params=params)
    script(lab, "a", rig.runs("echo hello > a.txt"), DONE)
    run(project, lab)
    last = lab.seen()[-1]
    assert last.text.count('"cache_control":') == last.text.count('"ttl":"1h"') > 1
    assert "thinking" not in last.body


def executes(code):
    return Says(items=[{"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": code}])


def calls(name, arguments, **keys):
    return Says(items=[{"type": "function_call", "call_id": name, "name": name, "arguments": arguments, **keys}])


WRITES = executes('notify("begun"); text(await tools.exec_command({cmd: "echo hello > a.txt; echo written"}))')


@pytest.mark.parametrize("model", ["gpt-6.1-sol", *further("gpt-6-astra", "gpt-5.6-luna")])
def test_codex_is_accepted_in_responses_lite_and_its_calls_are_on_record(project, lab, model):
    plan(project, "codex", "openai", model)
    script(lab, "a", WRITES, DONE)
    run(project, lab)
    assert all(LITE in seen.headers and "tools" not in seen.body for seen in lab.seen())
    (call,) = project.last("a").tool_calls
    assert (call.tool, call.arguments) == ("exec", WRITES.items[0]["input"])
    assert "begun" in call.output and "written" in call.output


def test_a_broken_call_in_responses_lite_halts_and_the_work_so_far_is_kept(project, lab):
    plan(project, "codex", "openai", "gpt-6-luna")
    script(lab, "a", WRITES, calls("wait", '{"cell', namespace="functions"), DONE)
    project.cli("run", code=3)
    assert (project.fault("a")[0], len(lab.seen())) == ("invalid_json", 2)
    assert "+hello" in project.cli("diff", "a")


def test_a_fault_of_a_subagent_in_responses_lite_stops_them_both(project, lab):
    plan(project, "codex", "openai", "gpt-6.1-terra")
    task = json.dumps({"task_name": "helper", "message": "Help with <<helper>>.", "fork_turns": "none"})
    script(
        lab,
        "a",
        calls("spawn_agent", task, namespace="collaboration"),
        calls("wait_agent", "{}", namespace="collaboration"),
    )
    script(lab, "helper", WRITES, Says("I will now", end="cut"))
    project.cli("run", code=3)
    assert (project.fault("a"), len(lab.seen("helper"))) == (("invalid_json", "truncated"), 2)
    assert "+hello" in project.cli("diff", "a")


@pytest.mark.parametrize(
    ("service", "model", "params"),
    [
        ("azure", "gpt-6.1-sol", {}),
        ("azure", "gpt-5.6-terra-eu", {}),
        ("openai", "gpt-5.5", {}),
        ("openai", "gpt-6.1-sol", {"parallel_tool_calls": None}),
    ],
)
def test_codex_is_accepted_without_responses_lite(project, lab, service, model, params):
    rig = plan(project, "codex", service, model, params=params)
    script(lab, "a", rig.runs("echo hello > a.txt"), DONE)
    run(project, lab)
    assert not any(LITE in seen.headers or "additional_tools" in seen.text for seen in lab.seen())


def test_codex_writes_no_request_for_another_model(project, lab):
    rig = plan(project, "codex", "openai", "gpt-5.5")
    task = json.dumps({"message": "Help with <<helper>>.", "model": "gpt-6-luna"})
    script(lab, "a", calls("spawn_agent", task, namespace="multi_agent_v1"), rig.runs("echo hello > a.txt"), DONE)
    script(lab, "helper", DONE)
    run(project, lab)
    assert "Unknown model" in project.last("a").tool_calls[0].output


@pytest.mark.parametrize(
    ("agent", "service", "maker", "model", "words"),
    [
        ("claude", "gateway", "anthropic", "claude-opus-5-5", "anthropic-beta"),
        ("codex", "azure", "openai", "gpt-6-sol", "collaboration"),
    ],
)
def test_the_newest_form_would_be_refused_elsewhere(project, lab, monkeypatch, agent, service, maker, model, words):
    monkeypatch.setitem(SERVICES, service, SERVICES[maker])
    plan(project, agent, service, model)
    script(lab, "a", DONE)
    project.cli("run", code=3)
    (seen,) = lab.seen()
    assert words in seen.refused


def test_the_form_is_switched_by_keys_that_codex_still_has(project):
    Rig(project, "codex")
    newest = codex._bundled_models(adapters.program("codex"))[0]
    assert codex._NEWEST_OFF.keys() <= newest.keys()
