"""The scripted provider of lab.py, with Anthropic's and OpenAI's batch APIs.

To use it, import the fixture `lab` from here into a test module, where it takes the place of the plain one.

A request in a batch takes its script's next step when the batch is created, and is in `lab.seen()` from then on.
A step is `Says`, `Raw(status, {"error": {...}})`, `EXPIRES`, `MISSING` or `Line`. A batch ends at once, unless
`lab.hold()` was called. If it is cancelled while held, its first `lab.done_before_cancel` requests have finished.

`lab.fail(call, *steps)` answers the next calls of one kind with `Raw`, `RESET` or `Taken`. The kinds are upload,
create, poll, list, results and cancel, and `lab.calls` has each call that was made.

The account has limits, which a test can lower: `queue_tokens` at OpenAI, `queue_requests` at Anthropic, and
`most_bytes` for one batch. A key that holds the word "elsewhere" is another project's, and any other is this one's.
"""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.parser import BytesParser
from email.utils import formatdate
from urllib.parse import parse_qsl, urlsplit

import pytest
from lab import RESET, Handler, Lab, Raw, Says, whole

EXPIRES = object()  # the request is never run
MISSING = object()  # it is counted, but has no line among the results
GRAMMAR_LIMIT = Raw(400, {"error": {"message": "Grammar compilation rate limit exceeded. You can try again later."}})
_ERROR_TYPES = {400: "invalid_request_error", 429: "rate_limit_error", 500: "api_error", 529: "overloaded_error"}
_ROUTES = [
    ("POST", r"/files", "upload"),
    ("POST", r"/batches", "create"),
    ("POST", r"/batches/([^/]+)/cancel", "cancel"),
    ("GET", r"/batches", "list"),
    ("GET", r"/batches/([^/]+)", "poll"),
    ("GET", r"/batches/([^/]+)/results", "results"),
    ("GET", r"/files/([^/]+)/content", "results"),
]


@dataclass
class Line:
    """Stands among the results as it is, with the request's key in place of KEY."""

    text: str


@dataclass
class Taken:
    """The call has its effect. Then, once `until` is set, it gets `answer`, or its usual answer if that is None."""

    answer: object = RESET
    until: threading.Event | None = None


@dataclass
class Call:
    kind: str
    path: str
    headers: dict


@dataclass
class Batch:
    id: str
    api: str
    created: float
    requests: dict  # by key: what was seen, and its step
    is_held: bool
    order: dict = field(default_factory=dict)  # what OpenAI was asked
    rejection: dict | None = None
    done_before_cancel: int | None = None  # None unless it was cancelled
    is_elsewhere: bool = False
    tokens: int = 0

    @property
    def tags(self):
        return [seen.tag for seen, _ in self.requests.values()]

    def steps(self):
        """Each key with what was seen and its step, last first, since results come in any order."""
        for number, (key, (seen, step)) in reversed(list(enumerate(self.requests.items()))):
            was_cancelled = self.done_before_cancel is not None and number >= self.done_before_cancel
            yield key, seen, EXPIRES if was_cancelled else step


class BatchLab(Lab):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = BatchHandler
        self.batches, self.calls, self.files = [], [], {}
        self.is_holding = False
        self.done_before_cancel = 0
        self.lists_the_cancelled = True  # whether OpenAI has a line for each request that a cancel kept from running
        self.page_size = 1000
        self.clock_ahead = 0.0  # seconds
        self.failures, self.rejections = {}, []
        self.queue_tokens, self.queue_requests, self.most_bytes = 40_000_000, 100_000, 200_000_000
        self.tokens_of_others = 0  # in the queue
        self.bytes_per_token = 4

    def hold(self):
        """Batches that are created from now on run until they are released."""
        self.is_holding = True

    def release(self, *batches):
        """Ends these, or else all, those to come included."""
        if not batches:
            self.is_holding = False
        for batch in batches or self.batches:
            batch.is_held = False

    def fail(self, call, *steps):
        self.failures.setdefault(call, []).extend(steps)

    def reject(self, message, code="invalid_request"):
        """The next batch, whole: with a 400 at Anthropic, and at OpenAI by failing once it is created."""
        self.rejections.append({"code": code, "message": message})

    def taken(self):
        return [batch for batch in self.batches if not batch.rejection]

    def live(self):
        return [seen for seen in self.log if not seen.path.endswith("/batches")]

    def batched(self):
        return [seen for seen in self.log if seen.path.endswith("/batches")]

    def count(self, kind):
        return sum(call.kind == kind for call in self.calls)


@pytest.fixture
def lab():
    server = BatchLab()
    yield server
    server.close()


def tiny_limits(monkeypatch, requests=None, size=None):
    """For runs in this process."""
    from haltline.subagents.senders.batches.anthropic_batches import AnthropicBatches
    from haltline.subagents.senders.batches.openai_batches import OpenAIBatches

    for service in (AnthropicBatches, OpenAIBatches):
        monkeypatch.setattr(service, "most_requests", requests or service.most_requests)
        monkeypatch.setattr(service, "most_bytes", size or service.most_bytes)


class BatchHandler(Handler):
    def do_POST(self):
        if not self.route():
            super().do_POST()

    def do_GET(self):
        if not self.route():
            self.send(_error(404, "No such path."))

    def route(self):
        for method, pattern, kind in _ROUTES:
            found = re.search(f"{pattern}$", urlsplit(self.path).path)
            if found and method == self.command:
                self.serve(kind, found.groups())
                return True
        return False

    def serve(self, kind, names):
        lab = self.server
        self.content = self.rfile.read(int(self.headers.get("content-length", 0)))
        with lab.guard:
            lab.calls.append(Call(kind, self.path, {name.lower(): value for name, value in self.headers.items()}))
            step = lab.failures[kind].pop(0) if lab.failures.get(kind) else Taken(None)
            if isinstance(step, Taken):
                usual = getattr(self, f"on_{kind}")(*names)
                usual.headers["date"] = formatdate(time.time() + lab.clock_ahead, usegmt=True)
        if isinstance(step, Taken):
            if step.until:
                step.until.wait(90)
            step = step.answer or usual
        self.answer(step)

    @property
    def is_elsewhere(self):
        return "elsewhere" in str(self.headers)

    def on_upload(self):
        if len(self.content) > self.server.most_bytes:
            return _error(413, "The file is too large.")
        form = BytesParser().parsebytes(f"content-type: {self.headers['content-type']}\n\n".encode() + self.content)
        parts = {part.get_param("name", header="content-disposition"): part for part in form.get_payload()}
        if parts["purpose"].get_payload() != "batch" or not parts["file"].get_filename().endswith(".jsonl"):
            return _error(400, "Not a file for a batch.")
        name = f"file-{len(self.server.files)}"
        self.server.files[name] = parts["file"].get_payload(decode=True)
        return Raw(200, {"id": name, "object": "file"})

    def on_create(self):
        lab, order = self.server, json.loads(self.content)
        rejection = lab.rejections.pop(0) if lab.rejections else None
        running = [batch for batch in lab.batches if batch.is_held]
        if "/messages/" in self.path:
            if rejection:
                return _error(400, rejection["message"])
            if len(self.content) > lab.most_bytes:
                return _error(413, "Request exceeds the maximum allowed number of bytes.")
            if len(order["requests"]) + sum(len(batch.requests) for batch in running) > lab.queue_requests:
                return _error(429, "This would exceed the limit on batch requests in the processing queue.")
            api, bodies = "anthropic", [(line["custom_id"], line["params"]) for line in order.pop("requests")]
        else:
            api = {"/v1/chat/completions": "openai", "/v1/responses": "openai-responses"}[order["endpoint"]]
            lines = [json.loads(line) for line in lab.files[order["input_file_id"]].splitlines()]
            if {(line["method"], line["url"]) for line in lines} != {("POST", order["endpoint"])}:
                return _error(400, "Each line must be for the batch's endpoint.")
            bodies = [(line["custom_id"], line["body"]) for line in lines]
        if complaint := _complaint_about(api, bodies):
            return _error(400, complaint)
        batch = Batch(f"batch_{len(lab.batches)}", api, time.time() + lab.clock_ahead, {}, lab.is_holding, order)
        batch.is_elsewhere = self.is_elsewhere
        batch.tokens = sum(_text_size(body) for _, body in bodies) // lab.bytes_per_token
        queued = lab.tokens_of_others + sum(each.tokens for each in running)
        if api != "anthropic" and queued + batch.tokens > lab.queue_tokens:
            message = f"Enqueued token limit reached for m in org-1. Limit: {lab.queue_tokens:,} enqueued tokens."
            rejection = {"code": "token_limit_exceeded", "message": message}
        if rejection:
            batch.rejection, batch.is_held, bodies = rejection, False, []
        for key, body in bodies:
            seen, step = lab.take(api, json.dumps(body), self.headers, urlsplit(self.path).path)
            batch.requests[key] = (seen, step(seen) if callable(step) else step)
        lab.batches.append(batch)
        return Raw(200, _shown(batch, lab))

    def on_poll(self, name):
        batch = self.batch(name)
        return Raw(200, _shown(batch, self.server)) if batch else _error(404, "No such batch.")

    def on_cancel(self, name):
        if batch := self.batch(name):
            if not batch.is_held:
                return _error(409, "The batch has ended.")
            batch.is_held, batch.done_before_cancel = False, self.server.done_before_cancel
        return self.on_poll(name)

    def on_list(self):
        lab, query = self.server, dict(parse_qsl(urlsplit(self.path).query))
        is_anthropic = "/messages/" in self.path
        batches = [batch for batch in reversed(lab.batches) if (batch.api == "anthropic") == is_anthropic]
        batches = [batch for batch in batches if batch.is_elsewhere == self.is_elsewhere]
        if after := query.get("after_id" if is_anthropic else "after"):
            batches = batches[[batch.id for batch in batches].index(after) + 1 :]
        size = min(lab.page_size, int(query.get("limit", 20)))
        return Raw(200, {"data": [_shown(batch, lab) for batch in batches[:size]], "has_more": len(batches) > size})

    def on_results(self, name):
        if name in self.server.files:
            return Raw(200, self.server.files[name])
        name, _, file = name.partition("-")
        batch = self.batch(name)
        if not batch or batch.is_held:
            return _error(404, "No such results.")
        lines = []
        for key, seen, step in _listed_steps(batch, self.server):
            if step is MISSING or (file and _has_succeeded(step) != (file == "output")):
                continue
            if isinstance(step, Line):
                lines.append(step.text.replace("KEY", key))
            else:
                result = _anthropic_result if batch.api == "anthropic" else _openai_result
                lines.append(json.dumps({"custom_id": key, **result(batch, seen, step)}))
        return Raw(200, "".join(f"{line}\n" for line in lines), {"content-type": "application/binary"})

    def batch(self, name):
        seen = (batch for batch in self.server.batches if batch.is_elsewhere == self.is_elsewhere)
        return next((batch for batch in seen if batch.id == name), None)


def _text_size(body):
    return sum(len(json.dumps(body.get(key, ""))) for key in ("instructions", "input", "messages"))


def _error(status, message):
    return Raw(status, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})


def _complaint_about(api, bodies):
    keys = [key for key, _ in bodies]
    if not keys or len(set(keys)) < len(keys) or not all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", key) for key in keys):
        return "Each custom_id must be unique, and 1 to 64 letters, digits, _ or -."
    if any(body.keys() & {"stream", "stream_options"} for _, body in bodies):
        return "A batch cannot stream."
    if api != "anthropic" and len({body["model"] for _, body in bodies}) > 1:
        return "A batch has one model."
    return None


def _has_succeeded(step):
    return step is MISSING or isinstance(step, Says | Line)


def _listed_steps(batch, lab):
    if batch.api == "anthropic" or batch.done_before_cancel is None or lab.lists_the_cancelled:
        return list(batch.steps())
    return [(key, seen, step) for key, seen, step in batch.steps() if step is not EXPIRES]


def _shown(batch, lab):
    steps = [] if batch.is_held else [step for *_, step in _listed_steps(batch, lab)]
    total, good, not_run = len(batch.requests), sum(map(_has_succeeded, steps)), steps.count(EXPIRES)
    was_cancelled = batch.done_before_cancel is not None
    if batch.api == "anthropic":
        counts = {"processing": total - len(steps), "succeeded": good, "errored": len(steps) - good - not_run}
        counts |= {"canceled": 0, "expired": 0}
        counts["canceled" if was_cancelled else "expired"] = not_run
        return {
            "id": batch.id,
            "processing_status": "in_progress" if batch.is_held else "ended",
            "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat(),
            "request_counts": counts,
            "results_url": None if batch.is_held else f"{lab.url('anthropic')}/not/to/be/followed",
        }
    if batch.rejection:
        status = "failed"
    elif batch.is_held:
        status = "in_progress"
    elif was_cancelled:
        status = "cancelled"
    else:
        status = "expired" if not_run else "completed"
    return batch.order | {
        "id": batch.id,
        "status": status,
        "created_at": int(batch.created),
        "errors": batch.rejection and {"data": [batch.rejection]},
        "request_counts": {"total": total, "completed": good, "failed": len(steps) - good},
        "output_file_id": f"{batch.id}-output" if good else None,
        "error_file_id": f"{batch.id}-errors" if len(steps) > good else None,
    }


def _anthropic_result(batch, seen, step):
    if step is EXPIRES:
        return {"result": {"type": "expired" if batch.done_before_cancel is None else "canceled"}}
    if isinstance(step, Says):
        return {"result": {"type": "succeeded", "message": whole(seen, step)}}
    given = step.body["error"] if isinstance(step.body, dict) else {"message": "It failed."}
    error = {"type": _ERROR_TYPES.get(step.status, "api_error"), **given}
    return {"result": {"type": "errored", "error": {"type": "error", "error": error, "request_id": "req_8"}}}


def _openai_result(batch, seen, step):
    if step is EXPIRES:
        code = "batch_expired" if batch.done_before_cancel is None else "batch_cancelled"
        return {"response": None, "error": {"code": code, "message": "This request was not run."}}
    status, body = (200, whole(seen, step)) if isinstance(step, Says) else (step.status, step.body)
    return {"response": {"status_code": status, "request_id": "req_8", "body": body}, "error": None}
