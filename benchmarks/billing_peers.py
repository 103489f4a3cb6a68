"""A job of billing.py in a peer, at its defaults: billing_peers.py NAME URL MODEL JOB UNITS.

The guide is the system prompt, where a cache has the best chance of finding it.
"""

import asyncio
import sys

from billing_jobs import FORMS, GUIDE, own_part
from billing_rules import MODELS
from job import KEY

AT_ONCE = 4  # as many as haltline sends
MAX_TOKENS = 4096


def sdk_client(url, model):
    if MODELS[model].api == "anthropic":
        from anthropic import AsyncAnthropic

        return AsyncAnthropic(api_key=KEY, base_url=url)
    from openai import AsyncOpenAI

    return AsyncOpenAI(api_key=KEY, base_url=f"{url}/v1")


def instructor(sdk, model, form):
    from instructor import from_anthropic, from_openai

    if MODELS[model].api == "anthropic":
        client, keys = from_anthropic(sdk), {"max_tokens": MAX_TOKENS}
    else:
        client, keys = from_openai(sdk), {}

    def ask(words):
        messages = [{"role": "system", "content": GUIDE}, {"role": "user", "content": words}]
        return client.create(model=model, messages=messages, response_model=form, **keys)

    return ask


def pydantic_ai(sdk, model, form):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if MODELS[model].api == "anthropic":
        chosen = AnthropicModel(model, provider=AnthropicProvider(anthropic_client=sdk))
    else:
        chosen = OpenAIResponsesModel(model, provider=OpenAIProvider(openai_client=sdk))
    return Agent(chosen, output_type=form, instructions=GUIDE, model_settings={"max_tokens": MAX_TOKENS}).run


PEERS = {each.__name__: each for each in (instructor, pydantic_ai)}


async def main(name, url, model, job, units):
    numbers = iter(range(int(units)))
    async with sdk_client(url, model) as sdk:
        ask = PEERS[name](sdk, model, FORMS[job])

        async def work():
            for number in numbers:
                await ask(own_part(job, number))

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
