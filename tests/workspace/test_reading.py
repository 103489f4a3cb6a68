"""Listing and reading the workspace: what cannot be sent, what is not yet verified, and what the machine lacks."""

import errno
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lab import gives, writes
from project import KEY, brief, question, rows, until

import haltline
from haltline.protocol.globs import Index, matches
from haltline.workspace.read import Files


def spelled(*steps):
    return st.lists(st.sampled_from(steps), min_size=1, max_size=3).map("/".join)


@given(st.lists(spelled("a", "ab", "b.c", "[a]"), unique=True), spelled("a", "*", "**", "?b", "*.c", "[a]*"))
def test_the_index_finds_just_what_a_glob_matches(files, pattern):
    assert Index(files).matching(pattern) == [path for path in files if matches(pattern, path)]


def failing(monkeypatch, name, code):
    def scandir(path, real=os.scandir):
        if str(path).endswith(name):
            raise OSError(code, os.strerror(code))
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)


def test_check_names_each_file_and_only_their_units_halt(project, lab):
    for name, content in {"a": b"\0", "b": b"fine", "c": b"\xff"}.items():
        project.write(f"docs/{name}", content)
    project.plan(rows(list("abcd"), context_files=["docs/{{ item }}"], canary=0), on_halt="continue")
    warnings = " ".join(warning["message"] for warning in project.json("check")["warnings"])
    assert [name for name in "abcd" if f"docs/{name}" in warnings] == ["a", "c", "d"]
    lab.on("row", gives({}))
    haltline.run()
    assert list(project.states().values()) == ["halted", "done", "halted", "halted"]


@pytest.mark.parametrize("unit", [rows({"files": "src/**/*.py"}), brief("a", context_files=["src/"])])
def test_a_folder_that_cannot_be_read_is_named(project, monkeypatch, unit):
    project.write("src/a.py", "a")
    project.write("src/shut/b.py", "b")
    project.plan(unit)
    failing(monkeypatch, "shut/", errno.EACCES)
    assert "src/shut/ cannot be read" in project.cli("check")


def test_a_lack_of_descriptors_is_no_fact_about_a_file(project, monkeypatch):
    def no_descriptors(_):
        raise OSError(errno.EMFILE, "Too many open files")

    project.write("src/a", "a")
    files = Files(project.root)
    failing(monkeypatch, "src/", errno.EMFILE)
    monkeypatch.setattr(Path, "read_bytes", no_descriptors)
    for ask, path in ((files.read, "src/a"), (files.digest, "src/a"), (files.matching, "src/")):
        with pytest.raises(OSError, match="open files"):
            ask(path)


def test_a_glob_sees_a_change_at_once_if_haltline_made_it_and_soon_otherwise(project):
    files = Files(project.root)
    assert files.matching("**/*.md") == []
    project.write("d/a.md", "a")
    files.note_change()
    assert files.matching("**/*.md") == ["d/a.md"]
    project.write("d/b.md", "b")
    until(lambda: files.matching("**/*.md") == ["d/a.md", "d/b.md"], 5)


def test_items_are_the_files_as_they_stand_without_unverified_work(project, lab):
    for name in ("deleted", "kept", "removed"):
        project.write(f"src/{name}", "x")
    verify = "touch src/made; rm src/removed; touch ../began; sleep 1; false"
    first = brief("a", allowed_files=["src/"], verify=verify, sandbox=False)
    project.plan(first, question("g"), rows({"files": "src/*"}, needs=["g"]), on_halt="continue")
    lab.on("a", writes([{"path": "src/ghost", "content": "x"}, {"path": "src/deleted", "delete": True}]))
    lab.on("g", lambda _: until(lambda: project.read("../began") is not None) and gives({}))
    lab.on("row", gives({}))
    haltline.run()
    done = dict.fromkeys(("g", "row:src/deleted", "row:src/kept", "row:src/removed"), "done")
    assert (project.states(), len(lab.seen("row"))) == ({"a": "halted", **done}, 3)


def test_items_from_a_result_are_true_values_that_are_never_sent_stored_or_shown(project, lab):
    project.plan(question("a"), rows({"from": "a", "path": "/rows"}, verify=f"grep -q {KEY[-7:]} $HALTLINE_ITEM"))
    lab.on("a", gives({"rows": [f"key {KEY}"]}))
    lab.on("row", gives({}))
    assert haltline.run().state == "done" and "Row [key [redacted LAB_KEY]]" in lab.seen("row")[0].text
    assert KEY.encode() not in project.stored()
    assert [command for command in ("status", "export") if KEY in project.cli(command)] == []
