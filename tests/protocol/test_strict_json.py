"""JSON pointers, and replies that are less than one whole value."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lab import reply

from haltline.protocol import strict_json
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Contract
from haltline.protocol.reply.judge import judge

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@given(JSON, st.sampled_from([None, 2]), st.data())
def test_a_pointer_and_its_place_name_the_same_value(value, indent, data):
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    steps = []
    inner = value
    while isinstance(inner, dict | list) and inner:
        choices = list(inner) if isinstance(inner, dict) else range(len(inner))
        steps.append(data.draw(st.sampled_from(choices)))
        inner = inner[steps[-1]]
    assert strict_json.follow(strict_json.parse(text), strict_json.pointer(steps)) == inner
    assert json.JSONDecoder().raw_decode(text, strict_json.locate(text, steps))[0] == inner


@given(JSON, st.data())
def test_no_part_of_a_reply_passes_for_the_whole(value, data):
    whole, contract = reply(result=value), Contract("true", unwrap=("fence", "think"))
    assert judge(f"<think>{{}}</think>\n```json\n{whole}\n```", contract).strip() == whole
    part = whole[: data.draw(st.integers(0, len(whole) - 1))]
    with pytest.raises(Faulted) as raised:
        judge(part, contract)
    assert raised.value.fault.kind == "invalid_json"
