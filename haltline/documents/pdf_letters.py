"""PDFium gives a page's characters in the order in which they are drawn. Here they get their places and their lines.

A call into PDFium for each character would make reading many times slower, so characters are asked about by the run.
"""

import ctypes
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from haltline.documents.pdf_drawing import address, is_pale
from haltline.documents.pdf_geometry import TURNS, Box

# Where a line ends in a hyphen, PDFium drops the line's end and puts a mark in place of the hyphen.
HYPHEN_MARKS = "\x02\ufffe"
_STRETCH = re.compile("[^ \r\n](?:[^\r\n\x02\ufffe]*[^ \r\n])?")
_SAME_BASELINE = 0.1  # in points


@dataclass(slots=True)
class Run:
    """These characters are drawn in one go, on one line."""

    start: int
    end: int
    drawn_by: int  # the address of a text object
    font: Any
    box: Box  # from the baseline to the height of a capital
    size: float
    is_upright: bool
    is_invisible: bool  # as is the text that an OCR program lays over a scan
    is_pale: bool


@dataclass(slots=True)
class Line:
    runs: list[Run]
    above: list[str] = field(default_factory=list)  # marks that get lines of their own

    @property
    def box(self) -> Box:
        return Box.around(run.box for run in self.runs)


class Letters:
    def __init__(self, page: pdfium.PdfTextPage) -> None:
        self._page = page.raw
        count = page.count_chars()
        self.drawn: str = page.get_text_range(errors="replace")
        if len(self.drawn) != count:  # it has left some out, so its places are not those of the characters
            codes = (raw.FPDFText_GetUnicode(self._page, at) for at in range(count))
            self.drawn = "".join(chr(code) if code <= 0x10FFFF else "\ufffd" for code in codes)
        self.shown = list(self.drawn)  # what the model gets for each character
        self.opening: dict[int, str] = {}  # marks that go before a character
        self.closing: dict[int, str] = {}  # and after it
        self._numbers = [ctypes.c_double() for _ in range(4)]
        self._to_numbers = [ctypes.pointer(number) for number in self._numbers]
        self._matrix = raw.FS_MATRIX()
        self.turns = self._most_common_turns()
        self.lines: list[Line] = []
        for stretch in _STRETCH.finditer(self.drawn):
            self._add(self._runs(stretch.start(), stretch.end() - 1))

    @property
    def runs(self) -> Iterator[Run]:
        return (run for line in self.lines for run in line.runs)

    def places(self, run: Run) -> list[int]:
        return [at for at in range(run.start, run.end) if self.drawn[at] != " " and self.shown[at]]

    def box(self, at: int) -> Box:
        left, right, bottom, top = self._numbers
        raw.FPDFText_GetCharBox(self._page, at, *self._to_numbers)
        return Box(left.value, bottom.value, right.value, top.value).moved(TURNS[self.turns])

    def is_unmapped(self, at: int) -> bool:
        """The font does not say which character this is, so PDFium has given its number in the font."""
        return bool(raw.FPDFText_HasUnicodeMapError(self._page, at) == 1)

    def is_made_up(self, at: int) -> bool:
        """PDFium has put this space or line's end in for a gap."""
        return bool(raw.FPDFText_IsGenerated(self._page, at) == 1)

    def is_hyphen(self, at: int) -> bool:
        return self.drawn[at] in HYPHEN_MARKS and raw.FPDFText_IsHyphen(self._page, at) == 1

    def wrap(self, first: int, last: int, opening: str, closing: str) -> None:
        self.opening[first] = opening + self.opening.get(first, "")
        self.closing[last] = self.closing.get(last, "") + closing

    def join(self, before: Run, after: Run, by: str) -> None:
        if before.end < after.start:
            self.shown[before.end : after.start] = [by] + [""] * (after.start - before.end - 1)

    def texts(self) -> list[str]:
        shown = self.shown.copy()
        for at, mark in self.opening.items():
            shown[at] = mark + shown[at]
        for at, mark in self.closing.items():
            shown[at] += mark
        return ["".join(shown[line.runs[0].start : line.runs[-1].end]).strip() for line in self.lines]

    def _add(self, runs: list[Run]) -> None:
        """PDFium also ends a line inside a table's row, before a cell of one character. Such a row is joined again."""
        if self.lines:
            last, first = self.lines[-1].runs[-1], runs[0]
            if abs(first.box.bottom - last.box.bottom) < _SAME_BASELINE and first.box.left > last.box.left:
                self.join(last, first, " ")
                self.lines[-1].runs += runs
                return
        self.lines.append(Line(runs))

    def _runs(self, first: int, last: int) -> list[Run]:
        """A stretch is halved until both of its ends are drawn by the same object."""
        found: list[list[int]] = []
        waiting = [(first, self._object_at(first), last, self._object_at(last))]
        while waiting:
            first, one, last, other = waiting.pop()
            if one != other:
                left = (first + last) // 2
                right = left + 1
                while self.drawn[left] == " ":
                    left -= 1
                while self.drawn[right] == " ":
                    right += 1
                waiting.append((right, other if right == last else self._object_at(right), last, other))
                waiting.append((first, one, left, one if left == first else self._object_at(left)))
            elif found and found[-1][2] == one:
                found[-1][1] = last
            else:
                found.append([first, last, one])
        return [self._run(*each) for each in found]

    def _object_at(self, at: int) -> int:
        return address(raw.FPDFText_GetTextObject(self._page, at))

    def _run(self, first: int, last: int, drawn_by: int) -> Run:
        thing = raw.FPDFText_GetTextObject(self._page, first)
        is_upright = self._turns_at(first) == self.turns
        matrix = self._matrix
        height = abs(matrix.a * matrix.d - matrix.b * matrix.c) / (math.hypot(matrix.a, matrix.b) or 1)
        size = abs(raw.FPDFText_GetFontSize(self._page, first)) * height
        one = self.box(first)
        other = one if first == last else self.box(last)
        if size < 2:  # a font of bitmaps may have a scale of its own
            size = max(size, 1.4 * one.height, 1.4 * other.height)
        if is_upright:
            x, y = self._numbers[:2]
            raw.FPDFText_GetCharOrigin(self._page, first, *self._to_numbers[:2])
            baseline = (y.value, -x.value, -y.value, x.value)[self.turns]
            box = Box(min(one.left, other.left), baseline, max(one.right, other.right), baseline + 0.7 * size)
        else:
            box = Box.around([one, other])
        mode = raw.FPDFTextObj_GetTextRenderMode(thing)
        is_invisible = mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE
        font = raw.FPDFTextObj_GetFont(thing)
        return Run(first, last + 1, drawn_by, font, box, size, is_upright, is_invisible, is_pale(thing))

    def _turns_at(self, at: int) -> int | None:
        """Slanting text, such as a watermark, has none."""
        raw.FPDFText_GetMatrix(self._page, at, self._matrix)
        quarters = math.atan2(self._matrix.b, self._matrix.a) / (math.pi / 2)
        return round(quarters) % 4 if abs(quarters - round(quarters)) < 0.05 else None

    def _most_common_turns(self) -> int:
        tried = range(0, len(self.drawn), len(self.drawn) // 15 + 1)
        counts = Counter(self._turns_at(at) for at in tried if not self.drawn[at].isspace())
        return (counts.most_common(1)[0][0] or 0) if counts else 0
