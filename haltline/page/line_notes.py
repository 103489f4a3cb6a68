"""Notes on the lines of a diff go to the model as one note, each with its file, its line number and the line's text."""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from haltline.protocol.errors import Refused

_PREFIX = "line:"
_QUOTED_CHARS = 400
_FOR_SEVERAL = "Others get these notes too. Act only on those that are about your own change."


class _Place(NamedTuple):
    """change.js writes this, as JSON, into the name of a note's field."""

    unit: str
    path: str
    number: int
    is_removed: bool
    text: str


def note_for_revise(values: Mapping[str, str], *, is_for_several: bool = False) -> str:
    """A reviewer's screen may show the work of several units, which are all sent the same note."""
    on_lines = [f"{_said(place)}\n{note}" for place, note in _notes(values)]
    if on_lines and is_for_several:
        on_lines.insert(0, _FOR_SEVERAL)
    return "\n\n".join(filter(None, [values.get("note", "").strip(), *on_lines]))


def noted_units(values: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys(place.unit for place, _ in _notes(values)))


def _notes(values: Mapping[str, str]) -> Iterator[tuple[_Place, str]]:
    for name, note in values.items():
        if name.startswith(_PREFIX) and note.strip():
            try:
                yield msgspec.json.decode(name.removeprefix(_PREFIX), type=_Place), note.strip()
            except (msgspec.DecodeError, UnicodeError):
                raise Refused("a note does not say which line it is on. Load the page again") from None


def _said(place: _Place) -> str:
    """A model wrote the path and the line, so they are quoted, and cannot pass for the person's words."""
    path, text = (json.dumps(each, ensure_ascii=False) for each in (place.path, place.text[:_QUOTED_CHARS]))
    verb = "starts with" if len(place.text) > _QUOTED_CHARS else "reads"
    if place.is_removed:
        return (
            f"In {path}, on line {place.number} of the old version, which your change removes, and which {verb} {text}:"
        )
    return f"In {path}, on line {place.number} of the new version, which {verb} {text}:"
