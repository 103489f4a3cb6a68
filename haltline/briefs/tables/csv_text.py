"""The lines of a CSV file are cut into cells."""

import csv
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cached_property

from haltline.briefs.source import Place, Unreadable

Lines = Callable[[], Generator[str, None, None]]  # each call reads the file from its top
NumberedCells = tuple[int, list[str]]  # the line that a row starts on, and its cells

_LONGEST_CELL = 2**31 - 1
_LONG_VALUE = 1000  # lines, after which it is worth asking whether its quote is ever closed


class CsvText:
    def __init__(self, lines: Lines, file: str) -> None:
        self._lines, self._file = lines, file
        with closing(lines()) as top:
            stated = re.match(r'"?sep=(.)"?\n', next(top, ""))
        self.stated_delimiter = stated[1] if stated else None
        csv.field_size_limit(_LONGEST_CELL)

    def rows(self, delimiter: str) -> Generator[NumberedCells, None, None]:
        """Blank rows are left out."""
        start = 1  # the line of the row that is being read

        def feed(lines: Iterator[str]) -> Iterator[str]:
            for number, line in enumerate(lines, 1):
                if number - start > _LONG_VALUE and number > self._last_line_with_a_quote:
                    return  # the reader would take in the rest of the file, only to fail in the same way
                yield "\n" if number == 1 and self.stated_delimiter else line

        with closing(self._lines()) as lines:
            reader = csv.reader(feed(lines), delimiter=delimiter, strict=True, skipinitialspace=True)
            try:
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield start, cells
                    start = reader.line_num + 1
            except csv.Error as error:
                hint = 'close the quote at the end of its value, and write a quote inside a value as ""'
                raise Unreadable(Place(self._file, start).problem(f"not valid CSV: {error}", hint)) from None

    @cached_property
    def _last_line_with_a_quote(self) -> int:
        return max((number for number, line in enumerate(self._lines(), 1) if '"' in line), default=0)
