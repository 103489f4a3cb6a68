"""The official SDKs are set up to do one thing once, with no retries, no redirects and nothing from the environment.

Each is made with a stand-in for a key, so that it looks for none. The real one goes with each request.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol
from urllib.parse import SplitResult, urlsplit

import httpx2

from haltline.protocol.config import Api, Provider
from haltline.protocol.dialects.table import dialect_for, dialect_of_server
from haltline.subagents import blame
from haltline.subagents.http_policy import client_settings
from haltline.subagents.senders import platforms
from haltline.subagents.senders.keys import FixedKey, KeySource

# Given outright, since for each request the SDK would copy a default, and draw a key for retries that it never makes.
_SENT_ONCE = {"max_retries": 0, "idempotency_key": "", "params": {}}


class Post(Protocol):
    async def __call__(self, path: str, body: bytes, headers: Mapping[str, str] = {}) -> httpx2.Response:
        """`headers` are for this request alone."""


class Call(Protocol):
    async def __call__(
        self, method: Literal["get", "post"], path: str, headers: Mapping[str, str], **payload: Any
    ) -> httpx2.Response:
        """A call is not a request to a model. `payload` is the SDK's `content`, or its `body` and `files`."""


@dataclass(frozen=True)
class Client:
    host: str
    post: Post
    call: Call
    close: Callable[[], Awaitable[None]]


def connect(api: Api, base_url: str, key: str | None) -> Client:
    """The server must need no more than an address and a key."""
    return connect_to(Provider("", api), base_url, FixedKey(key), {})


def connect_to(provider: Provider, base_url: str, keys: KeySource, own_headers: Mapping[str, str]) -> Client:
    address = urlsplit(base_url)
    host = address.hostname or ""
    sdk, omit = _sdk(provider, address)
    root = str(sdk.base_url).removesuffix("/")
    reuses_connections = dialect_for(provider.dialect, provider.api, host).reuses_connections

    def all_headers(headers: Mapping[str, str]) -> dict[str, Any]:
        layers = [_key_headers(provider, address, keys, omit), headers, own_headers]
        if not reuses_connections:
            layers.append({"Connection": "close"})
        # One spelling for each name, so that a later layer replaces an earlier one.
        merged = {name.title(): value for layer in layers for name, value in layer.items()}
        if (wanted := headers.get("anthropic-beta")) and wanted != merged["Anthropic-Beta"]:
            merged["Anthropic-Beta"] += f",{wanted}"  # a list, to which both the plan and a coding agent add
        return merged

    def with_query(path: str, query: str) -> str:
        query = "&".join(filter(None, (address.query, query)))
        return f"{path}?{query}" if query else path

    async def call(
        method: Literal["get", "post"], path: str, headers: Mapping[str, str], **payload: Any
    ) -> httpx2.Response:
        path, _, query = path.partition("?")
        arguments = {"path": with_query(path, query), "options": {"headers": all_headers(headers)}, **payload}
        return await _send(getattr(sdk, method), arguments)

    async def post(path: str, body: bytes, headers: Mapping[str, str] = {}) -> httpx2.Response:
        nonlocal reuses_connections
        merged = all_headers(headers)
        path, _, query = path.partition("?")
        if provider.platform:
            arguments = platforms.claude_arguments(provider, sdk, keys, address, path, body, merged)
        else:
            if provider.dialect == "azure":
                path = platforms.azure_path(address, path, body)
            url = root + with_query(path, query)  # a whole address spares the SDK joining and parsing it again
            arguments = {"path": url, "content": body, "options": {"headers": merged, **_SENT_ONCE}}
        response = await _send(sdk.post, arguments)
        if provider.dialect is None and (shown := dialect_of_server(response.headers.get("server"))):
            reuses_connections = shown.reuses_connections
        if provider.platform == "bedrock":
            from haltline.subagents.senders import bedrock

            return bedrock.as_messages_response(response)
        return response

    return Client(host, post, call, sdk.close)


def _sdk(provider: Provider, address: SplitResult) -> tuple[Any, Any]:
    """An SDK takes seconds to import, so that waits until now. It comes with its mark for a header to leave out."""
    base_url = address._replace(query="", fragment="").geturl()  # the SDKs would put the path after the query
    http: dict[str, Any] = {
        **client_settings(base_url),
        "limits": httpx2.Limits(max_connections=0, keepalive_expiry=4),
        "event_hooks": {"response": [_hand_over]},
    }
    common: dict[str, Any] = {"base_url": base_url, "max_retries": 0, "timeout": None}
    if provider.api == "anthropic":
        import anthropic

        common["open_telemetry"] = False
        common["http_client"] = anthropic.DefaultAioHttpClient(**http)
        sdk: Any = (
            platforms.claude_sdk(provider, common)
            if provider.platform
            else anthropic.AsyncAnthropic(**common, api_key="none")
        )
        omit: Any = anthropic.omit
    else:
        import openai

        sdk = openai.AsyncOpenAI(**common, api_key="none", http_client=openai.DefaultAioHttpClient(**http))
        sdk.organization = sdk.project = sdk.admin_api_key = None
        omit = openai.omit
    sdk._custom_headers = {}  # read from *_CUSTOM_HEADERS, which no argument turns off
    return sdk, omit


def _key_headers(provider: Provider, address: SplitResult, keys: KeySource, omit: Any) -> dict[str, Any]:
    headers = {"Authorization": omit, "X-Api-Key": omit}
    if not keys.key:
        return headers
    if provider.api == "anthropic" and not provider.platform:
        headers["X-Api-Key"] = keys.key
    elif provider.dialect == "azure" and provider.key_env and platforms.is_dated_azure(address):
        headers["Api-Key"] = keys.key  # there a bearer token is an Entra token, as key_command gives
    else:
        headers["Authorization"] = f"Bearer {keys.key}"
    return headers


async def _send(method: Any, arguments: dict[str, Any]) -> httpx2.Response:
    try:
        response: httpx2.Response = await method(
            **arguments, cast_to=httpx2.Response, stream=True, stream_cls=_unparsed
        )
    except Exception as error:
        import aiohttp

        for cause in blame.causes(error):
            if isinstance(cause, aiohttp.ClientHttpProxyError) and 400 <= cause.status < 500:
                return _refused_by_proxy(cause.status)
        raise
    return response


def _refused_by_proxy(status: int) -> httpx2.Response:
    """A proxy that opens no tunnel has answered the request, which never reached the provider."""
    message = "the proxy refused to connect to the provider. Check HTTPS_PROXY, and the user and password in it"
    return httpx2.Response(200, json={"error": {"message": message}}, extensions={"status": status})


def status_of(response: httpx2.Response) -> int:
    return int(response.extensions["status"])


async def _hand_over(response: httpx2.Response) -> None:
    """The SDKs read a failed response whole, however large, and take a cut one for a connection error.

    So every response passes them as a success, unread, with its real status kept aside.
    """
    response.extensions["status"], response.status_code = response.status_code, 200


def _unparsed(*, response: httpx2.Response, **_: Any) -> httpx2.Response:
    """The SDK's own stream class would build a model for each event, and would not mind an early end."""
    return response
