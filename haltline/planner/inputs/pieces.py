import math
from collections.abc import Iterator, Sequence
from typing import Any

from haltline.briefs.models import SplitKeys
from haltline.planner.inputs.attached.excerpt import Excerpt
from haltline.planner.inputs.attached.shelf import BETWEEN_PAGES, Opened
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Source
from haltline.workspace.read import Files


def items(files: Files, found: Sequence[str], split: SplitKeys) -> list[dict[str, Any]]:
    """A file that cannot be split has one piece, whose unit halts and says why."""
    listed: list[dict[str, Any]] = []
    for path in found:
        try:
            count = _count(Opened.read(files, path), split)
        except Faulted:
            count = 1
        listed += [{"path": path, "piece": number} for number in range(1, count + 1)]
    return listed


def piece(file: Opened, split: SplitKeys, number: int) -> Excerpt:
    count = _count(file, split)
    if number > count:
        message = f"{file.path} has changed since its pieces were listed, and has no piece {number} now"
        raise Faulted("bad_input", "no_piece", message)
    if split.chars:
        start, end = file.spans(split.chars)[number - 1]
        return Excerpt(file, list(_stretch(file, start, end)), f"part {number} of {count}", is_cut_from_text=True)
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
    if split.chars:
        if file.kind == "image":
            raise Faulted("bad_input", "no_text", f"{file.path} is an image, which has no text to split by chars")
        return len(file.spans(split.chars))
    assert split.pages
    if file.kind == "image":  # it is one page
        return 1
    if not file.has_pages:
        message = f"{file.path} has no pages to split by, as a PDF or a .pptx has; use split: {{chars: 20000}}"
        raise Faulted("bad_input", "no_pages", message)
    return max(1, math.ceil(len(file.document.pages) / split.pages))


def _stretch(file: Opened, start: int, end: int) -> Iterator[Source]:
    if not file.has_pages:
        first_line = None if file.kind else file.text.count("\n", 0, start) + 1
        yield Source(file.path, file.text[start:end], first_line=first_line)
        return
    at = 0
    for page, text in enumerate(file.document.pages, 1):
        inside = text[max(start - at, 0) : max(end - at, 0)]
        # A page with no text belongs to the piece in which it stands, so that a scan is never passed over.
        if inside or start <= at < end or at == end == len(file.text):
            yield file.page(page, inside)
        at += len(text) + len(BETWEEN_PAGES)
