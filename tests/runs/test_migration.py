"""A ledger of format 1 takes today's format in one step, with the first thing that is recorded."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing

from lab import gives

import haltline
from haltline.protocol import events
from haltline.runs.storage.ledger import FORMAT, for_writing


def format_and_events(project):
    with closing(sqlite3.connect(project.root / ".haltline/ledger.db")) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], db.execute("SELECT * FROM events").fetchall()


def test_reading_leaves_an_old_ledger_as_it_is_and_so_does_a_refused_run(project):
    stored = project.restore("format-1")
    for command in ("status", "inspect", "queue", "stats", "diff", "report", "export", "check"):
        project.cli(command)
    project.write("plan.yaml", "briefs: [")
    project.cli("run", code=2)
    assert (project.root / ".haltline/ledger.db").read_bytes() == (stored / "ledger.db").read_bytes()


def open_until(step, root):
    """Write to the ledger, and be killed as the nth statement from the start of that write begins."""
    steps = itertools.count()

    def passing(_statement=None):
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    with for_writing(root) as ledger:
        ledger._db.set_trace_callback(passing)
        ledger._files.note_commit = lambda *_: passing()  # after the commit, and before its mark
        ledger.append("plan", "", 1.0, events.Closed())
        ledger.commit()


def test_a_kill_at_any_step_of_the_upgrade_leaves_one_format_or_the_other_whole(project, lab):
    project.restore("format-1")
    status, (_, old_events) = project.json("status"), format_and_events(project)
    outcomes = []
    for step in itertools.count():
        shutil.rmtree(project.root / ".haltline")
        project.restore("format-1")
        child = multiprocessing.get_context("spawn").Process(target=open_until, args=(step, project.root))
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
        assert project.json("status") == status
        found, now = format_and_events(project)
        assert now[: len(old_events)] == old_events
        outcomes.append((found, len(now) - len(old_events)))
    assert len(outcomes) > 4 and set(outcomes) == {(1, 0), (FORMAT, 1)}


def test_an_upgrade_lifts_no_halt_and_makes_nothing_stale(project, lab):
    project.restore("format-1")
    before = {unit.id: unit for unit in haltline.status().units if unit.state in ("done", "halted", "held")}
    lab.on("paused", gives({}))
    haltline.run()
    after = {unit.id: unit for unit in haltline.status().units}
    assert format_and_events(project)[0] == FORMAT
    assert {"halted", "lost"} <= before.keys() and all(after[name] == unit for name, unit in before.items())
    assert not any(unit.stale for unit in after.values())
    assert {seen.tag for seen in lab.seen()} <= {"paused"}
