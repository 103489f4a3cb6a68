"""Azure, Bedrock and Vertex, through their SDKs, on loopback."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from frames import binary, chunk, frame
from lab import STREAMS, Raw, gives
from project import KEY, question
from test_gateways import speaking

import haltline
from haltline.briefs.load import load
from haltline.protocol.faults import Faulted
from haltline.subagents.senders.bedrock import events_of

ANSWER = gives({"word": "naïve"})
PROFILE_SECRET = "dummy/secret+4Fq81LmzXw07"


def exception(name):
    return frame({":exception-type": name, ":message-type": "exception"}, b'{"message": "Not now."}')


def events():
    text = "".join(STREAMS["anthropic"](SimpleNamespace(api="anthropic", body={"input": []}), ANSWER))
    return [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: ")]


FRAMES = [chunk(event) for event in events()]


def on_platform(project, platform, /, model="m", params=None, **keys):
    provider = project.provider(api="anthropic", platform=platform, region="eu-west-1", **keys)
    unit = question("a", model=f"lab/{model}", params=params)
    project.plan(unit, providers={"lab": provider}, retry={"attempts": 1})


def on_bedrock(project, **keys):
    on_platform(project, "bedrock", base_url=project.lab.url("anthropic"), **keys)


async def decoded(*pieces):
    async def chunks():
        for piece in pieces:
            yield piece

    text = b"".join([each async for each in events_of(chunks())]).decode()
    return [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: ")]


@pytest.fixture(autouse=True)
def other_credentials(clean_environment, lab, monkeypatch):
    """None of these may be used. A search of the metadata service would end at the lab."""
    for name in ("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.setenv(name, "dummy-not-named")
    for name in ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL"):
        monkeypatch.setenv(name, lab.url("anthropic"))
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Other: dummy-not-named")
    yield
    assert not any("dummy-not-named" in str(seen.headers) for seen in lab.seen())


@pytest.mark.parametrize(
    ("model", "params", "version"),
    [
        ("eu.anthropic.claude-haiku-4-5-20251001-v1:0", {}, "bedrock-2023-05-31"),
        ("eu.anthropic.claude-opus-4-7", {}, "2026-10-21"),
        ("eu.anthropic.claude-opus-4-7", {"temperature": 1}, "bedrock-2023-05-31"),
    ],
)
def test_claude_on_bedrock(project, lab, model, params, version):
    on_bedrock(project, model=model, params=params)
    lab.on("a", binary(*FRAMES))
    project.cli("run")
    (seen,) = lab.seen()
    assert seen.path == f"/model/{model}/invoke-with-response-stream"
    assert (seen.headers["authorization"], seen.body["anthropic_version"]) == (f"Bearer {KEY}", version)
    assert not {"model", "stream"} & seen.body.keys()
    assert "naïve" in project.cli("inspect", "a")
    assert "aws-7" in project.cli("inspect", "a", "--json")


def test_frames_split_cut_or_damaged_at_any_byte():
    whole, expected = b"".join(FRAMES), events()

    async def check():
        for at in range(1, len(whole)):
            assert await decoded(whole[:at], whole[at:]) == expected
            before_the_cut = await decoded(whole[:at])
            assert before_the_cut == expected[:-1][: len(before_the_cut)]
            with pytest.raises(Faulted, match="damaged"):
                await decoded(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])

    asyncio.run(check())


@pytest.mark.parametrize(
    ("response", "kind", "cause"),
    [
        (binary(FRAMES[0][:20]), "transport_error", "stream_cut"),
        (binary(*FRAMES[:3], FRAMES[3][:-1]), "transport_error", "stream_cut"),
        (binary(FRAMES[0], FRAMES[1][:-1] + b"?", *FRAMES[2:]), "gateway_error", "not_a_reply"),
        (
            binary(FRAMES[0], frame({":message-type": "event", ":event-type": "chunk"}, b"{}")),
            "gateway_error",
            "not_a_reply",
        ),
        (binary(FRAMES[0], exception("throttlingException")), "transport_error", "rate_limit"),
        (Raw(200, "<html>Sign in</html>"), "gateway_error", "not_a_reply"),
        (Raw(307, "", {"location": "/elsewhere"}), "provider_error", "redirect"),
        (Raw(500, {"message": "Oops."}), "transport_error", "server_error"),
    ],
)
def test_what_goes_wrong_on_bedrock(project, lab, response, kind, cause):
    on_bedrock(project)
    lab.on("a", response)
    project.cli("run", code=3)
    assert (project.fault("a"), len(lab.seen())) == ((kind, cause), 1)


def test_the_type_of_a_bedrock_error_is_kept(project, lab):
    on_bedrock(project)
    lab.on("a", Raw(403, {"Message": "Not yours."}, {"x-amzn-ErrorType": "AccessDeniedException:namespace"}))
    project.cli("run", code=3)
    assert "Not yours." in haltline.inspect("a").fault.message
    assert "AccessDeniedException" in project.cli("inspect", "a", "--json")


def test_an_aws_profile_signs_the_request(project, lab):
    keys = f"aws_access_key_id = DUMMYACCESS7\naws_secret_access_key = {PROFILE_SECRET}\n"
    project.write("../.aws/credentials", f"[shop]\n{keys}aws_session_token = dummy-session-81c7b2\n")
    on_bedrock(project, key_env=None, aws_profile="shop")
    lab.on("a", lambda seen: Raw(403, {"message": str(seen.headers)}), binary(*FRAMES))
    project.cli("run", code=3)
    project.cli("resume")
    headers = lab.seen()[-1].headers
    assert headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=DUMMYACCESS7/")
    assert "/eu-west-1/bedrock/" in headers["authorization"]
    assert headers["x-amz-security-token"] == "dummy-session-81c7b2"
    assert b"dummy-session-81c7b2" not in project.stored()


def test_an_aws_profile_may_get_its_keys_from_a_process(project, lab):
    project.write(
        "../keys.json", json.dumps({"Version": 1, "AccessKeyId": "DUMMY8", "SecretAccessKey": PROFILE_SECRET})
    )
    project.write("../.aws/config", "[profile shop]\ncredential_process = cat ../keys.json\n")
    on_bedrock(project, key_env=None, aws_profile="shop")
    lab.on("a", binary(*FRAMES))
    project.cli("run")
    assert "Credential=DUMMY8/" in lab.seen()[0].headers["authorization"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "could not be found"),
        ("[profile shop]\nregion = eu-west-1", "holds no credentials"),
        ("[profile shop]\nrole_arn = arn:r\ncredential_source = Environment", "credential_source"),
        ("[profile shop", "parse"),
    ],
)
def test_nothing_stands_in_for_a_profile_without_credentials(project, lab, config, message):
    project.write("../.aws/config", config)
    project.write("../.boto", "[Credentials]\naws_access_key_id = dummy-not-named\naws_secret_access_key = dummy\n")
    on_bedrock(project, key_env=None, aws_profile="shop")
    project.cli("run", code=3)
    assert message in haltline.inspect("a").fault.message
    assert not lab.seen()


@pytest.mark.parametrize(("params", "version"), [({}, "2026-10-21"), ({"temperature": 0}, "vertex-2023-10-16")])
def test_claude_on_vertex(project, lab, params, version):
    url = lab.url("openai") + "?team=a"
    on_platform(project, "vertex", "claude-haiku-4-5@20251001", params, base_url=url, project="shop")
    lab.on("a", speaking("anthropic", ANSWER))
    project.cli("run")
    (seen,) = lab.seen()
    model = "publishers/anthropic/models/claude-haiku-4-5@20251001"
    assert seen.path == f"/v1/projects/shop/locations/eu-west-1/{model}:streamRawPredict?team=a"
    assert (seen.headers["authorization"], seen.body["anthropic_version"]) == (f"Bearer {KEY}", version)


@pytest.mark.parametrize(
    ("given", "path", "header"),
    [
        ("/openai/v1/", "/openai/v1/chat/completions", "authorization"),
        ("?api-version=1", "/openai/deployments/m/chat/completions?api-version=1", "api-key"),
        ("/openai?api-version=1", "/openai/deployments/m/chat/completions?api-version=1", "api-key"),
        ("/openai/deployments/d?api-version=1", "/openai/deployments/d/chat/completions?api-version=1", "api-key"),
    ],
)
def test_azure(project, lab, given, path, header):
    provider = project.provider(dialect="azure", base_url=lab.url("anthropic") + given)
    project.plan(question("a"), providers={"lab": provider})
    lab.on("a", ANSWER)
    project.cli("run")
    (seen,) = lab.seen()
    assert seen.path == path
    assert [name for name, value in seen.headers.items() if KEY in value] == [header]


@pytest.mark.parametrize("region", ["global", "us", "eu", "europe-west1"])
def test_a_platform_has_the_address_that_its_sdk_would_choose(tmp_path, region):
    import anthropic

    keys = {"region": region, "key_env": "LAB_KEY"}
    declared = {"aws": {"platform": "bedrock", **keys}, "gcp": {"platform": "vertex", "project": "p", **keys}}
    plan = load(tmp_path, {"providers": declared}, needs_briefs=False)
    with (  # these send nothing
        anthropic.AnthropicBedrock(aws_region=region, api_key=KEY) as aws,
        anthropic.AnthropicVertex(region=region, project_id="p", access_token=KEY) as gcp,
    ):
        assert [plan.providers[name].base_url for name in declared] == [str(c.base_url).rstrip("/") for c in (aws, gcp)]
