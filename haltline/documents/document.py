"""Reading a file gives a document or a refusal, within the limits that are set here."""

from typing import Literal

from msgspec import Struct, field

from haltline.protocol.faults import Faulted
from haltline.protocol.limits import MB

Kind = Literal["pdf", "image", "docx", "pptx", "xlsx", "eml", "html"]

KINDS: dict[str, Kind] = {
    ".pdf": "pdf",
    ".png": "image",
    ".jpg": "image",
    ".jpeg": "image",
    ".gif": "image",
    ".webp": "image",
    ".docx": "docx",
    ".pptx": "pptx",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".eml": "eml",
    ".html": "html",
    ".htm": "html",
}
MARKUP: tuple[Kind, ...] = ("eml", "html")  # These are text files too, and can be shown and edited as such.

MAX_UNPACKED_BYTES = 500 * MB
MAX_PAGES = 5_000
MAX_ATTACHMENTS = 100
MAX_CHARACTERS = 20_000_000
MAX_PIXELS = 64_000_000
MAX_MEMORY = 1_000 * MB
MAX_SECONDS = 120  # of processor time, so that a busy machine refuses nothing


class Enclosure(Struct, frozen=True):
    """This file lies inside another, and is shown with it. Its name ends in the extension of its type."""

    name: str
    data: bytes
    page: int = 1  # that it is a picture of


class Document(Struct, frozen=True):
    kind: Kind
    media_type: str  # by the content, whatever the name says
    pages: list[str] = field(default_factory=list)  # the text of each page or slide; a Word file has one
    width: int = 0  # of an image, in pixels
    height: int = 0
    scans: list[int] = field(default_factory=list)  # the pages that are mostly picture, counted from 1
    running_lines: list[list[str]] = field(default_factory=list)  # each page's number, header and footer, if any
    is_restricted: bool = False  # It opens with no password, but is encrypted, so providers refuse the file itself.
    enclosures: list[Enclosure] = field(default_factory=list)  # a mail's attachments, or the pictures of a scan


def unreadable(reason: str, cause: str = "broken") -> Faulted:
    """The reason is what follows the file's name in a sentence."""
    return Faulted("bad_input", cause, reason)


def kind_of(path: str) -> Kind | None:
    _, dot, extension = path.rpartition(".")
    return KINDS.get(dot + extension.lower())


def broken(what: str) -> Faulted:
    return unreadable(f"{what}. Get a whole copy, or open it and save it again.")


def encrypted() -> Faulted:
    return unreadable("is encrypted. Save a copy that has no password.", "encrypted")


def too_large(size: str, limit: str, advice: str = "Divide it into smaller files.") -> Faulted:
    return unreadable(f"{size}, and the limit is {limit}. {advice}", "too_large")


def check_pages(count: int) -> None:
    if count > MAX_PAGES:
        raise too_large(f"has {count:,} pages", f"{MAX_PAGES:,}")


def check_characters(count: int) -> None:
    if count > MAX_CHARACTERS:
        raise too_large(f"has at least {count:,} characters of text", f"{MAX_CHARACTERS:,}")
