"""A unit's change is one record over all of its attempts, whoever edited the file in between."""

import random

import pytest
from lab import Says, reply, writes
from project import brief

import haltline
from haltline.protocol.events import Change
from haltline.protocol.secrets import Secrets
from haltline.runs.contents import Contents
from haltline.runs.storage.ledger import in_memory
from haltline.runs.whole_change import whole_change

REJECT = Says(reply(verdict="reject", findings=["Mend it."]))
APPROVE = Says(reply(verdict="approve", findings=[]))
ORIGINAL = "".join(f"line {number}\n" for number in range(30))


def edit(old, new):
    return writes([{"path": "app.py", "old": old, "new": new}])


def repository(project):
    project.git("init", "-q")
    project.git("config", "user.name", "Tester")
    project.git("config", "user.email", "tester@example.com")
    project.git("add", "-A")
    project.git("commit", "-qm", "Begin")


@pytest.fixture
def two_authors(project, lab):
    project.write("app.py", ORIGINAL)
    review = brief("review", allowed_files=[], reviews=["a", "b"], rework=1)
    project.plan(brief("a", allowed_files=["app.py"]), brief("b", allowed_files=["app.py"]), review)
    lab.on("a", edit("line 0\n", "a first\n"), edit("line 10", "a second"))
    lab.on("b", edit("line 29", "b first"), edit("line 20", "b second"))
    lab.on("review", REJECT, APPROVE)
    repository(project)


def test_the_reviewer_diff_and_undo_have_all_of_a_units_work_and_no_more(project, lab, two_authors):
    assert haltline.run().state == "done"
    assert "+a first" in lab.seen("review")[1].text
    added = [line for line in haltline.diff("a").diff.splitlines() if line.startswith("+") and line[1] != "+"]
    assert added == ["+a first", "+a second"] and not haltline.diff().notes
    assert "has changed since a wrote it" in project.cli("undo", "a", code=2)
    project.cli("undo", "?", "--yes")
    assert (project.read("app.py"), haltline.diff().diff) == (ORIGINAL, "")


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("turns", ["apart", "on neighbouring lines", "one taken back"])
def test_the_commits_come_to_the_files(project, lab, two_authors, at_once, turns):
    if turns == "on neighbouring lines":
        lab.on("b", edit("line 1\n", "b first\n"), edit("line 11", "b second"))
    if turns == "one taken back":
        lab.on("b", edit("line 1\n", "b first\n"), edit("b first", "line 1"))
    haltline.run(commit=at_once)
    assert haltline.run(commit=True).uncommitted == []
    assert project.git("status", "--short") == "" and "a second" in project.read("app.py")


@pytest.mark.parametrize("at_once", [True, False])
def test_what_is_taken_back_leaves_the_commits_too(project, lab, at_once):
    project.write("conf", "safe\n")
    project.plan(brief("a", allowed_files=["conf", "scratch"]))
    repository(project)
    taken_back = [{"path": "conf", "content": "safe\n"}, {"path": "scratch", "delete": True}]
    lab.on("a", writes({"conf": "unsafe\n", "scratch": "x"}), writes(taken_back))
    haltline.run(commit=True)
    haltline.revise("a", commit=at_once)
    haltline.resume(commit=True)
    assert (project.git("show", "HEAD:conf"), project.git("status", "--short")) == ("safe\n", "")


@pytest.mark.parametrize("seed", range(30))
def test_taking_the_whole_change_back_leaves_just_what_others_did(seed):
    """Every edit is at a line of its own, so the oracle is the file with only the others' edits made."""
    chance = random.Random(seed)
    both, only_others = ([[line] for line in ORIGINAL.splitlines(True)] for _ in range(2))
    with in_memory() as ledger:
        contents, steps = Contents(ledger, Secrets()), []

        def stored(file):
            return contents.put_text("".join(line for place in file for line in place))

        for turn, place in enumerate(chance.sample(range(0, 30, 3), 7)):
            before, kept = stored(both), both[place]
            both[place] = chance.choice([[], [f"new {turn}\n"], [*kept, f"new {turn}\n", f"more {turn}\n"]])
            if turn % 2:
                only_others[place] = both[place]
            else:
                steps.append(Change("file", before, stored(both)))
        assert whole_change(steps, contents) == (Change("file", stored(only_others), stored(both)),)


def test_a_file_that_was_committed_is_not_committed_again_with_one_that_was_left_out(project, lab):
    project.write("kept", "old\n")
    project.write(".gitignore", "ignored\n")
    project.plan(brief("a", allowed_files=["kept", "ignored"]))
    repository(project)
    lab.on("a", writes({"kept": "one\n", "ignored": "x"}), writes({"kept": "two\n"}))
    assert haltline.run(commit=True).uncommitted == ["ignored"]
    assert haltline.revise("a", commit=True).uncommitted == ["ignored"]
    assert project.git("show", "HEAD:kept") == "two\n"
