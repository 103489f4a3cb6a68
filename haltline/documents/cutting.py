"""A long text is cut at the best break that lets each piece fit."""

import re

# From the best place for a cut to the worst. The cut comes after the match.
BREAKS = [
    re.compile(r"\n(?:[ \t]*\r?\n)+|\r(?:[ \t]*\r(?!\n))+|[\f\u2029]"),  # a paragraph
    re.compile(r"\n|\r(?!\n)|\u2028"),  # a line
    re.compile(r"""[.!?…]["')\]\u2019\u201d»]*[ \t]+|[。\uff01\uff1f]"""),  # a sentence
    re.compile(r"(?<!\[struck)(?<!\[struck out:)[ \t]+"),  # a word, but not within the opening of that mark
]


def cut(text: str, chars: int) -> list[tuple[int, int]]:
    """The spans cover all of the text, in order, with at most `chars` characters each. An empty text has one."""
    spans = []
    start = 0
    while len(text) - start > chars:
        end = start + _first_piece(text[start : start + chars + 1])
        spans.append((start, end))
        start = end
    spans.append((start, len(text)))
    return spans


def _first_piece(window: str) -> int:
    """The window is one character longer than a piece may be, to show a CRLF that lies across the piece's end."""
    room = len(window) - 1
    if room > 1 and window.endswith("\r\n"):
        room -= 1
    leading_space = len(window) - len(window.lstrip())  # a cut in there would make a piece with nothing to read
    for pattern in BREAKS:
        ends = [match.end() for match in pattern.finditer(window, leading_space, room)]
        if ends:
            return ends[-1]
    return room
