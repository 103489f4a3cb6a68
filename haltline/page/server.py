"""The server listens on 127.0.0.1 until Ctrl-C."""

import asyncio
import os
import secrets
import signal
import socket
import threading
import traceback
import webbrowser

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from haltline import api
from haltline.page import changes, deciding, documents, plan, results, screens
from haltline.page.guard import add_headers, guard
from haltline.page.site import SITE, Site, shown
from haltline.page.work import Work
from haltline.protocol.errors import HaltlineError, Refused, explained
from haltline.protocol.routes import deciding_by
from haltline.protocol.suggested import advised
from haltline.views.text import console, say

_ROUTES = [
    *screens.routes,
    *documents.routes,
    *plan.routes,
    *results.routes,
    *changes.routes,
    *deciding.routes,
]
_MOST_BYTES = 16 * 2**20  # of a decision


def serve(site: Site, port: int, *, opens: bool) -> int:
    """With port 0, the system chooses one. The answer is the exit code."""
    with deciding_by("page"):
        return asyncio.run(_serve(site, port, opens=opens))


async def _serve(site: Site, port: int, *, opens: bool) -> int:
    api.prepare_for_review(site.plan)
    await site.glance()  # A plan that cannot be shown is an error of the command.
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Refused(f"cannot listen on port {port} ({error.strerror}). Leave out --port, to get a free one") from None
    host, token = f"127.0.0.1:{listener.getsockname()[1]}", secrets.token_urlsafe(24)
    opening_code = secrets.token_urlsafe(24) if opens else None
    application = _application(site, token, guard(host, token, opening_code))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=2)
    await runner.setup()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it
            asyncio.get_running_loop().add_signal_handler(number, _on_signal, number, site.work, stop)
    try:
        await web.SockSite(runner, listener).start()
        print(f"http://{host}/{token}/", flush=True)
        say(console("err"), ("Whoever has this address can decide for you. Ctrl-C stops the page.", "dim"))
        if opening_code:  # A browser for the terminal would not return until it is closed.
            threading.Thread(target=webbrowser.open, args=[f"http://{host}/{opening_code}"], daemon=True).start()
        await stop.wait()
    finally:
        await runner.cleanup()
    return await site.work.end()


def _on_signal(number: int, work: Work, stop: asyncio.Event) -> None:
    """As in any command, the first Ctrl-C or a lost terminal keeps what is being paid for."""
    is_first = not stop.is_set()
    stop.set()
    if is_first:
        work.interrupt()
    if number == signal.SIGTERM or (number == signal.SIGINT and not is_first):
        work.interrupt()
    elif is_first and work.unfinished:
        say(console("err"), "Finishing what is in flight. Press Ctrl-C again to abandon it.")


def _application(site: Site, token: str, let_in: Middleware) -> web.Application:
    inner = web.Application(middlewares=[_showing_errors])
    inner.add_routes(_ROUTES)
    outer = web.Application(middlewares=[let_in], client_max_size=_MOST_BYTES)
    outer[SITE] = site
    outer.on_response_prepare.append(add_headers)
    outer.add_subapp(f"/{token}", inner)
    return outer


@web.middleware
async def _showing_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException:
        raise
    except HaltlineError as error:
        status, message = 409, str(advised(error))
    except Exception as error:
        status, message = 500, explained(error)[1]
        if os.environ.get("HALTLINE_DEBUG"):
            traceback.print_exc()
    return shown(request, "problem.html", status=status, glance=None, tab="", message=message)
