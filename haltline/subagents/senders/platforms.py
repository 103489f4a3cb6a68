"""Each cloud has its own places for the model's name, the API's version and the credential."""

import re
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote

import msgspec

from haltline.protocol.config import Provider
from haltline.subagents.senders.keys import AwsProfile, KeySource

_OLDER_VERSION = "2023-06-01"
_ITS_NAME_ON = {"bedrock": "bedrock-2023-05-31", "vertex": "vertex-2023-10-16"}
# Bedrock offers the SDK's own version only from Claude 4.7. An ARN may hide any model, so it gets the older one.
_CLAUDE_4_7_OR_LATER = re.compile(r"claude-[a-z]+-(4-[7-9]|[5-9])\b")


def claude_sdk(provider: Provider, settings: dict[str, Any]) -> Any:
    import anthropic

    if provider.platform is None:
        return anthropic.AsyncAnthropic(**settings, api_key="none")
    assert provider.region
    if provider.platform == "bedrock":
        return anthropic.AsyncAnthropicBedrock(**settings, aws_region=provider.region, api_key="none")
    assert provider.project
    return anthropic.AsyncAnthropicVertex(
        **settings, region=provider.region, project_id=provider.project, access_token="none"
    )


def claude_arguments(
    provider: Provider, sdk: Any, keys: KeySource, address: SplitResult, path: str, body: bytes, headers: dict[str, Any]
) -> dict[str, Any]:
    """The `post` of these clients takes the body as a dictionary, and moves its model into the path."""
    assert provider.platform
    document = msgspec.json.decode(body)
    version = headers.pop("Anthropic-Version", None)
    if provider.platform == "bedrock":
        _give_bedrock_its_key(sdk, provider, keys)
        if not version and not _CLAUDE_4_7_OR_LATER.search(document["model"]):
            version = _OLDER_VERSION
    if version:
        document.setdefault(
            "anthropic_version", _ITS_NAME_ON[provider.platform] if version == _OLDER_VERSION else version
        )
    query = {name: values[-1] for name, values in parse_qs(address.query, keep_blank_values=True).items()}
    return {"path": path, "body": document, "options": {"headers": headers, "params": query}}


def _give_bedrock_its_key(sdk: Any, provider: Provider, keys: KeySource) -> None:
    """This client sets Authorization itself, last of all."""
    sdk.api_key = keys.key
    if isinstance(keys, AwsProfile):
        sdk.aws_profile = provider.aws_profile  # or it would open the one that AWS_PROFILE names
        sdk.aws_access_key, sdk.aws_secret_key, sdk.aws_session_token = keys.signing_keys


def is_dated_azure(address: SplitResult) -> bool:
    return "api-version" in parse_qs(address.query) and not address.path.rstrip("/").endswith("/v1")


def azure_path(address: SplitResult, path: str, body: bytes) -> str:
    """The dated API has the deployment in the path of a chat request. A base_url may stop at any point before it."""
    if not is_dated_azure(address):
        return path
    given = address.path.rstrip("/")
    if given and not given.endswith("/openai"):
        return path
    if path == "/chat/completions":
        path = f"/deployments/{quote(msgspec.json.decode(body)['model'], safe='')}{path}"
    return path if given else f"/openai{path}"
