"""The official SDKs, set up to do one thing once: no retries, no redirects, nothing from the environment."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import urlsplit

import httpx2

from haltline.protocol.config import Api
from haltline.subagents.http_policy import client_settings


class Post(Protocol):
    async def __call__(self, path: str, body: bytes, headers: Mapping[str, str] = {}) -> httpx2.Response:
        """`headers` are for this request alone."""


@dataclass(frozen=True)
class Client:
    host: str
    post: Post
    close: Callable[[], Awaitable[None]]


def connect(api: Api, base_url: str, key: str | None) -> Client:
    """An SDK takes seconds to import, so that waits until a request needs it."""
    host = urlsplit(base_url).hostname or ""
    http: dict[str, Any] = {
        **client_settings(base_url),
        "limits": httpx2.Limits(max_connections=0, keepalive_expiry=4),
        "event_hooks": {"response": [_hand_over]},
    }
    common: dict[str, Any] = {"api_key": key or "none", "base_url": base_url, "max_retries": 0, "timeout": None}
    sdk: Any
    if api == "anthropic":
        import anthropic

        sdk = anthropic.AsyncAnthropic(
            **common, http_client=anthropic.DefaultAioHttpClient(**http), open_telemetry=False
        )
        omit: Any = anthropic.omit
    else:
        import openai

        sdk = openai.AsyncOpenAI(**common, http_client=openai.DefaultAioHttpClient(**http))
        sdk.organization = sdk.project = sdk.admin_api_key = None
        omit = openai.omit
    sdk._custom_headers = {}  # read from *_CUSTOM_HEADERS, which no argument turns off
    standing = {} if key else {"Authorization": omit, "X-Api-Key": omit}

    async def post(path: str, body: bytes, headers: Mapping[str, str] = {}) -> httpx2.Response:
        response: httpx2.Response = await sdk.post(
            path,
            cast_to=httpx2.Response,
            content=body,
            options={"headers": {**standing, **headers}},
            stream=True,
            stream_cls=_unparsed,
        )
        if response.headers.get("server") == "llama.cpp":  # it drops a connection after a stream, and does not say so
            standing["Connection"] = "close"
        return response

    return Client(host, post, sdk.close)


def status_of(response: httpx2.Response) -> int:
    return int(response.extensions["status"])


async def _hand_over(response: httpx2.Response) -> None:
    """The SDKs read a failed response whole, however large, and take a cut one for a connection error.

    So every response passes them as a success, unread, with its real status kept aside.
    """
    response.extensions["status"], response.status_code = response.status_code, 200


def _unparsed(*, response: httpx2.Response, **_: Any) -> httpx2.Response:
    """In place of the SDK's stream class, which builds a model for each event and does not mind an early end."""
    return response
