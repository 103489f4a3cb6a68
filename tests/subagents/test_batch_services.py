"""The two batch APIs, through the real SDKs."""

import asyncio
import json
import time
from contextlib import AsyncExitStack

import pytest
from batching import EXPIRES, BatchLab
from lab import APIS, Raw, Says, reply

from haltline.protocol.config import Provider
from haltline.protocol.messages import Contract, Prompt, Request
from haltline.protocol.secrets import Secrets
from haltline.subagents.senders.batches import Progress, base
from haltline.subagents.senders.direct import Direct

KEY = "dummy-key-for-batches"
GOOD = Says(reply())


def error(status, message="no", **fields):
    return Raw(status, {"error": {"message": message, **fields}})


class Desk:
    """A batch service, called without `await`. A request's key is its tag."""

    def __init__(self, api, lab, runner, root):
        self.api, self.lab, self.run, self.root = api, lab, runner.run, root
        self.stack, self.params = AsyncExitStack(), {}
        self.connect()

    def connect(self, **settings):
        provider = Provider("p", self.api, **{"base_url": self.lab.url(self.api), "key_env": "KEY", **settings})
        self.direct = Direct({"p": provider}, {"KEY": KEY}, Secrets({}), str(self.root), print, self.stack)
        self.service = self.run(self.direct.batches("p", "m"))

    def request(self, key):
        return Request("p", self.api, "m", Prompt("Work.", [], "", f"<<{key}>>"), Contract(), 300, 5, self.params)

    def submit(self, label="label", **steps):
        for key, step in steps.items():
            self.lab.on(key, step)
        return self.run(self.service.submit([self.service.line(self.request(key), key) for key in steps], label))

    def poll(self, batch):
        return self.run(self.service.poll(batch))

    def find(self, *keys, since=None, others=()):
        return self.run(self.service.find("label", keys, since or time.time(), others))

    def results(self, batch, request_of=None):
        self.got = {}

        async def collect():
            async for key, answer in self.service.results(batch, request_of or self.request):
                assert key not in self.got
                self.got[key] = answer

        self.run(collect())
        return self.got


@pytest.fixture
def lab():
    server = BatchLab()
    yield server
    server.close()


@pytest.fixture(params=APIS)
def desk(request, lab, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "SETTLE_SECONDS", 0)
    with asyncio.Runner() as runner:
        desk = Desk(request.param, lab, runner, tmp_path)
        yield desk
        runner.run(desk.stack.aclose())


def test_a_batch_is_submitted_polled_and_collected(desk, lab):
    lab.hold()
    batch = desk.submit(a=GOOD, b=EXPIRES, c=GOOD)
    assert desk.poll(batch) == Progress(False, 0, 3)
    lab.release()
    assert desk.poll(batch) == Progress(True, 3, 3)
    got = desk.results(batch, lambda key: None if key == "c" else desk.request(key))
    assert got.keys() == {"a", "b"}
    assert got["b"] is None
    assert (json.loads(got["a"].reply), got["a"].usage.output_tokens) == (json.loads(GOOD.text), 20)
    assert all(KEY in call.headers.get("x-api-key", call.headers.get("authorization")) for call in lab.calls)
