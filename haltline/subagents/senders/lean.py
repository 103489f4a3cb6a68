"""An SDK client that does not work out again, for each request, what is the same for all of them.

Left alone, the SDK and its HTTP client copy and search some twenty headers in each of several layers, which costs more
than reading and judging the reply. Here the SDK's constant headers are read once, and join a request in the last layer.
Each request still goes through the SDK's `post`, and the server gets the same headers.
"""

from typing import Any

import httpx2

_OF_EACH_REQUEST = ("content-type", "authorization", "x-api-key")


def sdk_class(base: Any) -> Any:
    """The SDK's client, which leaves its constant headers to an HTTP client of `http_class`."""

    class Sdk(base):  # type: ignore[misc]
        @property
        def default_headers(self) -> dict[str, str]:
            return {"Content-Type": "application/json"}  # the SDK drops or replaces this one, by the kind of body

        def constant_headers(self) -> dict[str, str]:
            headers = super().default_headers.items()
            return {k: v for k, v in headers if isinstance(v, str) and k.lower() not in _OF_EACH_REQUEST}

    Sdk.__name__ = base.__name__  # it goes into User-Agent
    return Sdk


def http_class(base: Any) -> Any:
    """Not for a cloud platform, whose client may sign Host and Content-Length. Here aiohttp adds them later."""
    return type(base.__name__, (_Http, base), {})


class _Http(httpx2.AsyncClient):
    _constant: dict[bytes, tuple[bytes, bytes]]  # each name and value, by the name in lower case

    def always_send(self, headers: dict[str, str]) -> None:
        self.headers.update(headers)
        self._constant = {name.lower(): (name, value) for name, value in self.headers.raw}

    def build_request(self, method: str, url: httpx2.URL | str, **parts: Any) -> httpx2.Request:
        content = parts.get("content")
        if not isinstance(content, bytes) or parts.get("params"):
            return super().build_request(method, url, **parts)
        own = httpx2.Headers(parts.get("headers")).raw
        headers = self._constant | {name.lower(): (name, value) for name, value in own}
        request = httpx2.Request(
            method,
            url,
            headers=list(headers.values()),
            cookies=self.cookies,
            stream=httpx2.ByteStream(content),
            extensions=parts.get("extensions"),
        )
        request.headers.encoding = "utf-8"  # or it is found by decoding them all
        request.read()
        return request
