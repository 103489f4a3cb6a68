"""A result fits its whole schema: its formats, and the validators of its class."""

import json
import sys
from datetime import datetime, time, timedelta

import pytest
from batching import lab as lab
from lab import gives
from project import question, rows
from pydantic import AwareDatetime, BaseModel, Field, HttpUrl, create_model, field_validator

import haltline
from haltline.protocol.reply.violations import violation

DATE = {"type": "string", "format": "date"}


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", ["2024-02-29"], ["31/02/2024", "2023-02-29", ""]),
        ("date-time", ["2024-01-31T09:30:00Z"], ["2024-01-31", "2024-01-31T09:30:00"]),
        ("time", ["09:30:00+01:00"], ["25:00:00Z"]),
        ("duration", ["P3D", "PT1H30S", "PT1.5S", "P1Y2D"], ["3 days", "P", "PT", "P1DT", "P1H", "P1D\n"]),
        ("email", ["a@example.org"], ["a at example.org"]),
        ("uri", ["https://example.org/a?b"], ["example.org"]),
        ("uuid", ["123e4567-e89b-12d3-a456-426614174000"], ["123"]),
        ("ipv4", ["192.0.2.1"], ["192.0.2.256"]),
        ("cuid", ["anything"], []),
    ],
)
def test_a_format_is_checked_and_explained(draft, name, good, bad):
    schema = json.dumps({"anyOf": [{"type": "string", "format": name}, {"type": "null"}], **draft})
    assert [violation(schema, value) for value in good] == [None] * len(good)
    for value in bad:
        _, keyword, message = violation(schema, value)
        assert keyword == "format" and "written as" in message


def test_a_format_binds_a_model_and_a_person(project, lab):
    project.plan(question("a", output_schema=DATE))
    lab.on("a", gives("31/02/2024"))
    haltline.run()
    assert project.fault("a") == ("invalid_schema", "format")
    with pytest.raises(haltline.Refused, match="2026-01-31"):
        haltline.resolve("a", "done", result="2024-02-31")


class Order(BaseModel):
    label: str

    @field_validator("label")
    @classmethod
    def known(cls, label):
        if label == "exit":
            sys.exit(1)
        if not {"good": True, "bad": False}[label]:
            raise ValueError("that label is not known")
        return label


def plan_with(project, schema, **keys):
    return project.head(name="p", briefs=[question("a", output_schema=schema, **keys)])


@pytest.mark.parametrize(("schema", "wrong"), [(DATE, "soon"), (Order, {"label": "bad"})])
def test_examples_and_predefined_answers_are_held_to_it(project, schema, wrong):
    examples = [{"task": "t", "reply": {"summary": "s", "result": wrong}}]
    for keys in ({"examples": examples}, {"fallback": {"steps": [{"answer": wrong}]}}):
        with pytest.raises(haltline.PlanError, match=r"not a valid reply|does not fit"):
            haltline.run(plan_with(project, schema, **keys))


@pytest.mark.parametrize(("label", "words"), [("bad", "/result/label: "), ("odd", "KeyError"), ("exit", "SystemExit")])
def test_whatever_a_validator_raises_is_a_halt_that_no_person_overrules(project, lab, label, words):
    plan = plan_with(project, Order)
    lab.on("a", gives({"label": label}))
    assert haltline.run(plan).state == haltline.resume(plan).state == "halted"
    fault = haltline.inspect("a", plan=plan).fault
    assert (fault.kind, fault.cause, len(lab.seen())) == ("invalid_schema", "validator", 1) and words in fault.message
    for choice, keys in (("accept", {}), ("done", {"result": {"label": label}})):
        with pytest.raises(haltline.Refused, match=words.removeprefix("/result").removesuffix(": ")):
            haltline.resolve("a", choice, plan=plan, **keys)
    haltline.resolve("a", "done", plan=plan, result={"label": "good"})
    assert haltline.status(plan).state == "done"


def test_a_reask_is_told_what_the_validator_said(project, lab):
    plan = plan_with(project, Order, fallback={"when": ["invalid_schema"], "steps": [{"reask": 1}]})
    lab.on("a", gives({"label": "bad"}), gives({"label": "good"}))
    assert haltline.run(plan).units[0].result == {"label": "good"}
    assert "that label is not known" in json.dumps(lab.seen()[1].body)


class Visit(BaseModel):
    at: datetime
    opens: time
    lasts: timedelta
    page: HttpUrl
    sent: AwareDatetime | None = None
    day: str = Field("2024-01-01", json_schema_extra={"format": "date"})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"at": "2024-02-31T10:00"}, "validator"),
        ({"sent": "2024-01-31T10:00"}, "validator"),
        ({"day": "x"}, "format"),
    ],
)
def test_a_class_judges_the_formats_that_it_parses(project, lab, change, cause):
    plan = plan_with(project, Visit)
    lab.on(
        "a",
        gives({"at": "2024-01-31T10:00", "opens": "09:30", "lasts": "PT1H", "page": "https://example.org/é"} | change),
    )
    haltline.run(plan)
    fault = haltline.inspect("a", plan=plan).fault
    assert (fault and fault.cause) == cause


def test_ask_takes_no_text_for_a_slot(project, lab):
    text = r"{{ item }} \{{ inputs.task }} <<a>>"
    lab.on("a", gives({"label": "good"}))
    order = haltline.ask(Order, text, instructions=text, model="lab/m", providers={"lab": project.provider()})
    assert order.label == "good" and json.dumps(lab.seen()[0].body).count(json.dumps(text)[1:-1]) == 2


def test_a_refused_result_is_accepted_only_through_a_mended_class(project, lab):
    lab.on("a", gives({"label": "bad"}))
    haltline.run(plan_with(project, Order))
    with pytest.raises(haltline.Refused, match="lacks that class"):
        haltline.resolve("a", "accept", plan=plan_with(project, Order.model_json_schema()))
    mended = plan_with(project, create_model("Order", label=str))
    haltline.resolve("a", "accept", plan=mended)
    assert (haltline.status(mended).state, len(lab.seen())) == ("done", 1)


def batched(project, schema):
    return project.head(name="p", on_halt="continue", briefs=[rows([1, 2], output_schema=schema, batch=True, canary=0)])


def test_validators_judge_what_a_batch_brings(project, lab):
    lab.on("row", gives({"label": "good"}), gives({"label": "bad"}))
    assert sorted(unit.state for unit in haltline.run(batched(project, Order)).units) == ["done", "halted"]
    assert lab.batches


def test_a_reply_that_outlives_its_class_is_not_done(project, lab):
    lab.on("row", gives({"label": "bad"}))
    lab.hold()
    haltline.run(batched(project, Order), detach=True)
    lab.release(*lab.batches)
    without = batched(project, Order.model_json_schema())
    haltline.resume(without)
    assert [haltline.inspect(unit, plan=without).fault.cause for unit in ("row:1", "row:2")] == ["no_class"] * 2


def test_done_work_is_put_to_a_class_that_comes_later(project, lab):
    lab.on("a", gives({"label": "bad"}))
    assert haltline.run(plan_with(project, Order.model_json_schema())).state == "done"
    assert [haltline.run(plan_with(project, Order)).state for _ in range(2)] == ["halted"] * 2
    assert len(lab.seen()) == 1
