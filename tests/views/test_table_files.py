"""Exports as workbooks and as Parquet, read back by other programs."""

import csv
import io
import os
import re
import shutil
import subprocess
import zipfile

import openpyxl
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from lab import gives
from project import need, question, rows
from python_calamine import CalamineWorkbook

import haltline
from haltline.protocol import errors
from haltline.protocol.results import Table
from haltline.views import tables

TEXTS = [
    "=1+1", "{=1+1}", "+1", "@SUM(1)", "00120", "1e5", "2026-01-02", "TRUE", "#N/A", "'quoted", " padded ", "a\nb",
    "https://example.com/", "mailto:a@example.com", "<r><t>markup</t></r>", "<r>&</r>", "_x0041_", "é😀", "a\x1bb",
]  # fmt: skip


def written(write, values):
    stream = io.BytesIO()
    write(Table(["v"], iter({"v": value} for value in values)), stream)
    stream.seek(0)
    return stream


@pytest.mark.parametrize("flags", [[], ["--wide"]])
def test_text_stays_text_in_libreoffice(project, lab, tmp_path, flags):
    soffice = need(shutil.which("soffice"), "LibreOffice")
    values = {f"=c{number}": text for number, text in enumerate(TEXTS)}
    project.plan(rows([{"zip": "00120"}]))
    lab.on("row", gives(values | {"count": 3, "share": 0.5, "long": 12345678901234567}))
    haltline.run()
    project.cli("export", *flags, "-o", "out.XLSX")
    sheet = zipfile.ZipFile("out.XLSX").read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet and b"<hyperlink" not in sheet
    # With these options, text is quoted and numbers are not.
    convert = ["--headless", "--convert-to", "csv:Text - txt - csv (StarCalc):44,34,76,1,,0,true", "out.XLSX"]
    subprocess.run([soffice, f"-env:UserInstallation={tmp_path.as_uri()}/office", *convert], check=True)
    shown = project.read("out.csv").replace(",FALSE,", ",0,")
    (row,) = csv.DictReader(io.StringIO(shown), quoting=csv.QUOTE_NONNUMERIC)
    row = {name.removeprefix("row.").removeprefix("item."): value for name, value in row.items()}
    expected = values | {"zip": "00120", "count": 3, "share": 0.5, "long": "12345678901234567"}
    assert {name: row[name] for name in expected} == expected


PIECES = ["_x0041", "_", "\r", "\n", "\t", "\0", "\x1f", " ", "<r>", "</r>", "&", "'", "=", "😀"]


@settings(max_examples=80)
@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join))
@example("_x0041_x0042_")
@example("_x0041\x01")
@example("_x0041_ a\r\nb\0")
@example("x" * tables.EXCEL_CELL)
def test_any_text_comes_back_from_a_workbook_or_is_refused(text):
    try:
        stream = written(tables.write_xlsx, [text])
    except haltline.Refused:
        assert re.search("_x0041(_x|[\0\x01\r\x1f])", text)
    else:
        assert CalamineWorkbook.from_filelike(stream).get_sheet_by_index(0).to_python() == [["v"], [text]]


def test_a_workbook_keeps_numbers_and_booleans():
    sheet = openpyxl.load_workbook(written(tables.write_xlsx, [1, -2.5, True, None, ["é"], 10**15])).active
    assert [cell.value for cell in sheet["A"]] == ["v", 1, -2.5, True, None, '["é"]', "1000000000000000"]


@pytest.mark.parametrize("text", ["x" * 32_768, "😀" * 16_384], ids=["letters", "emoji"])
def test_a_cell_that_is_too_long_is_refused_and_the_old_file_stays(project, lab, text):
    project.plan(question("a"))
    lab.on("a", gives({"text": text}))
    haltline.run()
    project.write("out.xlsx", "old")
    said = project.cli("export", "--wide", "-o", "out.xlsx", code=2)
    assert 'row 2 of the column "a.text" has 32,768 characters' in " ".join(said.split())
    assert project.read("out.xlsx") == "old"


def test_more_rows_or_columns_than_a_sheet_holds_are_refused():
    written(tables.write_xlsx, [None] * (tables.EXCEL_ROWS - 1))
    with pytest.raises(haltline.Refused, match="1,048,575 rows"):
        written(tables.write_xlsx, [None] * tables.EXCEL_ROWS)
    with pytest.raises(haltline.Refused, match="16,385 columns"):
        tables.write_xlsx(Table([str(number) for number in range(16_385)], iter([])), io.BytesIO())


@pytest.mark.parametrize(
    ("values", "kind", "read"),
    [
        ([1, None, 2**62], "int64", [1, None, 2**62]),
        ([1, 2.5], "double", [1.0, 2.5]),
        ([True, None], "bool", [True, None]),
        ([2**62 + 1, 0.5], "string", [str(2**62 + 1), "0.5"]),
        ([2**63], "string", [str(2**63)]),
        ([1, True, "007", {"é": [1]}, None], "string", ["1", "true", "007", '{"é": [1]}', None]),
        ([1] * 10_000 + ["late"], "string", ["1"] * 10_000 + ["late"]),
        ([None], "string", [None]),
        ([], "string", []),
    ],
)
def test_a_parquet_column_has_a_type_that_holds_all_its_values(values, kind, read):
    column = pq.read_table(written(tables.write_parquet, values))["v"]
    assert (str(column.type), column.to_pylist()) == (kind, read)


def test_the_format_is_the_extensions_or_else_the_flags(project):
    project.plan(rows(["x"]))
    for flags, start in [
        (["-o", "a.parquet"], b"PAR1"),
        (["--wide", "-o", "a.csv"], b"\xef\xbb\xbfitem,row.state"),
        (["-o", "a.csv"], b"\xef\xbb\xbfid,item"),
        (["--format", "jsonl", "-o", "a.txt"], b'{"id"'),
    ]:
        project.cli("export", *flags)
        assert (project.root / flags[-1]).read_bytes().startswith(start)


@pytest.mark.parametrize("flags", [[], ["-o", "/dev/stdout"]])
def test_parquet_goes_down_a_pipe_and_never_to_a_terminal(project, flags):
    project.plan(rows(["x"]))
    command = ["export", "--wide", "--format", "parquet", *flags]
    piped = project.start(*command, text=False).communicate()[0]
    assert pq.read_table(io.BytesIO(piped)).to_pylist() == haltline.export(wide=True)
    ours, terminal = os.openpty()
    child = project.start(*command, stdout=terminal)
    assert child.wait() == 2 and os.read(ours, 1000).count(b"this format is not text") == 1
    os.close(ours)
    os.close(terminal)


@pytest.mark.parametrize("file", ["a.xlsx", "a.parquet"])
def test_the_missing_extra_is_named(project, monkeypatch, file):
    project.plan(rows(["x"]))
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    assert 'needs the "tables" extra' in project.cli("export", "-o", file, code=2) and project.read(file) is None
