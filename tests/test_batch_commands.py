"""What a person sees of batches: refusals, prices, exit codes, status and progress."""

import batching
import pytest
from lab import Says, reply
from project import question, rows

import haltline
from haltline.briefs.load import load
from haltline.planner.engine.sending.prices import Prices
from haltline.protocol.messages import Usage
from haltline.views.live import Progress

lab = batching.lab  # the fixture
GOOD = Says(reply(None, result={}))
PRICES = {"m": {"input": 1, "output": 5}}


def plan(project, count=5, **keys):
    providers = {"lab": project.provider(prices=PRICES)}
    project.plan(rows(list(range(count)), **{"batch": True, **keys}), providers=providers, on_halt="continue")


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"browse": ["plan.yaml"]}, "with browse, a unit takes several turns"),
        ({"inline": False}, "with inline: false, a unit"),
        ({"tools": ["shop/stock"]}, "with tools, a unit"),
        ({"agent": "claude"}, "with agent, a unit"),
        ({"model": "local/smollm2"}, "choose another model"),
    ],
)
def test_what_cannot_go_in_a_batch_is_refused_before_anything_is_sent(project, lab, keys, why):
    plan(project, **keys)
    with pytest.raises(haltline.PlanError) as refused:
        haltline.run()
    (problem,) = [each for each in refused.value.problems if "cannot go in a batch" in each.message]
    assert why in problem.one_line
    assert "batch: true" in problem.source
    assert not lab.seen()


def test_a_plan_with_workers_cannot_use_batches(project):
    project.plan(question("a", batch=True), executor={"temporal": {"address": "127.0.0.1:1"}})
    assert "Temporal workers" in project.cli("check", code=2)


def test_check_prices_the_canary_in_full_and_the_rest_at_half(project):
    plan(project, batch=False)
    live = project.json("check")
    plan(project, canary=2)
    batched = project.json("check")
    for figure in ("cost_usd", "likely_usd"):
        assert batched[figure] == pytest.approx(live[figure] * (2 + 3 / 2) / 5)
    assert "3 requests at the batch price, after 2 live as the canary" in project.cli("check")


def test_a_listed_batch_price_wins_over_half(project):
    project.plan(question("a", model="openai/gpt-4.1"))
    prices = Prices(load(project.root, "plan.yaml"))

    def share(usage):
        return prices.cost("openai", "gpt-4.1", usage, batch=True) / prices.cost("openai", "gpt-4.1", usage)

    assert share(Usage(1000, 100)) == pytest.approx(0.5)
    assert share(Usage(1000, 0, cache_read_tokens=1000)) == pytest.approx(1)


def test_a_summary_counts_every_state_and_lists_no_unit(project):
    plan(project)
    found = project.json("status", "--summary")
    assert found["counts"] == {"pending": 5, "running": 0, "held": 0, "done": 0, "halted": 0, "skipped": 0}
    assert found["units"] == haltline.status(summary=True).units == []
    shown = project.cli("status", "--summary")
    assert "5 pending" in shown
    assert "row:" not in shown


def test_a_batch_is_shown_as_out_until_it_is_collected(project, lab):
    plan(project)
    lab.on("row", GOOD)
    lab.hold()
    shown = project.cli("run", "--detach", code=5)
    assert "1 batch has been out since" in shown
    assert "haltline resume collects it" in shown
    assert "may have been billed" not in shown

    found = haltline.status()
    assert (found.state, found.batches, found.next) == ("incomplete", 1, ["haltline resume"])
    assert (found.counts["done"], found.counts["running"], found.usage.unreported) == (1, 4, 0)
    assert [row["state"] for row in haltline.export()].count("running") == 4
    assert "batch    batch_0" in project.cli("inspect", "row:4")
    assert haltline.inspect("row:4").next == ["haltline resume"]
    assert "1 batch has been out" in project.cli("report", "--format", "markdown")
    project.cli("report")
    assert "1 batch has been out" in project.read("report.html")
    assert haltline.resume(detach=True).batches == 1

    lab.release()
    assert "been out" not in project.cli("resume", "--detach")
    assert project.last("row:4").requests[-1].batch == "batch_0"


def test_cancel_asks_first_and_keeps_what_had_finished(project, lab):
    plan(project, canary=0)
    lab.on("row", GOOD)
    lab.hold()
    lab.done_before_cancel = 2
    project.cli("run", "--detach", code=5)
    assert "add --yes" in project.cli("cancel", code=2)
    assert lab.count("cancel") == 0
    found = project.json("cancel", "--yes")
    assert (found["batches"], found["counts"]["done"], found["counts"]["pending"]) == (0, 2, 3)


def test_advice_after_a_batch_says_that_an_experiment_goes_live(project, lab):
    plan(project, canary=0)
    cut = Says('{"summary": "ha', end="cut")
    lab.on("row", GOOD, GOOD, GOOD, cut, cut)
    project.cli("run", code=3)
    found = haltline.status()
    assert found.next[0].startswith("haltline experiment")
    assert "sent live, at the full price" in found.notes[0]
    halted = next(unit for unit in found.units if unit.fault)
    assert "sent live, at the full price" in haltline.inspect(halted.id).diagnosis


def test_halted_units_that_are_in_a_batch_again_get_no_advice_but_to_collect(project, lab):
    plan(project, canary=0)
    cut = Says('{"summary": "ha', end="cut")
    lab.on("row", GOOD, GOOD, GOOD, cut, cut, GOOD)
    project.cli("run", code=3)
    plan(project, canary=0, max_tokens=900)
    lab.hold()
    project.cli("resume", "--detach", code=5)
    found = haltline.status()
    assert (found.state, found.counts["running"], found.next) == ("incomplete", 2, ["haltline resume"])
    assert not any(unit.fault for unit in found.units)
    assert haltline.queue().tickets == []
    assert "No unit is halted" in project.cli("inspect")


def test_plain_progress_has_no_line_for_each_waiting_unit_or_each_poll(capsys):
    lines = [f"batch {name} at lab: 0 of 25,000 finished" for name in "ab"]
    with Progress() as progress:
        progress(haltline.Event("total", count=50_000))
        for number in range(50_000):
            progress(haltline.Event("batched", f"row:{number}"))
        for _ in range(100):
            for line in lines:
                progress(haltline.Event("batch", text=line))
    assert capsys.readouterr().err.splitlines() == lines


def test_a_batched_request_is_traced_once_by_the_process_that_collects_it(project, lab, monkeypatch):
    from opentelemetry.exporter.otlp.proto.http import trace_exporter
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporters = [InMemorySpanExporter(), InMemorySpanExporter()]
    monkeypatch.setattr(trace_exporter, "OTLPSpanExporter", iter(exporters).__next__)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", lab.url("openai"))
    plan(project, count=1, canary=0)
    lab.on("row", GOOD)
    lab.hold()
    haltline.run(detach=True)
    lab.release()
    haltline.resume()
    (submitting,), (chat, attempt, collecting) = (each.get_finished_spans() for each in exporters)
    assert (chat.name, chat.parent.span_id) == ("chat m", attempt.context.span_id)
    assert submitting.start_time < chat.start_time < collecting.start_time < chat.end_time
    assert chat.status.is_ok and attempt.status.is_ok
