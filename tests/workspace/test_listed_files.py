"""`inline: false`, and lists of globs in `for_each`."""

import pytest
from lab import Says, gives, reply, writes
from project import brief, question, rows

import haltline


def reads(*paths):
    return Says(calls=[("read_file", {"path": path}) for path in paths])


def test_each_file_of_several_globs_is_one_item_unless_it_is_excluded(project, lab):
    for path in ("src/a.py", "src/old/b.py", "src/c_pb.py", "tools/d.py"):
        project.write(path, "x")
    globs = ["tools/*.py", "src/**/*.py", "./src/a.py", "typo/*.py"]
    project.plan(rows({"files": globs, "exclude": ["src/old", "**/*_pb.py"]}, context_files=["{{ item }}"]))
    lab.on("row", gives({}))
    (warning,) = project.json("check")["warnings"]
    assert 'no file matches "typo/*.py"' in warning["message"]
    haltline.run()
    assert project.states() == {"row:src/a.py": "done", "row:tools/d.py": "done"}


@pytest.mark.parametrize(
    ("for_each", "said"),
    [
        ({"files": ["a/*", "b/*"]}, 'no file matches "a/*" or "b/*"'),
        ({"files": "src/*", "exclude": "src/"}, "leaves out every file"),
        ({"files": "src/*", "exclude": "../src"}, 'holds ".."'),
    ],
)
def test_globs_that_give_no_items_are_refused(project, lab, for_each, said):
    project.write("src/a.py", "x")
    project.plan(rows(for_each))
    with pytest.raises(haltline.PlanError) as refusal:
        haltline.run()
    assert said in refusal.value.problems[0].message


def test_the_model_reads_what_the_brief_names_and_nothing_else(project, lab):
    for path in ("a.txt", "docs/in.md", "docs/out.txt", "other.txt"):
        project.write(path, f"text of {path}")
    project.plan(brief("a", context_files=["docs/*.md"], inline=False))
    looks = Says(calls=[("search_files", {"query": "text"}), ("list_files", {"path": "docs"})])
    lab.on("a", reads("a.txt", "docs/in.md", "docs/out.txt", "other.txt"), looks, writes({"a.txt": "new"}))
    assert haltline.run().state == "done"
    first, second, last = (seen.text for seen in lab.seen())
    assert "docs/in.md" in first and "text of" not in first
    assert "text of a.txt" in second and "text of docs/in.md" in second
    assert "text of docs/out" not in last and "text of other" not in last


def test_a_folder_past_the_limit_is_listed_and_a_long_list_is_cut(project, lab):
    for number in range(600):
        project.write(f"src/{number:03}", "x\n" * 8000)
    project.write("src/dump", "x" * 9_000_000)
    project.plan(brief("a", allowed_files=["src/"], inline=False))
    lab.on("a", Says(reply(files=[{"path": "src/599", "delete": True}])))
    assert haltline.run().state == "done" and not (project.root / "src/599").exists()
    (seen,) = lab.seen()
    assert len(seen.text) < 20_000 and "src/499" in seen.text and "src/500" not in seen.text


def test_a_file_that_changed_meanwhile_is_not_overwritten(project, lab):
    def after_a_persons_edit(_):
        project.write("a.txt", "mine")
        return writes({"a.txt": "the model's"})

    project.write("a.txt", "old")
    project.plan(brief("a", inline=False))
    lab.on("a", reads("a.txt"), after_a_persons_edit)
    haltline.run()
    assert (project.fault("a")[0], project.read("a.txt")) == ("bad_edit", "mine")


@pytest.mark.parametrize(("path", "lifts"), [("src/read", True), ("src/unread", False), ("src/new", True)])
def test_a_halt_is_lifted_only_by_what_the_model_would_see(project, lab, path, lifts):
    project.write("src/read", "old")
    project.write("src/unread", "old")
    project.plan(question("a", context_files=["src/*"], inline=False))
    lab.on("a", reads("src/read"), Says("Sure."), gives({}))
    haltline.run()
    project.write(path, "new")
    assert haltline.resume().state == ("done" if lifts else "halted")


def test_a_revision_does_not_go_on_from_an_old_reading(project, lab):
    project.write("a.txt", "first-version")
    project.plan(brief("a", inline=False))
    lab.on("a", reads("a.txt"), writes({"a.txt": "second"}), writes({"a.txt": "third"}))
    haltline.run()
    project.write("a.txt", "a person's")
    haltline.revise("a", note="Once more.")
    assert ["first-version" in seen.text for seen in lab.seen()] == [False, True, False]


def test_the_key_makes_nothing_stale_but_a_listed_file_does(project, lab):
    project.write("notes", "old")
    project.plan(question("a", context_files=["notes"]))
    lab.on("a", gives({}))
    haltline.run()
    project.plan(question("a", context_files=["notes"], inline=False))
    assert not haltline.status().units[0].stale
    project.write("notes", "new")
    assert haltline.status().units[0].stale
