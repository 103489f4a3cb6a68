"""A sheet for review is written as a workbook or as CSV, and what became of it is shown in the terminal."""

from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from rich.console import Console

from haltline.protocol.errors import Refused, need_extra
from haltline.protocol.results import SheetRead, SheetWritten, Table
from haltline.protocol.sheets import DECISION, NOTE, RESULT, SECOND, VERSION, Sheet, ShownResult, as_cell, is_under
from haltline.protocol.texts import text_of
from haltline.protocol.wording import many
from haltline.views import export, tables
from haltline.views.output import saving
from haltline.views.text import command, cut, say, table

_MEASURED_ROWS = 200  # for the widths of the columns
_WIDEST, _MOST_LINES, _LINE_HEIGHT = 60, 8, 15
_LONGEST_LIST = 255  # characters of a list of choices that is not on a tab
_PROBLEMS_SHOWN = 100
_ITEM_CHARS = 4000

_HELP = [
    "Fill in the yellow cells on the first tab. Changes to the other cells are not read.",
    "If a value is wrong, type the right one over it. That row needs no decision.",
    "If all of a row's values are right, choose accept as its decision.",
    "A list or a group of values is written as JSON. Keep its brackets, commas and quotation marks.",
    "You may sort and filter, delete rows, and add or move columns. Keep the columns unit and version.",
]
_HELP_WITH_TICKETS = ["To go on without a row, choose skip. A row that you leave untouched stays open."]
_HELP_WITH_DISPUTES = ["Where a second model gave another answer, choose second to take that one."]
_HELP_WITH_AUDITS = [
    "These rows were drawn at random, to measure how many are right. Judge each one, the right ones too.",
    "If you cannot do them all, work from the top and leave the rest untouched.",
]


def is_workbook(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix not in (".xlsx", ".csv"):
        raise Refused(f"{file} was not written, because a sheet's name must end in .xlsx or .csv")
    if suffix == ".xlsx":
        need_extra("tables", "xlsxwriter", "a sheet as a workbook")
    return suffix == ".xlsx"


def write(sheet: Sheet, file: Path) -> None:
    sheet.rows = ({column: as_cell(value) for column, value in row.items()} for row in sheet.rows)
    if not is_workbook(file):
        export.write(Table(sheet.columns, sheet.rows), "csv", file)
        return
    with saving(file, is_text=False) as stream:
        _write_workbook(sheet, stream)


def written(out: Console, found: SheetWritten) -> None:
    say(out, f"Wrote {found.output}, with {many(found.rows, 'row')}.")
    _notes_and_next(out, found.notes, found.next)


def read(out: Console, found: SheetRead) -> None:
    for problem in found.problems[:_PROBLEMS_SHOWN]:
        say(out, (f"{problem.place}: ", "bold red"), problem.message)
    if rest := found.problems[_PROBLEMS_SHOWN:]:
        say(out, f"and {len(rest):,} more, which --json lists")
    counts = {
        "corrected": len(found.corrected),
        "accepted": len(found.accepted),
        "skipped": len(found.skipped),
        "carried out before": found.already,
        "untouched": found.untouched,
        "not carried out": len(found.problems),
    }
    said = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "no rows"
    say(out, (f"{found.file}: ", "bold"), said)
    _notes_and_next(out, found.notes, found.next)


def result(out: Console, shown: ShownResult, *, with_fields: bool = True) -> None:
    if shown.item:
        say(out, ("Item", "bold"))
        table(out, ["", ""], (((name, "dim"), cut(text_of(value), _ITEM_CHARS)) for name, value in shown.item.items()))
    if with_fields:
        say(out, ("Result", "bold"))
        fields(out, shown)
    for place in shown.quotes:
        say(out, (place, "dim"), indent=2)


def fields(out: Console, shown: ShownResult) -> None:
    values = ((each.name, cut(text_of(as_cell(each.value)), _ITEM_CHARS)) for each in shown.fields)
    table(out, ["", "", ""], (((str(n), "cyan"), (name, "dim"), value) for n, (name, value) in enumerate(values, 1)))


def _notes_and_next(out: Console, notes: list[str], commands: list[str]) -> None:
    for note in notes:
        say(out, (note, "yellow"))
    if commands:
        say(out, ("Next:", "dim"))
    for line in commands:
        command(out, line)


def _write_workbook(sheet: Sheet, stream: IO[bytes]) -> None:
    if sheet.count >= tables.EXCEL_ROWS or len(sheet.columns) > tables.EXCEL_COLUMNS:
        raise Refused("there are more rows or columns than a workbook holds. End the file's name in .csv")
    with tables.workbook(stream) as book:
        tab = book.add_worksheet("review")
        _fill(book, tab, sheet)
        _add_help(book, sheet)
        _offer_choices(book, tab, sheet)


def _fill(book: Any, tab: Any, sheet: Sheet) -> None:
    # With the format @, a cell stays text even when a person edits it.
    plain = {"valign": "top", "text_wrap": True, "num_format": "@"}
    to_fill = plain | {"bg_color": "#FFF9DB", "border": 1, "border_color": "#D9D9D9"}
    looks = {"plain": plain, "to fill": to_fill, "dim": plain | {"font_color": "#808080", "text_wrap": False}}
    for_text = {name: book.add_format(look) for name, look in looks.items()}
    for_numbers = {name: book.add_format(look | {"num_format": "General"}) for name, look in looks.items()}
    head = book.add_format({"bold": True, "bg_color": "#E7E6E6", "bottom": 1, "num_format": "@"})

    first = list(islice(sheet.rows, _MEASURED_ROWS))
    widths = [_width(column, first, sheet) for column in sheet.columns]
    for place, column in enumerate(sheet.columns):
        tab.set_column(place, place, widths[place])
        tab.write_string(0, place, column, head)
    tab.freeze_panes(1, 1)
    tab.autofilter(0, 0, sheet.count, len(sheet.columns) - 1)
    tab.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    for number, row in enumerate(chain(first, sheet.rows), 1):
        lines = (_lines(row.get(column), width) for column, width in zip(sheet.columns[:-1], widths, strict=False))
        tab.set_row(number, _LINE_HEIGHT * min(max(lines), _MOST_LINES))
        for place, column in enumerate(sheet.columns):
            if column not in row:
                continue
            value, look = row[column], _look(column)
            if tables.is_held_exactly(value):
                tab.write_number(number, place, value, for_numbers[look])
            elif value in (None, ""):
                tab.write_blank(number, place, None, (for_numbers if column in sheet.numeric else for_text)[look])
            else:  # A truth value is text too, which every program shows alike in every language.
                tab.write_string(number, place, text_of(value), for_text[look])


def _look(column: str) -> str:
    if column in (DECISION, NOTE) or is_under(column, RESULT):
        return "to fill"
    return "dim" if column == VERSION else "plain"


def _width(column: str, rows: list[dict[str, Any]], sheet: Sheet) -> int:
    values = [row[column] for row in rows if row.get(column) is not None] + sheet.choices.get(column, [])
    longest = max((len(line) for value in values for line in text_of(value).split("\n")), default=20)
    return min(max(len(column) + 4, longest + 2, 12), _WIDEST)  # The filter's button takes room in the head.


def _lines(value: Any, width: int) -> int:
    return sum(1 + len(line) // width for line in value.split("\n")) if isinstance(value, str) else 1


def _add_help(book: Any, sheet: Sheet) -> None:
    tab = book.add_worksheet("how to")
    tab.set_column(0, 0, 110)
    lines = [*_HELP_WITH_AUDITS, *_HELP] if sheet.is_audit else [*_HELP[:3], *_HELP_WITH_TICKETS, *_HELP[3:]]
    if any(is_under(column, SECOND) for column in sheet.columns):
        lines[4:4] = _HELP_WITH_DISPUTES
    for number, line in enumerate(lines):
        tab.write_string(number, 0, line)


def _offer_choices(book: Any, tab: Any, sheet: Sheet) -> None:
    """A list that is long, or has a value that would be taken apart or for a number, stands on a hidden tab."""
    lists, used = None, 0
    for column, values in sheet.choices.items():
        words = [text_of(as_cell(each)) for each in values]
        source: Any = words
        if len(",".join(words)) > _LONGEST_LIST or any(
            not word[:1].isalpha() or {*word} & {*',;"\n'} for word in words
        ):
            lists = lists or book.add_worksheet("lists")
            lists.hide()
            for number, (value, word) in enumerate(zip(values, words, strict=True), used):
                if tables.is_held_exactly(value):
                    lists.write_number(number, 0, value)
                else:
                    lists.write_string(number, 0, word)
            source, used = f"=lists!$A${used + 1}:$A${used + len(words)}", used + len(words)
        place = sheet.columns.index(column)
        tab.data_validation(1, place, sheet.count, place, {"validate": "list", "source": source})
