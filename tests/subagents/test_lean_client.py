"""The client that skips the SDK's repeated work sends what the plain SDK sends."""

import asyncio

import anthropic
import httpx2
import openai
import pytest
from lab import Raw
from project import KEY

from haltline.subagents.senders import clients

BODY = '{"model": "m", "stream": true, "text": "é"}'.encode()
PATHS = {"anthropic": "/v1/messages", "openai": "/chat/completions", "openai-responses": "/responses"}


async def by_the_plain_sdk(api, url, headers):
    if api == "anthropic":
        sdk_class, http = anthropic.AsyncAnthropic, anthropic.DefaultAioHttpClient(trust_env=False)
        headers = {"X-Api-Key": KEY, "Authorization": anthropic.omit, **headers}
    else:
        sdk_class, http = openai.AsyncOpenAI, openai.DefaultAioHttpClient(trust_env=False)
    async with sdk_class(api_key=KEY, base_url=url, max_retries=0, timeout=None, http_client=http) as sdk:
        for _ in range(2):
            await sdk.post(PATHS[api], content=BODY, options={"headers": headers}, cast_to=httpx2.Response)


async def by_haltline(api, url, headers):
    client = clients.connect(api, url, KEY)
    for _ in range(2):
        await (await client.post(PATHS[api], BODY, headers)).aread()
    await client.close()


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("headers", [{}, {"user-agent": "mine", "ACCEPT": "text/event-stream", "X-Team": "a b"}])
def test_the_server_cannot_tell_it_from_the_plain_sdk(lab, monkeypatch, api, headers):
    seen = []
    take = lab.take

    def answer_with_a_cookie(*request):
        lab.on("", Raw(200, {}, {"set-cookie": "route=7"}))
        found, step = take(*request)
        seen.append((found.path, found.headers, found.text))
        return found, step

    monkeypatch.setattr(lab, "take", answer_with_a_cookie)
    asyncio.run(by_the_plain_sdk(api, lab.url(api), headers))
    asyncio.run(by_haltline(api, lab.url(api), headers))
    assert seen[2:] == seen[:2]
    assert [sent.get("cookie") for _, sent, _ in seen] == [None, "route=7"] * 2
