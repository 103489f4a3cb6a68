"""What is left of an agent's request once it is held to the brief, and what it may cost."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import APIS

from haltline.planner.engine.sending.prices import Prices
from haltline.protocol.config import Price, Provider
from haltline.protocol.dialects.agents import AS_IT_IS, ELSEWHERE, fitting_for
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Contract, Prompt, Request
from haltline.subagents.coding.holding import held
from haltline.subagents.coding.refusals import Malformed
from haltline.subagents.senders.temporal import shared

TOOL = {"name": "sh", "type": "function"}
SEARCH = {"name": "web_search", "type": "web_search_20250305"}
PRICES = Prices(SimpleNamespace(providers={"lab": Provider("lab", "openai", prices={"m1": Price(1, 10)})}))


def hold(api, content="Hi", *, limit=4000, params=None, fitting=AS_IT_IS, headers=None, **keys):
    brief = Request("lab", api, "m1", Prompt("", [], "", "the task"), Contract(), limit, 20.0, params or {})
    asked = {"input" if api == "openai-responses" else "messages": [{"role": "user", "content": content}], **keys}
    return held(json.dumps(asked).encode(), headers or {}, {}, brief, fitting, has_final=False)


@pytest.mark.parametrize("api", APIS)
def test_ways_to_spend_more_are_left_out(api):
    dearer = {"model": "dear", "n": 5, "service_tier": "priority", "speed": "fast", "background": True, "models": ["x"]}
    dearer |= {"web_search_options": {}, "mcp_servers": [{}], "n_predict": -1, "max_tokens": -1, "not_yet_known": 1}
    dearer |= {"max_output_tokens": 10**6, "context_management": {"edits": [{"type": "compact_20260112"}]}}
    request = hold(api, tools=[TOOL, SEARCH, {"type": "code_interpreter"}], **dearer)
    assert request.max_tokens == 4000
    assert request.forwarded.body == hold(api).forwarded.body | {"model": "m1", "tools": [TOOL]}


def test_a_cache_mark_loses_its_dearer_life_and_arguments_stay_as_they_are():
    call = {"type": "tool_use", "input": {"type": "file", "cache_control": {"ttl": "1h"}}}
    marked = {"type": "text", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    body = hold("anthropic", [call, marked], system=[marked]).forwarded.body
    assert body["messages"][0]["content"][0] == call and json.dumps(body).count("ttl") == 1


def test_an_hour_that_the_brief_asks_for_is_given_to_every_mark():
    hour, marked = {"type": "ephemeral", "ttl": "1h"}, {"cache_control": {"type": "ephemeral"}}
    keys = {"system": [marked], "tools": [TOOL | marked], "params": {"cache_control": hour}}
    body = hold("anthropic", [marked], **keys).forwarded.body
    places = [body, body["system"][0], body["tools"][0], body["messages"][0]["content"][0]]
    assert [place["cache_control"] for place in places] == [hour] * 4


def lite(*tools, **keys):
    offer = {"type": "additional_tools", "role": "developer", "tools": list(tools)}
    fields = {"tool_choice": "auto", "parallel_tool_calls": False, "reasoning": {"context": "all_turns"}}
    return {"input": [offer, {"role": "user", "content": "Hi"}], **fields, **keys}


def namespace(*tools):
    return {"type": "namespace", "name": "functions", "tools": list(tools)}


@pytest.mark.parametrize(
    "asked",
    [
        lite(namespace({"type": "custom", "name": "exec"})),
        lite(),
        lite(tools=[]),
        lite(TOOL | {"defer_loading": True}, {"type": "tool_search", "execution": "client"}),
        lite(TOOL, prompt_cache_options={"mode": "explicit"}),
    ],
)
def test_a_request_with_nothing_to_take_out_passes_unchanged(asked):
    assert hold("openai-responses", **asked).forwarded.body == asked | {"model": "m1"}


def test_the_providers_tools_are_taken_out_wherever_they_stand():
    asked = lite({"type": "web_search"}, namespace(TOOL, {"type": "image_generation"}), tools=[{"type": "mcp"}])
    assert hold("openai-responses", **asked).forwarded.body == lite(namespace(TOOL), tools=[], model="m1")


def test_a_request_with_tools_in_its_conversation_may_not_be_cut():
    assert not hold("openai-responses", **lite(namespace(TOOL), max_output_tokens=20)).forwarded.may_be_cut
    assert hold("openai-responses", **lite(max_output_tokens=20)).forwarded.may_be_cut


def test_what_refers_to_a_providers_tool_goes_with_it():
    theirs = [{"type": "tool_search_tool_regex_20251119"}, {"type": "code_execution_20260120"}]
    own = TOOL | {"defer_loading": True, "allowed_callers": ["code_execution_20260120"]}
    assert hold("anthropic", tools=[own, *theirs]).forwarded.body["tools"] == [TOOL]
    both = [TOOL, {"type": "web_search"}]
    body = hold("openai-responses", tools=both, tool_choice={"type": "allowed_tools", "tools": both}).forwarded.body
    assert body["tools"] == body["tool_choice"]["tools"] == [TOOL]


@pytest.mark.parametrize(
    ("agent", "keys", "takes_newest"),
    [
        ("claude", {"dialect": "anthropic"}, True),
        ("claude", {"base_url": "https://api.anthropic.com"}, True),
        ("claude", {"base_url": "https://api.anthropic.com.example.com"}, False),
        ("claude", {"base_url": "https://shop.services.ai.azure.com/anthropic"}, False),
        ("claude", {"base_url_env": "GATEWAY"}, False),
        ("claude", {"dialect": "anthropic", "platform": "vertex"}, False),
        ("codex", {"dialect": "openai"}, True),
        ("codex", {"base_url": "https://api.openai.com/v1"}, True),
        ("codex", {"dialect": "azure"}, False),
        ("codex", {"dialect": "openrouter"}, False),
        (None, {"dialect": "azure"}, True),
    ],
)
def test_only_the_makers_own_service_takes_the_newest(agent, keys, takes_newest):
    api = "anthropic" if agent == "claude" else "openai-responses"
    assert fitting_for(agent, Provider("lab", api, **keys)).takes_newest == takes_newest


def test_elsewhere_a_system_message_joins_the_users_and_only_known_betas_pass():
    mark = {"cache_control": {"type": "ephemeral"}}
    messages = [{"role": "user", "content": "Hi"}, {"role": "system", "content": [{"text": "Note", **mark}]}]
    headers = {"anthropic-beta": "claude-code-20250219, interleaved-thinking-2025-05-14,unheard-of"}
    fitted = hold("anthropic", messages=messages, headers=headers, fitting=ELSEWHERE["claude"]).forwarded
    reminder = {"text": "<system-reminder>\nNote\n</system-reminder>", **mark}
    assert fitted.body["messages"] == [{"role": "user", "content": [{"type": "text", "text": "Hi"}, reminder]}]
    assert fitted.headers == {"anthropic-beta": "interleaved-thinking-2025-05-14"}
    unfitted = hold("anthropic", messages=messages, headers=headers).forwarded
    assert (unfitted.body["messages"], unfitted.headers) == (messages, headers)


def test_a_null_in_params_removes_the_field_and_what_depends_on_it():
    asked = {"thinking": {"type": "adaptive", "display": "omitted"}, "metadata": {"user_id": "u"}}
    asked["context_management"] = {"edits": [{"type": "clear_thinking_20251015"}]}
    bare = hold("anthropic").forwarded.body
    assert hold("anthropic", params={"thinking": None, "metadata": None, "seed": None}, **asked).forwarded.body == bare
    params = {"thinking": {"display": None}, "context_management": None, "metadata": None}
    assert hold("anthropic", params=params, **asked).forwarded.body == bare | {"thinking": {"type": "adaptive"}}


def test_the_params_of_the_brief_win():
    params = {"reasoning": {"effort": "low"}, "service_tier": "flex"}
    asked = {"effort": "high", "summary": "auto", "mode": "pro"}
    body = hold("openai-responses", params=params, reasoning=asked).forwarded.body
    assert (body["reasoning"], body["service_tier"]) == ({"effort": "low", "summary": "auto"}, "flex")
    thinking = {"type": "enabled", "budget_tokens": 2000}
    body = hold("anthropic", params={"thinking": {"type": "disabled"}}, thinking=thinking).forwarded.body
    assert body["thinking"] == {"type": "disabled"}


@pytest.mark.parametrize(("limit", "budget"), [(32_000, 31_999), (4000, 2000), (1025, 1024), (900, None)])
def test_a_thinking_budget_stays_below_the_limit(limit, budget):
    thinking, clearing = {"type": "enabled", "budget_tokens": 31_999}, {"edits": [{"type": "clear_thinking_20251015"}]}
    body = hold("anthropic", limit=limit, thinking=thinking, context_management=clearing).forwarded.body
    assert (body.get("thinking", {}).get("budget_tokens"), "context_management" in body) == (budget, bool(budget))


@pytest.mark.parametrize(
    "keys",
    [
        {"previous_response_id": "resp_1"},
        {"conversation": "conv_1"},
        {"tools": [SEARCH]},
        lite(namespace({"type": "web_search"})),
        lite(TOOL, {"type": "web_search"}, tool_choice={"type": "web_search"}),
        lite(TOOL, {"type": "web_search"}, tool_choice={"type": "allowed_tools", "tools": [{"type": "web_search"}]}),
        {"tools": [TOOL, SEARCH], "tool_choice": {"type": "tool", "name": "web_search"}},
        {"content": [{"type": "input_file", "file_id": "f"}]},
        {"content": [{"type": "input_image", "file_id": "f"}]},
        {"content": [{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]},
        {"content": [{"type": "tool_result", "content": [{"type": "document", "source": {"type": "base64"}}]}]},
    ],
)
def test_what_has_no_bound_is_refused(keys):
    with pytest.raises(Faulted, match="cannot be known beforehand"):
        hold("openai-responses", **keys)


def test_the_worst_case_counts_text_by_its_bytes_and_an_image_whatever_its_size():
    def worst(content):
        return PRICES.worst_case(hold("openai", content, max_tokens=500))

    def image(size):
        return [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * size}}]

    empty = worst("")
    assert worst("é" * 1000).tokens == empty.tokens + 2000
    assert empty.usd == pytest.approx((empty.tokens - 500 + 500 * 10) / 1e6)
    assert 48_169 < worst(image(10)).tokens == worst(image(10**6)).tokens < 60_000


def test_a_forwarded_request_travels_whole():
    request = hold("openai", tools=[TOOL])
    assert shared.unpack(shared.pack(request), Request) == request


WORDS = st.sampled_from(
    [
        "type",
        "content",
        "source",
        "tools",
        "tool_choice",
        "thinking",
        "budget_tokens",
        "context_management",
        "edits",
        "cache_control",
        "image",
        "image_url",
        "document",
        "name",
        "reasoning",
        "system",
        "max_tokens",
        "input",
        "messages",
        "output",
    ]
)
VALUES = st.recursive(
    WORDS | st.none() | st.integers(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(st.sampled_from(APIS), st.dictionaries(WORDS, VALUES, max_size=3))
def test_any_body_is_held_or_refused(api, keys):
    try:
        request = hold(api, **keys)
    except (Malformed, Faulted):
        return
    assert 0 < request.max_tokens <= 4000 and PRICES.worst_case(request).tokens > request.max_tokens


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(["thinking", "context_management", "cache_control", "tool_choice"]), VALUES))
def test_any_params_are_laid_over_a_request(params):
    asked = {"thinking": {"type": "enabled", "budget_tokens": 9000}, "tools": [TOOL | {"cache_control": {}}]}
    asked["context_management"] = {"edits": [{"type": "clear_thinking_20251015"}]}
    body = hold("anthropic", params=params, **asked).forwarded.body
    assert not [key for key, value in params.items() if value is None and key in body]
