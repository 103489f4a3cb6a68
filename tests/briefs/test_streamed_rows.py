"""Data files are read a row at a time: the same items and messages, in little memory, with nothing left open."""

import csv
import errno
import io
import json
import random
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from haltline.briefs.source import Place, Unreadable
from haltline.briefs.tables import sizes
from haltline.briefs.tables.rows import from_file

FORMATS = ["jsonl", "csv", "parquet", "xlsx"]


def read(file, encoding=None):
    brief = SimpleNamespace(
        for_each=file.name, sheet=None, hidden=None, encoding=encoding, at=lambda *_: Place("plan.yaml")
    )
    return from_file(file.parent, brief, ["id", "text"])


def refusal(file):
    with pytest.raises(Unreadable) as raised:
        for _ in read(file):
            pass
    return raised.value.problem


def saved(folder, kind, texts):
    file, items = folder / f"t.{kind}", [{"id": str(number), "text": text} for number, text in enumerate(texts)]
    table = [["id", "text"], *(list(item.values()) for item in items)]
    if kind == "jsonl":
        file.write_text("".join(json.dumps(item) + "\n" for item in items))
    elif kind == "csv":
        with file.open("w", newline="") as stream:
            csv.writer(stream).writerows(table)
    elif kind == "parquet":
        parquet.write_table(pa.Table.from_pylist(items), file)
    else:
        with xlsxwriter.Workbook(file) as book:
            sheet = book.add_worksheet()
            for line, cells in enumerate(table):
                sheet.write_row(line, 0, cells)
    return file


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def opened(monkeypatch):
    streams, really_open = [], Path.open

    def noting(*args, **keys):
        streams.append(really_open(*args, **keys))
        return streams[-1]

    monkeypatch.setattr(Path, "open", noting)
    return streams


@pytest.mark.parametrize("seed", range(40))
def test_any_saved_text_gives_its_items_and_their_lines(tmp_path, seed):
    chance = random.Random(seed)
    is_csv, ending = seed % 2, chance.choice(["\n", "\r\n", "\r"])
    text = chance.choice(["id,text\n", "sep=,\nid,text\n", "A title\n\nid,text\n"]) if is_csv else ""
    expected = []
    for number in range(chance.randrange(1, 60)):
        words = "".join(chance.choices('aé語"\n\u2028 ', k=chance.randrange(900)))
        item = {"id": str(number), "text": f"x{words}y"}
        expected.append((item, text.count("\n") + 1))
        written = io.StringIO()
        csv.writer(written, lineterminator="\n").writerow(item.values())
        text += written.getvalue() if is_csv else json.dumps(item, ensure_ascii=False) + "\n"
        text += chance.choice(["", "", "\n", " \n"])
    named, codec = chance.choice([(None, "utf-8"), (None, "utf-8-sig"), ("utf-16", "utf-16"), ("utf-16", "utf-16-le")])
    file = tmp_path / ("t.csv" if is_csv else "t.jsonl")
    file.write_bytes(text.replace("\n", ending).encode(codec))
    assert list(read(file, named)) == expected


@pytest.mark.parametrize("seed", range(20))
def test_a_stray_byte_is_named_by_its_line_before_any_other_mistake(tmp_path, seed):
    chance = random.Random(seed)
    lines = [("é語" * chance.randrange(200)).encode() for _ in range(400)]
    line = chance.choice([400, chance.randrange(1, 400)])
    lines[line - 1] += chance.choice([b"\xff", b"\xc3"])
    (tmp_path / "t.jsonl").write_bytes(b"\n".join(lines))
    problem = refusal(tmp_path / "t.jsonl")
    assert problem.line == line and "is not UTF-8" in problem.message


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_is_never_held_whole(tmp_path, kind):
    list(read(saved(tmp_path, kind, ["for the imports"])))
    file = saved(tmp_path, kind, (f"{number}{'x' * 1000}" for number in range(10_000 if kind == "parquet" else 3000)))

    def most_held_by_arrow():
        before = pa.total_allocated_bytes()
        return max(pa.total_allocated_bytes() - before for _ in read(file))

    assert max(peak_of(most_held_by_arrow)) < (7_000_000 if kind == "parquet" else 1_500_000)


def test_a_quote_that_is_never_closed_does_not_take_in_the_file(tmp_path):
    file = tmp_path / "t.csv"
    file.write_text('id,text\n1,a\n2,"b\n' + f"3,{'x' * 100}\n" * 40_000)
    problem, peak = peak_of(lambda: refusal(file))
    assert (problem.line, problem.message) == (3, "not valid CSV: unexpected end of data") and peak < 2_000_000
    file.write_text('id,text\n1,"' + "x\n" * 100_000 + 'y"\n2,b\n')
    assert [(len(item["text"]), line) for item, line in read(file)] == [(200_001, 2), (1, 100_003)]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_is_closed_when_its_items_are_dropped(tmp_path, opened, kind):
    items = read(saved(tmp_path, kind, "abc"))
    next(items)
    del items
    assert opened and all(stream.closed for stream in opened)


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_a_file_is_closed_while_its_error_is_still_held(tmp_path, opened, kind):
    file = saved(tmp_path, kind, "abc")
    file.write_text(file.read_text() + "1,2,3\n4,5\n")
    with pytest.raises(Unreadable) as raised:
        list(read(file))
    assert raised.value.problem.line > 3 and all(stream.closed for stream in opened)


@pytest.mark.parametrize("kind", [*FORMATS, "json", "yaml"])
def test_trouble_of_the_machine_is_not_called_a_bad_file(tmp_path, monkeypatch, kind):
    (file := tmp_path / f"t.{kind}").touch()
    failure = OSError(errno.EACCES, "Permission denied")

    def failing(*_, **__):
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", failing)
        assert "cannot read" in refusal(file).message
        failure = OSError(errno.EMFILE, "Too many open files")
        with pytest.raises(OSError, match="Too many"):
            list(read(file))


@pytest.mark.parametrize("kind", ["parquet", "xlsx"])
def test_many_rows_may_unpack_to_more_than_a_few(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(sizes, "UNPACKED_BYTES", 100_000)
    assert len(list(read(saved(tmp_path, kind, (f"{number}{'x' * 750}" for number in range(500)))))) == 500
    longer = saved(tmp_path, kind, (f"{number}{'x' * 3000}" for number in range(500)))
    assert "unpacks to more than the limit" in refusal(longer).message
