"""What hosted services are known to refuse, for a loopback provider that refuses it too.

The rules come from the services' documents, their SDKs' types and their users' reports, and none from haltline's own
tables, so that a mistake there shows here. None was tried against a live service.
"""

import base64
import hashlib
import json
import re
from itertools import pairwise

from lab import STREAMS, Raw, Says
from strict_agents import claude_refusals, responses_refusals

SAMPLING = ("temperature", "top_p", "top_k")
RETIRED = re.compile(r"claude-(2|3|instant)|claude-(sonnet|opus)-4(-[01]|-\d{8}|$)|claude-sonnet-4-5")
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
NEWER_CLAUDE = re.compile(r"claude-(opus-4-[78]|(haiku|sonnet|opus|fable|mythos)-5)")
BINDS_THINKING = re.compile(r"claude-((haiku|sonnet|opus)-5[-.][5-9]|fable-5[-.][1-9])")
ALWAYS_THINKS = re.compile(r"claude-(fable|mythos|(sonnet|opus)-5-[56])")
TAKES_BREAKPOINTS = re.compile(r"gpt-(5\.6|6)")
COMBINERS = ("anyOf", "oneOf", "allOf")

# The fields of each API, as its SDK's types list them.
FIELDS = {
    "anthropic": """model messages max_tokens system stream tools tool_choice thinking output_config metadata
        stop_sequences service_tier cache_control container inference_geo speed temperature top_p top_k
        anthropic_version anthropic_beta context_management""",
    "openai": """model messages max_tokens max_completion_tokens stream stream_options response_format tools
        tool_choice parallel_tool_calls temperature top_p seed stop n frequency_penalty presence_penalty logit_bias
        logprobs top_logprobs reasoning_effort verbosity metadata store service_tier user prediction
        prompt_cache_key prompt_cache_options safety_identifier""",
    "openai-responses": """model input instructions max_output_tokens stream stream_options text tools tool_choice
        parallel_tool_calls max_tool_calls temperature top_p top_logprobs reasoning include store metadata
        service_tier truncation user prompt_cache_key prompt_cache_options safety_identifier""",
}


class Refusal(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def strictly(step, service=None):
    """A step of a lab's script that is taken only if the service would take the request."""

    def answer(seen):
        try:
            check(seen, service)
        except Refusal as refusal:
            seen.refused = str(refusal)
            return Raw(refusal.status, {"error": {"type": "invalid_request_error", "message": seen.refused}})
        taken = step(seen) if callable(step) else step
        if isinstance(taken, Says) and taken.thinking and "messages" in seen.body:
            stream = STREAMS[seen.api](seen, taken).replace("signed-1", signature(seen.body, seen.body["messages"]))
            return Raw(200, stream, {"content-type": "text/event-stream"})
        return taken

    return answer


def check(seen, service=None):
    """The service is the one given, or the one that the address names after /as/, or else the maker of the API."""
    if seen.api == "anthropic":
        check_claude(seen)
        return
    named = re.match(r"/as/([\w.]+)/", seen.path)
    service = service or (named[1] if named else "openai")
    SERVICES[service](seen.body, seen.api)
    check_parts(seen.body, seen.api, service)
    if seen.api == "openai-responses":
        for message in responses_refusals(seen, service):
            raise Refusal(message)


def refuse_if(condition, message, status=400):
    if condition:
        raise Refusal(message, status)


def nodes(schema, depth=1):
    """Each schema in a schema, with the number of objects that it lies in."""
    if not isinstance(schema, dict):
        return
    yield schema, depth
    for each in schema.get("properties", {}).values():
        yield from nodes(each, depth + 1)
    others = [schema.get("items"), *schema.get("$defs", {}).values(), *schema.get("definitions", {}).values()]
    for each in others + [branch for key in COMBINERS for branch in schema.get(key, [])]:
        yield from nodes(each, depth)


def is_object(schema):
    return "object" in schema.get("type", ()) or "properties" in schema


def has_cycle(schema):
    def reaches_itself(node, followed):
        for each, _ in nodes({key: value for key, value in node.items() if key not in ("$defs", "definitions")}):
            if ref := each.get("$ref"):
                target = schema
                for step in ref.split("/")[1:]:
                    target = target[step]
                if ref in followed or reaches_itself(target, {*followed, ref}):
                    return True
        return False

    return reaches_itself(schema, {"#"})


def objects_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from objects_in(inner)


# Cache marks, and thinking that is sent back


def check_cache_marks(body):
    """Claude's. One at the top of the request stands for a mark on its last block."""
    in_order = [body.get("tools"), body.get("system"), body["messages"]]
    marks = [each["cache_control"] for each in [*objects_in(in_order), body] if "cache_control" in each]
    refuse_if(len(marks) > 4, "A maximum of 4 blocks with cache_control may be provided.")
    lives = [mark.get("ttl", "5m") for mark in marks]
    refuse_if(("5m", "1h") in pairwise(lives), "a ttl='1h' cache_control block must not come after a ttl='5m' one")


def check_breakpoints(body):
    """OpenAI's."""
    messages = body.get("messages") or body["input"]
    marked = [each for each in messages if any("prompt_cache_breakpoint" in part for part in objects_in(each))]
    if not TAKES_BREAKPOINTS.search(body.get("model", "")):
        refuse_if(marked, "prompt_cache_breakpoint is not supported on this model")
        refuse_if("prompt_cache_options" in body, "prompt_cache_options is not supported on this model")
    refuse_if(any(each.get("role") == "assistant" for each in marked), "Unknown parameter: 'prompt_cache_breakpoint'.")
    refuse_if(len(body.get("prompt_cache_key", "")) > 64, "Invalid 'prompt_cache_key': string too long.")


def signature(body, messages):
    """Claude signs its thinking over the system prompt, the tools and the messages before it, without their marks."""

    def plain(value):
        if isinstance(value, list):
            return [plain(each) for each in value]
        if not isinstance(value, dict):
            return value
        if isinstance(value.get("content"), str):
            value = value | {"content": [{"type": "text", "text": value["content"]}]}
        return {key: plain(inner) for key, inner in value.items() if key != "cache_control"}

    signed = plain([body.get("system"), body.get("tools"), messages])
    return hashlib.sha256(json.dumps(signed, sort_keys=True).encode()).hexdigest()


def check_bound_thinking(body):
    if "drop_block" in json.dumps(body.get("thinking")):
        return
    for place, message in enumerate(body["messages"]):
        for block in objects_in(message):
            if block.get("type") in ("thinking", "reasoning.text"):
                is_bound_elsewhere = block["signature"] != signature(body, body["messages"][:place])
                refuse_if(is_bound_elsewhere, "Invalid `signature`. The block is bound to a different conversation.")


def turns_of(body):
    return [message for message in body.get("messages", []) if message.get("tool_calls")]


# PDFs and images

SIGNATURES = {"application/pdf": b"%PDF", "image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8"}
SIGNATURES |= {"image/gif": b"GIF8", "image/webp": b"RIFF"}


def check_file(media_type, encoded, *, is_pdf):
    refuse_if(media_type not in SIGNATURES or is_pdf != ("pdf" in media_type), f"unsupported type {media_type}")
    refuse_if(not re.fullmatch(r"[A-Za-z0-9+/]+={0,2}", encoded), "invalid base64 data")
    refuse_if(not base64.b64decode(encoded).startswith(SIGNATURES[media_type]), f"the data is not {media_type}")


def check_data_url(url, *, is_pdf):
    found = re.fullmatch(r"data:([\w/]+);base64,(.*)", url)
    refuse_if(not found, "Expected a base64-encoded data URL")
    check_file(found[1], found[2], is_pdf=is_pdf)


def check_claude_part(block):
    if block["type"] in ("image", "document"):
        source = block["source"]
        refuse_if(source.keys() != {"type", "media_type", "data"}, "source: Extra inputs are not permitted")
        check_file(source["media_type"], source["data"], is_pdf=block["type"] == "document")
    elif block["type"] == "tool_result" and isinstance(block.get("content"), list):
        for inner in block["content"]:
            refuse_if(block.get("is_error") and inner["type"] != "text", "all content must be text if is_error is true")
            check_claude_part(inner)


def check_parts(body, api, service):
    """Of OpenAI's two APIs."""
    is_chat = api == "openai"
    takes_files = service in ("openai", "openrouter") or (service == "azure" and not is_chat)
    known = ("text", "image_url", "file") if is_chat else ("input_text", "input_image", "input_file")
    messages, unanswered = body.get("messages") or body["input"], 0
    for message in messages if isinstance(messages, list) else []:
        role, content = message.get("role"), message.get("content", message.get("output"))
        refuse_if(unanswered > 0 and role != "tool", "'tool_calls' must be followed by a tool message for each call")
        unanswered = unanswered - 1 if role == "tool" else len(message.get("tool_calls") or [])
        if (
            role == "assistant"
            or message.get("type") in ("reasoning", "agent_message")
            or not isinstance(content, list)
        ):
            continue
        for part in content:
            kind = part["type"]
            refuse_if(kind not in known, f"Invalid value: '{kind}'")
            refuse_if(is_chat and kind != "text" and role != "user", "Only a user's message may hold a file")
            if kind in ("file", "input_file"):
                refuse_if(not takes_files, f"Invalid content part type: {kind}")
                file = part.get("file", part)
                refuse_if(not file.get("filename", "").endswith(".pdf"), "Invalid or missing 'filename'")
                check_data_url(file["file_data"], is_pdf=True)
            elif kind == "input_image":
                refuse_if("detail" not in part, "Missing required parameter: 'detail'")
                check_data_url(part["image_url"], is_pdf=False)
            elif kind == "image_url":
                url = part["image_url"]["url"]
                check_data_url(url, is_pdf=service == "gemini" and url.startswith("data:application/pdf"))


# Claude, on every platform


def check_claude(seen):
    body = seen.body
    model = body.get("model") or seen.path
    refuse_if(RETIRED.search(model), f"model: {model}", 404)
    for name in body:
        refuse_if(name not in FIELDS["anthropic"].split(), f"{name}: Extra inputs are not permitted")
    refuse_if("max_tokens" not in body, "max_tokens: Field required")
    version = body.get("anthropic_version") or seen.headers["anthropic-version"]
    for name in SAMPLING:
        refuse_if(name in body and version[-10:] >= "2026-10-21", f"{name}: not supported in API version {version}")
        refuse_if(body.get(name, 1) != 1 and NEWER_CLAUDE.search(model), f"`{name}` is deprecated for this model.")
    has_budget = "budget_tokens" in body.get("thinking", {})
    refuse_if(has_budget and NEWER_CLAUDE.search(model), '"thinking.type.enabled" is not supported for this model.')
    is_off = body.get("thinking", {}).get("type") == "disabled"
    refuse_if(is_off and ALWAYS_THINKS.search(model), '"thinking.type.disabled" is not supported for this model.')
    if BINDS_THINKING.search(model):
        check_bound_thinking(body)
    refuse_if(body["messages"][0]["role"] != "user", "messages: the first message must use the user role")
    blocks = []
    for content in (body.get("system", []), *(message["content"] for message in body["messages"])):
        blocks += [{"type": "text", "text": content}] if isinstance(content, str) else content
    for block in blocks:
        refuse_if(block["type"] == "text" and not block["text"], "messages: text content blocks must be non-empty")
        check_claude_part(block)
    check_cache_marks(body)
    for message in claude_refusals(seen):
        raise Refusal(message)
    for number, tool in enumerate(body.get("tools", [])):
        schema, place = tool["input_schema"], f"tools.{number}.custom"
        refuse_if(not TOOL_NAME.fullmatch(tool["name"]), f"{place}.name: String should match pattern")
        refuse_if(schema.get("type") != "object", f"{place}.input_schema.type: Input should be 'object'")
        refuse_if(schema.keys() & COMBINERS, f"{place}.input_schema: does not support a union at the top level")
    if output := body.get("output_config", {}).get("format"):
        check_claude_schema(output["schema"])


def check_claude_schema(schema):
    place = "output_config.format.schema"
    bounds = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"}
    optional = unions = 0
    for node, _ in nodes(schema):
        for keyword in node.keys() & {*bounds, "maxItems", "oneOf", "not"}:
            raise Refusal(f"{place}: property '{keyword}' is not supported")
        refuse_if(node.get("minItems", 0) > 1, f"{place}: 'minItems' other than 0 or 1 is not supported")
        refuse_if("anyOf" in node and "type" in node, f"{place}: For 'anyOf', 'type' is not supported")
        if is_object(node):
            refuse_if(node.get("additionalProperties") is not False, f"{place}: additionalProperties must be false")
        for name, value in node.get("properties", {}).items():
            optional += name not in node.get("required", [])
            unions += "anyOf" in value or isinstance(value.get("type"), list)
    refuse_if(optional > 24, f"Schemas contains too many optional parameters ({optional})")
    refuse_if(unions > 16, f"Schemas contains too many parameters with union types ({unions})")
    refuse_if(has_cycle(schema), f"{place}: Circular reference detected in schema definitions")


# OpenAI, and the services that speak its APIs


def output_format(body):
    """In the flat form of the Responses API."""
    found = body.get("response_format") or body.get("text", {}).get("format") or {}
    return {**found, **found.get("json_schema", {})}


def output_schema(body):
    return output_format(body).get("schema", {})


def functions(holder):
    """The function tools of a request, also those in a namespace, or in the conversation as Responses Lite has them."""
    for tool in holder.get("tools", []):
        if tool["type"] == "function":
            yield tool.get("function", tool)
        yield from functions(tool)
    for item in holder["input"] if isinstance(holder.get("input"), list) else []:
        yield from functions(item)


def check_compatible(body, api):
    """What every server of these APIs is taken to refuse. Local servers refuse nothing more."""
    refuse_if("stream_options" in body and not body.get("stream"), "stream_options is only allowed with stream")
    for tool in functions(body):
        name = tool["name"]
        refuse_if(not TOOL_NAME.fullmatch(name), "Invalid 'tools[0].name': string does not match pattern")
    if output_format(body).get("type") == "json_object":
        refuse_if("json" not in str(body.get("messages") or body).lower(), "The prompt must contain the word 'json'")


def check_openai(body, api):
    check_compatible(body, api)
    for name in body:
        refuse_if(name not in FIELDS[api].split(), f"Unknown parameter: '{name}'.")
    check_breakpoints(body)
    refuse_if(body.get("max_output_tokens", 16) < 16, "Invalid 'max_output_tokens': integer below minimum value.")
    if re.fullmatch(r"(o\d|gpt-5)(-mini|-nano)?", body.get("model", "")):
        refuse_if("max_tokens" in body, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        refuse_if(body.get("temperature", 1) != 1, "Unsupported parameter: 'temperature' is not supported.")
    for function in functions(body):
        schema, place = function["parameters"], f"Invalid schema for function '{function['name']}'"
        refuse_if("properties" not in schema, f"{place}: object schema missing properties.")
        refuse_if(schema.keys() & COMBINERS, f"{place}: schema must not have a union at the top level.")
    if output_format(body).get("strict"):
        check_strict_schema(output_schema(body))


def check_strict_schema(schema):
    place = "Invalid schema for response_format"
    enum_values = 0
    for node, depth in nodes(schema):
        for keyword in node.keys() & {"oneOf", "allOf", "not", "if", "uniqueItems", "patternProperties"}:
            raise Refusal(f"{place}: '{keyword}' is not permitted.")
        refuse_if(not node.keys() & {"type", "anyOf", "$ref"}, f"{place}: schema must have a 'type' key.")
        refuse_if("$ref" in node and len(node) > 1, f"{place}: $ref cannot have keywords.")
        refuse_if(node.get("type") == "array" and "items" not in node, f"{place}: array schema missing items.")
        if is_object(node):
            refuse_if(depth > 10, f"{place}: more than 10 levels of nesting.")
            refuse_if(node.get("additionalProperties") is not False, f"{place}: 'additionalProperties' must be false.")
            missing = node.get("properties", {}).keys() - set(node.get("required", []))
            refuse_if(missing, f"{place}: 'required' must include every key in properties.")
        firsts = [next(iter(each["properties"])) for each in node.get("anyOf", []) if each.get("properties")]
        refuse_if(len(set(firsts)) < len(firsts), "Invalid schema: Objects in 'anyOf' must not share first keys.")
        enum_values += len(node.get("enum", []))
    refuse_if(enum_values > 1000, f"{place}: expected at most 1000 enum values.")


def check_azure(body, api):
    check_openai(body, api)
    unsupported = {"pattern", "format", "minimum", "maximum", "multipleOf", "minItems", "maxItems", "minLength"}
    properties = 0
    for node, depth in nodes(output_schema(body)):
        for keyword in node.keys() & unsupported:
            raise Refusal(f"Invalid schema for response_format: '{keyword}' is not permitted.")
        refuse_if(is_object(node) and depth > 5, "Invalid schema for response_format: more than 5 levels of nesting.")
        properties += len(node.get("properties", {}))
    refuse_if(properties > 100, "Invalid schema for response_format: more than 100 properties.")


def check_openrouter(body, api):
    """It passes on the refusals of the service behind it."""
    check_compatible(body, api)
    maker = body["model"].partition("/")[0]
    if maker == "openai":
        check_breakpoints(body)
    if maker == "anthropic" and api == "openai":
        check_cache_marks(body)
        if BINDS_THINKING.search(body["model"]):
            check_bound_thinking(body)
    for turn in turns_of(body) if body["model"].startswith("google/gemini-3") else []:
        refuse_if(not turn.get("reasoning_details"), "Function call is missing a thought_signature")


def check_gemini(body, api):
    check_compatible(body, api)
    for turn in turns_of(body) if body["model"].startswith("gemini-3") else []:
        signed = turn["tool_calls"][0].get("extra_content", {}).get("google", {}).get("thought_signature")
        refuse_if(not signed, "Function call is missing a thought_signature")
    for node, _ in nodes(output_schema(body)):
        for value in node.get("enum", []):
            refuse_if(type(value) not in (str, int, float), "Invalid schema: an enum holds strings or numbers.")


def check_deepseek(body, api):
    check_compatible(body, api)
    refuse_if(output_format(body).get("type") == "json_schema", "This response_format type is unavailable now")
    for turn in turns_of(body):
        refuse_if(not turn.get("reasoning_content"), "The `reasoning_content` must be passed back to the API.")


def check_groq(body, api):
    check_compatible(body, api)
    refuse_if(output_schema(body) and body.get("stream"), "response_format json_schema does not support streaming")
    for name in ("logprobs", "top_logprobs", "logit_bias"):
        refuse_if(body.get(name), f"`{name}` is not supported with this model")


def check_mistral(body, api):
    check_compatible(body, api)
    for name in ("stream_options", "seed", "max_completion_tokens"):
        refuse_if(name in body, f"{name}: Extra inputs are not permitted", 422)
    roles = [message["role"] for message in body["messages"]]
    refuse_if(("tool", "user") in pairwise(roles), "Unexpected role 'user' after role 'tool'")


SERVICES = {
    "openai": check_openai,
    "azure": check_azure,
    "gemini": check_gemini,
    "deepseek": check_deepseek,
    "groq": check_groq,
    "mistral": check_mistral,
    "openrouter": check_openrouter,
    "ollama": check_compatible,
    "vllm": check_compatible,
    "llama.cpp": check_compatible,
}
