"""A commit waits for its judges, lands on the run's branch, takes in a hook's mends, and tells of the whole change."""

import os
import signal

import crashing
import pytest
from lab import Says, reply, writes
from project import brief

import haltline

REJECT = Says(reply(verdict="reject", findings=["Mend it."]))
APPROVE = Says(reply(verdict="approve", findings=[]))
TIDIES = "grep -q MESSY a.txt || exit 0; sed s/MESSY/tidy/ a.txt > .git/new; cat .git/new > a.txt"


def review(*names, **keys):
    return brief("r", allowed_files=[], reviews=list(names), **keys)


def begin(project, *briefs, hook=None, **keys):
    project.plan(*briefs, **keys)
    project.git("init", "-q", "-b", "feature")
    project.git("config", "user.name", "Tester")
    project.git("config", "user.email", "tester@example.com")
    project.git("add", "-A")
    project.git("commit", "-qm", "Begin")
    if hook:
        project.write(".git/hooks/pre-commit", f"#!/bin/sh\n{hook}\n")
        (project.root / ".git/hooks/pre-commit").chmod(0o755)


def log(project, branch="HEAD"):
    return project.git("log", "--reverse", "--format=%s", branch).splitlines()[1:]


def says(summary, files):
    return Says(reply(files, summary=summary))


def test_rework_gives_one_commit_that_tells_of_the_whole_change(project, lab):
    begin(project, brief("a"), review("a", rework=1))
    project.git("config", "commit.cleanup", "strip")
    first = "Add a greeting\n\n# Why\n\nPeople like it.\nThey do."
    lab.on("a", says(first, {"a.txt": "rude\n"}), says("Be polite", {"a.txt": "kind\n"}))
    lab.on("r", REJECT, APPROVE)
    assert haltline.run(commit=True).notes == []
    assert "rude" not in project.git("log", "--patch") and log(project) == ["a: Add a greeting"]
    assert project.git("log", "-1", "--format=%B").strip() == f"a: {first}\n\nIt was then revised: Be polite"
    text = project.cli("report", "--format", "markdown")
    assert "`a` (via rework): `Add a greeting`\n  ```text\n  # Why\n\n  People like it.\n" in text
    assert "first line of at most" in lab.seen("a")[0].text and "first line" not in lab.seen("r")[0].text


@pytest.mark.parametrize("word", ["accept", "skip"])
def test_rejected_work_waits_until_a_person_overrules(project, lab, word):
    begin(project, brief("a"), review("a"))
    lab.on("a", writes({"a.txt": "rude\n"}))
    lab.on("r", REJECT)
    waits = "The work of a is not committed yet. It waits for r."
    assert waits in haltline.run(commit=True, only=["a"]).notes
    assert waits in haltline.resume().notes and waits in haltline.status().notes and log(project) == []
    project.cli("resolve", "r", f"--{word}")
    assert log(project) == ["a: Did the work."] and waits not in haltline.status().notes


def test_a_rejection_outlasts_the_undoing_of_other_work_and_a_mend_by_hand(project, lab):
    begin(project, brief("a"), brief("b"), brief("c"), review("a", "b"), review("c") | {"id": "s"}, on_halt="continue")
    for name in "abc":
        lab.on(name, writes({f"{name}.txt": "rude\n"}))
    lab.on("r", REJECT)
    lab.on("s", REJECT)
    haltline.run(commit=True)
    project.cli("undo", "a")
    assert "The work of b is not committed yet" in project.cli("resolve", "a", "--skip")  # which skips r too
    project.write("c.txt", "kind\n")
    assert "c.txt is not committed: it was edited" in project.cli("resolve", "s", "--skip", code=3)
    assert log(project) == []


def test_a_check_judges_all_that_it_rests_on_and_a_stage_only_its_own_row(project, lab):
    rows = brief("w", for_each=["x", "y"], allowed_files=["{{ item }}.txt"], canary=0)
    stage = {"id": "c", "for_each": {"after": "w"}, "verify": "test {{ item }} = x", "canary": 0}
    middle, suite = brief("m", allowed_files=[], needs=["a"]), {"id": "suite", "needs": ["m"], "verify": "false"}
    begin(project, rows, stage, brief("a"), middle, suite, on_halt="continue")
    lab.on("w", lambda seen: writes({"x.txt" if "x.txt" in seen.text else "y.txt": "text\n"}))
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("m", Says(reply()))
    notes = " ".join(haltline.run(commit=True).notes)
    assert log(project) == ["w:x: Did the work."] and "waits for c:y." in notes and "waits for suite." in notes


def test_work_on_top_of_a_rejected_draft_waits_and_shares_its_commit(project, lab):
    begin(project, brief("a"), brief("b", allowed_files=["a.txt"]), review("a"))
    lab.on("a", says("Begin a list", {"a.txt": "rude\n"}), writes({"a.txt": "kind\nmore\n"}))
    lab.on("b", says("Go on", {"a.txt": "rude\nmore\n"}))
    lab.on("r", REJECT, APPROVE)
    assert "The work of a, b is not committed yet. It waits for r." in haltline.run(commit=True).notes
    haltline.revise("a")
    assert haltline.resume().state == "done" and "rude" not in project.git("log", "--patch")
    assert log(project) == ["plan: Begin a list, and 1 more change"] and project.git("status", "--short") == ""


def test_an_owed_commit_lands_only_on_the_branch_on_which_the_run_began(project, lab):
    begin(project, brief("a"), review("a"))
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("r", APPROVE)
    haltline.run(commit=True, limit=1)
    project.git("switch", "-qc", "hotfix")
    assert "the run began on the branch feature" in haltline.resume(commit=True).notes[0]
    project.git("switch", "-q", "feature")
    haltline.resume()
    assert (log(project, "feature"), log(project, "hotfix")) == (["a: Did the work."], [])


def test_a_switch_while_a_hook_runs_leaves_no_commit_on_the_other_branch(project, lab):
    begin(project, brief("a"), hook="git symbolic-ref HEAD refs/heads/hotfix")
    project.git("branch", "hotfix")
    lab.on("a", writes({"a.txt": "a"}))
    assert haltline.run(commit=True).uncommitted == ["a.txt"] and log(project, "hotfix") == []


def test_a_squash_waits_for_the_end_of_the_plan_and_is_remembered(project, lab):
    begin(project, brief("a"), brief("b"))
    lab.on("a", says("Add a", {"a.txt": "a"}))
    lab.on("b", says("Add b", {"b.txt": "b"}))
    assert "the end of the plan" in haltline.run(squash=True, only=["a"]).notes[0] and log(project) == []
    haltline.resume()
    assert log(project) == ["plan: Add a, and 1 more change"] and project.git("status", "--short") == ""
    assert project.git("log", "-1", "--format=%b").strip() == "- a: Add a\n- b: Add b"


@pytest.mark.parametrize(("ending", "isolate"), [("exit 1", False), ("git add a.txt", None), ("exit 0", None)])
def test_a_hooks_mend_is_verified_and_becomes_the_units_change(project, lab, ending, isolate):
    begin(project, brief("a", verify="test -s a.txt", isolate=isolate), review("a"), hook=f"{TIDIES}; {ending}")
    lab.on("a", writes({"a.txt": "MESSY\n"}))
    lab.on("r", APPROVE)
    assert haltline.run(commit=True).notes == [] and log(project) == ["a: Did the work."]
    assert (project.git("show", "HEAD:a.txt"), project.git("status", "--short")) == ("tidy\n", "")
    assert "+tidy" in haltline.diff("a").diff and "+tidy" in haltline.diff().diff
    assert not any(unit.stale for unit in haltline.run(commit=True).units) and len(lab.seen()) == 2
    project.cli("undo", "a")
    assert project.read("a.txt") is None


@pytest.mark.parametrize("by_a_check", [False, True])
def test_a_mend_that_fails_verify_is_not_kept(project, lab, by_a_check):
    verify = {"verify": "grep -q MESSY a.txt"}
    briefs = [brief("a"), {"id": "suite", "needs": ["a"], **verify}] if by_a_check else [brief("a", **verify)]
    begin(project, *briefs, hook=f"{TIDIES}; git add a.txt")
    lab.on("a", writes({"a.txt": "MESSY\n"}))
    assert "a hook changed a.txt" in haltline.run(commit=True).notes[0]
    assert (log(project), project.read("a.txt")) == ([], "MESSY\n")
    (project.root / ".git/hooks/pre-commit").unlink()
    assert haltline.resume().uncommitted == [] and len(log(project)) == 1


def test_a_persons_edit_stays_out_of_a_mended_commit(project, lab):
    project.write("a.txt", "old\n1\n2\n3\nold\n")
    begin(project, brief("a"), hook=f"{TIDIES}; exit 1")
    project.write("a.txt", "old\n1\n2\n3\nmine\n")
    lab.on("a", writes({"a.txt": "MESSY\n1\n2\n3\nmine\n"}))
    assert haltline.run(commit=True).uncommitted == []
    assert (project.git("show", "HEAD:a.txt"), project.read("a.txt")) == (
        "tidy\n1\n2\n3\nold\n",
        "tidy\n1\n2\n3\nmine\n",
    )


def test_a_version_that_a_hook_cannot_mend_is_committed_with_the_later_one(project, lab):
    """Like pre-commit, this hook refuses what is staged, and leaves a file alone that has unstaged changes."""
    hook = f"git show :a.txt | grep -q MESSY || exit 0; git diff --quiet || exit 1; {TIDIES}; exit 1"
    begin(project, brief("a"), brief("b", allowed_files=["a.txt"]), review("a", "b"), hook=hook)
    lab.on("a", writes({"a.txt": "MESSY\n"}))
    lab.on("b", writes({"a.txt": "MESSY\nmore\n"}))
    lab.on("r", APPROVE)
    assert haltline.run(commit=True).notes == [] and project.git("show", "HEAD:a.txt") == "tidy\nmore\n"


def test_a_kill_while_a_mend_is_verified_leaves_the_commit_owed(project, lab):
    """Verify kills the run when it first sees the mended file, which it can do only outside a sandbox."""
    kills = "if grep -q tidy a.txt && mkdir .git/killed; then kill -9 $(cat .git/pid); fi"
    begin(project, brief("a", verify=kills, sandbox=False), review("a", rework=1), hook=f"{TIDIES}; git add a.txt")
    lab.on("a", writes({"a.txt": "rude\n"}), writes({"a.txt": "MESSY\n"}))
    lab.on("r", REJECT, APPROVE)
    child = crashing.FORKS.Process(target=crashing.run_until, args=(-1, project.root, dict(os.environ), "commit"))
    child.start()
    project.write(".git/pid", str(child.pid))
    child.join(60)
    assert (child.exitcode, log(project)) == (-signal.SIGKILL, [])
    assert haltline.resume().uncommitted == [] and len(log(project)) == 1 and len(lab.seen()) == 4
    assert (project.git("show", "HEAD:a.txt"), project.git("status", "--short")) == ("tidy\n", "")


LONG = "Add a function that formats a rate for people, such as 3 kB/s, and test it well"


@pytest.mark.parametrize(
    ("template", "summary", "message"),
    [
        (None, "## Add it\r\n\r\nSigned-off-by: Nobody", "a: Add it\n\n Signed-off-by: Nobody"),
        (None, LONG, f"a: {LONG[:66]}...\n\n{LONG[:71]}\n{LONG[72:]}"),
        ("fix: {{ summary }}\n\nRefs: 7", "Add it\n\nBecause.", "fix: Add it\n\nBecause.\n\nRefs: 7"),
        ("Update {{ id }}", "Add it\n\nBecause.", "Update a"),
    ],
)
def test_the_message(project, lab, template, summary, message):
    begin(project, brief("a"), commit_message=template)
    lab.on("a", says(summary, {"a.txt": "a"}))
    haltline.run(commit=True)
    assert project.git("log", "-1", "--format=%B").strip() == message
