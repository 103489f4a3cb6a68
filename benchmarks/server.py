"""A Messages API on loopback, whose behaviour is the first part of the path: /ok-500/v1/messages waits 500 ms.

It prints its port. GET /count returns the number of requests since the last such call, and GET /span
the seconds from the first request of a coding agent's latest run to its last reply.
"""

import asyncio
import json
import re
import socket
import time

import agent_replies
from aiohttp import web
from invoices import invoice
from job import TROUBLE

MARK = "left-as-evidence"
WRONG_LABEL, FINDING = "gardening", "This ticket is about a payment."
counted = 0
agent_times = {"first": 0, "last": 0}


class Bucket:
    """A rate limit as Anthropic describes its own: tokens drip in steadily, and each request takes one."""

    def __init__(self, rate, size):
        self.rate, self.size = rate, size
        self.tokens, self.at = size, time.monotonic()

    def take(self):
        now = time.monotonic()
        self.tokens = min(self.size, self.tokens + (now - self.at) * self.rate)
        self.at = now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True


buckets = {}
timed_out = set()


def reviewed_reply(body):
    """The reviewer rejects each first label, and its author mends the label when it is shown the finding."""
    shown = json.dumps(body["messages"])
    if "verdict" in str(body.get("system")):
        if WRONG_LABEL in shown:
            return {"summary": "Read the label.", "verdict": "reject", "findings": [FINDING], "blocked": None}
        return {"summary": "Read the label.", "verdict": "approve", "findings": [], "blocked": None}
    category = "billing" if FINDING in shown else WRONG_LABEL
    result = {"category": category, "urgent": False, "reason": "The customer was charged twice."}
    return {"summary": "Classified the ticket.", "result": result}


def content(body, mode):
    """The reply's one block, and its stop reason.

    Clients that ask by a tool get tool use, haltline gets its envelope, and the rest get the bare object.
    """
    if mode == "malformed":
        return {"type": "text", "text": f"Sure! It is about billing ({MARK})."}, "end_turn"
    if mode == "refusal":
        return {"type": "text", "text": "I cannot help with that."}, "refusal"
    if mode == "shape":
        return {"type": "text", "text": json.dumps({"summary": "Classified it.", "result": "billing"})}, "end_turn"
    if mode == "edit":  # the task says which file to write, and with what
        path, text = re.search(r"WRITE<(\S+) (\w+)>", json.dumps(body)).groups()
        reply = {"summary": "Rewrote the file.", "files": [{"path": path, "content": f"{text}\n"}]}
        return {"type": "text", "text": json.dumps(reply)}, "end_turn"
    if mode == "invoice":
        _, result = invoice(int(re.search(r"Rechnung R-(\d+)", json.dumps(body["messages"]))[1]))
        return {"type": "text", "text": json.dumps({"summary": "Read the invoice.", "result": result})}, "end_turn"
    if mode == "reviewed":
        return {"type": "text", "text": json.dumps(reviewed_reply(body))}, "end_turn"
    result = {"category": "billing", "urgent": False, "reason": f"The customer was charged twice for order {counted}."}
    if tools := body.get("tools"):
        call = {"type": "tool_use", "id": "toolu_1", "name": tools[0]["name"]}
        if mode == "cut":
            return call | {"input": {"category": MARK}}, "max_tokens"
        return call | {"input": result}, "tool_use"
    if mode == "cut":
        return {"type": "text", "text": f'{{"summary": "{MARK}'}, "max_tokens"
    if "summary" in str(body.get("system")):
        result = {"summary": "Classified the ticket.", "result": result}
    return {"type": "text", "text": json.dumps(result)}, "end_turn"


def message(body, mode):
    block, stop = content(body, mode)
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "stop_sequence": None}
    usage = {"input_tokens": 200, "output_tokens": body["max_tokens"] if stop == "max_tokens" else 40}
    return {**head, "content": [block], "stop_reason": stop, "usage": usage}


def events(whole):
    """About two tokens to a delta."""
    (block,) = whole["content"]
    if block["type"] == "text":
        raw = block["text"]
        empty_block = block | {"text": ""}
        kind, key = "text_delta", "text"
    else:
        raw = json.dumps(block["input"])
        empty_block = block | {"input": {}}
        kind, key = "input_json_delta", "partial_json"
    yield {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}
    yield {"type": "content_block_start", "index": 0, "content_block": empty_block}
    for at in range(0, len(raw), 8):
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": kind, key: raw[at : at + 8]}}
    yield {"type": "content_block_stop", "index": 0}
    usage = {"output_tokens": whole["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def trouble_with(body):
    """One row in a hundred has one of four troubles. Each has one cure, and all but the 504 last until then."""
    row = int(re.search(r"for order (\d+)", json.dumps(body["messages"]))[1])
    if row % 100 != 50:
        return "ok"
    trouble = ("cut", "shape", "refusal", "gateway")[row // 100 % 4]
    if trouble == "cut":  # these replies take from 600 to 3,000 tokens, on any model
        is_cured = body["max_tokens"] >= 600 + row // 400 % 25 * 100
    elif trouble == "gateway":
        is_cured = row in timed_out
        timed_out.add(row)
    else:
        is_cured = "sonnet" in body["model"]
    return "ok" if is_cured else trouble


async def answer(request):
    global counted
    counted += 1
    mode, _, number = request.match_info["mode"].partition("-")
    body = await request.json()
    if mode == "agent":  # as in agent-cut and agent-20x500
        if counted == 1:
            agent_times["first"] = time.monotonic()
        response = await agent_replies.answer(request.path, body, number, counted)
        agent_times["last"] = time.monotonic()
        return response
    if mode == "troubled":
        mode, number = trouble_with(body), "0"
    if mode == "marked":
        mode, number = "malformed" if TROUBLE in await request.text() else "ok", "0"
    if mode == "named":  # a request names its own trouble, as in unanswerable-cut
        named = re.search(rf"{TROUBLE}-(\w+)", await request.text())
        mode, number = named[1] if named else "ok", "0"
    if mode == "gateway":
        return web.Response(status=504, text=f"<html>Gateway Time-out ({MARK})</html>", content_type="text/html")
    if mode == "limited":  # as in limited-100x200x500: requests a second, the bucket's size, and ms for a reply
        rate, size, milliseconds = map(int, number.split("x"))
        if not buckets.setdefault(number, Bucket(rate, size)).take():
            return web.json_response({"type": "error", "error": {"type": "rate_limit_error"}}, status=429)
        await asyncio.sleep(milliseconds / 1000)
    if mode == "stall" and counted == int(number):
        print("stalled", flush=True)
        await asyncio.sleep(60)
    if mode in ("ok", "edit") and int(number):
        await asyncio.sleep(int(number) / 1000)
    whole = message(body, mode)
    whole["usage"]["input_tokens"] = request.content_length // 4  # far fewer would show that input was dropped
    if not body.get("stream"):
        return web.json_response(whole)
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events(whole))
    return web.Response(text=stream, content_type="text/event-stream")


async def count(_):
    global counted
    found, counted = counted, 0
    return web.json_response(found)


async def span(_):
    return web.json_response(agent_times["last"] - agent_times["first"])


async def bills(_):
    return web.json_response({name: bill.usd for name, bill in agent_replies.bills.items()})


if __name__ == "__main__":
    app = web.Application(client_max_size=16_000_000)
    app.add_routes([web.post("/{mode}/v1/messages", answer), web.post("/{mode}/v1/responses", answer)])
    app.add_routes([web.get("/count", count), web.get("/span", span), web.get("/bills", bills)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)
