"""`export --each` gives a row for each element of a list, and `--columns` chooses the columns."""

import csv
import io
import json
import random
import re

import openpyxl
import pyarrow.parquet as pq
import pytest
from lab import Says, gives
from project import question, rows

import haltline

LINE = {"type": "object", "properties": {"what": {"type": "string"}, "amount": {"type": "number"}}}
INVOICE = {"type": "object", "properties": {"lines": {"type": "array", "items": LINE}, "total": {"type": "number"}}}
TWO_LINES = {"lines": [{"what": "007", "amount": 1}, {"what": "=nails", "amount": 2.5}], "total": 3.5}


def invoices(project, lab, results, *others, task="Row", **keys):
    """The model gives each row its result, and halts on None."""

    def answer(seen):
        result = results[int(re.search(r"\[(\d+)\]", seen.text)[1])]
        return Says("Sure.") if result is None else gives(result)

    items = [{"id": n, "team": "ab"[n % 2]} for n in range(len(results))]
    brief = rows(items, **{"key": "id", "task": task + " [{{ item.id }}] <<row>>", "canary": 0, **keys})
    priced = project.provider(prices={"m": {"input": 3, "output": 15}})
    project.plan(brief, *others, on_halt="continue", providers={"lab": priced})
    lab.on("row", answer)


def table(each, columns, **keys):
    return [tuple(row.values()) for row in haltline.export(wide=True, each=each, columns=columns, **keys)]


def test_each_line_is_a_row_and_no_item_is_lost(project, lab):
    invoices(project, lab, [TWO_LINES, {"lines": [], "total": 0}, None, {}], output_schema=INVOICE)
    names = "id team row.state row.model row.cost_usd row.lines.what row.lines.amount row.total row.via row.fault"
    assert [" ".join(row) for row in haltline.export(wide=True, each="row.lines")] == [names] * 4
    status = haltline.run()
    assert table("row.lines", ["id", "row.state", "row.lines.amount", "row.total"]) == [
        (0, "done", 1, 3.5),
        (0, "done", 2.5, 3.5),
        (1, "done", None, 0),
        (2, "halted", None, None),
        (3, "done", None, None),
    ]
    assert sum(cost for (cost,) in table("row.lines", "row.cost_usd")) == pytest.approx(status.usage.cost_usd)
    with pytest.warns(UserWarning, match=r"1 row with no result of row \(1 halted\).* row\.state"):
        assert len(table("row.lines", "row.lines.amount")) == 5

    invoices(project, lab, [TWO_LINES], task="Reworded", output_schema=INVOICE)
    with pytest.warns(UserWarning, match="Left empty: 1 stale result"):
        assert table("row.lines", "row.state,row.lines.amount") == [("stale", None)]
    with pytest.warns(UserWarning, match="holds 1 stale result"):
        assert table("row.lines", "row.state,row.lines.amount", stale=True) == [("stale", 1), ("stale", 2.5)]


def test_every_format_has_the_chosen_columns_with_their_types(project, lab):
    invoices(project, lab, [TWO_LINES], output_schema=INVOICE)
    haltline.run()
    names = ["row.lines.amount", "id", "row.lines.what"]
    expected = [dict(zip(names, values, strict=True)) for values in [(1, 0, "007"), (2.5, 0, "=nails")]]
    flags = ("export", "--each", "row.lines", "--columns", "row.lines.amount, id ,row.lines.what")
    assert [list(json.loads(line).items()) for line in project.cli(*flags).splitlines()] == [
        list(row.items()) for row in expected
    ]
    written = list(csv.reader(io.StringIO(project.cli(*flags, "--format", "csv"))))
    assert written == [names, ["1", "0", "007"], ["2.5", "0", "'=nails"]]
    project.cli(*flags, "-o", "out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == expected
    assert list(map(str, pq.read_schema("out.parquet").types)) == ["double", "int64", "string"]
    project.cli(*flags, "-o", "out.xlsx")
    assert list(openpyxl.load_workbook("out.xlsx").active.values) == [tuple(names), (1, 0, "007"), (2.5, 0, "=nails")]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--columns", "id,row.totl"], 'did you mean "row.total"'),
        (["--columns", "total"], 'did you mean "row.total"'),
        (["--columns", "zzz"], "choose from: id, team, row.state"),
        (["--columns", "id,id"], "twice"),
        (["--columns", " ,"], "names no column"),
        (["--columns", "row.lines.amount"], "--each row.lines"),
        (["--each", "row.lines", "--columns", "row.lines"], "row.lines.what, row.lines.amount"),
        (["--each", "lines"], 'did you mean "row.lines"'),
        (["--each", "row.total"], '"row.total" is none'),
        (["--each", ""], "choose from: row.lines"),
    ],
)
def test_a_wrong_name_gets_the_nearest_and_writes_nothing(project, lab, flags, words):
    invoices(project, lab, [TWO_LINES], output_schema=INVOICE)
    assert words in " ".join(project.cli("export", "--wide", *flags, "-o", "out.csv", code=2).split())
    assert not (project.root / "out.csv").exists()


def test_a_column_with_a_comma_is_named_in_quotes(project):
    project.plan(rows([{"id": 1, "a, b": 2}], key="id"))
    assert table(None, '"a, b",id') == table(None, ["a, b", "id"]) == [(2, 1)]


def test_a_quote_goes_with_its_own_line(project, lab):
    words = [f"part{n}x" for n in range(12)]
    project.write("bill.txt", "\n".join(["Acme", *words]))
    project.plan(rows({"files": "*.txt"}, context_files=["{{ item }}"], quoted=["/lines_by", "/lines/*/what"]))
    lab.on("row", gives({"lines_by": "Acme", "lines": [{"what": word} for word in words]}))
    haltline.run()
    places = [[(each["pointer"], each["line"]) for each in found] for (found,) in table("row.lines", "row.quoted_at")]
    assert places == [[("/lines_by", 1), (f"/lines/{n}/what", n + 2)] for n in range(12)]


@pytest.mark.parametrize(
    ("result", "each", "expected"),
    [
        ({"tags": ["a", "b"]}, "row.tags", [{"row.tags": "a"}, {"row.tags": "b"}]),
        ([{"n": 1}, {"n": 2}], "row.result", [{"row.result.n": 1}, {"row.result.n": 2}]),
        ({"a": {"b": [{"n": 1}]}}, "row.a.b", [{"row.a": {"b": [{"n": 1}]}, "row.a.b.n": 1}]),
        ({"a": [{"n": 1}], "a.n": 2}, "row.a", [{"row.result.a.n": 1, "row.a.n": 2}]),
        ({"via": ["x"]}, "row.via", [{"row.result.via": "x"}]),
        ({"a": [0, {"n": False}]}, "row.a", [{"row.a": 0, "row.a.n": None}, {"row.a": None, "row.a.n": False}]),
    ],
)
def test_lists_of_any_shape_lose_nothing(project, lab, result, each, expected):
    invoices(project, lab, [result], output_schema={"type": ["object", "array"]})
    haltline.run()
    own = {"id", "team", "row.state", "row.model", "row.cost_usd", "row.via", "row.fault"}
    found = haltline.export(each=each)
    assert [{name: value for name, value in row.items() if name not in own} for row in found] == expected
    assert {row["row.via"] for row in found} == {"model"}


def test_a_group_or_a_lone_brief_gives_its_elements_once(project, lab):
    memo = question("memo", for_each={"after": "row", "by": "team"}, canary=0)
    invoices(project, lab, [TWO_LINES] * 3, memo, question("lone"))
    lab.on("memo", gives({"points": ["x", "y"]}))
    lab.on("lone", gives({"points": ["z"]}))
    haltline.run()
    assert table("memo.points", "team,memo.points") == [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]
    assert table("lone.points", "lone.state,lone.points") == [("done", "z")]
    assert table("row.lines", "id,memo.points") == [(n, ["x", "y"]) for n in (0, 0, 1, 1, 2, 2)]


def test_the_lines_of_random_invoices_are_all_there_in_order(project, lab):
    coin = random.Random(29)

    def line():
        return {name: coin.randrange(100) for name in coin.sample("abcd", coin.randint(1, 4))}

    results = [{"lines": [line() for _ in range(coin.randrange(4))]} for _ in range(15)]
    invoices(project, lab, results)
    haltline.run()
    found = [
        (row["id"], {name: value for name in "abcd" if (value := row[f"row.lines.{name}"]) is not None})
        for row in haltline.export(each="row.lines")
    ]
    assert found == [(n, each) for n, result in enumerate(results) for each in result["lines"] or [{}]]
