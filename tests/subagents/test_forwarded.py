"""A coding agent's requests, on the platforms, in the dialects and through a Temporal worker."""

import pytest
from agents.test_relay import asking, play
from lab import Says, gives
from project import KEY
from test_platforms import FRAMES, binary
from test_temporal import Fleet, address  # noqa: F401

from haltline.protocol.config import Provider, Temporal
from haltline.protocol.secrets import Secrets
from haltline.subagents.senders.temporal.planner_side import Remote


@pytest.mark.parametrize(
    ("provider", "path"),
    [
        ({"headers": {"anthropic-beta": "own-1"}}, "/v1/messages?beta=true"),
        ({"platform": "bedrock", "region": "eu-west-1"}, "/model/m1/invoke-with-response-stream"),
        ({"platform": "vertex", "region": "eu", "project": "p"}, "/publishers/anthropic/models/m1:streamRawPredict"),
    ],
)
def test_betas_and_the_version_reach_each_platform(lab, provider, path):
    is_bedrock = provider.get("platform") == "bedrock"
    lab.on("a", binary(*FRAMES) if is_bedrock else gives({"word": "naïve"}))

    async def agent(rig):
        rig.endpoint += "?beta=true&key=other"
        rig.headers |= {"anthropic-beta": "b-1,b-2", "anthropic-version": "2023-06-01", "cookie": "zebra"}
        assert "event: message_stop" in (await rig.ask())[1]

    assert "word" in play(lab, "anthropic", agent, provider=provider).relay.last_text
    (seen,) = lab.seen()
    betas = seen.body.get("anthropic_beta") or seen.headers["anthropic-beta"].split(",")
    assert seen.path.endswith(path) and betas == [*provider.get("headers", {}).values(), "b-1", "b-2"]
    assert "-2023-" in f"-{seen.body.get('anthropic_version') or seen.headers['anthropic-version']}"
    assert "cookie" not in seen.headers


def test_a_dialect_has_its_own_path_and_spelling(lab):
    lab.on("a", Says("Hello"))
    url = f"{lab.url('anthropic')}?api-version=2024-10-21"
    play(lab, "openai", asking(max_tokens=900), provider={"dialect": "azure", "base_url": url}, dialect="azure")
    play(lab, "openai", asking(max_completion_tokens=900), dialect="mistral")
    azure, mistral = lab.seen()
    assert azure.path == "/openai/deployments/m1/chat/completions?api-version=2024-10-21"
    assert azure.body["max_completion_tokens"] == mistral.body["max_tokens"] == 900
    assert "max_tokens" not in azure.body and not {"max_completion_tokens", "stream_options"} & mistral.body.keys()


@pytest.mark.xdist_group("temporal")
def test_a_worker_sends_and_judges_a_forwarded_request(project, lab, address):  # noqa: F811
    Fleet(project, address, "agents").workers("one")
    lab.on("a", Says("Hello", calls=[("sh", {"cmd": "ls"})]), Says(f"{KEY}-one"))

    async def agent(rig):
        settings = Temporal(address=address, namespace=None, task_queue="agents")
        rig.gate.sender = Remote(settings, {"lab": Provider("lab", "openai")}, {}, Secrets())
        status, text = await rig.ask()
        assert status == 200 and text.endswith("data: [DONE]\n\n")
        await rig.ask()

    rig = play(lab, "openai", agent)
    assert (rig.gate.announced, rig.fault) == ([((0, 0), "sh", {"cmd": "ls"})], ("gateway_error", "credential"))
