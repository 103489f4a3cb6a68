"""What the server says to a coding agent, as Messages for Claude and as Responses for Codex.

The script `20x500` is a task of 20 turns whose replies take 500 ms. `billed12` is a task of 20 turns that is billed by
billing_rules.py, and whose twelfth request meets a 504. Any other script names a fault, which the first request meets.
Every later request gets a good final answer, so an agent that asks again succeeds.
"""

import asyncio
import json
from collections import defaultdict
from dataclasses import dataclass

from aiohttp import web
from billing_rules import MODELS, Cache, blocks_of

GOOD_ANSWER = json.dumps({"summary": "Labelled the ticket.", "result": {"label": "billing"}, "blocked": None})
USAGE = {"input_tokens": 12_000, "output_tokens": 70}


@dataclass
class Turn:
    """Text, or the arguments of a call of `tool`."""

    text: str
    tool: str | None = None
    is_cut: bool = False


class InputBill:
    def __init__(self):
        self.cache, self.requests, self.usd = Cache(), 0, 0.0

    def add(self, body, fails_at):
        """A request that fails is billed in full and leaves nothing in the cache, which is the worst that can be."""
        used, entries = self.cache.look_up(body, blocks_of(body))
        self.usd += used.usd(MODELS[body["model"]], in_batch=False)
        self.requests += 1
        if self.requests != fails_at:
            self.cache.store(entries)


bills = defaultdict(InputBill)  # by model and script


def final(body, text):
    """Claude gives a structured answer by calling a tool."""
    has_tool = any(tool.get("name") == "StructuredOutput" for tool in body.get("tools", []))
    if has_tool:
        return Turn(text, "StructuredOutput")
    return Turn(text)


def turn_of_task(number, turns, shell, argument):
    if number >= turns:
        return Turn("Wrote the steps to steps.txt, as the task asked.")
    # Each command prints about a kilobyte, all of it new, so the conversation grows as a real one does.
    command = f"echo step {number} >> steps.txt; seq {number}00000 {number}00120"
    return Turn(json.dumps({argument: command}), shell)


def turn_after(fault, number, body, shell):
    if number == 1 and fault == "cut":
        return Turn("I will now", is_cut=True)
    if number == 1 and fault == "arguments":
        return Turn('{"c', shell)
    if number == 1 and fault == "early":
        return Turn("I will now")
    if number == 1 and fault == "answer":
        return final(body, '{"x": 1}')
    return final(body, GOOD_ANSWER)


def as_messages(turn, number, model):
    block = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": turn.text}
    stop = "end_turn"
    if turn.tool:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": turn.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": turn.text}
        stop = "tool_use"
    if turn.is_cut:
        stop = "max_tokens"
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model, "usage": USAGE}
    return [
        {"type": "message_start", "message": {**head, "content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": USAGE},
        {"type": "message_stop"},
    ]


def as_responses(turn, number, model):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": turn.text}]}
    if turn.tool:
        item = {"type": "function_call", "call_id": f"call_{number}", "name": turn.tool, "arguments": turn.text}
    item["id"] = f"item_{number}"
    head = {"id": f"resp_{number}", "model": model}
    whole = {**head, "status": "completed", "output": [item], "usage": USAGE | {"total_tokens": sum(USAGE.values())}}
    if turn.is_cut:
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return [
        {"type": "response.created", "response": head},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{whole['status']}", "response": whole},
    ]


def unstreamed(turn, number, model):
    """Claude asks again without streaming when a stream has failed."""
    whole = as_messages(turn, number, model)[0]["message"]
    if turn.tool:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": turn.tool, "input": json.loads(turn.text)}
        return whole | {"content": [block], "stop_reason": "tool_use"}
    return whole | {"content": [{"type": "text", "text": turn.text}], "stop_reason": "end_turn"}


async def answer(path, body, script, number):
    """The response to the request with this number, counted from 1."""
    fails_at = 1 if script == "504" else None
    if script.startswith("billed"):
        fails_at = int(script.removeprefix("billed")) or None
        bill = bills[f"{body['model']} {script}"]
        bill.add(body, fails_at)
        number = bill.requests  # the count goes on over a halt
    if number == fails_at:
        return web.Response(status=504, text="<html>Gateway Time-out</html>", content_type="text/html")
    if number == 1 and script == "400":
        error = {"type": "invalid_request_error", "message": "The request is not valid."}
        return web.json_response({"type": "error", "error": error}, status=400)

    if path.endswith("/messages"):
        shell, argument, as_events = "Bash", "command", as_messages
    else:
        shell, argument, as_events = "exec_command", "cmd", as_responses
    if script.startswith("billed"):
        turn = turn_of_task(number - bool(fails_at and number > fails_at), 20, shell, argument)
    elif "x" in script:
        turns, milliseconds = map(int, script.split("x"))
        await asyncio.sleep(milliseconds / 1000)
        turn = turn_of_task(number, turns, shell, argument)
    else:
        turn = turn_after(script, number, body, shell)

    if not body.get("stream"):
        return web.json_response(unstreamed(turn, number, body["model"]))
    events = as_events(turn, number, body["model"])
    if number == 1 and script == "early":
        events = events[: len(events) // 2]
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=stream, content_type="text/event-stream")
