"""A value that breaks its schema is named by its true place, at a cost that does not explode."""

import json
import subprocess
import sys

import pytest
from capped import capped
from hypothesis import given
from hypothesis import strategies as st
from lab import reply

from haltline.protocol import strict_json
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Contract
from haltline.protocol.reply.judge import judge
from haltline.protocol.reply.violations import violation

KEYS = st.sampled_from(["", "0", "1", "01", "+1", "-1", "007", "a", "~", "/", "~1", "a/b", "%41", "\u0661", "9" * 30])
NODE = {"$ref": "#/$defs/node"}


def tagged(op):
    return {"type": "object", "properties": {"args": {"type": "array", "items": NODE}, "op": {"const": op}}}


BRANCHES = [{"type": "string"}, tagged("and"), tagged("or"), tagged("not")]
NAMED = {f"b{number}": branch for number, branch in enumerate(BRANCHES)}
RECURSIVE = {
    "anyOf": {"$defs": {"node": {"anyOf": BRANCHES}}, **NODE},
    "oneOf": {"$defs": {"node": {"oneOf": BRANCHES}}, **NODE},
    "by-reference": {"$defs": {"node": {"oneOf": [{"$ref": f"#/$defs/{name}"} for name in NAMED]}, **NAMED}, **NODE},
    "closed": {"$defs": {"node": {"anyOf": BRANCHES, "unevaluatedProperties": False}}, **NODE},
    "twice": {"$defs": {"node": {"allOf": [{"anyOf": BRANCHES}, {"anyOf": BRANCHES}]}}, **NODE},
    "with-an-id": {"$id": "https://example.com/tree", "$defs": {"node": {"anyOf": BRANCHES}}, **NODE},
    "draft-6": {"$schema": "http://json-schema.org/draft-06/schema#", "$defs": {"node": {"anyOf": BRANCHES}}, **NODE},
}
DEEP = """
import sys
from haltline.protocol.reply.violations import violation
tree = 1
for _ in range(40):
    tree = {"args": ["fine", tree], "op": "not"}
assert violation(sys.argv[1], tree)[0] == ["args", 1] * 40
"""


@pytest.mark.parametrize("name", RECURSIVE)
def test_one_wrong_leaf_deep_in_a_recursive_schema_is_found(name):
    """Explaining every branch at every level would take 3**40 steps, and be killed."""
    argv = [sys.executable, "-c", DEEP, json.dumps(RECURSIVE[name])]
    assert subprocess.run(argv, preexec_fn=capped).returncode == 0


@given(st.lists(KEYS | st.just(0), max_size=4), st.lists(KEYS, max_size=4))
def test_the_pointer_and_the_mark_name_the_wrong_value_whatever_its_keys(steps, other_keys):
    schema = {"type": ["object", "array", "integer"], "items": {"$ref": "#"}, "additionalProperties": {"$ref": "#"}}
    value = "wrong"
    for step in reversed(steps):
        value = [value] if step == 0 else {**dict.fromkeys(other_keys, 1), step: value}
    text = reply(result=value)
    with pytest.raises(Faulted) as raised:
        judge(text, Contract(json.dumps(schema)))
    assert raised.value.fault.message.startswith(strict_json.pointer(["result", *steps]) + ": ")
    assert text[raised.value.offset :].startswith('"wrong"')


@pytest.mark.parametrize(
    ("schema", "value", "steps", "keyword"),
    [
        ({"anyOf": [{"type": "string", "maxLength": 1}, {"type": "null"}]}, "long", [], "maxLength"),
        ({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {}, [], "anyOf"),
        ({"oneOf": [{"minimum": 0}, {"maximum": 9}]}, 5, [], "oneOf"),
        ({"propertyNames": {"anyOf": [{"maxLength": 1}]}}, {"long": 1}, [], "anyOf"),
        ({"anyOf": [{"properties": {"k": {"enum": [tag]}, "n": {"type": kind}}}
                    for tag, kind in (("a", "string"), ("b", "null"))]}, {"k": "b", "n": 1}, ["n"], "type"),
        ({"properties": {"a": {"anyOf": [{"items": {"type": "null"}}]}, "b": {"$ref": "#/properties/a/anyOf/0/items"}}},
         {"b": 1}, ["b"], "type"),
    ],
)  # fmt: skip
def test_a_union_is_followed_only_into_the_branch_that_was_meant(schema, value, steps, keyword):
    assert violation(json.dumps(schema), value)[:2] == (steps, keyword)
