"""What `check` warns of in a valid plan, and the like cases that it lets pass."""

from functools import partial

import pytest
from project import brief, question, rows

from haltline import api
from haltline.commands.checking.prompts import LOCAL_WINDOW


def warnings(project, *briefs, **keys):
    project.plan(*briefs, **keys)
    found = api.check("plan.yaml", project.root).warnings
    assert all(each.line and each.hint for each in found)
    return [f"{each.message}; {each.hint}" for each in found]


def test_a_prompt_too_long_for_a_listed_model(project):
    project.write("in/short.txt", "word " * 90_000)
    project.write("in/long.txt", "word " * 120_000)
    keys = {"context_files": ["{{ item }}"]}
    (said,) = warnings(project, rows({"files": "in/*"}, model="lab/gpt-4o-mini", **keys))
    assert "row:in/long.txt is too long" in said and "128,000" in said and "other unit" not in said
    assert warnings(project, rows({"files": "in/*"}, **keys)) == []


def test_a_prompt_too_long_for_the_local_server(project, monkeypatch):
    assert pytest.importorskip("haltline.subagents.local.child")._CONTEXT == LOCAL_WINDOW
    long = question("a", task="word " * 8000, model="local/smollm2")
    (said,) = warnings(project, long)
    assert "8,192" in said
    monkeypatch.setenv("HALTLINE_LOCAL_CONTEXT", "16000")
    assert warnings(project, long) == []


@pytest.mark.parametrize("task", ["Follow src/app.py.", "See `./src/app.py`, e.g. line 3", "(src/app.py:12)"])
def test_a_file_that_is_named_and_not_shown(project, task):
    project.write("src/app.py", "")
    (said,) = warnings(project, brief("a", task=task))
    assert "src/app.py, which the model is not shown" in said


@pytest.mark.parametrize("key", ["allowed_files", "context_files", "browse"])
@pytest.mark.parametrize("entry", ["src/app.py", "src/", "./"])
def test_a_file_that_is_shown_or_absent_is_no_matter(project, key, entry):
    project.write("src/app.py", "")
    assert (
        warnings(project, brief("a", task=f"Follow src/app.py, not gone.py or {'x' * 300}.y", **{key: [entry]})) == []
    )


def test_an_item_that_is_a_file_and_not_shown(project):
    project.write("in/a.txt", "a")
    project.write("in/b.txt", "b")
    (said,) = warnings(project, rows({"files": "in/*"}))
    assert "row:in/a.txt names in/a.txt" in said
    assert warnings(project, rows({"files": "in/*"}, context_files=["in/*.txt"])) == []
    assert warnings(project, rows(["I could not open in/a.txt today"])) == []


def test_results_gathered_into_every_row(project):
    first = rows(list(range(30)))
    (said,) = warnings(project, first, rows(list(range(40)), id="second", needs=["row"]))
    assert all(part in said for part in ("40 units", "30 results", "1,200", "{after: row}"))
    assert warnings(project, first, rows({"after": "row"}, id="second"), question("sum", needs=["second"])) == []


@pytest.mark.parametrize("sandbox", [False, {"network": ["localhost:5432"]}])
def test_a_verify_that_makes_the_plan_serial(project, sandbox):
    assert warnings(project, rows(list(range(9)), verify="true")) == []
    serial = partial(warnings, sandbox=sandbox)
    (said,) = serial(project, rows(list(range(9)), verify="true"))
    assert "9 units" in said and "isolate: true" in said
    (said,) = serial(project, *(brief(name, verify="true") for name in "abcd"))
    assert "4 units" in said
    chain = [brief(name, verify="true", needs=list("abcd"[:number])) for number, name in enumerate("abcd")]
    assert serial(project, *chain) == []
    assert serial(project, rows(list(range(9)), verify="true"), concurrency=1) == []
    assert serial(project, rows(list(range(9)), verify={"run": "true", "exclusive": False})) == []
