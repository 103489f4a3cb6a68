"""A Messages API on loopback, whose behaviour is the first part of the path: /ok-500/v1/messages waits 500 ms.

It prints its port. GET /count returns the number of requests since the last such call.
"""

import asyncio
import json
import socket

from aiohttp import web

MARK = "left-as-evidence"
counted = 0


def message(body, mode):
    """Tool use for the clients that ask by a tool, the envelope for haltline, and the bare object for the rest."""
    result = {"category": "billing", "urgent": False, "reason": f"The customer was charged twice for order {counted}."}
    payload = (
        {"summary": "Classified the ticket.", "result": result} if "summary" in str(body.get("system")) else result
    )
    text, stop = json.dumps(payload), "end_turn"
    block = {"type": "text", "text": text}
    if tools := body.get("tools"):
        block, stop = {"type": "tool_use", "id": "toolu_1", "name": tools[0]["name"], "input": result}, "tool_use"
    if mode == "malformed":
        block, stop = {"type": "text", "text": f"Sure! It is about billing ({MARK})."}, "end_turn"
    if mode == "cut":
        partial = {"input": {"category": MARK}} if tools else {"text": f'{{"summary": "{MARK}'}
        block, stop = block | partial, "max_tokens"
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "stop_sequence": None}
    return {**head, "content": [block], "stop_reason": stop, "usage": {"input_tokens": 200, "output_tokens": 40}}


def events(whole):
    """About two tokens to a delta."""
    (block,) = whole["content"]
    is_text = block["type"] == "text"
    raw = block["text"] if is_text else json.dumps(block["input"])
    yield {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}
    yield {
        "type": "content_block_start",
        "index": 0,
        "content_block": block | ({"text": ""} if is_text else {"input": {}}),
    }
    kind, key = ("text_delta", "text") if is_text else ("input_json_delta", "partial_json")
    for at in range(0, len(raw), 8):
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": kind, key: raw[at : at + 8]}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": 40}}
    yield {"type": "message_stop"}


async def answer(request):
    global counted
    counted += 1
    mode, _, number = request.match_info["mode"].partition("-")
    body = await request.json()
    if mode == "gateway":
        return web.Response(status=504, text=f"<html>Gateway Time-out ({MARK})</html>", content_type="text/html")
    if mode == "stall" and counted == int(number):
        print("stalled", flush=True)
        await asyncio.sleep(60)
    if mode == "ok" and int(number):
        await asyncio.sleep(int(number) / 1000)
    whole = message(body, mode)
    if not body.get("stream"):
        return web.json_response(whole)
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events(whole))
    return web.Response(text=stream, content_type="text/event-stream")


async def count(_):
    global counted
    found, counted = counted, 0
    return web.json_response(found)


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/{mode}/v1/messages", answer), web.get("/count", count)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)
