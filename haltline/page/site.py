"""Every handler of the page finds the command's options here, and answers through these functions."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from haltline import api
from haltline.protocol.cases import Glance
from haltline.protocol.suggested import advised
from haltline.views import html


@dataclass
class Site:
    plan: str | None
    commit: bool
    under_way: set[str] = field(default_factory=set)  # units whose decisions are being carried out

    async def glance(self, unit: str | None = None, *, or_first: bool = False, with_case: bool = False) -> Glance:
        keys: dict[str, Any] = {"or_first": or_first, "without": set(self.under_way), "with_case": with_case}
        return advised(await asyncio.to_thread(api.glance, self.plan, unit, **keys))


SITE = web.AppKey("site", Site)


def shown(request: web.Request, template: str, *, status: int = 200, **values: Any) -> web.Response:
    """A whole screen needs the values `glance` and `tab`, for its frame."""
    text = html.render(template, live=True, site=request.config_dict[SITE], **values)
    return web.Response(text=text, status=status, content_type="text/html")
