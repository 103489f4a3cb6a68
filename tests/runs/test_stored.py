"""Workspaces that released versions wrote, each with a ledger that holds every kind of record."""

import itertools
import json
import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from typing import get_args

import pytest
from lab import gives
from project import REPOSITORY

import haltline
from haltline.protocol import events
from haltline.runs.storage.ledger import FORMAT, for_writing

STORED = REPOSITORY / "tests/stored"
# Where the release that wrote a ledger gave a wrong result for it.
CORRECTED = {"gone": {"state": "skipped", "reason": "it left the plan, which closed its halt"}}

# A format's ledger is stored when the format is released. Until then, what it adds is listed here.
RELEASED_FORMAT = 1
UNRELEASED_EVENTS = {"worked", "exited", "batch_opened", "batch_begun", "batch_submitted", "returned"}


@pytest.fixture(params=range(1, RELEASED_FORMAT + 1))
def stored(request, project):
    return project.restore(f"format-{request.param}")


def holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def format_and_events(project):
    with closing(sqlite3.connect(project.root / ".haltline/ledger.db")) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], db.execute("SELECT * FROM events").fetchall()


def test_every_kind_of_event_is_stored_or_belongs_to_a_format_not_yet_released(tmp_path):
    assert len(list(STORED.glob("format-?"))) == RELEASED_FORMAT
    assert RELEASED_FORMAT + bool(UNRELEASED_EVENTS) == FORMAT
    with closing(sqlite3.connect(shutil.copy(STORED / f"format-{RELEASED_FORMAT}/ledger.db", tmp_path))) as db:
        found = {json.loads(body)["type"] for (body,) in db.execute("SELECT body FROM events")}
    assert found == {kind.__struct_config__.tag for kind in get_args(events.Event)} - UNRELEASED_EVENTS


def test_it_opens_whole(project, stored):
    for unit, expected in json.loads((stored / "expected.json").read_text()).items():
        assert holds(project.json("inspect", unit), expected | CORRECTED.get(unit, {})), unit
    assert "+committed" in haltline.diff("file").diff
    project.cli("report")
    assert "+committed" in project.read("report.html")
    assert project.json("stats")["rows"]
    assert {"halted", "held"} <= {ticket["unit"] for ticket in project.json("queue")["tickets"]}


def test_it_resumes_and_pays_for_nothing_twice(project, lab, stored):
    lab.on("paused", gives({}))
    lab.on("lost", gives({}))
    haltline.run(resend=True)
    assert sorted(seen.tag for seen in lab.seen()) == ["lost", "paused"] and "the notes" in lab.seen("paused")[0].text
    assert {unit: state for unit, state in project.states().items() if state != "done"} == {
        "halted": "halted",
        "held": "held",
        "skipped": "skipped",
    }
    assert haltline.resolve("held", "accept").passed
    assert (project.read("held.txt"), project.read("crashed.txt")) == ("held\n", "crashed\n")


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
        ledger._custody.note_commit = lambda *_: passing()  # after the commit, and before its mark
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
