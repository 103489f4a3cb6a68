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
    items: list = field(default_factory=list)  # more output of a Responses reply, as it is sent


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
    path: str
    refused: str | None = None  # why the strict rules turned it down


def reply(files=None, **keys):
    if isinstance(files, dict):
        files = [{"path": path, "content": content} for path, content in files.items()]
    body = {"summary": "Did the work."}
    if files is not None:
        body["files"] = files
    return json.dumps(body | keys)


def writes(files, **keys):
    return Says(reply(files, **keys))


def gives(result, **keys):
    return Says(reply(result=result), **keys)


def sse(*events):
    return "".join(f"data: {_as_json(event)}\n\n" for event in events)


def _as_json(value):
    """A text stays as it is, so that a test can send what is not JSON."""
    return value if isinstance(value, str) else json.dumps(value)


def _as_bytes(piece):
    return piece if isinstance(piece, bytes) else _as_json(piece).encode()


class Lab(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.scripts, self.log, self.guard = {}, [], threading.Lock()
        self.open = self.peak = 0
        self.in_full = False  # send all that a provider sends, and not only what haltline reads
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, api, service=None):
        """With a service, the address tells the rules in strict.py which one to play."""
        address = f"http://127.0.0.1:{self.server_port}"
        if service:
            address += f"/as/{service}"
        return address if api == "anthropic" else f"{address}/v1"

    def on(self, tag, *steps):
        self.scripts[tag] = list(steps)

    def seen(self, tag=None):
        return [each for each in self.log if tag in (None, each.tag)]

    def take(self, api, text, headers, path):
        """Logs a request, and gives it with its script's next step. The caller holds the guard."""
        tag = re.search(r"<<([\w-]+)>>", text.rpartition("</task_of_the_work_under_review>")[2])
        headers = {name.lower(): value for name, value in headers.items()}
        seen = Seen(tag[1] if tag else "", api, json.loads(text), headers, text, time.monotonic(), path)
        self.log.append(seen)
        script = self.scripts.get(seen.tag) or [Raw(418)]
        return seen, script.pop(0) if len(script) > 1 else script[0]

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
        lab = self.server
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        api = _api_at(self.path)
        with lab.guard:
            seen, step = lab.take(api, text, self.headers, self.path)
            lab.open += 1
            lab.peak = max(lab.peak, lab.open)
        try:
            if callable(step):
                step = step(seen)
            if isinstance(step, Says):
                _wait(step.after)
                stream = STREAMS[api](seen, step)
                if lab.in_full and api != "openai":
                    stream = in_full(seen, stream)
                step = Raw(200, stream, {"content-type": "text/event-stream"})
        finally:
            with lab.guard:
                lab.open -= 1
        self.answer(step)

    def answer(self, step):
        if step is RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            self.connection.close()
        else:
            self.send(step)

    def send(self, raw):
        pieces = raw.body if isinstance(raw.body, list) else [raw.body]
        pieces = [_as_bytes(piece) for piece in pieces]
        self.send_response_only(raw.status)
        length = raw.length or sum(map(len, pieces))
        for name, value in {"content-type": "application/json", "x-request-id": "req-7", **raw.headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(length))
        if self.close_connection:  # the client asked for that, and goes by the answer
            self.send_header("connection", "close")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece)
            time.sleep(raw.drip)
        if raw.length is not None:
            self.close_connection = True


def _api_at(path):
    path = path.partition("?")[0]
    if path.endswith(("/messages", ":streamRawPredict", "/invoke-with-response-stream")):
        return "anthropic"
    return "openai-responses" if path.endswith("/responses") else "openai"


def _wait(after):
    if isinstance(after, threading.Event):
        after.wait(90)
    else:
        time.sleep(after)


def _halves(text):
    if not text:
        return []
    middle = len(text) // 2
    return [text[:middle], text[middle:]]


def _calls(seen, says):
    """The id, the tool's whole name and the arguments of each call."""
    offered = [tool.get("function", tool).get("name", "") for tool in seen.body.get("tools", [])]
    depth = len(seen.body.get("messages") or seen.body["input"])
    for number, (ending, arguments) in enumerate(says.calls):
        name = next((tool for tool in offered if tool.endswith(ending)), ending)
        yield f"id_{depth}_{number}", name, _as_json(arguments)


def _word(seen, says):
    """The API's own word for how the reply ended."""
    end = says.end
    if says.calls and end == "ok":
        end = "calls"
    return WORDS[seen.api].get(end, end)


def _usage(says, input_name, output_name):
    if says.usage is None:
        return None
    return {input_name: says.usage[0], output_name: says.usage[1]}


def _message_blocks(seen, says):
    """Each content block of a Messages reply, with its deltas."""
    if says.thinking:
        thought = {"type": "thinking_delta", "thinking": says.thinking}
        signature = {"type": "signature_delta", "signature": "signed-1"}
        yield {"type": "thinking"}, [thought, signature]
    if says.text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": half} for half in _halves(says.text)]
    for id_, name, arguments in _calls(seen, says):
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
        yield {"type": "tool_use", "id": id_, "name": name, "input": {}}, deltas


def _messages(seen, says):
    message = {"content": []}
    if says.usage:
        message["usage"] = {"input_tokens": says.usage[0], "output_tokens": 1}
    events = [{"type": "message_start", "message": message}]
    for index, (block, deltas) in enumerate(_message_blocks(seen, says)):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    if says.end:
        ending = {"type": "message_delta", "delta": {"stop_reason": _word(seen, says)}}
        if says.usage:
            ending["usage"] = {"output_tokens": says.usage[1]}
        events += [ending, {"type": "message_stop"}]
    return sse(*events)


def _chat(seen, says):
    deltas = [{"role": "assistant"}]
    if says.thinking:
        deltas.append({"reasoning_details": [{"type": "reasoning.text", "text": says.thinking}]})
        deltas.append({"reasoning_details": [{"type": "reasoning.text", "signature": "signed-1"}]})
    deltas += [{"content": half} for half in _halves(says.text)]
    for index, (id_, name, arguments) in enumerate(_calls(seen, says)):
        deltas.append({"tool_calls": [{"index": index, "id": id_, "function": {"name": name}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": half}}]} for half in _halves(arguments)]
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    if says.end:
        events += [
            {"choices": [{"delta": {}, "finish_reason": _word(seen, says)}]},
            {"choices": [], "usage": _usage(says, "prompt_tokens", "completion_tokens")},
            "[DONE]",
        ]
    return sse(*events)


def _responses(seen, says):
    items = []
    if says.thinking:
        items.append({"type": "reasoning", "summary": [], "encrypted_content": "signed-1"})
    if says.text:
        items.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": says.text}]})
    for id_, name, arguments in _calls(seen, says):
        items.append({"type": "function_call", "call_id": id_, "name": name, "arguments": arguments})
    items += says.items
    events = [{"type": "response.created"}]
    events += [{"type": "response.output_text.delta", "delta": half} for half in _halves(says.text)]
    if says.end:
        if says.end in ("cut", "filtered"):
            response = {"status": "incomplete", "incomplete_details": {"reason": _word(seen, says)}}
        else:
            response = {"status": _word(seen, says)}
        response |= {"output": items, "usage": _usage(says, "input_tokens", "output_tokens")}
        kind = "response.incomplete" if response["status"] == "incomplete" else "response.completed"
        events.append({"type": kind, "response": response})
    return sse(*events)


def in_full(seen, stream):
    """The stream with the names, ids and closing events that the real coding agents' clients insist on."""
    events, open_block = [], None
    id_ = f"reply_{time.monotonic_ns()}"
    for line in filter(None, stream.split("\n\n")):
        event = json.loads(line.removeprefix("data: "))
        kind = event["type"]
        if open_block is not None and kind != "content_block_delta":
            events.append({"type": "content_block_stop", "index": open_block})
            open_block = None
        if kind == "message_start":
            event["message"] |= {"id": id_, "type": "message", "role": "assistant", "model": seen.body["model"]}
        elif kind == "content_block_start":
            open_block = event["index"]
            if event["content_block"]["type"] == "thinking":
                event["content_block"] |= {"thinking": "", "signature": ""}
        elif kind == "response.created":
            event["response"] = {"id": id_}
        elif kind in ("response.completed", "response.incomplete"):
            response = event["response"]
            response["id"] = id_
            if usage := response["usage"]:
                usage["total_tokens"] = sum(usage.values())
            for index, item in enumerate(response["output"]):
                events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        events.append(event)
    return "".join(f"event: {event['type']}\n{sse(event)}" for event in events)


def whole(seen, says):
    """The reply as one document, as it stands among the results of a batch. It has no tool calls."""
    if seen.api == "anthropic":
        content = [{"type": "text", "text": says.text}] if says.text else []
        usage = _usage(says, "input_tokens", "output_tokens")
        return {"type": "message", "content": content, "stop_reason": _word(seen, says), "usage": usage}
    if seen.api == "openai":
        choice = {"message": {"role": "assistant", "content": says.text}, "finish_reason": _word(seen, says)}
        return {"choices": [choice], "usage": _usage(says, "prompt_tokens", "completion_tokens")}
    last_event = _responses(seen, says).strip().rpartition("\n\n")[2]
    return json.loads(last_event.removeprefix("data: "))["response"]


STREAMS = {"anthropic": _messages, "openai": _chat, "openai-responses": _responses}
