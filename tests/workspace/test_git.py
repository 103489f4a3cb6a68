"""Git decides what is ignored, and --commit is green only for files that are in the commit."""

import shutil
import subprocess

import pytest
from lab import writes
from project import brief, need

import haltline
from haltline.planner.workspace.browse import browse
from haltline.planner.workspace.read import Files


def start(project, at="."):
    need(shutil.which("git"), "git")
    project.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    project.git("init", "-q", at)


@pytest.fixture
def repo(project):
    start(project)
    return project


def make(project, *names):
    for name in names:
        project.write(name, "text\n")


def test_a_subfolder_is_shown_what_git_would_list(repo):
    repo.write(".gitignore", ".env\nbuild/\n*.log\n!keep.log\n")
    repo.write(".git/info/exclude", "notes\n")
    repo.write("../.config/git/ignore", "*.swp\n")
    hidden = [".env", "notes", "a.swp", "a.log", "build/out"]
    shown = [":odd é", "build/tracked", "keep.log", "main.py", "tracked.log"]
    make(repo, *(f"web/{name}" for name in hidden + shown))
    repo.git("add", "-f", "web/tracked.log", "web/build/tracked")
    files = Files(repo.root / "web")
    assert files.matching("./") == files.allowed_by("./") == files.matching("**") == shown
    assert [name for name in hidden + shown if files.is_ignored(name, ["./"])] == hidden
    assert browse(files, ["./"], "list_files", {}).output.split("\n") == shown
    assert files.matching("build/") == ["build/out", "build/tracked"]
    assert files.matching("**/*.log") == ["a.log", "keep.log", "tracked.log"]
    assert ".env" in files.without_git.matching("./")


def test_a_nested_repository_and_a_linked_work_tree(repo):
    repo.write(".gitignore", ".env\n*.log\n")
    start(repo, "sub")
    repo.write("sub/.git/info/exclude", "own\n")
    make(repo, "sub/.env", "sub/own", "sub/a.log", "sub/code")
    repo.git("-C", "sub", "add", "a.log")
    assert Files(repo.root).matching("sub/") == ["sub/a.log", "sub/code"]
    repo.git("add", ".gitignore")
    repo.git("commit", "-qm", "start")
    repo.git("worktree", "add", "-q", "../linked")
    make(repo, "../linked/web/.env", "../linked/web/code")
    assert Files(repo.root / "../linked/web").matching("./") == ["code"]


@pytest.mark.parametrize("rule", ["scratch/", "*"])
def test_a_workspace_that_is_itself_ignored(repo, rule):
    repo.write(".gitignore", f"{rule}\n.env\n")
    repo.write("scratch/.gitignore", "*.tmp\n")
    make(repo, "scratch/src/.env", "scratch/src/a.tmp", "scratch/src/code")
    assert Files(repo.root / "scratch").matching("src/") == ["src/code"]


def test_nothing_is_sent_if_git_refuses_the_repository(repo, lab):
    make(repo, "src/code")
    repo.write(".git/config", "[broken")
    repo.plan(brief("a", context_files=["src/"]))
    assert "git refuses" in repo.cli("run", code=2) and not lab.seen()


def test_new_files_and_new_rules_are_seen_with_no_process_for_each(repo, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **keys: started.append(args) or popen(*args, **keys))
    files = Files(repo.root)
    for number in range(50):
        make(repo, f"out/{number}")
        assert len(files.allowed_by("out/")) == number + 1
    assert len(started) < 10
    repo.write(".gitignore", "[1-9]*\n")
    assert files.allowed_by("out/") == ["out/0"]


def hook(project, script):
    project.write(".git/hooks/pre-commit", f"#!/bin/sh\n{script}\n")
    (project.root / ".git/hooks/pre-commit").chmod(0o755)


@pytest.mark.parametrize(
    ("prepare", "why"),
    [
        (lambda repo: repo.write(".gitignore", "d/\n"), "git ignores it"),
        (lambda repo: start(repo, "d"), "submodule"),
        (lambda repo: hook(repo, "git rm -q --cached d/x"), "a hook"),
    ],
)
def test_a_file_that_is_left_out_is_named_and_the_rest_is_committed(repo, lab, prepare, why):
    prepare(repo)
    repo.plan(brief("a", allowed_files=["a.txt", "d/x"]))
    lab.on("a", writes({"a.txt": "a", "d/x": "x"}))
    said = repo.json("run", "--commit", code=3)
    assert (said["uncommitted"], repo.states()) == (["d/x"], {"a": "done"}) and why in said["notes"][0]
    assert repo.git("ls-tree", "-r", "--name-only", "HEAD") == "a.txt\n"
    assert repo.json("resume", "--commit", code=3)["uncommitted"] == ["d/x"]


def test_a_file_edited_since_is_named_one_last_time(repo, lab):
    hook(repo, "exit 1")
    repo.plan(brief("a"))
    lab.on("a", writes({"a.txt": "a"}))
    repo.cli("run", "--commit", code=3)
    repo.write("a.txt", "mine")
    assert "edited after" in repo.cli("resume", code=3)
    repo.cli("resume")


def test_only_a_commit_with_earlier_edits_warns_of_them(repo, lab):
    make(repo, "a.txt", "b.txt")
    repo.git("add", ".")
    repo.git("commit", "-qm", "start")
    repo.write("a.txt", "mine\n")
    repo.plan(brief("a"), brief("b"))
    lab.on("a", writes({"a.txt": "mine\nmore\n"}))
    lab.on("b", writes({"b.txt": "one"}), writes({"b.txt": "two"}))
    assert haltline.run(commit=True).notes == ["The commit of a also holds earlier edits to a.txt."]
    assert haltline.run(commit=True, redo=["b"]).notes == []


def test_work_that_was_done_without_the_flag_is_committed_by_the_next_run_with_it(project, lab):
    project.plan(brief("a"), brief("b", verify="grep -q right b.txt"), on_halt="continue")
    project.write("../.gitconfig", "[user]\nname = Tester\nemail = tester@example.com\n")
    project.git("init", "-q")
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("b", writes({"b.txt": "wrong"}), writes({"b.txt": "right"}))
    project.cli("run", "--commit", code=3)
    haltline.revise("b")
    for _ in range(2):
        project.cli("resume", "--commit")
        assert project.git("log", "--format=%s").splitlines() == ["b: Did the work.", "a: Did the work."]
