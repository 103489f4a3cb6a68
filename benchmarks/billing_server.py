"""A provider on loopback that bills by billing_rules.py. It speaks Messages, Chat and Responses, and both batch APIs.

It prints its port. GET /bill returns the bill since the last such call, and empties the cache.

A live request's entries can be read once its reply has begun. The services promise no hits within a batch. Here its
requests run one after another, with the same cache as live ones, which is the best that can happen.
"""

import asyncio
import json
import socket
import time
from datetime import UTC, datetime

import billing_jobs as jobs
import server
from aiohttp import web
from billing_rules import MODELS, Cache, blocks_of, least, tokens

FIRST_TOKEN = 0.05  # seconds


class Account:
    def __init__(self):
        self.cache = Cache()
        self.prompts, self.uses, self.usd = [], [], 0.0
        self.model, self.has_batches = None, False

    async def run(self, path, body, in_batch=False):
        """The result is the whole reply, in the form of the API at that path."""
        blocks = blocks_of(body)
        used, entries = self.cache.look_up(body, blocks)
        if not in_batch:
            await asyncio.sleep(FIRST_TOKEN)
        self.cache.store(entries)

        prompt = "".join(block.text for block in blocks)
        give = jobs.answer_to_haltline if "summary" in prompt else jobs.answer
        text = json.dumps(give(*jobs.unit_in(prompt)))
        used = used._replace(made=tokens(text))
        self.model = MODELS[body["model"]]
        self.has_batches |= in_batch
        self.prompts.append(prompt)
        self.uses.append(used)
        self.usd += used.usd(self.model, in_batch)

        tool = next((each.get("function", each)["name"] for each in body.get("tools") or []), None)
        form = {"messages": as_message, "completions": as_completion, "responses": as_response}[path.rpartition("/")[2]]
        return {"id": f"reply_{len(self.uses)}", "model": body["model"], **form(text, tool, used)}

    def bill(self):
        sent, read, _, _, made = map(sum, zip(*self.uses, strict=True))
        at_least = least(self.model, self.prompts, made, self.has_batches)
        return {"requests": len(self.uses), "usd": self.usd, "least": at_least, "from_cache": read / sent}


def as_message(text, tool, used):
    block = {"type": "text", "text": text}
    if tool:
        block = {"type": "tool_use", "id": "toolu_1", "name": tool, "input": json.loads(text)}
    usage = {
        "input_tokens": used.sent - used.read - used.written,
        "cache_read_input_tokens": used.read,
        "cache_creation_input_tokens": used.written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": used.written - used.for_an_hour,
            "ephemeral_1h_input_tokens": used.for_an_hour,
        },
        "output_tokens": used.made,
    }
    stop = "tool_use" if tool else "end_turn"
    return {"type": "message", "role": "assistant", "content": [block], "stop_reason": stop, "usage": usage}


def as_completion(text, tool, used):
    message = {"role": "assistant", "content": text}
    if tool:
        call = {"id": "call_1", "type": "function", "function": {"name": tool, "arguments": text}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tool else "stop"}
    usage = openai_usage(used, "prompt", "completion")
    return {"object": "chat.completion", "created": int(time.time()), "choices": [choice], "usage": usage}


def as_response(text, tool, used):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    if tool:
        item = {"type": "function_call", "call_id": "call_1", "name": tool, "arguments": text}
    head = {"object": "response", "created_at": int(time.time()), "status": "completed"}
    return {**head, "output": [{"id": "item_1", **item}], "usage": openai_usage(used, "input", "output")}


def openai_usage(used, sent, made):
    return {
        f"{sent}_tokens": used.sent,
        f"{sent}_tokens_details": {"cached_tokens": used.read, "cache_write_tokens": used.written},
        f"{made}_tokens": used.made,
        f"{made}_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": used.sent + used.made,
    }


def events(path, whole):
    """Only haltline asks for a stream, and it does not use Chat here."""
    if path.endswith("/messages"):
        return server.events(whole)
    delta = {"type": "response.output_text.delta", "delta": whole["output"][0]["content"][0]["text"]}
    return [{"type": "response.created"}, delta, {"type": "response.completed", "response": whole}]


account = Account()
files, batches = {}, {}
routes = web.RouteTableDef()


@routes.post("/v1/{api:messages|chat/completions|responses}")
async def live(request):
    body = await request.json()
    whole = await account.run(request.path, body)
    if not body.get("stream"):
        return web.json_response(whole)
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events(request.path, whole))
    return web.Response(text=stream, content_type="text/event-stream")


@routes.post("/v1/messages/batches")
async def anthropic_batch(request):
    lines = []
    for line in (await request.json())["requests"]:
        message = await account.run("/messages", line["params"], in_batch=True)
        lines.append({"custom_id": line["custom_id"], "result": {"type": "succeeded", "message": message}})
    counts = {"processing": 0, "succeeded": len(lines), "errored": 0, "canceled": 0, "expired": 0}
    return ended(lines, processing_status="ended", created_at=datetime.now(UTC).isoformat(), request_counts=counts)


@routes.post("/v1/batches")
async def openai_batch(request):
    order, lines = await request.json(), []
    for line in map(json.loads, files.pop(order["input_file_id"]).splitlines()):
        body = await account.run(line["url"], line["body"], in_batch=True)
        lines.append({"custom_id": line["custom_id"], "response": {"status_code": 200, "body": body}, "error": None})
    counts = {"total": len(lines), "completed": len(lines), "failed": 0}
    return ended(lines, **order, status="completed", created_at=int(time.time()), request_counts=counts)


def ended(lines, **shown):
    name = f"batch_{len(batches)}"
    files[name] = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
    batches[name] = {"id": name, "output_file_id": name, **shown}
    return web.json_response(batches[name])


@routes.post("/v1/files")
async def upload(request):
    name = f"file_{time.monotonic_ns()}"
    files[name] = (await request.post())["file"].file.read()
    return web.json_response({"id": name, "object": "file"})


@routes.get("/v1/batches/{name}")
@routes.get("/v1/messages/batches/{name}")
async def poll(request):
    return web.json_response(batches[request.match_info["name"]])


@routes.get("/v1/files/{name}/content")
@routes.get("/v1/messages/batches/{name}/results")
async def results(request):
    return web.Response(body=files[request.match_info["name"]])


@routes.get("/bill")
async def bill(_):
    global account
    closed, account = account, Account()
    return web.json_response(closed.bill())


@routes.get("/an-hour-later")
async def empty_cache(_):
    account.cache = Cache()
    return web.json_response(None)


if __name__ == "__main__":
    app = web.Application(client_max_size=256_000_000)
    app.add_routes(routes)
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)
