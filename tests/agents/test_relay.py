"""The relay over loopback HTTP, between a client that plays the agent and the scripted provider."""

import asyncio
import gzip
import json
import random
import socket
import threading
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp
import anthropic
import openai
import pytest
from lab import APIS, Raw, Says, reply
from msgspec import structs
from project import KEY

from haltline.protocol.config import Provider, Retry
from haltline.protocol.dialects.agents import AS_IT_IS
from haltline.protocol.messages import Assignment, Contract, Prompt, Report, Request
from haltline.protocol.ports import Paused
from haltline.protocol.secrets import Secrets
from haltline.subagents.coding import relay as relay_module
from haltline.subagents.coding.relay import Relay
from haltline.subagents.senders.direct import Direct
from haltline.subagents.senders.exchange import CODECS

each_api = pytest.mark.parametrize("api", APIS)
RETRY = Retry(attempts=3, base_delay=0.01, max_delay=60, gateway=False)


class NotingGate:
    """Sends for real, and keeps in lists what the planner's gate would record."""

    def __init__(self, sender):
        self.sender, self.closed = sender, asyncio.Event()
        self.steps, self.requests, self.answers, self.announced, self.settled = [], [], [], [], []

    async def request(self, request):
        await self.sender.prepare(request.provider, request.model)
        if self.closed.is_set():
            raise Paused
        self.steps.append("sent")
        self.requests.append(request)
        answer = await self.sender.send(request, str(len(self.requests)), lambda _: None)
        self.answers.append(answer)
        self.steps.append(answer.fault.kind if answer.fault else "answered")
        return answer

    async def wait(self, seconds, reason):
        self.steps.append("waiting")
        with suppress(TimeoutError):
            await asyncio.wait_for(self.closed.wait(), seconds)

    def announce(self, place, label, call):
        self.announced.append((place, label, call.arguments))

    def settle(self, place, label, call, outcome):
        self.settled.append((place, label, outcome.output))

    def close(self):
        self.steps.append("closed")
        self.closed.set()


class Rig:
    def __init__(self, api, relay, gate, url, http):
        self.api, self.relay, self.gate, self.url, self.http = api, relay, gate, url, http
        self.endpoint = url + CODECS[api].path
        self.headers = {"authorization": f"Bearer {relay.token}"}

    def body(self, tag="a", more=(), **keys):
        key = "input" if self.api == "openai-responses" else "messages"
        return {"model": "dearer", "stream": True, key: [{"role": "user", "content": f"<<{tag}>>"}, *more], **keys}

    async def ask(self, tag="a", more=(), **keys):
        async with self.http.post(self.endpoint, json=self.body(tag, more, **keys), headers=self.headers) as response:
            return response.status, await response.text()

    @property
    def fault(self):
        report = self.relay.report
        return report and report.fault and (report.fault.kind, report.fault.cause)


@asynccontextmanager
async def relayed(lab, api, *, max_turns=50, provider=None, **keys):
    async def before_request():
        gate.steps.append("before")

    request = Request("lab", api, "m1", Prompt("", [], "", ""), Contract(), 4000, 20.0)
    provider = Provider("lab", api, **{"base_url": lab.url(api), "key_env": "LAB_KEY", **(provider or {})})
    async with AsyncExitStack() as stack:
        environ = {"LAB_KEY": KEY}
        gate = NotingGate(Direct({"lab": provider}, environ, Secrets(environ), ".", print, stack))
        relay = Relay(Assignment(structs.replace(request, **keys), RETRY, max_turns), AS_IT_IS, gate, before_request)
        listening = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        http = await stack.enter_async_context(aiohttp.ClientSession())
        async with relay.serving(listening):
            yield Rig(api, relay, gate, relay.base_url(listening), http)


def play(lab, api, agent, **keys):
    """Returns the rig, once the relay has closed."""

    async def run():
        async with asyncio.timeout(60), relayed(lab, api, **keys) as rig:
            await agent(rig)
        return rig

    return asyncio.run(run())


@each_api
def test_a_reply_passes_after_a_transport_retry(lab, api):
    lab.on("a", Raw(503), Says("Hello"))

    async def agent(rig):
        status, text = await rig.ask(max_tokens=128_000)
        assert status == 200 and "llo" in text

    rig = play(lab, api, agent)
    assert (rig.relay.report, rig.relay.last_text, rig.gate.answers[-1].reply) == (None, "Hello", None)
    assert rig.gate.steps[:6] == ["before", "sent", "transport_error", "waiting", "sent", "answered"]
    seen = lab.seen()[-1]
    assert [value for key, value in seen.body.items() if key.startswith("max_")] == [4000]
    assert seen.body["model"] == "m1"
    assert KEY in json.dumps(seen.headers) and rig.relay.token not in json.dumps(seen.headers)


TOOL = {"name": "sh", "type": "function"}
LABEL = Contract(json.dumps({"type": "object", "required": ["label"]}))
GOOD, BAD = reply(result={"label": "x"}), reply(result={})
REPLY_SCHEMA = {"properties": {"summary": {}, "result": {}}}
WHOLE = {
    "anthropic": {"content": [{"type": "text", "text": "Hello"}], "stop_reason": "end_turn"},
    "openai": {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]},
    "openai-responses": {
        "status": "completed",
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "Hello"}]}],
    },
}


def asking(**keys):
    async def agent(rig):
        rig.heard = await rig.ask(**keys)

    return agent


def formatted(api, schema):
    if api == "openai":
        return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    return {"output_config" if api == "anthropic" else "text": {"format": {"type": "json_schema", "schema": schema}}}


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def through_sdk(rig, *, stream):
    """The text that the API's own client reads."""
    settings = {"base_url": rig.url, "api_key": rig.relay.token, "max_retries": 0}
    asked = {"model": "x", "stream": stream}
    messages = [{"role": "user", "content": "<<a>>"}]
    if rig.api == "anthropic":
        async with anthropic.AsyncAnthropic(**settings) as client:
            got = await client.messages.create(**asked, messages=messages, max_tokens=500)
            if not stream:
                return got.content[0].text
            return "".join([each.delta.text async for each in got if each.type == "content_block_delta"])
    async with openai.AsyncOpenAI(**settings) as client:
        if rig.api == "openai":
            got = await client.chat.completions.create(**asked, messages=messages)
            if not stream:
                return got.choices[0].message.content
            return "".join([each.choices[0].delta.content or "" async for each in got])
        got = await client.responses.create(**asked, input="<<a>>")
        if not stream:
            return got.output_text
        events = [each async for each in got]
        assert events[0].type == "response.created"
        return "".join(each.delta for each in events if each.type == "response.output_text.delta")


@each_api
@pytest.mark.parametrize("stream", [True, False])
def test_the_sdks_read_a_reply_that_follows_keep_alives(lab, api, stream, monkeypatch):
    monkeypatch.setattr(relay_module, "KEEP_ALIVE_SECONDS", 0.01)
    lab.on("a", Says("Hello", after=0.05) if stream else Raw(200, WHOLE[api], drip=0.05))

    async def agent(rig):
        assert await through_sdk(rig, stream=stream) == "Hello"

    play(lab, api, agent)
    assert ("stream_options" in lab.seen()[0].body) == (stream and api == "openai")


@each_api
def test_only_keep_alives_come_before_a_reply_is_judged(lab, api, monkeypatch):
    monkeypatch.setattr(relay_module, "KEEP_ALIVE_SECONDS", 0.01)
    release = threading.Event()
    lab.on("a", Says("zebra zebra", end="cut", after=release))

    async def agent(rig):
        async with rig.http.post(rig.endpoint, json=rig.body(), headers=rig.headers) as response:
            assert await response.content.readline() and rig.relay.idle_for() == 0
            release.set()
            text = await response.text()
        assert "zebra" not in text and "haltline has stopped" in text

    assert play(lab, api, agent).fault == ("invalid_json", "truncated")


FAULTS = {
    "cut": (Says("zebra zebra", end="cut"), "invalid_json", "truncated"),
    "at-the-limit": (Says("zebra zebra", usage=(1, 4000)), "invalid_json", "truncated"),
    "arguments": (Says("zebra zebra", calls=[("sh", '{"c')]), "invalid_json", "arguments"),
    "empty": (Says(" "), "invalid_json", "empty"),
    "filtered": (Says("zebra zebra", end="filtered"), "refused", None),
    "504": (Raw(504, "zebra"), "gateway_error", "http_504"),
    "401": (Raw(401, {"error": {"message": f"zebra {KEY}"}}, {"x-echo": KEY}), "provider_error", "key"),
    "key-in-pieces": (Says(KEY), "gateway_error", "credential"),
}


@each_api
@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_the_last_request_and_the_agent_sees_none_of_it(lab, api, case):
    step, kind, cause = FAULTS[case]
    lab.on("a", step, Says("Fine"))

    async def agent(rig):
        for status, text in [await rig.ask(), await rig.ask()]:
            assert status == 400 and "zebra" not in text and KEY not in text
        assert rig.relay.stopped.is_set() and rig.gate.closed.is_set()

    rig = play(lab, api, agent)
    assert (rig.fault, len(lab.seen())) == ((kind, cause or rig.fault[1]), 1)
    assert KEY not in repr(rig.gate.answers)


@each_api
def test_a_stream_that_ends_early_is_retried_by_the_relay_and_then_halts(lab, api):
    lab.on("a", Says("zebra zebra", end=None))
    rig = play(lab, api, asking())
    assert (rig.fault, len(lab.seen()), rig.heard[0]) == (("transport_error", "stream_cut"), 3, 400)


@each_api
def test_a_reply_in_a_form_that_was_not_asked_for_halts(lab, api):
    lab.on("a", Raw(200, WHOLE[api]))
    assert play(lab, api, asking()).fault == ("gateway_error", "not_a_reply")


@each_api
def test_what_is_not_for_the_model_is_refused_without_a_halt(lab, api, monkeypatch):
    monkeypatch.setattr(relay_module, "REQUEST_BYTES", 5000)
    lab.on("a", Says("Hello"))

    async def agent(rig):
        async def status(method="POST", url=rig.endpoint, headers=rig.headers, data=None):
            data = json.dumps(rig.body()) if data is None else data
            async with rig.http.request(method, url, headers=headers, data=data) as response:
                return response.status

        for wrong in ({}, {"x-api-key": ""}, {"x-api-key": "é"}, {"authorization": f"Bearer {rig.relay.token}0"}):
            assert await status(headers=wrong) == 401
        for url in (f"{rig.url}/models", f"{rig.endpoint}/count_tokens", f"{rig.endpoint}/compact"):
            assert await status(url=url) == 404
        assert await status("GET", data=b"") == await status("HEAD", data=b"") == 404
        for data in (b"{", b"[]", b"{}", b"\xff", b"[" * 2000, json.dumps(rig.body(tools=[1])), '{"messages": [1]}'):
            assert await status(data=data) == 400
        zipped = rig.headers | {"content-encoding": "gzip"}
        assert await status(data=b" " * 6000) == await status(headers=zipped, data=gzip.compress(b" " * 6000)) == 413
        assert await status(headers=zipped, data=b"not gzip") == 400
        assert not lab.seen()
        assert await status(headers=zipped, data=gzip.compress(json.dumps(rig.body()).encode())) == 200
        assert await status(headers={"x-api-key": rig.relay.token}) == 200

    assert play(lab, api, agent).relay.report is None


@each_api
def test_calls_are_announced_and_settled_by_their_own_ids(lab, api):
    lab.on("a", Says("Let me see.", calls=[("sh", {"cmd": "ls"})]), Says("Done"))
    result = {
        "anthropic": {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "id_1_0", "content": "a.txt"}],
        },
        "openai": {"role": "tool", "tool_call_id": "id_1_0", "content": [{"type": "text", "text": "a.txt"}]},
        "openai-responses": {"type": "function_call_output", "call_id": "id_1_0", "output": "a.txt"},
    }[api]

    async def agent(rig):
        assert '"id_1_0"' in (await rig.ask(tools=[TOOL]))[1]
        assert rig.relay.last_text == ""
        await rig.ask(more=[result])
        await rig.ask(more=[result])

    gate = play(lab, api, agent).gate
    assert (gate.announced, gate.settled) == ([((0, 0), "sh", {"cmd": "ls"})], [((0, 0), "sh", "a.txt")])


@pytest.mark.parametrize("api", ["openai", "openai-responses"])
def test_a_freeform_call_need_not_be_json(lab, api):
    custom = {"name": "patch", "input": "*** Begin"}
    message = {"tool_calls": [{"id": "c", "type": "custom", "custom": custom}]}
    whole = {
        "openai": {"choices": [{"message": message, "finish_reason": "tool_calls"}]},
        "openai-responses": {"status": "completed", "output": [{"type": "custom_tool_call", "call_id": "c", **custom}]},
    }[api]
    lab.on("a", Raw(200, whole))
    rig = play(lab, api, asking(stream=False))
    assert (json.loads(rig.heard[1]), rig.gate.announced) == (whole, [((0, 0), "patch", "*** Begin")])


@each_api
@pytest.mark.parametrize(
    ("says", "schema", "kind", "final"),
    [
        (Says(GOOD), REPLY_SCHEMA, None, GOOD),
        (Says(BAD), REPLY_SCHEMA, "invalid_schema", None),
        (Says("not json"), REPLY_SCHEMA, "invalid_json", None),
        (Says("Let me see.", calls=[("sh", {})]), REPLY_SCHEMA, None, None),
        (Says('{"title": "x"}'), {"properties": {"title": {}}}, None, None),
        (Says("not json"), {"properties": {"title": {}}}, "invalid_json", None),
        (Says("A summary."), None, None, None),
    ],
)
def test_only_the_final_answer_is_held_to_the_schema(lab, api, says, schema, kind, final):
    lab.on("a", says)
    rig = play(lab, api, asking(**formatted(api, schema) if schema else {}), contract=LABEL)
    assert (rig.fault and rig.fault[0], rig.relay.reply) == (kind, final)


def test_a_final_answer_as_a_call(lab):
    tools = [{"name": "StructuredOutput"}]
    lab.on("a", Says("A summary."), Says(calls=[("StructuredOutput", GOOD)]), Says(""))

    async def agent(rig):
        summarise = {"role": "user", "content": "Your task is to create a detailed summary of the conversation"}
        assert [(await rig.ask(more=more, tools=tools))[0] for more in ([summarise], [], [])] == [200] * 3

    assert play(lab, "anthropic", agent, contract=LABEL).relay.reply == GOOD
    for says, kind, sample in [
        (Says("Here it is.", calls=[("StructuredOutput", BAD)]), "invalid_schema", BAD),
        (Says("All done."), "invalid_json", "All done."),
    ]:
        lab.on("a", says)
        rig = play(lab, "anthropic", asking(tools=tools), contract=LABEL)
        assert (rig.fault[0], rig.gate.answers[0].sample) == (kind, sample)


@each_api
@pytest.mark.parametrize(
    ("keys", "status"),
    [({"max_tokens": 1}, 200), ({"max_tokens": 1, "tools": [TOOL]}, 400), ({"max_tokens": 900}, 400)],
)
def test_only_a_tiny_side_request_may_be_cut(lab, api, keys, status):
    lab.on("a", Says("Hi", end="cut"))
    rig = play(lab, api, asking(**keys))
    assert (rig.heard[0], rig.relay.last_text) == (status, "")


def test_the_turn_limit_counts_requests_that_come_together(lab):
    lab.on("a", Says("Hello"))

    async def agent(rig):
        await rig.ask()
        await asyncio.gather(*(rig.ask() for _ in range(5)))

    assert play(lab, "openai", agent, max_turns=3).fault == ("turn_limit", "max_turns")
    assert 1 <= len(lab.seen()) <= 3


def test_an_agent_that_hangs_up_and_asks_again_pays_once(lab):
    release = threading.Event()
    lab.on("a", Says("first", after=release), Says("second"))

    async def agent(rig):
        dropped = asyncio.create_task(rig.ask())
        await until(lab.seen)
        dropped.cancel()
        await until(lambda: rig.relay._undelivered)
        again = asyncio.create_task(rig.ask())
        release.set()
        assert "rst" in (await again)[1] and len(lab.seen()) == 1

    play(lab, "openai", agent)


def test_a_request_that_outlives_its_agent_is_waited_for_and_judged(lab):
    lab.on("a", Says("I will", end="cut", after=0.2))

    async def agent(rig):
        dropped = asyncio.create_task(rig.ask())
        await until(lab.seen)
        dropped.cancel()

    assert play(lab, "openai", agent).fault == ("invalid_json", "truncated")


def test_a_fault_ends_a_retry_that_is_asleep(lab):
    lab.on("a", Raw(503, "", {"retry-after": "59"}), Says("Hello"))
    lab.on("b", Raw(504))

    async def agent(rig):
        asleep = asyncio.create_task(rig.ask("a"))
        await until(lambda: "waiting" in rig.gate.steps)
        await rig.ask("b")
        assert (await asleep)[0] == 400

    assert (play(lab, "openai", agent).fault, len(lab.seen())) == (("gateway_error", "http_504"), 2)


def test_a_request_that_waits_when_its_agent_ends_is_no_pause(lab):
    lab.on("a", Raw(503, "", {"retry-after": "59"}))

    async def agent(rig):
        asleep = asyncio.create_task(rig.ask())
        await until(lambda: "waiting" in rig.gate.steps)
        rig.relay.close()
        assert (await asleep)[0] == 400

    assert (play(lab, "openai", agent).relay.report, len(lab.seen())) == (None, 1)


def test_a_pause_is_reported_and_an_error_of_the_planner_is_raised(lab):
    async def paused(rig):
        rig.gate.close()
        await rig.ask()

    assert play(lab, "openai", paused).relay.report == Report(paused=True)

    async def broken(rig):
        rig.gate.sender = None
        assert (await rig.ask())[0] == 400 and rig.relay.stopped.is_set()

    with pytest.raises(AttributeError):
        play(lab, "openai", broken)


@pytest.mark.parametrize("seed", range(15))
def test_nothing_leaves_after_the_first_fault(lab, seed):
    chance = random.Random(seed)
    tags = "abcd"
    for tag in tags:
        harmless = [
            chance.choice([Raw(503), Says("Hi", after=chance.random() / 50)]) for _ in range(chance.randrange(4))
        ]
        lab.on(tag, *harmless, chance.choice(list(FAULTS.values()))[0], Says("Hi"))

    async def stubborn(rig, tag):
        for _ in range(6):
            await rig.ask(tag)

    rig = play(lab, chance.choice(APIS), lambda rig: asyncio.gather(*(stubborn(rig, tag) for tag in tags)))
    steps = rig.gate.steps
    harmless = {"before", "sent", "answered", "waiting", "transport_error"}
    if faults := [at for at, step in enumerate(steps) if step not in harmless]:
        assert "sent" not in steps[faults[0] :]
    assert "sent" not in steps[steps.index("closed") :]
    assert rig.fault and steps.count("sent") == len(rig.gate.answers) == len(lab.seen())
