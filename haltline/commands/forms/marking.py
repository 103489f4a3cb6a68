"""Each quoted value is looked for as the check looked for it, and is marked at the likeliest of its places."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from itertools import islice
from typing import Any, Literal, NamedTuple

from haltline.planner.rules.quoting.places import Text, Wanted, nearest_passage, nearest_value, texts_of
from haltline.planner.rules.quoting.search import Span
from haltline.protocol.forms import Mark
from haltline.protocol.messages import Source

_MOST_PLACES = 200  # of one value
_MOST_NEAREST = 10  # Each takes a search of its own.


class Place(NamedTuple):
    text: Text
    span: Span


class Marker:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._texts = texts_of(sources)
        self._marks: dict[int, list[Mark]] = {}  # by the identity of the source

    def marks_in(self, source: Source) -> list[Mark]:
        return self._marks.get(id(source), [])

    def places(self, claims: Mapping[str, Any]) -> dict[str, Place]:
        """A value that stands in several places takes a free one, near the other values of its row."""
        options = {pointer: list(islice(self._all(value), _MOST_PLACES)) for pointer, value in claims.items()}
        chosen = {pointer: places[0] for pointer, places in options.items() if len(places) == 1}
        anchors = {pointer.rpartition("/")[0]: place for pointer, place in reversed(chosen.items())}
        taken = set(chosen.values())
        for pointer, places in options.items():
            if len(places) < 2:
                continue
            free, row = [each for each in places if each not in taken] or places, pointer.rpartition("/")[0]
            if row.rpartition("/")[2].isdecimal() and row in anchors:
                free.sort(key=lambda place: _distance(anchors[row], place))
            chosen[pointer] = free[0]
            anchors.setdefault(row, free[0])
            taken.add(free[0])
        return chosen

    def nearest(self, missing: Mapping[str, Any]) -> dict[str, Place]:
        found = {}
        for pointer, value in islice(missing.items(), _MOST_NEAREST):
            if isinstance(value, str):
                near = nearest_passage(value, self._texts) if value.strip() else None
            else:
                near = nearest_value(value, self._texts) if isinstance(value, Decimal | date) else None
            if near:
                found[pointer] = Place(*near)
        return found

    def mark(self, places: Mapping[str, Place], kind: Literal["quote", "nearest", "second"]) -> None:
        for pointer, (text, span) in places.items():
            for page, (start, end) in text.on_pages(span):
                self._marks.setdefault(id(page), []).append(Mark(pointer, kind, start, end))

    def _all(self, value: Any) -> Iterator[Place]:
        if isinstance(value, Wanted):
            yield from (Place(text, span) for text in self._texts for span in text.spans(value))


def _distance(anchor: Place, place: Place) -> tuple[bool, int, int]:
    if place.text is not anchor.text:
        return True, 0, 0
    start, end = sorted((anchor.span[0], place.span[0]))
    return False, place.text.whole.count("\n", start, end), end - start
