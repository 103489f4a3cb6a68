"""Real providers' replies, served over loopback, and read both by haltline and by each SDK's own parser.

HALTLINE_RECORDED_REPLIES names a JSONL file of {name, api, status, content_type, body}.
"""

import asyncio
import json
import os
from pathlib import Path

import pytest
from client import connect
from lab import Raw

from haltline.protocol.messages import Contract, Prompt, Request, Tool
from haltline.protocol.secrets import Secrets
from haltline.subagents.senders import exchange

FILE = os.environ.get("HALTLINE_RECORDED_REPLIES")


def by_the_messages_sdk(url, streamed):
    import anthropic

    keys = {"model": "m", "max_tokens": 1, "messages": []}
    with anthropic.Anthropic(api_key="dummy", base_url=url, max_retries=0) as sdk:
        if streamed:
            with sdk.beta.messages.stream(**keys) as stream:
                got = stream.get_final_message()
        else:
            got = sdk.messages.create(**keys)
    cached = (got.usage.cache_read_input_tokens or 0) + (got.usage.cache_creation_input_tokens or 0)
    text = "".join(block.text for block in got.content if block.type == "text")
    return text, got.stop_reason, got.usage.input_tokens + cached, got.usage.output_tokens


def by_the_responses_sdk(url, streamed):
    import openai

    with openai.OpenAI(api_key="dummy", base_url=url, max_retries=0) as sdk:
        got = sdk.responses.create(model="m", input="", stream=streamed)
        if streamed:
            got = list(got)[-1].response
    got.output = [item for item in got.output if getattr(item, "phase", None) != "commentary"]
    if got.usage is None:
        return got.output_text, got.status, None, None
    return got.output_text, got.status, got.usage.input_tokens, got.usage.output_tokens


def by_the_chat_sdk(url, streamed):
    import openai

    with openai.OpenAI(api_key="dummy", base_url=url, max_retries=0) as sdk:
        got = sdk.chat.completions.create(model="m", messages=[], stream=streamed)
        chunks = list(got) if streamed else [got]
    choices = [chunk.choices[0] for chunk in chunks if chunk.choices]
    text = ""
    for choice in choices:
        message = choice.delta if streamed else choice.message
        if isinstance(message.content, list):
            text += "".join(part.get("text", "") for part in message.content)
        elif message.content:
            text += message.content
    finish_reason = [choice.finish_reason for choice in choices if choice.finish_reason][-1]
    usage = [chunk.usage for chunk in chunks if chunk.usage][-1]
    return text, finish_reason, usage.prompt_tokens, usage.completion_tokens


# Each returns the text, the finish reason, the input tokens and the output tokens.
BY_THE_SDK = {"anthropic": by_the_messages_sdk, "openai": by_the_chat_sdk, "openai-responses": by_the_responses_sdk}


def kind_of_failure(record):
    """The fault for a record that is no reply at all, or None for one that is."""
    if record["status"] == 200:
        return "gateway_error" if record["content_type"] == "text/plain" else None
    if json.loads(record["body"])["error"].get("code") == "tool_use_failed":
        return "invalid_schema"
    return "provider_error"


async def by_haltline(api, url):
    tools = [Tool("any", "any", "", {})]
    request = Request("lab", api, "m", Prompt("s", [], "", "u"), Contract(), 10**6, 30, tools=tools)
    client = connect(api, url, "dummy")
    try:
        return await exchange.exchange(request, client, Secrets(), lambda _: None)
    finally:
        await client.close()


@pytest.mark.skipif(not FILE, reason="needs a file of recorded replies in HALTLINE_RECORDED_REPLIES")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_recorded_reply_is_read_as_its_sdk_reads_it(lab, monkeypatch):
    texts = []
    check_ending = exchange._check_ending

    def keep_the_text(request, response):
        texts.append(response.codec.text())
        check_ending(request, response)

    monkeypatch.setattr(exchange, "_check_ending", keep_the_text)
    records = [json.loads(line) for line in Path(FILE).read_text().splitlines()]
    assert records
    for record in records:
        api, name = record["api"], record["name"]
        lab.on("", Raw(record["status"], record["body"], {"content-type": record["content_type"]}))
        texts.clear()
        got = asyncio.run(by_haltline(api, lab.url(api)))
        kind = got.fault and got.fault.kind
        assert kind != "internal_error", name
        if failure := kind_of_failure(record):
            assert (kind, got.usage) == (failure, None), name
            continue
        counts = (got.usage.input_tokens, got.usage.output_tokens) if got.usage else (None, None)
        expected = BY_THE_SDK[api](lab.url(api), "event-stream" in record["content_type"])
        assert (*texts, got.finish_reason, *counts) == expected, name
