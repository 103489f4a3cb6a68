"""Page numbers, running headers and footers are known by their place, and by coming again on the pages nearby."""

import re
from typing import NamedTuple

from haltline.documents.pdf_geometry import Box

_MARGIN = 0.2  # of the page's height
_MOST_LINES = 5  # at each edge
_NEARBY = (-2, -1, 1, 2)  # left and right pages may differ
_NUMBER = re.compile(r"(\d{1,9})")
_PAGE_NUMBER = re.compile(r"\W*(?:page |p\. ?)?(?:\d{1,4}|[ivx]{1,6})(?: ?(?:of|/) ?\d{1,4})?\W*", re.IGNORECASE)


class EdgeLine(NamedTuple):
    text: str
    depth: float  # its distance from the edge
    stands_apart: bool  # from the lines that are further in


Edges = tuple[list[EdgeLine], list[EdgeLine]]  # the top and the bottom, each from the outside in


def edges(lines: list[tuple[Box, str]], page: Box) -> Edges:
    from_top = [(page.top - box.top, box.height, text) for box, text in lines]
    from_bottom = [(box.bottom - page.bottom, box.height, text) for box, text in lines]
    return _outermost(sorted(from_top), page), _outermost(sorted(from_bottom), page)


def running_lines(pages: list[Edges]) -> list[list[str]]:
    found: list[list[str]] = [[] for _ in pages]
    for number, page in enumerate(pages):
        for side, lines in enumerate(page):
            nearby = [
                (step, other)
                for step in _NEARBY
                if 0 <= number + step < len(pages)
                for other in pages[number + step][side]
            ]
            body_depth = float("inf")
            for line in lines:
                if line.depth > body_depth + 2:
                    break
                is_number = line.stands_apart and _is_page_number(line.text, number + 1)
                if is_number or any(_comes_again(line, other, step) for step, other in nearby):
                    found[number].append(line.text)
                else:
                    body_depth = line.depth
    return found


def _outermost(lines: list[tuple[float, float, str]], page: Box) -> list[EdgeLine]:
    found = []
    for depth, height, text in lines[:_MOST_LINES]:
        if depth < _MARGIN * page.height:
            further_in = next((other for other, _, _ in lines if other > depth + height), page.height)
            found.append(EdgeLine(text, depth, further_in - depth > 2.3 * height))
    return found


def _is_page_number(text: str, page: int) -> bool:
    """A lone figure may be a total. It counts only if it is the page's own number, or goes up with the pages."""
    if not _PAGE_NUMBER.fullmatch(text):
        return False
    number = _NUMBER.search(text)
    return not number or int(number[0]) == page or text.lower().startswith("page")


def _comes_again(line: EdgeLine, other: EdgeLine, pages_on: int) -> bool:
    if abs(line.depth - other.depth) > 3:
        return False
    if line.text == other.text:
        return line.stands_apart or any(map(str.isalpha, line.text))
    own, others = _NUMBER.split(line.text), _NUMBER.split(other.text)
    if own[::2] == others[::2]:
        steps = [int(later) - int(number) for number, later in zip(own[1::2], others[1::2], strict=True)]
        if set(steps) <= {0, pages_on}:
            return line.stands_apart or other.stands_apart or "page" in line.text.lower()
    # A header may name its section, and have the page's number at one end.
    numbers, later_numbers = _numbers_at_ends(line.text), _numbers_at_ends(other.text)
    return line.stands_apart and other.stands_apart and any(number + pages_on in later_numbers for number in numbers)


def _numbers_at_ends(text: str) -> list[int]:
    words = text.split()
    return [int(word) for word in (words[0], words[-1]) if _NUMBER.fullmatch(word)]
