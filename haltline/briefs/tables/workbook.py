"""An .xlsx file: opened within limits, and one of its sheets chosen."""

import errno
import re
import sqlite3
import warnings
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from haltline.briefs.source import Place, Unreadable, as_yaml
from haltline.briefs.tables import sizes
from haltline.briefs.tables.csv_text import Row
from haltline.briefs.tables.scratch import Scratch
from haltline.briefs.tables.sheet import Sheet, elements
from haltline.protocol import limits
from haltline.protocol.errors import is_machine_trouble, nearest

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # what holds both an encrypted workbook and an .xls
_TEXT_TAG = f"{{{SHEET_MAIN_NS}}}si"
_STREAMED = re.compile(r"xl/(worksheets/[^/]+|sharedStrings)\.xml")


class _Worksheet(ReadOnlyWorksheet):
    def _get_size(self) -> None:
        """Nothing uses it, and openpyxl would go through a whole sheet that states none."""


class _Reader(ExcelReader):
    """It keeps the shared texts out of memory."""

    def __init__(self, stream: BinaryIO, scratch: Scratch) -> None:
        super().__init__(stream, read_only=True, data_only=True, keep_links=False)
        self._scratch = scratch

    def read_strings(self: Any) -> None:
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as source:
                texts: Any = map(Text.from_tree, elements(source, _TEXT_TAG))
                self._scratch.keep_texts(text.content.replace("x005F_", "") for text in texts)  # as openpyxl does

    def read_worksheets(self: Any) -> None:
        for sheet, link in self.parser.find_sheets():
            if link.target not in self.valid_files:
                continue
            if "chartsheet" in link.Type:
                self.read_chartsheet(sheet, link)
                continue
            worksheet = _Worksheet(self.wb, sheet.name, link.target, self._scratch)
            worksheet.sheet_state = sheet.state
            self.wb._sheets.append(worksheet)


def read_sheet(root: Path, file: str, name: str | None, named_at: Place) -> Generator[Row, None, None]:
    try:
        with closing(Scratch()) as scratch:
            with (root / file).open("rb") as stream, warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="openpyxl")  # of what it would lose if it saved the file
                reader = _reader(stream, file, scratch)
                with closing(reader.archive):
                    rows = _chosen(_sheets(reader, file), name, file, named_at).rows(scratch)
            yield from rows
    except sqlite3.OperationalError as error:
        raise OSError(errno.ENOSPC, f"no room for a temporary copy of {file} ({error})") from None
    except Exception as error:  # openpyxl has no error of its own for a broken file, and lets any through
        if isinstance(error, Unreadable | MemoryError) or is_machine_trouble(error):
            raise
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        hint = "open it in a spreadsheet program, and save it again as an Excel Workbook (.xlsx)"
        raise Unreadable(Place(file).problem(f"cannot read {file} as a workbook: {reason}", hint)) from None


def _reader(stream: BinaryIO, file: str, scratch: Scratch) -> Any:
    if stream.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE:
        message = f"{file} is encrypted, or is an .xls under another name"
        raise Unreadable(Place(file).problem(message, "save it as .xlsx, without a password"))
    return _Reader(stream, scratch)


def _check_size(archive: ZipFile, file: str) -> None:
    """zipfile never unpacks more than the size that a member states. Only what is streamed may grow with the rows."""
    members = archive.infolist()
    total = sum(member.file_size for member in members)
    if total <= sizes.UNPACKED_BYTES:
        return
    streamed = [member for member in members if _STREAMED.fullmatch(member.filename)]
    sizes.check_bytes(total - sum(member.file_size for member in streamed), file)
    sizes.check_bytes(total, file, limits.UNITS)
    rows = 0
    for member in streamed:
        with archive.open(member) as source:
            while block := source.read(limits.MB):
                rows += block.count(b"row>")  # near enough, and many times quicker than parsing
    sizes.check_bytes(total, file, rows)


def _sheets(reader: Any, file: str) -> list[Sheet]:
    _check_size(reader.archive, file)
    reader.read()
    # From the XML itself, because openpyxl says true where the file says nothing.
    settings = reader.archive.read(reader.parser.workbook_part_name)
    asks = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))
    return [Sheet(worksheet, file, asks_to_be_calculated=asks) for worksheet in reader.wb.worksheets]


def _chosen(sheets: list[Sheet], name: str | None, file: str, named_at: Place) -> Sheet:
    if name is not None:
        for sheet in sheets:
            if sheet.title.strip().casefold() == name.strip().casefold():  # as in Excel, case tells no two apart
                return sheet
        hint = nearest(name, [sheet.title for sheet in sheets]) or f"its sheets are: {_listed(sheets)}"
        raise Unreadable(named_at.problem(f'{file} has no sheet "{name}"', hint))
    filled = [sheet for sheet in sheets if not sheet.is_empty()]
    if not filled:
        raise Unreadable(Place(file).problem(f"{file} is empty", "it needs a header row"))
    visible = [sheet for sheet in filled if sheet.is_visible]
    if len(visible) == 1:
        return visible[0]
    first = (visible or filled)[0]
    hint = f"name one, as in for_each: {{table: {as_yaml(file)}, sheet: {as_yaml(first.title)}}}"
    raise Unreadable(named_at.problem(f"which sheet of {file} holds the items? It has {_listed(filled)}", hint))


def _listed(sheets: list[Sheet]) -> str:
    return ", ".join(f'"{sheet.title}"' if sheet.is_visible else f'"{sheet.title}" (hidden)' for sheet in sheets)
