"""Workspaces that released versions wrote, each with a ledger that holds every kind of record."""

import json
import shutil
import sqlite3
from contextlib import closing
from typing import get_args

import pytest
from lab import gives
from project import REPOSITORY

import haltline
from haltline.protocol import events
from haltline.runs.ledger import FORMAT

STORED = REPOSITORY / "tests/stored"
# Where the release that wrote a ledger gave a wrong result for it.
CORRECTED = {"gone": {"state": "skipped", "reason": "it left the plan, which closed its halt"}}


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, project):
    return project.restore(f"format-{request.param}")


def holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_the_latest_format_has_every_kind_of_event(tmp_path):
    with closing(sqlite3.connect(shutil.copy(STORED / f"format-{FORMAT}/ledger.db", tmp_path))) as db:
        found = {json.loads(body)["type"] for (body,) in db.execute("SELECT body FROM events")}
    assert found == {kind.__struct_config__.tag for kind in get_args(events.Event)}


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
