"""The part of the strict rules that only a coding agent's requests meet: betas, and Responses Lite.

Each function yields the words with which the service would refuse the request.
"""

import re

LITE = "x-openai-internal-codex-responses-lite"
INTERLEAVED, EFFORT = "interleaved-thinking-2025-05-14", "effort-2025-11-24"
# Anthropic's own service takes every beta. A gateway may have any of the clouds behind it.
BETAS = {"bedrock": {INTERLEAVED, EFFORT}, "vertex": {INTERLEAVED}, "gateway": {INTERLEAVED}}
BEFORE_4_6 = re.compile(r"claude-[a-z]+-4-5")
BEFORE_4_8 = re.compile(r"claude-[a-z]+-4-[5-7]")


def claude_service(seen):
    if seen.path.endswith("/invoke-with-response-stream"):
        return "bedrock"
    if seen.path.endswith(":streamRawPredict"):
        return "vertex"
    return "gateway" if seen.path.startswith("/as/gateway/") else "anthropic"


def claude_refusals(seen):
    body, service = seen.body, claude_service(seen)
    model = body.get("model") or seen.path
    betas = {*filter(None, seen.headers.get("anthropic-beta", "").split(",")), *body.get("anthropic_beta", [])}
    if service != "anthropic":
        for beta in betas - BETAS[service]:
            yield f"Unexpected value(s) `{beta}` for the `anthropic-beta` header"
        if "x-anthropic-billing-header" in str(body.get("system")):
            yield "x-anthropic-billing-header is a reserved keyword and may not be used in the system prompt"
    needs = [
        ("context_management", [body], "context-management-2025-06-27"),
        ("output_config", body["messages"], "per-turn-control-2026-07-01"),
    ]
    for field, places, beta in needs:
        if beta not in betas and any(field in place for place in places):
            yield f"{field}: Extra inputs are not permitted"
    if service != "anthropic" and any(
        tool.keys() & {"defer_loading", "input_examples"} for tool in body.get("tools", [])
    ):
        yield "tools.0.custom.defer_loading: Extra inputs are not permitted"
    has_system_message = any(message["role"] == "system" for message in body["messages"])
    if has_system_message and (service == "gateway" or BEFORE_4_8.search(model)):
        yield "role 'system' is not supported on this model"
    thinking = body.get("thinking", {})
    if thinking.get("type") == "adaptive" and BEFORE_4_6.search(model):
        yield "adaptive thinking is not supported on this model"
    if thinking.get("budget_tokens", 0) >= body["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`"
    if "clear_thinking" in str(body.get("context_management")) and thinking.get("type", "disabled") == "disabled":
        yield "`clear_thinking_20251015` strategy requires `thinking` to be enabled"


def responses_refusals(seen, service):
    body = seen.body
    offers = [item for item in body["input"] if isinstance(item, dict) and item.get("type") == "additional_tools"]
    tools = [*body.get("tools", []), *(tool for offer in offers for tool in offer["tools"])]
    if service != "openai" and any(tool.get("name") == "collaboration" for tool in tools):
        yield "Invalid Value: 'tools'. Namespace 'collaboration' is reserved"
    if LITE not in seen.headers:
        return
    if service != "openai" or not re.match(r"gpt-(5\.6|6)", body["model"]):
        yield f"{LITE} is not supported here"
    if body.get("parallel_tool_calls") is not False:
        yield f"{LITE} requires `parallel_tool_calls` to be false."
    if body.get("reasoning", {}).get("context") != "all_turns":
        yield f"{LITE} requires `reasoning.context` to be `all_turns`."
