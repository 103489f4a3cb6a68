"""A mail gives its headers and its body as a mail program shows them, and its attachments as files of their own."""

import codecs
import mimetypes
from collections.abc import Iterator
from contextlib import suppress
from email import errors, message_from_bytes, policy
from email.message import MIMEPart
from typing import cast

from w3lib.encoding import resolve_encoding

from haltline.documents import image, other_files, web_page
from haltline.documents.document import (
    MAX_ATTACHMENTS,
    Document,
    Enclosure,
    broken,
    check_characters,
    kind_of,
    too_large,
    unreadable,
)
from haltline.protocol.faults import Faulted
from haltline.protocol.texts import as_shown, as_text

_HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
_CUT_SHORT = (
    errors.CloseBoundaryNotFoundDefect,
    errors.StartBoundaryNotFoundDefect,
    errors.NoBoundaryInMultipartDefect,
    errors.InvalidBase64LengthDefect,
)
_SEALED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_BODIES = ("text/plain", "text/html")
_LEAST_SIDE = 300  # A picture in the body with a shorter side, in pixels, is taken for a logo or a banner.


def read(data: bytes) -> Document:
    mail = message_from_bytes(data.removeprefix(codecs.BOM_UTF8).lstrip(), policy=policy.default)
    if not any(name in mail for name in _HEADERS):
        raise unreadable("is not a mail, whatever its name says. Save it from your mail program as .eml.")
    reading = _Reading()
    text = "\n\n".join(filter(None, reading.mail(mail)))
    check_characters(len(text))
    return Document("eml", "message/rfc822", [text], enclosures=list(reading.attachments.values()))


class _Reading:
    def __init__(self) -> None:
        self.attachments: dict[str, Enclosure] = {}

    def mail(self, mail: MIMEPart) -> Iterator[str]:
        yield "\n".join(f"{name}: {value}" for name in _HEADERS for value in mail.get_all(name, ()))
        yield from self._part(mail)

    def _part(self, part: MIMEPart) -> Iterator[str]:
        content_type = part.get_content_type()
        if content_type in _SEALED:
            raise unreadable("is encrypted or sealed. Open it in your mail program, and save it as a PDF.", "encrypted")
        data = b"" if part.is_multipart() else cast(bytes, part.get_payload(decode=True))
        if any(isinstance(defect, _CUT_SHORT) for defect in part.defects):  # Decoding adds to these.
            raise broken("is cut short or damaged")
        if part.get_content_maintype() == "message" and part.is_multipart():
            for inner in cast(list[MIMEPart], part.get_payload()):
                yield "[attached: a mail, which follows]"
                yield from self.mail(inner)
                yield "[end of the attached mail]"
        elif part.is_multipart():
            for each in _shown_parts(part):
                yield from self._part(each)
        elif content_type in _BODIES and not (part.is_attachment() or part.get_filename()):
            yield _text(part, data, "its text")
        else:
            yield self._attachment(part, data)

    def _attachment(self, part: MIMEPart, data: bytes) -> str:
        name = self._name_of(part)
        kind = kind_of(name)
        if kind == "image" and not part.is_attachment() and _is_small(data):
            return "" if part["Content-ID"] else f"[picture: {name}]"  # With an id, it has a mark in the body.
        if kind == "eml":
            inner = "\n\n".join(self.mail(message_from_bytes(data, policy=policy.default)))
            return f"[attached: {name}, which follows]\n\n{inner}\n\n[end of {name}]"
        if kind:
            if len(self.attachments) == MAX_ATTACHMENTS:
                raise too_large("has more attachments", str(MAX_ATTACHMENTS), "Save them as files of their own.")
            self.attachments[name] = Enclosure(name, data)
            return f"[attached: {name}]"
        if other_files.is_another_document(name):
            raise unreadable(f"has the attachment {name}, which {other_files.why_not_read(name, data)}", "not_text")
        if part.get_content_maintype() == "text" or as_text(data) is not None:
            return f"[attached: {name}, which follows]\n{_text(part, data, name)}\n[end of {name}]"
        return f"[not shown: the attachment {name}]"

    def _name_of(self, part: MIMEPart) -> str:
        """No two attachments get the same name, and a document's ends in the extension of its type."""
        name = " ".join((part.get_filename() or "attachment").replace("/", "_").split())
        extension = mimetypes.guess_extension(part.get_content_type()) or ""
        if not kind_of(name) and kind_of(extension):
            name += extension
        return f"{len(self.attachments) + 1}-{name}" if name in self.attachments else name


def _shown_parts(part: MIMEPart) -> list[MIMEPart]:
    parts = cast(list[MIMEPart], list(part.iter_parts()))
    if part.get_content_subtype() == "signed":
        return parts[:1]
    if part.get_content_subtype() != "alternative":
        return parts
    # A mail program shows the last form of the body. An invitation comes as one more form, and is shown beside it.
    bodies = [each for each in parts if each.is_multipart() or each.get_content_type() in _BODIES]
    return [*bodies[-1:], *(each for each in parts if each not in bodies)]


def _text(part: MIMEPart, data: bytes, name: str) -> str:
    charset = part.get_content_charset("utf-8")
    try:
        text = data.decode(resolve_encoding(charset) or charset)
    except (UnicodeDecodeError, LookupError):
        reason = f"has {name} in another encoding than {charset}. Open it in your mail program, and save it as a PDF."
        raise unreadable(reason, "not_text") from None
    return web_page.text_of(text) if part.get_content_type() == "text/html" else as_shown(text).strip()


def _is_small(data: bytes) -> bool:
    with suppress(Faulted):  # It is then taken for an attachment, and its fault is reported under its own name.
        found = image.read(data)
        return min(found.width, found.height) < _LEAST_SIDE
    return False
