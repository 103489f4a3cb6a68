"""Places on a PDF's page are in points, with y going up, after the page has been turned so that its text is upright."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, NamedTuple, Self, TypeVar

Matrix = tuple[float, float, float, float, float, float]
Thing = TypeVar("Thing")

# These turn a page clockwise by none, one, two and three quarters.
TURNS: list[Matrix] = [(1, 0, 0, 1, 0, 0), (0, -1, 1, 0, 0, 0), (-1, 0, 0, -1, 0, 0), (0, 1, -1, 0, 0, 0)]

_BAND = 16


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @classmethod
    def around(cls, boxes: Iterable["Box"]) -> Self:
        lefts, bottoms, rights, tops = zip(*boxes, strict=True)
        return cls(min(lefts), min(bottoms), max(rights), max(tops))

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def area(self) -> float:
        return max(self.width, 0) * max(self.height, 0)

    @property
    def middle(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.bottom + self.top) / 2

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.bottom <= y <= self.top

    def meets(self, other: "Box") -> bool:
        left, bottom, right, top = self
        return left <= other.right and other.left <= right and bottom <= other.top and other.bottom <= top

    def within(self, other: "Box") -> "Box":
        left, bottom, right, top = self
        return Box(max(left, other.left), max(bottom, other.bottom), min(right, other.right), min(top, other.top))

    def grown(self, by: float) -> "Box":
        return Box(self.left - by, self.bottom - by, self.right + by, self.top + by)

    def moved(self, matrix: Matrix) -> "Box":
        if matrix is TURNS[0]:
            return self
        a, b, c, d, e, f = matrix
        corners = [(x, y) for x in (self.left, self.right) for y in (self.bottom, self.top)]
        xs, ys = [a * x + c * y + e for x, y in corners], [b * x + d * y + f for x, y in corners]
        return Box(min(xs), min(ys), max(xs), max(ys))


def then(first: Matrix, second: Matrix) -> Matrix:
    a, b, c, d, e, f = first
    g, h, i, j, k, m = second
    return a * g + b * i, a * h + b * j, c * g + d * i, c * h + d * j, e * g + f * i + k, e * h + f * j + m


class Bands(Generic[Thing]):
    """Things are filed by their height on the page, so that a large table is not searched whole for each cell."""

    def __init__(self, page: Box, things: Iterable[tuple[Box, Thing]] = ()) -> None:
        self._page = page
        self._step = max(_BAND, page.height / 100)
        self._bands: defaultdict[int, list[tuple[Box, Thing]]] = defaultdict(list)
        for entry in things:
            for band in self._crossed_by(entry[0]):
                self._bands[band].append(entry)

    def meeting(self, box: Box) -> list[Thing]:
        left, bottom, right, top = box
        found = {
            id(thing): thing
            for band in self._crossed_by(box)
            for place, thing in self._bands.get(band, ())
            if place[0] <= right and left <= place[2] and place[1] <= top and bottom <= place[3]
        }
        return list(found.values())

    def _crossed_by(self, box: Box) -> range:
        bottom, top = max(box.bottom, self._page.bottom), min(box.top, self._page.top)
        return range(int(bottom // self._step), int(top // self._step) + 1)


def clusters(boxes: Iterable[Box], reach: float) -> list[list[Box]]:
    """Boxes that lie within `reach` of each other's cluster come together."""
    finished: list[list[Box]] = []
    growing: list[tuple[Box, list[Box]]] = []
    for box in sorted(boxes, key=lambda box: -box.top):
        near, whole, members, others = box.grown(reach), box, [box], []
        for outline, inside in growing:
            if outline.meets(near):
                whole = Box.around([whole, outline])
                inside += members
                members = inside
            elif outline.bottom > near.top:
                finished.append(inside)
            else:
                others.append((outline, inside))
        growing = [*others, (whole, members)]
    return finished + [inside for _, inside in growing]
