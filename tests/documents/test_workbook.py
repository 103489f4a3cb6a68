"""A workbook as a document gives what a reader sees of it, and marks the rest."""

import io
import random
import zipfile
from datetime import date

import pytest
import xlsxwriter
from PIL import Image

from haltline.documents import document, workbook
from haltline.protocol.faults import Faulted


def saved(draw, **options):
    with xlsxwriter.Workbook(data := io.BytesIO(), {"in_memory": True, **options}) as book:
        draw(book, book.add_worksheet("Invoice"))
    return data.getvalue()


def text_of(data):
    (text,) = workbook.read(data).pages
    return text.removeprefix("# Sheet: Invoice\n\n")


def edited(data, part, old, new):
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(result := io.BytesIO(), "w") as target:
        assert old.encode() in source.read(part)
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, content.replace(old.encode(), new.encode()) if name == part else content)
    return result.getvalue()


def fault_of(data):
    with pytest.raises(Faulted) as raised:
        workbook.read(data)
    return raised.value.fault


def picture():
    Image.new("RGB", (4, 4)).save(data := io.BytesIO(), "PNG")
    return {"image_data": data}


@pytest.mark.parametrize("date_1904", [False, True])
def test_values_read_as_the_sheet_shows_them(date_1904):
    def draw(book, sheet):
        cells = [(501, "00000"), (0.256, "0%"), (-1234.5, "[$€-407] #,##0.00;([$€-407] #,##0.00)")]
        for column, (value, code) in enumerate([*cells, (date(2024, 3, 1), 14)]):
            sheet.write(0, column, value, book.add_format({"num_format": code}))
        sheet.write_formula("A2", "=1+1", value=2)
        sheet.write_formula("B2", "=1/0", value="#DIV/0!")
        sheet.write_rich_string("C2", book.add_format({"font_strikeout": True}), "30", "60 days")
        sheet.write_rich_string("D2", "H", book.add_format({"font_script": 2}), "2", "O")
        sheet.write("B9", "m", book.add_format({"font_name": "Symbol"}))
        sheet.write("C9", "J", book.add_format({"font_name": "Webdings"}))

    assert text_of(saved(draw, date_1904=date_1904)).splitlines() == [
        "| 00501 | 26% | (€ 1,234.50) | 2024-03-01 |",
        "| 2 | #DIV/0! | [struck out: 30]60 days | H_(2)O |",
        "",
        "|  | μ | [not shown: the symbol J of Webdings] |  |",
    ]


@pytest.mark.parametrize("seed", range(10))
def test_exactly_the_visible_cells_are_shown(seed):
    chance = random.Random(seed)
    lines, columns = chance.sample(range(6), 2), chance.sample(range(5), 1)

    def draw(book, sheet):
        for line in range(6):
            sheet.write_row(line, 0, [f"r{line}c{column}" for column in range(5)])
        sheet.set_row(lines[0], options={"hidden": True})
        sheet.set_row(lines[1], 0)
        sheet.set_column(columns[0], columns[0], options={"hidden": True})
        sheet.write_comment(lines[0], 0, "private")
        other = book.add_worksheet("private")
        other.write("A1", "private")
        other.very_hidden() if seed % 2 else other.hide()

    rows = [[f"r{y}c{x}" for x in range(5) if x not in columns] for y in range(6) if y not in lines]
    assert text_of(saved(draw)).split("\n\n") == [
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        "[not shown: 2 hidden rows and 1 hidden column]",
        "[not shown: 1 hidden sheet]",
    ]


def test_a_merged_value_is_given_once_even_if_its_first_row_is_hidden():
    def draw(book, sheet):
        sheet.merge_range("A1:B1", "Order", book.add_format())
        sheet.write_column("A2", ["lid", "box", "pen"])
        sheet.merge_range("B2:B4", "$10", book.add_format())
        sheet.set_row(1, options={"hidden": True})

    assert "\n| Order | ← |\n| box | $10 |\n| pen | ↑ |\n" in text_of(saved(draw))


def test_what_lies_over_and_around_the_cells():
    def draw(book, sheet):
        sheet.write_column("A1", [3, 4])
        sheet.write_comment("A2", "disputed")
        sheet.insert_textbox("C3", "Pay by\nFriday")
        sheet.insert_image("C20", "logo.png", picture() | {"description": "a [red] stamp"})
        sheet.embed_image("B1", "logo.png", picture())
        chart = book.add_chart({"type": "pie"})
        chart.add_series({"values": "=Invoice!$A$1:$A$2", "name": "Sales"})
        book.add_chartsheet("Plot").set_chart(chart)
        sheet.set_header('&L&"Arial,Bold"&14&KFF0000R&&D&R&Sdraft&S m&X2')
        sheet.set_footer("&A")
        sheet.add_sparkline("D1", {"range": "A1:A2"})
        struck = book.add_format({"font_strikeout": True})
        sheet.conditional_format("A1:A2", {"type": "cell", "criteria": ">", "value": 3, "format": struck})

    data = edited(saved(draw), "xl/worksheets/sheet1.xml", "</worksheet>", "<hologram/></worksheet>")
    *parts, chart = text_of(data).split("\n\n")
    assert parts == [
        "Header: R&D [struck out: draft] m^(2)",
        "| 3 | [not shown: a picture or linked data] |\n| 4 (note: disputed) |  |",
        "[not shown: which cells of A1:A2 a rule strikes out]",
        "Footer: Invoice",
        "Pay by\nFriday",
        "[picture: a (red) stamp]",
        "[not shown: small charts inside cells]",
        "[not shown: hologram]",
        "# Sheet: Plot",
    ]
    assert chart.startswith("[chart") and all(word in chart for word in ("Sales", "3", "4"))


@pytest.mark.parametrize(
    ("kind", "state", "mark"),
    [
        ("Checkbox", "<x:Checked>1</x:Checked>", "[ticked]"),
        ("Checkbox", "", "[not ticked]"),
        ("Radio", "", "[not ticked]"),
    ],
)
def test_a_tick_box_stands_in_its_row(kind, state, mark):
    def draw(_, sheet):
        sheet.write_column("A1", ["rent", "water", "power"])
        sheet.insert_button("B2", {"caption": "paid"})

    data = edited(saved(draw), "xl/drawings/vmlDrawing1.vml", 'ObjectType="Button">', f'ObjectType="{kind}">{state}')
    assert text_of(data) == f"| rent |  |\n| water | {mark} paid |\n| power |  |"


def test_one_far_cell_is_cheap_and_a_huge_table_is_refused(monkeypatch):
    assert (
        text_of(saved(lambda _, sheet: (sheet.write("A1", "a"), sheet.write("XFD1048576", "z"))))
        == "| a |  |\n\n|  | z |"
    )
    monkeypatch.setattr(document, "MAX_CHARACTERS", 1000)
    assert fault_of(saved(lambda _, sheet: [sheet.write(n, n, "x") for n in range(30)])).cause == "too_large"


def test_a_workbook_that_cannot_be_shown_says_why():
    assert 'the formula in B2 of the sheet "Invoice"' in fault_of(saved(lambda _, s: s.write("B2", "=1+1"))).message
    assert fault_of(saved(lambda _, sheet: sheet.insert_image("A1", "scan.png", picture()))).cause == "no_text"
    old = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504)
    assert "old format (.xls)" in fault_of(old).message
    assert fault_of(old + "EncryptedPackage".encode("utf-16-le")).cause == "encrypted"
    assert "cut short" in fault_of(saved(lambda *_: None)[:900]).message
    assert "is not a .xlsx file" in fault_of(b"a,b\n").message
