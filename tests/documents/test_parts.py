"""PDFs and images as each API's own parts: what is sent, what is refused, and what is reserved."""

import asyncio
import base64
import json
import math
import random
from types import SimpleNamespace

import pytest
from client import connect
from hypothesis import given
from hypothesis import strategies as st
from lab import APIS, Raw, Says, reply
from msgspec import structs
from project import KEY, REPOSITORY
from strict import strictly

from haltline.planner.engine.sending import attachments
from haltline.planner.engine.sending.prices import Prices
from haltline.protocol.config import Provider, Temporal
from haltline.protocol.dialects.media import most_tokens, takes_pdfs, too_much
from haltline.protocol.dialects.table import DIALECTS
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Call, Contract, Media, Prompt, Request, Round, Tool, ToolResult, Turn
from haltline.protocol.secrets import Secrets
from haltline.subagents.coding.holding import held
from haltline.subagents.senders import exchange
from haltline.subagents.senders.temporal import shared
from haltline.subagents.senders.temporal.planner_side import Remote

SAMPLES = REPOSITORY / "tests/documents/samples"
PDF = Media("in/Invoice.PDF, pages 1-2", "application/pdf", (SAMPLES / "invoice.pdf").read_bytes(), 2, 900)
PNG = Media("in/scan.png", "image/png", (SAMPLES / "scan.png").read_bytes(), width=800, height=600)
TOOLS = [Tool("look", "look", "", {"type": "object", "properties": {}})]
PRICES = Prices(SimpleNamespace(providers={}))
GOOD = Says(reply())


def encoded(media):
    return base64.b64encode(media.data).decode()


def request(*media, api="openai", model="m", shared="", **keys):
    return Request("lab", api, model, Prompt("s", [], shared, "the task", media), Contract(), 1000, 30, **keys)


def looked(*media):
    """A round of two calls, of which the first returned these."""
    turn = Turn("", [Call("call1", "look", {}), Call("call2", "look", {})], "elsewhere", None)
    return Round(turn, {0: ToolResult(True, "here", media=media), 1: ToolResult(True, "nothing")})


def send(lab, asked, step=GOOD):
    async def main():
        client = connect(asked.api, lab.url(asked.api, asked.dialect), KEY)
        try:
            return await exchange.exchange(asked, client, Secrets({"LAB_KEY": KEY}), lambda _: None)
        finally:
            await client.close()

    lab.on("", strictly(step))
    return asyncio.run(main())


@pytest.mark.parametrize(
    ("dialect", "api"), [*((None, api) for api in APIS), *((n, r.api) for n, r in DIALECTS.items())]
)
def test_each_service_takes_what_it_is_sent_and_each_file_follows_its_name(lab, dialect, api):
    media = (PDF, PNG) if takes_pdfs(Provider("lab", api, dialect=dialect)) else (PNG,)
    rounds = [Round(note="first note"), looked(*media), Round(note="second note")]
    assert send(lab, request(*media, api=api, dialect=dialect, tools=TOOLS, rounds=rounds)).fault is None
    text = json.dumps(lab.seen()[0].body)
    files = [words for each in media for words in (each.name, encoded(each))]
    at = 0
    for words in (*files, "the task", "first note", *files, "second note"):
        at = text.index(words, at) + len(words)


@pytest.mark.parametrize(("api", "dialect"), [("anthropic", None), ("openai", "openrouter")])
def test_the_cache_is_marked_after_what_all_units_share(lab, api, dialect):
    media = (structs.replace(PDF, shared=True), PNG)
    asked = request(*media, api=api, dialect=dialect, model="anthropic/claude", shared="for all", cache_key="k")
    assert send(lab, asked).fault is None
    parts = lab.seen()[0].body["messages"][-1]["content"]
    assert ["cache_control" in part for part in parts] == [False, False, True, False, False, False]
    assert encoded(PDF) in str(parts[1]) and parts[2]["text"] == "for all" and encoded(PNG) in str(parts[4])
    assert send(lab, structs.replace(asked, tools=TOOLS, rounds=[looked(PNG)])).fault is None
    assert "cache_control" in lab.seen()[1].body["messages"][-1]["content"][-1]


def sized(media, size):
    return structs.replace(media, name="big", data=bytes(size))


CLAUDE = Provider("lab", "anthropic")
WIDE = structs.replace(PNG, name="big", width=2001)


@pytest.mark.parametrize(
    ("provider", "model", "most", "more", "words"),
    [
        (CLAUDE, "m", [sized(PDF, 23_000_000)], [sized(PDF, 1_100_000)], "32.00 MB"),
        (CLAUDE, "claude-opus-4-6", [PDF] * 300, [WIDE], "at most 600"),
        (CLAUDE, "us.anthropic.claude-haiku-4-5-20251001-v1:0", [PDF] * 50, [WIDE], "at most 100"),
        (CLAUDE, "m", [WIDE] * 20, [PNG], "2,000 a side"),
        (CLAUDE, "m", [structs.replace(WIDE, width=8000)], [structs.replace(WIDE, height=8001)], "8,000 a side"),
        (structs.replace(CLAUDE, platform="vertex"), "m", [sized(PNG, 3_900_000)], [sized(PNG, 4_000_000)], "an image"),
        (structs.replace(CLAUDE, platform="bedrock"), "m", [sized(PDF, 14_000_000)], [sized(PDF, 10**6)], "20.00 MB"),
        (Provider("lab", "openai"), "m", [sized(PDF, 50_000_000)], [sized(PDF, 10_000)], "50.00 MB"),
        (Provider("lab", "openai", dialect="groq"), "m", [PNG] * 5, [WIDE], "at most 5"),
        (Provider("lab", "openai", dialect="azure"), "m", [PNG], [sized(PDF, 1)], "takes none"),
        (Provider("lab", "openai", dialect="gemini"), "m", [PDF], [Media("big", "image/gif", b"")], "takes only"),
        (Provider("lab", "openai", dialect="deepseek"), "deepseek-chat", [], [WIDE], "takes none"),
        (Provider("local", "openai", local=True), "m", [], [WIDE], "takes none"),
    ],
)
def test_a_limit_is_named_with_the_file_that_passes_it(provider, model, most, more, words):
    assert too_much(provider, model, most, 1000) is None
    problem = too_much(provider, model, [*most, *more], 1000)
    assert "big" in problem and words in problem


def tiles(width, height):
    """As OpenAI describes it: into a square of 2,048, and then down to a shorter side of 768."""
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    return math.ceil(int(width * scale) / 512) * math.ceil(int(height * scale) / 512)


@given(st.integers(1, 8000), st.integers(1, 8000))
def test_an_image_reserves_no_less_than_the_published_formulas_bill(width, height):
    patches = math.ceil(width / 32) * math.ceil(height / 32)
    billed = {
        "claude-opus-4-7": min(4784, math.ceil(width / 28) * math.ceil(height / 28)),
        "gpt-4o": 85 + 170 * tiles(width, height),
        "gpt-4o-mini": 2833 + 5667 * tiles(width, height),
        "gpt-4.1-nano": min(patches, 1536) * 2.46,
        "gpt-5.5": patches * 1.2,
        "gemini-3-pro": 2240,
    }
    image = structs.replace(PNG, width=width, height=height)
    assert all(most_tokens(image, model, None) >= tokens for model, tokens in billed.items())


def test_the_worst_case_goes_by_pages_and_pixels_and_not_by_bytes():
    def worst(*media, **keys):
        return PRICES.worst_case(request(*media, model="claude-opus-4-7", **keys)).tokens

    assert worst(sized(PDF, 10)) == worst(sized(PDF, 10**6))
    assert 2 * (4784 + 3000) < worst(PDF) - worst() < 2 * 8500
    assert 638 < worst(PNG) - worst() == worst(rounds=[looked(PNG)]) - worst(rounds=[looked()]) < 1000


@pytest.mark.parametrize("api", APIS)
def test_an_error_that_quotes_the_request_keeps_its_words(lab, api):
    def quoting(seen):
        return Raw(400, {"error": {"message": f"Cannot read {encoded(PDF)[:30_000]}: the page is torn"}})

    answer = send(lab, request(PDF, api=api), quoting)
    assert "the page is torn" in answer.fault.message and "the page is torn" in answer.sample
    assert len(answer.sample) < 200


@pytest.mark.parametrize("asked", [request(PNG), request(rounds=[looked(PDF)])])
def test_files_travel_whole(asked):
    assert shared.unpack(shared.pack(asked), Request).all_media == asked.all_media


def test_a_file_that_may_not_enter_temporal_is_named():
    remote = Remote(Temporal(None, None, "queue"), {}, {}, Secrets({"LAB_KEY": KEY}))
    remote.vet(request(PDF, sized(PDF, 3_000_000)))
    noise = Media("noise.pdf", "application/pdf", random.Random(0).randbytes(2_100_000))
    with pytest.raises(Faulted, match=r"2 MB compressed.*noise\.pdf"):
        remote.vet(request(PNG, noise))
    with pytest.raises(Faulted, match=r"key\.pdf holds a credential"):
        remote.vet(request(Media("key.pdf", "application/pdf", b"%PDF \xff " + KEY.encode())))


def agents_request(api, part):
    asked = {"input" if api == "openai-responses" else "messages": [{"role": "user", "content": [part]}]}
    asked = held(json.dumps(asked).encode(), {}, {}, request(api=api, model="claude-opus-4-7"), has_final=False)
    return attachments.measured_forwarded(asked)


def pdf_part(api, data):
    file = {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}
    return {
        "anthropic": {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}},
        "openai": {"type": "file", "file": file},
        "openai-responses": {"type": "input_file", **file},
    }[api]


@pytest.mark.parametrize("api", APIS)
def test_an_agents_pdf_is_reserved_by_its_pages_or_not_sent(api):
    asked = agents_request(api, pdf_part(api, encoded(PDF)))
    (pdf,) = asked.forwarded.media
    assert pdf.pages * 7784 < PRICES.worst_case(asked).tokens < pdf.pages * 8000 + 3000
    assert encoded(PDF) in str(asked.forwarded.body)
    for broken in (encoded(PDF)[:400], "not base64"):
        with pytest.raises(Faulted, match="cannot be known beforehand"):
            agents_request(api, pdf_part(api, broken))


def test_an_agents_image_is_reserved_by_its_pixels_where_they_can_be_read():
    def worst(data):
        part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        return PRICES.worst_case(agents_request("openai", part)).tokens

    assert worst(encoded(PNG)) < 8000 and worst("AAAA") > 48_169
