"""Every handler of the page finds the command's options here, and answers through these functions."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from haltline import api
from haltline.page.work import Work
from haltline.protocol.cases import Glance
from haltline.protocol.results import Ticket
from haltline.protocol.suggested import advised
from haltline.views import html


@dataclass
class Site:
    plan: str | None
    commit: bool
    work: Work = field(default_factory=Work)
    sample: list[Ticket] = field(default_factory=list)  # the rows that were drawn for an audit

    @property
    def under_way(self) -> set[str]:
        """Decisions on these units are being carried out."""
        return self.work.under_way

    async def glance(self, unit: str | None = None, *, or_first: bool = False, with_case: bool = False) -> Glance:
        keys: dict[str, Any] = {"or_first": or_first, "without": self.under_way, "with_case": with_case}
        return advised(await asyncio.to_thread(api.glance, self.plan, unit, **keys))


SITE = web.AppKey("site", Site)


def shown(request: web.Request, template: str, *, status: int = 200, **values: Any) -> web.Response:
    """A whole screen needs the values `glance` and `tab`, for its frame."""
    text = html.render(template, live=True, site=request.config_dict[SITE], **values)
    return web.Response(text=text, status=status, content_type="text/html")
