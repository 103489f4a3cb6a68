"""These handlers show the tickets, and serve what every screen needs."""

from aiohttp import web

from haltline.page import sampling
from haltline.page.choices import offer
from haltline.page.site import SITE, shown
from haltline.views import html

routes = web.RouteTableDef()


@routes.get("/")
async def ticket(request: web.Request) -> web.Response:
    """`unit` names any unit. `next` names a ticket, for which the first one stands in if it has been settled."""
    unit = request.query.get("unit")
    site = request.config_dict[SITE]
    if site.sample and not unit:
        return await sampling.screen(request)
    glance = await site.glance(unit or request.query.get("next"), or_first=not unit, with_case=True)
    offered = offer(glance, is_at_work=bool(site.work.unfinished))
    return shown(request, "ticket.html", glance=glance, tab="tickets", offer=offered)


@routes.get("/glance")
async def glance(request: web.Request) -> web.Response:
    found = await request.config_dict[SITE].glance(request.query.get("unit"))
    return shown(request, "glance.html", glance=found)


@routes.get("/page.css")
async def style(_: web.Request) -> web.Response:
    return web.Response(text=html.joined("css"), content_type="text/css")


@routes.get("/page.js")
async def script(_: web.Request) -> web.Response:
    return web.Response(text=html.joined("js"), content_type="text/javascript")


@routes.get("/icon.svg")
async def icon(_: web.Request) -> web.Response:
    return web.Response(text=html.render("icon.svg"), content_type="image/svg+xml")
