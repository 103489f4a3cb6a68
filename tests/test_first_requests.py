"""Every example, and every plan in the manual, makes requests that a strict provider accepts."""

import json
import sys
from copy import deepcopy
from pathlib import Path

import pytest
import yaml
from lab import Says, Seen
from strict import SERVICES, Refusal, check, strictly
from test_manual import EXAMPLE_UNITS, MORE_PLAN, PAGES, blocks, copy_example

import haltline
from haltline.briefs.connections.providers import BUILT_IN, full_name

HERE = Path(__file__).parent
CAPTURED = [json.loads(line) for line in (HERE / "requests_of_1_0_0.jsonl").read_text().splitlines()]
# It halts the unit, so a plan sends its first requests and runs no verify.
PROSE = Says("Hello.")
# The newest model of each family, and an older one. Under `chat` is OpenAI's Chat Completions.
FAMILIES = {
    "anthropic": "claude-haiku-5-5 claude-sonnet-5-6 claude-opus-5-6 claude-fable-5-2 claude-haiku-4-5",
    "openai": "gpt-6.3-astra gpt-6-luna gpt-5-mini",
    "chat": "gpt-6-luna gpt-5.4-mini",
    "gemini": "gemini-3.5-flash gemini-2.5-flash",
    "openrouter": "anthropic/claude-haiku-5.5 openai/gpt-6-luna openai/gpt-5-mini",
}
TOOL_SERVER = """
import sys
from mcp.server import MCPServer

def find(name: str, limit: int | None = None) -> str:
    return ""

server = MCPServer("stand-in")
for name in sys.argv[1:]:
    server.tool(name)(find)
server.run()
"""


@pytest.mark.parametrize("sent", CAPTURED, ids=lambda sent: f"{sent['what']} to {sent['service']}")
def test_it_refuses_what_release_1_0_0_sent(sent):
    seen = Seen("", sent["api"], sent["body"], sent["headers"], "", 0, sent["path"])
    with pytest.raises(Refusal, match=sent["reason"]):
        check(seen, sent["service"])


def said(role="user", **part):
    return {"role": role, "content": [{"type": "text", "text": "Hello.", **part}]}


BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
THOUGHT = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "of another prompt"}]}


@pytest.mark.parametrize(
    ("model", "keys", "reason"),
    [
        ("claude-haiku-5-5", {"temperature": 0}, "temperature"),
        ("claude-haiku-5-5", {"thinking": {"type": "enabled", "budget_tokens": 2000}}, "enabled"),
        ("claude-opus-5-5", {"thinking": {"type": "disabled"}}, "disabled"),
        ("claude-opus-5-5", {"messages": [said(), THOUGHT, said()]}, "different conversation"),
        ("claude-opus-5-5", {"messages": [said(cache_control={})], "cache_control": {"ttl": "1h"}}, "come after"),
        ("claude-opus-5-5", {"messages": [said(cache_control={})] * 5}, "maximum of 4"),
        ("gpt-5.5", {"messages": [said(**BREAKPOINT)]}, "not supported on this model"),
        ("gpt-6-luna", {"messages": [said(), said("assistant", **BREAKPOINT), said()]}, "Unknown parameter"),
    ],
)
def test_it_refuses_what_the_newest_models_refuse(model, keys, reason):
    api = "anthropic" if "claude" in model else "openai"
    body = {"model": model, "max_tokens": 100, "messages": [said()], **keys}
    with pytest.raises(Refusal, match=reason):
        check(Seen("", api, body, {"anthropic-version": "2023-06-01"}, "", 0, "/"))


def models_in(value):
    if isinstance(value, list):
        return [model for each in value for model in models_in(each)]
    if not isinstance(value, dict):
        return []
    own = [value["model"]] if isinstance(value.get("model"), str) else []
    return own + models_in(list(value.values()))


def on_loopback(plan, lab):
    """The plan with each provider at the lab, with a dummy key, and with nothing else that reaches out."""
    plan = {key: value for key, value in plan.items() if key not in ("executor", "notify", "env_file")}
    declared = plan.get("providers", {})
    plan["providers"] = {}
    for name in [*declared, *(full_name(model).partition("/")[0] for model in models_in(plan))]:
        keys = dict(declared.get(name, {}))
        if name in BUILT_IN:
            keys = {"api": BUILT_IN[name].api, "dialect": BUILT_IN[name].dialect, **keys}
        for key in ("key_command", "aws_profile", "task_queue"):
            keys.pop(key, None)
        if "headers" in keys:
            keys["headers"] = dict.fromkeys(keys["headers"], "dummy")
        plan["providers"][name] = keys | {"base_url": lab.url(keys["api"], keys.get("dialect")), "key_env": "LAB_KEY"}
    return plan


def with_every_model(plan, *more):
    """Each brief may fall back on every model, so `doctor` sends its shape to each. Params are for one model only."""
    plan = deepcopy(plan)
    plan.pop("budget", None)  # some of them have no price
    plan["providers"] = plan.get("providers", {}) | {"chat": {"api": "openai", "dialect": "openai"}}
    models = [f"{provider}/{name}" for provider, names in FAMILIES.items() for name in names.split()]
    for keys in [*plan.get("roles", {}).values(), *plan["briefs"]]:
        keys.pop("params", None)
        keys.pop("batch", None)
    for brief in plan["briefs"]:
        if "task" in brief:
            brief["fallback"] = {"steps": [{"model": model} for model in [*models, *more]]}
    return plan


def assert_accepted(project, lab, plan, *, runs=True):
    """`doctor` sends the shapes of the briefs that a run would reach only later."""
    project.write("plan.yaml", yaml.safe_dump(on_loopback(plan, lab), sort_keys=False))
    lab.on("", strictly(PROSE))
    if runs:
        haltline.run()
        assert lab.seen(), "the run sent nothing"
    shapes = haltline.api.doctor(plan="plan.yaml", workspace=".", confirm=True, on_event=None).shapes
    assert [(seen.path, seen.refused) for seen in lab.seen() if seen.refused] == []
    # The lab answers Bedrock in a form that is not its own, so there only the request counts.
    on_bedrock = tuple(
        f"{name}/" for name, keys in plan.get("providers", {}).items() if keys.get("platform") == "bedrock"
    )
    assert shapes and [shape for shape in shapes if not shape.accepted and not shape.model.startswith(on_bedrock)] == []


# The examples

# A coding agent writes its own requests. test_manual.py runs those plans.
WITHOUT_AGENTS = [name for name in EXAMPLE_UNITS if not name.startswith("agent-")]


def example(project, name):
    copy_example(project, name)
    return yaml.safe_load(project.read("plan.yaml"))


@pytest.mark.parametrize("name", WITHOUT_AGENTS)
def test_an_example_is_accepted(project, lab, name):
    assert_accepted(project, lab, example(project, name))


@pytest.mark.parametrize("name", WITHOUT_AGENTS)
def test_an_example_is_accepted_by_every_other_service_and_model(project, lab, name):
    plan = example(project, name)
    plan["providers"] = {f"as-{service}": {"api": "openai", "dialect": service} for service in SERVICES}
    others = [f"{provider}/m" for provider in plan["providers"]]
    assert_accepted(project, lab, with_every_model(plan, *others), runs=False)


# The manual

PDF = Path(__file__).parent / "documents/samples/invoice.pdf"


def plans_of_the_manual():
    for page in PAGES:
        text, number = "", 0
        for language, block in blocks(page):
            if language == "yaml" and "agent:" not in block:
                text = text + block if block.startswith(MORE_PLAN) else block
                number += 1
                yield pytest.param(page, text, id=f"{page.stem}-{number}")


def greetings(providers):
    """Briefs for a block that shows only settings: one for each provider that it names."""
    for name, keys in (providers or {"anthropic": {}}).items():
        is_claude = keys.get("api", name) == "anthropic"
        model = f"{name}/claude-haiku-5-5" if is_claude else f"{name}/m"
        yield {"id": name, "role": "greeter", "model": model, "task": "Say hello.", "allowed_files": [f"{name}.txt"]}


def stand_in_server(name, briefs):
    wanted = [tool.split("/") for brief in briefs for tool in brief.get("tools", [])]
    tools = {tool.replace("*", "any") for server, tool in wanted if server == name}
    return {"command": [sys.executable, "-c", TOOL_SERVER, *tools]}


@pytest.mark.parametrize(("page", "text"), list(plans_of_the_manual()))
def test_a_plan_of_the_manual_is_accepted(project, lab, page, text):
    plan = yaml.safe_load(text)
    plan.setdefault("briefs", list(greetings(plan.get("providers"))))
    plan["mcp_servers"] = {name: stand_in_server(name, plan["briefs"]) for name in plan.get("mcp_servers", {})}
    if "inputs" in plan:  # what a person would give with --set
        plan["inputs"] = {name: default or "something" for name, default in plan["inputs"].items()}
    for brief in plan["briefs"]:
        globs = list(brief.get("context_files", []))
        if isinstance(brief.get("for_each"), dict):
            globs.append(brief["for_each"].get("files", ""))
        for glob in [path for path in globs if "*" in path]:
            content = PDF.read_bytes() if glob.endswith(".pdf") else "Some text.\n"
            project.write(glob.replace("**/", "").replace("*", "one"), content)
    for language, block in blocks(page):
        if language == "csv":
            project.write("tickets.csv", block)
    assert_accepted(project, lab, plan)
    assert_accepted(project, lab, with_every_model(plan), runs=False)
