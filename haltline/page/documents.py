"""These handlers give the picture of a page, and the places of its quotes. A file is named among those of a unit."""

import asyncio

import msgspec
from aiohttp import web

from haltline import api
from haltline.page.site import SITE

routes = web.RouteTableDef()


@routes.get("/picture")
async def picture(request: web.Request) -> web.Response:
    found = await asyncio.to_thread(api.picture, *_page(request), request.config_dict[SITE].plan)
    return web.Response(body=found.data, content_type=found.media_type)


@routes.get("/boxes")
async def boxes(request: web.Request) -> web.Response:
    found = await asyncio.to_thread(api.boxes, *_page(request), request.config_dict[SITE].plan)
    return web.json_response(body=msgspec.json.encode(found))


def _page(request: web.Request) -> tuple[str, str, int]:
    try:
        return request.query["unit"], request.query["file"], int(request.query["page"])
    except (KeyError, ValueError):
        raise web.HTTPBadRequest(text="A unit, a file and the number of a page are needed.") from None
