"""The search for a quote allows for what extraction does to a page, and for nothing else.

Both are cut down to their skeletons: what is left without the gaps, which are white space, hyphens and invisible
marks. Plain search finds the places where the skeletons agree. A place counts if every gap can be read the same way
in both, and if neither end of the quote cuts into a word or a number.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

Span = tuple[int, int]

_PLAIN_CHARS = str.maketrans(
    {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "ﬅ": "st", "ﬆ": "st"}
    | dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
)
_TYPOGRAPHIC = re.compile("[\ufb00-\ufb06\u2018-\u201f]")
_SOFT_HYPHEN = "\xad"
_GAP_CHARS = r"\s\-\u2010\u2011\xad\ufffe\x02\u200b\u2060\ufeff"
_GAP = re.compile(f"([{_GAP_CHARS}]+)")
_LAST_GAP = re.compile(f"(?<![{_GAP_CHARS}])[{_GAP_CHARS}]*+\\Z")
# PDFium writes U+FFFE or U+0002 in place of a hyphen and the line break after it.
_PLAIN_GAP = str.maketrans(
    {"\u2010": "-", "\u2011": "-", "\ufffe": "-\n", "\x02": "-\n", "\u200b": "", "\u2060": "", "\ufeff": ""}
)
_BLANKS = re.compile(r"\s+")
_LINE_END_HYPHEN = re.compile(r"[-\xad][ \t]*[\n\r\f\v\x85\u2028]\s*")
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese put no spaces between words.
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)
_HANGUL = re.compile("[\u1100-\u11ff\uac00-\ud7a3]")  # it has spaces, but endings are written onto a name

_MINUS = r"\-\u2010-\u2013\u2212\ufe63\uff0d\xad\xb1"
_CURRENCY = r"$\xa2-\xa5\u20a0-\u20c0"
_IN_NUMBER = rf".,:/'\u2018\u2019\u02bc\xb4`\xb7\u2044\u066b\u066c\uff0c\uff0e{_MINUS}"
_GROUPING = r"\xa0\u2005-\u200a\u202f"
# A plain space also parts the columns of a table, so it is inside a number only where the digits come as groups do.
_GROUPED = re.compile(
    rf"(?<!\d)(?<!\d[.,:/])[1-9](?:\d{{0,2}}|\d?(?:[ _{_GROUPING}]\d\d)+)(?:[ _{_GROUPING}]\d{{3}})+(?!\d)"
    rf"|\d[.,]\d{{3}}(?:[{_GROUPING}]\d{{1,3}})+(?!\d)"
    r"|(?<!\d)\d[.,]\d{3}(?: \d{3}){2,}(?!\d)"
)
_NUMBER = re.compile(rf"(?:[{_CURRENCY}] ?)?[.,]?\d")
_SIGN_BEFORE = re.compile(rf"(?:[{_MINUS}]|\u2212\s+)(?:[{_CURRENCY}] ?)?\Z")
_NUMBER_BEFORE = re.compile(rf"(?:\d[{_IN_NUMBER}{_GROUPING}]|(?<![\w.)])\.|\d(?:-\s*\n\s*|[\ufffe\x02]))\Z")
_NUMBER_AFTER = re.compile(rf"[{_IN_NUMBER}\ufffe\x02]\d|-\s*\n\s*\d|[{_GROUPING}]\d{{3}}(?!\d)|[-\u2212](?![\w-])")
_NUMBER_MARK = re.compile(f"[.,+{_MINUS}]")
_NEGATION = re.compile(r"['\u2019][tT]\b")

_BLOCK = 128  # characters between two places at which the text and its skeleton are lined up
_AROUND = 80  # characters that are looked at beyond each end of a quote
_LEAST_EFFORT = 2_000_000


class _Skeleton:
    def __init__(self, text: str) -> None:
        self._text = text
        self._starts = [_past_accents(text, at) for at in range(0, len(text), _BLOCK)]
        self._starts[:1] = [0]
        ends = [*self._starts[1:], len(text)]
        blocks = [_skeleton(text[start:end]) for start, end in zip(self._starts, ends, strict=True)]
        self.whole = "".join(blocks)
        self._own_starts = list(accumulate(map(len, blocks), initial=0))

    def in_text(self, at: int) -> int:
        """`at` is a place in the skeleton, and the result is that of the character from which it comes."""
        block = bisect_right(self._own_starts, at) - 1
        start, wanted = self._starts[block], at - self._own_starts[block]
        end = self._starts[block + 1] if block + 1 < len(self._starts) else len(self._text)
        places = range(start, end)
        return start + bisect_right(places, wanted, key=lambda last: len(_skeleton(self._text[start : last + 1])))


class Searchable:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _skeleton(self) -> _Skeleton:
        return _Skeleton(self.text)

    def find(self, quote: str) -> Span | None:
        return next(self.spans(quote), None)

    def spans(self, quote: str) -> Iterator[Span]:
        """A place may come twice. Most quotes are exact copies, so that is tried before the skeleton is made."""
        if quote[:1].isalnum() and not _GAP.match(quote[-1]):
            at = self.text.find(quote)
            if at >= 0 and self._has_clean_ends(at, at + len(quote)):
                yield at, at + len(quote)
        wanted = _skeleton(quote)
        if not wanted:
            yield from self._dashes(quote.strip())
            return
        gaps = _gaps(quote)
        # A text that repeats itself can agree with a quote nearly everywhere. This keeps the time linear.
        effort_left = _LEAST_EFFORT + 8 * len(self.text)
        at = self._skeleton.whole.find(wanted)
        while at >= 0 and effort_left > 0:
            if span := self._span_if_same(at, wanted, gaps):
                yield span
            effort_left -= len(wanted) + _BLOCK
            at = self._skeleton.whole.find(wanted, at + 1)

    def _dashes(self, quote: str) -> Iterator[Span]:
        """A table may have only a dash in a cell."""
        if "-" in quote:
            yield from (found.span() for found in re.finditer(rf"(?<!\S){re.escape(quote)}(?!\S)", self.text))

    def _span_if_same(self, at: int, wanted: str, gaps: dict[int, str]) -> Span | None:
        start, end = self._skeleton.in_text(at), self._skeleton.in_text(at + len(wanted) - 1) + 1
        passage = self.text[start:end]
        if _skeleton(passage) != wanted:  # an end lies inside a ligature, or between a letter and its accent
            return None
        own_gaps = _gaps(passage)
        for place in (gaps.keys() | own_gaps.keys()) - {0, len(wanted)}:
            one, other = gaps.get(place, ""), own_gaps.get(place, "")
            left, right = wanted[place - 1], wanted[place]
            if one == other or _readings(one, left, right) & _readings(other, left, right):
                continue
            if not _is_beside_punctuation(wanted, place, gaps, own_gaps):
                return None
        before, after = self.text[max(0, start - _AROUND) : start], self.text[end : end + _AROUND]
        leading, trailing = gaps.get(0, ""), gaps.get(len(wanted), "")
        taken_before, taken_after = _taken(leading[::-1], before[::-1]), _taken(trailing, after)
        if taken_before is None or taken_after is None:
            return None
        start, end = start - taken_before, end + taken_after
        return (start, end) if self._has_clean_ends(start, end) else None

    def _has_clean_ends(self, start: int, end: int) -> bool:
        passage = self.text[start:end]
        before, after = self.text[max(0, start - _AROUND) : start], self.text[end : end + _AROUND]
        if _starts_inside(before, passage) or _ends_inside(passage, after):
            return False
        return not (self._is_among_groups(start) or self._is_among_groups(end))

    def _is_among_groups(self, at: int) -> bool:
        if not any(map(str.isdecimal, self.text[max(0, at - 1) : at + 1])):
            return False
        numbers = _GROUPED.finditer(self.text, max(0, at - _AROUND), at + _AROUND)
        return any(number.start() < at < number.end() for number in numbers)


def _folded(text: str) -> str:
    """NFKC is not used, since it would also make 10² into 102."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFD", text.translate(_PLAIN_CHARS) if _TYPOGRAPHIC.search(text) else text)


def _skeleton(text: str) -> str:
    return _GAP.sub("", _folded(text))


def _gaps(text: str) -> dict[int, str]:
    """The key of a gap is the place in the skeleton before which it stands."""
    parts = _GAP.split(_folded(text))
    return dict(zip(accumulate(map(len, parts[::2])), parts[1::2], strict=False))


def _past_accents(text: str, at: int) -> int:
    """Accents are put in order together, so a block does not start among them."""
    last = min(len(text), at + _BLOCK // 2)
    while at < last and unicodedata.combining(text[at]):
        at += 1
    return at


def _readings(gap: str, left: str, right: str) -> set[str]:
    """A gap may have been any of these before the text was laid out on a page."""
    gap = gap.translate(_PLAIN_GAP)
    is_in_word = _is_letter(left) and _is_letter(right)
    if _LINE_END_HYPHEN.fullmatch(gap):
        return {"", "-", "- "} if is_in_word else {"-", "- "}
    # Some fonts give their hyphen as a soft one, so beside a digit it may be a minus.
    gap = _BLANKS.sub(" ", gap.replace(_SOFT_HYPHEN, "-" if left.isnumeric() or right.isnumeric() else ""))
    if gap == " " and not _space_matters(left, right):
        return {"", " "}
    if gap == " - " and (is_in_word or (left.isdecimal() and right.isdecimal())):
        return {gap, "-"}
    return {gap}


def _is_beside_punctuation(skeleton: str, place: int, *both_gaps: dict[int, str]) -> bool:
    """A space between a digit and a mark is only layout if the mark is a decimal point or a sign in neither text."""
    if any(gaps.get(place, "").strip() for gaps in both_gaps):
        return False
    at = place if skeleton[place - 1].isdecimal() else place - 1
    before, mark, after = skeleton[at - 1 : at], skeleton[at], skeleton[at + 1 : at + 2]
    if mark in "\u2013+":
        return before.isdecimal() and all((at in gaps) == (at + 1 in gaps) for gaps in both_gaps)
    if mark not in ".,":
        return False
    if at == place:  # as in "3 , 2014"
        return not after.isdecimal() or all(at + 1 in gaps for gaps in both_gaps)
    return before.isalpha() and (mark == "," or not any(at in gaps for gaps in both_gaps))  # as in "No. 5"


def _space_matters(left: str, right: str) -> bool:
    if left.isnumeric() and right.isnumeric() and not (_UNSPACED.match(left) and _UNSPACED.match(right)):
        return True
    if _UNSPACED.match(left) or _UNSPACED.match(right):
        return False
    if left.isnumeric() and _NUMBER_MARK.match(right):
        return True
    if right.isnumeric() and _NUMBER_MARK.match(left):
        return True
    return _is_in_word(left) and _is_in_word(right)


def _taken(gap: str, beyond: str) -> int | None:
    """The hyphens with which a quote goes on take this much of the text beyond its end. None says it lacks them."""
    dashes = gap.translate(_PLAIN_GAP).replace(_SOFT_HYPHEN, "-").rstrip()
    if not dashes:
        return 0
    pattern = r"\s+".join("[-\u2010\u2011\xad\ufffe\x02]" * len(run) for run in _BLANKS.split(dashes))
    found = re.match(pattern, beyond)
    return found.end() if found else None


def _starts_inside(before: str, passage: str) -> bool:
    """A passage must not leave out the start of its first word, or a sign or a part of its first number."""
    if _NUMBER.match(passage) and _SIGN_BEFORE.search(before):
        return True
    if passage[0].isdecimal() and _NUMBER_BEFORE.search(before):
        return True
    if before[-1:].isdecimal() and _NUMBER_AFTER.match(passage):
        return True
    last_gap = _LAST_GAP.search(before)
    assert last_gap
    if last_gap.start() == 0:
        return False
    left = before[last_gap.start() - 1]
    # A real hyphen counts too, or "refundable" would be found in "non-refundable".
    is_joined = bool(_joins(last_gap[0]) & {"", "-"})
    return is_joined and _is_one_word(left, passage[0], is_number=_first_word(passage).isdecimal())


def _ends_inside(passage: str, after: str) -> bool:
    if not after:
        return False
    if _is_accent(after[0]) or _NEGATION.match(after):
        return True
    if passage[-1].isdecimal() and _NUMBER_AFTER.match(after):
        return True
    if passage[-2:-1].isdecimal() and _NUMBER_AFTER.match(passage[-1] + after):
        return True
    found = _GAP.match(after)
    gap = found[0] if found else ""
    right = after[len(gap) : len(gap) + 1]
    if not right or "" not in _joins(gap):
        return False
    return _is_one_word(right, passage[-1], is_number=_first_word(passage[::-1]).isdecimal())


def _joins(gap: str) -> set[str]:
    return {" "} if gap == "\u200b" else _readings(gap, "a", "a")


def _first_word(text: str) -> str:
    found = re.match(r"\w*", text)
    return found[0] if found else ""


def _is_one_word(outside: str, inside: str, *, is_number: bool) -> bool:
    """A whole number may touch its unit, as in "30kg", and the two are still not one word."""
    if outside.isnumeric() and inside.isnumeric():
        return True
    if is_number or any(_UNSPACED.match(char) or _HANGUL.match(char) for char in (outside, inside)):
        return False
    return _is_in_word(outside) and _is_in_word(inside)


def _is_accent(char: str) -> bool:
    """The vowel and the last consonant of a Korean syllable that is written in parts count as accents too."""
    return unicodedata.category(char).startswith("M") or "\u1160" <= char <= "\u11ff"


def _is_letter(char: str) -> bool:
    return char.isalpha() or _is_accent(char)


def _is_in_word(char: str) -> bool:
    return char.isalnum() or _is_accent(char)
