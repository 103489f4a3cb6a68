"""The text of a document has marks for what plain text cannot show, and a quote need not copy them all.

So a quote is looked for in several wordings of the text: as it was sent, and as it reads on the page. Nothing that
changes the meaning is ever left out, such as an exponent, a tick, or the mark of something that is not shown.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from haltline.planner.rules.quoting.search import Searchable, Span

_RAISED_CHARS = "\xb9\xb2\xb3\u2070-\u207f"
_LOWERED_CHARS = "\u2080-\u208e\u2090-\u209c"
_START = re.compile(
    r"(?P<note>\[\^e?\d+\])"
    r"|\[(?P<word>struck out|picture|chart|not shown|not ticked|ticked|empty field|field|note)\b"
    rf"|(?P<script>[\^_]\(|[{_RAISED_CHARS}]+|[{_LOWERED_CHARS}]+)"
    r"|(?P<box>[☐☑☒])"
)
_MAY_START = re.compile(rf"[\[\^_{_RAISED_CHARS}{_LOWERED_CHARS}☐☑☒]")  # It is many times quicker to look for.
_NO_WORDS = re.compile(r"(?:\s|\[(?:picture|not shown)[^\]\n]*\])*+")
_BRACKETS = {"[": re.compile(r"[\[\]]"), "(": re.compile(r"[()\n]")}
_SCRIPTS = ("^", "_")
_LONGEST_SCRIPT, _LONGEST_MARK = 200, 20_000
_BESIDE_THE_TEXT = {"note", "struck out", "picture", "chart", "empty field", "comment"}

# A PDF, and many a Word file, does not tell a note's number from an exponent. What stands before it does.
_NOTE_NUMBER = re.compile(r"\d{1,3}(?:[,\u2013-] ?\d{1,3})*\)?|[a-z]")
_NOTE_SIGN = re.compile(r"[*†‡§¶#®™]+")
_TAKES_NO_EXPONENT = re.compile(
    r"(?:[^\W\d_]{3}\)?|[.,;:!?%\"'\u2019\u201d\xbb]|[$\xa2-\xa5\u20a0-\u20c0](?: ?\d[\d.,]*)?"
    r"|\b[A-Z]{3} ?\d[\d.,]*|\d{4}|\d[.,]\d{2,}|^|\s)\Z"
)
_FUNCTION_OR_UNIT = re.compile(r"\b(?:sin|cos|tan|log|sec|inch|feet|foot|yard|mile|metre|meter)s?\Z")


class Mark(NamedTuple):
    start: int
    end: int
    kind: str  # the word in its brackets, or "note", "comment", "box", "^" or "_"
    inner: Span  # what it says, after any heading


class Edit(NamedTuple):
    start: int
    end: int
    put: str = ""


def marks_in(text: str, start: int = 0, end: int | None = None) -> Iterator[Mark]:
    """They come in the order of their starts. Only a field's value is searched for further marks."""
    end = len(text) if end is None else end
    while (maybe := _MAY_START.search(text, start, end)) and (found := _START.search(text, maybe.start(), end)):
        first, start = found.span()
        if word := found["word"]:
            close = _closing(text, first, end if word == "struck out" else min(end, first + _LONGEST_MARK))
            if close is None and word != "struck out":  # that may go on beyond the end of a piece
                continue
            close = end if close is None else close
            colon = text.find(": ", start, close)
            inner = (close if colon < 0 else colon + 2, close)
            yield Mark(first, min(close + 1, end), "comment" if word == "note" else word, inner)
            start = inner[0] if word == "field" else close
        elif found[0] in ("^(", "_("):
            if close := _closing(text, first + 1, min(end, first + _LONGEST_SCRIPT)):
                yield Mark(first, close + 1, text[first], (start, close))
                start = close + 1
        elif found["script"]:
            yield Mark(first, start, "_" if found[0] >= "\u2080" else "^", (first, start))
        else:
            yield Mark(first, start, "note" if found["note"] else "box", (start, start))


def has_words(text: str) -> bool:
    """A page may have nothing but the marks of its pictures."""
    return not _NO_WORDS.fullmatch(text)


class Wording:
    """A wording is a text with some edits made, and it knows where each of its characters came from."""

    def __init__(self, text: str, edits: Sequence[Edit]) -> None:
        parts, at, length = [], 0, 0
        self._edits: list[Edit] = []
        self._starts: list[int] = []  # of each edit, in the wording
        for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
            if edit.start >= at:
                parts += [text[at : edit.start], edit.put]
                self._edits.append(edit)
                self._starts.append(length + edit.start - at)
                at, length = edit.end, self._starts[-1] + len(edit.put)
        self.text = "".join([*parts, text[at:]])

    @cached_property
    def _searchable(self) -> Searchable:
        return Searchable(self.text)

    def spans(self, quote: str) -> Iterator[Span]:
        for start, end in self._searchable.spans(quote):
            if not (self._is_inside_an_edit(start) or self._is_inside_an_edit(end)):
                yield self._origin(start)[0], self._origin(end - 1)[1]

    def _is_inside_an_edit(self, at: int) -> bool:
        number = bisect_left(self._starts, at) - 1
        return number >= 0 and at < self._starts[number] + len(self._edits[number].put)

    def _origin(self, at: int) -> Span:
        number = bisect_right(self._starts, at) - 1
        if number < 0:
            return at, at + 1
        edit = self._edits[number]
        beyond = at - self._starts[number] - len(edit.put)
        return (edit.start, edit.end) if beyond < 0 else (edit.end + beyond, edit.end + beyond + 1)


class Marked:
    """`running` has the places of page numbers, headers and footers."""

    def __init__(self, text: str, running: tuple[Span, ...] = ()) -> None:
        self._text, self._running = text, running
        self._marks = list(marks_in(text))
        self._starts = [mark.start for mark in self._marks]
        self._as_sent = Wording(text, [])
        self._as_read: dict[bool, Wording] = {}

    def find(self, quote: str) -> Span | None:
        for span in self._as_sent.spans(quote):
            if self._is_whole(span, as_sent=True):
                return span
        if not (self._marks or self._running):
            return None
        own = list(marks_in(quote))
        for keeps_numbers in (False, True):
            if keeps_numbers not in self._as_read:
                edits = [Edit(*span) for span in self._running] + _edits(self._text, self._marks, keeps_numbers)
                self._as_read[keeps_numbers] = Wording(self._text, edits)
            for found in self._as_read[keeps_numbers].spans(Wording(quote, _edits(quote, own, keeps_numbers)).text):
                if self._is_whole(found, as_sent=False) and (whole := self._with_marks(found, quote, own)):
                    return whole
        return None

    def counts(self, span: Span) -> bool:
        """A number or a date must be the text's own, and not struck out, an exponent, or the number of a note."""
        for mark in self._near(*span):
            around = self._text[mark.start - 1 : mark.start] + self._text[mark.end : mark.end + 1]
            splits_digits = mark.kind == "struck out" and len(around) == 2 and around.isdecimal()
            if splits_digits and (mark.start == span[1] or mark.end == span[0]):
                return False
        return self._is_whole(span, as_sent=False)

    def _near(self, start: int, end: int) -> list[Mark]:
        return self._marks[max(0, bisect_left(self._starts, start) - 2) : bisect_right(self._starts, end)]

    def _is_whole(self, span: Span, *, as_sent: bool) -> bool:
        """A passage must not take a piece of a mark for text, nor part a number from its exponent."""
        start, end = span
        for mark in self._near(start, end):
            first, last = mark.inner
            starts_inside, touches = mark.start < start < mark.end, end == mark.start or start == mark.end
            if mark.kind in _SCRIPTS:
                cuts = starts_inside or mark.start < end < mark.end
                is_words = any(map(str.isspace, self._text[first:last]))
                if cuts and not (is_words and first <= start and end <= last):
                    return False
                if end == mark.start and (as_sent or not _is_note(self._text, mark)):
                    return False
                if as_sent and start == mark.end and not self._text[start].isdecimal() and mark.kind == "_":
                    return False
            elif mark.kind == "struck out":
                # Without the struck text, its neighbours may be one word or number. The other wordings know.
                if starts_inside or (as_sent and touches):
                    return False
            elif starts_inside and mark.kind != "chart" and (start < first or mark.kind == "not shown"):
                return False
        return True

    def _with_marks(self, span: Span, quote: str, own: list[Mark]) -> Span | None:
        """The marks that a quote does have were not compared yet. Each must be in the passage, or at one end."""
        start, end = span
        there = iter(self._near(start, end + 2))
        for mark in own:
            if mark.kind == "box" or quote[mark.start : mark.end] in ("[ticked]", "[not ticked]"):
                continue
            same = next((other for other in there if _gist(self._text, other) == _gist(quote, mark)), None)
            if same is None or same.end < span[0] - 2:
                return None
            start, end = min(start, same.start), max(end, same.end)
        return start, end


def _edits(text: str, marks: list[Mark], keeps_numbers: bool) -> list[Edit]:
    """`keeps_numbers` keeps raised text that may be a note's number, as a model does that writes `notice1`."""
    edits = []
    for mark in marks:
        start, end = mark.start, mark.end
        before, after = text[start - 1 : start], text[end : end + 1]
        if mark.kind in _BESIDE_THE_TEXT or (mark.kind == "^" and not keeps_numbers and _is_note(text, mark)):
            parts_words = mark.kind != "struck out" and before.isalnum() and after.isalnum()
            edits.append(Edit(start, end, " " if parts_words else ""))
        elif mark.kind in _SCRIPTS:
            inner = _inner(text, mark)
            runs_into_number = (before.isdecimal() and not inner[:1].isalpha()) or (
                after.isdecimal() and not inner[-1:].isalpha()
            )
            is_power = before.isdecimal() and len(inner) == 1 and mark.kind == "^" and inner not in "eo"
            edits.append(Edit(start, end, f"{mark.kind}({inner})" if runs_into_number or is_power else inner))
        elif mark.kind == "field":
            edits += [Edit(start, mark.inner[0]), Edit(mark.inner[1], end)]
        elif mark.kind in ("ticked", "not ticked", "box"):
            edits.append(Edit(start, end, "☐" if mark.kind == "not ticked" or text[start] == "☐" else "☑"))
    return edits


def _is_note(text: str, mark: Mark) -> bool:
    inner, before = _inner(text, mark), text[max(0, mark.start - 24) : mark.start]
    if mark.kind != "^":
        return False
    if _NOTE_SIGN.fullmatch(inner):
        return True
    is_numerator = text[mark.end : mark.end + 1] in ("/", "\u2044")
    if is_numerator or not _NOTE_NUMBER.fullmatch(inner) or _FUNCTION_OR_UNIT.search(before):
        return False
    are_cents = len(inner) == 2 and re.search(r"[$\xa2-\xa5\u20a0-\u20c0] ?\d{1,3}\.?\Z", before)
    return bool(_TAKES_NO_EXPONENT.search(before)) and not are_cents


def _inner(text: str, mark: Mark) -> str:
    inner = text[mark.inner[0] : mark.inner[1]]
    if mark.inner == (mark.start, mark.end):  # characters that are raised or lowered themselves
        inner = unicodedata.normalize("NFKC", inner)
    return inner.replace("\u2212", "-")


def _gist(text: str, mark: Mark) -> str:
    if mark.kind in _SCRIPTS:
        return mark.kind + _inner(text, mark)
    if mark.kind == "note":  # a model that saw the page writes its number raised
        return "^" + text[mark.start + 2 : mark.end - 1]
    return " ".join(text[mark.start : mark.end].split())


def _closing(text: str, opening: int, end: int) -> int | None:
    depth = 0
    for found in _BRACKETS[text[opening]].finditer(text, opening, end):
        if found[0] == "\n":
            break
        depth += 1 if found[0] == text[opening] else -1
        if not depth:
            return found.start()
    return None
