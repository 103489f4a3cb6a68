import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING

from haltline.planner.rules.quoting.marks import Marked, has_words
from haltline.planner.rules.quoting.search import Searchable, Span
from haltline.protocol import events as ev
from haltline.protocol import redact
from haltline.protocol.messages import Source
from haltline.protocol.secrets import Secrets

if TYPE_CHECKING:  # Their patterns take time to compile, so they are imported late.
    from haltline.planner.rules.quoting.dates import Dates
    from haltline.planner.rules.quoting.numbers import Numbers

Wanted = str | Decimal | date

_QUOTE_CHARS, _CONTEXT_CHARS = 300, 60  # as they are stored
_MARGIN = 2000  # searched for credentials around what is stored, which may hold only a part of one
_WORTH_KEEPING = 5000  # characters of a text that other units of the brief may be shown too

# The limits of the search for the nearest passage.
_COMPARED_CHARS, _SEARCHED_CHARS = 200, 100_000
_ANCHOR_CHARS, _PLACES_PER_ANCHOR = 8, 8
_LEAST_LIKENESS = 55  # of 100


def _prepared(text: str, running: tuple[Span, ...], is_plain: bool) -> Searchable | Marked:
    return Searchable(text) if is_plain else Marked(text, running)


def _numbers_in(text: str, decimal_mark: str | None) -> "Numbers":
    from haltline.planner.rules.quoting.numbers import Numbers

    return Numbers(text, decimal_mark)


_kept_prepared = lru_cache(maxsize=4)(_prepared)
_kept_numbers_in = lru_cache(maxsize=4)(_numbers_in)


class NumberField(Source, frozen=True):
    """The item has this field as a number, so its point is surely a decimal point."""


class Text:
    """A text is one field, or one file with its pages joined, since a sentence may run on to the next page."""

    def __init__(self, pages: Sequence[Source]) -> None:
        self.pages = pages
        self.whole = "\n".join(page.text for page in pages)
        self._is_plain = pages[0].first_line is not None  # What looks like a mark in a text file is its own text.
        self._page_starts = [0, *accumulate([len(page.text) + 1 for page in pages])]
        self._hidden: dict[Span, list[Span]] = {}  # by the part that was searched, which in a short text is all of it

    @cached_property
    def _searchable(self) -> Searchable | Marked:
        running = tuple(
            (offset + start, offset + end)
            for page, offset in zip(self.pages, self._page_starts, strict=False)
            for start, end in _running_lines(page)
        )
        return (_kept_prepared if len(self.whole) > _WORTH_KEEPING else _prepared)(self.whole, running, self._is_plain)

    @cached_property
    def _numbers(self) -> "Numbers":
        mark = "." if isinstance(self.pages[0], NumberField) else None
        return (_kept_numbers_in if len(self.whole) > _WORTH_KEEPING else _numbers_in)(self.whole, mark)

    @cached_property
    def _dates(self) -> "Dates":
        from haltline.planner.rules.quoting.dates import Dates

        return Dates(self.whole)

    def find(self, wanted: Wanted) -> Span | None:
        return None if self._surely_lacks(wanted) else next(self.spans(wanted), None)

    def spans(self, wanted: Wanted) -> Iterator[Span]:
        """The first is the one that `find` gives. A text's later places are those that are spelled as that one is."""
        if not isinstance(wanted, str):
            spans = self._dates.spans(wanted) if isinstance(wanted, date) else self._numbers.spans(wanted)
            yield from filter(self._counts, spans)
        elif first := self._searchable.find(wanted):
            yield first
            again = re.compile(rf"(?<!\S){re.escape(self.whole[first[0] : first[1]])}(?![^\s.,;:]|[.,:]\S)")
            yield from filter(self._counts, (each.span() for each in again.finditer(self.whole, first[1])))

    def on_pages(self, span: Span) -> Iterator[tuple[Source, Span]]:
        """Each page that the span touches comes with its own part of it."""
        for number in range(bisect_right(self._page_starts, span[0]) - 1, len(self.pages)):
            page, offset = self.pages[number], self._page_starts[number]
            if offset >= span[1]:
                return
            yield page, (max(0, span[0] - offset), min(len(page.text), span[1] - offset))

    def _surely_lacks(self, wanted: Wanted) -> bool:
        """Most fields of an item are short and plain, and this spares them the search. False says nothing."""
        if not self.whole.isascii():  # A letter or a digit may then be spelled in other ways.
            return False
        if isinstance(wanted, str):
            first = wanted[:1]
            return first.isascii() and first.isalnum() and first not in self.whole
        if isinstance(wanted, date):
            return f"{wanted.year % 100:02}" not in self.whole
        return not all(str(digit) in self.whole for digit in wanted.as_tuple().digits if digit)

    def likest(self, wanted: Decimal | date) -> tuple[float, Span] | None:
        if isinstance(wanted, date):
            return self._dates.nearest(wanted, _SEARCHED_CHARS)
        return next(self._numbers.nearest(wanted), None)

    def _counts(self, span: Span) -> bool:
        marked = None if self._is_plain else self._searchable
        return not isinstance(marked, Marked) or marked.counts(span)

    def quote(self, pointer: str, span: Span, secrets: Secrets) -> ev.Quote:
        start, end = span
        number = bisect_right(self._page_starts, start) - 1
        page, line = self.pages[number], None
        if page.first_line is not None:
            line = page.first_line + self.whole.count("\n", self._page_starts[number], start)
        hidden = self._credentials_around(span, secrets)
        text = self._excerpt(start, min(end, start + _QUOTE_CHARS), hidden)
        if end - start > _QUOTE_CHARS:
            text += "..."
        before = self._excerpt(max(0, start - _CONTEXT_CHARS), start, hidden)
        after = self._excerpt(end, end + _CONTEXT_CHARS, hidden)
        return ev.Quote(pointer, secrets.seal(page.name), text, before, after, page.page, line)

    def _credentials_around(self, span: Span, secrets: Secrets) -> list[Span]:
        reach = _CONTEXT_CHARS + _MARGIN
        part = start, end = max(0, span[0] - reach), min(len(self.whole), span[1] + reach)
        if part not in self._hidden:
            found = secrets.spans(self.whole[start:end])
            self._hidden[part] = [(start + first, start + last) for first, last, _, _ in found]
        return self._hidden[part]

    def _excerpt(self, start: int, end: int, hidden: Sequence[Span]) -> str:
        parts = []
        for secret_start, secret_end in hidden:
            if secret_start < end and secret_end > start:
                parts += [self.whole[start:secret_start], f"{redact.MARK} key]"]
                start = secret_end
        excerpt = "".join([*parts, self.whole[start:end]])
        return excerpt.replace("\ufffe", "-").replace("\x02", "-")


def _running_lines(page: Source) -> list[Span]:
    """A page with nothing else keeps them, since it may be a scan of words that a quote must not pass over."""
    if not page.running_lines:
        return []
    lines = page.text.split("\n")
    numbers: set[int] = set()
    for running in page.running_lines:
        # The body may have the same line, such as a lone "2". A header or a footer is drawn first or last.
        if same := [number for number, line in enumerate(lines) if line == running and number not in numbers]:
            numbers.add(min(reversed(same), key=lambda number: min(number, len(lines) - 1 - number)))
    if not any(has_words(line) for number, line in enumerate(lines) if number not in numbers):
        return []
    starts = list(accumulate((len(line) + 1 for line in lines), initial=0))
    return [(starts[number], starts[number + 1] - 1) for number in sorted(numbers)]


def texts_of(sources: Sequence[Source]) -> list[Text]:
    """A page with no text parts its neighbours, since it may be a scan of words that stand between them."""
    runs: list[list[Source]] = []
    for source in sources:
        if not (has_words(source.text) if source.page else source.text.strip()):
            continue
        last = runs[-1][-1] if runs else None
        if last and last.name == source.name and last.page is not None and source.page == last.page + 1:
            runs[-1].append(source)
        else:
            runs.append([source])
    return [Text(run) for run in runs]


def nearest_value(wanted: Decimal | date, texts: Sequence[Text]) -> tuple[Text, Span] | None:
    found = [(likest, text) for text in texts if (likest := text.likest(wanted))]
    if not found:
        return None
    (_, span), text = max(found, key=lambda each: each[0][0])
    return text, span


def nearest_passage(quote: str, texts: Sequence[Text]) -> tuple[Text, Span] | None:
    from rapidfuzz import fuzz

    quote = quote.strip()
    head = quote[:_COMPARED_CHARS]
    best, best_score, room = None, 0.0, _SEARCHED_CHARS
    for text, offset, part in _parts_to_search(head, texts):
        if len(part) < len(head):  # or a field of one letter would be a perfect match
            score, start, end = fuzz.ratio(head, part), 0, len(part)
        else:
            found = fuzz.partial_ratio_alignment(head, part)
            assert found
            score, start, end = found.score, found.dest_start, found.dest_end
        if score > best_score:
            end += len(quote) - len(head)
            best, best_score = (text, _whole_words(text.whole, offset + start, offset + end)), score
        room -= len(part)
        if room <= 0:
            break
    return best if best_score >= _LEAST_LIKENESS else None


def _parts_to_search(quote: str, texts: Sequence[Text]) -> Iterator[tuple[Text, int, str]]:
    """Short texts are searched whole, and long ones only around bits of the quote, the rarest first."""
    if sum(len(text.whole) for text in texts) <= _SEARCHED_CHARS:
        yield from ((text, 0, text.whole) for text in texts)
        return
    anchors = dict.fromkeys(quote[at : at + _ANCHOR_CHARS] for at in range(0, len(quote), _ANCHOR_CHARS // 2))
    for anchor in sorted(anchors, key=lambda anchor: sum(text.whole.count(anchor) for text in texts)):
        for text in texts:
            at = -1
            for _ in range(_PLACES_PER_ANCHOR):
                at = text.whole.find(anchor, at + 1)
                if at < 0:
                    break
                start = max(0, at - len(quote) - _ANCHOR_CHARS)
                yield text, start, text.whole[start : at + len(quote) + _ANCHOR_CHARS]


def _whole_words(text: str, start: int, end: int) -> Span:
    end = min(end, len(text))
    first, last = max(0, start - 20), min(len(text), end + 20)
    while start > first and not text[start - 1].isspace() and not text[start].isspace():
        start -= 1
    while end < last and not text[end].isspace() and not text[end - 1].isspace():
        end += 1
    return start, end
