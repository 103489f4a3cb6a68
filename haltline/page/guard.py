"""Only the person who started the page gets in, and nothing that it shows can run or load anything.

The token is in the path and not in a cookie, because a browser sends a cookie of 127.0.0.1 to every port there.
"""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def guard(host: str, token: str) -> Middleware:
    """`host` has the port too."""
    origin = f"http://{host}"

    @web.middleware
    async def let_in(request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.path.removeprefix("/").partition("/")[0]
        has_token = given.isascii() and secrets.compare_digest(given, token)
        if not has_token or request.headers.get("Host") != host or request.headers.get("Origin", origin) != origin:
            raise web.HTTPForbidden(text="Open the address that haltline review --web has printed.")
        if request.method not in ("GET", "HEAD") and request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="A decision is sent as JSON.")
        return await handler(request)

    return let_in


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
