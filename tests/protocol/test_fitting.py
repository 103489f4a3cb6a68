"""Schemas as generators write them are fitted to each provider, and still accept the same values."""

import json
import random
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, ConfigDict, Field

from haltline.protocol.dialects import schema_limits
from haltline.protocol.dialects.schema_limits import AZURE, CLAUDE, OPENAI
from haltline.protocol.messages import Tool
from haltline.protocol.reply.schema import Constraint
from haltline.protocol.reply.schemas.fitting import fitted
from haltline.protocol.reply.schemas.walk import Unfit
from haltline.protocol.reply.violations import validator

# Two schemas, "order" and "odd", as written by Zod 4.6 and by zod-to-json-schema for Zod 3.
ZOD = json.loads(Path(__file__).with_name("zod_samples.json").read_text())
NAMES = ["CLAUDE", "OPENAI", "AZURE", "GEMINI", "GRAMMAR"]
TEXT = {"type": "string"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def record(**keys):
    return {"type": "object", "properties": keys, "required": list(keys), "additionalProperties": False}


def many(count, schema):
    return record(**{f"f{n}": schema for n in range(count)})


def nested(levels):
    return record(a=nested(levels - 1)) if levels else TEXT


def accepts(schema, value):
    return validator(json.dumps(schema)).is_valid(value)


def constraint(schema, limits, files=False):
    return Constraint(schema, limits, files=files, review=False)


@pytest.mark.parametrize(
    ("limits", "most", "make", "words"),
    [
        (CLAUDE, 23, lambda n: {**many(n, TEXT), "required": []}, "24 optional properties"),
        (CLAUDE, 15, lambda n: many(n, {"type": ["string", "null"]}), "16 properties with a union type"),
        (OPENAI, 9, nested, "10 levels"),
        (OPENAI, 1000, lambda n: {"enum": list(range(n))}, "1,000 enum values"),
        (OPENAI, 300, lambda n: {"enum": [f"{i:050}" for i in range(n)]}, "15,000 characters"),
        (OPENAI, 119_980, lambda n: {"const": "x" * n}, "120,000 characters"),
        (AZURE, 97, lambda n: many(n, TEXT), "100 properties"),
        (AZURE, 4, nested, "5 levels"),
    ],
)
def test_limits_count_haltlines_own_keys(limits, most, make, words):
    assert constraint(make(most), limits).obstacle is None
    assert words in constraint(make(most + 1), limits).obstacle


TREE = record(children={"type": "array", "items": {"$ref": "#"}})


@pytest.mark.parametrize(
    ("schema", "takers"),
    [
        ({**TEXT, "pattern": "^[a-z]+$"}, "CLAUDE OPENAI"),
        ({**TEXT, "pattern": "^a{1,500}$"}, "OPENAI"),
        ({**TEXT, "pattern": "^(?!a)"}, ""),
        ({**TEXT, "default": "a", "examples": ["b"], "format": "cuid"}, " ".join(NAMES)),
        ({**TEXT, "format": "uri", "$schema": DRAFT_7}, "CLAUDE"),
        ({"type": "integer", "minimum": 0}, "OPENAI GEMINI GRAMMAR"),
        ({"const": True}, "CLAUDE OPENAI AZURE GRAMMAR"),
        ({"enum": ["a", None]}, " ".join(NAMES)),
        ({"type": "object", "properties": {"a": TEXT}}, "GEMINI GRAMMAR"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, ""),
        ({"type": "array", "prefixItems": [TEXT, TEXT], "items": False}, "OPENAI GEMINI GRAMMAR"),
        ({"type": "array", "prefixItems": [TEXT, {"type": "number"}], "items": False}, "GEMINI"),
        (TREE, "OPENAI AZURE GRAMMAR"),
        ({**TREE, "required": []}, "GEMINI GRAMMAR"),
    ],
)
def test_who_takes_what(schema, takers):
    assert [name for name in NAMES if not constraint(schema, getattr(schema_limits, name)).obstacle] == takers.split()


@pytest.mark.parametrize("name", NAMES)
def test_replies_with_files_fit_every_providers_schema(name):
    schema = constraint(None, getattr(schema_limits, name), files=True).schema(["a", "b"])
    files = [{"path": "a", "content": ""}, {"path": "b", "old": "x", "new": "y"}, {"path": "b", "delete": True}]
    assert accepts(schema, {"summary": "", "files": files, "blocked": None})
    assert not accepts(schema, {"summary": "", "files": [{"path": "c", "content": ""}], "blocked": None})
    entries = [entry["properties"] for entry in schema["properties"]["files"]["items"]["anyOf"]]
    firsts = ["path", "old", "delete"] if name in ("OPENAI", "AZURE") else ["path"] * 3
    assert [next(iter(entry)) for entry in entries] == firsts
    assert ("enum" in entries[2]["delete"]) == (name != "GEMINI")


@pytest.mark.parametrize(("count", "are_listed"), [(333, True), (334, False)])
def test_too_many_paths_are_not_listed(count, are_listed):
    schema = constraint(None, OPENAI, files=True).schema([f"file-{n}" for n in range(count)])
    assert ("file-1" in json.dumps(schema)) == are_listed


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Cash(Closed):
    amount: float
    kind: Literal["cash"]


class Card(Closed):
    amount: float
    kind: Literal["card"]


class Order(Closed):
    size: Size = Field(description="Of the box.", examples=["small"])
    day: date
    note: str | None
    pay: Annotated[Cash | Card, Field(discriminator="kind")]


@pytest.mark.parametrize("name", NAMES)
def test_a_pydantic_model_is_constrained(name):
    made = constraint(Order.model_json_schema(), getattr(schema_limits, name))
    assert made.obstacle is None
    schema = made.schema(())
    order = {"size": "small", "day": "2026-01-02", "note": None, "pay": {"amount": 1, "kind": "card"}}
    assert accepts(schema, {"summary": "", "blocked": None, "result": order})
    assert not accepts(schema, {"summary": "", "blocked": None, "result": {**order, "size": "huge"}})
    assert not any(word in json.dumps(schema) for word in ("oneOf", "discriminator", "examples"))
    assert next(iter(schema["$defs"]["Card"]["properties"])) == ("kind" if name in ("OPENAI", "AZURE") else "amount")


@pytest.mark.parametrize("limits", [CLAUDE, OPENAI], ids=["claude", "openai"])
@pytest.mark.parametrize("sample", [name for name in ZOD if name.endswith("order")])
def test_a_zod_schema_is_constrained(sample, limits):
    made = constraint(ZOD[sample], limits)
    assert made.obstacle is None
    order = {"id": "00000000-0000-0000-0000-000000000000", "count": 1, "note": None, "home": {"street": "a"}}
    order |= {"work": {"street": "b"}, "pay": {"amount": 1, "kind": "card", "last": "1234"}}
    for change, is_valid in [({}, True), ({"work": {"street": 1}}, False), ({"pay": {"kind": "card"}}, False)]:
        assert accepts(ZOD[sample], order | change) == is_valid
        assert accepts(made.schema(()), {"summary": "", "blocked": None, "result": order | change}) == is_valid


@pytest.mark.parametrize("sample", [name for name in ZOD if name.endswith("odd")])
def test_a_zod_schema_that_cannot_be_constrained_still_judges(sample):
    value = {"email": "a@example.com", "url": "https://example.com", "at": "2026-01-02T03:04:05Z", "point": [1, 2]}
    value |= {"pair": ["a", 1], "counts": {"a": 1}, "slug": "a-b.c", "emoji": "😀", "cuid": "c123456789"}
    value |= {"span": "P1D", "b": "AAAA", "starts": "a:b-c"}
    assert accepts(ZOD[sample], value)
    assert not accepts(ZOD[sample], {**value, "slug": "a b"}) and not accepts(ZOD[sample], {**value, "pair": [1, 1]})
    assert constraint(ZOD[sample], OPENAI).obstacle


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^[\w-.]+$", "a-.", ","),
        (r"^[.-\d]+$", "1-.", "/"),
        (r"^[+--]$", ",", "."),
        (r"^[a-z[\]|.-]+$", "[]-", "A"),
        (r"^\<a\>\:$", "<a>:", "a:"),
        (r"^{{\w+}}]$", "{{a}}]", "a"),
        (r"^a{2}$", "aa", "a{2}"),
        (r"^[^]$", "\n", ""),
        (r"^a[]?$", "a", "a]"),
        (r"^\ud83d\ude00\p{L}$", "😀é", "é"),
    ],
)
def test_patterns_mean_what_they_do_in_javascript(pattern, good, bad):
    assert accepts({"pattern": pattern}, good) and not accepts({"pattern": pattern}, bad)


SCALARS = [None, True, False, 0, 1, 1.5, "a", "b", ""]


def some_schema(rng, depth, is_old, refs):
    def inner():
        return some_schema(rng, depth - 1, is_old, refs)

    leaves = [{"type": rng.choice(["string", "integer", "number", "boolean", ["string", "null"]])}]
    leaves += [{"const": rng.choice(SCALARS)}, {"enum": rng.sample(SCALARS[4:] + SCALARS[:1], 2)}]
    leaves += [{"$ref": ref} for ref in refs]
    shape = rng.choice(["leaf", "record", "tagged", "anyOf", "oneOf", "allOf", "list", "tuple"]) if depth else "leaf"
    if shape == "leaf":
        schema = rng.choice(leaves)
    elif shape == "record":
        schema = record(**{key: inner() for key in rng.sample("xyz", 2)})
    elif shape == "tagged":
        schema = {"oneOf": [record(x=inner(), y={"const": rng.choice("abc")}) for _ in range(2)]}
        for branch in schema["oneOf"]:
            branch["required"] = rng.choice([["x", "y"], ["x", "y"], ["x"]])
    elif shape == "list":
        schema = {"type": "array", "items": inner()}
    elif shape == "tuple":
        places, rest = ("items", "additionalItems") if is_old else ("prefixItems", "items")
        first = inner()
        schema = {"type": "array", places: [first, rng.choice([first, inner()])]}
        schema |= rng.choice([{rest: False}, {"maxItems": 2}, {"maxItems": 3}, {}])
    else:
        schema = {shape: [inner() for _ in range(rng.randint(1, 2))]}
    return rng.choice([{}, {}, {}, {"title": "T", "default": 1}, {"minLength": 0}, {"type": "string"}]) | schema


def some_value(rng, depth):
    shape = rng.choice(["scalar", "list", "object"]) if depth else "scalar"
    if shape == "list":
        return [some_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    if shape == "object":
        return {key: some_value(rng, depth - 1) for key in rng.sample("xyz", rng.randint(1, 2))}
    return rng.choice(SCALARS)


@pytest.mark.parametrize("name", NAMES)
def test_a_fitted_schema_accepts_exactly_what_the_original_does(name):
    """A second validator, which knows nothing of haltline's spelling, judges the original."""
    rng = random.Random(name)
    values = SCALARS + [some_value(rng, rng.randint(1, 2)) for _ in range(60)]
    values += [{"x": value, "y": tag} for value in SCALARS for tag in "ab"] + [{"x": value} for value in SCALARS]
    reworded = accepted = 0
    for _ in range(250):
        is_old = rng.random() < 0.5
        home = "definitions" if is_old else "$defs"
        schema = some_schema(rng, rng.randint(1, 2), is_old, [f"#/{home}/A", f"#/{home}/B/properties/a~1b"])
        schema[home] = {"A": some_schema(rng, 1, is_old, []), "B": record(**{"a/b": some_schema(rng, 0, is_old, [])})}
        if is_old:
            schema["$schema"] = DRAFT_7
        try:
            fit = fitted(schema, getattr(schema_limits, name))
        except Unfit:
            continue
        original = jsonschema.validators.validator_for(schema)(schema)
        verdicts = [original.is_valid(value) for value in values]
        assert list(map(validator(json.dumps(fit)).is_valid, values)) == verdicts, (schema, fit)
        reworded += 1
        accepted += sum(verdicts)
    assert reworded > 50 and accepted > 150


@pytest.mark.parametrize(
    ("schema", "good", "required"),
    [
        ({"type": "object"}, {}, None),
        ({"type": "object", "anyOf": [record(id=TEXT), record(name=TEXT)]}, {"name": "a"}, []),
        ({"oneOf": [record(op={"const": 1}), record(op={"const": 2}, n=TEXT)]}, {"op": 2, "n": ""}, ["op"]),
        ({"allOf": [{"properties": {"a": TEXT}}, {"required": ["a"]}]}, {"a": ""}, ["a"]),
        (
            {"$ref": "#/definitions/A", "definitions": {"A": record(a={"$ref": "#/definitions/B"}), "B": TEXT}},
            {"a": ""},
            ["a"],
        ),
        ({"anyOf": [record(a=TEXT), record(b={"$ref": "#/anyOf/0"})]}, {"b": {"a": ""}}, []),
        (record(a={**TEXT, "pattern": "^(?!x)"}, b={"type": "array"}), {"a": "", "b": [1]}, ["a", "b"]),
    ],
)
def test_a_tool_is_offered_as_one_object(schema, good, required):
    before = json.dumps(schema)
    offered = Tool("t", "t", "", schema).offered_schema
    assert json.dumps(schema) == before
    assert offered["type"] == "object" and offered.keys().isdisjoint({"$ref", "anyOf", "oneOf", "allOf"})
    assert offered["properties"].keys() >= good.keys() and offered.get("required") == required
    assert accepts(schema, good) and accepts(offered, good)
    assert '"pattern"' not in json.dumps(offered) and '"array"}' not in json.dumps(offered)


@pytest.mark.parametrize(
    "broken", [{"$ref": "#/nowhere"}, {"$ref": 1}, {"anyOf": 3}, {"$ref": "#"}, {"properties": None}]
)
def test_a_tool_with_a_broken_schema_is_still_offered(broken):
    offered = Tool("t", "t", "", broken).offered_schema
    assert (offered["type"], offered["properties"]) == ("object", {})
