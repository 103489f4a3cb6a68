"""An .xlsx file is opened within limits, and one of its sheets is chosen.

openpyxl reads only the small parts. Its `load_workbook` would hold every shared text in memory.
"""

import re
import warnings
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.styles.stylesheet import Stylesheet
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring

from haltline.briefs.source import Place, Unreadable, as_yaml
from haltline.briefs.tables import sizes
from haltline.briefs.tables.csv_text import NumberedCells
from haltline.briefs.tables.grid import Grid
from haltline.briefs.tables.sheet import Book, Sheet, elements
from haltline.protocol import limits
from haltline.protocol.errors import StorageError, is_machine_trouble, nearest

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # what holds both an encrypted workbook and an .xls
_TEXT_TAG = f"{{{SHEET_MAIN_NS}}}si"
_STREAMED = re.compile(r"xl/(worksheets/[^/]+|sharedStrings)\.xml")
# Built in for East Asian locales, and unknown to openpyxl (ECMA-376, 18.8.30).
_BUILT_IN = dict.fromkeys([*range(27, 32), *range(34, 37), *range(50, 59)], "yyyy-mm-dd")
_BUILT_IN |= {32: "h:mm", 33: "h:mm:ss", **BUILTIN_FORMATS}
_BUILT_IN[44] = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'  # openpyxl's lacks the semicolons


def read_sheet(root: Path, file: str, name: str | None, named_at: Place) -> Generator[NumberedCells, None, None]:
    try:
        with (root / file).open("rb") as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of what it would lose if it saved the file
            if stream.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE:
                message = f"{file} is encrypted, or is an .xls under another name"
                raise Unreadable(Place(file).problem(message, "save it as .xlsx, without a password"))
            reader = ExcelReader(stream, keep_links=False)
            with closing(reader.archive):
                rows = _chosen(_sheets(reader, file), name, file, named_at).rows()
        yield from rows
    except Exception as error:  # openpyxl has no error of its own for a broken file, and lets any through
        if isinstance(error, Unreadable | StorageError | MemoryError) or is_machine_trouble(error):
            raise
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        hint = "open it in a spreadsheet program, and save it again as an Excel Workbook (.xlsx)"
        raise Unreadable(Place(file).problem(f"cannot read {file} as a workbook: {reason}", hint)) from None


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
    reader.read_manifest()
    reader.read_workbook()
    # From the XML itself, because openpyxl says true where the file says nothing.
    settings = reader.archive.read(reader.parser.workbook_part_name)
    asks = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))
    book = Book(file, reader.archive, _with_shared_texts(reader), _number_formats(reader), reader.wb.epoch, asks)
    return [
        Sheet(book, sheet.name, link.target, is_visible=sheet.state == "visible")
        for sheet, link in reader.parser.find_sheets()
        if link.target in reader.valid_files and "chartsheet" not in link.Type
    ]


def _with_shared_texts(reader: Any) -> Grid:
    grid = Grid()
    if part := reader.package.find(SHARED_STRINGS):
        with reader.archive.open(part.PartName[1:]) as source:
            texts: Any = map(Text.from_tree, elements(source, _TEXT_TAG))
            grid.keep_texts(text.content.replace("x005F_", "") for text in texts)  # as openpyxl does
    return grid


def _number_formats(reader: Any) -> dict[int, str]:
    """A cell names its style by a number, and the style names its format by another."""
    if ARC_STYLE not in reader.valid_files:
        return {}
    styles: Any = Stylesheet.from_tree(fromstring(reader.archive.read(ARC_STYLE)))
    known = _BUILT_IN | dict(enumerate(styles.number_formats, BUILTIN_FORMATS_MAX_SIZE))
    return {number: known.get(style.numFmtId, "General") for number, style in enumerate(styles.cell_styles)}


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
