"""An older ledger takes today's format with the first thing that is recorded, and its attempts get manifests."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from confining import need_a_sandbox
from lab import Says, gives
from project import REPOSITORY

import haltline
from haltline.protocol import events
from haltline.runs.index import paged
from haltline.runs.recorder import Recorder
from haltline.runs.storage.ledger import FORMAT, for_reading, for_writing

STORED = REPOSITORY / "tests/stored"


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


# What release 1.1 said of each unit of this workspace: its state, and whether it was stale.
AS_LEFT = {
    **dict.fromkeys(["agent", "review", "fenced", "red", "row:3"], ("halted", False)),
    **dict.fromkeys(["author", "green", "after", "row:1", "row:2", "stage:1"], ("done", False)),
    **dict.fromkeys(["reworded", "noted"], ("done", True)),
    "stage:2": ("skipped", False),
    "stage:3": ("pending", False),
}


def standing():
    return {unit.id: (unit.state, unit.stale) for unit in haltline.status().units}


def test_halts_stand_and_what_was_stale_is_stale_before_and_after_the_upgrade(project, lab):
    need_a_sandbox(project.root)
    project.restore("format-2-halts")
    wanted = AS_LEFT | {"after": ("done", True)}  # It was made from a stale result.
    assert standing() == wanted
    events = []
    haltline.resume(on_event=lambda event: events.append(event.type))
    assert (standing(), lab.seen(), "verifying" in events) == (wanted, [], False)
    assert format_and_events(project)[0] == FORMAT and haltline.inspect("author").via == "rework"


@pytest.mark.parametrize("is_upgraded_first", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "sent", "changes"),
    [
        ("- id: fenced\n", "- id: fenced\n  unwrap: [fence]\n", ["fenced"], {"fenced": "done"}),
        ("- id: fenced\n", "- id: fenced\n  timeout: 9\n", [], {}),
        ("- id: fenced\n", "- id: fenced\n  params: {top_p: 0.5}\n", ["fenced"], {"fenced": "done"}),
        ("verify: 'false'", "verify: 'true'", [], {"red": "done"}),
        ("verify: 'true'", "verify: 'false'", [], {"green": "halted"}),
    ],
)
def test_an_edit_then_has_its_usual_effect(project, lab, is_upgraded_first, old, new, sent, changes):
    need_a_sandbox(project.root)
    project.restore("format-2-halts")
    if is_upgraded_first:
        haltline.resume()
    assert old in project.read("plan.yaml")
    project.write("plan.yaml", project.read("plan.yaml").replace(old, new))
    lab.on("fenced", gives({}))
    haltline.resume()
    assert [seen.tag for seen in lab.seen()] == sent
    assert project.states() == {unit: state for unit, (state, _) in AS_LEFT.items()} | changes


def test_a_halted_agent_goes_on_from_its_change(project, lab):
    need_a_sandbox(project.root)
    project.restore("format-2-halts")
    lab.on("agent", Says("The file was written already."))
    haltline.resume(resend=True)
    assert (project.read("agent.txt"), [seen.tag for seen in lab.seen()]) == ("one\n", ["agent"])


def restate_until(count, root):
    """This upgrades a ledger, commits after each attempt, and is killed after the nth."""
    record, seen = Recorder.record, itertools.count(1)

    def recording(recorder, unit_id, event):
        record(recorder, unit_id, event)
        if isinstance(event, events.Restated):
            recorder.commit()
            if next(seen) == count:
                os.kill(os.getpid(), signal.SIGKILL)

    Recorder.record = recording
    haltline.resume(workspace=root)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *((each.name, 1) for each in sorted(STORED.glob("format-[12]*"))),
        ("format-2", 60),
        ("format-2-halts", 2),
        ("format-2-halts", 4),
    ],
)
def test_a_kill_in_the_middle_of_the_upgrade_changes_nothing(project, lab, name, count):
    need_a_sandbox(project.root)
    project.restore(name)
    plan = project.read("plan.yaml")
    if name == "format-1-reasked":  # Its plan is now refused.
        project.write("plan.yaml", plan[: plan.index("  fallback:")])
    before = standing()
    child = multiprocessing.get_context("spawn").Process(target=restate_until, args=(count, project.root))
    child.start()
    child.join()
    assert (child.exitcode, format_and_events(project)[0]) == (-signal.SIGKILL, FORMAT)
    assert standing() == before
    with pytest.raises(haltline.Refused, match="no unit matches"):  # It opens the ledger to write, and sends nothing.
        haltline.resolve("no such unit", "skip")
    with for_reading(project.root) as ledger, paged.for_reading(ledger, next(iter(ledger.plans()))) as state:
        left = [unit for unit, _ in state.units_where(lambda each: each.lacks_manifest)]
    assert left == {
        "format-1": ["gone", "/trial/c260a3/1"],
        "format-2": ["gone"],
        "format-1-documents": ["row:docs/a.pdf"],
    }.get(name, [])
    assert (standing(), lab.seen()) == (before, [])


def test_the_upgrade_makes_stale_only_what_was_shown_too_little_and_lifts_no_halt(project, lab):
    project.restore("format-2-documents")
    corrected = ["struck", "mail", "folder", "cut:in/struck.docx#1"]
    halted = ["halted-folder", "halted-struck", "halted-page", "halted-cut:in/struck.docx#1"]
    for _ in range(2):  # before and after it is on record
        assert [unit.id for unit in haltline.status().units if unit.stale] == corrected
        haltline.resume()
        assert ([unit for unit, state in project.states().items() if state != "done"], lab.seen()) == (halted, [])
    lab.on("a", gives({}))
    haltline.run()
    assert (len(lab.seen()), [unit.id for unit in haltline.status().units if unit.stale]) == (len(corrected), [])


def test_a_done_result_that_breaks_a_format_is_judged_again_with_no_request(project, lab):
    project.restore("format-2-dates")
    assert haltline.status().state != "done"
    for _ in range(2):
        haltline.resume()
        assert (project.states(), lab.seen()) == ({"real": "done", "impossible": "halted"}, [])
    assert project.fault("impossible") == ("invalid_schema", "format")
