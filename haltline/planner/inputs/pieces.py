"""A file that is split gives pieces: some of its pages, or a stretch of its text."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from haltline.briefs.models import SplitKeys
from haltline.briefs.plan import Brief
from haltline.planner.inputs.attached.excerpt import Excerpt
from haltline.planner.inputs.attached.shelf import Opened, Stretch
from haltline.planner.inputs.files import kind_for
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Source
from haltline.workspace.read import Files


def items(files: Files, found: Sequence[str], brief: Brief) -> list[dict[str, Any]]:
    """A file that cannot be split has one piece, whose unit halts and says why."""
    assert brief.split
    listed: list[dict[str, Any]] = []
    for path in found:
        try:
            count = _count(Opened.read(files, path, kind_for(brief, path)), brief.split)
        except Faulted:
            count = 1
        listed += [{"path": path, "piece": number} for number in range(1, count + 1)]
    return listed


def piece(file: Opened, split: SplitKeys, number: int) -> Excerpt:
    """The pieces of a mail's attachments follow those of the mail."""
    for part in file.parts:
        count = _count_in_part(part, split)
        if number <= count:
            return _piece_of_part(part, split, number, count)
        number -= count
    message = f"{file.path} has changed since its pieces were listed, and has fewer now"
    raise Faulted("bad_input", "no_piece", message)


def _piece_of_part(file: Opened, split: SplitKeys, number: int, count: int) -> Excerpt:
    if split.chars and file.kind != "image":
        stretch = file.stretches(split.chars)[number - 1]
        sources = list(_sources(file, stretch))
        if stretch.is_inside_struck_text:  # Without its mark, the rest of it would read as if it still held.
            sources[0] = structs.replace(sources[0], text=f"[struck out: {sources[0].text}")
        return Excerpt(file, sources, f"part {number} of {count}", is_cut_from_text=True, is_first=number == 1)
    if count == 1:
        return Excerpt.whole(file)
    assert split.pages
    texts = file.document.pages
    first, last = (number - 1) * split.pages + 1, min(number * split.pages, len(texts))
    excerpt = Excerpt(file, [file.page(page, texts[page - 1]) for page in range(first, last + 1)])
    pages = f"{excerpt.page_word} {first}" if first == last else f"{excerpt.page_word}s {first} to {last}"
    excerpt.where = f"{pages} of {len(texts)}"
    return excerpt


def _count(file: Opened, split: SplitKeys) -> int:
    return sum(_count_in_part(part, split) for part in file.parts)


def _count_in_part(file: Opened, split: SplitKeys) -> int:
    if file.kind == "image":
        if split.chars and not file.is_attached:
            raise Faulted("bad_input", "no_text", f"{file.path} is an image, which has no text to split by chars")
        return 1
    if split.chars:
        return len(file.stretches(split.chars))
    assert split.pages
    if file.kind == "eml" or (file.is_attached and not file.has_pages):
        return 1
    if not file.has_pages:
        message = f"{file.path} has no pages to split by, as a PDF or a .pptx has; use split: {{chars: 20000}}"
        raise Faulted("bad_input", "no_pages", message)
    return max(1, math.ceil(len(file.document.pages) / split.pages))


def _sources(file: Opened, stretch: Stretch) -> Iterator[Source]:
    start, end, first_line, _ = stretch
    if not file.has_pages:
        yield Source(file.path, file.text[start:end], first_line=None if file.kind else first_line)
        return
    starts = file.page_starts
    for index in range(bisect_right(starts, start) - 1, min(bisect_right(starts, end), len(file.document.pages))):
        at = starts[index]
        inside = file.document.pages[index][max(start - at, 0) : end - at]
        # A page with no text belongs to the piece in which it stands, so that a scan is never passed over.
        if inside or start <= at < end or at == end == len(file.text):
            yield file.page(index + 1, inside)
