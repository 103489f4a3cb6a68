"""Git decides what is ignored, and --commit is green only for files that are in the commit."""

import shutil
import subprocess

import pytest
from lab import writes
from project import brief, need

import haltline
from haltline.workspace.browse import browse
from haltline.workspace.read import Files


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
    assert files.matching("./") == files.find_allowed("./").files == files.matching("**") == shown
    assert [name for name in hidden + shown if files.is_ignored(name, ["./"])] == hidden
    assert browse(files, ["./"], "list_files", {}).output.split("\n") == shown
    assert files.matching("build/") == ["build/out", "build/tracked"]
    assert files.matching("**/*.log") == ["a.log", "keep.log", "tracked.log"]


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
        assert len(files.find_allowed("out/").files) == number + 1
    assert len(started) < 10
    repo.write(".gitignore", "[1-9]*\n")
    assert files.find_allowed("out/").files == ["out/0"]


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


def lines(top, bottom, end="\n"):
    return end.join([top, *"12345", bottom, ""])


@pytest.fixture
def typed(repo, lab):
    """A person has changed the last line of a.txt, and unit "a" is about to change its first."""
    repo.write("a.txt", lines("old", "old"))
    repo.git("add", ".")
    repo.git("commit", "-qm", "start")
    repo.write("a.txt", lines("old", "mine"))
    repo.plan(brief("a"))
    lab.on("a", writes({"a.txt": lines("one", "mine")}), writes({"a.txt": lines("two", "mine")}))
    return repo


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_persons_edit_of_the_same_file_stays_out_of_each_commit(typed, is_staged):
    if is_staged:
        typed.git("add", "a.txt")
    for word, redo in (("one", []), ("two", ["a"])):
        assert haltline.run(commit=True, redo=redo).notes == []
        assert (typed.git("show", "HEAD:a.txt"), typed.read("a.txt")) == (lines(word, "old"), lines(word, "mine"))
        assert typed.git("status", "--short", "a.txt") == ("M  a.txt\n" if is_staged else " M a.txt\n")


def test_an_edit_is_parted_in_a_file_whose_line_endings_git_converts(typed):
    typed.git("config", "core.autocrlf", "true")
    typed.write("a.txt", lines("old", "mine", "\r\n"))
    typed.cli("run", "--commit")
    assert (typed.git("show", "HEAD:a.txt"), typed.read("a.txt")) == (lines("one", "old"), lines("one", "mine", "\r\n"))


def test_a_file_is_left_out_if_the_edits_cannot_be_parted(typed, lab):
    typed.write("untracked", "mine\n")
    typed.plan(brief("a", allowed_files=["a.txt", "untracked", "new"]))
    lab.on("a", writes({"a.txt": lines("old", "mine, mended"), "untracked": "mine\nmore\n", "new": "new"}))
    said = typed.json("run", "--commit", code=3)
    assert said["uncommitted"] == ["a.txt", "untracked"] and "cannot be parted" in said["notes"][0]
    assert typed.git("show", "--name-only", "--format=") == "new\n"


def test_a_commit_is_taken_back_if_a_hook_adds_the_persons_edit(typed):
    hook(typed, "git add a.txt")
    assert "a hook added all of a.txt" in typed.cli("run", "--commit", code=3)
    assert (typed.git("log", "--format=%s"), typed.git("status", "--short", "a.txt")) == ("start\n", " M a.txt\n")


def test_a_file_that_a_hook_formats_is_committed_as_the_hook_left_it(repo, lab):
    hook(repo, "echo tidy | tee a.txt stamp; git add a.txt stamp")
    repo.plan(brief("a"))
    lab.on("a", writes({"a.txt": "raw"}))
    repo.cli("run", "--commit")
    assert (repo.git("show", "HEAD:a.txt"), repo.git("status", "--short")) == ("tidy\n", "?? plan.yaml\n")


def test_nothing_is_committed_into_a_merge(typed):
    typed.write(".git/MERGE_HEAD", typed.git("rev-parse", "HEAD"))
    assert "a merge is under way" in typed.cli("run", "--commit", code=3)


def test_units_that_share_a_file_in_a_subfolder_each_get_their_own_commit_later(project, lab):
    start(project, "..")
    project.plan(brief("a"), brief("b", allowed_files=["a.txt"]))
    lab.on("a", writes({"a.txt": "one\n"}))
    lab.on("b", writes({"a.txt": "two\n"}))
    project.cli("run")
    project.cli("resume", "--commit")
    assert [project.git("show", f"{commit}:work/a.txt") for commit in ("HEAD~", "HEAD")] == ["one\n", "two\n"]
    assert project.git("status", "--short", "a.txt") == ""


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
