"""A unit changes its allowed files, all or none, and nothing of a person's is lost."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from confining import need_copies
from hypothesis import given
from hypothesis import strategies as st
from lab import Says, gives, reply, writes
from project import KEY, brief, need, question, unconfined, until

import haltline
from haltline.planner.rules.edits import edited
from haltline.protocol.reply.judge import FileEdit


def edit(path, old, new):
    return {"path": path, "old": old, "new": new}


@pytest.mark.parametrize(
    ("before", "entry", "after"),
    [
        ("\ufeffa\r\nb\r\n", {"content": "a\nB\n"}, "\ufeffa\r\nB\r\n"),
        ("a\r\nb\nc\r\n", {"content": "a\nb\nnew\nc\n"}, "a\r\nb\nnew\nc\r\n"),
        ("a\r\nb", {"old": "b", "new": "b\nc"}, "a\r\nb\r\nc"),
        ("a\nb\n", {"old": "a\r\nb", "new": "x\r\ny"}, "x\ny\n"),
        ("a\r\nb\r\n", {"old": "\nb", "new": ""}, "a\r\n"),
        ("a\x0cb\u2028c\rd\n", {"old": "a", "new": "A"}, "A\x0cb\u2028c\rd\n"),
    ],
)
def test_untouched_bytes_stay_as_they_were(before, entry, after):
    assert edited([FileEdit("f", **entry)], "f".__eq__, lambda _: before)["f"][1] == after


LINES = st.lists(st.tuples(st.text("ab \t", max_size=3), st.sampled_from(["\n", "\r\n"])).map("".join)).map("".join)


@given(LINES, LINES, st.text("xy\n", max_size=6))
def test_an_edit_changes_only_its_own_span(head, tail, new):
    after = edited([FileEdit("f", old="OLD", new=new)], "f".__eq__, lambda _: f"{head}OLD{tail}")["f"][1]
    assert after.startswith(head) and after.endswith(tail)
    assert after[len(head) : len(after) - len(tail)].replace("\r\n", "\n") == new


@pytest.mark.parametrize(("second", "after", "cause"), [("B", "C", None), ("absent", "A", "old_missing")])
def test_two_edits_to_one_file_land_in_order_or_not_at_all(project, lab, second, after, cause):
    project.write("a.txt", "A")
    project.plan(brief("a"))
    lab.on("a", writes([edit("a.txt", "A", "B"), edit("./a.txt", second, "C")]))
    fault = haltline.run().units[0].fault
    assert (project.read("a.txt"), fault and fault.cause) == (after, cause)


@pytest.mark.parametrize(
    ("entries", "fault"),
    [
        ({"SRC/x": ""}, "out_of_scope"),
        ({"src/.GIT/config": ""}, "out_of_scope"),
        ({"src/.git./config": ""}, "out_of_scope"),
        ({"src/.haltline/x": ""}, "out_of_scope"),
        ({"src\\..\\x": ""}, "out_of_scope"),
        ({"src/x\0": ""}, "out_of_scope"),
        ({"src/" + "x" * 300: ""}, "out_of_scope"),
        ({"src/": ""}, "out_of_scope"),
        ({"src/inside": "through a link"}, "out_of_scope"),
        ({"src/new": "", "src/NEW": ""}, "bad_edit"),
        ({"src/new": "", "src/new/below": ""}, "bad_edit"),
        ({"src/new": "", "src/folder": ""}, "bad_edit"),
        ({"src/new": "", "src/latin": "x"}, "bad_edit"),
        ({"src/new": "", "src/.env": "x"}, "bad_edit"),
        ([edit("src/aaa", "aa", "b")], "bad_edit"),
        ([{"path": "src/absent", "delete": True}], "bad_edit"),
    ],
)
def test_a_reply_that_does_not_fit_leaves_every_file_alone(project, lab, entries, fault):
    def tree():
        return {p: p.is_file() and p.read_bytes() for p in project.root.rglob("*") if ".haltline" not in p.parts}

    files = {
        ".gitignore": ".env",
        "src/.env": "private",
        "src/latin": b"caf\xe9",
        "src/folder/f": "",
        "src/aaa": "aaa",
        "kept": "",
    }
    for path, content in files.items():
        project.write(path, content)
    (project.root / "src/inside").symlink_to("../kept")
    project.plan(brief("a", allowed_files=["src/"]))
    lab.on("a", writes(entries))
    before = tree()
    haltline.run()
    assert (project.fault("a")[0], tree()) == (fault, before)
    assert "private" not in lab.seen()[0].text


def test_a_file_that_cannot_be_edited_faithfully_is_refused_by_name(project, lab):
    project.write("a.txt", "é".encode("utf-16"))
    project.write("../secret", "outside")
    (project.root / "link").symlink_to("../secret")
    project.plan(brief("a"), question("b", context_files=["link"]))
    said = project.cli("run", code=2)
    assert "a.txt is not UTF-8" in said and "link is a link that leads outside" in said and not lab.seen()


def test_a_formatter_may_run_in_verify_and_undo_takes_it_all_back(project, lab):
    project.write("gen/old.sh", "old")
    (project.root / "gen/old.sh").chmod(0o750)
    project.plan(brief("a", allowed_files=["gen/"], verify="echo tidy >> gen/deep/new; echo made > gen/also"))
    lab.on("a", writes([{"path": "gen/deep/new", "content": "new\n"}, {"path": "gen/old.sh", "delete": True}]))
    haltline.run()
    assert all(line in haltline.diff("a").diff for line in ("+tidy", "+made", "-old"))
    project.cli("undo", "a")
    assert [(p.name, p.stat().st_mode & 0o777) for p in (project.root / "gen").iterdir()] == [("old.sh", 0o750)]
    assert project.states() == {"a": "held"}
    haltline.resolve("a", "accept", verify=False)
    assert (project.read("gen/deep/new"), project.read("gen/also")) == ("new\ntidy\n", "made\n")


def test_what_changes_during_a_failed_verify_is_rolled_back_and_kept(project, lab):
    project.write("a.txt", "old\n")
    project.plan(brief("a", verify=unconfined("echo meanwhile >> a.txt; false")))
    lab.on("a", writes({"a.txt": "new\n"}))
    message = haltline.run().units[0].fault.message
    assert project.read("a.txt") == "old\n"
    assert project.read(f"{message.rpartition(' ')[2]}/a.txt") == "new\nmeanwhile\n"


def test_undo_after_a_redo_keeps_the_edit_made_between_them(project, lab):
    project.plan(brief("a"))
    lab.on("a", writes({"a.txt": "one\n"}), writes([edit("a.txt", "one", "two")]))
    haltline.run()
    project.write("a.txt", "one\nmine\n")
    haltline.run(redo=["a"])
    project.cli("undo", "a")
    assert project.read("a.txt") == "mine\n"


def test_units_that_share_a_file_are_undone_together_and_held_when_it_is_reset(project, lab):
    project.write("log", "0")
    project.plan(*(brief(name, allowed_files=["log"]) for name in "ab"))
    lab.on("a", writes({"log": "1"}))
    lab.on("b", writes({"log": "2"}))
    haltline.run()
    assert "has changed since" in project.cli("undo", "a", code=2)
    project.cli("undo", "*", "--yes")
    assert project.read("log") == "0"
    haltline.resolve("a", "accept"), haltline.resolve("b", "accept")
    project.write("log", "0")
    assert project.states() == {"a": "held", "b": "held"} and haltline.inspect("b").state == "held"


def test_a_later_unit_may_remove_what_an_earlier_one_made(project, lab):
    project.plan(brief("a"), brief("b", allowed_files=["a.txt"]))
    lab.on("a", writes({"a.txt": "for now"}))
    lab.on("b", writes([{"path": "a.txt", "delete": True}]))
    haltline.run()
    assert project.states() == {"a": "done", "b": "done"}


def test_no_unit_is_verified_against_anothers_unverified_change(project, lab):
    project.plan(
        brief("a", verify=unconfined("touch ../began; sleep 0.5; false")),
        brief("b", verify="! test -e a.txt"),
        on_halt="continue",
    )
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("b", lambda _: until((project.root.parent / "began").exists) and writes({"b.txt": "b"}))
    haltline.run()
    assert project.states() == {"a": "halted", "b": "done"}


def test_verifies_that_are_not_exclusive_overlap(project, lab):
    def meets(own, other):
        return {
            "run": f"touch ../{own}; until test -e ../{other}; do sleep 0.02; done",
            "exclusive": False,
            "sandbox": False,
            "timeout": 20,
        }

    project.plan(brief("a", verify=meets("a", "b")), brief("b", verify=meets("b", "a")))
    for name in "ab":
        lab.on(name, writes({f"{name}.txt": name}))
    assert haltline.run().state == "done"


def test_a_halted_unit_keeps_its_place_before_those_that_share_its_files(project, lab):
    project.write("src/old.py", "")
    briefs = [
        brief("a", allowed_files=["src/a.py"]),
        question("b", context_files=["src/*.py"]),
        question("c", browse=["src/"]),
    ]
    project.plan(*briefs, brief("d", allowed_files=["other/a.py"]), on_halt="continue")
    lab.on("a", Says("no"))
    lab.on("d", writes({"other/a.py": "d"}))
    haltline.run()
    assert project.states() == {"a": "halted", "b": "pending", "c": "pending", "d": "done"}
    assert '"b" waits for "a"' in project.cli("check")


def test_verify_gets_no_credential_and_its_output_is_bounded(project, lab, monkeypatch):
    monkeypatch.setenv("COPY", f"Bearer {KEY}")
    monkeypatch.setenv("OPENAI_API_KEY", "another-dummy")
    project.plan(brief("a", verify=unconfined("env > ../env; echo first; head -c 20000000 <(yes); echo last; exit 3")))
    lab.on("a", writes({"a.txt": "a"}))
    haltline.run()
    output = project.last("a").verify.output
    assert output.startswith("first") and output.endswith("last\n") and len(project.stored()) < 10**6
    assert "dummy" not in project.read("../env") and "HALTLINE_RESULT" in project.read("../env")


@pytest.mark.parametrize(
    "swap", ["ln -sf ../other d/{}", "rm d/{0}; mkdir d/{0}; touch d/{0}/x", "rm d/{0}; mkfifo d/{0}"]
)
def test_a_rollback_moves_aside_what_took_a_files_place(project, lab, swap):
    project.write("d/old", "mine")
    project.write("other", "other")
    (project.root / "d/old").chmod(0o750)
    verify = f"{swap.format('old')}; {swap.format('new')}; false"
    project.plan(brief("a", allowed_files=["d/old", "d/new"], verify=verify, isolate=False))
    lab.on("a", writes({"d/old": "x", "d/new": "x"}))
    copies = haltline.run().units[0].fault.message.rpartition(" ")[2]
    assert [(p.name, p.lstat().st_mode) for p in (project.root / "d").iterdir()] == [("old", 0o100750)]
    assert (project.read("d/old"), project.read("other")) == ("mine", "other")
    assert sorted(p.name for p in (project.root / copies / "d").iterdir()) == ["new", "old"]


@pytest.mark.parametrize("swap", ["ln -s elsewhere d", "touch d"])
def test_a_rollback_moves_aside_what_took_a_folders_place(project, lab, swap):
    project.write("d/f", "mine")
    project.write("elsewhere/f", "other")
    project.plan(brief("a", allowed_files=["d/f", "b"], verify=unconfined(f"rm -r d; {swap}; false")))
    lab.on("a", writes({"d/f": "x", "b": "x"}))
    message = haltline.run().units[0].fault.message
    assert project.read("d/f") == "mine" and os.path.lexists(f"{message.rpartition(' ')[2]}/d")
    assert (project.read("elsewhere/f"), project.read("b")) == ("other", None)


def test_undo_removes_only_the_folders_that_the_unit_made(project, lab):
    (project.root / "kept/empty").mkdir(parents=True)
    project.plan(brief("a", allowed_files=["kept/"]))
    lab.on("a", writes({"kept/empty/made/deep/f": "x"}))
    haltline.run()
    project.cli("undo", "a")
    assert list((project.root / "kept").rglob("*")) == [project.root / "kept/empty"]


def test_a_same_size_rollback_is_seen_by_caches(project, lab):
    project.write("m.py", "n = 1\n")
    stamp = f"{sys.executable} -c 'import m, os; print(m.n, int(os.stat(m.__file__).st_mtime))'"
    project.plan(brief("a", allowed_files=["m.py"], verify=unconfined(f"{stamp} > ../during; false")))
    lab.on("a", writes({"m.py": "n = 2\n"}))
    haltline.run()
    during, after = project.read("../during").split(), os.popen(stamp).read().split()
    assert (during[0], after[0]) == ("2", "1") and during[1] != after[1]


def test_in_place_the_sandbox_has_no_network_and_writes_only_the_workspace(project, lab):
    need_copies(project.root)
    project.git("init", "-q")
    reach = f"import socket; socket.create_connection(('127.0.0.1', {lab.server_port}), 2)"
    project.write(".gitignore", "inside\n")
    barred = ["touch .git/x", "ls .haltline/lock", f'python -c "{reach}"']
    script = " && ! ".join(['touch inside ../outside "$TMPDIR/x" && grep -q 7 "$HALTLINE_RESULT"', *barred])
    project.plan(question("a", verify={"run": script, "sandbox": True}, isolate=False))
    lab.on("a", gives({"n": 7}))
    assert haltline.run().state == "done", project.last("a").verify
    assert (project.read("inside"), project.read("../outside")) == ("", None)


def test_a_verify_with_no_bash_to_run_it_is_refused_before_sending(project, lab, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    project.plan(brief("a", verify="true"))
    assert "install bash" in project.cli("run", code=2) and not lab.seen()


@pytest.fixture
def repository(project):
    need(shutil.which("git"), "git")
    project.git("init", "-q")
    project.git("config", "user.name", "Test")
    project.git("config", "user.email", "test@example.invalid")
    for path in ("old", "mine", "app/i/page"):
        project.write(path, "one\n")
    project.write(".gitignore", "*.log\n")
    project.git("add", ".")
    project.git("commit", "-qm", "start")
    return project


def test_each_done_unit_gets_one_commit_of_its_own_files(repository, lab):
    repository.write("mine", "staged\n")
    repository.write("app/i/page", "unstaged\n")
    repository.git("add", "mine")
    repository.plan(brief("a", allowed_files=["app/[id]/page", "old", "x.log"]), brief("b", needs=["a"]))
    entries = [
        {"path": "app/[id]/page", "content": "p"},
        {"path": "old", "delete": True},
        {"path": "x.log", "content": "l"},
    ]
    lab.on("a", Says(reply(entries, summary="$(touch hit) --amend")))
    lab.on("b", writes({"b.txt": "b"}))
    assert "x.log is not committed" in repository.cli("run", "--commit", code=3)
    log = repository.git("log", "-2", "--name-status", "--format=%s").split("\n")
    assert list(filter(None, log)) == [
        "b: Did the work.",
        "A\tb.txt",
        "a: $(touch hit) --amend",
        "A\tapp/[id]/page",
        "D\told",
    ]
    assert repository.git("status", "--short").splitlines() == [" M app/i/page", "M  mine", "?? plan.yaml"]


def test_a_commit_that_a_hook_refuses_is_said_and_made_at_the_next_resume(repository, lab):
    repository.write(".git/hooks/pre-commit", "#!/bin/sh\necho not today; exit 1")
    (hook := repository.root / ".git/hooks/pre-commit").chmod(0o755)
    repository.plan(brief("a"))
    lab.on("a", writes({"a.txt": "a"}))
    assert "not today" in repository.cli("run", "--commit", code=3)
    hook.unlink()
    haltline.resume()
    assert repository.git("log", "-1", "--format=%s") == "a: Did the work.\n"


def test_commit_needs_a_repository(project, lab):
    project.plan(brief("a"))
    assert "git repository" in project.cli("run", "--commit", code=2) and not lab.seen()


def test_a_diff_applies_with_git(repository, lab):
    repository.write("crlf", "a\r\nb")
    repository.plan(brief("a", allowed_files=["crlf", "old", "new"], approve=True))
    lab.on("a", writes([edit("crlf", "b", "c\nd"), {"path": "old", "delete": True}, {"path": "new", "content": "n\n"}]))
    haltline.run()
    with (repository.root / "../patch").open("wb") as patch:
        repository.start("diff", "a", stdout=patch, stderr=-3).wait()
    repository.git("apply", "../patch")
    assert [repository.read(path) for path in ("crlf", "old", "new")] == ["a\r\nc\r\nd", None, "n\n"]
