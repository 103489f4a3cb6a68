"""What a provider would refuse is found by `check` or `doctor`, and a refusal names the key to change."""

import shutil
import sys

import pytest
from lab import Raw, Says, gives
from project import REPOSITORY, brief, question, rows
from strict import strictly

import haltline
from haltline.briefs.load import load
from haltline.planner.engine.fit import fit_problems
from haltline.planner.rules.advising.remedies import remedy
from haltline.protocol.errors import Refused
from haltline.protocol.faults import fault

HELLO = Says('{"summary": "hello"}')
CLOSED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
NEGATED = {**CLOSED, "properties": {"n": {"type": "integer", "not": {"const": 3}}}}


def refusal(message, status=400):
    return Raw(status, {"error": {"message": message}})


def doctor(confirm=True):
    return haltline.api.doctor(plan="plan.yaml", workspace=".", confirm=confirm, on_event=None)


def line_of(project, text):
    return next(number for number, line in enumerate(project.read("plan.yaml").splitlines(), 1) if text in line)


def with_dialect(project, dialect):
    return {"lab": project.provider(dialect=dialect) if dialect else project.provider()}


# Before sending


def holding(schema):
    return {**CLOSED, "properties": {"n": schema}}


@pytest.mark.parametrize(
    ("dialect", "schema"),
    [
        ("anthropic", {"type": "object"}),
        ("anthropic", holding({"type": "integer", "minimum": 0})),
        ("anthropic", holding({"type": "array", "items": {"$ref": "#"}})),
        ("openai", {**CLOSED, "required": []}),
        ("openai", holding({})),
        ("openai", holding({"type": "array"})),
        ("openai", holding({"type": "integer", "enum": list(range(1001))})),
    ],
)
def test_native_output_stops_a_plan_only_if_the_service_would_refuse_it(project, lab, dialect, schema):
    project.api = dialect
    unit = question("a", structured="native", output_schema=schema)
    project.plan(unit, providers=with_dialect(project, dialect))
    assert "structured: native does not suit" in project.cli("check", code=2)
    project.plan(unit)
    lab.on("a", strictly(HELLO))
    haltline.run()
    assert lab.seen()[0].refused


@pytest.mark.parametrize(
    ("dialect", "keys", "at", "is_warning"),
    [
        ("openai", {"model": "lab/gpt-5", "params": {"temperature": 0}}, "temperature", False),
        (None, {"model": "lab/gpt-5", "params": {"temperature": 0}}, "temperature", True),
        ("openai", {"params": {"top_p": 0.5}, "fallback": {"steps": [{"model": "lab/o3"}]}}, "top_p", False),
        ("deepseek", {"structured": "native", "output_schema": CLOSED}, "structured", False),
        ("openai", {"structured": "native", "output_schema": NEGATED}, "structured", False),
        (None, {"structured": "native", "output_schema": NEGATED}, "structured", True),
        (
            "openai",
            {"structured": "native", "output_schema": holding({"type": "integer", "minLength": 1})},
            "structured",
            True,
        ),
        ("openrouter", {"structured": "native", "output_schema": NEGATED}, "structured", True),
        ("llama.cpp", {"structured": "native", "output_schema": NEGATED}, "structured", True),
        ("openai", {"structured": "native", "output_schema": CLOSED, "browse": ["./"]}, "structured", True),
    ],
)
def test_what_cannot_be_fitted_is_reported_at_its_line(project, lab, dialect, keys, at, is_warning):
    project.plan(question("a", **keys), providers=with_dialect(project, dialect))
    (problem,) = fit_problems(load(project.root, "plan.yaml"))
    assert (problem.line, problem.warning) == (line_of(project, at), is_warning)
    lab.on("a", gives({"n": 1}))
    assert problem.message in " ".join(project.cli("run", code=0 if is_warning else 2).split())
    assert len(lab.seen()) == int(is_warning)


@pytest.mark.parametrize(
    "keys",
    [{"output_schema": NEGATED}, {"params": {"temperature": 0}}, {"structured": "native", "output_schema": CLOSED}],
)
def test_what_fits_is_not_reported(project, keys):
    project.plan(question("a", **keys), providers=with_dialect(project, "openai"))
    assert fit_problems(load(project.root, "plan.yaml")) == []


@pytest.mark.parametrize(
    "keys",
    [{"model": "nobody/m"}, {"model": "m"}, {"output_schema": {"properties": 3}}, {"output_schema": "gone.json"}],
)
@pytest.mark.parametrize("dialect", ["openai", "no-such"])
def test_a_broken_plan_is_left_to_its_own_errors(project, dialect, keys):
    project.plan(question("a", structured="native", **keys), providers=with_dialect(project, dialect))
    project.cli("check", code=2)


# doctor


def test_doctor_sends_the_request_that_run_sends_without_its_content(each_api, lab):
    each_api.write("notes.md", "private-file")
    keys = {"output_schema": CLOSED, "params": {"top_p": 0.5}, "max_tokens": 777, "browse": ["notes.md"]}
    each_api.plan(rows(["private-row"], context_files=["notes.md"], instructions="private-words", **keys))
    lab.on("", Says(calls=[("read_file", {"path": "notes.md"})]))
    lab.on("row", gives({"n": 1}))
    assert [(shape.briefs, shape.accepted) for shape in doctor().shapes] == [(["row"], True)]
    assert len(lab.seen()) == 3 and not any("private" in seen.text for seen in lab.seen())
    assert haltline.run().state == "done"
    words = ("system", "instructions", "messages", "input")
    sample, real = ({key: each.body[key] for key in each.body if key not in words} for each in lab.seen()[-2:])
    assert sample == real


def test_doctor_sends_each_shape_once_and_says_first_what_that_can_cost(project, lab):
    prices = {name: {"input": 0, "output": 1} for name in ("m", "spare")}
    spare = {"steps": [{"model": "lab/spare"}]}
    briefs = brief("a"), brief("b"), brief("c", max_tokens=5000), brief("d", fallback=spare)
    project.plan(*briefs, {"id": "suite", "verify": "true"}, providers={"lab": project.provider(prices=prices)})
    lab.on("", HELLO)
    proposals = []
    with pytest.raises(Refused):
        doctor(proposals.append)
    assert lab.seen() == []
    found = doctor()
    shapes = [(shape.model, shape.briefs) for shape in found.shapes]
    assert shapes == [("lab/m", ["a", "b", "d"]), ("lab/m", ["c"]), ("lab/spare", ["d"])]
    assert proposals[0].requests == len(lab.seen()) == found.spend.requests == 7
    assert proposals[0].cost_usd == pytest.approx(sum(seen.body["max_tokens"] for seen in lab.seen()) / 1e6)
    assert found.healthy and set(project.states().values()) == {"pending"}


def test_a_refused_shape_names_the_brief_the_reason_and_the_key(project, lab):
    project.plan(question("a"), question("b", params={"min_p": 0.1}))
    lab.on("", strictly(HELLO))
    found = project.json("doctor", code=3)
    assert [(shape["briefs"], shape["accepted"]) for shape in found["shapes"]] == [(["a"], True), (["b"], False)]
    reason, advice = found["shapes"][1]["notes"]
    assert "Unknown parameter: 'min_p'" in reason
    assert advice == f"Change or take out params.min_p in plan.yaml:{line_of(project, 'min_p')}."
    assert "the request of b: refused" in project.cli("doctor", code=3)


@pytest.mark.parametrize("status", [500, 502])
def test_a_shape_that_got_no_answer_is_no_pass(project, lab, status):
    project.plan(question("a"))
    lab.on("", HELLO, HELLO, Raw(status))
    found = doctor()
    assert (found.healthy, found.shapes[0].accepted, len(lab.seen())) == (False, None, 3)


def test_a_spent_budget_is_no_pass(project, lab):
    project.plan(question("a"), budget={"requests": 2})
    lab.on("", HELLO)
    found = doctor()
    assert not found.healthy and "budget is spent" in found.shapes[0].notes[0]


def test_doctor_offers_a_servers_tools_and_calls_none(project, lab):
    shutil.copy(REPOSITORY / "examples/stock/server.py", project.root)
    servers = {
        "shed": {"command": [sys.executable, "server.py"]},
        "far": {"url": lab.url("openai"), "key_env": "UNSET"},
    }
    briefs = question("a", tools=["shed/*"]), question("b", tools=["shed/gone"]), question("c", tools=["far/*"])
    project.plan(*briefs, mcp_servers=servers)
    lab.on("", Says(calls=[("stock", {"warehouse": "north", "sku": "LAMP-9"})]))
    shapes = {shape.briefs[0]: shape for shape in doctor().shapes}
    assert shapes["a"].accepted and len(lab.seen()) == 3 and "shed__stock" in lab.seen()[-1].text
    assert 'has no tool "gone"' in shapes["b"].notes[0] and "UNSET, which is not set" in shapes["c"].notes[0]


def test_doctor_sends_no_schema_to_a_service_that_takes_none(project, lab):
    project.plan(question("a", output_schema=CLOSED), providers=with_dialect(project, "deepseek"))
    lab.on("", strictly(HELLO, "deepseek"))
    found = doctor()
    assert found.healthy and found.probes[0].constrains_output is False
    assert [seen.refused for seen in lab.seen()] == [None] * 3


# Advice


@pytest.mark.parametrize(
    ("said", "key"),
    [
        ("Unsupported parameter: 'temperature' is not supported with this model.", "params.temperature"),
        ("`top_p` is deprecated for this model.", "params.top_p"),
        ("Unrecognized request argument supplied: min_p", "params.min_p"),
        ("repeat_penalty: Extra inputs are not permitted", "params.repeat_penalty"),
        ('Invalid JSON payload received. Unknown name "mirostat": Cannot find field.', "params.mirostat"),
        ("property 'top_a' is unsupported", "params.top_a"),
        ("Invalid schema for response_format 'reply': In context=('properties', 'temperature')", "output_schema"),
        ("output_config.format.schema: For 'integer' type, property 'minimum' is not supported", "output_schema"),
        ("Schemas contains too many optional parameters (30)", "output_schema"),
        ("'response_format' of type 'json_schema' is not supported with this model.", "structured"),
        ("Unknown parameter: 'response_format'.", "structured"),
        ("Invalid schema for function 'shed__lots': object schema missing properties.", "tools"),
        ("tools.0.custom.input_schema: does not support a union at the top level", "tools"),
        ("registry.ollama.ai/library/gemma does not support tools", "tools"),
        ("max_tokens: 90000 > 64000, which is the maximum allowed for this model", "max_tokens"),
        ("`max_tokens` must be greater than `thinking.budget_tokens`", "max_tokens"),
        ("Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.", "dialect"),
        ("stream_options: Extra inputs are not permitted", "dialect"),
        ("API key not valid. Please pass a valid API key.", "key_env"),
        ("Missing required header X-Team", "headers"),
        ("Invalid model: mistral-huge", "model"),
        ("No.", None),
    ],
)
def test_the_key_to_change(said, key):
    found = remedy(fault("provider_error", "bad_request", f"HTTP 400: {said}"))
    assert (found and found.key) == key


@pytest.mark.parametrize(
    ("step", "advice"),
    [
        (refusal("Unknown parameter: 'min_p'."), "Change or take out params.min_p in plan.yaml"),
        (refusal("Overloaded, please retry. Also, max_tokens is too high."), "Change max_tokens in plan.yaml"),
        (refusal("No such key.", 401), "key_env"),
        (refusal("No such thing.", 404), "Mend model"),
        (refusal("The prompt is too long."), "Show it fewer files"),
        (refusal("Sign in.", 407), "Mend HTTPS_PROXY, HTTP_PROXY or NO_PROXY in the environment"),
        (refusal("No."), "Once that is mended"),
    ],
)
def test_inspect_keeps_the_reason_and_names_the_key(each_api, lab, step, advice):
    each_api.plan(question("a"))
    lab.on("a", step)
    haltline.run()
    found = haltline.inspect("a")
    assert step.body["error"]["message"] in found.fault.message and advice in found.advice[0].text
    assert len(lab.seen()) == 1


def test_a_key_command_that_fails_is_named(project, lab):
    provider = {"api": "openai", "base_url": lab.url("openai"), "key_command": "exit 1"}
    project.plan(question("a"), providers={"lab": provider})
    assert "Mend the provider's key_command in the plan." in doctor().probes[0].notes
    haltline.run()
    found = haltline.inspect("a")
    assert "gave no key" in found.diagnosis and "key_command in the plan" in found.advice[0].text
    assert lab.seen() == []
