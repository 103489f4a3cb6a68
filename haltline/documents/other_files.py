"""A file that is neither UTF-8 text nor a document that haltline reads is told what it is, and what to do with it."""

import codecs
from pathlib import PurePosixPath

_OTHER_DOCUMENTS = {
    **dict.fromkeys([".doc", ".dot", ".docm", ".dotx", ".odt", ".pages"], ("a word processor's file", ".docx or .pdf")),
    **dict.fromkeys([".xls", ".xlsb", ".ods", ".numbers"], ("a workbook", ".xlsx")),
    **dict.fromkeys([".ppt", ".pps", ".ppsx", ".pptm", ".odp"], ("a presentation", ".pptx or .pdf")),
    **dict.fromkeys([".tif", ".tiff", ".heic", ".heif", ".bmp", ".avif"], ("an image", ".png, .jpg or .pdf")),
    **dict.fromkeys([".xps", ".oxps", ".epub"], ("a document", ".pdf")),
    ".msg": ("a mail", ".eml"),
}
_ARCHIVES = (".zip", ".gz", ".tgz", ".tar", ".7z", ".rar", ".bz2", ".xz")


def is_another_document(path: str) -> bool:
    return PurePosixPath(path).suffix.lower() in _OTHER_DOCUMENTS


def is_text_in_another_encoding(data: bytes) -> bool:
    return data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" not in data


def why_not_read(path: str, data: bytes) -> str:
    """The answer follows the file's name in a sentence."""
    extension = PurePosixPath(path).suffix.lower()
    if extension in _OTHER_DOCUMENTS:
        what, formats = _OTHER_DOCUMENTS[extension]
        return f"is {what} of a type that haltline does not read; save it as {formats}"
    if extension in _ARCHIVES:
        return "is an archive; unpack it"
    if data.startswith(b"%PDF-"):
        return "is a PDF; give it a name that ends in .pdf"
    if is_text_in_another_encoding(data):
        return "is not UTF-8 text, so it cannot be shown or edited faithfully; save it as UTF-8"
    return "is neither text nor a type of document that haltline reads; leave it out, or save it as a PDF"
