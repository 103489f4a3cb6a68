"""What a person sees of batches: refusals, prices, exit codes, status and progress."""

import pytest
from project import question, rows

import haltline
from haltline.briefs.load import load
from haltline.planner.engine.sending.prices import Prices
from haltline.protocol.messages import Usage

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
