"""Workbooks, and text in other encodings. LibreOffice saved tables/cells.xlsx, and tables/cells.csv from that."""

import csv
import io
import json
import random
import zipfile
from datetime import date, datetime, time
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904, WINDOWS_EPOCH
from project import rows
from text_lines import lines_of

from haltline.briefs.source import Unreadable
from haltline.briefs.tables import sizes
from haltline.briefs.tables.formats import shown
from haltline.briefs.tables.table import read_cells, read_table

SAVED = Path(__file__).parent / "tables"
ONE = [["id", "text"], [1, "one"]]


def items(project, for_each, *args, **keys):
    project.plan(rows(for_each, **keys))
    return [json.loads(line)["item"] for line in project.cli("export", *args).splitlines()]


def refusal(project, for_each):
    project.plan(rows(for_each))
    (problem,) = project.json("check", code=2)["error"]["problems"]
    return f"{problem['file']}:{problem['line']} {problem['message']}; {problem['hint']}"


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        for row in table:
            sheet.append(row)
    return book


def rewritten(project, old, new, part="xl/worksheets/sheet1.xml"):
    with zipfile.ZipFile(project.root / "t.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts[part]
    parts[part] = parts[part].replace(old, new)
    with zipfile.ZipFile(project.root / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)


def test_a_sheet_gives_what_libreoffice_saves_of_it_as_csv(project):
    """It starts at B2 under a merged title, and has a hidden row, a hidden sheet and an empty one."""
    for name in ("cells.xlsx", "cells.csv"):
        project.write(name, (SAVED / name).read_bytes())
    whole = {"table": "cells.xlsx", "hidden": True}
    found = items(project, whole, key="id")
    assert found == items(project, "cells.csv", key="id") == items(project, whole)
    assert len(found) == 35 and [item["value"] for item in found[:5]] == ["1", "00120", "007", "0.3", "26%"]


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (1.0, "General", "1"),
        (0.1 + 0.2, "General", "0.3"),
        (-0.0, "General", "0"),
        (1e-7, "General", "0.0000001"),
        (1e300, "General", "1E+300"),
        (12345678901234567, "General", "12345678901234567"),
        (4006381333931, "0.00E+00", "4006381333931"),
        (0.75, "# ?/?", "0.75"),
        (-2.5, "General", "-2.5"),
        (-2.5, "0.00;[Red]0.00", "-2.50"),
        (-2.5, "0.00;[Red]-0.00", "-2.50"),
        (-7, "0;@", "-7"),
        (1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$1,234.50"),
        (0.07, "0%", "7%"),
        (45352, "dd/mm/yy", "2024-03-01"),
        (45352, "[$-409]mmm\\-yy;@", "2024-03-01"),
        (45352.6, "m/d/yyyy", "2024-03-01"),
        (45352, "m/d/yy h:mm", "2024-03-01T00:00:00"),
        (45352.395833333336, "YYYY-MM-DD HH:MM", "2024-03-01T09:30:00"),
        (0.75, "h:mm AM/PM", "18:00:00"),
        (-0.75, '# ?/?" in"', "-0.75 in"),
        (0.015, "0.0E+00%", "1.5%"),
        (-0.0625, "h:mm", "-01:30:00"),
        (1, "dddd", "Sunday"),
        (45352, "ddd", "Friday"),
        (45352, "mmmm", "March"),
        (59, "yyyy-mm-dd", "1900-02-28"),
        (5, ";;;", ""),
        (1e12, "yyyy-mm-dd", "1000000000000"),
    ],
)
def test_a_number_as_its_format_shows_it(value, number_format, text):
    assert shown(value, number_format, WINDOWS_EPOCH) == text


def test_any_format_gives_text():
    chance = random.Random(1)
    pieces = [*'0#?.,%;-/@"\\_*[]dh ', "[<5]", "General", "E+", "[h]", "[$€]"]
    for _ in range(5000):
        number_format = "".join(chance.choices(pieces, k=chance.randrange(9)))
        value = chance.choice([0, -3, 0.5, 45352.25, 1e300, -1e-300])
        assert isinstance(shown(value, number_format, WINDOWS_EPOCH), str), number_format


def test_a_sheet_and_its_csv_follow_the_same_rules():
    def outcome(found):
        try:
            return list(found)
        except Unreadable as error:
            return error.problem.line

    chance = random.Random(2)
    for _ in range(500):
        table = [chance.choices(["", "", "id", "ID", "text", "a", "1"], k=3) for _ in range(chance.randrange(1, 6))]
        fields = chance.choice([[], ["id"], ["id", "text"]])
        text = io.StringIO()
        csv.writer(text).writerows(table)
        filled = ((line, cells) for line, cells in enumerate(table, 2) if any(cells))
        lines = lines_of("sep=,\n" + text.getvalue())
        assert outcome(read_cells(filled, "t", fields)) == outcome(read_table(lines, "t", fields))


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, CALENDAR_MAC_1904])
def test_dates_are_iso_text(project, epoch):
    book = workbook(S=[["day", "at", "time"], [date(2024, 3, 1), datetime(2024, 3, 1, 9, 30, 5), time(9, 30)]])
    book.epoch = epoch
    book.save(project.root / "t.xlsx")
    assert items(project, "t.xlsx") == [{"day": "2024-03-01", "at": "2024-03-01T09:30:05", "time": "09:30:00"}]


def test_a_cell_merged_downwards_belongs_to_each_row(project):
    book = workbook(S=[["team", "name"], ["red", "a"], [None, "b"], [], [None, "c"]])
    book["S"].merge_cells("A2:A4")
    book.save(project.root / "t.xlsx")
    assert [item["team"] for item in items(project, "t.xlsx")] == ["red", "red", ""]


def test_excels_line_breaks_and_a_wrong_stated_size(project):
    workbook(S=[*ONE, [2, "a_x000D_\nb"]]).save(project.root / "t.xlsx")
    rewritten(project, b'ref="A1:B3"', b'ref="A1"')
    assert [item["text"] for item in items(project, "t.xlsx")] == ["one", "a\nb"]


def test_cells_of_each_kind_that_do_not_say_where_they_are(project):
    workbook(data=[]).save(project.root / "t.xlsx")
    cells = {
        "runs": '<c t="inlineStr"><is><r><t>005</t></r><r><t>01</t></r><rPh sb="0" eb="1"><t>x</t></rPh></is></c>',
        "flag": '<c t="b"><v>0</v></c>',
        "empty": '<c t="str"><f>""</f><v/></c>',
        "day": '<c t="d"><v>2026-01-02T00:00:00</v></c>',
        "error": '<c t="e"><f>1/0</f><v>#DIV/0!</v></c>',
        "power": "<c><v>1E3</v></c>",
    }
    header = "".join(f'<c t="str"><v>{name}</v></c>' for name in cells)
    table = f'<sheetData><row r="2.0">{header}</row><row>{"".join(cells.values())}</row></sheetData>'
    rewritten(project, b"<sheetData></sheetData>", table.encode())
    expected = ["00501", "FALSE", "", "2026-01-02", "#DIV/0!", "1000"]
    assert items(project, "t.xlsx") == [dict(zip(cells, expected, strict=True))]


def test_a_formula_that_nothing_has_calculated_is_refused(project):
    workbook(S=[["id", "sum"], [1, "=A2+1"]]).save(project.root / "t.xlsx")
    assert 't.xlsx:2 the formula in B2 of the sheet "S" was saved without its result' in refusal(project, "t.xlsx")
    for result in (0, 2):
        with xlsxwriter.Workbook(project.root / f"{result}.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write("A1", "sum")
            sheet.write_formula("A2", "=1+1", value=result)
    assert "formula in A2" in refusal(project, "0.xlsx")
    assert items(project, "2.xlsx") == [{"sum": "2"}]


def test_one_of_several_sheets_is_named(project):
    book = workbook(**{"Open, new": ONE, "Closed": [["id"], [2]], "2024": [["id"], [3]]})
    book["2024"].sheet_state = "hidden"
    book.save(project.root / "t.xlsx")
    said = refusal(project, "t.xlsx")
    assert '"Open, new", "Closed", "2024" (hidden)' in said and '{table: t.xlsx, sheet: "Open, new"}' in said
    assert 'did you mean "Closed"' in refusal(project, {"table": "t.xlsx", "sheet": "Closd"})
    assert items(project, {"table": "t.xlsx", "sheet": "closed"}) == [{"id": "2"}]
    assert items(project, {"table": "t.xlsx", "sheet": 2024}) == [{"id": "3"}]


def test_inputs_name_the_table_its_sheet_and_its_encoding(project):
    workbook(A=ONE, B=[["id"], [2]]).save(project.root / "t.xlsx")
    project.write("t.csv", "id\né\n".encode("cp1252"))
    for key, file, value, found in (("sheet", "t.xlsx", "B", "2"), ("encoding", "t.csv", "cp1252", "é")):
        brief = rows({"table": "{{ inputs.file }}", key: "{{ inputs.value }}"})
        project.plan(brief, inputs={"file": file, "value": value})
        assert json.loads(project.cli("export"))["item"] == {"id": found}
    assert "with its input" in project.cli("check", "--set", "file=../t.csv", code=2)


def test_a_note_beside_the_table_is_named(project):
    workbook(S=[*ONE, [2, "two", None, "check this"]]).save(project.root / "t.xlsx")
    assert 't.xlsx:3 "check this" lies to the right of the header' in refusal(project, "t.xlsx")


def test_an_enormous_sheet_is_refused_and_an_empty_far_cell_is_not(project):
    book = workbook(S=ONE)
    book["S"]["XFD1048576"].number_format = "0.00"
    book.save(project.root / "t.xlsx")
    assert len(items(project, "t.xlsx")) == 1
    book["S"]["XFD1048576"] = "x"
    book.save(project.root / "t.xlsx")
    assert "spans A1:XFD1048576, more than the limit of 20,000,000 cells" in refusal(project, "t.xlsx")


def test_what_unpacks_past_the_limit_is_refused(project, monkeypatch):
    monkeypatch.setattr(sizes, "UNPACKED_BYTES", 2**20)
    workbook(S=ONE).save(project.root / "t.xlsx")
    rewritten(project, b"<sheetData>", b"<sheetData>" + b" " * 2**20)
    with xlsxwriter.Workbook(project.root / "shared.xlsx") as book:  # which stores the text once
        book.add_worksheet().write_column("A1", ["text", *["x" * 30_000] * 40])
    for file in ("t.xlsx", "shared.xlsx"):
        assert f"{file} unpacks to more than the limit of 1 MB" in refusal(project, file)


def test_a_broken_workbook_is_refused(project):
    workbook(S=ONE).save(project.root / "t.xlsx")
    whole = (project.root / "t.xlsx").read_bytes()
    rewritten(project, b"</sheetData>", b"")
    assert "cannot read t.xlsx as a workbook" in refusal(project, "t.xlsx")
    project.write("t.xlsx", whole)
    rewritten(project, b"<worksheet", b'<!DOCTYPE a [<!ENTITY b "c">]><worksheet')
    assert "it has a DOCTYPE" in refusal(project, "t.xlsx")
    workbook(S=[]).save(project.root / "t.xlsx")
    assert "t.xlsx is empty" in refusal(project, "t.xlsx")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("file", "text"), [("t.csv", "a\r\ncafé\r\n"), ("t.jsonl", '{"a": "café"}'), ("t.yml", "- a: café")]
)
def test_an_encoding_is_named_and_never_guessed(project, file, text, encoding):
    project.write(file, text.encode(encoding))
    assert f"for_each: {{table: {file}, encoding: {encoding}}}" in refusal(project, file)
    assert items(project, {"table": file, "encoding": encoding}) == [{"a": "café"}]


@pytest.mark.parametrize(
    ("for_each", "words"),
    [
        ({"table": "t.csv", "encoding": "cp1525"}, 'unknown encoding "cp1525"'),
        ({"table": "t.csv", "encoding": "zlib"}, 'unknown encoding "zlib"'),
        ({"table": "t.csv", "encoding": "ascii"}, "t.csv is not ascii text"),
        ({"table": "t.csv", "encoding": "cp1252"}, "marked as UTF-8"),
        ({"table": "t.csv", "sheet": "A"}, "t.csv has no sheets"),
        ({"table": "t.csv", "hidden": False}, '"hidden" is for a workbook'),
        ({"table": "t.parquet", "sheet": "A"}, "t.parquet has no sheets"),
        ({"table": "t.xlsx", "encoding": "cp1252"}, '"encoding" is for a text file'),
        ("t.ods", "save it as .xlsx or .csv"),
    ],
)
def test_a_key_that_does_not_fit_the_file(project, for_each, words):
    project.write("t.csv", "a\ncafé\n".encode("utf-8-sig"))
    assert words in refusal(project, for_each)


def test_only_parquet_needs_an_extra(project, monkeypatch):
    monkeypatch.setattr("haltline.protocol.errors.find_spec", lambda name: name not in ("openpyxl", "pyarrow"))
    assert 'pip install ".[tables]"' in refusal(project, "t.parquet")
    workbook(S=ONE).save(project.root / "t.xlsx")
    assert len(items(project, "t.xlsx")) == 1


def zipped(*names):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return data.getvalue()


COMPOUND = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(1016)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("t.xlsx", b"", "it is empty"),
        ("t.xlsx", b"id,text\n", "is not a workbook, whatever its name says; if it is text, give it a name that ends"),
        ("t.xls", b"id\ttext\n", "ends in .csv"),
        ("t.xlsx", zipped("xl/workbook.xml")[:60], "cut short or damaged; get a whole copy"),
        ("t.xlsx", COMPOUND + "EncryptedPackage".encode("utf-16-le"), "it is encrypted; save a copy that has no"),
        ("t.xlsx", COMPOUND, "old format (.xls); open it in a spreadsheet program, and save it as .xlsx"),
        ("t.csv", COMPOUND, "old format"),
        ("t.xls", b"\xef\xbb\xbf\r\n<HTML><table>", "a web page (HTML)"),
        ("t.csv", b"<!DOCTYPE html>\n<title>Sign in</title>", "download it again"),
        ("t.xls", b'<?xml version="1.0"?><Workbook>', "an XML file"),
        ("t.xlsb", zipped("_rels/.rels", "xl/workbook.bin"), "(.xlsb)"),
        ("t.xlsx", zipped("mimetype", "content.xml"), "(.ods)"),
        ("t.numbers", zipped("Index/Document.iwa"), "export it from Numbers"),
        ("t.xlsx", zipped("_rels/.rels", "ppt/presentation.xml"), "a presentation"),
        ("t.csv", zipped("xl/workbook.xml"), "an Excel workbook; give it a name that ends in .xlsx"),
        ("t.parquet", zipped("xl/workbook.xml"), "an Excel workbook"),
        ("t.json", zipped("t.json"), "a zip archive; unpack it"),
        ("t.csv", b"PAR1\x15\x04", "a Parquet file; give it a name that ends in .parquet"),
        ("t.arrow", b"ARROW1\0\0", "write it as .parquet"),
        ("t.jsonl.gz", b"\x1f\x8b\x08", "compressed"),
        ("t.parquet", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[:20],
)
def test_a_table_is_named_for_what_it_really_is(project, file, content, words):
    project.write(file, content)
    said = refusal(project, file)
    assert words in said and "UTF" not in said


@pytest.mark.parametrize("name", ["PAR1", "PARENT", "PK", "<tables>", "ARROW1"])
def test_a_header_that_begins_like_another_kind_of_file(project, name):
    project.write("t.csv", f"{name},b\n1,2\n")
    assert items(project, "t.csv") == [{name: "1", "b": "2"}]


@pytest.mark.parametrize("how", ['hidden="1"', 'hidden="true" outlineLevel="1"', 'ht="0" customHeight="1"'])
def test_hidden_rows_wait_for_a_choice(project, how):
    workbook(S=[*ONE, [2, "two"], [3, "three"]]).save(project.root / "t.xlsx")
    rewritten(project, b'<row r="3"', f'<row r="3" {how}'.encode())
    said = refusal(project, {"table": "t.xlsx", "sheet": "S"})
    assert "has 1 hidden row (3)" in said and "for_each: {table: t.xlsx, sheet: S, hidden: false}" in said
    for hidden, ids in ((False, "13"), (True, "123")):
        assert [item["id"] for item in items(project, {"table": "t.xlsx", "hidden": hidden})] == list(ids)


def test_hidden_columns_wait_too_but_not_if_they_are_blank(project):
    book = workbook(S=[["id", "salary", "text"], [1, 900, "one"]])
    book["S"].row_dimensions[9].hidden = book["S"].column_dimensions["F"].hidden = True
    book.save(project.root / "t.xlsx")
    assert len(items(project, "t.xlsx")) == 1
    book["S"].column_dimensions["B"].hidden = True
    book.save(project.root / "t.xlsx")
    assert "has 1 hidden column (B)" in refusal(project, "t.xlsx")
    assert items(project, {"table": "t.xlsx", "hidden": False}) == [{"id": "1", "text": "one"}]
    assert items(project, {"table": "t.xlsx", "hidden": True}) == [{"id": "1", "salary": "900", "text": "one"}]


def test_a_hidden_row_still_lends_its_merged_cell_and_needs_no_results(project):
    book = workbook(S=[["team", "name"], ["red", "=1+1"], [None, "b"]])
    book["S"].merge_cells("A2:A3")
    book["S"].row_dimensions[2].hidden = True
    book.save(project.root / "t.xlsx")
    assert items(project, {"table": "t.xlsx", "hidden": False}) == [{"team": "red", "name": "b"}]


def test_what_a_font_or_a_format_does_to_a_value_is_kept(project):
    days = CellRichText(TextBlock(InlineFont(strike=True), "30"), "60 days")
    price = CellRichText("$250", TextBlock(InlineFont(vertAlign="superscript"), "1"))
    book = workbook(S=[list("abcdef"), [days, price, 5, "ü", "7", "secret"]])
    sheet = book["S"]
    sheet["C2"].font, sheet["D2"].font = Font(strike=True), Font(name="Wingdings")
    sheet["E2"].number_format, sheet["F2"].number_format = '"PO-"@', ";;;"
    book.save(project.root / "t.xlsx")
    (item,) = items(project, "t.xlsx")
    assert list(item.values()) == ["[struck out: 30]60 days", "$250^(1)", "[struck out: 5]", "✓", "PO-7", ""]


@pytest.mark.parametrize(("state", "mark"), [(b"<x:Checked>1</x:Checked>", "[ticked]"), (b"", "[not ticked]")])
def test_a_tick_box_belongs_to_the_cell_under_it(project, state, mark):
    with xlsxwriter.Workbook(project.root / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["id", "paid"])
        sheet.write_column("A2", [1, 2])
        sheet.insert_button("A2", {"caption": "yes", "x_offset": 61, "y_offset": 17})  # a little outside B3
    rewritten(project, b'"Button">', b'"Checkbox">' + state, "xl/drawings/vmlDrawing1.vml")
    assert [item["paid"] for item in items(project, "t.xlsx")] == ["", f"{mark} yes"]


def test_a_workbook_in_the_strict_form_of_the_standard(project):
    workbook(S=ONE).save(project.root / "t.xlsx")
    for part in ("xl/workbook.xml", "xl/worksheets/sheet1.xml"):
        rewritten(project, b"schemas.openxmlformats.org/spreadsheetml/2006", b"purl.oclc.org/ooxml/spreadsheetml", part)
    assert items(project, "t.xlsx") == [{"id": "1", "text": "one"}]
