"""With `--sample`, the rows that were drawn take the place of the tickets. A decision on one counts as an audit."""

import asyncio

from aiohttp import web

from haltline import api
from haltline.page.site import SITE, shown


async def screen(request: web.Request) -> web.Response:
    """`row` counts from 1. The first row from there on that is still as it was drawn is shown, or else the accuracy."""
    site, row = request.config_dict[SITE], request.query.get("row", "")
    start = int(row) if row.isascii() and row.isdigit() and len(row) < 10 else 1
    versions = await asyncio.to_thread(api.versions, [ticket.unit for ticket in site.sample], site.plan)
    waiting = [
        number
        for number, ticket in enumerate(site.sample, 1)
        if versions[ticket.unit] == ticket.version and ticket.unit not in site.under_way
    ]
    number = next((each for each in waiting if each >= start), 0)
    glance = await site.glance(site.sample[number - 1].unit if number else None, with_case=True)
    audits = [] if number else await asyncio.to_thread(api.audits, site.plan)
    return shown(
        request,
        "sample.html",
        glance=glance,
        tab="tickets",
        number=number,
        waiting=waiting,
        audits=audits,
    )
