"""Only the person who started the page gets in, and nothing that it shows can run or load anything.

The token is in the path and not in a cookie, because a browser sends a cookie of 127.0.0.1 to every port there.
The browser is started with another code, which leads to the token once, because other users can read a command line.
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


def guard(host: str, token: str, opening_code: str | None) -> Middleware:
    """`host` has the port too."""
    origin = f"http://{host}"

    @web.middleware
    async def let_in(request: web.Request, handler: Handler) -> web.StreamResponse:
        nonlocal opening_code
        given = request.path.removeprefix("/").partition("/")[0]
        is_from_here = request.headers.get("Host") == host and request.headers.get("Origin", origin) == origin
        if is_from_here and opening_code and _matches(given, opening_code):
            opening_code = None
            raise web.HTTPFound(f"/{token}/")
        if not (is_from_here and _matches(given, token)):
            raise web.HTTPForbidden(text="Open the address that haltline review --web has printed.")
        if request.method not in ("GET", "HEAD") and request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="A decision is sent as JSON.")
        return await handler(request)

    return let_in


def _matches(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
