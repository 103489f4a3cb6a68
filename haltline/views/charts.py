"""These functions work out the geometry of the report's drawings."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from haltline.protocol.reports import Overview, Span
from haltline.protocol.results import UnitState
from haltline.protocol.summary import Summary

WIDTH = 1000
NODE_WIDTH, NODE_HEIGHT = 190, 56
_BARS, _LANES = 400, 24  # past these, the timeline counts attempts instead of drawing each
_IDLE = 60.0  # a longer pause between attempts is drawn as a break
_STATES: tuple[UnitState, ...] = ("halted", "running", "held", "pending", "done", "skipped")


@dataclass(frozen=True)
class Node:
    name: str
    x: int
    y: int
    state: str  # the most pressing among its units
    counts: list[tuple[UnitState, int]]
    total: int


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    width: float
    height: float
    failed: bool
    title: str


@dataclass(frozen=True)
class Timeline:
    marks: list[Mark]
    breaks: list[float]
    height: float
    seconds: float
    is_binned: bool
    spend: str  # the points of a line
    spend_total: float
    in_dollars: bool


class _Placed(NamedTuple):
    """An attempt is placed on the timeline's own clock, which starts at 0 and leaves out long pauses."""

    start: float
    end: float
    span: Span
    pause: float | None  # where one was left out, if that was just before it


def graph(overview: Overview) -> tuple[list[Node], list[tuple[Node, Node]]]:
    columns: dict[str, int] = {}
    filled: Counter[int] = Counter()
    nodes = {}
    for name, needs in overview.needs.items():
        column = columns[name] = 1 + max((columns[need] for need in needs), default=-1)
        states = overview.summary.briefs.get(name, Summary()).counts
        counts = [(state, states[state]) for state in _STATES if states[state]]
        most_pressing = counts[0][0] if counts else "done"
        x = 2 + column * (NODE_WIDTH + 50)
        y = 2 + filled[column] * (NODE_HEIGHT + 14)
        nodes[name] = Node(name, x, y, most_pressing, counts, states.total())
        filled[column] += 1
    edges = [(nodes[need], nodes[name]) for name, needs in overview.needs.items() for need in needs]
    return list(nodes.values()), edges


def timeline(spans: Collection[Span]) -> Timeline | None:
    """The spans are read several times, since they may be too many to keep."""
    if not spans:
        return None
    breaks, seconds, all_priced, any_cost = [], 0.001, True, False
    for _, end, span, pause in _without_pauses(spans):
        if pause is not None:
            breaks.append(pause)
        seconds = max(seconds, end)
        all_priced = all_priced and (span.cost_usd is not None or not span.tokens)
        any_cost = any_cost or bool(span.cost_usd)
    scale, in_dollars = WIDTH / seconds, all_priced and any_cost
    bars = _bars(_without_pauses(spans), scale) if len(spans) <= _BARS else None
    marks = bars or _bins(_without_pauses(spans), seconds)
    points, total = _spend_line(_without_pauses(spans), scale, in_dollars)
    return Timeline(
        marks=marks,
        breaks=[at * scale for at in breaks],
        height=max(mark.y + mark.height for mark in marks),
        seconds=seconds,
        is_binned=not bars,
        spend=points,
        spend_total=round(total, 10),
        in_dollars=in_dollars,
    )


def _without_pauses(spans: Collection[Span]) -> Iterator[_Placed]:
    shift = reached = next(iter(spans)).start
    for span in spans:
        pause = None
        if span.start - reached > _IDLE:
            pause = reached - shift
            shift += span.start - reached
        reached = max(reached, span.end)
        yield _Placed(span.start - shift, span.end - shift, span, pause)


def _spend_line(placed: Iterable[_Placed], scale: float, in_dollars: bool) -> tuple[str, float]:
    spent_at: defaultdict[int, float] = defaultdict(int)
    for each in placed:
        spent_at[round(each.end * scale)] += (each.span.cost_usd or 0.0) if in_dollars else each.span.tokens
    places = sorted(spent_at)
    totals = list(accumulate(spent_at[x] for x in places))
    top = totals[-1] or 1
    heights = {x: 118 - 116 * total / top for x, total in zip(places, totals, strict=True)}
    corners = pairwise([(0, 118.0), *heights.items()])
    steps = " ".join(f"{x},{previous_y:.1f} {x},{y:.1f}" for (_, previous_y), (x, y) in corners)
    return f"0,118 {steps}", totals[-1]


def _bars(placed: Iterable[_Placed], scale: float) -> list[Mark] | None:
    """Each attempt gets a bar in the lane that has been free for longest, unless that takes too many lanes."""
    lanes: list[tuple[float, int]] = []  # a heap of when each lane is free, and its number
    marks = []
    for start, end, span, _ in placed:
        if lanes and lanes[0][0] <= start:
            _, lane = heapq.heappop(lanes)
        else:
            lane = len(lanes)
        heapq.heappush(lanes, (end, lane))
        x = min(start * scale, WIDTH - 3)
        width = max(3, (end - start) * scale - 1)
        marks.append(Mark(x, lane * 18, width, 14, span.failed, f"{span.unit}: {end - start:.1f} s"))
    return marks if len(lanes) <= _LANES else None


def _bins(placed: Iterable[_Placed], seconds: float) -> list[Mark]:
    """A bin counts the attempts that ended in one hundredth of the time, with the passed stacked on the failed."""
    counts = Counter((min(99, int(100 * end / seconds)), span.failed) for _, end, span, _ in placed)
    scale = 120 / max(counts[at, False] + counts[at, True] for at in range(100))
    heights = {key: max(2.0, count * scale) for key, count in counts.items()}
    marks = []
    for (at, failed), count in counts.items():
        height = heights[at, failed]
        below = 0 if failed else heights.get((at, True), 0)
        ending = "failed" if failed else "passed"
        marks.append(Mark(at * 10, 124 - below - height, 9, height, failed, f"{count:,} {ending}"))
    return marks
