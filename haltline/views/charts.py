"""These functions work out the geometry of the drawings of a plan."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from haltline.protocol.reports import PlanMap, Span
from haltline.protocol.summary import Summary

WIDTH = 1000
_NODE_WIDTH = 230
_BARS, _LANES = 400, 24  # past these, the timeline counts attempts instead of drawing each
_IDLE = 60.0  # a longer pause between attempts is drawn as a break
_STATES = ("halted", "running", "held", "stale", "pending", "done", "skipped")


@dataclass(frozen=True)
class Node:
    name: str
    x: int
    y: int
    state: str  # the most pressing among its units
    counts: list[tuple[str, int]]
    total: int
    lines: list[str]  # the counts in words


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[tuple[Node, Node]]
    node_size: tuple[int, int]
    width: int
    height: int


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


def graph(plan_map: PlanMap) -> Graph:
    columns: dict[str, int] = {}
    filled: Counter[int] = Counter()
    nodes = {}
    totals = {name: plan_map.summary.briefs.get(name, Summary()).shown_counts for name in plan_map.needs}
    counts = {name: [(state, each[state]) for state in _STATES if each[state]] for name, each in totals.items()}
    lines = {name: _lines(each) for name, each in counts.items()}
    height = 42 + 16 * max(map(len, lines.values()), default=1)
    for name, needs in plan_map.needs.items():
        column = columns[name] = 1 + max((columns[need] for need in needs), default=-1)
        most_pressing = counts[name][0][0] if counts[name] else "done"
        x = 2 + column * (_NODE_WIDTH + 50)
        y = 2 + filled[column] * (height + 14)
        nodes[name] = Node(name, x, y, most_pressing, counts[name], totals[name].total(), lines[name])
        filled[column] += 1
    edges = [(nodes[need], nodes[name]) for name, needs in plan_map.needs.items() for need in needs]
    right = max((node.x for node in nodes.values()), default=0) + _NODE_WIDTH + 2
    bottom = max((node.y for node in nodes.values()), default=0) + height + 2
    return Graph(list(nodes.values()), edges, (_NODE_WIDTH, height), right, bottom)


def _lines(counts: list[tuple[str, int]]) -> list[str]:
    """Two counts go on a line. A brief of one unit just has its state."""
    if sum(count for _, count in counts) <= 1:
        return [counts[0][0] if counts else "no units"]
    words = [f"{count:,} {state}" for state, count in counts]
    return [", ".join(words[at : at + 2]) for at in range(0, len(words), 2)]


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
