"""A mark does not do for a picture that is the content of its page, so such a picture is given whole."""

import posixpath
import re

from haltline.documents.document import Enclosure
from haltline.documents.drawings import Picture
from haltline.documents.office import Package

# These are shares of a page or a slide.
TINY = 0.02  # an icon
SMALL = 0.1  # a logo
ILLUSTRATION = 0.25
MOST_OF_A_SLIDE = 0.4
PAGE_SIZED = 0.45  # A picture that fills the space inside a page's margins has about 0.6.
BACKGROUND = 0.9

PAGE_OF_TEXT = 5_500  # characters that would cover a page with no margins
CAPTION = 100  # characters
STAMP = 25
MARKS = re.compile(r"\[(?:picture|not shown|note)[^\]]*\]|[\s|]")
SIGNATURES = {b"\x89PNG": ".png", b"\xff\xd8\xff": ".jpg", b"GIF8": ".gif", b"II*\0": ".tiff", b"MM\0*": ".tiff"}


def characters(text: str) -> int:
    """Spaces, comments and the marks of what is missing do not count."""
    return len(MARKS.sub("", text))


def in_word_file(pictures: list[Picture], page: float, text: str) -> list[Picture]:
    """If pictures take up several times the room of the text, all but the small ones count as scanned pages."""
    count = characters(text)
    if not count:
        return pictures
    large = [picture for picture in pictures if picture.area >= SMALL * page]
    if _share(large, page) > max(4 * count / PAGE_OF_TEXT, 0 if count < CAPTION else ILLUSTRATION):
        return large
    strips = [picture for picture in pictures if picture.area >= TINY * page]  # a scanner may cut a page up
    if count < CAPTION and _share(strips, page) >= PAGE_SIZED:
        return strips
    return [picture for picture in large if picture.area >= PAGE_SIZED * page]


def on_slide(pictures: list[Picture], slide: float, has_title: bool, count: int, is_opening: bool) -> list[Picture]:
    """`count` is the number of characters on the slide, apart from its title and its footer."""
    shown = [picture for picture in pictures if not 0 < picture.area < TINY * slide]
    if not count and not has_title:
        is_logo = all(picture.area for picture in shown) and _share(shown, slide) < SMALL
        return [] if is_logo else shown
    if count >= STAMP or is_opening:  # This is real text, and what fills the slide lies behind it.
        shown = [picture for picture in shown if picture.area < BACKGROUND * slide]
    least = MOST_OF_A_SLIDE if count < CAPTION else 1 - MOST_OF_A_SLIDE
    return shown if _share(shown, slide) >= least else []


def enclosure(package: Package, picture: Picture, name: str, page: int) -> Enclosure:
    """A picture that the file only links to has no data."""
    if picture.part is None:
        return Enclosure(name, b"", page)
    data = package.data(picture.part)
    extension = next((found for start, found in SIGNATURES.items() if data.startswith(start)), None)
    return Enclosure(name + (extension or posixpath.splitext(picture.part)[1]), data, page)


def _share(pictures: list[Picture], whole: float) -> float:
    return sum(picture.area for picture in pictures) / whole
