"""Whatever stands in `params`, the plan is refused or the request is sent."""

import pytest
from lab import APIS, gives
from project import question

import haltline

# The fields that haltline, or an SDK, reads or sets itself.
FIELDS = [
    "thinking",
    "context_management",
    "cache_control",
    "output_config",
    "text",
    "reasoning",
    "reasoning_effort",
    "temperature",
    "store",
    "tool_choice",
    "prompt_cache_key",
    "prompt_cache_options",
    "anthropic_beta",
    "anthropic_version",
    "metadata",
    "service_tier",
]
VALUES = [None, 0, True, "x", [], [None], {}, {"type": None, "ttl": [], "format": 1, "edits": 2, "budget_tokens": "x"}]


@pytest.mark.parametrize("api", APIS)
def test_a_value_of_any_shape_is_sent_and_a_null_is_not(project, lab, api):
    project.api = api
    briefs = [question(f"q{n}", params=dict.fromkeys(FIELDS, value)) for n, value in enumerate(VALUES)]
    project.plan(*briefs, budget={"tokens": 10**7})
    for each in briefs:
        lab.on(each["id"], gives({}))
    project.cli("check")
    project.cli("run")
    assert not lab.seen("q0")[0].body.keys() & FIELDS
    assert lab.seen("q3")[0].body["thinking"] == "x"


@pytest.mark.parametrize(
    "text",
    [".nan", "-.inf", "1e999", "9" * 30, "9" * 5000, "2026-12-30", "!!binary aGk=", '"\\ud800"', "{1: 2}", "{null: 2}"],
    ids=lambda text: text[:15],
)
def test_a_value_that_json_may_not_hold_is_sent_or_named(project, lab, text):
    project.plan(question("a", params={"seed": "VALUE"}))
    project.write("plan.yaml", project.read("plan.yaml").replace("VALUE", text))
    lab.on("a", gives({}))
    try:
        haltline.run()
    except haltline.PlanError as error:
        assert "plan.yaml:" in str(error) and not lab.seen()
    else:
        assert project.states() == {"a": "done"} and lab.seen()[0].body["seed"] is not None
