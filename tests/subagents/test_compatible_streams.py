"""Streams as compatible servers send them. The envelope may vary, and the model's output may not."""

import json
import random
from itertools import pairwise

import pytest
from lab import APIS, Raw, Says, reply, sse
from test_blame import ask, named, stream

KEEP_ALIVES = [": ping\n\n", "event: ping\n\n", "data:\n\n", sse("{}"), sse("null"), sse("keep-alive"), sse(": ping")]
KEEP_ALIVES += [sse({"type": "ping"}), sse({"type": "keepalive", "sequence_number": 3})]
EMPTY_CHUNKS = [
    sse({"choices": None}),
    sse({"choices": [None]}),
    sse({"id": "other", "object": "chat.completion.chunk", "created": 1}),
    sse({"choices": [{"delta": None, "finish_reason": ""}], "usage": None, "error": None}),
    sse({"choices": [{"delta": {"content": None, "tool_calls": None, "reasoning_details": None}}]}),
    sse({"choices": [{"delta": {"tool_calls": [None]}}]}),
]
WORDS = ["ping", "null", "{}", "[DONE]", "data: ", ": ", "0", " ", "\n", "é", "}"]  # text that looks like envelope


def chunk(finish=None, **delta):
    return sse({"choices": [{"delta": delta, "finish_reason": finish}]})


def pieces(chance, text):
    cuts = sorted(chance.sample(range(1, len(text)), min(len(text) - 1, chance.randrange(8))))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def with_noise(chance, events, noise):
    body = "".join("".join(chance.choices(noise, k=chance.randrange(3))) + event for event in events)
    return Raw(200, body.replace("\n", chance.choice(["\n", "\r\n"])))


def some_text(chance):
    return "".join(chance.choices(WORDS, k=6))


def call_events(chance, calls):
    """One server's habits, held to for a whole reply."""
    numbering = chance.choice(["own", "zero", "none"])
    ids = chance.choice(["once", "repeated", "changing"])
    repeats_name = chance.random() < 0.5 and (ids != "once" or numbering != "none")
    for number, (name, arguments) in enumerate(calls):
        for step, piece in enumerate(["", *pieces(chance, json.dumps(arguments))]):
            later_id = {"once": None, "repeated": f"c{number}", "changing": f"c{number}-{step}"}[ids]
            delta = {
                "index": {"own": number, "zero": 0, "none": None}[numbering],
                "id": later_id if step else f"c{number}",
                "function": {"name": name if repeats_name or not step else "", "arguments": piece},
            }
            yield chunk(tool_calls=[delta])


@pytest.mark.parametrize("api", APIS)
def test_keep_alives_change_nothing(lab, api):
    chance = random.Random(1)
    texts = [reply(summary=f"x{some_text(chance)}") for _ in range(60)]
    streams = [[f"{event}\n\n" for event in stream(api, Says(text)).split("\n\n")] for text in texts]
    answers = ask(lab, api, *[with_noise(chance, events, KEEP_ALIVES) for events in streams])
    assert [(answer.reply, answer.usage.output_tokens) for answer in answers] == [(text, 20) for text in texts]


def test_text_and_calls_come_through_any_envelope_unchanged(lab):
    chance, steps, expected = random.Random(2), [], []
    for _ in range(300):
        words = chance.choices(WORDS, k=6)
        calls = [(chance.choice("ab"), {"x": {"y": some_text(chance)}}) for _ in range(chance.randint(1, 3))]
        events = [*(chunk(content=word) for word in words), *call_events(chance, calls), chunk("tool_calls")]
        steps.append(with_noise(chance, events, KEEP_ALIVES + EMPTY_CHUNKS))
        expected.append(("".join(words), [(f"c{number}", *call) for number, call in enumerate(calls)]))
    turns = [answer.turn for answer in ask(lab, "openai", *steps)]
    assert [(turn.text, [(call.id, call.name, call.arguments) for call in turn.calls]) for turn in turns] == expected


@pytest.mark.parametrize("piece", [chunk(content=0), chunk(content=False), sse({"response": "0"}), sse("0")])
def test_what_may_be_the_models_text_is_never_passed_over(lab, piece):
    (answer,) = ask(lab, "openai", Raw(200, chunk(content='{"summary": "1') + piece + chunk("stop", content='"}')))
    assert named(answer) == ("gateway_error", "not_a_reply")


def test_a_broken_call_is_not_mended_or_hidden_by_the_next(lab):
    calls = [("c1", '{"x": '), ("c2", '{"x": 1}')]
    deltas = [{"index": 0, "id": id_, "function": {"name": "any", "arguments": text}} for id_, text in calls]
    (answer,) = ask(lab, "openai", Raw(200, chunk("tool_calls", tool_calls=deltas)))
    assert named(answer) == ("invalid_json", "arguments")


def test_an_error_that_is_the_whole_event_keeps_its_reason(lab):
    (answer,) = ask(lab, "openai", Raw(200, sse({"object": "error", "message": "The engine died."})))
    assert named(answer) == ("gateway_error", "error_object") and "The engine died." in answer.fault.message


@pytest.mark.parametrize("api", APIS)
def test_keep_alives_alone_are_no_reply(lab, api):
    (answer,) = ask(lab, api, Raw(200, "".join(KEEP_ALIVES) + sse("[DONE]")))
    assert named(answer) == ("gateway_error", "finish_reason")


def test_a_response_may_end_with_null_for_its_output(lab):
    item = {"type": "message", "content": [{"type": "output_text", "text": reply()}]}
    ending = {"type": "response.completed", "response": {"status": "completed", "output": None}}
    (answer,) = ask(lab, "openai-responses", Raw(200, sse({"type": "response.output_item.done", "item": item}, ending)))
    assert answer.reply == reply()
