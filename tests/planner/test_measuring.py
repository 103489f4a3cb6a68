"""stats, trial, export, doctor, step summaries and spans."""

import csv
import io
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from lab import Raw, Says, gives, reply, writes
from project import REPOSITORY, brief, question, rows

import haltline
from haltline.runs.stats import wilson


@pytest.mark.parametrize(
    ("halts", "attempts", "interval"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0.0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_wilson_intervals_match_newcombes_1998_table(halts, attempts, interval):
    assert wilson(halts, attempts) == pytest.approx(interval, abs=0.0001)


def test_stats_count_planned_attempts_and_how_faults_ended(project, lab):
    project.write("long", "word " * 1000)
    briefs = [
        question("retried"),
        question("fell", fallback={"steps": [{"model": "lab/other"}]}),
        question("stuck", context_files=["long"]),
    ]
    prices = {"m": {"input": 1e4, "output": 0}, "other": {"input": 0, "output": 0}}
    project.plan(*briefs, on_halt="continue", providers={"lab": project.provider(prices=prices)})
    lab.on("retried", Raw(503), gives({}))
    lab.on("fell", lambda seen: gives({}) if seen.body["model"] == "other" else Raw(503))
    lab.on("stuck", Says("no"), gives({}))
    haltline.run()
    haltline.experiment("stuck", reason="r")
    project.cli("trial", "stuck", "--repeat", "2", "--yes")
    stats = project.json("stats")
    assert [(row["group"], row["halts"], row["attempts"]) for row in stats["rows"]] == [("lab/m", 2, 3)]
    shares = [
        (stats[name]["count"], stats[name]["of"])
        for name in ("recovered_by_retry", "recovered_by_fallback", "escalated", "settled")
    ]
    assert shares == [(1, 2), (1, 2), (1, 2), (1, 1)]
    assert [stats[name]["cost_usd"] for name in ("spend", "spend_on_halts", "spend_on_experiments")] == [5, 1, 3]
    assert [(row["group"], row["halts"]) for row in stats["by_prompt_size"]] == [("under 2k", 1), ("2k to 8k", 1)]
    by_kind = project.json("stats", "--by", "kind")["rows"]
    assert {row["group"]: row["halts"] for row in by_kind} == {"invalid_json": 1, "transport_error": 1}
    assert "2/3" in project.cli("stats", "--by", "role")


@pytest.mark.parametrize(("repeat", "conclusive"), [(2, False), (8, True)])
def test_a_trial_says_when_it_cannot_conclude(project, lab, repeat, conclusive):
    project.plan(brief("a"))
    lab.on("a", lambda seen: writes({"a.txt": "a"}) if seen.body["max_tokens"] > 99 else Says("{", end="cut"))
    args = ("trial", "a", "--max-tokens", "50", "--max-tokens", "500", "--repeat", str(repeat))
    assert f"{2 * repeat} requests" in project.cli(*args, code=2) and not lab.seen()
    trial = project.json(*args, "--yes")
    assert ([row["halts"] for row in trial["rows"]], trial["conclusive"]) == ([repeat, 0], conclusive)
    assert (project.states(), project.read("a.txt"), project.json("stats")["rows"]) == ({"a": "pending"}, None, [])


def test_a_trial_stays_inside_the_budget_and_refuses_tools_with_effects(project, lab):
    server = {"command": [sys.executable, str(REPOSITORY / "tests/support/servers/awkward.py")]}
    project.plan(question("a"), question("b", tools=["s/*"]), budget={"requests": 3}, mcp_servers={"s": server})
    lab.on("a", gives({}))
    assert project.json("trial", "a", "--yes", code=3)["stopped"] == "budget" and len(lab.seen()) == 3
    assert "not marked read-only: s/act" in project.cli("trial", "b", "--yes", code=2)


def test_an_export_puts_each_item_beside_its_result_and_runs_nothing(project, lab):
    project.plan(rows([{"n": "@SUM(1)", "id": "007"}], key="id"))
    lab.on("row", gives({"id": " =1+1", "=cmd": "\t-2", "n": -2, "list": ["é"], "state": "a,\nb"}))
    haltline.run()
    project.cli("export", "--format", "csv", "--output", "out.csv")
    (row,) = csv.DictReader(io.StringIO(project.read("out.csv").removeprefix("\ufeff")))
    assert (row["id"], row["state"], row["item.n"], row["item.id"]) == ("row:007", "done", "'@SUM(1)", "007")
    results = {"result.id": "' =1+1", "'=cmd": "'\t-2", "n": "-2", "list": '["é"]', "result.state": "a,\nb"}
    assert {column: row[column] for column in results} == results


PROBED = ["reachable", "key_accepted", "reports_usage", "reports_finish", "reports_truncation", "constrains_output"]


def honest(seen):
    if "Count" in seen.text:
        return Says("one, two", end="cut", usage=(9, 16))
    return Says(reply(summary="hello", result="quartz-4417", blocked=None))


@pytest.mark.parametrize(
    ("step", "answers", "code"),
    [
        (honest, [True] * 6, 0),
        (Says("Hello!", usage=None), [True, True, False, True, None, False], 0),
        (Says("Hello!", usage=(9, 16)), [True, True, True, True, False, False], 0),
        (Raw(401), [True, False, None, None, None, None], 3),
    ],
)
def test_doctor_tells_what_a_provider_really_does(each_api, lab, step, answers, code):
    each_api.plan(brief("a"))
    lab.on("", step)
    (probe,) = each_api.json("doctor", code=code)["probes"]
    assert [probe[name] for name in PROBED] == answers
    assert haltline.status().usage.requests == len(lab.seen())
    assert "Two requests to each model" in each_api.cli("doctor", code=code)


def test_halts_reach_the_step_summary_as_text(project, lab, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.root / "summary.md"))
    project.write("summary.md", "earlier\n")
    project.plan(question("a"))
    lab.on("a", Says('{"blocked": "`<img src=x>`\\n::error::no"}'))
    said = project.cli("run", code=3)
    assert project.read("summary.md").startswith("earlier\n### haltline") and "\n::" not in said
    assert "`` the model says: `<img src=x>` ::error::no ``" in project.read("summary.md")


def test_spans_reach_a_collector_without_any_text(project, lab, monkeypatch):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    project.api = "anthropic"
    project.write("notes", "private-notes")
    project.plan(question("a", task="private-task <<a>>", browse=["notes"]))
    lab.on("a", Says(calls=[("read_file", {"path": "notes"})]), Says("private-reply"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        haltline.run()
        server.shutdown()
    spans = []
    for body in bodies:
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in resource.scope_spans:
                spans += scope.spans
    assert [span.name for span in spans] == [
        "chat m",
        "execute_tool read_file",
        "chat m",
        "invoke_agent worker",
        "invoke_workflow plan.yaml",
    ]
    last = {each.key: each.value for each in spans[2].attributes}
    assert (last["gen_ai.usage.input_tokens"].int_value, last["error.type"].string_value) == (100, "invalid_json")
    assert spans[2].parent_span_id == spans[3].span_id and b"private" not in b"".join(bodies)
