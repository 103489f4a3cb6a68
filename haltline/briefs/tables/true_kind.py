"""A table that is not what its name says is told by its first bytes, so that its refusal gives the true cause."""

import re
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile


class Kind(NamedTuple):
    what: str  # follows "is" in a sentence
    advice: str


_SAVE = "open it in a spreadsheet program, and save it as .xlsx"
WORKBOOK = Kind("an Excel workbook", "give it a name that ends in .xlsx")
PARQUET = Kind("a Parquet file", "give it a name that ends in .parquet")
ENCRYPTED = Kind("encrypted", "save a copy that has no password")
EMPTY = Kind("empty", "get a whole copy")
_STARTS = {
    rb"PAR1[\0-\x08\x0e-\x1f]": PARQUET,
    rb"PARE[\s\S]{0,3}\0": Kind("an encrypted Parquet file", "write it again without encryption"),
    rb"ARROW1\0|FEA1\0": Kind("an Arrow (Feather) file", "write it as .parquet"),
    rb"SQLite format 3\0": Kind("an SQLite database", "export the table as .csv"),
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY": Kind("compressed", "unpack it first"),
    rb"%PDF-": Kind("a PDF", "get the table as .xlsx or .csv"),
    rb"version https://git-lfs": Kind("only a Git LFS pointer", "fetch the file with git lfs pull"),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|meta|style|table)[\s>]": Kind(
        "a web page (HTML)", f"if it holds the table, {_SAVE}; if not, download it again"
    ),
    rb"(\xef\xbb\xbf)?\s*<\?xml\s": Kind("an XML file", _SAVE),
}
_MEMBERS = {
    "xl/workbook.xml": WORKBOOK,
    "xl/workbook.bin": Kind("a binary workbook (.xlsb)", _SAVE),
    "content.xml": Kind("an OpenDocument file (.ods)", _SAVE),
    "index/document.iwa": Kind("a Numbers file", "export it from Numbers to Excel (.xlsx)"),
    "word/document.xml": Kind("a Word file", "copy its table into a workbook"),
    "ppt/presentation.xml": Kind("a presentation", "copy its table into a workbook"),
    "_rels/.rels": WORKBOOK,  # its main part may have any name
}


def true_kind(stream: IO[bytes]) -> Kind | None:
    """Plain text, and anything else that has no mark of its own, gives None."""
    start = stream.read(512)
    if not start:
        return EMPTY
    if start.startswith(b"\xd0\xcf\x11\xe0"):  # what holds both an encrypted workbook and an .xls
        return ENCRYPTED if _holds(stream, "EncryptedPackage") else Kind("in Excel's old format (.xls)", _SAVE)
    if start.startswith(b"PK\3\4"):
        return _zipped(stream)
    return next((kind for pattern, kind in _STARTS.items() if re.match(pattern, start)), None)


def _holds(stream: IO[bytes], name: str) -> bool:
    """A name never lies across two blocks, since they are whole sectors."""
    stream.seek(0)
    return any(name.encode("utf-16-le") in block for block in iter(lambda: stream.read(2**20), b""))


def _zipped(stream: IO[bytes]) -> Kind:
    try:
        with ZipFile(stream) as archive:
            members = archive.infolist()
    except (BadZipFile, NotImplementedError, ValueError):
        return Kind("a workbook or zip archive that is cut short or damaged", "get a whole copy")
    if any(member.flag_bits & 1 for member in members):
        return ENCRYPTED
    names = {member.filename.replace("\\", "/").lower() for member in members}
    return next((kind for name, kind in _MEMBERS.items() if name in names), Kind("a zip archive", "unpack it first"))
