"""Work on a branch leaves the checkout alone, is tested as the branch has it, and is never lost."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import typer
import yaml
from confining import AGENT, DONE, as_nobody, by_agent, confine_by, need_copies, runs
from lab import Says, gives, reply, writes
from project import KEY, brief, question, until

import haltline
from haltline.cli import app
from haltline.protocol.suggested import with_branch
from haltline.system.branches import FOLDER

HELLO = writes({"a.txt": "hello\n"})
BROKEN = Says("not JSON")
APPROVES = Says(reply(verdict="approve", findings=[]))


def begin(project, files=None, ignored=""):
    """The files are committed. The plan is not, as a plan often is not."""
    for path, content in {".gitignore": ignored, "old.txt": "old\n", **(files or {})}.items():
        project.write(path, content)
    Path.home().joinpath(".gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.invalid\n")
    project.git("init", "-q", "-b", "main")
    project.git("add", ".", ":!plan.yaml")
    project.git("commit", "-qm", "Begin")


def commit_on(project, branch, path, content):
    """A person adds a commit, even while haltline has the branch."""
    folder = str(project.root.parent / "by-hand")
    project.git("worktree", "add", "-q", "--force", folder, branch)
    Path(folder, path).write_text(content)
    project.git("-C", folder, "add", path)
    project.git("-C", folder, "commit", "-qnm", "By hand")
    project.git("worktree", "remove", "--force", folder)


def subjects(project, branch):
    return [line.partition(":")[0] for line in project.git("log", "--format=%s", branch).splitlines()]


def script(project, path, text):
    project.write(path, f"#!/bin/sh\nset -e\n{text}\n")
    (project.root / path).chmod(0o755)


def test_the_checkout_is_left_alone_and_the_record_outlives_the_branch(project, lab):
    project.plan(brief("a"))
    begin(project)
    project.write("old.txt", "staged\n")
    project.git("add", "old.txt")
    project.write("a.txt", "mine\n")
    before = project.git("status", "--short", "--branch"), (project.root / ".git/index").read_bytes()
    lab.on("a", HELLO)
    assert project.json("check", "--branch", "fix/a")["requests"] == 1
    assert project.git("branch", "--list", "fix/a") == ""
    assert haltline.run(branch="fix/a").state == "done"
    assert (project.root / ".git/index").read_bytes() == before[1]
    assert (project.git("status", "--short", "--branch"), project.read("a.txt")) == (before[0], "mine\n")
    assert (project.git("show", "fix/a:a.txt", "fix/a:old.txt"), project.states()) == ("hello\nold\n", {"a": "pending"})

    project.git("reset", "-q", "--hard")
    (project.root / "a.txt").unlink()
    for words in ("switch fix/a", "switch main", "merge fix/a", "branch -d fix/a", "clean -xfdq -e plan.yaml"):
        project.git(*words.split())
    assert haltline.status(branch="fix/a").state == "done" and "+hello" in haltline.diff(branch="fix/a").diff
    assert project.git("branch", "--list", "fix/a") == ""
    assert haltline.run(haltline.load(), branch="fix/a").state == "done" and len(lab.seen()) == 1


def test_a_branch_that_was_thrown_away_does_not_pass_for_done(project, lab):
    project.plan(brief("a"))
    begin(project)
    lab.on("a", HELLO)
    haltline.run(branch="x")
    project.git("branch", "-D", "x")
    assert "its files were put back" in project.cli("run", "--branch", "x", code=3)
    project.cli("run", "--branch", "x", "--fresh")
    assert project.git("show", "x:a.txt") == "hello\n"


def test_what_cannot_be_a_branch_is_refused_before_anything_is_sent(project, lab):
    project.plan(brief("a"))
    assert "needs a git repository" in project.cli("run", "--branch", "x", code=2)
    project.git("init", "-q", "-b", "main")
    assert "no commit yet" in project.cli("run", "--branch", "x", code=2)
    begin(project)
    for name in ("", "a b", "a..b", "../x", "-f", "HEAD", "@", "@{-1}", "x.lock", "x/"):
        assert "git does not take" in project.cli("run", f"--branch={name}", code=2)
    assert "use --commit" in project.cli("run", "--branch", "main", code=2)
    project.git("worktree", "add", "-q", "../other")
    assert f"checked out in {project.root.parent}/other" in project.cli("run", "--branch", "other", code=2)
    assert "git says" in project.cli("run", "--branch", "main/x", code=2)
    for command in (["status"], ["resume"], ["resolve", "--skip"]):
        assert "nothing has run here" in project.cli(*command, "--branch", "typo", code=2)
    assert not lab.seen() and project.git("branch", "--format=%(refname:short)").split() == ["main", "other"]


@pytest.mark.parametrize(
    ("way", "folder", "keys"),
    [
        ("namespaces", "", {}),
        ("old bubblewrap", "packages/app", {"isolate": False}),
        ("namespaces", "packages/app", {"sandbox": False}),
    ],
)
def test_verify_finds_the_branch_at_the_checkouts_path_with_its_ignored_files(
    project, lab, monkeypatch, way, folder, keys
):
    confine_by(way, project.root, monkeypatch)
    begin(project, {"packages/app/code.txt": "committed\n", "gone.txt": ""}, "venv/\nbuilt\n.env\n")
    project.git("switch", "-qc", "x")
    project.git("rm", "-q", "gone.txt")
    project.git("commit", "-qm", "Remove")
    project.git("switch", "-q", "main")
    top = project.root
    if not folder:  # This checkout is itself a linked worktree.
        project.git("worktree", "add", "-q", "../linked")
        top = top.parent / "linked"
    project.root = top
    script(project, "venv/run", f"cat {top / folder}/a.txt {top}/packages/app/code.txt")
    project.write("packages/app/code.txt", "edited\n")
    for path in ("mine.txt", ".env", "data/.env", "packages/app/.env"):
        project.write(path, "TOKEN=3f9a71c2e8b44d06\n")
    project.root = top / folder
    monkeypatch.chdir(project.root)
    haltline.load({**project.head(), "briefs": [brief("a")]}, branch="x")
    (top / "built").touch()  # of the checkout's code, and after the branch's files were written
    lines = [
        f"test $({top}/venv/run | tr -d '\\n') = hellocommitted",
        f"test ! -e {top}/mine.txt -a ! -e {top}/gone.txt -a ! -e .haltline/ledger.db",
        f"test -e {top}/built -a {top}/packages/app/code.txt -nt {top}/built",
        'test "$(git branch --show-current) $(git status --short)" = "x ?? a.txt"',
        f"git add a.txt; git commit -qm 'In the copy'; touch {top}/venv/made; echo more >> {top}/built",
        f"test {'' if 'sandbox' in keys else '!'} -s {top}/.env",
        f"test {'' if 'sandbox' in keys else '!'} -s {top}/data/.env",
    ]
    project.plan(brief("a", verify="\n".join(["set -x", *lines]), **keys))
    lab.on("a", HELLO)
    assert haltline.run(branch="x").state == "done", haltline.inspect("a", branch="x").attempts[-1].verify.output
    assert subjects(project, "x") == ["a", "Remove", "Begin"]
    assert not (top / "venv/made").exists() and (top / "built").read_text() == ""
    assert not [file for file in (project.root / ".haltline").rglob("*") if file.name in (".env", "built")]


@pytest.mark.parametrize("way", ["landlock", "no overlays"])
def test_without_a_copy_verify_is_refused_and_hooks_still_run(project, lab, monkeypatch, way):
    confine_by(way, project.root, monkeypatch)
    begin(project, ignored="hooks/\n")
    for keys in ({"verify": "true"}, {"verify": "true", "sandbox": False}, {"agent": {"command": ["true"]}}):
        project.plan(brief("a", **keys))
        assert "would find the checkout's code" in project.cli("run", "--branch", "x", code=2)
    assert not lab.seen()
    script(project, "hooks/pre-commit", "echo the hook says $(cat a.txt); false")
    project.git("config", "core.hooksPath", "hooks")
    project.plan(brief("a"))
    lab.on("a", HELLO)
    assert "the hook says hello" in project.cli("run", "--branch", "x", code=3)


def test_an_agent_works_on_the_branch(project, lab):
    need_copies(project.root)
    project.plan(by_agent())
    begin(project, {"agent.py": AGENT}, "node_modules/\n")
    project.write("node_modules/tool", "installed\n")
    project.write("old.txt", "edited\n")
    lab.on("a", runs("(pwd; git branch --show-current; cat old.txt node_modules/tool) > a.txt"), DONE)
    project.cli("run", "--branch", "x")
    assert project.git("show", "x:a.txt").split() == [str(project.root), "x", "old", "installed"]


@pytest.mark.parametrize("hooks", [None, ".husky/_", "untracked"])
def test_hooks_run_with_the_checkouts_tools_on_the_branchs_files(project, lab, hooks):
    need_copies(project.root)
    project.plan(brief("a"))
    begin(project, ignored="node_modules/\n")
    project.git("init", "-q", "../library")
    project.git("-C", "../library", "commit", "-q", "--allow-empty", "-m", "Begin")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "library")
    project.git("commit", "-qm", "Library")
    script(project, "node_modules/.bin/format", f"sed -i s/hello/HELLO/ {project.root}/a.txt")
    hook = (
        "test $(git branch --show-current) = x; git status; git -C library log; node_modules/.bin/format; git add a.txt"
    )
    script(project, f"{hooks or '.git/hooks'}/pre-commit", hook)
    project.write(".husky/_/.gitignore", "*")
    project.write("a.txt", "hello from the checkout\n")
    if hooks:
        project.git("config", "core.hooksPath", hooks)
    lab.on("a", HELLO)
    project.cli("run", "--branch", "x")
    assert (project.git("show", "x:a.txt"), project.read("a.txt")) == ("HELLO\n", "hello from the checkout\n")


def test_the_plan_and_its_untracked_data_come_from_the_checkout(project, lab, monkeypatch):
    begin(project, {"tracked.md": "as committed", "src/done.py": ""}, ".env\nnotes/\n")
    monkeypatch.delenv("LAB_KEY")
    files = {".env": f"LAB_KEY={KEY}", "rows.csv": "id\n1\n", "spec.md": "the spec", "notes/n.md": "a note"}
    for path, content in (files | {"tracked.md": "as edited", "src/unfinished.py": "half of it"}).items():
        project.write(path, content)
    row = question("row", for_each="rows.csv", key="id", context_files=["spec.md", "tracked.md", "notes/", "src/"])
    project.write("briefs/row.yaml", yaml.safe_dump(row))
    project.plan("briefs/*.yaml", env_file=".env")
    lab.on("row", gives({}))
    assert project.json("check", "--branch", "x")["requests"] == 1
    assert "does not have your edits of tracked.md" in project.cli("run", "--branch", "x")
    sent = lab.seen()[0].text
    assert all(words in sent for words in ("the spec", "a note", "as committed")) and "half of it" not in sent
    assert KEY.encode() not in b"".join(f.read_bytes() for f in (project.root / ".haltline").rglob("*") if f.is_file())
    (project.root / "rows.csv").unlink()
    project.write("rows.csv", "id\n1\n2\n")
    project.cli("resume", "--branch", "x")
    assert len(haltline.export(branch="x")) == 2 and subjects(project, "x") == ["Begin"]


def test_a_persons_commits_are_kept_and_tested(project, lab):
    need_copies(project.root)
    project.plan(brief("a"), brief("b", needs=["a"], verify="test -e between -a -e during"))
    begin(project)

    def meanwhile(event):
        if event.type == "sent":
            commit_on(project, "x", "during", "")

    lab.on("a", HELLO)
    lab.on("b", writes({"b.txt": "b\n"}))
    haltline.run(branch="x", only=["a"], on_event=meanwhile)
    commit_on(project, "x", "between", "")
    assert haltline.resume(branch="x").state == "done"
    assert subjects(project, "x") == ["b", "By hand", "a", "By hand", "Begin"]
    assert project.git("-C", f"{FOLDER}/x", "status", "--short") == ""


def test_work_that_waits_for_its_commit_survives_whatever_happens_to_the_branch(project, lab, monkeypatch):
    project.plan(brief("a"), brief("r", allowed_files=[], reviews=["a"]))
    begin(project)
    lab.on("a", HELLO)
    lab.on("r", BROKEN, APPROVES)
    assert haltline.run(branch="x").state == "halted" and subjects(project, "x") == ["Begin"]
    project.git("switch", "-q", "x")
    assert "is checked out in" in project.cli("resume", "--branch", "x", code=2)
    project.git("switch", "-q", "main")
    commit_on(project, "x", "a.txt", "in the way\n")
    assert "That work is safe" in project.cli("resume", "--branch", "x", code=2)
    project.git("branch", "-f", "x", "main")
    commit_on(project, "x", "beside", "")
    moved = project.root.rename(project.root.with_name("moved"))
    monkeypatch.chdir(moved)
    assert haltline.experiment("r", reason="Again.", branch="x").passed
    assert subjects(project, "x") == ["a", "By hand", "Begin"] and project.git("show", "x:a.txt") == "hello\n"


def test_a_kill_during_a_commit_blocks_nothing_and_loses_nothing(project, lab):
    project.plan(brief("a"))
    begin(project)
    started = project.root.parent / "started"
    script(
        project,
        ".git/hooks/pre-commit",
        f"test -e {started} || (touch {started} $(git rev-parse --git-dir)/index.lock; sleep 60)",
    )
    lab.on("a", HELLO)
    child = project.start("run", "--branch", "x")
    until(started.exists)
    assert "The branch x is running: haltline status --branch x" in project.cli("status")
    os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    assert "The branch x has work that is not committed" in project.cli("status")
    project.git("switch", "-q", "x")
    project.git("switch", "-q", "main")
    project.cli("resume", "--branch", "x")
    assert (project.git("show", "x:a.txt"), len(lab.seen())) == ("hello\n", 1)
    assert "branch" not in project.cli("status")


def test_branches_run_at_once_and_a_decision_reaches_its_own(project, lab):
    project.plan(brief("a"), brief("b"), on_halt="continue")
    begin(project)
    gate = threading.Event()
    lab.on("a", BROKEN)
    lab.on("b", lambda _: gate.wait(60) and writes({"b.txt": "b\n"}))
    threads = [threading.Thread(target=haltline.run, kwargs={"branch": name}) for name in ("one", "two")]
    try:
        for thread in threads:
            thread.start()
        until(lambda: len(lab.seen()) == 4 and haltline.status(branch="two").counts["halted"])
        assert "the decision goes to it" in project.cli("resolve", "a", "--skip", "--branch", "two")
        assert "haltline status --branch one" in project.cli("run", "--branch", "one", code=4)
    finally:
        gate.set()
        for thread in threads:
            thread.join()
    assert [haltline.status(branch=name).state for name in ("one", "two")] == ["halted", "done"]
    (project.root / "plan.yaml").unlink()
    said = project.cli("status", code=2)
    assert "The branch one needs a person for 1 unit: haltline status --branch one" in said
    assert "The branch two is done" in said
    project.git("branch", "-D", "one")
    assert "The branch one" not in project.cli("status", code=2)


def test_every_suggested_command_carries_the_branch(project, lab):
    name, words = "it's/a$x", "Then run haltline status."
    project.plan(brief("a"), brief("b"), brief("c", needs=["a"]), on_halt="continue")
    begin(project)
    lab.on("a", BROKEN)
    lab.on("b", writes({"b.txt": words}))
    said = project.cli("run", "--branch", name, code=3)
    project.plan(brief("a"), brief("b", task="Anew <<b>>"), brief("c", needs=["a"]), on_halt="continue")
    for command in ("status", "status --summary", "inspect", "inspect a", "queue", "check", "log a", "stats"):
        said += project.cli(*command.split(), "--branch", name) + project.cli(
            *command.split(), "--branch", name, "--json"
        )
    for command, code in (("resume", 3), ("inspect zzz", 2), ("revise c", 2), ("run --redo a", 2)):
        said += project._invoke([*command.split(), "--branch", name], code).output
    said += project.cli("export", "--branch", name) + "\n".join(haltline.inspect("a", branch=name).next)
    suggested = re.findall(r"(?<!Then run )haltline (?!is |has )([a-z]+)(.{0,10})", said)
    assert len(suggested) > 30 and [each for each in suggested if each[1] != " --branch "] == []
    assert shlex.split(haltline.status(branch=name).next[0])[2:4] == ["--branch", name]
    assert f"+{words}" in project.cli("diff", "--branch", name)
    project.cli("report", "--branch", name)
    assert set(re.findall(r"haltline (?:inspect|resume|resolve|export)(.{9})", project.read("report.html"))) == {
        " --branch"
    }


def test_the_flag_is_known_for_every_command_that_has_a_record():
    for name in typer.main.get_command(app).commands.keys() - {"demo", "init", "schema", "skill", "worker"}:
        assert with_branch(with_branch(f"See: haltline {name}.", "x"), "y") == f"See: haltline {name} --branch x."


def test_a_branch_at_work_uncovers_nothing_to_a_verify_in_the_checkout(project, lab):
    need_copies(project.root)
    project.plan(brief("a", verify="test ! -e .haltline -a ! -e .env"))
    begin(project, ignored=".env\n")
    project.write(".env", "TOKEN=3f9a71c2e8b44d06\n")
    for number in range(20):  # as that many runs on branches would, since the order of these names is by chance
        (project.root / FOLDER / str(number)).mkdir(parents=True)
        os.link(project.root / ".env", project.root / FOLDER / str(number) / ".env")
    lab.on("a", HELLO)
    assert haltline.run().state == "done"


def test_what_an_agent_installs_reaches_verify_and_not_the_checkout(project, lab):
    need_copies(project.root)
    verify = "test -e node_modules/old -a -e node_modules/second"
    project.plan(
        by_agent(allowed_files=["package.json"], verify=verify, sandbox={"network": [f"127.0.0.1:{lab.server_port}"]})
    )
    begin(project, {"agent.py": AGENT}, "node_modules/\n")
    project.write("node_modules/old", "")
    lab.on("a", runs("echo 1 > package.json; touch node_modules/first"), DONE, runs("touch node_modules/second"), DONE)
    assert haltline.run(branch="x").state == "halted"
    assert haltline.revise("a", branch="x").passed
    assert [file.name for file in (project.root / "node_modules").iterdir()] == ["old"]


def test_the_checkouts_secrets_are_masked_in_what_verify_prints(project, lab):
    need_copies(project.root)
    project.plan(brief("a", verify="git remote -v; cat data/.env; false", sandbox=False))
    begin(project, ignored="data/\n")
    project.git("remote", "add", "origin", "https://me:9c1e77b04d5a3f68e2@example.invalid/repo")
    project.write("data/.env", "TOKEN=3f9a71c2e8b44d06\n")
    lab.on("a", HELLO)
    haltline.run(branch="x")
    said = haltline.inspect("a", branch="x").attempts[-1].verify.output
    assert "example.invalid" in said and "TOKEN=" in said and "9c1e77b0" not in said and "3f9a71c2" not in said


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_an_ordinary_user_gets_the_copy_and_the_hooks_too(project, lab):
    need_copies(project.root)
    project.plan(brief("a", verify="venv/test"))
    begin(project, ignored="venv/\n")
    script(project, "venv/test", f"grep -q hello {project.root}/a.txt; git status")
    script(project, ".git/hooks/pre-commit", "venv/test; touch venv/hook-ran")
    lab.on("a", HELLO)
    argv = [*as_nobody(project.root.parent), sys.executable, "-m", "haltline", "run", "--branch", "x"]
    ran = subprocess.run(argv, capture_output=True, text=True)
    assert (ran.returncode, project.read("venv/hook-ran")) == (0, ""), ran.stdout + ran.stderr
