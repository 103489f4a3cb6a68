"""The stored bodies of a coding agent's requests."""

import copy
import json
from functools import partial
from typing import Any

from hypothesis import given, settings
from hypothesis import strategies as st
from project import KEY

from haltline.protocol.secrets import Secrets
from haltline.runs.bodies import Bodies, read_body
from haltline.runs.contents import Contents
from haltline.runs.storage.ledger import in_memory

MARK = {"type": "ephemeral"}


def stored(ledger):
    """Every content, with its name."""
    ledger.commit()
    return b"".join(name + data for name, data in ledger._db.execute("SELECT digest, data FROM contents"))


def conversation(turns):
    """As an agent sends it: whole, with marks on its last two messages, a side branch now and then, and compacted."""
    messages = []
    for turn in range(turns):
        for role in ("assistant", "user"):
            messages.append({"role": role, "content": [{"type": "text", "text": f"{role} {turn:03} " * 40}]})
        if turn == 150:
            messages = [{"role": "user", "content": "A summary."}, *messages[-4:]]
        sent = copy.deepcopy(messages)
        for message in sent[-2:]:
            message["content"][-1]["cache_control"] = MARK
        body = {"model": "m", "system": "Be careful. " * 50, "messages": sent, "tools": [{"name": "shell"}]}
        yield body
        if turn % 10 == 0:
            yield body | {"messages": [*sent[:-1], {"role": "user", "content": "Give this a title."}]}


def size_of(turns):
    with in_memory() as ledger:
        contents = Contents(ledger, Secrets())
        bodies = Bodies(contents)
        sent = [(bodies.put(body), body) for body in conversation(turns)]
        for name, body in sent[::7]:
            assert read_body(name, contents.sealed_value) == body
        data = stored(ledger)
    assert data.count(b"user 005 " * 40) == data.count(b"Be careful. " * 50) == 1
    return len(data)


def test_ten_times_the_turns_take_ten_times_the_bytes():
    assert 9 < size_of(200) / size_of(20) < 10.5


KEYS = st.sampled_from(["messages", "input", "content", "cache_control", "role", ""])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
BLOCKS = st.lists(st.dictionaries(KEYS, st.none() | st.just(MARK), max_size=3), max_size=2)
MESSAGES = st.lists(VALUES | st.fixed_dictionaries({"content": BLOCKS}), max_size=3)


@settings(max_examples=40)
@given(st.dictionaries(KEYS, VALUES, max_size=2), st.sampled_from(["messages", "input"]), MESSAGES)
def test_any_body_is_read_back_exactly_and_is_left_as_it_was(fields, key, messages):
    body = {key: messages} | fields
    text = json.dumps(body)
    with in_memory() as ledger:
        contents = Contents(ledger, Secrets())
        name = Bodies(contents).put(body)
        assert json.dumps(read_body(name, contents.sealed_value)) == json.dumps(body) == text


def test_a_credential_is_sealed_wherever_it_is():
    block = {"type": "text", "text": f"LAB_KEY={KEY}", "cache_control": {"note": KEY}}
    body = {"system": KEY, "metadata": {KEY: 1}, KEY: 2, "messages": [{"role": "user", "content": [block]}]}
    with in_memory() as ledger:
        contents = Contents(ledger, Secrets({"LAB_KEY": KEY}))
        name = Bodies(contents).put(body)
        assert KEY.encode() not in stored(ledger)
        assert KEY not in json.dumps(read_body(name, contents.sealed_value))
        assert read_body(name, partial(contents.verbatim_value, kind=Any)) == body
