"""Tickets go out as a sheet and come back as verdicts, and an audit gives an accuracy."""

import csv
import io
import json
import re
import shutil
import subprocess
import threading
import zipfile

import openpyxl
import pytest
from lab import Says, gives, writes
from project import KEY, brief, need, question, until

import haltline
from haltline.runs.stats import wilson

TEXT = {"type": "string"}


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


LABELLED = record(label={"enum": ["x", "y", "z"]})
INVOICE = record(
    zip=TEXT,
    total={"type": "number"},
    day={"type": "string", "format": "date"},
    paid={"type": "boolean"},
    seller=record(name=TEXT, account=TEXT),
    lines={"type": "array", "items": record(amount={"type": "number"})},
)
AN_INVOICE = {
    "zip": "00120",
    "total": 4904.945,
    "day": "2024-05-07",
    "paid": True,
    "seller": {"name": "=Müller\r\n& Co", "account": "12345678901234567890"},
    "lines": [{"amount": 1}, {"amount": 2.5}],
}


def table_brief(project, count, schema=LABELLED, wording="Label", **keys):
    project.write("rows.csv", "id,why\n" + "".join(f"{number},text {number}\n" for number in range(count)))
    task = wording + " {{ item.why }} <<t>>"
    return question("t", task=task, for_each="rows.csv", key="id", output_schema=schema, canary=0, **keys)


def ran(project, lab, count, result=None, **keys):
    project.plan(table_brief(project, count, **keys), on_halt="continue")
    lab.on("t", gives(result or {"label": "x"}))
    haltline.run(confirm=True)


def rows_of(project, file="s.csv"):
    return list(csv.DictReader(io.StringIO(project.read(file).removeprefix("\ufeff"), newline="")))


def save(project, rows, file="s.csv", encoding="utf-8", **dialect):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    project.write(file, text.getvalue().encode(encoding))


def fill_in(project, edits, file="s.csv"):
    save(project, [row | edits.get(row["unit"], {}) for row in rows_of(project, file)], file)


def results():
    return {unit.id: unit.result if unit.state == "done" else unit.state for unit in haltline.status().units}


def named(found):
    return {problem.line: problem.message for problem in found.problems}


def test_good_rows_are_carried_out_and_the_others_are_named(project, lab):
    ran(project, lab, 9, approve=True)
    project.cli("review", "--output", "s.csv")
    assert list(rows_of(project)[0]) == ["unit", "why", "id", "item.why", "result.label", "decision", "note", "version"]
    edits = {
        "t:0": {"result.label": "y", "decision": "accept", "note": "by phone"},
        "t:1": {"decision": " Accept"},
        "t:2": {"decision": "skip"},
        "t:4": {"result.label": "w"},
        "t:5": {"decision": "acept"},
        "t:6": {"decision": "accept"},
        "t:7": {"result.label": "y", "decision": "skip"},
    }
    fill_in(project, edits)
    haltline.resolve("t:6", "done", fields={"label": "z"})
    haltline.resolve("t:8", "skip")
    assert 'row 2, t:0: label "x" -> "y"' in project.cli("review", "--from", "s.csv", code=2)
    assert results()["t:0"] == "held"

    said = project.cli("review", "--from", "s.csv", "--yes", code=3)
    for line in ["6: t:4 cannot take", '7: t:5 has the decision "acept"', "8: t:6 has moved on", "9: t:7 has both"]:
        assert f"s.csv:{line}" in said
    assert "1 corrected, 1 accepted, 1 skipped, 2 untouched, 4 not carried out" in said
    x, y, z = ({"label": label} for label in "xyz")
    assert list(results().values()) == [y, x, "skipped", "held", "held", "held", z, "held", "skipped"]
    assert haltline.inspect("t:0").decisions[-1].note == "by phone"

    nothing = {"decision": "", "result.label": "x"}
    fill_in(project, {"t:4": {"result.label": "z"}, "t:5": nothing, "t:6": nothing, "t:7": nothing})
    again = project.json("review", "--from", "s.csv", "--yes")
    assert (again["corrected"], again["already"], len(haltline.inspect("t:0").decisions)) == (["t:4"], 3, 1)
    assert len(lab.seen()) == 9


@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "cp1252"), ("\t", "utf-16")])
def test_a_sheet_comes_back_as_a_german_spreadsheet_saves_it(project, lab, delimiter, encoding):
    ran(project, lab, 4, AN_INVOICE, schema=INVOICE, approve=True)
    haltline.write_sheet("s.csv")
    respelled = {"result.zip": "120", "result.total": "4904,945", "result.day": "07.05.2024", "result.paid": "WAHR"}
    respelled["result.seller.account"] = "1,23457E+19"
    rows = [{"Wer": "ich", **dict(reversed((row | respelled).items()))} for row in rows_of(project)]
    rows[0] |= {"result.total": "1,200", "result.seller.name": "Größe", "result.lines": '[{"amount": 3}]'}
    rows[1]["decision"] = "accept"
    save(project, rows[2::-1], encoding=encoding, delimiter=delimiter)
    found = haltline.read_sheet("s.csv")
    assert (found.corrected, found.accepted, found.untouched, found.problems) == (["t:0"], ["t:1"], 1, [])
    seller = AN_INVOICE["seller"] | {"name": "Größe"}
    assert results()["t:0"] == AN_INVOICE | {"total": 1.2, "seller": seller, "lines": [{"amount": 3}]}
    assert results()["t:1"] == AN_INVOICE


def test_a_workbook_offers_lists_and_is_read_as_stored(project, lab):
    many = [f"label, number {number}" for number in range(40)]
    schema = record(label={"enum": ["x", "y"]}, long={"enum": many}, total={"type": "number"}, zip=TEXT, word=TEXT)
    result = {"label": "x", "long": many[0], "total": 4904.945, "zip": "00120", "word": "text"}
    ran(project, lab, 3, result, schema=schema, approve=True, quoted=["/word"])
    haltline.write_sheet("s.xlsx")
    assert not re.search(b"<f[ >]", zipfile.ZipFile("s.xlsx").read("xl/worksheets/sheet1.xml"))
    book = openpyxl.load_workbook("s.xlsx")
    tab = book.active
    at = {cell.value: cell.column_letter for cell in tab[1]}
    lists = {str(each.sqref)[0]: each.formula1 for each in tab.data_validations.dataValidation}
    assert (lists[at["decision"]], lists[at["result.label"]]) == ('"accept,skip"', '"x,y"')
    assert [cell.value for (cell,) in book["lists"][lists[at["result.long"]].partition("!")[2]]] == many
    assert (tab.freeze_panes, tab.auto_filter.ref[:3], tab[at["result.zip"] + "2"].number_format) == ("B2", "A1:", "@")
    assert tab[at["quoted_at"] + "2"].value.startswith('word: "text" in ')

    for line in "234":
        tab[at["result.total"] + line].number_format = "#,##0.0 €"
    tab[at["result.zip"] + "2"] = 120
    tab[at["result.label"] + "3"], tab.row_dimensions[3].hidden = "y", True
    tab[at["result.total"] + "4"] = "=1+1"
    tab["Z1"], tab["Z2"] = "mine", "=A2"
    tab.insert_rows(1, 2)
    tab["A1"] = "A title"
    book.save("s.xlsx")
    found = haltline.read_sheet("s.xlsx")
    assert (found.corrected, found.untouched, results()["t:1"]) == (["t:1"], 1, result | {"label": "y"})
    assert "a formula with no result" in named(found)[6]


def test_libreoffice_changes_nothing(project, lab, tmp_path):
    soffice = need(shutil.which("soffice"), "LibreOffice")
    ran(project, lab, 2, AN_INVOICE, schema=INVOICE, approve=True)
    haltline.write_sheet("book.xlsx")
    haltline.write_sheet("text.csv")
    fill_in(project, {"t:1": {"result.day": "2024-07-05"}}, "text.csv")
    convert = ["--headless", "--convert-to", "xlsx", "--outdir", "saved", "book.xlsx", "text.csv"]
    subprocess.run([soffice, f"-env:UserInstallation={tmp_path.as_uri()}/office", *convert], check=True)
    assert openpyxl.load_workbook("saved/text.xlsx").active["E2"].value == 120
    book, text = haltline.read_sheet("saved/book.xlsx"), haltline.read_sheet("saved/text.xlsx")
    assert (book.untouched, book.problems, text.untouched, text.problems) == (2, [], 1, [])
    assert results() == {"t:0": "held", "t:1": AN_INVOICE | {"day": "2024-07-05"}}


def test_briefs_of_every_kind_share_a_sheet(project, lab):
    maybe = record(name=TEXT, age={"type": ["integer", "null"]})
    briefs = [
        question("none", output_schema=maybe),
        question("list", output_schema={"type": "array", "items": TEXT}, approve=True),
        question("secret", output_schema=record(name=TEXT, key=TEXT, long=TEXT), approve=True),
        question("other", output_schema=LABELLED, approve=True),
        brief("code", approve=True),
        brief("unwanted", approve=True),
    ]
    project.plan(*briefs, on_halt="continue")
    lab.on("none", Says("no"))
    lab.on("list", gives(["a"]))
    lab.on("secret", gives({"name": "a", "key": KEY, "long": "long " * 9000}))
    lab.on("other", gives({"label": "x"}))
    lab.on("code", writes({"code.txt": "unseen\n"}))
    lab.on("unwanted", writes({"unwanted.txt": "unseen\n"}))
    haltline.run()
    assert "can only skip" in haltline.write_sheet("s.csv").notes[0]
    assert KEY not in project.read("s.csv")
    edits = {"none": {"result.name": "Ann"}, "list": {"result": '["a", "b"]'}, "secret": {"result.name": "b"}}
    edits |= {"other": {"result.name": "Bo"}, "code": {"decision": "accept"}, "unwanted": {"decision": "skip"}}
    fill_in(project, edits)
    found = haltline.read_sheet("s.csv")
    other, code = named(found).values()
    assert "no field of its result" in other and "change to files" in code
    now = results()
    assert (now["none"], now["list"], now["code"]) == ({"name": "Ann", "age": None}, ["a", "b"], "held")
    assert (now["secret"]["name"], now["secret"]["long"], now["unwanted"]) == ("b", "long " * 9000, "skipped")
    assert KEY.encode() not in project.stored() and project.read("code.txt") is None


def test_a_dispute_shows_both_answers_and_takes_either(project, lab):
    project.plan(table_brief(project, 2, cross_check="lab/other"), on_halt="continue")
    lab.on("t", lambda seen: gives({"label": "x" if seen.body["model"] == "m" else "y"}))
    haltline.run()
    haltline.write_sheet("s.csv")
    assert [(row["result.label"], row["second.label"]) for row in rows_of(project)] == [("x", "y")] * 2
    fill_in(project, {"t:0": {"decision": "accept"}, "t:1": {"decision": "second"}})
    assert not haltline.read_sheet("s.csv").problems
    assert results() == {"t:0": {"label": "x"}, "t:1": {"label": "y"}}
    assert haltline.read_sheet("s.csv").already == 2


def test_rows_that_are_doubled_or_half_sorted_are_named(project, lab):
    ran(project, lab, 4, approve=True)
    haltline.write_sheet("s.csv")
    a, b, c, d = (row | {"decision": "accept"} for row in rows_of(project))
    save(project, [a, a, b, b | {"decision": "skip"}, c | {"unit": "t:3"}, d | {"unit": "t:2"}])
    remarks = "Checked on Monday\nTotal,,,,4,,,\n"
    project.write("s.csv", project.read("s.csv").replace("result.label", "RESULT.LABEL") + remarks)
    found = haltline.read_sheet("s.csv")
    assert (found.accepted, list(named(found))) == (["t:0"], [4, 5, 6, 7])


@pytest.mark.parametrize(
    ("content", "why"),
    [(None, "cannot read"), ("", "empty"), ("a,b\n1,2\n", "no header"), (b"PK\3\4cut", "damaged")],
)
def test_a_file_that_is_no_sheet_is_refused(project, lab, content, why):
    ran(project, lab, 1, approve=True)
    if content is not None:
        project.write("s.csv", content)
    assert why in project.cli("review", "--from", "s.csv", code=2)


def test_nothing_that_is_needed_is_written_over(project, lab):
    ran(project, lab, 3, approve=True)
    project.write("mine.csv", "a,b\n")
    assert "reads it" in project.cli("review", "--output", "rows.csv", code=2)
    assert "no sheet" in project.cli("review", "--output", "mine.csv", code=2)
    project.cli("review", "--output", "s.csv")
    project.cli("review", "--output", "s.csv")
    fill_in(project, {"t:0": {"decision": "accept"}})
    assert "not been carried out" in project.cli("review", "--output", "s.csv", code=2)
    project.cli("review", "--from", "s.csv", "--yes")
    project.cli("review", "--output", "s.csv")
    assert [row["unit"] for row in rows_of(project)] == ["t:1", "t:2"]
    save(project, [row | {"mine": "a thought"} for row in rows_of(project)])
    assert "added notes or columns" in project.cli("review", "--output", "s.csv", code=2)


def test_a_sheet_is_read_during_a_run_and_later_stages_see_its_corrections(project, lab):
    later = question("next", task="Go on. <<next>>", for_each={"after": "t"})
    project.plan(table_brief(project, 2, approve=True), later, question("slow"), on_halt="continue")
    lab.on("t", gives({"label": "x"}))
    lab.on("next", gives({}))
    lab.on("slow", gives({}, after=(release := threading.Event())))
    run = project.start("run")
    until(lambda: haltline.status().counts["held"] == 2)
    project.cli("review", "--output", "s.csv")
    fill_in(project, {"t:0": {"result.label": "z"}, "t:1": {"decision": "skip"}})
    assert 't:0: label "x" -> "z"' in project.cli("review", "--from", "s.csv", "--yes")
    release.set()
    run.communicate(timeout=60)
    haltline.resume()
    assert (results()["next:0"], results()["next:1"]) == ({}, "skipped")
    assert '"z"' in lab.seen("next")[0].body["messages"][-1]["content"]


def audit(project, edits):
    """Each edit is for the next row of a new sample. The rows' ids are returned."""
    (project.root / "a.csv").unlink(missing_ok=True)
    project.cli("review", "--sample", str(len(edits)), "--output", "a.csv")
    ids = [row["unit"] for row in rows_of(project, "a.csv")]
    fill_in(project, dict(zip(ids, edits, strict=True)), "a.csv")
    project.cli("review", "--from", "a.csv", "--yes")
    return ids


RIGHT, WRONG = {"decision": "accept"}, {"result.label": "y"}


def test_an_audit_counts_each_drawn_row_once_and_no_other(project, lab):
    ran(project, lab, 30)
    ids = audit(project, [WRONG, RIGHT, RIGHT, RIGHT])
    assert ids != [f"t:{number}" for number in range(4)]
    project.cli("review", "--from", "a.csv", "--yes")
    picked, pasted = sorted(set(results()) - set(ids))[:2]
    haltline.resolve(picked, "done", fields={"label": "z"})
    rows = rows_of(project, "a.csv")
    save(project, [*rows, rows[0] | {"unit": pasted}], "a.csv")
    assert list(named(haltline.read_sheet("a.csv"))) == [6]
    assert not {*ids, picked} & set(audit(project, [RIGHT, RIGHT]))
    haltline.resolve(ids[1], "done", fields={"label": "z"})  # On a second look, it was wrong.
    (found,) = project.json("stats")["audits"]
    assert (found["checked"], found["correct"], found["accuracy_interval"]) == (6, 4, list(wilson(4, 6)))
    assert re.search(r"t +4/6 +66.7%", project.cli("stats"))


def test_rows_that_are_passed_over_widen_the_interval_and_are_drawn_again(project, lab):
    ran(project, lab, 12)
    ids = audit(project, [RIGHT, {}, {}, RIGHT])
    (found,) = haltline.audits()
    assert (found.checked, found.unjudged, found.accuracy_interval) == (2, 2, (wilson(2, 4)[0], 1))
    assert audit(project, [WRONG, WRONG]) == ids[1:3]
    assert haltline.audits()[0].accuracy_interval == wilson(2, 4)


def test_an_audit_says_nothing_of_another_wording_or_model(project, lab):
    ran(project, lab, 9)
    audit(project, [WRONG, RIGHT])
    project.plan(table_brief(project, 9, wording="With care, label"))
    assert "no row to draw" in project.cli("review", "--sample", "2", "--output", "b.csv", code=2)
    haltline.run(confirm=True)
    (found,) = haltline.audits()
    assert (found.checked, found.accuracy, found.outdated) == (0, None, 2)
    audited = {*audit(project, [RIGHT]), *(unit.id for unit in haltline.status().units if unit.via == "human")}
    assert (haltline.audits()[0].checked, haltline.audits()[0].correct) == (1, 1)

    project.plan(table_brief(project, 9, wording="With care, label", model="lab/other"))
    assert haltline.audits()[0].checked == 1  # The rows are still the first model's.
    haltline.run(redo=sorted(set(results()) - audited), confirm=True)
    assert haltline.audits()[0].checked == 0


def test_a_program_can_audit(project, lab):
    ran(project, lab, 5)
    tickets = haltline.sample(3)
    haltline.settle(haltline.Verdict(each.unit, "accept", each.version, audit=True) for each in tickets)
    assert (haltline.audits()[0].correct, len(haltline.sample(9))) == (3, 2)
    assert json.loads(project.cli("review", "--sample", "9", "--output", "a.xlsx", "--json"))["rows"] == 2
