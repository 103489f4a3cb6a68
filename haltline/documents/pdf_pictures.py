"""Pictures and drawings leave marks in a PDF's text, and a page that is mostly picture is a scan."""

from collections import defaultdict
from collections.abc import Iterator

from PIL import Image, ImageDraw, ImageFilter

from haltline.documents.pdf_drawing import Drawing
from haltline.documents.pdf_geometry import Bands, Box, clusters
from haltline.documents.pdf_letters import Letters, Run

_SMALLEST = 5  # in points; anything less is a bullet or an ornament
_SEGMENTS_IN_A_LETTER = 20
_HEAD_AND_FOOT = 0.1  # of the page's height
# A page is text, whatever lies behind it, if its body has this many characters.
_MANY_TYPED, _MANY_RECOGNISED = 1200, 400
_CELL = 8  # in pixels


def tick_boxes(drawing: Drawing, runs: Bands[Run]) -> list[tuple[Box, str]]:
    """A printed form has a small square beside a label, and another shape inside it if it is ticked."""
    squares = [box for box in drawing.frames if 6 <= box.width <= 22 and abs(box.width - box.height) < 1.5]
    if not squares:
        return []
    shapes = Bands(drawing.page_box, ((shape.box, shape.box) for shape in drawing.shapes))
    found = []
    for cluster in clusters(squares, 0.5):
        box = Box.around(cluster)
        inside = box.grown(-box.width / 4)
        beside = Box(box.left - 30, inside.bottom, box.right + 30, inside.top)
        if box.width > 24 or box.height > 24 or runs.meeting(inside) or not runs.meeting(beside):
            continue
        others = [*shapes.meeting(inside), *(paint.box for paint in drawing.paints.meeting(inside))]
        is_ticked = any(other.width < 2 * box.width for other in others) and not drawing.is_plain_at(inside)
        found.append((box, "[ticked]" if is_ticked else "[not ticked]"))
    return found


def blacked_out(drawing: Drawing, letters: Letters, runs: Bands[Run]) -> list[tuple[Box, str]]:
    """A black bar stands where words were taken out. If they are still under it, they have a mark already."""
    found = []
    for box in drawing.black_blocks:
        if 6 <= box.height <= 30 and box.width > 1.2 * box.height:
            places = (at for run in runs.meeting(box) for at in letters.places(run))
            if not any(box.holds(*letters.box(at).middle) for at in places):
                found.append((box, "[not shown: blacked out]"))
    return found


def _bar_charts(drawing: Drawing, runs: Bands[Run]) -> Iterator[Box]:
    """Bars are of one thickness and several lengths, and start from one line. A table's cells hold text."""
    series: defaultdict[tuple[str, int, int], list[Box]] = defaultdict(list)
    for box in drawing.blocks:
        series["upright", round(box.bottom), round(box.width)].append(box)
        series["lying", round(box.left), round(box.height)].append(box)
    for bars in series.values():
        if len({round(bar.area) for bar in bars}) >= 3 and not all(runs.meeting(bar) for bar in bars):
            yield Box.around(bars)


def marks(drawing: Drawing, runs: Bands[Run], explained: list[Box]) -> list[tuple[Box, str]]:
    """What lies in a box of `explained` has a mark already."""
    found = []
    for cluster in clusters(drawing.pictures, 1):
        box = Box.around(cluster)
        if _recognised(runs.meeting(box)) < _MANY_RECOGNISED:
            found.append((box, "[picture]"))
    for cluster in clusters((shape.box for shape in drawing.shapes), 12):
        box = Box.around(cluster)
        is_a_frame = len(cluster) <= 2 and any(box.holds(*run.box.middle) for run in runs.meeting(box))
        if not is_a_frame and any(min(each.width, each.height) >= _SMALLEST for each in cluster):
            found.append((box, "[picture: a drawing]"))
    found += [(Box.around(cluster), "[picture: a drawing]") for cluster in clusters(_bar_charts(drawing, runs), 12)]
    known = Bands(drawing.page_box, ((box, box) for box in explained))
    return [
        (box, mark)
        for box, mark in found
        if min(box.width, box.height) >= _SMALLEST
        and not any(box.area < 4 * other.area and other.holds(*box.middle) for other in known.meeting(box))
    ]


def is_scan(drawing: Drawing, runs: list[Run]) -> bool:
    page = drawing.page_box
    margin = _HEAD_AND_FOOT * page.height
    body = Box(page.left, page.bottom + margin, page.right, page.top - margin)
    in_body = [run for run in runs if run.is_upright and run.box.meets(body)]
    characters = sum(run.end - run.start for run in in_body)
    recognised = _recognised(in_body)
    if characters >= _MANY_TYPED or recognised >= _MANY_RECOGNISED:
        return False
    # Letters that were turned into outlines are filled shapes with many segments.
    outlined = sum(shape.segments for shape in drawing.shapes if shape.is_filled and shape.box.meets(body))
    pictured = sum(box.area for box in drawing.pictures) / page.area
    is_much = pictured >= 0.4 or (pictured >= 0.15 and characters < 150)
    if not is_much and outlined / _SEGMENTS_IN_A_LETTER < max(characters, 50):
        return False
    # An OCR program has read all that it can, so the rest of its page may well be figures.
    return not in_body or _has_more_detail_than_text(drawing, in_body, body, times=10 if recognised else 1.5)


def _recognised(runs: list[Run]) -> int:
    return sum(run.end - run.start for run in runs if run.is_invisible)


def _has_more_detail_than_text(drawing: Drawing, runs: list[Run], body: Box, times: float) -> bool:
    """A scan is full of edges that no text accounts for, and a background or a letterhead has few."""
    edges = drawing.rendered.filter(ImageFilter.FIND_EDGES).point(lambda strength: 255 * (strength > 96))
    text = Image.new("L", edges.size)
    pen = ImageDraw.Draw(text)
    for run in runs:
        pen.rectangle(drawing.pixels(run.box.grown(0.3 * run.size)), fill=255)
    edges.paste(0, mask=text)
    inner = drawing.pixels(body.grown(-5))
    return _cells_in_use(edges.crop(inner)) > times * _cells_in_use(text.crop(inner))


def _cells_in_use(image: Image.Image) -> int:
    return sum(image.reduce(_CELL).histogram()[16:])
