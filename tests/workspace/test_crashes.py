"""Whatever ends the process, resume finishes the work, and no recorded reply is paid for again."""

import itertools
import os
import resource
import shutil
import signal
import sqlite3
import tempfile
import threading
from contextlib import closing

import crashing
import pytest
from confining import need_copies
from crashing import FORKS
from lab import Says, gives, reply, writes
from project import brief, further, is_alive, question, unconfined, until

import haltline

OLD = {"keep": "one\n", "gone": "two\n", "new/deep": None}
NEW = {"keep": "ONE\n", "gone": None, "new/deep": "three\n"}
CHANGE = writes(
    [{"path": path, "content": text} if text else {"path": path, "delete": True} for path, text in NEW.items()]
)


def crashes(project, step, command="run"):
    child = FORKS.Process(target=crashing.run_until, args=(step, project.root, dict(os.environ), command))
    child.start()
    child.join(60)
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode != 0


def reset(project, verify, **keys):
    for entry in project.root.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    project.lab.log.clear()
    project.write("keep", OLD["keep"])
    project.write("gone", OLD["gone"])
    project.plan(brief("a", allowed_files=list(OLD), verify=verify, **keys))


def files(project):
    assert not list(project.root.rglob("*.haltline-staged"))
    return {path: project.read(path) for path in OLD}


@pytest.fixture
def copies(project, monkeypatch, tmp_path_factory):
    """Lists the private copies that exist."""
    need_copies(project.root)
    folder = tmp_path_factory.mktemp("copies")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return lambda: list(folder.glob("haltline-verify-*"))


@pytest.mark.parametrize(("verify", "ending", "wanted"), [("true", "done", NEW), *further(("false", "halted", OLD))])
def test_a_crash_at_every_step(project, lab, verify, ending, wanted):
    lab.on("a", CHANGE)
    met = set()
    for step in itertools.count():
        reset(project, verify, isolate=False)
        if not crashes(project, step):
            break
        half_done = {path: project.read(path) for path in OLD} not in (OLD, NEW)
        (unit,) = haltline.resume().units
        lost = unit.fault is not None and unit.fault.kind == "interrupted"
        met |= {"lost"} if lost else {"half done"} if half_done else set()
        assert (unit.state, files(project)) == (("halted", OLD) if lost else (ending, wanted)), step
        assert len(lab.seen()) <= haltline.status().usage.requests == 1, step
        if lost:
            assert (haltline.resume(resend=True).units[0].state, files(project)) == (ending, wanted)
    assert met == {"lost", "half done"} and step > 18


@pytest.mark.parametrize(
    ("verify", "ending", "wanted"),
    [("echo more >> keep", "done", NEW | {"keep": "ONE\nmore\n"}), *further(("false", "halted", OLD))],
)
def test_a_crash_at_every_step_of_the_merge_queue(project, lab, copies, verify, ending, wanted):
    lab.on("a", CHANGE)
    lab.on("b", writes({"b.txt": "b"}))
    met = set()
    for step in itertools.count():
        reset(project, verify)
        a = brief("a", allowed_files=list(OLD), verify=verify, isolate=True)
        project.plan(a, brief("b", verify="test -e b.txt", isolate=True), on_halt="continue")
        if not crashes(project, step):
            break
        left = {path: project.read(path) for path in OLD}
        assert all(left[path] in (OLD[path], wanted[path]) for path in OLD), step  # never what is unverified
        met |= {"copy left"} if copies() else set()
        met |= {"half done"} if left not in (OLD, wanted) else set()
        lost = {unit.id for unit in haltline.resume().units if unit.fault and unit.fault.kind == "interrupted"}
        assert files(project) == (OLD if "a" in lost else wanted) and not copies(), step
        assert project.read("b.txt") == (None if "b" in lost else "b"), step
        assert len(lab.seen()) <= haltline.status().usage.requests == 2, step
        if lost:
            haltline.resume(resend=True)
        assert (project.states(), files(project)) == ({"a": ending, "b": "done"}, wanted), step
    assert met == ({"copy left", "half done"} if ending == "done" else {"copy left"})


def test_a_crash_at_every_step_of_an_undo(project, lab):
    lab.on("a", CHANGE)
    states = set()
    for step in itertools.count():
        reset(project, "true")
        haltline.run()
        if not crashes(project, step, "undo"):
            break
        state = haltline.resume().units[0].state
        assert (state, files(project)) in [("done", NEW), ("held", OLD)], step
        states.add(state)
    assert step > 12 and states == {"done", "held"}


def in_verify(project, lab):
    project.write("a.txt", "old")
    project.plan(
        brief(
            "a", verify=unconfined("test -e ../pid || { setsid sleep 100 & echo $! > ../new; mv ../new ../pid; wait; }")
        )
    )
    lab.on("a", writes({"a.txt": "new"}))
    run = project.start("run")
    return run, until(lambda: project.read("../pid")).strip()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_verify_dies_with_haltline_and_gives_no_verdict(project, lab, ending):
    run, pid = in_verify(project, lab)
    with pytest.raises(haltline.Busy):
        haltline.resume()
    run.send_signal(ending)
    assert run.wait(20) == (-9 if ending == signal.SIGKILL else 130)
    until(lambda: not is_alive(pid), 10)
    assert project.read("a.txt") == ("new" if ending == signal.SIGKILL else "old")  # a killed process undoes nothing
    assert (haltline.resume().state, project.read("a.txt"), len(lab.seen())) == ("done", "new", 1)


def test_recovery_leaves_an_edited_file_alone_and_halts(project, lab):
    run, _ = in_verify(project, lab)
    run.kill(), run.wait()
    project.write("a.txt", "mine")
    haltline.resume()
    assert (project.fault("a"), project.read("a.txt"), len(lab.seen())) == (
        ("bad_edit", "changed_after_crash"),
        "mine",
        1,
    )
    assert project.read(f"{haltline.inspect('a').fault.message.rpartition(' ')[2]}/a.txt") == "old"


def test_another_plan_recovers_the_files_before_it_reads_them(project, lab):
    run, _ = in_verify(project, lab)
    run.kill(), run.wait()
    lab.on("b", gives({}))
    haltline.run(project.head(briefs=[question("b", context_files=["a.txt"])]))
    assert "old" in lab.seen("b")[0].text and project.read("a.txt") == "old"


def test_a_second_ctrl_c_abandons_the_request(project, lab):
    project.plan(brief("a"))
    lab.on("a", Says(after=threading.Event()))
    run = project.start("run")
    until(lab.seen)
    run.send_signal(signal.SIGINT)
    while "Ctrl-C again" not in run.stdout.readline():
        assert run.poll() is None
    run.send_signal(signal.SIGINT)
    assert (run.wait(20), project.fault("a")[0]) == (130, "interrupted")


@pytest.mark.parametrize("room", [0, 60_000, 150_000])
def test_a_full_disk_sends_nothing_off_the_record(project, lab, room):
    project.plan(*(brief(name) for name in "abcdef"), concurrency=1)
    for name in "abcdef":
        lab.on(name, Says(reply({f"{name}.txt": name * 9000})))
    run = project.start("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    said = run.communicate(timeout=60)[0]
    assert run.returncode == 3 and "cannot write" in said and "Traceback" not in said
    assert len(lab.seen()) <= haltline.status().usage.requests
    assert haltline.resume("plan.yaml", resend=True).state == "done"
    assert all(project.read(f"{name}.txt") == name * 9000 for name in "abcdef") and len(lab.seen()) <= 7


def test_a_file_that_cannot_be_staged_keeps_its_reply(project, lab, monkeypatch):
    def no_room(_):
        raise OSError(28, "No space left on device")

    reset(project, "true")
    lab.on("a", CHANGE)
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", no_room)
        assert "No space left" in project.cli("run", code=3)
    assert files(project) == OLD
    assert (haltline.resume().state, files(project), len(lab.seen())) == ("done", NEW, 1)


def test_the_ledger_is_private_append_only_and_refuses_a_newer_format(project, lab):
    project.plan(question("a"))
    lab.on("a", gives({}))
    haltline.run()
    file = project.root / ".haltline/ledger.db"
    assert (file.parent.stat().st_mode & 0o077, project.read(".haltline/.gitignore")) == (0, "*\n")
    with closing(sqlite3.connect(file)) as db:
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            db.execute("DELETE FROM events")
        db.rollback()
        db.execute("PRAGMA user_version = 99")
    before = file.read_bytes()
    assert all("format 99" in project.cli(command, code=2) for command in ("run", "status"))
    assert file.read_bytes() == before
    file.write_bytes(b"not a database" * 100)
    assert all("cannot read the ledger" in project.cli(command, code=2) for command in ("run", "status"))
