"""The geometry of the report's drawings."""

import heapq
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, pairwise

from haltline.protocol.results import Overview, Span

WIDTH = 1000
NODE_WIDTH, NODE_HEIGHT = 190, 56
_BARS, _LANES = 400, 24  # past these, the timeline counts attempts instead of drawing each
_IDLE = 60.0  # a longer pause between attempts is drawn as a break
_STATES = ("halted", "running", "held", "pending", "done", "skipped")


@dataclass(frozen=True)
class Node:
    name: str
    x: int
    y: int
    state: str  # the most pressing among its units
    counts: list[tuple[str, int]]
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


def graph(overview: Overview) -> tuple[list[Node], list[tuple[Node, Node]]]:
    """Each brief stands one column to the right of the last that it needs."""
    states: dict[str, Counter[str]] = {name: Counter() for name in overview.needs}
    for unit in overview.status.units:
        states[unit.id.partition(":")[0]][unit.state] += 1
    columns: dict[str, int] = {}
    filled: Counter[int] = Counter()
    nodes = {}
    for name, needs in overview.needs.items():
        column = columns[name] = 1 + max((columns[need] for need in needs), default=-1)
        counts = [(state, states[name][state]) for state in _STATES if states[name][state]]
        x, y = 2 + column * (NODE_WIDTH + 50), 2 + filled[column] * (NODE_HEIGHT + 14)
        nodes[name] = Node(name, x, y, counts[0][0] if counts else "done", counts, states[name].total())
        filled[column] += 1
    return list(nodes.values()), [
        (nodes[need], nodes[name]) for name, needs in overview.needs.items() for need in needs
    ]


def timeline(spans: list[Span]) -> Timeline | None:
    if not spans:
        return None
    placed, breaks, shift, reached = [], [], spans[0].start, spans[0].start
    for span in spans:
        if span.start - reached > _IDLE:
            breaks.append(reached - shift)
            shift += span.start - reached
        reached = max(reached, span.end)
        placed.append((span.start - shift, span.end - shift, span))
    seconds = max(reached - shift, 0.001)
    scale = WIDTH / seconds
    marks = _bars(placed, scale) if len(placed) <= _BARS else None
    in_dollars = any(span.cost_usd for span in spans) and all(s.cost_usd is not None for s in spans if s.tokens)
    ended = sorted(placed, key=lambda each: each[1])
    totals = list(accumulate((span.cost_usd or 0.0) if in_dollars else span.tokens for _, _, span in ended))
    heights = {
        round(end * scale): 118 - 116 * total / (totals[-1] or 1)
        for (_, end, _), total in zip(ended, totals, strict=True)
    }
    corners = pairwise([(0, 118.0), *heights.items()])
    line = "0,118 " + " ".join(f"{x},{was:.1f} {x},{y:.1f}" for (_, was), (x, y) in corners)
    shown = marks or _bins(placed, seconds)
    height = max(mark.y + mark.height for mark in shown)
    return Timeline(
        shown, [at * scale for at in breaks], height, seconds, not marks, line, round(totals[-1], 10), in_dollars
    )


def _bars(placed: list[tuple[float, float, Span]], scale: float) -> list[Mark] | None:
    lanes: list[tuple[float, int]] = []
    marks = []
    for start, end, span in placed:
        lane = heapq.heappop(lanes)[1] if lanes and lanes[0][0] <= start else len(lanes)
        heapq.heappush(lanes, (end, lane))
        title = f"{span.unit}: {end - start:.1f} s"
        marks.append(
            Mark(min(start * scale, WIDTH - 3), lane * 18, max(3, (end - start) * scale - 1), 14, span.failed, title)
        )
    return marks if len(lanes) <= _LANES else None


def _bins(placed: list[tuple[float, float, Span]], seconds: float) -> list[Mark]:
    counts = Counter((min(99, int(100 * end / seconds)), span.failed) for _, end, span in placed)
    scale = 120 / max(counts[at, False] + counts[at, True] for at in range(100))
    marks = []
    for (at, failed), count in counts.items():
        height = max(2.0, count * scale)
        below = 0 if failed or not counts[at, True] else max(2.0, counts[at, True] * scale)
        marks.append(
            Mark(at * 10, 124 - below - height, 9, height, failed, f"{count:,} {'failed' if failed else 'passed'}")
        )
    return marks
