"""The text of a PDF's page is put together from its letters, its annotations and marks for what else it shows."""

import re
from typing import NamedTuple

import pypdfium2 as pdfium

from haltline.documents import pdf_fonts, pdf_pictures, pdf_running, pdf_styles
from haltline.documents.pdf_annotations import Annotations
from haltline.documents.pdf_drawing import Drawing
from haltline.documents.pdf_fonts import UNREADABLE
from haltline.documents.pdf_geometry import TURNS, Bands, Box
from haltline.documents.pdf_letters import Letters, Line, Run

_UNREADABLE_WORDS = re.compile(rf"{UNREADABLE}(?:\s*{UNREADABLE})*")
_COVERED_WORDS = re.compile(rf"{re.escape(pdf_styles.COVERED)}(?: *{re.escape(pdf_styles.COVERED)})+")
_MOST_UNREADABLE = 0.2  # of a page's characters; with more it is a scan
_LABEL_REACH = 300  # in points


class Page(NamedTuple):
    text: str
    is_scan: bool
    edges: pdf_running.Edges


def read(page: pdfium.PdfPage, letters: Letters, annotations: Annotations) -> Page:
    """The letters are left as they stand in the text, with their marks."""
    drawing = Drawing(page, letters.turns)
    turn = TURNS[letters.turns]
    pdf_fonts.decode(letters)
    pdf_styles.drop_unseen(letters, drawing)
    if not (letters.lines or annotations.fields or annotations.notes):
        return Page("", not drawing.is_blank, ([], []))
    pdf_styles.mark_raised(letters)
    pdf_styles.interleave(letters)
    pdf_styles.part_columns(letters)
    runs = Bands(drawing.page_box, ((run.box, run) for run in letters.runs))
    pdf_styles.mark_struck(letters, drawing, runs, [box.moved(turn) for box in annotations.struck])

    fields = [(box.moved(turn), mark) for box, mark in annotations.fields]
    widgets = Bands(drawing.page_box, fields)
    fields += [(box, mark) for box, mark in pdf_pictures.tick_boxes(drawing, runs) if not widgets.meeting(box)]
    fields += pdf_pictures.blacked_out(drawing, letters, runs)
    others = pdf_pictures.marks(drawing, runs, [box for box, _ in fields])
    others += [(box.moved(turn), mark) for box, mark in annotations.notes]
    last = _place(letters, runs, fields, others)

    texts = letters.texts()
    unreadable = sum(text.count(UNREADABLE) for text in texts)
    is_garbled = unreadable > _MOST_UNREADABLE * sum(len(text) - text.count(" ") for text in texts)
    texts = [_finished(text) for text in texts]
    lines = list(zip(letters.lines, texts, strict=True))
    whole = "\n".join([*(part for line, text in lines for part in (*line.above, text) if part), *last])
    edges = pdf_running.edges([(line.box, text) for line, text in lines if text], drawing.page_box)
    return Page(whole, is_garbled or pdf_pictures.is_scan(drawing, list(letters.runs)), edges)


def _finished(text: str) -> str:
    if not text.isascii():
        # PDFium may give a character beyond U+FFFF as two halves.
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        text = _UNREADABLE_WORDS.sub("[not shown: unreadable text]", text)
    return _COVERED_WORDS.sub(pdf_styles.COVERED, text)


def _place(
    letters: Letters, runs: Bands[Run], fields: list[tuple[Box, str]], others: list[tuple[Box, str]]
) -> list[str]:
    """A field goes beside its label, and any other mark between the lines. Those that go last are returned."""
    if not fields and not others:
        return []
    apart = [(box, mark) for box, mark in others if box.height > 20 or not mark.startswith("[picture")]
    small = [(box, mark) for box, mark in others if box.height <= 20 and mark.startswith("[picture")]
    for box, mark in sorted([*fields, *small], key=lambda each: each[0].left):
        if not _place_in_line(letters, runs, box, mark):
            apart.append((box, mark))
    lines = [(line.box, line) for line in letters.lines]
    last: list[str] = []
    for box, mark in sorted(apart, key=lambda each: (-round(each[0].top / 4), each[0].left)):
        following = _line_after(box, lines)
        marks = following.above if following else last
        if marks[-1:] != [mark] or not mark.startswith("[picture"):
            marks.append(mark)
    return last


def _place_in_line(letters: Letters, runs: Bands[Run], box: Box, mark: str) -> bool:
    height = max(box.middle[1], box.top - 10)  # the label of a tall field is beside its first line
    row = runs.meeting(Box(box.left - _LABEL_REACH, height - 3, box.right + _LABEL_REACH, height + 1))
    before, after = [], []
    for run in row:
        is_across = run.box.left < box.left < run.box.right
        for at in letters.places(run) if is_across else (run.start, run.end - 1):
            x = letters.box(at).middle[0]
            if x < box.left:
                before.append((box.left - x, at))
            else:
                after.append((x - box.right, at))
    # A tick belongs to the nearer label, and a value to the one before it.
    if after and (not before or ("ticked" in mark[:11] and min(after) < min(before))):
        _, at = min(after)
        letters.opening[at] = f"{letters.opening.get(at, '')}{mark} "
    elif before:
        _, at = min(before)
        letters.closing[at] = f"{letters.closing.get(at, '')} {mark}"
    return bool(row)


def _line_after(box: Box, lines: list[tuple[Box, Line]]) -> Line | None:
    """It follows the nearest line above the box, in the box's own column if that has any."""
    above = [number for number, (place, _) in enumerate(lines) if place.bottom >= box.top - 12]
    in_column = [number for number in above if lines[number][0].left < box.right and box.left < lines[number][0].right]
    nearest = min(in_column or above, key=lambda number: lines[number][0].bottom, default=-1)
    return lines[nearest + 1][1] if nearest + 1 < len(lines) else None
