"""A file that is not the Office file that its name promises is told what it really is."""

from collections.abc import Callable, Collection

from haltline.documents.document import encrypted, unreadable
from haltline.protocol.faults import Faulted

COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")  # the container of both encrypted and pre-2007 files
OLD_STREAMS = {"PowerPoint Document": ".ppt", "WordDocument": ".doc", "Workbook": ".xls"}
READ_AS_THEY_ARE = {b"%PDF": ".pdf", b"\x89PNG": ".png", b"\xff\xd8\xff": ".jpg"}
MAIN_PARTS = {"word/document.xml": ".docx", "ppt/presentation.xml": ".pptx", "xl/workbook.xml": ".xlsx"}
OTHER_FORMATS = {
    b"{\\rtf": "RTF",
    b"<html": "a web page",
    b"<!doctype html": "a web page",
    b"mime-version:": "a web archive or a mail",
    b"<?xml": "XML",
}
OPEN_DOCUMENTS = {b"text": ".odt", b"presentation": ".odp", b"spreadsheet": ".ods"}


def not_a_zip(data: bytes, extension: str) -> Faulted:
    if data.startswith(COMPOUND_FILE):
        return _compound(data, extension)
    for start, true_extension in READ_AS_THEY_ARE.items():
        if data.startswith(start):
            return _misnamed(extension, true_extension)
    if data.startswith(b"version https://git-lfs"):
        return unreadable("is only a Git LFS pointer to the file. Run `git lfs pull`.")
    head = data[:200].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return _other(extension, next((name for start, name in OTHER_FORMATS.items() if head.startswith(start)), None))


def other_zip(parts: Collection[str], read: Callable[[str], bytes], extension: str) -> Faulted:
    for part, true_extension in MAIN_PARTS.items():
        if part in parts:
            if true_extension == extension:
                return unreadable("is damaged, since nothing in it leads to its content. Get a whole copy.")
            return _misnamed(extension, true_extension)
    if "mimetype" in parts and (kind := OPEN_DOCUMENTS.get(read("mimetype").strip().rpartition(b".")[2])):
        return _other(extension, f"an OpenDocument file ({kind})")
    if "index/document.iwa" in parts:
        return _other(extension, "a file of Pages, Keynote or Numbers")
    return unreadable(f"is not a {extension} file, but a zip of other files. Unpack it.")


def _compound(data: bytes, extension: str) -> Faulted:
    def has(stream: str) -> bool:
        return stream.encode("utf-16-le") in data

    if has("DRMEncrypted"):
        return unreadable("is encrypted by a sensitivity label or rights management. Save a copy without.", "encrypted")
    if has("EncryptedPackage"):
        return encrypted()
    old = next((f" ({old})" for stream, old in OLD_STREAMS.items() if has(stream)), "")
    return _other(extension, f"in an older format of Office{old}")


def _misnamed(extension: str, true_extension: str) -> Faulted:
    return unreadable(f"is not a {extension} file, but a {true_extension} file. Change its name to end in that.")


def _other(extension: str, what: str | None) -> Faulted:
    truth = f"but {what}" if what else "whatever its name says"
    return unreadable(f"is not a {extension} file, {truth}. Open it and save it as {extension}.")
