"""An .xlsx file: opened within limits, and one of its sheets chosen."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

from openpyxl.reader.excel import ExcelReader

from haltline.briefs.source import Place, Unreadable, as_yaml
from haltline.briefs.tables import sizes
from haltline.briefs.tables.sheet import Sheet
from haltline.briefs.tables.table import Row
from haltline.protocol.errors import nearest

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # what holds both an encrypted workbook and an .xls


def read_sheet(root: Path, file: str, name: str | None, named_at: Place) -> Iterator[Row]:
    try:
        with (root / file).open("rb") as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of what it would lose if it saved the file
            reader = _reader(stream, file)
            with closing(reader.archive):
                return _chosen(_sheets(reader, file), name, file, named_at).rows()
    except Unreadable:
        raise
    except Exception as error:  # openpyxl has no error of its own for a broken file, and lets any through
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        hint = "open it in a spreadsheet program, and save it again as an Excel Workbook (.xlsx)"
        raise Unreadable(Place(file).problem(f"cannot read {file} as a workbook: {reason}", hint)) from None


def _reader(stream: BinaryIO, file: str) -> Any:
    if stream.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE:
        message = f"{file} is encrypted, or is an .xls under another name"
        raise Unreadable(Place(file).problem(message, "save it as .xlsx, without a password"))
    return ExcelReader(stream, read_only=True, data_only=True, keep_links=False)


def _sheets(reader: Any, file: str) -> list[Sheet]:
    # zipfile never unpacks more than the size that a member states.
    sizes.check_bytes(sum(member.file_size for member in reader.archive.infolist()), file)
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
