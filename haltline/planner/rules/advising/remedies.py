"""A remedy names the key of the plan to change when a provider turns a request down.

Services have no codes for this, so it is read from their words. That only chooses advice, and never a retry.
"""

import re
from typing import Literal, NamedTuple

from haltline.protocol.faults import Fault


class Remedy(NamedTuple):
    key: str  # as a plan writes it, with dots between levels
    edit: str  # an instruction, which "in FILE" can follow
    owner: Literal["brief", "provider", "environment"] = "brief"


_KEY = Remedy("key_env", "Check the key that key_env, key_command or headers gives the provider", "provider")
_HEADERS = Remedy("headers", "Mend the provider's headers", "provider")
_ADDRESS = Remedy("base_url", "Mend the provider's base_url", "provider")
_DIALECT = Remedy("dialect", "Set the provider's dialect to the service that it is", "provider")
_MODEL = Remedy("model", "Change model")
_MAX_TOKENS = Remedy("max_tokens", "Change max_tokens")
_TOOLS = Remedy("tools", "Take out of tools or browse what the provider refuses, or change model,")
_SCHEMA = Remedy("output_schema", "Simplify output_schema, or set structured: prompt,")
_STRUCTURED = Remedy("structured", "Set structured: prompt")

_BY_CAUSE = {
    "key": _KEY,
    "key_command": Remedy("key_command", "Mend the provider's key_command", "provider"),
    "aws_profile": Remedy("aws_profile", "Sign in to AWS again, or mend the provider's aws_profile", "provider"),
    "proxy": Remedy("HTTPS_PROXY", "Mend HTTPS_PROXY, HTTP_PROXY or NO_PROXY", "environment"),
    "permission": Remedy("model", "Give the key access, or change model or the provider's key_env or headers,"),
    "not_found": Remedy("model", "Mend model, or the provider's base_url,"),
    "redirect": _ADDRESS,
    "too_large": Remedy("max_tokens", "Show it fewer files, lower max_tokens, or choose a model with more context,"),
}

# The first of these to occur in a message wins, since a message names its subject before it gives details.
_BY_WORDS = [
    (r"use .?max_completion_tokens|stream_options", _DIALECT),
    (r"invalid schema for function|\btools?\b|input_schema|function[ _]?(calling|declarations)", _TOOLS),
    (r"invalid (json )?schema|(output_config\.|text\.)?format\.schema", _SCHEMA),
    (r"schemas? (is|contains?|has)\b|compiled grammar", _SCHEMA),
    (r"response_format|json_schema|text\.format|output_config\.format|structured output|output format", _STRUCTURED),
    (r"max_(completion_|output_)?tokens|maxoutputtokens", _MAX_TOKENS),
    (r"api[ _-]?key|subscription key", _KEY),
    (r"\bheaders?\b", _HEADERS),
    (r"api-version", _ADDRESS),
]
_COMMON_PARAMS = re.compile(
    r"\b(temperature|top_p|top_k|seed|stop_sequences|(?:frequency|presence)_penalty|logit_bias|(?:top_)?logprobs|"
    r"reasoning_effort|reasoning|thinking|verbosity|service_tier|tool_choice|parallel_tool_calls)\b"
)
# How services name a field that they do not know.
_UNKNOWN_FIELD = re.compile(
    r"(?:(?:unknown|unsupported|unrecognized) (?:parameter|name|field|request arguments? supplied)|^http \d+: property)"
    r":? ['\"`]?([a-z_]\w{0,40})|\b([a-z_]\w{0,40}): extra inputs"
)
# The same, with the whole way to a field that lies inside another.
_UNKNOWN_PATH = re.compile(_UNKNOWN_FIELD.pattern.replace(r"\w{0,40}", r"[\w.\[\]]{0,80}"))
# haltline sends these itself, so no change to params would help.
_OWN_FIELDS = {"stream_options", "max_tokens", "max_completion_tokens", "store", "include", "cache_control", "strict"}

# These arrive as a bad key or a bad request, though the provider never saw one.
_FINER_CAUSES = {
    "key_command": r"^the key_command of ",
    "aws_profile": r"^the AWS profile ",
    "proxy": r"^HTTP 407\b|^HTTP \d+: the proxy refused ",
}


def finer_cause(failure: Fault) -> str:
    if failure.kind == "provider_error":
        for cause, words in _FINER_CAUSES.items():
            if re.search(words, failure.message):
                return cause
    return failure.cause


def remedy(failure: Fault, *, by_agent: bool = False) -> Remedy | None:
    if failure.kind != "provider_error":
        return None
    cause = finer_cause(failure)
    if cause != "bad_request":
        return _BY_CAUSE.get(cause)
    said = failure.message.lower()
    if by_agent and (own := _field_of_agent(said)):
        return own
    mentions = [(found.start(), each) for words, each in _BY_WORDS if (found := re.search(words, said))]
    if found := _COMMON_PARAMS.search(said):
        mentions.append((found.start(), _removal(found[1]) if by_agent else _param(found[1])))
    if found := _UNKNOWN_FIELD.search(said):
        field = found[1] or found[2]
        if field in _OWN_FIELDS:
            return _DIALECT
        if not any(re.search(words, field) for words, _ in _BY_WORDS):
            mentions.append((found.start(), _param(field)))
    if mentions:
        return min(mentions, key=lambda mention: mention[0])[1]
    return _MODEL if re.search(r"\bmodel\b", said) else None  # last, since most refusals mention the model


def instruction(found: Remedy, brief_file: str = "the plan", plan_file: str = "the plan") -> str:
    places = {"brief": brief_file, "provider": plan_file, "environment": "the environment"}
    return f"{found.edit} in {places[found.owner]}"


def _param(name: str) -> Remedy:
    return Remedy(f"params.{name}", f"Change or take out params.{name}")


def _field_of_agent(said: str) -> Remedy | None:
    """An agent writes its own requests, so there is nothing in `params` to take out. A null there removes a field."""
    found = _UNKNOWN_PATH.search(said)
    path = (found[1] or found[2]).rstrip(".") if found else ""
    is_in_a_list = re.search(r"\.\d|\[", path) is not None  # which `params` can only replace as a whole
    if is_in_a_list:
        return _DIALECT
    if not path or any(re.search(words, path) for words, _ in _BY_WORDS):
        return None
    return _removal(path)


def _removal(path: str) -> Remedy:
    value = "null"
    for step in reversed(path.split(".")):
        value = f"{{{step}: {value}}}"
    return Remedy(f"params.{path}", f"Remove that field with params: {value}")
