"""Real providers' replies, served over loopback, and read both by haltline and by each SDK's own parser.

HALTLINE_RECORDED_REPLIES names a JSONL file of {name, api, status, content_type, body}.
"""

import asyncio
import json
import os
from pathlib import Path

import pytest
from lab import Raw

from haltline.protocol.messages import Contract, Prompt, Request, Tool
from haltline.protocol.secrets import Secrets
from haltline.subagents.senders import clients, exchange

FILE = os.environ.get("HALTLINE_RECORDED_REPLIES")


def by_the_sdk(api, url, streamed):
    """Text, finish reason, input tokens and output tokens."""
    import anthropic
    import openai

    if api == "anthropic":
        with anthropic.Anthropic(api_key="dummy", base_url=url, max_retries=0) as sdk:
            keys = {"model": "m", "max_tokens": 1, "messages": []}
            if streamed:
                with sdk.beta.messages.stream(**keys) as stream:
                    got = stream.get_final_message()
            else:
                got = sdk.messages.create(**keys)
        cached = (got.usage.cache_read_input_tokens or 0) + (got.usage.cache_creation_input_tokens or 0)
        text = "".join(block.text for block in got.content if block.type == "text")
        return text, got.stop_reason, got.usage.input_tokens + cached, got.usage.output_tokens
    with openai.OpenAI(api_key="dummy", base_url=url, max_retries=0) as sdk:
        if api == "openai-responses":
            got = sdk.responses.create(model="m", input="", stream=streamed)
            got = list(got)[-1].response if streamed else got
            got.output = [item for item in got.output if getattr(item, "phase", None) != "commentary"]
            return (
                got.output_text,
                got.status,
                got.usage and got.usage.input_tokens,
                got.usage and got.usage.output_tokens,
            )
        got = sdk.chat.completions.create(model="m", messages=[], stream=streamed)
        chunks = list(got) if streamed else [got]
    choices = [chunk.choices[0] for chunk in chunks if chunk.choices]
    pieces = [(choice.delta if streamed else choice.message).content or "" for choice in choices]
    text = "".join(p if isinstance(p, str) else "".join(part.get("text", "") for part in p) for p in pieces)
    usage = [chunk.usage for chunk in chunks if chunk.usage][-1]
    return text, [c.finish_reason for c in choices if c.finish_reason][-1], usage.prompt_tokens, usage.completion_tokens


async def by_haltline(api, url):
    tools = [Tool("any", "any", "", {})]
    request = Request("lab", api, "m", Prompt("s", [], "", "u"), Contract(), 10**6, 30, tools=tools)
    client = clients.connect(api, url, "dummy")
    try:
        return await exchange.exchange(request, client, Secrets(), lambda _: None)
    finally:
        await client.close()


@pytest.mark.skipif(not FILE, reason="needs a file of recorded replies in HALTLINE_RECORDED_REPLIES")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_recorded_reply_is_read_as_its_sdk_reads_it(lab, monkeypatch):
    texts = []
    conclude = exchange._conclude
    monkeypatch.setattr(exchange, "_conclude", lambda r, wire: (texts.append(wire.reader.text()), conclude(r, wire))[1])
    records = [json.loads(line) for line in Path(FILE).read_text().splitlines()]
    assert records
    for record in records:
        api, name = record["api"], record["name"]
        lab.on("", Raw(record["status"], record["body"], {"content-type": record["content_type"]}))
        got = asyncio.run(by_haltline(api, lab.url(api)))
        kind = got.fault and got.fault.kind
        assert kind != "internal_error", name
        if record["status"] != 200 or record["content_type"] == "text/plain":
            assert kind in ("provider_error", "invalid_schema", "gateway_error") and got.usage is None, name
            continue
        counts = (got.usage.input_tokens, got.usage.output_tokens) if got.usage else (None, None)
        expected = by_the_sdk(api, lab.url(api), "event-stream" in record["content_type"])
        assert (texts[-1], got.finish_reason, *counts) == expected, name
