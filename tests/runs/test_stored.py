"""Workspaces that released versions wrote, each with a ledger that holds every kind of record."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from typing import get_args

import batching
import pytest
from confining import need_a_sandbox
from lab import Says, Seen, gives
from project import REPOSITORY

import haltline
from haltline.protocol import events
from haltline.runs.storage.event_rows import RowReader
from haltline.runs.storage.integrity import COLUMNS
from haltline.runs.storage.ledger import FORMAT

lab = batching.lab

STORED = REPOSITORY / "tests/stored"
# Where the release that wrote a ledger gave a wrong result for it.
CORRECTED = {"format-1": {"gone": {"state": "skipped", "reason": "it left the plan, which closed its halt"}}}

# A format's ledger is stored when the format is released. Until then, what it adds is listed here.
RELEASED_FORMAT = 3
UNRELEASED_EVENTS = set()

# The tag of each request that a workspace still needs, apart from those of its halted units.
STILL_TO_SEND = {
    "format-1": ["paused"],
    "format-2": ["batched", "killed-agent", "paused"],
    "format-3": ["batched", "killed-agent", "paused"],
}
# What only a person can end.
UNSETTLED = {"halted": "halted", "held": "held", "skipped": "skipped"}
LEFT = {
    "format-1": UNSETTLED,
    "format-2": UNSETTLED | {"row:47": "halted", "stage:47": "pending"},
    "format-3": UNSETTLED,
}


@pytest.fixture(params=range(1, RELEASED_FORMAT + 1))
def stored(request, project):
    return project.restore(f"format-{request.param}")


@pytest.fixture
def resumable(project, lab, stored):
    """The stored workspace, with a provider that can finish its work."""
    for tag in ("paused", "lost", "batched"):
        lab.on(tag, gives({}))
    if stored.name != "format-1":
        need_a_sandbox(project.root)
        lab.on("killed-agent", Says("The file was written already."))
        lab.batches += batches_of(events_of(stored, project.root.parent))
    return stored


def batches_of(recorded):
    """Each batch that was submitted, as the provider has it once it has ended."""
    sent = [event for event in recorded if isinstance(event, events.Sent)]
    answer = (Seen("", "openai", {}, {}, "", 0.0, "/v1/batches"), gives({"n": 2}))
    for batch in recorded:
        if isinstance(batch, events.BatchSubmitted):
            keys = [each.request_key for each in sent if each.batch == batch.label]
            yield batching.Batch(batch.id, "openai", 0.0, dict.fromkeys(keys, answer), is_held=False)


def opened(folder, scratch):
    """A copy, since SQLite makes files beside a ledger that it opens."""
    return closing(sqlite3.connect(shutil.copy(folder / "ledger.db", scratch)))


def events_of(folder, scratch):
    with opened(folder, scratch) as db:
        rows = db.execute(f"SELECT {COLUMNS} FROM events").fetchall()
        return [event for row in rows for event in RowReader(db).events(row)]


def expected_of(folder):
    """What `inspect --json` said of each unit."""
    corrected = CORRECTED.get(folder.name, {})
    units = json.loads((folder / "expected.json").read_text())
    return {unit: expected | corrected.get(unit, {}) for unit, expected in units.items()}


def holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def unfinished(project):
    return {unit: state for unit, state in project.states().items() if state != "done"}


def test_every_kind_of_event_is_stored_or_belongs_to_a_format_not_yet_released(tmp_path):
    assert len(list(STORED.glob("format-?"))) == RELEASED_FORMAT
    assert RELEASED_FORMAT + bool(UNRELEASED_EVENTS) == FORMAT
    found = {event.__struct_config__.tag for event in events_of(STORED / f"format-{RELEASED_FORMAT}", tmp_path)}
    assert found == {kind.__struct_config__.tag for kind in get_args(events.Event)} - UNRELEASED_EVENTS


def test_each_way_in_which_format_2_packs_is_stored(tmp_path):
    forms = {
        "a row of several events": "events WHERE typeof(body) = 'text' AND instr(body, char(10))",
        "a deflated row": "events WHERE typeof(body) = 'blob'",
        "a deflated content": "contents WHERE sealed < 0",
        "a tree of row lists": """contents WHERE CAST(data AS TEXT) LIKE '{"lists":%'""",
    }
    with opened(STORED / "format-2", tmp_path) as db:
        assert [form for form, rows in forms.items() if not db.execute(f"SELECT 1 FROM {rows}").fetchall()] == []


def test_it_opens_whole(project, stored):
    for unit, expected in expected_of(stored).items():
        assert holds(project.json("inspect", unit), expected), unit
    assert "+committed" in haltline.diff("file").diff
    project.cli("report")
    assert '<b>+</b><span class="code">committed' in project.read("report.html")
    assert project.json("stats")["rows"]
    assert {"halted", "held"} <= {ticket["unit"] for ticket in project.json("queue")["tickets"]}


@pytest.mark.parametrize("has_its_plan", [True, False], ids=["with the plan", "from the ledger alone"])
def test_its_rows_are_exported(project, stored, has_its_plan):
    items = [1, 2] if stored.name == "format-1" else list(csv.DictReader(project.read("rows.csv").splitlines()))
    if not has_its_plan:
        project.write("plan.yaml", "briefs: [")
    project.cli("export", "--stale", "--output", "rows.jsonl")
    rows = {row["id"]: row for row in map(json.loads, project.read("rows.jsonl").splitlines())}
    assert [row["item"] for unit, row in rows.items() if unit.startswith("row:")] == items
    assert {unit: (row["state"], row["result"]) for unit, row in rows.items()} == {
        unit: (expected["state"], expected["result"])
        for unit, expected in expected_of(stored).items()
        if unit != "gone"
    }


def test_routes_audits_and_blame_are_read_back(project):
    project.restore("format-3")
    ways = {unit: haltline.inspect(unit).decisions[-1].route.way for unit in ("row:1", "row:2", "row:7", "skipped")}
    assert ways == {"row:1": "file", "row:2": "terminal", "row:7": "page", "skipped": "script"}
    assert "from the shell of Claude Code" in " ".join(project.cli("log", "revised").split())
    assert [(audit["checked"], audit["correct"]) for audit in project.json("stats")["audits"]] == [(3, 2)]
    assert "part:b" in haltline.inspect("suite").diagnosis


def test_an_agents_conversation_and_the_quotes_are_read_back(project):
    project.restore("format-2")
    messages = project.json("inspect", "agent", "--request")["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant", "tool"]
    assert "<<agent>>" in messages[0]["content"] and messages[-1]["content"] == "one\ntwo"
    assert "+one" in haltline.diff("killed-agent").diff
    project.cli("export", "--output", "rows.jsonl")
    rows = map(json.loads, project.read("rows.jsonl").splitlines())
    assert [quote["text"] for row in rows for quote in row["quotes"]] == ["twelve coins", "ninety coins"]


def test_nothing_is_stale_until_its_task_changes(project, stored):
    assert [unit.id for unit in haltline.status().units if unit.stale] == []
    project.write("plan.yaml", project.read("plan.yaml").replace("<<row>>", "<<row>> Be brief."))
    rows = [unit for unit in haltline.status().units if unit.id.startswith("row:") and unit.state == "done"]
    assert rows and all(unit.stale != (unit.via == "human") for unit in rows)  # A person's result lasts.


def test_its_halts_still_bind(project, lab, resumable):
    haltline.run()
    assert sorted(seen.tag for seen in lab.seen()) == STILL_TO_SEND[resumable.name]
    assert unfinished(project) == LEFT[resumable.name] | {"lost": "halted"}
    assert [unit.id for unit in haltline.status().units if unit.stale] == []


def test_it_resumes_and_pays_for_nothing_twice(project, lab, resumable):
    haltline.resume(resend=True)
    assert sorted(seen.tag for seen in lab.seen()) == sorted([*STILL_TO_SEND[resumable.name], "lost"])
    assert "the notes" in lab.seen("paused")[0].text
    assert unfinished(project) == LEFT[resumable.name]
    assert haltline.resolve("held", "accept").passed
    assert (project.read("held.txt"), project.read("crashed.txt")) == ("held\n", "crashed\n")
    if resumable.name != "format-1":
        assert (haltline.inspect("out").result, project.read("killed-agent.txt")) == ({"n": 2}, "one\n")
        assert "Item returned" in lab.seen("batched")[0].text


def test_the_stored_mark_shows_that_the_end_of_a_ledger_is_missing(project):
    project.restore("format-2")
    with closing(sqlite3.connect(project.root / ".haltline/ledger.db")) as db, db:
        for (trigger,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            db.execute(f"DROP TRIGGER {trigger}")
        db.execute("DELETE FROM events WHERE seq = (SELECT max(seq) FROM events)")
    project.cli("status", code=2)
    (project.root / ".haltline/ledger.mark").unlink()
    project.cli("status")
