"""The official SDKs are set up to do one thing once, with no retries, no redirects and nothing from the environment.

Each is made with a stand-in for a key, so that it looks for none. The real one goes with each request.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import SplitResult, urlsplit

import httpx2

from haltline.protocol.config import Provider
from haltline.protocol.dialects.table import dialect_for, dialect_of_server
from haltline.subagents import blame
from haltline.subagents.http_policy import client_settings
from haltline.subagents.senders import platforms
from haltline.subagents.senders.keys import KeySource

# Given outright, since for each request the SDK would copy a default, and draw a key for retries that it never makes.
_SENT_ONCE = {"max_retries": 0, "idempotency_key": "", "params": {}}
_NO_TUNNEL = "the proxy refused to connect to the provider. Check HTTPS_PROXY, and the user and password in it"


@dataclass(repr=False)  # its headers may hold a credential
class Client:
    host: str
    provider: Provider
    address: SplitResult
    keys: KeySource
    own_headers: Mapping[str, str]  # the plan's
    sdk: Any
    omit: Any  # the SDK's mark for a header to leave out

    def __post_init__(self) -> None:
        self._root = str(self.sdk.base_url).removesuffix("/")
        self._reuses_connections = dialect_for(self.provider.dialect, self.provider.api, self.host).reuses_connections

    async def post(self, path: str, body: bytes, headers: Mapping[str, str] = {}) -> httpx2.Response:
        provider, merged = self.provider, self._headers(headers)
        path, _, query = path.partition("?")
        if provider.platform:
            arguments = platforms.claude_arguments(provider, self.sdk, self.keys, self.address, path, body, merged)
        else:
            if provider.dialect == "azure":
                path = platforms.azure_path(self.address, path, body)
            url = self._root + self._with_query(path, query)  # a whole address spares the SDK joining and parsing it
            arguments = {"path": url, "content": body, "options": {"headers": merged, **_SENT_ONCE}}
        response = await _send(self.sdk.post, arguments)
        if provider.dialect is None and (shown := dialect_of_server(response.headers.get("server"))):
            self._reuses_connections = shown.reuses_connections
        if provider.platform == "bedrock":
            from haltline.subagents.senders import bedrock

            return bedrock.as_messages_response(response)
        return response

    async def call(
        self, method: Literal["get", "post"], path: str, headers: Mapping[str, str], **payload: Any
    ) -> httpx2.Response:
        """A call is not a request to a model. `payload` is the SDK's `content`, or its `body` and `files`."""
        path, _, query = path.partition("?")
        arguments = {"path": self._with_query(path, query), "options": {"headers": self._headers(headers)}, **payload}
        return await _send(getattr(self.sdk, method), arguments)

    async def close(self) -> None:
        await self.sdk.close()

    def _with_query(self, path: str, query: str) -> str:
        query = "&".join(filter(None, (self.address.query, query)))
        return f"{path}?{query}" if query else path

    def _headers(self, of_request: Mapping[str, str]) -> dict[str, Any]:
        no_key = {"Authorization": self.omit, "X-Api-Key": self.omit}
        layers = [no_key, self._key_header(), of_request, self.own_headers]
        if not self._reuses_connections:
            layers.append({"Connection": "close"})
        # One spelling for each name, so that a later layer replaces an earlier one.
        merged = {name.title(): value for layer in layers for name, value in layer.items()}
        if (wanted := of_request.get("anthropic-beta")) and wanted != merged["Anthropic-Beta"]:
            merged["Anthropic-Beta"] += f",{wanted}"  # a list, to which both the plan and a coding agent add
        return merged

    def _key_header(self) -> dict[str, str]:
        provider, key = self.provider, self.keys.key
        if not key:
            return {}
        if provider.api == "anthropic" and not provider.platform:
            return {"X-Api-Key": key}
        if provider.dialect == "azure" and provider.key_env and platforms.is_dated_azure(self.address):
            return {"Api-Key": key}  # there a bearer token is an Entra token, as key_command gives
        return {"Authorization": f"Bearer {key}"}


def connect_to(provider: Provider, url: str, keys: KeySource, own_headers: Mapping[str, str]) -> Client:
    """An SDK takes seconds to import, so that waits until now."""
    address = urlsplit(url)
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
        sdk = platforms.claude_sdk(provider, common)
        omit: Any = anthropic.omit
    else:
        import openai

        sdk = openai.AsyncOpenAI(**common, api_key="none", http_client=openai.DefaultAioHttpClient(**http))
        sdk.organization = sdk.project = sdk.admin_api_key = None
        omit = openai.omit
    sdk._custom_headers = {}  # read from *_CUSTOM_HEADERS, which no argument turns off
    return Client(address.hostname or "", provider, address, keys, own_headers, sdk, omit)


async def _send(method: Any, arguments: dict[str, Any]) -> httpx2.Response:
    try:
        response: httpx2.Response = await method(
            **arguments, cast_to=httpx2.Response, stream=True, stream_cls=_unparsed
        )
    except Exception as error:
        import aiohttp

        for cause in blame.causes(error):
            if isinstance(cause, aiohttp.ClientHttpProxyError) and 400 <= cause.status < 500:
                # A proxy that opens no tunnel has answered the request, which never reached the provider.
                body = {"error": {"message": _NO_TUNNEL}}
                return httpx2.Response(200, json=body, extensions={"status": cause.status})
        raise
    return response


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
