"""These handlers serve the parts of a change and of a conversation that a ticket's screen loads on demand."""

import asyncio

from aiohttp import web

from haltline import api
from haltline.page.site import SITE, shown
from haltline.protocol.errors import Refused

routes = web.RouteTableDef()


@routes.get("/change")
async def rows(request: web.Request) -> web.Response:
    unit, plan = request.query.get("unit", ""), request.config_dict[SITE].plan
    start, end = _place(request, "start") or 0, _place(request, "end")
    file = await asyncio.to_thread(api.more_rows, unit, plan, request.query.get("file", ""), start, end)
    return shown(request, "change_rows.html", file=file, unit=unit)


@routes.get("/conversation")
async def conversation(request: web.Request) -> web.Response:
    unit, plan = request.query.get("unit", ""), request.config_dict[SITE].plan
    part = await asyncio.to_thread(api.conversation, unit, plan, _place(request, "start"), _place(request, "end"))
    return shown(request, "conversation_part.html", part=part)


def _place(request: web.Request, name: str) -> int | None:
    given = request.query.get(name)
    if given is not None and not (given.isdecimal() and len(given) < 12):
        raise Refused(f"{name} must be a whole number")
    return None if given is None else int(given)
