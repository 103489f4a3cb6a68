"""Two versions of a file become rows for a screen, with the changed words marked and nothing left invisible."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from haltline.protocol.changes import Gap, Line, Piece, Sign
from haltline.runs import diffs
from haltline.runs.alignment import Edit, edits

_CONTEXT = 3
_LEAST_GAP = 3  # Fewer lines take no more room than the mark of a gap.
_ROW_CHARS = 120  # A longer line takes the room of several.
_LIKENESS = 55  # out of 100. Lines that are less alike are not compared word by word.
_PAIRED_LINES, _PAIRED_CHARS = 30, 20_000
_WORD = re.compile(r"\w+|[ \t]+|.", re.DOTALL)
# Python counts these as printable, though they draw nothing: fillers, joiners and selectors of a variant.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_BIDIRECTIONAL = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_NAMES = {"\r": "CR", "\n": "LF", "\t": "TAB", "\x1b": "ESC", "\ufeff": "BOM"}


@dataclass
class Room:
    """So many more rows may be shown."""

    rows: int


class _Row(NamedTuple):
    sign: Sign
    old: int | None  # places, counted from 0
    new: int | None
    edit: Edit | None = None


class Comparison:
    def __init__(self, before: str, after: str, shown_as: Callable[[str], str] | None = None) -> None:
        """`shown_as` may hide parts of a text, but keeps its lines. It has no say in which of them have changed."""
        self.is_crlf = "\n" in before + after and all(_ends_lines_with_crlf(text) for text in (before, after))
        old, new = diffs.lines(before), diffs.lines(after)
        self._rows = list(_all_rows(old, new))
        self._old, self._new = (diffs.lines(shown_as(before)), diffs.lines(shown_as(after))) if shown_as else (old, new)
        self._pairs: dict[Edit, list[tuple[int, int]]] = {}
        added = [new[row.new] for row in self._rows if row.sign == "+" and row.new is not None]
        self.added, self.removed = len(added), sum(row.sign == "-" for row in self._rows)
        self.adds_bidirectional = bool(_BIDIRECTIONAL.search("".join(added)))

    def rows(
        self, room: Room, start: int = 0, end: int | None = None, *, at_least_one: bool = False
    ) -> list[Line | Gap]:
        """Each row of the range is either given or in a gap. A range with no change in it is given line by line."""
        end = len(self._rows) if end is None else min(end, len(self._rows))
        shown: list[Line | Gap] = []
        reached = start
        for place in self._wanted(start, end):
            size = 1 + len(self._text(self._rows[place])) // _ROW_CHARS
            if size > room.rows and (shown or not at_least_one):
                break
            if place > reached:
                shown.append(self._gap(reached, place))
            shown.append(self._line(self._rows[place]))
            room.rows, reached = max(0, room.rows - size), place + 1
        if reached < end:
            shown.append(self._gap(reached, end))
        return shown

    def _wanted(self, start: int, end: int) -> Iterator[int]:
        for is_kept, run in groupby(range(start, end), lambda place: self._rows[place].sign == " "):
            places = list(run)
            above, below = _CONTEXT * (places[0] > start), _CONTEXT * (places[-1] + 1 < end)
            if is_kept and (above or below) and len(places) >= above + below + _LEAST_GAP:
                del places[above : len(places) - below]
            yield from places

    def _gap(self, start: int, end: int) -> Gap:
        return Gap(start, end, sum(row.sign != " " for row in self._rows[start:end]))

    def _text(self, row: _Row) -> str:
        return self._old[row.old or 0] if row.new is None else self._new[row.new]

    def _bare(self, line: str) -> str:
        return line.removesuffix("\r\n" if self.is_crlf else "\n")

    def _line(self, row: _Row) -> Line:
        text = self._text(row)
        parts = [(self._bare(text), False)]
        for old_place, new_place in self._pairs_in(row):
            if old_place == row.old or new_place == row.new:
                parts = _by_words(self._bare(self._old[old_place]), self._bare(self._new[new_place]), row.sign)
        pieces = [piece for part, is_changed in parts for piece in spelled_out(part, is_changed=is_changed)]
        old, new = (None if place is None else place + 1 for place in (row.old, row.new))
        return Line(row.sign, old, new, pieces, lacks_newline=not text.endswith("\n"))

    def _pairs_in(self, row: _Row) -> list[tuple[int, int]]:
        """Each pair is a removed line and the added one that takes its place. A long edit is paired in order."""
        edit = row.edit
        if edit is None:
            return []
        olds, news = range(edit.old_start, edit.old_end), range(edit.new_start, edit.new_end)
        if max(len(olds), len(news)) > _PAIRED_LINES:
            step = olds.index(row.old) if row.old is not None else news.index(row.new or 0)
            return self._paired(olds[step : step + 1], news[step : step + 1])
        if edit not in self._pairs:
            self._pairs[edit] = self._paired(olds, news)
        return self._pairs[edit]

    def _paired(self, olds: range, news: range) -> list[tuple[int, int]]:
        """The two lines that are most alike are paired first, and no later pair may cross an earlier one."""
        longest = _PAIRED_CHARS // max(1, min(len(olds), len(news)))
        scores = [(_likeness(self._old[old], self._new[new], longest), -old, -new) for old in olds for new in news]
        pairs: list[tuple[int, int]] = []
        for score, old, new in ((score, -old, -new) for score, old, new in sorted(scores, reverse=True)):
            if score >= _LIKENESS and all((old - one) * (new - other) > 0 for one, other in pairs):
                pairs.append((old, new))
        return pairs


def spelled_out(text: str, *, is_changed: bool = False, keeps_tabs: bool = True) -> list[Piece]:
    def is_hidden(character: str) -> bool:
        if character == "\t":
            return not keeps_tabs
        return not character.isprintable() or bool(_BLANK.match(character))

    if (text.replace("\t", " ") if keeps_tabs else text).isprintable() and not _BLANK.search(text):
        return [Piece(text, is_changed)]
    return [
        Piece(" ".join(map(_name, run)) if hidden else "".join(run), is_changed, hidden)
        for hidden, run in groupby(text, is_hidden)
    ]


def _name(character: str) -> str:
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:  # Python keeps a byte that is not UTF-8 as one of these.
        return f"0x{code - 0xDC00:02X}"
    return _NAMES.get(character, f"U+{code:04X}")


def _ends_lines_with_crlf(text: str) -> bool:
    return text.count("\n") == text.count("\r\n")


def _all_rows(old: list[str], new: list[str]) -> Iterator[_Row]:
    old_at = new_at = 0
    for edit in [*edits(old, new), Edit(len(old), len(old), len(new), len(new))]:
        yield from (_Row(" ", old_at + step, new_at + step) for step in range(edit.old_start - old_at))
        yield from (_Row("-", place, None, edit) for place in range(edit.old_start, edit.old_end))
        yield from (_Row("+", None, place, edit) for place in range(edit.new_start, edit.new_end))
        old_at, new_at = edit.old_end, edit.new_end


def _likeness(old: str, new: str, longest: int) -> float:
    from rapidfuzz.fuzz import ratio

    return ratio(old.strip(), new.strip()) if max(len(old), len(new)) <= longest else 0


def _by_words(old: str, new: str, sign: Sign) -> list[tuple[str, bool]]:
    """The line with this sign is cut into parts, each of which says whether it has changed."""
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    words = old_words if sign == "-" else new_words
    changed: set[int] = set()
    for edit in edits(old_words, new_words):
        changed.update(range(edit.old_start, edit.old_end) if sign == "-" else range(edit.new_start, edit.new_end))
    changed |= {place for place, word in enumerate(words) if word == " " and {place - 1, place + 1} <= changed}
    runs = groupby(range(len(words)), changed.__contains__)
    return [("".join(words[place] for place in run), is_changed) for is_changed, run in runs]
