"""The request of each unit of a brief is measured, and none is kept."""

from typing import NamedTuple

from msgspec import json as json_codec

from haltline.briefs.expand import Unit, has_item_in_paths
from haltline.commands.checking import unsent
from haltline.commands.checking.sizes import BYTES_PER_TOKEN, Size, size_of
from haltline.planner.engine.sending.prices import Prices
from haltline.planner.inputs.assignments import Assignments
from haltline.planner.inputs.facts import Inputs, UnitInputs
from haltline.planner.rules.quoting.quotes import nothing_to_compare
from haltline.planner.rules.step import with_overrides
from haltline.protocol import limits, redact
from haltline.protocol.messages import Media, Prompt
from haltline.protocol.results import Problem
from haltline.protocol.wording import many

_PROMPT_CHARS = 20_000


class Measure(NamedTuple):
    size: Size
    most_input: int  # tokens, as a run reserves them
    text_bytes: int
    media_bytes: int


class _Pattern(NamedTuple):
    """This unit was put together in full. The three lengths are those of its task."""

    shown: UnitInputs
    measure: Measure
    characters: int
    text_bytes: int
    json_bytes: int


class Measurer:
    """A Measurer builds only one prompt where they differ only in their tasks, and works the others out from it."""

    def __init__(self, inputs: Inputs, prices: Prices, model: str | None = None) -> None:
        """`model` takes the place of the brief's own."""
        self._model = model
        self._inputs, self._assignments, self._prices = inputs, Assignments(inputs.catalog), prices
        self._pattern: _Pattern | None = None
        self.warnings: dict[Problem, None] = {}
        self.first_prompt: str | None = None
        self.first_files: list[str] = []

    def measure(self, unit: Unit) -> Measure | None:
        """A unit that cannot be sent has no measure."""
        return (self._pattern and _by_pattern(unit, self._pattern)) or self._in_full(unit)

    def _in_full(self, unit: Unit) -> Measure | None:
        catalog, shown = self._inputs.catalog, self._inputs.of(unit)
        self.warnings |= dict.fromkeys([*unsent.not_sent(catalog, shown), *unsent.documents_not_sent(shown)])
        if shown.facts.request.model is None or (self._model and shown.material.why_not_for(self._model)):
            return None
        asked = with_overrides(shown.facts.request, self._model, None)
        request = self._assignments.make(shown.material, asked, []).request
        parts, media = _parts(request.prompt), request.prompt.media
        text_bytes = sum(len(part.encode()) for part in parts)
        measure = Measure(
            size_of(shown, request.prompt, text_bytes),
            most_input=self._prices.worst_case(request).tokens - request.max_tokens,
            text_bytes=text_bytes,
            media_bytes=sum(len(each.data) for each in media),
        )
        if self.first_prompt is None:
            self.first_files = _files_shown(shown)
            whole = "\n\n".join([*parts, *map(_described, media)])
            self.first_prompt = redact.sample(whole, catalog.contents.secrets, size=_PROMPT_CHARS)[0]
        if _only_tasks_differ(shown) and (task := unit.task):
            self._pattern = _Pattern(shown, measure, len(task), len(task.encode()), len(json_codec.encode(task)))
        return measure


def _only_tasks_differ(shown: UnitInputs) -> bool:
    brief = shown.unit.brief
    is_told_its_verify = brief.agent and brief.keys.verify
    return not (
        brief.follows or brief.split or shown.material.attached or is_told_its_verify or has_item_in_paths(brief)
    )


def _by_pattern(unit: Unit, pattern: _Pattern) -> Measure | None:
    """The answer is None if the unit might fare otherwise than the pattern's."""
    task, known = unit.task, pattern.measure
    more_bytes = len(task.encode()) - pattern.text_bytes
    if not task or pattern.shown.material.size + more_bytes > limits.SHOWN_BYTES:
        return None
    if unit.brief.keys.quoted and nothing_to_compare(unit, pattern.shown.material.sources()):
        return None
    text_bytes, size = known.text_bytes + more_bytes, known.size
    size = Size(
        characters=size.characters + len(task) - pattern.characters,
        fixed=size.fixed,
        text_tokens=text_bytes // BYTES_PER_TOKEN,
        media_tokens=0,
        writable_tokens=size.writable_tokens,
        waits=size.waits,
        item_bytes=len(unit.packed) if size.waits else 0,
    )
    return Measure(size, known.most_input + len(json_codec.encode(task)) - pattern.json_bytes, text_bytes, 0)


def _files_shown(shown: UnitInputs) -> list[str]:
    files = [*shown.material.own.texts, *shown.material.context.texts, *shown.material.context.documents]
    if shown.material.attached and shown.material.attached.piece:
        files.append(shown.material.attached.piece.file.path)
    return list(dict.fromkeys(files))


def _described(media: Media) -> str:
    size = many(media.pages, "page") if media.is_pdf else f"{media.width:,} by {media.height:,} pixels"
    return f"[attached: {media.name}, {size}, {len(media.data):,} bytes]"


def _parts(words: Prompt) -> list[str]:
    examples = [text for pair in words.examples for text in pair]
    return [part for part in (words.system, *examples, words.shared, words.own) if part]
