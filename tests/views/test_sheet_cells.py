"""What a cell of a sheet means, once a person and a spreadsheet have had it."""

import random
from datetime import date, timedelta

import pytest

from haltline.briefs.tables.sheet import Cell
from haltline.commands.sheets.cells import CellReader, Found, Unclear
from haltline.commands.sheets.fields import Layout
from haltline.commands.sheets.saved import Saved
from haltline.protocol.sheets import as_cell

TEXT, NUMBER, WHOLE, TRUTH = ({"type": kind} for kind in ("string", "number", "integer", "boolean"))
DATE, LIST = {"type": "string", "format": "date"}, {"type": "array"}
LABEL = {"enum": ["Billing", "007"]}
SAME = (Found.UNTOUCHED, Found.RESPELLED)


def read(schema, written, text, kind="any", others=(), delimiter=";", is_in_a_code_page=False):
    (field,) = Layout({"type": "object", "properties": {"f": schema}, "required": ["f"]}).fields(None)
    reader = CellReader(Saved([], delimiter if kind == "any" else None, is_in_a_code_page))
    for was, now in [*others, (written, text)]:
        reader.learn(Cell(now, kind), was)
    return reader.read(Cell(text, kind), written, field)


@pytest.mark.parametrize(
    ("schema", "written", "text"),
    [
        (TEXT, "00120", "120"),
        (TEXT, "+4930123456", "4930123456"),
        (TEXT, "1.10", "1,1"),
        (TEXT, "50%", "50.00%"),
        (TEXT, "12345678901234567890", "1.23457E+19"),
        (TEXT, "12345678901234567890", "12345678901234500000"),
        (TEXT, "=1+1", "'=1+1"),
        (TEXT, "=1+1", "=1+1"),
        (TEXT, "'s-Gravenhage", "s-Gravenhage"),
        (TEXT, " a\r\nb ", "a\nb"),
        (TEXT, "bell\a", "bell\\x07"),
        (TEXT, "true", "WAHR"),
        (TEXT, "10:30", "10:30:00 AM"),
        (TEXT, "7 May 2024", "07-May-24"),
        (TEXT, "2024-05-07 10:30:15", "5/7/2024 10:30"),
        (TEXT, "2024-05-07", "07.05.2024"),
        (TEXT, "Łódź", "??d?"),
        (TEXT, "=Müller", "'=MÃ¼ller"),
        (TEXT, "Ángel à", "Ã\x81ngel Ã"),
        (DATE, "2024-05-07", "5/7/2024"),
        (DATE, "2024-05-07", "07/05/24"),
        (DATE, "1950-05-07", "07.05.50"),
        (DATE, "2024-05-07", "45419"),
        (DATE, "2024-05-07", "2024-05-07 00:00:00"),
        (NUMBER, 4904.94, "4.904,94 €"),
        (NUMBER, 1200, "1,200"),
        (NUMBER, 3.0, "3"),
        (NUMBER, -5, "(5.00)"),
        (NUMBER, 0.1 + 0.2, "0,3"),
        (NUMBER, 0.123456789012, "0.123456789"),
        (WHOLE, 123456789012345678, "1,23457E+17"),
        (TRUTH, True, "WAHR"),
        (LABEL, "007", "7"),
        (LABEL, "Billing", "billing"),
        (LIST, [1, {"a": 2}], '[1,{"a":2.0}]'),
    ],
)
def test_another_spelling_is_no_correction(schema, written, text):
    assert read(schema, written, text) in SAME


@pytest.mark.parametrize(
    ("schema", "written", "text", "value"),
    [
        (TEXT, "120", "00120", "00120"),
        (TEXT, "00120", "'120", "120"),
        (TEXT, "$5", "€5", "€5"),
        (TEXT, "paris", "Paris", "Paris"),
        (TEXT, "a", "'=b", "=b"),
        (TEXT, "a", "", ""),
        (TEXT, "a", "'s-Gravenhage", "'s-Gravenhage"),
        (TEXT, "Müller", "Muller", "Muller"),
        (TEXT, "05/07/2024", "07/05/2024", "07/05/2024"),
        ({"type": ["string", "null"]}, "a", "", None),
        (DATE, "2024-05-07", "05.07.2024", "2024-07-05"),
        (DATE, "2024-05-07", "2024-07-05", "2024-07-05"),
        (DATE, None, "5/13/2024", "2024-05-13"),
        (NUMBER, 4.9, "4904,94", 4904.94),
        (NUMBER, 4.94, "4.9", 4.9),
        (NUMBER, 1234567.891, "1234567.89", 1234567.89),
        (NUMBER, 1, "0,125", 0.125),
        (WHOLE, 1, "1,200", 1200),
        (WHOLE, 123456789012, "123456789013", 123456789013),
        (TRUTH, True, "faux", False),
        (LABEL, "007", "billing", "Billing"),
        (LABEL, "Billing", "7", "007"),
        (LIST, [1], "[true]", [True]),
        (LIST, ["a"], "", []),
    ],
)
def test_a_changed_value_is_read_by_its_field(schema, written, text, value):
    found = read(schema, written, text)
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("schema", "written", "text", "why"),
    [
        (NUMBER, 5, "1,200", "can be 1.2 or 1200"),
        (NUMBER, 4.5, "04. Mai", "not a number"),
        (NUMBER, 5, "15%", "percent"),
        (NUMBER, 5, "", "must have a value"),
        (NUMBER, 5, "#DIV/0!", "error"),
        (DATE, "2024-01-01", "05/07/2024", "can be 2024-05-07 or 2024-07-05"),
        (DATE, "2024-01-01", "soon", "not a date"),
        (TEXT, "00120", "121", "lost its start"),
        (TEXT, "12345678901234567890", "2.23457E+19", "last digits"),
        (TEXT, "1-2", "02-Jan", "may be a date"),
        (TEXT, "SEPT2", "9/2/2026", "may be a date"),
        (TEXT, "x" * 40_000, "y" + as_cell("x" * 40_000), "cut short"),
        (TEXT, "key [credential KEY 0:20]", "Key [credential KEY 0:20]", "cannot show"),
        (TEXT, "bell\a", "Bell\\x07", "cannot show"),
        (TEXT, "Müller 1", "MÃ¼ller 2", "encoding"),
        (TEXT, "Łódź 1", "?ód? 2", "encoding"),
        (TRUTH, True, "maybe", "neither"),
        (LIST, ["a"], "a, b", "not JSON"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_unclear_is_named(schema, written, text, why):
    with pytest.raises(Unclear, match=why):
        read(schema, written, text)


def test_the_other_cells_decide_between_two_readings():
    assert read(NUMBER, 5, "1,200", others=[(4.5, "4,5")]) == 1.2
    assert read(NUMBER, 5, "1,200", others=[(4904.5, "4,904.50")]) == 1200
    assert read(DATE, "2024-05-07", "5/7/2024", others=[("2024-05-13", "13/5/2024")]) == "2024-07-05"
    with pytest.raises(Unclear, match="can be"):  # One of the two was swapped by hand, and nothing says which.
        read(DATE, "2024-05-07", "5/7/2024", others=[("2024-03-04", "4/3/2024")])
    with pytest.raises(Unclear, match=r"reading of 1\.234"):
        read(NUMBER, 1.234, "1234", others=[(4.5, "4,5")])


def test_text_in_a_workbook_is_just_what_was_typed():
    assert read(TEXT, "00120", "120", "text") == "120"
    assert read(TEXT, "00120", "120", "number") is Found.RESPELLED
    assert read(NUMBER, 5, "1.234", "number") == 1.234


def test_a_code_page_is_trusted_only_while_nothing_speaks_against_it():
    def typed(text, encoding, **keys):
        return read(TEXT, "a", text.encode(encoding).decode("cp1252", "replace"), is_in_a_code_page=True, **keys)

    assert typed("Größe", "cp1252") == "Größe"
    for text, encoding in [("счёт", "cp1251"), ("Größe", "mac-roman"), ("Łódź", "cp1250")]:
        with pytest.raises(Unclear, match="encoding"):
            typed(text, encoding)
    with pytest.raises(Unclear, match="encoding"):
        typed("čaj", "cp1250", others=[("řeka", "øeka")])


@pytest.mark.parametrize("seed", range(3))
def test_a_sheet_in_any_locale_gives_back_just_what_was_changed(seed):
    chance = random.Random(seed)
    for form, marks in [("%m/%d/%Y", ",."), ("%d/%m/%Y", " ,"), ("%d.%m.%Y", ".,")]:
        cells = []
        for _ in range(30):
            amounts = [chance.randrange(10**7) / 100 for _ in range(2)]
            days = [date(2020, 1, 1) + timedelta(chance.randrange(2000)) for _ in range(2)]
            now = chance.random() < 0.3
            spelled = f"{amounts[now]:,.2f}".translate(str.maketrans(",.", marks))
            cells.append((NUMBER, amounts[0], spelled, amounts[now]))
            cells.append((DATE, str(days[0]), days[now].strftime(form), str(days[now])))
        others = [(written, text) for _, written, text, _ in cells]
        for schema, written, text, meant in cells[:16]:
            found = read(schema, written, text, others=others)
            assert (written if found in SAME else found) == meant
