"""What `export` and `report` write, in which format, and what they never write over."""

import csv
import json
import os

import pyarrow.parquet as pq
import pytest
import yaml
from lab import gives, writes
from project import brief, question, rows

import haltline

TABLE = "id,text,diagnosis\n1,lid cracked,PRIVATE\n2,late,PRIVATE\n"


def tickets(**keys):
    return rows("tickets.csv", **{"key": "id", "task": "{{ item.text }} <<row>>", **keys})


@pytest.fixture
def ran(project, lab):
    project.write("tickets.csv", TABLE)
    project.plan(tickets())
    lab.on("row", gives({"label": "ANSWER"}))
    haltline.run()
    return project


def refuses(project, file, *flags, command="export"):
    before = project.read(file)
    form = "csv" if command == "export" else "html"
    named = [] if "." in file.rpartition("/")[2] else ["--format", form]
    said = project.cli(command, "-o", file, *named, *flags, code=2)
    assert project.read(file) == before and "was not written" in said
    return said


def test_the_extension_decides_the_format(ran):
    for words, start in [
        ("export -o a.CSV", "\ufeffid,"),
        ("export -o a.NDJSON", '{"id"'),
        ("export -o a", '{"id"'),
        ("export -o a.txt --format csv", "\ufeffid,"),
        ("report -o a.Md", "The plan"),
        ("report -o a.HTM", "<!doctype"),
    ]:
        ran.cli(*words.split())
        assert ran.read(words.split()[2]).startswith(start), words
    for words, said in [
        ("export -o b.csv --format jsonl", "--format says jsonl"),
        ("export -o b.json", "no .json format"),
        ("export -o b.xls --format xlsx", "no .xls format"),
        ("export -o b.csv.gz --format csv", "no .gz format"),
        ("export -o b.txt", "or give --format"),
        ("report -o b.pdf", "no .pdf format"),
        ("report -o b.md --format html", "--format says html"),
        ("draft -o b.json --model lab/m goal", "End its name in .yaml"),
    ]:
        assert said in ran.cli(*words.split(), code=2) and ran.read(words.split()[2]) is None, words


def test_no_file_of_the_plan_is_written_over_under_any_name(project, lab):
    files = {"tickets.csv": TABLE, "schema": '{"type": "object"}', "keys": "A=b", "notes/a.csv": "a", "in/1.csv": "1"}
    files |= {"by/1.csv": "1", "by/2.csv": "2", "brief": yaml.safe_dump(question("b", task="<<row>>"))}
    for name, text in files.items():
        project.write(name, text)
    project.plan(
        tickets(output_schema="schema", context_files=["notes/", "by/{{ item.id }}.csv"]),
        rows({"files": "in/*.csv"}, id="each"),
        brief("a", allowed_files=["made/"]),
        "brief",
        env_file="keys",
    )
    lab.on("row", gives({}))
    lab.on("a", writes({"made/work.csv": "x"}))
    assert haltline.run().state == "done"
    (project.root / "link.csv").symlink_to("tickets.csv")
    (project.root / "folder").symlink_to("notes")
    os.link("notes/a.csv", "hard.csv")
    os.link("plan.yaml", "plan")
    spellings = ["link.csv", "hard.csv", "folder/a.csv", "in/../tickets.csv", str(project.root / "tickets.csv"), "plan"]
    protected = [*files, *spellings, "made/work.csv", ".haltline/new.csv"]
    for name in protected:
        refuses(project, name)
    refuses(project, "schema", command="report")
    project.write("plan.yaml", "briefs: [")
    for name in protected:
        refuses(project, name, "--stale")


def test_an_export_does_not_become_the_plans_own_input(project):
    project.write("in/a.csv", "a")
    project.write("notes/a.txt", "a")
    project.write(".gitignore", "notes/ignored.csv\n")
    project.git("init", "-q")
    project.plan(rows({"files": "in/*.csv", "exclude": "in/out.csv"}, context_files=["notes/"]), "briefs/*")
    project.write("briefs/b.yaml", yaml.safe_dump(question("b")))
    refuses(project, "briefs/new.csv")
    assert '"in/*.csv"' in refuses(project, "in/new.csv")
    assert '"notes/"' in refuses(project, "notes/new.csv")
    for name in ["in/out.csv", "in/new.jsonl", "notes/ignored.csv"] * 2:
        project.cli("export", "-o", name)


def test_its_own_export_is_replaced_where_a_persons_file_is_not(project):
    project.write("mine.csv", "mine")
    project.plan(brief("a", allowed_files=["./"]))
    refuses(project, "mine.csv")
    for _ in range(2):
        project.cli("export", "-o", "out.csv")
        project.cli("report")
    project.write("out.csv", "edited by hand")
    refuses(project, "out.csv")


def test_the_files_of_other_plans_are_known_from_the_ledger(ran):
    for name in ("built.csv", "other.csv", "unread.csv"):
        ran.write(name, TABLE)
    ran.write("other.yaml", yaml.safe_dump({**ran.head(), "briefs": [rows("other.csv")]}))
    haltline.run("other.yaml")
    haltline.run({**ran.head(), "name": "built", "briefs": [rows("built.csv")]})
    ran.write("other.yaml", "briefs: [")
    assert "built reads it" in refuses(ran, "built.csv")
    for name in ("built.csv", "other.csv"):
        refuses(ran, name, "--plan", "plan.yaml")
    refuses(ran, "tickets.csv")
    ran.cli("export", "-o", "unread.csv", "--plan", "plan.yaml")


def test_an_export_that_feeds_another_plan_can_be_renewed(ran):
    ran.cli("export", "--wide", "-o", "first.csv")
    ran.write("next.yaml", yaml.safe_dump({**ran.head(), "briefs": [rows("first.csv")]}))
    haltline.run("next.yaml")
    refuses(ran, "first.csv")
    ran.cli("export", "--wide", "-o", "first.csv", "--plan", "plan.yaml")


def test_a_default_name_replaces_only_what_haltline_wrote(ran):
    ran.write("report.html", "<!doctype html><title>Our quarter</title>")
    assert "not haltline's" in ran.cli("report", code=2) and "quarter" in ran.read("report.html")
    ran.cli("report", "-o", "report.html")
    ran.write("report.html", ran.read("report.html") + "as another release wrote it")
    ran.cli("report")


@pytest.mark.parametrize("wide", [[], ["--wide"]])
def test_a_stale_result_is_exported_only_on_request(ran, wide):
    ran.write("tickets.csv", TABLE.replace("lid cracked", "all is well"))
    readers = {
        "o.jsonl": lambda: [json.loads(line) for line in ran.read("o.jsonl").splitlines()],
        "o.csv": lambda: list(csv.DictReader(ran.read("o.csv").splitlines())),
        "o.parquet": lambda: pq.read_table("o.parquet").to_pylist(),
    }
    for name, read in readers.items():
        for flags, note in [([], "Left empty: 1 stale result"), (["--stale"], "holds 1 stale result")]:
            assert note in ran.cli("export", "-o", name, *wide, *flags)
            stale, fresh = read()
            assert ("ANSWER" in str(stale), "ANSWER" in str(fresh)) == (bool(flags), True)
            assert stale["row.state"] == "stale" if wide else stale["stale"] in (True, "true")
    ran.cli("report")
    assert ran.read("report.html").count("ANSWER") == 1


def test_a_result_that_awaits_another_judging_is_stale(ran):
    ran.plan(tickets(verify="false"))
    for stale, result in [(False, None), (True, {"label": "ANSWER"})]:
        with pytest.warns(UserWarning, match="2 stale results"):
            assert [(row["stale"], row["result"]) for row in haltline.export(stale=stale)] == [(True, result)] * 2


@pytest.mark.parametrize(("keys", "state"), [({"approve": True}, "held"), ({"verify": "false"}, "halted")])
def test_a_reply_that_was_not_accepted_is_never_exported(project, lab, keys, state):
    project.plan(rows([1], **keys))
    lab.on("row", gives({"label": "ANSWER"}))
    haltline.run()
    for wide in (False, True):
        found = str(haltline.export(wide=wide, stale=True))
        assert state in found and "ANSWER" not in found


@pytest.mark.parametrize(("file", "text"), [("tickets.csv", "id,text\n1,a,too many\n"), ("plan.yaml", "briefs: [")])
def test_rows_that_cannot_be_read_are_not_passed_off_as_todays(ran, file, text):
    ran.cli("export", "-o", "out.csv")
    good = ran.read("out.csv")
    ran.write(file, text)
    for wide in ([], ["--wide"]):
        said = ran.cli("export", "-o", "out.csv", *wide, code=2)
        assert f"cannot be read: {file}:" in said and ran.read("out.csv") == good
    with pytest.warns(UserWarning, match="as they were last recorded"):
        assert [(row["stale"], row["result"]) for row in haltline.export(stale=True)] == [
            (True, {"label": "ANSWER"})
        ] * 2
    ran.cli("report")
    assert "PRIVATE" not in ran.read("report.html") and "ANSWER" not in ran.read("report.html")


@pytest.mark.parametrize(
    ("briefs", "shown"),
    [
        ([{"task": "{{ item.text }} <<row>>"}], {"TEXT"}),
        ([{"task": "{{ item.who.town }} <<row>>"}], {"TOWN"}),
        ([{"task": "{{ item }} <<row>>"}], {"TEXT", "TOWN", "NAME", "TEAM"}),
        ([{"task": "It is shown its item. <<row>>"}], {"TEXT", "TOWN", "NAME", "TEAM"}),
        ([{"task": "{{ item.text }} \\{{ item }} <<row>>"}], {"TEXT"}),
        (
            [{"task": "{{ item.text }} <<row>>"}, {"id": "b", "for_each": {"after": "row", "by": "team"}}],
            {"TEXT", "TEAM"},
        ),
        (
            [
                {"task": "{{ item.text }} <<row>>"},
                {"id": "b", "for_each": {"after": "row"}, "task": "{{ item.who }}<<row>>"},
            ],
            {"TEXT", "TOWN", "NAME"},
        ),
    ],
)
def test_the_report_holds_only_the_columns_that_a_task_uses(project, lab, briefs, shown):
    item = {"text": "TEXT", "team": "TEAM", "who": {"town": "TOWN", "name": "NAME"}}
    project.plan(*(rows([item], **keys) for keys in briefs))
    lab.on("row", gives({"label": "x"}))
    haltline.run()
    project.cli("report")
    words = ("TEXT", "TOWN", "NAME", "TEAM")
    assert {word for word in words if word in project.read("report.html")} == shown
    assert {word for word in words if word in project.cli("report", "--format", "markdown")} <= shown
