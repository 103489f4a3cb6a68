"""A unit's sources are shown as they were sent where the ledger has them, and else as they are today.

Only a file that is as it was is drawn. The files come from the unit's material, so no other can be asked for.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import convert, structs

from haltline import documents
from haltline.briefs.expand import Unit
from haltline.commands.forms.marking import Marker
from haltline.planner.inputs.attached.gathering import piece_path
from haltline.planner.inputs.attached.shelf import Opened
from haltline.planner.inputs.facts import Inputs
from haltline.planner.inputs.manifest import row_name
from haltline.planner.rules.quoting.places import NumberField
from haltline.planner.rules.quoting.quotes import item_sources
from haltline.protocol import redact
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.forms import Box, Passage, Picture, ShownSource
from haltline.protocol.messages import Source
from haltline.protocol.secrets import map_texts
from haltline.protocol.texts import text_of
from haltline.runs.attempt import Attempt

_MOST_CHARS = 200_000  # of text on one screen. Beyond that, only the surroundings of each mark are shown.
_AROUND = 1000
_MOST_FILES = 50  # that have no mark
_IMAGES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}


class _Drawable(NamedTuple):
    file: Opened
    pages: dict[int, str]  # the text of those that the unit is shown


class Sources:
    def __init__(self, inputs: Inputs, unit: Unit, attempt: Attempt | None) -> None:
        """`attempt` is the one whose result is shown."""
        self._inputs, self._unit, self._contents = inputs, unit, inputs.catalog.contents
        self._material = inputs.showing.material(unit)
        stored = attempt.started.sources if attempt else None
        manifest = attempt.started.request.manifest if attempt else {}
        self._is_as_sent = stored is not None
        self._changed = self._changed_files(manifest.get("context"))
        self._has_other_row = manifest.get("row", row_name(unit)) != row_name(unit)
        files = convert(self._contents.sealed_value(stored[0]), list[Source]) if stored else self._material.sources()
        as_sent = structs.replace(unit, row=self._contents.sealed(stored[1])) if stored else unit
        self._item, self._drawable = as_sent.item, self._drawable_files()
        self._files = [self._redacted(each) for each in files]
        self._fields = [self._redacted(each) for each in item_sources(as_sent)]
        self.marker = Marker([*self._files, *self._fields])

    def shown(self) -> list[ShownSource]:
        """Files with marks come first, then the row, and then the other files."""
        files = [self._file(name, list(pages)) for name, pages in groupby(self._files, lambda each: each.name)]
        named = {each.name for each in files}
        for name, drawable in self._drawable.items():
            if drawable.file.kind == "image" and name not in named:
                files.insert(0, ShownSource(name, "image", [Passage("", "", 1, is_drawn=True)]))
                named.add(name)
        files += [
            ShownSource(name, "text", [], "This file has changed or gone since the model saw it.")
            for name in sorted(self._changed - named)
        ]
        marked = [each for each in files if any(passage.marks for passage in each.passages)]
        others = [each for each in files if not any(passage.marks for passage in each.passages)]
        found = [*marked, *self._row(), *others[:_MOST_FILES]]
        if rest := len(others[_MOST_FILES:]):
            found.append(ShownSource("Other files", "text", [], f"The model was shown {rest:,} more."))
        if not found:
            task = self._redacted(Source("Task", self._material.task))
            found.append(ShownSource(task.name, "text", [Passage("", task.text)]))
        if self._material.fault and not files:
            found[0].note = redact.line(self._material.fault.message, self._contents.secrets)
        _shorten(found)
        return found

    def picture(self, name: str, page: int) -> Picture:
        file = self._file_to_draw(name, page)
        data = file.data if file.kind == "image" else documents.pdf_picture(file.data, page, file.digest).data
        for start, media_type in _IMAGES.items():
            if data.startswith(start):
                return Picture(media_type, data)
        raise Refused("the file is not an image")

    def boxes(self, name: str, page: int) -> list[Box]:
        file = self._file_to_draw(name, page)
        source = next((each for each in self._files if (each.name, each.page) == (name, page)), None)
        if source is None or not (marks := self.marker.marks_in(source)):
            return []
        spans = documents.Spans(page, source.text, tuple((mark.start, mark.end) for mark in marks))
        areas = documents.pdf_boxes(file.data, spans, file.digest)
        return [Box(mark.pointer, mark.kind, *area) for mark, own in zip(marks, areas, strict=True) for area in own]

    def _file_to_draw(self, name: str, page: int) -> Opened:
        if name not in self._drawable or page not in self._drawable[name].pages or self._holds_a_key(name, page):
            raise Refused("the unit was not shown such a page, or it cannot be drawn")
        return self._drawable[name].file

    def _holds_a_key(self, name: str, page: int) -> bool:
        """The whole page is drawn, though the unit may have been shown only a stretch of its text."""
        file = self._drawable[name].file
        text = file.document.pages[page - 1] if file.kind == "pdf" else ""
        return any(redact.without_keys(each, self._contents.secrets) != each for each in (text, text.replace("\n", "")))

    def _changed_files(self, then: str | None) -> set[str]:
        if then is None:
            return set()
        try:
            return set(self._inputs.showing.changed_context(self._unit, then))
        except Faulted:  # One cannot be read, so none is known to be the same.
            earlier = {name for name in self._inputs.showing.stored_context(then) if not name.startswith("/")}
            return earlier | set(filter(None, [piece_path(self._unit)]))

    def _has_changed(self, name: str) -> bool:
        """An attachment is named by its mail and a slash."""
        return any(name == path or name.startswith(f"{path}/") for path in self._changed)

    def _drawable_files(self) -> dict[str, _Drawable]:
        attached, found = self._material.attached, {}
        for excerpt in attached.excerpts if attached else ():
            file = excerpt.file
            if file.kind == "pdf":
                found[file.path] = _Drawable(file, {each.page: each.text for each in excerpt.sources if each.page})
            elif file.kind == "image":
                found[file.path] = _Drawable(file, {1: ""})
        for path in attached.paths if attached and documents.missing("image") else ():  # A browser needs no extra.
            if documents.kind_of(path) == "image":
                with suppress(Faulted):
                    found[path] = _Drawable(Opened.read(self._inputs.catalog.files, path, "image"), {1: ""})
        return {name: each for name, each in found.items() if not self._has_changed(name)}

    def _redacted(self, source: Source) -> Source:
        secrets = self._contents.secrets
        text = redact.without_keys(source.text, secrets).replace("\ufffe", "-").replace("\x02", "-")
        kind = NumberField if isinstance(source, NumberField) else Source
        return kind(secrets.seal(source.name), text, source.page, source.first_line, source.running_lines)

    def _file(self, name: str, pages: list[Source]) -> ShownSource:
        kind, drawable = documents.kind_of(name), self._drawable.get(name)
        shown = ShownSource(name, "pdf" if kind == "pdf" and drawable else "text", [])
        for source in pages:
            label = f"{'Slide' if kind == 'pptx' else 'Page'} {source.page}" if source.page else ""
            passage = Passage(label, source.text, source.page, self.marker.marks_in(source))
            if drawable and source.page in drawable.pages and source.page:
                passage.is_drawn = not self._holds_a_key(name, source.page)
                passage.note = "" if passage.is_drawn else "This page holds a credential, so only its text is shown."
            shown.passages.append(passage)
        if self._has_changed(name):
            shown.note = f"This file has changed since the model saw it. {self._which_version}"
        elif kind == "pdf" and (lack := documents.missing("pdf")):
            shown.note = f"Only its text is shown. {lack.message}. {lack.hint}"
        return shown

    @property
    def _which_version(self) -> str:
        return "Here it is as it was sent." if self._is_as_sent else "Here it is as it is now."

    def _row(self) -> Iterator[ShownSource]:
        if not self._fields:
            return
        passages = {each.name: Passage("", each.text, marks=self.marker.marks_in(each)) for each in self._fields}
        item = map_texts(self._item, lambda text: redact.without_keys(text, self._contents.secrets))
        in_order = {name: passages.get(name) or Passage("", text_of(value)) for name, value in _leaves("item", item)}
        for name, passage in in_order.items():
            passage.label = name.removeprefix("item.")
        note = f"This row has changed since the model saw it. {self._which_version}" if self._has_other_row else ""
        yield ShownSource("Row", "row", list(in_order.values()), note)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}.{key}", child)
    else:
        yield name, value


def _shorten(sources: list[ShownSource]) -> None:
    room = _MOST_CHARS
    for passage in (passage for source in sources for passage in source.passages):
        if len(passage.text) > max(room, 2 * _AROUND):
            _keep_surroundings(passage, max(room // 2, _AROUND // 5))
        room -= len(passage.text)


def _keep_surroundings(passage: Passage, head: int) -> None:
    text, marks, kept, reached = passage.text, [], passage.text[:head], head
    for mark in sorted(passage.marks, key=lambda mark: mark.start):
        if (start := mark.start - _AROUND) > reached:
            kept, reached = kept + _gap(start - reached), start
        shift, end = len(kept) - reached, max(reached, min(len(text), mark.end + _AROUND))
        marks.append(structs.replace(mark, start=mark.start + shift, end=mark.end + shift))
        kept, reached = kept + text[reached:end], end
    passage.text, passage.marks = kept + (_gap(len(text) - reached) if reached < len(text) else ""), marks


def _gap(count: int) -> str:
    return f"\n... {count:,} characters left out ...\n"
