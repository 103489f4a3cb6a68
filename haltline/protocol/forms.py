"""The page shows a result as a form, beside the sources that it was made from."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from msgspec import Struct

# Among the fields of a correction, these may stand before a pointer.
REMOVE = "-"  # What it names is taken out.
EXACT = "="  # Its value is taken as it is, even if that is a text.

Control = Literal["text", "number", "date", "choice", "json", "object", "list"]


class Doubt(Struct, frozen=True):
    kind: Literal["quote", "rule", "dispute", "held"]
    message: str


class Field(Struct):
    """A Field is one value of a result, or the place for one. An object or a list has `parts`."""

    pointer: str
    name: str
    control: Control
    holds: Literal["value", "null", "absent"]
    when_empty: Literal["value", "null", "absent"]  # what it comes to hold if it is left empty
    text: str = ""  # the value as it is shown
    json: str = ""  # of the value, if it is a choice
    description: str = ""
    choices: list[tuple[str, str]] = []  # as JSON, and as shown
    parts: "list[Field]" = []
    blank: "Field | None" = None  # a new element of a list
    doubts: list[Doubt] = []
    quote: str = ""  # as the source has it
    place: str = ""  # of the quote

    @property
    def columns(self) -> "list[Field]":
        """A list is a table if all of its elements are objects with the same few plain fields."""
        if self.blank is None:
            return []
        names = [part.name for part in self.blank.parts]
        for row in (self.blank, *self.parts):
            if row.control != "object" or row.when_empty != "value" or [part.name for part in row.parts] != names:
                return []
            if any(part.control in ("object", "list") for part in row.parts):
                return []
        return self.blank.parts if len(names) <= 8 else []


class Answer(Struct, frozen=True):
    """One model gave this for a field."""

    field: Field
    json: str | None  # None if it left the field out
    runs: list[tuple[str, bool]]  # its text, with whether the other answer lacks each run


class Difference(Struct, frozen=True):
    name: str
    first: Answer
    second: Answer
    is_disputed: bool  # It is among the fields that the cross-check compares.


class Mark(Struct, frozen=True):
    """A field's value stands at this place of a passage, or the nearest thing to it does."""

    pointer: str
    kind: Literal["quote", "nearest", "second"]
    start: int
    end: int

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.pointer


class Passage(Struct):
    """A Passage is a text file, one page of a document, or one field of a row."""

    label: str
    text: str
    page: int | None = None
    marks: list[Mark] = []
    is_drawn: bool = False  # There is a picture of it.
    note: str = ""

    @property
    def runs(self) -> Iterator[tuple[str, list[Mark]]]:
        """Marks may overlap, so the text is cut wherever one starts or ends."""
        cuts = {0, len(self.text), *(edge for mark in self.marks for edge in (mark.start, mark.end))}
        waiting, covering = sorted(self.marks, key=lambda mark: -mark.start), list[Mark]()
        for start, end in pairwise(sorted(cuts)):
            while waiting and waiting[-1].start <= start:
                covering.append(waiting.pop())
            covering = [mark for mark in covering if mark.end > start]
            yield self.text[start:end], covering.copy()


class ShownSource(Struct):
    name: str
    kind: Literal["row", "text", "pdf", "image"]
    passages: list[Passage]
    note: str = ""


class ResultCase(Struct, frozen=True):
    unit: str
    form: Field
    has_result: bool
    can_be_corrected: bool
    is_the_evidence: bool  # It shows why the unit waits, so the attempts can stay folded.
    sources: list[ShownSource]
    models: tuple[str, str] | None = None  # that differ
    differences: list[Difference] = []


class Picture(Struct, frozen=True):
    media_type: str
    data: bytes


class Box(Struct, frozen=True):
    """A mark covers this part of a page. The measures are shares of its width and height, from the top left."""

    pointer: str
    kind: str
    x: float
    y: float
    width: float
    height: float
