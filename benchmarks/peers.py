"""The same job in each peer, at its defaults: peers.py NAME URL CONCURRENCY. It classifies each line of rows.jsonl."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TypedDict

import anthropic
from job import KEY, MODEL, Label


def asked(row):
    return [{"role": "user", "content": f"Classify this ticket: {row['text']}"}]


async def bare(url, stack, **options):
    """It streams, validates, and keeps nothing."""
    client = await stack.enter_async_context(anthropic.AsyncAnthropic(api_key=KEY, base_url=url, **options))
    constraint = {"format": {"type": "json_schema", "schema": Label.model_json_schema()}}

    async def classify(row):
        keys = {"model": MODEL, "max_tokens": 500, "messages": asked(row), "output_config": constraint}
        stream = await client.messages.create(**keys, stream=True)
        pieces = [event.delta.text async for event in stream if event.type == "content_block_delta"]
        return Label.model_validate_json("".join(pieces))

    return classify


async def bare_aiohttp(url, stack):
    return await bare(url, stack, http_client=anthropic.DefaultAioHttpClient())


async def instructor(url, stack):
    from instructor import from_anthropic

    client = from_anthropic(await stack.enter_async_context(anthropic.AsyncAnthropic(api_key=KEY, base_url=url)))
    return lambda row: client.create(model=MODEL, max_tokens=500, messages=asked(row), response_model=Label)


async def pydantic_ai(url, stack):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    model = AnthropicModel(MODEL, provider=AnthropicProvider(api_key=KEY, base_url=url))
    agent = Agent(model, output_type=Label, model_settings={"max_tokens": 500})

    async def classify(row):
        return (await agent.run(asked(row)[0]["content"])).output

    return classify


async def langgraph(url, stack):
    """One thread for each row. A row whose thread has finished is not asked again."""
    from langchain_anthropic import ChatAnthropic
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph

    class State(TypedDict, total=False):
        row: dict
        label: dict | None

    model = ChatAnthropic(model=MODEL, api_key=KEY, base_url=url, max_tokens=500).with_structured_output(Label)

    async def node(state):
        label = await model.ainvoke(asked(state["row"]))
        if label is None:
            return {"label": None}
        return {"label": label.model_dump()}

    is_rerun = Path("checkpoints.db").exists()
    saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string("checkpoints.db"))
    graph = StateGraph(State).add_node(node).add_edge(START, "node").compile(checkpointer=saver)

    async def classify(row):
        config = {"configurable": {"thread_id": str(row["id"])}}
        if is_rerun:
            saved = await graph.aget_state(config)
            if "label" in saved.values:
                return saved.values["label"]
        return (await graph.ainvoke({"row": row}, config))["label"]

    return classify


PEERS = {each.__name__: each for each in (bare, bare_aiohttp, instructor, pydantic_ai, langgraph)}


async def main(name, url, concurrency):
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    async with AsyncExitStack() as stack:
        classify = await PEERS[name](url, stack)

        async def work():
            for row in rows:
                if await classify(row) is None:
                    print("returned None")

        try:
            await asyncio.gather(*(work() for _ in range(concurrency)))
        except Exception as error:
            print(f"raised {type(error).__name__}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
