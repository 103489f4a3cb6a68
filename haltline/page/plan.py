"""These handlers show the plan as it stands, and apart from that the figures that take a pass over the ledger."""

import asyncio
from typing import Any

from aiohttp import web

from haltline import api
from haltline.page.site import SITE, shown
from haltline.views import charts

routes = web.RouteTableDef()

_UNASKED_UNITS = 5000  # A larger plan's figures are worked out only on request.


@routes.get("/plan")
async def plan(request: web.Request) -> web.Response:
    glance = await request.config_dict[SITE].glance()
    shows_figures = "figures" in request.query or glance.summary.whole.counts.total() <= _UNASKED_UNITS
    return shown(request, "plan.html", glance=glance, tab="plan", shows_figures=shows_figures, **await _map(request))


@routes.get("/map")
async def plan_map(request: web.Request) -> web.Response:
    return shown(request, "map.html", **await _map(request))


@routes.get("/figures")
async def figures(request: web.Request) -> web.Response:
    found = await asyncio.to_thread(api.figures, request.config_dict[SITE].plan)
    return shown(request, "figures.html", figures=found, timeline=await asyncio.to_thread(charts.timeline, found.spans))


async def _map(request: web.Request) -> dict[str, Any]:
    found = await asyncio.to_thread(api.plan_map, request.config_dict[SITE].plan)
    return {"plan_map": found, "graph": charts.graph(found)}
