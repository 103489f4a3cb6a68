"""Each failure is laid at the right door: the model's, the provider's, this machine's or haltline's own."""

import asyncio
import errno
import json
import random
import resource
import threading
import time
from contextlib import AsyncExitStack, contextmanager
from types import SimpleNamespace

import pytest
from client import connect
from lab import APIS, STREAMS, Raw, Says, reply, sse
from project import KEY
from test_tools import SERVER

from haltline.protocol.config import Server
from haltline.protocol.messages import Contract, Prompt, Request, Tool
from haltline.protocol.secrets import Secrets
from haltline.subagents.senders import exchange
from haltline.subagents.tools import mcp_server
from haltline.subagents.tools.toolbox import Toolbox

OVERLOADED = sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}})
FOLLOWERS = {"overload": OVERLOADED, "garbage": "data: {oops\n\n", "error": sse({"error": {"message": "No."}})}


def request(api, timeout=30):
    tools = [Tool("any", "any", "", {})]
    return Request("lab", api, "m", Prompt("s", [], "", "u"), Contract(), 1000, timeout, tools=tools)


def ask(lab, api, *steps, on_progress=lambda _: None, timeout=30):
    """One exchange for each step."""

    async def each():
        client = connect(api, lab.url(api), KEY)
        try:
            secrets = Secrets({"LAB_KEY": KEY})
            return [await exchange.exchange(request(api, timeout), client, secrets, on_progress) for _ in steps]
        finally:
            await client.close()

    lab.on("", *steps)
    return asyncio.run(each())


def stream(api, says):
    return STREAMS[api](SimpleNamespace(api=api, body={"input": []}), says)


def named(answer):
    return answer.fault and (answer.fault.kind, answer.fault.cause)


@contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("kind", [KeyError, ValueError, ConnectionError, TimeoutError])
@pytest.mark.parametrize("place", ["judge", "on_progress"])
def test_a_bug_is_an_internal_error_with_a_redacted_trace(lab, monkeypatch, place, kind):
    def bug(*_):
        raise kind(f"near {KEY}")

    if place == "judge":
        monkeypatch.setattr(exchange, "judge", bug)
        (answer,) = ask(lab, "openai", Says(reply()))
        assert answer.usage.output_tokens == 20
    else:
        (answer,) = ask(lab, "openai", Says(reply()), on_progress=bug)
    assert named(answer) == ("internal_error", "exception") and answer.billed
    assert "in bug" in answer.trace and "summary" in answer.sample and KEY not in repr(answer)


def test_a_bug_in_redaction_keeps_no_text(lab, monkeypatch):
    monkeypatch.setattr(exchange.redact, "sample", lambda text, *_, **__: {}[text])
    (answer,) = ask(lab, "openai", Says(f"The key is {KEY}"))
    assert named(answer) == ("internal_error", "exception") and KEY not in repr(answer)


def places(value):
    """Each container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("api", APIS)
def test_no_shape_that_a_provider_sends_is_called_a_bug(lab, api):
    whole = stream(api, Says("Looking.", calls=[("any", {"a": 1})], thinking="Hm."))
    chance, steps = random.Random(1), []
    for _ in range(400):
        events = [json.loads(line[6:]) for line in whole.splitlines() if line.startswith("data: {")]
        container, key = chance.choice(list(places(events)))
        container[key] = chance.choice([None, 7, True, "", "x", "\ud83d", [], ["x"], [{}], {}, {"x": 1}])
        steps.append(Raw(200, sse(*events)))
    answers = ask(lab, api, *steps)
    assert [answer.trace for answer in answers if answer.trace] == []
    assert ("gateway_error", "not_a_reply") in map(named, answers)


@pytest.mark.parametrize("follower", FOLLOWERS)
@pytest.mark.parametrize("api", APIS)
def test_bad_output_outranks_what_follows_it(lab, api, follower):
    said = [Says('{"summ', end="cut"), Says("Sure!"), Says("{}"), Says(end="filtered"), Says(calls=[("any", "{")])]
    steps = [Raw(200, stream(api, says) + FOLLOWERS[follower]) for says in [*said, Says(reply())]]
    *bad, good = ask(lab, api, *steps)
    kinds = ["invalid_json", "invalid_json", "invalid_schema", "refused", "invalid_json"]
    assert [answer.fault.kind for answer in bad] == kinds and bad[0].fault.cause == "truncated"
    assert good.fault.kind == ("transport_error" if follower == "overload" else "gateway_error")


@pytest.mark.parametrize("api", APIS)
def test_a_later_word_takes_back_no_cut_and_no_error(lab, api):
    cut_then_whole = stream(api, Says(reply(), end="cut")) + stream(api, Says())
    malformed_then_busy = sse({"error": {"code": "json_validate_failed"}}) + OVERLOADED
    busy_then_closed = stream(api, Says('{"summ', end=None)) + OVERLOADED + stream(api, Says())
    answers = ask(lab, api, *[Raw(200, body) for body in (cut_then_whole, malformed_then_busy, busy_then_closed)])
    assert [answer.fault.cause for answer in answers] == ["truncated", "provider_reported", "overloaded"]


def test_a_request_that_is_too_long_is_known_however_it_is_said(lab):
    said = [
        Raw(400, {"error": {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"}}),
        Raw(400, {"message": "Input is too long for requested model."}),
        Raw(400, {"object": "error", "message": "This model's maximum context length is 8 tokens.", "code": 400}),
        Raw(400, [{"error": {"message": "The input token count (9) exceeds the maximum number of tokens allowed"}}]),
        Raw(400, {"error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}}),
        Raw(500, {"error": "the input length exceeds the context length"}),
        Raw(413, "<html>"),
        Raw(200, sse({"error": {"code": "context_length_exceeded"}})),
        Raw(200, sse({"error": {"message": "Your input exceeds the context window of this model."}})),
    ]
    limited = Raw(429, {"error": {"message": "Too many tokens a minute. Wait, or reduce the length of the messages."}})
    *too_long, last = map(named, ask(lab, "anthropic", *said, limited))
    assert (set(too_long), last) == ({("provider_error", "too_large")}, ("transport_error", "rate_limit"))


@pytest.mark.parametrize("api", APIS)
def test_a_connection_that_this_machine_cannot_open_costs_nothing(lab, api):
    async def starved():
        client = connect(api, lab.url(api), KEY)
        with no_descriptors():
            answer = await exchange.exchange(request(api), client, Secrets(), lambda _: None)
        await client.close()
        return answer

    ask(lab, api, Says(reply()))  # so that every late import is done
    answer = asyncio.run(starved())
    assert (named(answer), answer.billed, len(lab.seen())) == (("transport_error", "this_machine"), False, 1)


def test_a_reply_that_comes_while_the_loop_is_stalled_is_kept(lab):
    ask(lab, "openai", Says(reply()))
    halves = stream("openai", Says(reply())).partition('data: {"choices": [{"delta": {}, ')
    step = Raw(200, [halves[0], halves[1] + halves[2]], drip=0.1)
    (answer,) = ask(lab, "openai", step, on_progress=lambda _: time.sleep(0.8), timeout=0.6)
    assert answer.reply == reply()


def test_a_large_reply_is_not_judged_on_the_event_loop(lab, monkeypatch):
    monkeypatch.setattr(exchange, "judge", lambda *_: threading.current_thread().name)
    small, large = ask(lab, "openai", Says("x"), Says("x" * 200_000))
    assert small.reply == threading.current_thread().name != large.reply


async def offer(root, url=None):
    """The tools of the server at this address, or else of the awkward one."""
    server = Server(None if url else SERVER, url, env=[], key_env=None, timeout=30, start_timeout=30)
    async with AsyncExitStack() as stack:
        return await Toolbox({"s": server}, {}, str(root), stack).offer(["s/*"])


@pytest.mark.parametrize("starved_in", ["tempfile.TemporaryFile", "subprocess.Popen.__init__", "socket.socket.connect"])
def test_trouble_on_this_machine_is_not_a_tool_error(lab, monkeypatch, tmp_path, starved_in):
    def starved(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    url = lab.url("openai") if "socket" in starved_in else None
    monkeypatch.setattr(starved_in, starved)
    with pytest.raises(OSError, match="Too many open files"):
        asyncio.run(offer(tmp_path, url))


@pytest.mark.parametrize("place", ["_tool", "Connection._transport"])
def test_a_bug_is_not_a_tool_error(monkeypatch, tmp_path, place):
    monkeypatch.setattr(f"{mcp_server.__name__}.{place}", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(offer(tmp_path))
