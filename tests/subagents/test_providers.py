"""What the three APIs send, and how each way of failing is read."""

import json
import socket
import time
from email.utils import formatdate

import pytest
from lab import RESET, WORDS, Raw, Says, gives, reply, sse, writes
from project import KEY, brief, question

import haltline

GOOD = writes({"a.txt": "done\n"})
PAGE = "<!doctype html><title>Sign in</title>"


def error(status, **fields):
    return Raw(status, {"error": {"message": "no", **fields}})


HALTS = {
    "prose": (Says("Here you go!"), "invalid_json", "prose"),
    "trailing": (Says(GOOD.text + " Done."), "invalid_json", "prose"),
    "fenced": (Says(f"```json\n{GOOD.text}\n```"), "invalid_json", "fenced"),
    "empty": (Says(""), "invalid_json", "empty"),
    "cut": (Says(GOOD.text[:20], end="cut"), "invalid_json", "truncated"),
    "limit-reached": (Says(GOOD.text, usage=(100, 300)), "invalid_json", "truncated"),
    "overflow": (Says('{"summary": "x", "files": [], "result": 1e999}'), "invalid_json", "syntax"),
    "half-a-pair": (Says(GOOD.text.replace("done", "\ud83d")), "invalid_json", "syntax"),
    "extra-key": (Says(reply({"a.txt": "x"}, mood="fine")), "invalid_schema", "additionalProperties"),
    "two-shapes": (
        writes([{"path": "a.txt", "content": "x", "delete": True}]),
        "invalid_schema",
        "additionalProperties",
    ),
    "unasked-call": (Says(calls=[("shell", {})]), "invalid_json", "tool_call"),
    "blocked": (Says(json.dumps({"blocked": "No such module."})), "blocked", "model"),
    "unknown-finish": (Says(GOOD.text, end="paused_for_now"), "gateway_error", "finish_reason"),
    "page": (Raw(200, PAGE), "gateway_error", "not_a_reply"),
    "no-body": (Raw(200, ""), "gateway_error", "not_a_reply"),
    "other-json": (Raw(200, {"ok": True}), "gateway_error", "not_a_reply"),
    "garbled-event": (Raw(200, "data: {oops\n\n"), "gateway_error", "not_a_reply"),
    "not-utf8": (Raw(200, b'data: {"type": "\xff"}\n\n'), "gateway_error", "not_a_reply"),
    "error-object": (error(200, code=503), "gateway_error", "error_object"),
    "524": (Raw(524, PAGE), "gateway_error", "http_524"),
    "cut-504": (Raw(504, PAGE, length=5000), "gateway_error", "http_504"),
    "redirect": (Raw(307, "", {"location": "/v1/elsewhere"}), "provider_error", "redirect"),
    "409": (error(409), "provider_error", "bad_request"),
    "spend-limit": (error(429, details={"error_code": "enforced_spend_limit_reached"}), "provider_error", "quota"),
    "json-failed": (
        error(400, code="json_validate_failed", failed_generation="{"),
        "invalid_json",
        "provider_reported",
    ),
    "tool-failed": (error(400, code="tool_use_failed", failed_generation="{}"), "invalid_schema", "provider_reported"),
    "llama-500": (
        error(500, message="Failed to parse tool call arguments as JSON"),
        "invalid_json",
        "provider_reported",
    ),
    "filter-400": (error(400, code="content_filter"), "refused", "content_filter"),
    "501": (error(501), "internal_error", "http_501"),
}


@pytest.mark.parametrize("case", HALTS)
def test_the_first_fault_halts_after_one_request(each_api, lab, case):
    step, kind, cause = HALTS[case]
    each_api.plan(brief("a"))
    lab.on("a", step, GOOD)
    haltline.run()
    assert each_api.fault("a") == (kind, cause)
    assert (len(lab.seen()), each_api.read("a.txt")) == (1, None)
    assert kind in each_api.cli("inspect")


@pytest.mark.parametrize(
    ("step", "billed"),
    [
        (error(429), False),
        (error(529), False),
        (error(408), True),
        (error(500), True),
        (RESET, True),
        (Says(GOOD.text, end=None), True),
        (Raw(200, sse({"type": "error", "error": {"type": "overloaded_error"}})), True),
    ],
)
def test_transport_failures_are_retried_on_record(each_api, lab, step, billed):
    each_api.plan(brief("a"))
    lab.on("a", step, GOOD)
    assert haltline.run().state == "done"
    first, second = each_api.last("a").requests
    assert (first.fault.kind, first.may_be_billed, second.fault) == ("transport_error", billed, None)


def test_evidence_is_the_providers_own(each_api, lab):
    each_api.plan(brief("a"), brief("b"), on_halt="continue")
    lab.on("a", Says("{", end="cut", usage=(41, 300)))
    lab.on("b", Says("no", usage=None))
    spend = haltline.run().usage
    cut = each_api.last("a")
    assert (cut.finish_reason, cut.requests[0].request_id) == (WORDS[each_api.api]["cut"], "req-7")
    assert (cut.usage.input_tokens, cut.usage.output_tokens, cut.usage.reasoning_tokens) == (41, 300, None)
    assert (each_api.last("b").usage, spend.unreported, spend.cost_usd) == (None, 1, None)


def test_a_filtered_reply_is_refused(each_api, lab):
    each_api.plan(brief("a"))
    lab.on("a", Says(GOOD.text, end="filtered"))
    haltline.run()
    assert each_api.fault("a")[0] == "refused"


def test_a_pair_split_between_events_is_one_character(each_api, lab):
    each_api.plan(question("a"))
    head, tail = '{"summary": "x", "result": {"n": "\ud83d', '\ude00"}}'
    lab.on("a", Says(head + tail.ljust(len(head))))
    assert haltline.run().units[0].result == {"n": "\N{GRINNING FACE}"}


def test_a_refused_connection_is_not_billed(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        project.plan(
            brief("a"), providers={"lab": project.provider(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")}
        )
        haltline.run()
    assert project.fault("a") == ("transport_error", "unreachable")
    assert [each.may_be_billed for each in project.last("a").requests] == [False] * 3


def test_connections_to_llama_cpp_are_not_kept_for_another_request(project, lab):
    project.plan(brief("a"))
    lab.on("a", Raw(503, "", {"server": "llama.cpp"}), GOOD)
    haltline.run()
    assert [seen.headers.get("connection") == "close" for seen in lab.seen()] == [False, True]


def test_keep_alives_do_not_extend_the_deadline(project, lab):
    project.plan(brief("a", timeout=0.3), retry={"attempts": 2, "base_delay": 0})
    lab.on("a", Raw(200, [": still here\n\n"] * 500, drip=0.02))
    haltline.run()
    assert (project.fault("a"), len(lab.seen())) == (("transport_error", "timeout"), 2)


def test_a_deadline_that_passes_while_text_arrives_is_not_retried(project, lab):
    project.plan(brief("a", timeout=1.5))
    lab.on("a", Raw(200, [sse({"choices": [{"delta": {"content": "x"}}]})] * 900, drip=0.02))
    haltline.run()
    assert (project.fault("a"), len(lab.seen())) == (("transport_error", "deadline"), 1)


@pytest.mark.parametrize("header", [lambda: "0.4", lambda: formatdate(time.time() + 1.5, usegmt=True)])
def test_retry_after_may_be_a_fraction_or_a_date(project, lab, header):
    project.plan(brief("a"))
    lab.on("a", lambda _: Raw(429, "", {"retry-after": header()}), GOOD)
    haltline.run()
    first, second = lab.seen()
    assert second.at - first.at >= 0.39


def test_a_wait_beyond_max_delay_halts_one_unit_and_stops_its_provider(project, lab):
    project.plan(brief("a"), brief("b"), concurrency=1, on_halt="continue")
    lab.on("a", Raw(429, "", {"retry-after": "3600"}))
    status = haltline.run()
    assert "resume after" in status.units[0].fault.message
    assert (status.stopped, status.units[1].state, len(lab.seen())) == ("rate_limit", "pending", 1)


def test_gateway_errors_are_retried_only_when_the_plan_says_so(project, lab):
    project.plan(brief("a"), retry={"gateway": True, "base_delay": 0})
    lab.on("a", Raw(502, PAGE), GOOD)
    assert (haltline.run().state, len(lab.seen())) == ("done", 2)


def test_nothing_from_the_environment_reaches_the_wire(each_api, lab, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"ANTHROPIC_{name}", "leaked-value")
        monkeypatch.setenv(f"OPENAI_{name}", "leaked-value")
    for maker in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", "X-More: leaked-value\nAuthorization: leaked-value")
        monkeypatch.setenv(f"{maker}_BASE_URL", f"{lab.url('openai')}/leaked")
    providers = {"lab": each_api.provider(), "openai": each_api.provider(key_env=None)}
    each_api.plan(brief("a"), brief("b", model="openai/m"), providers=providers)
    lab.on("a", GOOD)
    lab.on("b", writes({"b.txt": "b"}))
    assert haltline.run().state == "done"
    keyed, keyless = (lab.seen(tag)[0].headers for tag in "ab")
    assert KEY in str(keyed) and "leaked" not in str(keyed) + str(keyless)
    assert not any("leaked" in seen.path for seen in lab.seen())
    assert not keyless.keys() & {"authorization", "x-api-key"}


def test_params_and_the_constraint_travel_together(each_api, lab):
    params = {"temperature": 0.5, "output_config": {"effort": "low"}, "text": {"verbosity": "low"}}
    each_api.plan(brief("a", params=params))
    lab.on("a", GOOD)
    haltline.run()
    body = lab.seen()[0].body
    held = {"anthropic": "output_config", "openai": "response_format", "openai-responses": "text"}[each_api.api]
    assert (body["temperature"], body["output_config"]["effort"], body["text"]["verbosity"]) == (0.5, "low", "low")
    assert '"enum": ["a.txt"]' in json.dumps(body[held]) and body["stream"]


def test_the_responses_api_is_told_to_store_nothing(project, lab):
    """It stores a response unless the request says not to."""
    project.api = "openai-responses"
    project.plan(brief("a"))
    lab.on("a", GOOD)
    haltline.run()
    assert lab.seen()[0].body["store"] is False


def test_a_refusal_of_native_output_is_not_downgraded(project, lab):
    project.plan(question("a", structured="native"))
    lab.on("a", lambda seen: error(400) if "response_format" in seen.body else gives({}))
    haltline.run()
    assert (project.fault("a")[0], len(lab.seen())) == ("provider_error", 1)


def test_anthropics_cached_tokens_count_as_input(project, lab):
    project.api = "anthropic"
    project.plan(question("a"))
    usage = {"input_tokens": 5, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 95, "output_tokens": 9}
    lab.on(
        "a",
        Raw(200, {"content": [{"type": "text", "text": reply(result={})}], "stop_reason": "end_turn", "usage": usage}),
    )
    spend = haltline.run().usage
    assert (spend.input_tokens, spend.cache_read_tokens, spend.cache_write_tokens) == (1000, 900, 95)


def test_an_error_inside_the_choice_applies_nothing_and_keeps_the_evidence(project, lab):
    project.plan(brief("a"))
    choice = {
        "message": {"content": GOOD.text},
        "finish_reason": "error",
        "error": {"code": 502, "message": "upstream"},
    }
    lab.on("a", Raw(200, {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 4}}))
    haltline.run()
    attempt = project.last("a")
    assert (attempt.fault.kind, attempt.sample, attempt.usage.output_tokens) == ("gateway_error", GOOD.text, 4)
    assert project.read("a.txt") is None


@pytest.mark.parametrize(("final", "state", "written"), [(GOOD.text, "done", "done\n"), ("All done!", "halted", None)])
def test_the_final_message_is_chosen_by_its_phase(project, lab, final, state, written):
    project.api = "openai-responses"
    project.plan(brief("a"))
    said = {"final_answer": final, "commentary": reply({"a.txt": "aside"})}
    output = [
        {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": t}]}
        for phase, t in said.items()
    ]
    lab.on("a", Raw(200, {"status": "completed", "output": output}))
    assert (haltline.run().state, project.read("a.txt")) == (state, written)


def test_thinking_that_used_the_limit_up_is_named(each_api, lab):
    each_api.plan(brief("a"))
    lab.on("a", Says(thinking="Let me think.", end="cut", usage=(100, 300)))
    haltline.run()
    assert each_api.fault("a") == ("invalid_json", "truncated")
    assert haltline.inspect("a").diagnosis.startswith("Thinking used the limit up")


def test_references_resolve_as_sent_and_as_judged(each_api, lab):
    import jsonschema

    line = {
        "type": "object",
        "properties": {"n": {"type": "integer"}},
        "required": ["n"],
        "additionalProperties": False,
    }
    properties = {"line": {"$ref": "#/$defs/Line"}, "next": {"$ref": "#"}}
    each_api.plan(question("a", output_schema={"properties": properties, "$defs": {"Line": line}}, structured="native"))
    wrong = {"next": {"line": {"n": "x"}}}
    lab.on("a", gives(wrong))
    assert "/result/next/line/n" in haltline.run().units[0].fault.message
    body = lab.seen()[0].body
    if each_api.api == "anthropic":
        sent = body["output_config"]["format"]
    elif each_api.api == "openai":
        sent = body["response_format"]["json_schema"]
    else:
        sent = body["text"]["format"]
    valid = jsonschema.Draft202012Validator(sent["schema"]).is_valid
    assert valid({"summary": "", "blocked": None, "result": {"next": {"line": {"n": 1}}}})
    assert not valid({"summary": "", "blocked": None, "result": wrong})
