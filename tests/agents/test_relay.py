"""The relay over loopback HTTP, between a client that plays the agent and the scripted provider."""

import asyncio
import json
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import pytest
from lab import APIS, Raw, Says
from msgspec import structs
from project import KEY

from haltline.protocol.config import Provider, Retry
from haltline.protocol.messages import Assignment, Contract, Prompt, Request
from haltline.protocol.ports import Paused
from haltline.protocol.secrets import Secrets
from haltline.subagents.coding.relay import Relay
from haltline.subagents.senders.direct import Direct
from haltline.subagents.senders.exchange import CODECS

each_api = pytest.mark.parametrize("api", APIS)
RETRY = Retry(attempts=3, base_delay=0.01, max_delay=60, gateway=False)


class NotingGate:
    """Sends for real, and keeps in lists what the planner's gate would record."""

    def __init__(self, sender):
        self.sender, self.is_closed = sender, False
        self.steps, self.requests, self.answers, self.announced, self.settled = [], [], [], [], []

    async def request(self, request):
        await self.sender.prepare(request.provider, request.model)
        if self.is_closed:
            raise Paused
        self.steps.append("sent")
        self.requests.append(request)
        answer = await self.sender.send(request, "", lambda _: None)
        self.answers.append(answer)
        self.steps.append(answer.fault.kind if answer.fault else "answered")
        return answer

    async def wait(self, seconds, reason):
        self.steps.append("waiting")
        await asyncio.sleep(seconds)

    def announce(self, place, label, call):
        self.announced.append((place, label, call.arguments))

    def settle(self, place, label, call, outcome):
        self.settled.append((place, label, outcome.output))

    def close(self):
        self.is_closed = True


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
        relay = Relay(Assignment(structs.replace(request, **keys), RETRY, max_turns), gate, before_request)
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
    assert rig.gate.steps == ["before", "sent", "transport_error", "waiting", "sent", "answered"]
    seen = lab.seen()[-1]
    assert [value for key, value in seen.body.items() if key.startswith("max_")] == [4000]
    assert seen.body["model"] == "m1"
    assert KEY in json.dumps(seen.headers) and rig.relay.token not in json.dumps(seen.headers)
