"""The two batch APIs, through the real SDKs."""

import asyncio
import json
import random
import socket
import time
from contextlib import AsyncExitStack

import pytest
from batching import EXPIRES, MISSING, BatchLab, Line, Taken
from lab import APIS, RESET, Raw, Says, reply

from haltline.protocol.config import Provider
from haltline.protocol.dialects.batches import why_no_batches
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Contract, Prompt, Request
from haltline.protocol.secrets import Secrets
from haltline.subagents.senders.batches import Progress, Search, Unanswered, base, calls
from haltline.subagents.senders.batches.refusals import TurnedAway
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
    assert desk.poll(batch) == Progress(False, None if desk.api == "anthropic" else 0, 3)
    lab.release()
    assert desk.poll(batch) == Progress(True, 3, 3)
    got = desk.results(batch, lambda key: None if key == "c" else desk.request(key))
    assert got.keys() == {"a", "b"}
    assert got["b"] is None
    assert (json.loads(got["a"].reply), got["a"].usage.output_tokens) == (json.loads(GOOD.text), 20)
    assert all(KEY in call.headers.get("x-api-key", call.headers.get("authorization")) for call in lab.calls)


def test_a_line_is_the_live_body_without_its_streaming(desk, lab):
    desk.params = {"temperature": 0.5}
    desk.connect(base_url=f"{lab.url(desk.api)}?tenant=7", headers={"anthropic-beta": "new", "x-team": "blue"})
    desk.find("a")
    desk.results(desk.submit(a=GOOD))
    desk.run(desk.direct.send(desk.request("a"), "a", lambda size: None))
    batched, live = lab.seen()
    assert batched.body == {key: value for key, value in live.body.items() if not key.startswith("stream")}
    assert batched.headers.get("anthropic-version") == live.headers.get("anthropic-version")
    for call in lab.calls:
        assert (call.headers["anthropic-beta"], call.headers["x-team"]) == ("new", "blue")
        assert "tenant=7" in call.path
    assert "limit=100" in lab.calls[0].path


def test_a_reply_is_judged_and_redacted_as_it_would_be_live(desk):
    steps = {
        "good": Says(reply(summary="naïve \u2028 😀" * 500)),
        "prose": Says(f"Here is {KEY}"),
        "cut": Says(GOOD.text[:9], end="cut"),
        "limit": Says(GOOD.text, usage=(1, 300)),
        "filtered": Says(GOOD.text, end="filtered"),
        "unknown": Says(GOOD.text, end="paused_for_now"),
        "half-a-pair": Says('{"summary": "\ud83d"}'),
    }
    got = desk.results(desk.submit(**steps))
    assert KEY not in repr(got)
    assert [key for key in steps if not got[key].fault] == ["good"]
    for key in steps:
        live = desk.run(desk.direct.send(desk.request(key), key, lambda size: None))
        for field in ("reply", "fault", "usage", "billed", "sample", "finish_reason"):
            assert getattr(got[key], field) == getattr(live, field), (key, field)


def test_the_errors_of_single_requests_have_the_usual_kinds(desk):
    got = desk.results(
        desk.submit(bad=error(400, KEY), long=error(400, "prompt is too long"), busy=error(529), broke=error(500))
    )
    assert KEY not in repr(got)
    assert {key: (answer.fault.kind, answer.fault.cause, answer.billed) for key, answer in got.items()} == {
        "bad": ("provider_error", "bad_request", False),
        "long": ("provider_error", "too_large", False),
        "busy": ("transport_error", "overloaded", False),
        "broke": ("transport_error", "server_error", desk.api != "anthropic"),  # which bills only what succeeded
    }


@pytest.mark.parametrize(
    "text",
    [
        '{"custom_id": "KEY", "resu',
        '{"custom_id": "KEY"}',
        '{"custom_id": "KEY", "result": {"type": "new"}, "error": {"code": "new"}}',
        '{"custom_id": "KEY", "result": {"type": "succeeded", "message": 7}, "response": {"status_code": 200}}',
    ],
)
def test_a_garbled_line_is_a_fault_of_its_request_alone(desk, text):
    got = desk.results(desk.submit(a=GOOD, b=Line(text), c=GOOD))
    assert (got["b"].fault.kind, got["b"].billed) == ("gateway_error", True)
    assert got["a"].reply == got["c"].reply is not None


@pytest.mark.parametrize("step", [MISSING, Line("oops"), Line("[]")])
def test_results_that_stay_short_raise_after_the_rest(desk, step):
    with pytest.raises(Faulted, match="1 line missing"):
        desk.results(desk.submit(a=GOOD, b=step, c=GOOD))
    assert desk.got.keys() == {"a", "c"}


def test_a_download_that_is_cut_anywhere_loses_nothing(desk, lab):
    batch = desk.submit(a=GOOD, b=GOOD, c=GOOD)
    expected = desk.results(batch)

    async def download():
        return b"".join([line + b"\n" async for line in desk.service._calls.lines(lab.calls[-1].path[prefix:])])

    prefix = 0 if desk.api == "anthropic" else len("/v1")
    content = desk.run(download())
    for size in [0, content.index(b"\n") + 1, *random.Random(1).sample(range(len(content) - 1), 12)]:
        lab.fail("results", Raw(200, content[:size]))
        assert desk.results(batch) == expected
        lab.fail("results", Raw(200, content[:size], length=len(content)))
        with pytest.raises(Unanswered):
            desk.results(batch)
        assert desk.got.items() <= expected.items()
    lab.fail("results", Raw(200, content[:40]), Raw(200, content[:-9]))
    with pytest.raises(Unanswered):
        desk.results(batch)
    lab.fail("results", Raw(200, "<html>Sign in</html>"))
    with pytest.raises(Unanswered):
        desk.results(batch)
    lab.fail("results", Raw(200, content.replace(b"\n", b"\r\n\r\n") + content.rstrip()))
    assert desk.results(batch) == expected


@pytest.mark.parametrize("lists_the_cancelled", [True, False])
def test_a_cancel_keeps_what_had_finished(desk, lab, lists_the_cancelled):
    lab.hold()
    lab.done_before_cancel, lab.lists_the_cancelled = 1, lists_the_cancelled
    batch = desk.submit(a=GOOD, b=GOOD)
    lab.fail("cancel", error(403))
    with pytest.raises(Faulted):
        desk.run(desk.service.cancel(batch))
    desk.run(desk.service.cancel(batch))
    desk.run(desk.service.cancel(batch))  # it has ended by now
    got = desk.results(batch)
    assert got["a"].reply
    assert got["b"] is None


@pytest.mark.parametrize("answer", [RESET, error(500), error(504), error(529), Raw(200, "<p>"), Raw(200, {"id": ".."})])
def test_a_submission_with_no_answer_is_not_repeated_and_is_found(desk, lab, answer):
    lab.fail("create", Taken(answer))
    with pytest.raises(Unanswered):
        desk.submit(a=GOOD)
    assert lab.count("create") == 1
    assert desk.find("a") == Search("batch_0", True)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (error(400, KEY), "bad_request"),
        (error(400, code="content_filter"), "bad_request"),
        (error(413), "bad_request"),
        (error(401), "key"),
        (error(429), "rate_limit"),
        (error(429, code="insufficient_quota"), "quota"),
        (Raw(307, "", {"location": "/v1/batches"}), "redirect"),
    ],
)
def test_a_submission_that_is_turned_away_is_certain(desk, lab, answer, cause):
    lab.fail("create", answer)
    with pytest.raises(Faulted) as raised:
        desk.submit(a=GOOD)
    assert (raised.value.fault.cause, lab.count("create")) == (cause, 1)
    assert KEY not in str(raised.value)


def test_a_server_without_the_api_is_named_as_such(desk, lab):
    lab.fail("create", error(404))
    with pytest.raises(Faulted, match="may have no batch API"):
        desk.submit(a=GOOD)


@pytest.mark.parametrize("desk", ["openai"], indirect=True)
def test_a_batch_that_was_cancelled_before_it_was_read_ran_nothing(desk, lab):
    batch = desk.submit(a=GOOD)
    lab.fail("poll", Raw(200, {"status": "cancelled", "input_file_id": "file-0", "request_counts": None}))
    assert desk.results(batch) == {"a": None}


def test_a_submission_that_never_left_is_certain(desk, lab):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        desk.connect(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(Faulted, match="no connection"):
            desk.submit(a=GOOD)


@pytest.mark.parametrize("desk", ["openai"], indirect=True)
def test_a_failed_upload_creates_nothing(desk, lab):
    lab.fail("upload", RESET)
    with pytest.raises(Faulted):
        desk.submit(a=GOOD)
    assert not lab.count("create")


@pytest.mark.parametrize("desk", ["openai"], indirect=True)
def test_a_batch_that_fails_whole_has_the_providers_reason(desk, lab):
    lab.reject(f"No credit is left for {KEY}", "insufficient_quota")
    progress = desk.poll(desk.submit(a=GOOD))
    assert (progress.has_ended, progress.refusal.kind, progress.refusal.cause) == (True, "provider_error", "quota")
    assert "No credit" in progress.refusal.message
    assert KEY not in progress.refusal.message


@pytest.mark.parametrize("desk", ["openai"], indirect=True)
def test_a_full_queue_is_known_with_its_limit_whenever_it_is_told(desk, lab):
    said = f"Enqueued token limit reached for {KEY}. Limit: 1,350,000 enqueued tokens."
    lab.reject(said, "token_limit_exceeded")
    later = desk.poll(desk.submit(a=GOOD)).refusal
    lab.fail("create", error(400, said, code="token_limit_exceeded"))
    with pytest.raises(TurnedAway) as raised:
        desk.submit(b=GOOD)
    for refusal in (later, raised.value.refusal):
        assert (refusal.limit, refusal.most_tokens) == ("tokens", 1_350_000)
        assert KEY not in refusal.fault.message


def test_a_failed_poll_may_be_made_again(desk, lab, monkeypatch):
    batch = desk.submit(a=GOOD)
    for answer in (RESET, error(429), error(500), error(502), Raw(200, {}), Raw(200, "{", length=9)):
        lab.fail("poll", answer, answer)  # aiohttp itself repeats a GET that a kept connection dropped
        with pytest.raises(Unanswered):
            desk.poll(batch)
        lab.failures.clear()
    assert desk.poll(batch).has_ended
    with pytest.raises(Faulted, match="404"):
        desk.poll("unknown")
    monkeypatch.setattr(calls, "SILENT_SECONDS", 0.05)
    lab.fail("poll", Raw(200, ["{", "}"], drip=2))
    with pytest.raises(Unanswered, match="no answer"):
        desk.poll(batch)


def test_a_refused_key_is_renewed_once(desk, lab):
    desk.connect(key_env=None, key_command="echo >> runs; echo token-number-$(wc -l < runs | tr -d ' ')")
    lab.fail("create", error(401))
    batch = desk.submit(a=GOOD)
    assert len(lab.batches) == 1
    assert "token-number-2" in str(lab.calls[-1].headers)
    lab.fail("poll", error(401), error(401))
    with pytest.raises(Faulted, match="401"):
        desk.poll(batch)


@pytest.mark.parametrize("clock_ahead", [0, -3 * 86400, 3 * 86400])
def test_a_batch_is_found_on_any_page_whatever_the_clocks_say(desk, lab, clock_ahead):
    lab.page_size, lab.clock_ahead = 2, clock_ahead
    ours = desk.submit(a=GOOD, b=GOOD)
    for number in range(5):
        desk.submit("another", **{f"x{number}": GOOD, f"y{number}": GOOD})
    assert desk.find("a", "b") == Search(ours, True)
    assert desk.find("a", "b", others=[ours]) == Search(None, True)


def test_a_batch_that_is_listed_late_is_found(desk, lab):
    ours = desk.submit(a=GOOD)
    lab.fail("list", Raw(200, {"data": [], "has_more": False}))
    assert desk.find("a") == Search(ours, True)


def test_a_list_that_does_not_end_proves_nothing(desk, lab):
    lab.fail("list", Raw(200, {"data": [], "has_more": True}))
    with pytest.raises(Unanswered):
        desk.find("a")


def test_old_batches_are_not_paged_through(desk, lab):
    lab.page_size = 2
    for number in range(6):
        desk.submit("another", **{f"x{number}": GOOD})
        lab.batches[-1].created -= 86400 * (9 - number)
    assert desk.find("a", since=time.time() - 86400) == Search(None, True)
    assert lab.count("list") == 1


@pytest.mark.parametrize("desk", ["anthropic"], indirect=True)
def test_only_results_prove_whose_a_batch_is_at_anthropic(desk, lab):
    lab.hold()
    desk.submit(x=GOOD, y=GOOD)
    assert desk.find("a") == Search(None, True)
    assert desk.find("a", "b") == Search(None, False)
    lab.release()
    lab.fail("results", error(404))
    assert desk.find("a", "b") == Search(None, False)
    assert desk.find("a", "b") == Search(None, True)


def test_which_providers_have_no_batches():
    for dialect in (None, "anthropic", "openai"):
        assert why_no_batches(Provider("p", "openai", dialect=dialect)) is None
    for word, settings in {
        "local": {"local": True},
        "Bedrock": {"platform": "bedrock"},
        "Azure": {"dialect": "azure"},
        "ollama": {"dialect": "ollama"},
        "workers": {"task_queue": "q"},
    }.items():
        assert word in why_no_batches(Provider("p", "openai", **settings))
