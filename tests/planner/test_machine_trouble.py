"""Trouble on this machine halts no unit, and a bug halts only its own."""

import errno
import resource
import threading

import pytest
from lab import Says, gives
from project import question, rows, until

import haltline
from haltline.planner.engine.landing import apply
from haltline.planner.engine.sending import gate


def out_of_descriptors(*_):
    raise OSError(errno.EMFILE, "Too many open files")


@pytest.mark.parametrize(("hard", "slowed"), [(64, True), (1000, False)])
def test_a_low_limit_on_open_files_is_raised_or_slows_the_run(project, lab, hard, slowed):
    project.plan(rows(list(range(80)), canary=0), concurrency=80)
    lab.on("row", Says(gives({}).text, after=0.3))
    run = project.start("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard)))
    said, _ = run.communicate(timeout=120)
    assert (run.returncode, len(lab.seen()), "ulimit -n" in said) == (0, 80, slowed), said


def test_the_replies_in_flight_are_kept_when_a_unit_runs_out(project, lab, monkeypatch):
    ran_out = threading.Event()
    assess = apply.assess_reply

    def assess_all_but_a(unit, *args):
        if unit.id == "a":
            ran_out.set()
            out_of_descriptors()
        return assess(unit, *args)

    project.plan(question("a"), question("b"), question("c"), concurrency=2)
    lab.on("a", lambda _: until(lambda: lab.seen("b")) and gives({}))
    lab.on("b", Says(gives({}).text, after=ran_out))
    lab.on("c", gives({}))
    with monkeypatch.context() as patched:
        patched.setattr(apply, "assess_reply", assess_all_but_a)
        assert "Too many open files" in project.cli("run", code=3)
    assert project.states() == {"a": "pending", "b": "done", "c": "pending"}
    assert (haltline.resume().state, len(lab.seen())) == ("done", 3)


def test_a_call_that_could_not_be_made_is_made_at_the_next_resume(project, lab, monkeypatch):
    project.write("notes", "the notes")
    project.plan(question("a", browse=["notes"]))
    lab.on("a", Says(calls=[("read_file", {"path": "notes"})]), gives({}))
    with monkeypatch.context() as patched:
        patched.setattr(gate, "browse", out_of_descriptors)
        project.cli("run", code=3)
    assert project.states() == {"a": "pending"}
    unit = haltline.resume().units[0]
    assert (unit.state, unit.failed_calls, len(lab.seen())) == ("done", 0, 2) and "the notes" in lab.seen()[1].text


def test_a_bug_halts_its_unit_and_keeps_its_traceback(project, lab, monkeypatch):
    monkeypatch.setattr(apply, "assess_reply", lambda *_: 1 / 0)
    project.plan(question("a"))
    lab.on("a", gives({}))
    haltline.run()
    assert project.fault("a") == ("internal_error", "exception")
    assert "_judge_and_land" in project.last("a").traceback and "ZeroDivisionError" in project.last("a").traceback
