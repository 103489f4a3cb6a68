"""What a provider is sent, and what `check` says, once a schema has been fitted."""

import json

from lab import gives, writes
from project import brief, question

import haltline

CODE = {"type": "string", "pattern": r"^[\w-.]+$", "examples": ["ab-c"]}


def test_the_provider_gets_the_fitted_schema_and_the_model_sees_the_original(project, lab):
    project.api = "openai"
    project.plan(question("a", output_schema=CODE))
    lab.on("a", gives("a b"))
    haltline.run()
    body = lab.seen()[0].body
    enforced = body["response_format"]["json_schema"]["schema"]["properties"]["result"]
    assert enforced == {"type": "string", "pattern": r"^[\w\-.]+$"}
    assert "ab-c" in body["messages"][0]["content"]
    assert project.fault("a") == ("invalid_schema", "pattern")


def test_check_names_the_limit_that_rules_out_constrained_output(project):
    project.api = "openai"
    project.plan(question("a", output_schema={"enum": list(range(1200))}))
    (checked,) = project.json("check")["briefs"]
    assert checked["output"] == "prompt" and "more than 1,000 enum values" in checked["output_reason"]


def test_examples_give_keys_in_the_order_that_is_enforced(project, lab):
    project.api = "openai"
    reply = {"summary": "s", "files": [{"path": "a.txt", "old": "x", "new": "y"}]}
    project.plan(brief("a", examples=[{"task": "t", "reply": reply}]))
    lab.on("a", writes({"a.txt": "text"}))
    assert haltline.run().state == "done"
    (example,) = [message for message in lab.seen()[0].body["messages"] if message["role"] == "assistant"]
    assert list(json.loads(example["content"])["files"][0]) == ["old", "new", "path"]
