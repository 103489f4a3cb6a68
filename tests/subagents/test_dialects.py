"""What each service is sent, and how its own ways of answering are read."""

import asyncio
import json
import re
from dataclasses import replace

import pytest
from client import connect
from lab import APIS, Raw, Says, reply, sse
from msgspec import structs
from project import KEY

from haltline.protocol.dialects.table import DIALECTS, Dialect, dialect_for, refusals
from haltline.protocol.messages import Call, Contract, Prompt, Request, Round, Tool, ToolResult, Turn
from haltline.protocol.secrets import Secrets
from haltline.subagents.senders import exchange

GOOD = Says(reply())
BUDGET = {"type": "enabled", "budget_tokens": 2000}
TOOLS = [Tool("look", "look", "", {"type": "object", "properties": {}})]


def ask(lab, step=GOOD, api="openai", host=None, **keys):
    """One exchange. With `host`, the client takes the lab for that host, and still speaks only to the lab."""
    request = structs.replace(Request("lab", api, "m", Prompt("s", [], "", "u"), Contract(), 1000, 30), **keys)

    async def send():
        client = connect(api, lab.url(api), KEY)
        try:
            named = replace(client, host=host or client.host)
            return await exchange.exchange(request, named, Secrets({"LAB_KEY": KEY}), lambda _: None)
        finally:
            await client.close()

    lab.on("", step)
    return asyncio.run(send())


def sent(lab, **keys):
    assert ask(lab, **keys).fault is None
    return lab.seen()[-1].body


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def named(answer):
    return answer.fault.kind, answer.fault.cause


@pytest.mark.parametrize("name", DIALECTS)
def test_each_difference_has_a_source(name):
    row, plain = DIALECTS[name], Dialect(name, None)
    differs = {field for field in row.__struct_fields__ if getattr(row, field) != getattr(plain, field)}
    differs -= {"schemas", "base_url", "api", "key_env", "hosts", "server", "sources"}
    if row.schemas is None:
        differs.add("schemas")
    assert differs == row.sources.keys()


@pytest.mark.parametrize(
    ("dialect", "model", "params", "has_tools", "refused"),
    [
        ("anthropic", "claude-haiku-4-5", {"temperature": 0}, False, []),
        ("anthropic", "claude-opus-4-5-20251101", {"temperature": 0}, False, []),
        ("anthropic", "eu.anthropic.claude-opus-4-7", {"temperature": 0, "top_k": 5}, False, ["temperature", "top_k"]),
        ("anthropic", "claude-sonnet-5-5", {"temperature": 1.0}, False, []),
        ("anthropic", "claude-haiku-5-5", {"top_p": 0.5, "thinking": {"type": "disabled"}}, False, ["top_p"]),
        ("anthropic", "claude-haiku-5-5", {"thinking": BUDGET}, False, ["thinking.budget_tokens"]),
        ("anthropic", "claude-haiku-4-5", {"thinking": BUDGET}, False, []),
        ("anthropic", "claude-sonnet-5-6", {"thinking": {"type": "disabled"}}, False, ["thinking.type"]),
        ("anthropic", "claude-sonnet-5", {"thinking": {"type": "disabled"}}, False, []),
        ("anthropic", "claude-opus-5-6", {"thinking": True}, False, []),
        ("openai", "gpt-5-mini", {"temperature": 0}, False, ["temperature"]),
        ("openai", "gpt-5.4-mini", {"temperature": 0, "reasoning_effort": "low"}, False, []),
        ("openai", "gpt-5.4-mini", {"reasoning_effort": "low"}, True, ["reasoning_effort"]),
        ("openai", "gpt-5.4-mini", {"reasoning_effort": "none"}, True, []),
        ("groq", "any", {"logit_bias": {"1": 2}, "logprobs": False, "seed": 1}, False, ["logit_bias"]),
        ("mistral", "any", {"seed": 0}, False, ["seed"]),
    ],
)
def test_only_what_is_known_to_be_refused_is_named(dialect, model, params, has_tools, refused):
    found = refusals(DIALECTS[dialect], params, has_tools=has_tools, model=model)
    assert [name for name, _ in found] == refused


@pytest.mark.parametrize(
    ("dialect", "host", "limit"),
    [
        (None, None, "max_tokens"),
        (None, "api.openai.com", "max_completion_tokens"),
        (None, "shop.openai.azure.com", "max_completion_tokens"),
        ("azure", None, "max_completion_tokens"),
        ("vllm", "shop.westeurope.cloudapp.azure.com", "max_tokens"),
    ],
)
def test_the_limit_goes_by_the_name_that_the_service_takes(lab, dialect, host, limit):
    body = sent(lab, dialect=dialect, host=host)
    assert {key: value for key, value in body.items() if key.startswith("max_")} == {limit: 1000}


def test_only_mistral_is_not_sent_stream_options(lab):
    assert [name for name in DIALECTS if "stream_options" not in sent(lab, dialect=name)] == ["mistral"]


def test_sampling_goes_under_the_version_that_takes_it(lab):
    versions = []
    for params in ({"temperature": 0}, {"top_k": 3}, {}):
        assert params.items() <= sent(lab, api="anthropic", params=params).items()
        versions.append(lab.seen()[-1].headers["anthropic-version"])
    assert versions[:2] == ["2023-06-01"] * 2 and versions[2] > "2026"


def test_json_mode_is_asked_for_only_where_nothing_else_would_do(lab):
    assert sent(lab, dialect="deepseek")["response_format"] == {"type": "json_object"}
    assert "response_format" not in sent(lab, dialect="deepseek", tools=TOOLS)
    assert "response_format" not in sent(lab, dialect="deepseek", contract=Contract(unwrap=("think",)))
    assert "response_format" not in sent(lab, dialect="groq")
    assert sent(lab, dialect="deepseek", constraint={"type": "object"})["response_format"]["type"] == "json_schema"


def round_of(call_id, origin="openai other/m"):
    return Round(Turn("", [Call(call_id, "look", {})], origin, None), {0: ToolResult(True, "seen")})


def marked_texts(body):
    parts = [
        part for message in body["messages"] if isinstance(message["content"], list) for part in message["content"]
    ]
    return [part["text"] for part in parts if "cache_control" in part]


def test_claude_through_openrouter_is_told_what_to_cache(lab):
    claude = {"dialect": "openrouter", "model": "anthropic/claude-haiku-4.5", "cache_key": "k"}
    shared, examples = Prompt("s", [("q", "a")], "shared", "own"), Prompt("s", [("q", "a")], "", "own")
    body = sent(lab, **claude, prompt=shared, tools=TOOLS, rounds=[round_of("c1")])
    assert marked_texts(body) == ["s", "shared", "seen"]
    assert [part["text"] for part in body["messages"][3]["content"]] == ["shared", "own"]
    assert marked_texts(sent(lab, **claude, prompt=examples)) == ["s", "a"]
    assert marked_texts(sent(lab, **claude, params={"cache_control": None})) == []
    assert marked_texts(sent(lab, dialect="openrouter", model="qwen/qwen3", prompt=shared)) == []


def test_a_model_gets_its_own_ids_back(lab):
    ids = ["functions.look:0", "functions.look:0", ""]
    calls = [{"index": index, "id": id_, "function": {"name": "look"}} for index, id_ in enumerate(ids)]
    turn = ask(lab, Raw(200, sse(chunk("tool_calls", tool_calls=calls))), tools=TOOLS).turn
    results = dict.fromkeys(range(3), ToolResult(True, "seen"))
    *_, asked, first, second, third = sent(lab, tools=TOOLS, rounds=[Round(turn, results)])["messages"]
    answered = [each["tool_call_id"] for each in (first, second, third)]
    assert [call["id"] for call in asked["tool_calls"]] == answered
    assert answered[0] == "functions.look:0" and len(set(answered)) == 3 and all(answered)


@pytest.mark.parametrize(("api", "dialect"), [*((api, None) for api in APIS), ("openai", "mistral")])
def test_another_models_ids_are_fitted_and_still_pair(lab, api, dialect):
    body = sent(lab, api=api, dialect=dialect, tools=TOOLS, rounds=[round_of("functions.look:0"), round_of("call_1")])
    ids = re.findall(r'"(?:id|tool_use_id|tool_call_id|call_id)": "(.*?)"', json.dumps(body))
    assert ids[0] == ids[1] != ids[2] == ids[3]
    assert all(re.fullmatch(dialect_for(dialect, api).call_ids, each) for each in ids)
    assert (ids[2] == "call_1") == (dialect is None)


@pytest.mark.parametrize(
    ("keys", "output", "thinking"),
    [({"dialect": "gemini"}, 74, 62), ({"host": "generativelanguage.googleapis.com"}, 74, 62), ({}, 12, None)],
)
def test_thinking_that_shows_only_in_the_total_is_output(lab, keys, output, thinking):
    usage = {"usage": {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}}
    counted = ask(lab, Raw(200, sse(chunk("stop", content=reply()), usage)), **keys).usage
    assert (counted.input_tokens, counted.output_tokens, counted.reasoning_tokens) == (35, output, thinking)


@pytest.mark.parametrize(
    ("finish", "fault"),
    [
        ("function_call_filter: MALFORMED_FUNCTION_CALL", ("invalid_json", "provider_reported")),
        ("UNEXPECTED_TOOL_CALL", ("invalid_json", "provider_reported")),
        ("content_filter: RECITATION", ("refused", "content_filter")),
        ("SAFETY", ("refused", "content_filter")),
        ("MAX_TOKENS", ("invalid_json", "truncated")),
        ("OTHER", ("gateway_error", "finish_reason")),
        ("stop: OTHER", ("gateway_error", "finish_reason")),
    ],
)
def test_geminis_endings(lab, finish, fault):
    answer = ask(lab, Says(reply(), end=finish))
    assert (named(answer), answer.finish_reason) == (fault, finish)


def test_a_blocked_prompt_may_come_with_no_message(lab):
    blocked, empty = ({"choices": [{"finish_reason": word}]} for word in ("content_filter: PROHIBITED_CONTENT", "stop"))
    assert named(ask(lab, Raw(200, blocked))) == ("refused", "content_filter")
    assert named(ask(lab, Raw(200, empty))) == ("gateway_error", "not_a_reply")


def test_azures_filter_may_object_after_the_reply_has_ended(lab):
    def verdict(finish, filtered):
        results = {"hate": {"filtered": False}, "protected_material_text": {"filtered": filtered}}
        return {"choices": [{"index": 0, "finish_reason": finish, "content_filter_results": results}]}

    events = [{"prompt_filter_results": []}, verdict(None, False), chunk("stop", content=reply())]
    assert ask(lab, Raw(200, sse(*events, verdict(None, False)))).reply == reply()
    refused = ask(lab, Raw(200, sse(*events, verdict("content_filter", True))))
    assert named(refused) == ("refused", "content_filter")
    assert refused.fault.message.endswith('"content_filter": protected_material_text')


def test_claudes_grounds_for_a_refusal_are_kept(lab):
    stop = {"stop_reason": "refusal", "stop_details": {"category": "cyber", "explanation": "It asks for an exploit."}}
    for body in (sse({"type": "message_delta", "delta": stop}), {**stop, "content": []}):
        answer = ask(lab, Raw(200, body), "anthropic")
        assert named(answer) == ("refused", "refusal")
        assert answer.fault.message.endswith("cyber: It asks for an exploit.")


def routed(raw):
    return {"error": {"message": "Provider returned error", "metadata": {"raw": raw}}}


COMPLAINT = {"loc": ["body", "seed"], "msg": "Extra inputs are not permitted", "input": "the prompt"}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (routed("no images"), "Provider returned error: no images"),
        (routed('{"error": {"message": "no images"}}'), "Provider returned error: no images"),
        (routed({"error": {"message": "no images"}}), "Provider returned error: no images"),
        (routed(None), "Provider returned error"),
        ({"object": "error", "message": {"detail": [COMPLAINT]}}, "seed: Extra inputs are not permitted"),
        ({"detail": [COMPLAINT]}, "seed: Extra inputs are not permitted"),
        ({"Message": "no such model"}, "no such model"),
    ],
)
def test_the_reason_for_an_error_is_kept(lab, body, reason):
    assert ask(lab, Raw(400, body)).fault.message == f"HTTP 400: {reason}"


def test_an_upstream_reason_is_redacted(lab):
    assert KEY not in repr(ask(lab, Raw(400, routed(f"bad key {KEY}"))))


def googles(code, *details):
    return {"error": {"code": code, "message": "No.", "details": list(details)}}


def test_googles_errors(lab):
    def quota(name):
        return {"violations": [{"quotaId": f"GenerateRequests{name}PerProjectPerModel"}]}

    limited = googles(429, quota("PerMinute"), {"retryDelay": "58.5s"})
    for step in (Raw(429, [limited]), Raw(200, sse(limited))):
        answer = ask(lab, step)
        assert (named(answer), answer.retry_after) == (("transport_error", "rate_limit"), 58.5)
    assert ask(lab, Raw(429, limited, {"retry-after": "2"})).retry_after == 2
    assert named(ask(lab, Raw(429, [googles(429, quota("PerDay"))]))) == ("provider_error", "quota")
    assert named(ask(lab, Raw(400, [googles(400, {"reason": "API_KEY_INVALID"})]))) == ("provider_error", "key")


def test_bedrock_names_its_error_in_a_header(lab):
    step = Raw(403, {"message": "No access."}, {"x-amzn-ErrorType": "AccessDeniedException:more"})
    assert ask(lab, step, "anthropic").fault.message == "HTTP 403 (AccessDeniedException): No access."


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("throttlingException", ("transport_error", "rate_limit")),
        ("serviceUnavailableException", ("transport_error", "overloaded")),
        ("validationException", ("provider_error", "bad_request")),
        ("modelStreamErrorException", ("gateway_error", "error_object")),
        ("internalServerException", ("gateway_error", "error_object")),
    ],
)
def test_bedrocks_exceptions_inside_a_stream(lab, name, fault):
    step = Raw(200, sse({"type": "error", "error": {"type": name, "message": "No."}}))
    assert named(ask(lab, step, "anthropic")) == fault
