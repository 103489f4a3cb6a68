"""Raised, lowered and struck text is written out so that it keeps its meaning in plain characters."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from typing import NamedTuple

from haltline.documents.office import mark

EMPTY_FIELD = "empty field"
SCRIPT = 100  # the height of a superscript
NUDGE = 4  # Text that is moved by less than this still reads as part of its line.
ORDINAL = re.compile("st|nd|rd|th|er|re|ère|ème", re.IGNORECASE)
ALWAYS_RAISED = re.compile("[®™©℠°ºª]+")


class Span(NamedTuple):
    text: str
    height: float = 0  # above the line, in half points
    is_struck: bool = False
    field: str = ""  # the heading of the form field that it stands in, such as "field Surname"
    is_apart: bool = False  # It must not touch a letter or a digit beside it.


def joined(spans: Iterable[Span]) -> str:
    """Word cuts text into runs at any point, so neighbours that look alike are marked together."""
    line = [span for span in spans if span.text]
    heights = {span.height for span in line if span.text.strip()}
    if len(heights) == 1 and abs(heights.pop()) != SCRIPT:  # the whole line has been moved
        line = [span._replace(height=0) for span in line]
    texts = []
    for field, inside in groupby(line, lambda span: span.field):
        text = ""
        for is_struck, alike in groupby(inside, lambda span: span.is_struck):
            piece = _with_heights(alike)
            text += struck(piece) if is_struck else piece
        texts.append(_around(text, partial(_in_field, field)) if field else text)
    return "".join(texts)


def struck(text: str) -> str:
    return _around(text, "[struck out: {}]".format)


def _with_heights(spans: Iterable[Span]) -> str:
    texts: list[str] = []
    after_apart = False
    for (sign, is_apart), alike in groupby(spans, lambda span: (_sign(span.height), span.is_apart)):
        text = (" " if is_apart else "").join(span.text for span in alike)
        before = texts[-1][-1] if texts else ""
        is_ordinal = before.isdigit() and ORDINAL.fullmatch(text.rstrip(" ,."))
        if sign and not (sign == "^" and (is_ordinal or ALWAYS_RAISED.fullmatch(text.strip()))):
            text = _around(text, (sign + "({})").format)
        if (is_apart or after_apart) and before.isalnum() and text[0].isalnum():
            texts.append(" ")
        texts.append(text)
        after_apart = is_apart
    return "".join(texts)


def _sign(height: float) -> str:
    if abs(height) < NUDGE:
        return ""
    return "^" if height > 0 else "_"


def _around(text: str, marked: Callable[[str], str]) -> str:
    """Spaces at either end stay outside the mark."""
    words = text.strip()
    return text.replace(words, marked(words), 1) if words else text


def _in_field(heading: str, words: str) -> str:
    return mark(heading, f'its prompt is "{words}"') if heading.startswith(EMPTY_FIELD) else f"[{heading}: {words}]"
