"""These handlers show the table of results. All that a page or a step depends on is in its address."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast, get_args
from urllib.parse import urlencode

from aiohttp import web
from msgspec import structs

from haltline import api
from haltline.page.site import SITE, shown
from haltline.protocol.errors import Refused
from haltline.protocol.reports import PAGE_ROWS, Found, RowState, Wanted
from haltline.views.result_tables import Look

routes = web.RouteTableDef()

_STATES = get_args(RowState)
_LONGEST_SEARCH = 200
_PAGES_BACK = 100


@dataclass(frozen=True)
class Asked:
    """A page of the table is asked for."""

    wanted: Wanted
    start: int = 0
    earlier: tuple[int, ...] = ()  # where the pages before it start, which under a filter cannot be worked out

    @classmethod
    def by(cls, request: web.Request) -> Self:
        query = request.query
        state, text = query.get("state") or None, query.get("q", "").strip()
        if state and state not in _STATES:
            raise Refused(f'"{state}" is not one of {", ".join(_STATES)}')
        if len(text) > _LONGEST_SEARCH:
            raise Refused(f"a search has at most {_LONGEST_SEARCH} characters")
        briefs = tuple(query.get("brief", "").split())
        wanted = Wanted(briefs, cast("RowState | None", state), query.get("by") == "person", text)
        return cls(wanted, _number(query.get("from", "0")), tuple(map(_number, query.get("back", "").split())))

    @property
    def is_filtered(self) -> bool:
        return self.wanted.picks_units or bool(self.wanted.text)

    def address(self, path: str = "results", **more: int) -> str:
        wanted = self.wanted
        query = {
            "q": wanted.text,
            "brief": " ".join(wanted.briefs),
            "state": wanted.state,
            "by": wanted.by_person and "person",
            "from": self.start,
            "back": " ".join(map(str, self.earlier)),
        }
        return f"{path}?{urlencode({name: value for name, value in (query | more).items() if value})}"

    def filtered(self, **changes: Any) -> str:
        return Asked(structs.replace(self.wanted, **changes)).address()


class Step(NamedTuple):
    """The page has so many rows after this step, and these addresses lead on from it."""

    found_so_far: int
    then: str | None  # the next step of the same page
    previous: str | None
    next: str | None


@routes.get("/results")
async def results(request: web.Request) -> web.Response:
    asked = Asked.by(request)
    values = await _step(request, asked, asked.start, 0)
    values |= {"states": _STATES, "longest_search": _LONGEST_SEARCH}
    return shown(request, "results.html", glance=await request.config_dict[SITE].glance(), tab="results", **values)


@routes.get("/rows")
async def rows(request: web.Request) -> web.Response:
    at, have = (_number(request.query.get(name, "0")) for name in ("at", "have"))
    return shown(request, "rows.html", **await _step(request, Asked.by(request), at, min(have, PAGE_ROWS - 1)))


async def _step(request: web.Request, asked: Asked, at: int, have: int) -> dict[str, Any]:
    plan = request.config_dict[SITE].plan
    found = await asyncio.to_thread(api.find_rows, plan, asked.wanted, at, PAGE_ROWS - have)
    step = _leading_on(asked, found, have + found.count)
    return {"asked": asked, "found": found, "step": step, "look": Look(live=True, wanted=asked.wanted)}


def _leading_on(asked: Asked, found: Found, count: int) -> Step:
    if asked.is_filtered:
        before = Asked(asked.wanted, asked.earlier[-1] if asked.earlier else 0, asked.earlier[:-1])
        after = Asked(asked.wanted, found.reached, (*asked.earlier, asked.start)[-_PAGES_BACK:])
    else:
        before = replace(asked, start=max(0, min(asked.start, found.total) - PAGE_ROWS))
        after = replace(asked, start=found.reached)
    previous = before.address() if asked.start else None
    if found.reached >= found.total:
        return Step(count, None, previous, None)
    if count < PAGE_ROWS:
        return Step(count, asked.address("rows", at=found.reached, have=count), previous, None)
    return Step(count, None, previous, after.address())


def _number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise Refused(f'"{text[:40]}" is not the place of a row')
    return int(text)
