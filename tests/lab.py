"""A scripted provider on loopback that speaks all three APIs.

A task names its script with a tag, as in `<<a>>`. Each request takes the script's next step, and the last repeats.
"""

import json
import re
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

APIS = ("anthropic", "openai", "openai-responses")
WORDS = {
    "anthropic": {"ok": "end_turn", "calls": "tool_use", "cut": "max_tokens", "filtered": "refusal"},
    "openai": {"ok": "stop", "calls": "tool_calls", "cut": "length", "filtered": "content_filter"},
    "openai-responses": {
        "ok": "completed",
        "calls": "completed",
        "cut": "max_output_tokens",
        "filtered": "content_filter",
    },
}
RESET = object()


@dataclass
class Says:
    text: str = ""
    end: str | None = "ok"  # None: the stream just stops
    usage: tuple | None = (100, 20)
    calls: list = field(default_factory=list)  # (the end of a tool's name, its arguments)
    thinking: str = ""
    after: threading.Event | float = 0.0


@dataclass
class Raw:
    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)
    drip: float = 0.0  # seconds between the pieces of a body that is a list
    length: int | None = None


@dataclass
class Seen:
    tag: str
    api: str
    body: dict
    headers: dict
    text: str
    at: float


def reply(files=None, **keys):
    if isinstance(files, dict):
        files = [{"path": path, "content": content} for path, content in files.items()]
    return json.dumps({"summary": "Did the work.", **({} if files is None else {"files": files}), **keys})


def writes(files, **keys):
    return Says(reply(files, **keys))


def gives(result, **keys):
    return Says(reply(result=result), **keys)


def sse(*events):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)


class Lab(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.scripts, self.log, self.guard = {}, [], threading.Lock()
        self.open = self.peak = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, api):
        return f"http://127.0.0.1:{self.server_port}{'' if api == 'anthropic' else '/v1'}"

    def on(self, tag, *steps):
        self.scripts[tag] = list(steps)

    def seen(self, tag=None):
        return [each for each in self.log if tag in (None, each.tag)]

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Tests kill clients on purpose."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        lab, text = self.server, self.rfile.read(int(self.headers["content-length"])).decode()
        api = {"messages": "anthropic", "responses": "openai-responses"}.get(self.path.rpartition("/")[2], "openai")
        tag = re.search(r"<<([\w-]+)>>", text)
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(tag[1] if tag else "", api, json.loads(text), headers, text, time.monotonic())
        with lab.guard:
            lab.log.append(seen)
            script = lab.scripts.get(seen.tag) or [Raw(418)]
            step = script.pop(0) if script[1:] else script[0]
            lab.open += 1
            lab.peak = max(lab.peak, lab.open)
        try:
            step = step(seen) if callable(step) else step
            if isinstance(step, Says):
                step.after.wait(90) if isinstance(step.after, threading.Event) else time.sleep(step.after)
                step = Raw(200, STREAMS[api](seen, step), {"content-type": "text/event-stream"})
        finally:
            with lab.guard:
                lab.open -= 1
        if step is RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return self.connection.close()
        return self.send(step)

    def send(self, raw):
        pieces = raw.body if isinstance(raw.body, list) else [raw.body]
        pieces = [json.dumps(piece) if isinstance(piece, dict) else piece for piece in pieces]
        pieces = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
        self.send_response_only(raw.status)
        length = raw.length or sum(map(len, pieces))
        for name, value in {"content-type": "application/json", "x-request-id": "req-7", **raw.headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(length))
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece)
            time.sleep(raw.drip)
        self.close_connection |= raw.length is not None


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _calls(seen, says):
    offered = [tool.get("function", tool)["name"] for tool in seen.body.get("tools", [])]
    depth = len(seen.body.get("messages") or seen.body["input"])
    for number, (ending, arguments) in enumerate(says.calls):
        name = next((tool for tool in offered if tool.endswith(ending)), ending)
        yield f"id_{depth}_{number}", name, arguments if isinstance(arguments, str) else json.dumps(arguments)


def _word(seen, says):
    end = "calls" if says.calls and says.end == "ok" else says.end
    return WORDS[seen.api].get(end, end)


def _messages(seen, says):
    sent = {"usage": {"input_tokens": says.usage[0], "output_tokens": 1}} if says.usage else {}
    events = [{"type": "message_start", "message": {"content": [], **sent}}]
    blocks = [({"type": "thinking"}, [("thinking", says.thinking), ("signature", "signed-1")])] * bool(says.thinking)
    blocks += [({"type": "text", "text": ""}, [("text", half) for half in _halves(says.text)])] * bool(says.text)
    for id_, name, raw in _calls(seen, says):
        block = {"type": "tool_use", "id": id_, "name": name, "input": {}}
        blocks.append((block, [("partial_json", half) for half in _halves(raw)]))
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        for key, piece in deltas:
            delta = {"type": f"{key.replace('partial', 'input')}_delta", key: piece}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
    if says.end:
        made = {"usage": {"output_tokens": says.usage[1]}} if says.usage else {}
        events += [
            {"type": "message_delta", "delta": {"stop_reason": _word(seen, says)}, **made},
            {"type": "message_stop"},
        ]
    return sse(*events)


def _chat(seen, says):
    deltas = [{"reasoning_details": [{"type": "reasoning.text", "text": says.thinking}]}] * bool(says.thinking)
    deltas += [{"reasoning_details": [{"type": "reasoning.text", "signature": "signed-1"}]}] * bool(says.thinking)
    deltas += [{"content": half} for half in _halves(says.text)]
    for index, (id_, name, raw) in enumerate(_calls(seen, says)):
        deltas.append({"tool_calls": [{"index": index, "id": id_, "function": {"name": name}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": half}}]} for half in _halves(raw)]
    events = [{"choices": [{"delta": delta}]} for delta in [{"role": "assistant"}, *deltas]]
    if says.end:
        usage = says.usage and dict(zip(("prompt_tokens", "completion_tokens"), says.usage, strict=True))
        events += [
            {"choices": [{"delta": {}, "finish_reason": _word(seen, says)}]},
            {"choices": [], "usage": usage},
            "[DONE]",
        ]
    return sse(*events)


def _responses(seen, says):
    items = [{"type": "reasoning", "summary": [], "encrypted_content": "signed-1"}] * bool(says.thinking)
    items += [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": says.text}]}] * bool(
        says.text
    )
    items += [
        {"type": "function_call", "call_id": i, "name": name, "arguments": raw} for i, name, raw in _calls(seen, says)
    ]
    events = [
        {"type": "response.created"},
        *({"type": "response.output_text.delta", "delta": h} for h in _halves(says.text)),
    ]
    if says.end:
        word = _word(seen, says)
        ending = (
            {"status": word}
            if says.end not in ("cut", "filtered")
            else {"status": "incomplete", "incomplete_details": {"reason": word}}
        )
        usage = says.usage and dict(zip(("input_tokens", "output_tokens"), says.usage, strict=True))
        kind = "response.incomplete" if ending["status"] == "incomplete" else "response.completed"
        events.append({"type": kind, "response": {**ending, "output": items, "usage": usage}})
    return sse(*events)


STREAMS = {"anthropic": _messages, "openai": _chat, "openai-responses": _responses}
