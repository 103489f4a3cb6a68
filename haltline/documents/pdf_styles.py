"""A PDF does not say that text is raised, struck out or hidden. That is told from where and how it is drawn."""

import re
import unicodedata
from itertools import groupby, pairwise

from haltline.documents.pdf_drawing import Drawing, Paint
from haltline.documents.pdf_geometry import Bands, Box
from haltline.documents.pdf_letters import Letters, Line, Run

COVERED = "[not shown: covered text]"
_MOST_SIGNS = 20
_LIKE_A_GROUP_OF_DIGITS = re.compile(r"\d( +| *\r\n)(?=\d{3}(?!\d))")


def drop_unseen(letters: Letters, drawing: Drawing) -> None:
    """Text is left out if it lies off the page, is too small to read, or leaves no trace when the page is drawn."""
    for line in letters.lines:
        for run in line.runs:
            if (
                not run.box.meets(drawing.page_box)
                or run.size < 1
                or (
                    run.drawn_by in drawing.in_layers
                    and not run.is_invisible
                    and _leaves_no_trace(letters, drawing, run)
                )
            ):
                letters.shown[run.start : run.end] = [""] * (run.end - run.start)
            elif run.is_pale or run.is_invisible or drawing.text_order.get(run.drawn_by, 0) < drawing.last_paint:
                _drop_if_unseen(letters, drawing, run)
        line.runs = [run for run in line.runs if any(letters.shown[run.start : run.end])]
    letters.lines = [line for line in letters.lines if line.runs]


def _leaves_no_trace(letters: Letters, drawing: Drawing, run: Run) -> bool:
    return drawing.is_plain_at(Box.around([run.box, letters.box(run.start)]))


def _drop_if_unseen(letters: Letters, drawing: Drawing, run: Run) -> None:
    paints = drawing.paints.meeting(run.box.grown(-run.box.height / 4))
    if run.is_pale or run.is_invisible:
        if all(paint.is_white for paint in paints) and _leaves_no_trace(letters, drawing, run):
            letters.shown[run.start : run.end] = [""] * (run.end - run.start)
        return
    order = drawing.text_order.get(run.drawn_by, 0)
    covers = [paint for paint in paints if paint.order > order and paint.box.height >= run.box.height]
    if not covers:
        return
    places = letters.places(run)
    for cover in covers:
        # An OCR program may put its text under the scan, so a picture that fills the page hides nothing.
        if cover.box.area > drawing.page_box.area / 2 and not cover.is_white:
            continue
        under = [at for at in places if cover.box.holds(*letters.box(at).middle)]
        if under and _is_hidden(Box.around(map(letters.box, under)), cover, letters, drawing):
            letters.shown[under[0] : under[-1] + 1] = [COVERED] + [""] * (under[-1] - under[0])


def _is_hidden(text: Box, cover: Paint, letters: Letters, drawing: Drawing) -> bool:
    """The cover may be clipped or translucent, so the drawn page decides, unless other text is typed on white."""
    inside = text.within(cover.box.grown(-1))
    if inside.area < text.area / 3:
        return False
    if drawing.is_plain_at(inside):
        return True
    if not cover.is_white or cover.box.area > drawing.page_box.area / 10:
        return False
    on_top = (run for run in letters.runs if drawing.text_order.get(run.drawn_by, 0) > cover.order)
    return any(run.box.meets(inside) and cover.box.holds(*run.box.middle) for run in on_top)


def mark_raised(letters: Letters) -> None:
    """PDFium may have ended a line at raised or lowered text, so such lines are joined again."""
    runs = list(letters.runs)
    signs = [""] * len(runs)
    joined = set()  # the starts of the runs that go on from the one before
    base = 0
    for number in range(1, len(runs)):
        before, run = runs[number - 1], runs[number]
        if abs(run.box.bottom - runs[base].box.bottom) < 0.3 and not signs[number - 1]:
            base = number
            continue
        size = max(run.size, runs[base].size)
        gap = (run.box.left - before.box.right) / size
        is_near = (-1.5 if signs[number - 1] else -0.4) < gap < 0.6
        if is_near and (sign := _sign(letters, run, runs[base])):
            signs[number] = sign
        elif signs[number - 1] and gap > -1.5 and abs(run.box.bottom - runs[base].box.bottom) < 0.1 * size:
            base = number
        elif is_near and base == number - 1 and before.end - before.start < 5 and (sign := _sign(letters, before, run)):
            signs[number - 1], base = sign, number  # as at the start of a footnote
        else:
            base = number
            continue
        joined.add(run.start)
        if "\n" in letters.drawn[before.end : run.start]:
            letters.join(before, run, " " if gap > 0.2 else "")
    if not joined:
        return
    lines: list[Line] = []
    for line in letters.lines:
        if lines and line.runs[0].start in joined:
            lines[-1].runs += line.runs
        else:
            lines.append(line)
    letters.lines = lines
    line_of = [number for number, line in enumerate(lines) for _ in line.runs]
    for (sign, _), numbers in groupby(range(len(runs)), lambda number: (signs[number], line_of[number])):
        if sign:
            group = [runs[number] for number in numbers]
            letters.wrap(group[0].start, group[-1].end - 1, f"{sign}(", ")")


def _sign(letters: Letters, run: Run, base: Run) -> str:
    if run.is_invisible or not (run.is_upright and base.is_upright):
        return ""
    text = "".join(letters.shown[run.start : run.end])
    scale, shift = run.size / base.size, (run.box.bottom - base.box.bottom) / base.size
    if scale > 1.02 or text in ("®", "™", "°", "•"):
        return ""
    if scale > 0.9:  # Text of full size counts only where it would run into a number.
        touches = run.start == base.end or letters.drawn[base.end : run.start] == "\r\n"
        is_in_number = touches and text.isdecimal() and letters.drawn[base.end - 1].isdecimal()
        if not is_in_number or abs(shift) < 0.2 or run.box.left - base.box.right > 0.25 * base.size:
            return ""
    elif scale < 0.45 and not text.isdecimal():  # the line beside a large initial
        return ""
    return "^" if 0.15 < shift < 0.75 else "_" if -0.5 < shift < -0.07 else ""


def interleave(letters: Letters) -> None:
    """LibreOffice leaves gaps for the signs that a font lacks, and draws them all at once, as in "☒ ☐ Yes No"."""
    for line in letters.lines:
        for one, other in pairwise(line.runs):
            if min(one.box.right, other.box.right) - max(one.box.left, other.box.left) < one.size:
                continue
            for signs, words in ((one, other), (other, one)):
                text = letters.drawn[signs.start : signs.end].replace(" ", "")
                if len(text) <= _MOST_SIGNS and not any(char.isascii() or _is_right_to_left(char) for char in text):
                    _move_among(letters, signs, words)
                    break


def _is_right_to_left(char: str) -> bool:
    return unicodedata.bidirectional(char) in ("R", "AL", "NSM")


def _move_among(letters: Letters, signs: Run, words: Run) -> None:
    places = [(letters.box(at), at) for at in letters.places(words)]
    middles = [letters.box(at).middle[0] for at in letters.places(signs)]
    if not places or any(place.left < x < place.right for place, _ in places for x in middles):
        return  # It is printed over the words, as for a bold look.
    for at in letters.places(signs):
        sign, box = letters.shown[at], letters.box(at)
        following = next(((place, to) for place, to in places if place.middle[0] > box.middle[0]), None)
        if following:
            place, to = following
            space = " " if place.left - box.right > 0.25 * words.size else ""
            letters.opening[to] = letters.opening.get(to, "") + sign + space
        else:
            place, to = places[-1]
            space = " " if box.left - place.right > 0.25 * words.size else ""
            letters.closing[to] = letters.closing.get(to, "") + space + sign
    letters.shown[signs.start : signs.end] = [""] * (signs.end - signs.start)


def mark_struck(letters: Letters, drawing: Drawing, runs: Bands[Run], annotated: list[Box]) -> None:
    struck: set[int] = set()
    for box in annotated:
        for run in runs.meeting(box):
            if box.bottom <= run.box.middle[1] <= box.top:
                struck.update(_between(letters, run, box))
    for rule in drawing.rules:
        height = rule.middle[1]
        crossed = [run for run in runs.meeting(rule) if 0.15 < (height - run.box.bottom) / run.size < 0.5]
        places = [at for run in crossed if run.is_upright for at in _between(letters, run, rule)]
        if any(letters.drawn[at].isalnum() for at in places):
            # A table's border or a form's line, which text may happen to lie on, goes on beyond the text.
            text = Box.around(map(letters.box, places))
            if rule.width - text.width < 1.5 * crossed[0].size and rule.width > 0.6 * text.width:
                struck.update(places)
    if not struck:
        return
    for line in letters.lines:
        in_line = [at for run in line.runs for at in letters.places(run)]
        for is_struck, group in groupby(in_line, struck.__contains__):
            if is_struck:
                places = list(group)
                for at in places:
                    letters.shown[at] = {"[": "(", "]": ")"}.get(letters.shown[at], letters.shown[at])
                letters.wrap(places[0], places[-1], "[struck out: ", "]")


def _between(letters: Letters, run: Run, box: Box) -> list[int]:
    return [at for at in letters.places(run) if box.left <= letters.box(at).middle[0] <= box.right]


def part_columns(letters: Letters) -> None:
    """Two cells that would read as one number, such as 2 and 380, get a tab between them."""
    for found in _LIKE_A_GROUP_OF_DIGITS.finditer(letters.drawn):
        start, end = found.span(1)
        if letters.shown[start] == " ":
            last, first, third = [letters.box(at) for at in (start - 1, end, end + 2)]
            step, digit = first.middle[0] - last.middle[0], (third.middle[0] - first.middle[0]) / 2
            if step > (1.7 if letters.is_made_up(start) else 2.2) * digit:
                letters.shown[start:end] = ["\t"] + [""] * (end - start - 1)
