"""The table has one row for each service, so adding a service is adding a row.

A row says only how its service differs from the published rules of its API, and `sources` says where each difference
is written down. The codes and finish reasons of all services are read whichever is named, because a gateway passes
on those of the service behind it. They are in `subagents/providers`, and so is the code that acts on each field.
"""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from haltline.protocol.config import Api, Provider
from haltline.protocol.dialects import media_limits, schema_limits
from haltline.protocol.dialects.media_limits import MediaLimits
from haltline.protocol.dialects.schema_limits import SchemaLimits

SAMPLING = ("temperature", "top_p", "top_k")


class Refusal(Struct, frozen=True):
    params: tuple[str, ...]  # a dot leads into a mapping
    reason: str
    models: str = ""  # a pattern to search for in the model's name
    only_with_tools: bool = False
    unless: tuple[Any, ...] = ()  # values that it does take


class Thinking(Struct, frozen=True):
    """These models refuse an earlier tool call that comes without thinking in this field."""

    field: Literal["extra_content", "reasoning_details", "reasoning_content"]
    models: str = ""


class Dialect(Struct, frozen=True):
    name: str
    schemas: SchemaLimits | None  # None if it takes no JSON Schema for its output
    base_url: str | None = None  # these three make it a built-in provider
    api: Api = "openai"
    key_env: str | None = None
    refuses: tuple[Refusal, ...] = ()
    reuses_connections: bool = True
    call_ids: str = r"[A-Za-z0-9_-]{1,40}"  # a pattern for the ids that it takes in another model's tool calls
    malformed_output: tuple[str, ...] = ()  # the words of its 500 when the model's output does not parse
    no_pdfs_on: tuple[Api, ...] = ()  # the APIs on which it has no part for a PDF
    blind_models: str | None = None  # a pattern for the models that are known to take no images
    media: MediaLimits = media_limits.OPENAI
    cache_marks_for: str | None = None  # a pattern for the models that cache only as far as a `cache_control`
    cache_breakpoints_for: str | None = None  # and for those that match only at a `prompt_cache_breakpoint`
    schema_for_each_unit: bool = False  # another schema costs it nothing, and its small models need the paths listed

    # These are about Chat Completions.
    token_limit: str = "max_tokens"  # its name for the limit. Some servers ignore OpenAI's newer one
    takes_stream_options: bool = True
    json_mode: bool = False  # in place of a schema, it can be asked for any JSON object
    thinking_with_calls: Thinking | None = None
    pdf_as_image_url: bool = False  # it refuses the part for a file, and reads a PDF in the part for an image
    user_may_follow_tool: bool = True  # with no message of the assistant's between them
    thinking_only_in_total: bool = False  # `completion_tokens` leaves thinking out

    # How it is known when the plan names no dialect.
    hosts: tuple[str, ...] = ()  # endings of host names
    server: str | None = None  # its `server` header

    sources: Mapping[str, str] = {}  # by field


_NO_SAMPLING_ON_REASONING_MODELS = Refusal(
    ("temperature", "top_p"),
    "this reasoning model takes no sampling parameters",
    models=r"^(o[134]|gpt-5)(-mini|-nano|-pro)?(-\d{4}-\d\d-\d\d)?$",
    unless=(1,),
)
_FROM_GPT_5_6 = r"\bgpt-(5\.[6-9]|[6-9])\b"
_FROM_GEMINI_3 = r"\bgemini-([3-9]|.*-latest$)"
_FROM_CLAUDE_4_7 = r"claude-(opus-4-[78]|[a-z]+-5)\b"
_OPENAI_CACHING = "https://developers.openai.com/api/docs/guides/prompt-caching"
_OWN_GRAMMAR = "it applies a schema while it decodes, and keeps it out of the prompt"
_OPENAI_SDK = "openai-python, types/chat/completion_create_params.py"
_AZURE_REASONING = "https://learn.microsoft.com/azure/ai-foundry/openai/how-to/reasoning"
_MISTRAL_SDK = "mistralai/client-python, models/chatcompletionstreamrequest.py"
_CLAUDE_VISION = "https://platform.claude.com/docs/en/build-with-claude/vision"
_BOTH_APIS: tuple[Api, ...] = ("openai", "openai-responses")

_ROWS = [
    Dialect(
        "anthropic",
        schema_limits.CLAUDE,
        "https://api.anthropic.com",
        "anthropic",
        "ANTHROPIC_API_KEY",
        refuses=(
            Refusal(SAMPLING, "this model takes no sampling parameters", models=_FROM_CLAUDE_4_7, unless=(1,)),
            Refusal(
                ("thinking.budget_tokens",),
                "this model takes no thinking budget, but thinking: {type: adaptive} and output_config.effort",
                models=_FROM_CLAUDE_4_7,
            ),
            Refusal(
                ("thinking.type",),
                "this model always thinks, and thinks less at a lower output_config.effort",
                models=r"claude-((fable|mythos)-5|(opus|sonnet)-5-[5-9])\b",
                unless=("adaptive", "between_tools", "enabled"),  # the last has a budget, and is refused for that
            ),
        ),
        media=media_limits.CLAUDE,
        cache_marks_for="",
        sources={
            "refuses": "each model's migration guide, and platform.claude.com on thinking/reference/configuration",
            "media": _CLAUDE_VISION,
            "cache_marks_for": "https://platform.claude.com/docs/en/build-with-claude/prompt-caching",
        },
    ),
    Dialect(
        "openai",
        schema_limits.OPENAI,
        "https://api.openai.com/v1",
        "openai-responses",
        "OPENAI_API_KEY",
        refuses=(
            _NO_SAMPLING_ON_REASONING_MODELS,
            Refusal(
                ("reasoning_effort",),
                "this model reasons and calls tools only on the Responses API, where the param is reasoning.effort",
                models=r"^gpt-(5\.[456]|6)\b",
                only_with_tools=True,
                unless=("none",),
            ),
        ),
        token_limit="max_completion_tokens",
        cache_breakpoints_for=_FROM_GPT_5_6,
        hosts=(".openai.com",),
        sources={
            "cache_breakpoints_for": _OPENAI_CACHING,
            "refuses": f"{_AZURE_REASONING}, and OpenAI's own error messages as its users quote them",
            "token_limit": _OPENAI_SDK,
        },
    ),
    Dialect(
        "openrouter",
        schema_limits.LIKE_OPENAI,
        "https://openrouter.ai/api/v1",
        key_env="OPENROUTER_API_KEY",
        cache_marks_for=r"^~?anthropic/",
        cache_breakpoints_for=_FROM_GPT_5_6,
        thinking_with_calls=Thinking("reasoning_details", _FROM_GEMINI_3),
        sources={
            "cache_marks_for": "https://openrouter.ai/docs/guides/best-practices/prompt-caching",
            "cache_breakpoints_for": "https://openrouter.ai/docs/client-sdks/python/components/promptcacheoptions",
            "thinking_with_calls": "what Roo Code and Cline send to it for another model's calls",
        },
    ),
    Dialect(
        "ollama",
        schema_limits.GRAMMAR,
        "http://127.0.0.1:11434/v1",
        malformed_output=("error parsing tool call",),
        no_pdfs_on=_BOTH_APIS,
        schema_for_each_unit=True,
        sources={
            "schema_for_each_unit": _OWN_GRAMMAR,
            "malformed_output": "ollama/ollama, harmony/harmonyparser.go",
            "no_pdfs_on": "ollama/ollama, openai/openai.go",
        },
    ),
    Dialect(
        "gemini",
        schema_limits.GEMINI,
        "https://generativelanguage.googleapis.com/v1beta/openai",
        key_env="GEMINI_API_KEY",
        thinking_only_in_total=True,
        hosts=("generativelanguage.googleapis.com",),
        pdf_as_image_url=True,
        media=media_limits.GEMINI,
        thinking_with_calls=Thinking("extra_content", _FROM_GEMINI_3),
        sources={
            "thinking_with_calls": "https://ai.google.dev/gemini-api/docs/thought-signatures",
            "thinking_only_in_total": "pydantic-ai, traffic recorded in tests/models/cassettes/test_openai",
            "pdf_as_image_url": 'its users\' reports of the error "Invalid content part type: file"',
            "media": "https://ai.google.dev/gemini-api/docs/image-understanding",
        },
    ),
    Dialect(
        "groq",
        None,  # few of its models take a schema, and none in a stream
        "https://api.groq.com/openai/v1",
        key_env="GROQ_API_KEY",
        refuses=(Refusal(("logprobs", "top_logprobs", "logit_bias"), "Groq does not support it", unless=(False,)),),
        no_pdfs_on=_BOTH_APIS,
        media=media_limits.GROQ,
        sources={
            "no_pdfs_on": "groq/groq-python, types/chat/chat_completion_content_part_param.py",
            "media": "https://console.groq.com/docs/vision",
            "schemas": "https://console.groq.com/docs/structured-outputs",
            "refuses": "https://console.groq.com/docs/openai",
        },
    ),
    Dialect(
        "deepseek",
        None,
        "https://api.deepseek.com",
        key_env="DEEPSEEK_API_KEY",
        json_mode=True,
        no_pdfs_on=_BOTH_APIS,
        blind_models=r"^deepseek-(chat|reasoner|v4-pro|v4-flash)$",
        thinking_with_calls=Thinking("reasoning_content"),
        sources={
            "thinking_with_calls": "https://api-docs.deepseek.com/guides/thinking_mode",
            "no_pdfs_on": "https://api-docs.deepseek.com/api/create-chat-completion",
            "blind_models": "https://github.com/rikkahub/rikkahub/issues/1433",
            "schemas": "https://github.com/UKGovernmentBEIS/inspect_ai/issues/4916",
            "json_mode": "https://api-docs.deepseek.com/guides/json_mode",
        },
    ),
    Dialect(
        "mistral",
        schema_limits.LIKE_OPENAI,
        "https://api.mistral.ai/v1",
        key_env="MISTRAL_API_KEY",
        refuses=(Refusal(("seed",), "Mistral calls it random_seed"),),
        takes_stream_options=False,  # it reports usage without being asked
        call_ids=r"[A-Za-z0-9]{9}",
        no_pdfs_on=_BOTH_APIS,  # it has a part of its own for them, which is not OpenAI's
        user_may_follow_tool=False,
        sources={
            "user_may_follow_tool": "mistralai/mistral-common, protocol/instruct/validator.py",
            "no_pdfs_on": "mistralai/client-python, models/filechunk.py",
            "refuses": _MISTRAL_SDK,
            "takes_stream_options": _MISTRAL_SDK,
            "call_ids": "mistralai/mistral-common, protocol/instruct/validator.py",
        },
    ),
    Dialect(
        "azure",
        schema_limits.AZURE,
        refuses=(_NO_SAMPLING_ON_REASONING_MODELS,),
        token_limit="max_completion_tokens",
        hosts=(".azure.com",),
        no_pdfs_on=("openai",),
        media=media_limits.AZURE,
        cache_breakpoints_for=_FROM_GPT_5_6,
        sources={
            "cache_breakpoints_for": "https://learn.microsoft.com/azure/foundry/openai/how-to/prompt-caching",
            "media": "https://learn.microsoft.com/azure/ai-services/openai/quotas-limits",
            "refuses": _AZURE_REASONING,
            "token_limit": _AZURE_REASONING,
            "no_pdfs_on": "pydantic-ai, providers/azure.py",
        },
    ),
    Dialect(
        "vllm",
        schema_limits.GRAMMAR,
        no_pdfs_on=_BOTH_APIS,
        schema_for_each_unit=True,
        sources={"no_pdfs_on": "vllm-project/vllm, entrypoints/chat_utils.py", "schema_for_each_unit": _OWN_GRAMMAR},
    ),
    Dialect(
        "llama.cpp",
        schema_limits.GRAMMAR,
        reuses_connections=False,  # it drops a connection after a stream, and does not say so
        malformed_output=("failed to parse tool call", "failed to parse input at pos"),
        no_pdfs_on=_BOTH_APIS,
        media=media_limits.LLAMA_CPP,
        server="llama.cpp",
        schema_for_each_unit=True,
        sources={
            "schema_for_each_unit": _OWN_GRAMMAR,
            "no_pdfs_on": "ggml-org/llama.cpp, tools/server/server-common.cpp",
            "media": "ggml-org/llama.cpp, tools/mtmd/mtmd-helper.cpp, which reads images with stb_image",
            "reuses_connections": "observed with llama-server",
            "malformed_output": "ggml-org/llama.cpp, common/chat.cpp",
        },
    ),
]
DIALECTS = {row.name: row for row in _ROWS}

_OPENAI_RULES = Dialect(
    "openai",
    schema_limits.OPENAI,
    refuses=DIALECTS["openai"].refuses,
    cache_breakpoints_for=_FROM_GPT_5_6,
    thinking_with_calls=DIALECTS["gemini"].thinking_with_calls,
)


def dialect_for(name: str | None, api: Api, host: str = "") -> Dialect:
    """A dialect with no name is that of the service that the host shows, or else the API's published rules."""
    if name:
        return DIALECTS[name]
    if api == "anthropic":
        return DIALECTS["anthropic"]
    return next((row for row in _ROWS if host.endswith(row.hosts)), _OPENAI_RULES)


def dialect_of(provider: Provider) -> Dialect:
    return dialect_for(provider.dialect, provider.api)


def dialect_of_server(header: str | None) -> Dialect | None:
    return next((row for row in _ROWS if header and row.server == header), None)


def refusals(dialect: Dialect, params: Mapping[str, Any], *, has_tools: bool, model: str) -> list[tuple[str, str]]:
    """Each refused param comes with the reason. None is dropped from a request, so only the plan can mend it."""
    found = []
    for refusal in dialect.refuses:
        if not re.search(refusal.models, model) or (refusal.only_with_tools and not has_tools):
            continue
        for name in refusal.params:
            value: Any = params
            for step in name.split("."):
                value = value.get(step) if isinstance(value, Mapping) else None
            if value is not None and value not in refusal.unless:
                found.append((name, refusal.reason))
    return found
