"""A request is reserved and recorded at the price that its provider will ask."""

import random

import pytest
from lab import Raw, gives, reply
from project import rows

import haltline
from haltline.briefs.load import load
from haltline.planner.engine.sending.prices import Prices
from haltline.protocol.messages import Usage

VERTEX = {"platform": "vertex", "project": "shop", "key_env": "LAB_KEY"}
PROVIDERS = {
    "vertex": {**VERTEX, "region": "global"},
    "belgium": {**VERTEX, "region": "europe-west1"},
    "bedrock": {"platform": "bedrock", "region": "us-east-1", "key_env": "LAB_KEY"},
    "mantle": {"api": "anthropic", "base_url": "https://bedrock-mantle.us-east-1.api.aws/anthropic"},
    "gateway": {"api": "anthropic", "base_url": "http://127.0.0.1:1"},
}


@pytest.fixture
def prices(project):
    return Prices(load(project.root, {"providers": PROVIDERS}))


@pytest.mark.parametrize(
    ("provider", "model", "same_as", "times"),
    [
        ("vertex", "claude-haiku-4-5@20251001", "claude-haiku-4-5", 1),
        ("vertex", "claude-sonnet-5-5", "claude-sonnet-5-5", 1),
        ("vertex", "claude-3-5-sonnet-v2@20241022", "claude-3-5-sonnet-20241022", 1),
        ("belgium", "claude-haiku-4-5@20251001", "claude-haiku-4-5", 1.1),
        ("belgium", "claude-opus-5", "claude-opus-5", 1.1),
        ("belgium", "claude-sonnet-4@20250514", "claude-sonnet-4-0", 1),
        ("bedrock", "global.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", 1),
        ("bedrock", "us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", 1.1),
        ("bedrock", "eu.anthropic.claude-opus-4-6-v1", "claude-opus-4-6", 1.1),
        ("bedrock", "apac.anthropic.claude-sonnet-4-20250514-v1:0", "claude-sonnet-4-0", 1),
        ("mantle", "anthropic.claude-haiku-4-5", "claude-haiku-4-5", 1.1),
        ("mantle", "anthropic.claude-sonnet-5-5", "claude-sonnet-5-5", 1.1),
        ("gateway", "global.anthropic.claude-sonnet-5-5", "claude-sonnet-5-5", 1),
        ("gateway", "claude-haiku-4-5@20251001", "claude-haiku-4-5", 1),
        (
            "gateway",
            "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-5-5",
            "claude-sonnet-5-5",
            1.1,
        ),
    ],
)
def test_claude_has_a_price_under_its_names_in_the_clouds(prices, provider, model, same_as, times):
    usage = Usage(9000, 500, cache_read_tokens=4000, cache_write_tokens=3000)
    assert prices.cost(provider, model, usage) == pytest.approx(times * prices.cost("anthropic", same_as, usage))


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("vertex", "claude-sonnet-5-99@20270101"),
        ("bedrock", "us.anthropic.claude-sonnet-5-99-v1:0"),
        ("mantle", "anthropic.claude-opus-5-99"),
        ("bedrock", "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"),
    ],
)
def test_a_model_that_is_not_listed_is_not_given_an_older_ones_price(prices, provider, model):
    assert prices.tariff(provider, model) is None


def test_a_short_request_is_reserved_at_its_own_price_and_a_long_one_at_the_higher(project, lab):
    """Haiku 5.5 asks $0.125 to write a million tokens and $0.50 to make them, and five times that above 100,000."""
    lab.on("row", gives({}))
    keys = {"model": "lab/claude-haiku-5-5", "max_tokens": 8000, "canary": 0}
    project.plan(rows(["short"], **keys))
    short = project.json("check")["cost_usd"]
    project.plan(rows(["long " * 30_000], **keys))
    long = project.json("check")["cost_usd"]
    assert short == pytest.approx(8000 * 0.5 / 1e6, rel=0.1)
    assert long == pytest.approx((150_000 * 0.625 + 8000 * 2.5) / 1e6, rel=0.02)

    project.plan(rows(["short", "long " * 30_000], **keys), budget={"usd": short * 1.01}, concurrency=1)
    assert project.json("check")["cost_usd"] == pytest.approx(short + long)
    assert (haltline.run().stopped, len(lab.seen())) == ("budget", 1)


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("model", ["anthropic/claude-haiku-5-5", "openai/gpt-6-luna", "openai/gpt-5.4-mini"])
def test_any_usage_costs_what_the_library_says_and_no_more_than_was_reserved(prices, model, batch):
    import genai_prices

    provider, name = model.split("/")
    tariff, chance = prices.tariff(provider, name, batch), random.Random(26)
    for _ in range(60):
        most = chance.choice([2000, 100_000, 100_001, 272_001, 400_000])
        sent = chance.choice([most, chance.randint(0, most)])
        written = chance.choice([sent, chance.randint(0, sent)])
        read = chance.randint(0, sent - written)
        cost = tariff.cost(Usage(sent, 700, read, written))
        assert cost <= tariff.worst(most, 700, {}) + 1e-12
        usage = genai_prices.Usage(
            input_tokens=sent, output_tokens=700, cache_read_tokens=read, cache_write_tokens=written
        )
        listed = float(genai_prices.calc_price(usage, name, provider_id=provider).total_price)
        assert cost == pytest.approx(listed / 2 if batch else listed)


@pytest.mark.parametrize(
    ("read", "written", "shown"),
    [
        (4999, 0, "10,000 in (99% from cache), 40 out"),
        (4000, 10, "10,000 in (80% from cache, under 1% to cache), 40 out"),
        (0, 5000, "10,000 in (100% to cache), 40 out"),
        (0, 0, "10,000 in, 40 out"),
    ],
)
def test_a_run_says_how_much_of_its_input_came_from_the_cache(project, lab, read, written, shown):
    project.api = "openai"
    details = {"cached_tokens": read, "cache_write_tokens": written}
    usage = {"prompt_tokens": 5000, "completion_tokens": 20, "prompt_tokens_details": details}
    choice = {"message": {"role": "assistant", "content": reply(result={})}, "finish_reason": "stop"}
    lab.on("row", Raw(200, {"choices": [choice], "usage": usage}))
    project.plan(rows([1, 2], model="lab/gpt-6-luna"))
    assert shown in project.cli("run")
    each = (5000 - read - written) * 0.1 + read * 0.01 + written * 0.125 + 20 * 0.5
    assert haltline.status().usage.cost_usd == pytest.approx(2 * each / 1e6)


def test_a_write_for_an_hour_is_reserved_and_recorded_at_twice_the_input_price(project, lab):
    """Haiku 4.5 asks $1 for a million tokens, $1.25 to write them for five minutes, and $2 for an hour."""
    project.api = "anthropic"
    usage = {"input_tokens": 100, "output_tokens": 10, "cache_creation_input_tokens": 9000}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 8000}
    content = [{"type": "text", "text": reply(result={})}]
    lab.on("row", Raw(200, {"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}))

    def worst_for_input(life, **keys):
        params = {"cache_control": {"type": "ephemeral", "ttl": life}}
        project.plan(rows(["word " * 5000], model="lab/claude-haiku-4-5", params=params), **keys)
        return project.json("check")["cost_usd"] - 300 * 5 / 1e6

    short, long = worst_for_input("5m"), worst_for_input("1h")
    assert long / short == pytest.approx(2 / 1.25)
    worst_for_input("1h", budget={"usd": long * 0.9})
    assert (haltline.run().stopped, lab.seen()) == ("budget", [])
    worst_for_input("1h", budget={"usd": long * 1.1})
    assert haltline.run().usage.cost_usd == pytest.approx((100 + 1000 * 1.25 + 8000 * 2 + 10 * 5) / 1e6)
