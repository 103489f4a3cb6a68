"""How Anthropic and OpenAI bill a prompt, by their guides to prompt caching and their price lists of December 2026.

This shares no code or data with haltline. A token is four characters. No entry expires, as no run lasts five minutes.
"""

import json
from collections import Counter
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

CHARACTERS = 4  # to a token
STEP = 128  # tokens. Before GPT-5.6, OpenAI caches prefixes in steps of this size, without being asked
LOOK_BACK = 20  # Anthropic looks for an entry at so many blocks, counting back from each mark
MOST_MARKS = 4


@dataclass(frozen=True)
class Model:
    """Prices are in dollars per million tokens. Everything in a batch costs half."""

    api: str
    caching: str  # marks, breakpoints or automatic
    least_prefix: int
    input: float
    read: float
    write: float
    output: float


MODELS = {
    "claude-sonnet-5-5": Model("anthropic", "marks", 512, input=2, read=0.1, write=2.5, output=10),
    "claude-haiku-4-5": Model("anthropic", "marks", 4096, input=1, read=0.1, write=1.25, output=5),
    "gpt-6-luna": Model("openai", "breakpoints", 1024, input=0.1, read=0.01, write=0.125, output=0.5),
    "gpt-5.4-mini": Model("openai", "automatic", 1024, input=0.75, read=0.075, write=0.75, output=4.5),
}


class Block(NamedTuple):
    text: str
    is_marked: bool = False
    for_an_hour: bool = False


class Used(NamedTuple):
    """What is read and written is part of what is sent, and what is written for an hour is part of what is written."""

    sent: int
    read: int = 0
    written: int = 0
    for_an_hour: int = 0
    made: int = 0

    def usd(self, model, in_batch):
        plain = self.sent - self.read - self.written
        writes = (self.written - self.for_an_hour) * model.write + self.for_an_hour * 2 * model.input
        usd = (plain * model.input + self.read * model.read + writes + self.made * model.output) / 1e6
        return usd / 2 if in_batch else usd


def tokens(text):
    return len(text) // CHARACTERS


def blocks_of(body):
    """The prompt is in the order in which it is cached: tools, the reply's schema, instructions, and then messages."""
    blocks = [_block(tool) for tool in body.get("tools") or []]
    schema = body.get("response_format") or (body.get("output_config") or body.get("text") or {}).get("format")
    if schema:
        blocks.append(_block(schema))
    contents = [body.get("system"), body.get("instructions")]
    contents += [message.get("content", [message]) for message in body.get("messages") or body["input"]]
    for content in filter(None, contents):
        blocks += map(_block, [{"text": content}] if isinstance(content, str) else content)

    mark = body.get("cache_control")
    is_implicit = (body.get("prompt_cache_options") or {}).get("mode") != "explicit"
    if mark or (MODELS[body["model"]].caching == "breakpoints" and is_implicit):
        blocks[-1] = _block({"text": blocks[-1].text[:-1], "cache_control": mark or {"type": "ephemeral"}})
    if sum(block.is_marked for block in blocks) > MOST_MARKS:
        raise ValueError("a request has more cache marks than a service takes")
    return blocks


def _block(part):
    part = dict(part)
    mark = part.pop("cache_control", None) or part.pop("prompt_cache_breakpoint", None)
    text = part["text"] if "text" in part else json.dumps(part, separators=(",", ":"))
    return Block(f"{text}\n", bool(mark), bool(mark) and mark.get("ttl") == "1h")


class Cache:
    def __init__(self):
        self._entries = set()

    def look_up(self, body, blocks):
        """The result is the request's use of the cache, and the entries that can be read once its reply has begun."""
        model = MODELS[body["model"]]
        digest = sha256(f"{body['model']} {body.get('prompt_cache_key')}".encode())
        text = "".join(block.text for block in blocks)
        if model.caching == "automatic":
            size = STEP * CHARACTERS
            blocks = [Block(text[end - size : end], True) for end in range(size, len(text) + 1, size)]

        read, marks, length, reach = 0, [], 0, LOOK_BACK if model.caching == "marks" else 1
        for place, block in enumerate(blocks):
            digest.update(block.text.encode())
            length += len(block.text)
            if length // CHARACTERS < model.least_prefix:
                continue
            if digest.digest() in self._entries and any(later.is_marked for later in blocks[place : place + reach]):
                read = length // CHARACTERS
            if block.is_marked:
                marks.append((length // CHARACTERS, block.for_an_hour, digest.digest()))

        written = max([read, *(end for end, _, _ in marks)]) - read
        for_an_hour = max([read, *(end for end, is_long, _ in marks if is_long)]) - read
        if model.caching == "automatic":  # Its writes are free, and are not reported.
            written = 0
        return Used(tokens(text), read, written, for_an_hour), [entry for _, _, entry in marks]

    def store(self, entries):
        self._entries.update(entries)


def least(model, prompts, made, in_batch):
    """No order or marking of these prompts could cost less.

    Every line that all of them have, wherever it stands, is written once and read from then on. `made` is the number
    of tokens in all of the replies.
    """
    common = Counter(prompts[0].splitlines(keepends=True))
    for prompt in prompts[1:]:
        common &= Counter(prompt.splitlines(keepends=True))
    shared = tokens("".join(common.elements()))
    if model.caching == "automatic":
        shared -= shared % STEP
    if shared < model.least_prefix:
        shared = 0
    used = Used(sum(map(tokens, prompts)), read=shared * (len(prompts) - 1), written=shared, made=made)
    return used.usd(model, in_batch)
