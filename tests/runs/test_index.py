"""The index gives the ledger's answers, whatever happens to it, and saves the reading that it is there to save."""

import itertools
import json
import os
import random
import re
import shutil
import signal
import sqlite3
from contextlib import closing, suppress

import pytest
from agreement import assert_index_agrees, assert_totals_agree
from crashing import FORKS
from lab import Says, gives
from project import Project, further, question

import haltline
from haltline.planner.engine.scheduled import ScheduledUnits
from haltline.planner.inputs.freshness import Freshness
from haltline.runs.index import paged
from haltline.runs.index.file import IndexFile
from haltline.runs.storage.ledger import Ledger, for_reading

STAGES = ("row", "second")


class Job:
    """Two stages over the rows of a file, between a brief that they need and one that needs them."""

    def __init__(self, project, size):
        self.project = project
        self.rows = {str(number): {"text": f"text {number}", "unused": 0} for number in range(size)}
        self.failing = set()  # units whose replies are malformed
        self.wording, self.notes, self.answer = "Read", "notes", "first"
        self.has_ends = False
        self.is_broken = False
        for tag in (*STAGES, "start", "end"):
            project.lab.on(tag, self.reply)
        self.write()

    def reply(self, request):
        return Says("No.") if unit_of(request) in self.failing else gives({"found": self.answer})

    def write(self, project=None):
        project = project or self.project
        project.write("rows.jsonl", "".join(json.dumps({"id": key, **row}) + "\n" for key, row in self.rows.items()))
        project.write("notes.txt", self.notes)
        task = f"<<row>> {self.wording} [{{{{ item.id }}}}] {{{{ item.text }}}}"
        briefs = [
            question("row", task=task, for_each="rows.jsonl", key="id", context_files=["notes.txt"]),
            question("second", task="<<second>> [{{ item.id }}] {{ result.found }}", for_each={"after": "row"}),
        ]
        if self.has_ends:
            briefs[0]["needs"] = ["start"]
            briefs = [question("start"), *briefs, question("end", needs=["second"])]
        project.plan(*briefs, on_halt="continue", concurrency=1)
        if self.is_broken:
            project.write("plan.yaml", "briefs: [")

    def units(self):
        return [f"{stage}:{key}" for stage in STAGES for key in self.rows]

    def edit(self, chance):
        key, what = chance.choice(list(self.rows)), chance.randrange(10)
        print("edit", what, key)
        self.is_broken = what == 0
        if what == 1:
            self.rows = {f"n{chance.randrange(99)}": {"text": "new", "unused": 0}} | self.rows
        elif what == 2 and len(self.rows) > 3:
            del self.rows[key]
        elif what == 3:
            self.rows[key]["text"] = chance.choice(["one", "two"])
        elif what == 4:
            self.rows[key]["unused"] += 1
        elif what == 5:
            self.wording = chance.choice(["Read", "Study"])
        elif what == 6:
            self.notes = chance.choice(["notes", "other notes"])
        elif what == 7:
            self.answer = chance.choice(["first", "second"])
        else:
            self.failing = set(chance.sample(self.units(), 3))

    def command(self, chance):
        """Its name, its arguments and its options."""
        with suppress(haltline.HaltlineError):
            if halted := [unit.id for unit in haltline.status().units if unit.state == "halted"]:
                unit = chance.choice([*halted, *halted, "row:*", *(["start"] if self.has_ends else [])])
                decisions = [
                    ("resolve", (unit, "skip"), {}),
                    ("resolve", (unit, "done"), {"result": {"found": "by hand"}}),
                    ("experiment", (unit,), {"max_tokens": chance.randrange(400, 999), "reason": "More room."}),
                ]
                if chance.random() < 0.6:
                    self.failing.discard(unit)
                    return chance.choice(decisions)
        unit = chance.choice(self.units())
        runs = [
            ("run", (), {}),
            ("resume", (), {"resend": True}),
            ("resume", (), {"limit": 3}),
            ("resume", (), {"redo": [unit]}),
            ("revise", (unit,), {"note": "Look again."}),
            ("run", (), {"fresh": True, "limit": 8}),
            ("resolve", (unit, "accept"), {}),
            ("resolve", (unit, "done"), {"result": {"found": "corrected"}}),
        ]
        return chance.choices(runs, weights=[4, 2, 2, 2, 1, 1, 2, 2])[0]


def unit_of(request):
    key = re.search(r" \[(\w+)\] ", request.text)
    return f"{request.tag}:{key[1]}" if request.tag in STAGES else request.tag


def give(root, name, arguments, options):
    """Returns whether the command was taken."""
    try:
        getattr(haltline, name)(*arguments, workspace=root, **options | {"confirm": True})
    except (haltline.Refused, haltline.PlanError):
        return False
    return True


def give_until(step, environ, *command):
    """Be killed at the nth step, which is the moment before or after a commit of the ledger or of the index."""
    os.environ.clear()
    os.environ.update(environ)
    paged.KEPT, paged.SAVE_EVERY, paged._CATCH_UP_AT_ONCE = 2, 3, 4
    steps = itertools.count()

    def watched(function):
        def wrapper(*args):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            function(*args)
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        return wrapper

    Ledger._write, IndexFile.commit = watched(Ledger._write), watched(IndexFile.commit)
    give(*command)


def is_killed(step, *command):
    child = FORKS.Process(target=give_until, args=(step, dict(os.environ), *command))
    child.start()
    child.join(60)
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode != 0


def index_of(project):
    (file,) = project.root.glob(".haltline/index-*.db")
    return file


def remove_index(project):
    for file in project.root.glob(".haltline/index-*"):
        file.unlink()


def assert_agrees(project):
    assert_index_agrees(project.root)
    assert_totals_agree(project.root)


@pytest.fixture
def little_memory(monkeypatch):
    """So that a small plan is paged in and out, and saved, as a large one is."""
    for name, value in {"KEPT": 2, "SAVE_EVERY": 3, "_CATCH_UP_AT_ONCE": 4}.items():
        monkeypatch.setattr(paged, name, value)


@pytest.mark.parametrize("seed", [0, 1, *further(2, 3, 4, 5)])
def test_it_agrees_with_the_ledger_through_edits_decisions_kills_and_losses(project, little_memory, tmp_path, seed):
    chance, job, kills = random.Random(seed), Job(project, 6), 0
    job.has_ends, job.failing = seed % 2 == 1, {"row:2", "second:4"}
    job.write()
    haltline.run(limit=5)
    older = shutil.copy(index_of(project), tmp_path)
    for _ in range(20):
        if chance.random() < 0.5:
            job.edit(chance)
            job.write()
            assert_agrees(project)
        command, mishap = job.command(chance), chance.randrange(8)
        print(command, mishap)
        if mishap < 3:
            kills += is_killed(chance.randrange(16), project.root, *command)
        else:
            give(project.root, *command)
        if mishap in (0, 3):
            remove_index(project)
        if mishap == 3:
            shutil.copy(older, project.root / ".haltline")
        assert_agrees(project)
    assert kills


def test_a_kill_at_each_step_leaves_an_index_that_agrees_and_nothing_is_sent_twice(project, lab):
    job = Job(project, 2)
    for step in itertools.count():
        shutil.rmtree(project.root / ".haltline", ignore_errors=True)
        lab.log.clear()
        if not is_killed(step, project.root, "run", (), {}):
            break
        assert_agrees(project)
        haltline.run()
        assert_agrees(project)
        sent = list(map(unit_of, lab.seen()))
        assert len(sent) == len(set(sent))
        assert all(unit.state != "halted" or unit.fault.kind == "interrupted" for unit in haltline.status().units)
    assert step > 20 and project.states() == dict.fromkeys(job.units(), "done")


@pytest.mark.parametrize("seed", [0, 1, *further(2, 3, 4, 5)])
def test_its_short_cuts_change_nothing_that_is_sent_or_settled(project, lab, little_memory, monkeypatch, seed):
    """A twin workspace gets the same commands, and looks at every unit for each."""
    chance, job, taken = random.Random(100 + seed), Job(project, 6), set()
    twin = Project(project.root.with_name("twin"), lab, project.api)
    job.has_ends, job.failing = seed % 2 == 1, {"row:2", "row:3", "second:4"}

    def outcome(each, command):
        job.write(each)
        lab.log.clear()
        was_taken = give(each.root, *command)
        units = [(unit.id, unit.state, unit.stale, unit.result) for unit in haltline.status(workspace=each.root).units]
        return was_taken, [request.text for request in lab.seen()], units

    command = ("run", (), {})
    for _ in range(20):
        print(command)
        found = outcome(project, command)
        with monkeypatch.context() as without:
            without.setattr(Freshness, "vouched", lambda *_: set())
            without.setattr(Freshness, "_plainly_stands", lambda *_: False)
            without.setattr(ScheduledUnits, "_choose_keys", lambda *_: None)
            assert found == outcome(twin, command)
        if found[0]:
            taken.add(command[0])
        if chance.random() < 0.5:
            job.edit(chance)
            job.write()
        command = job.command(chance)
    assert taken & {"resolve", "experiment"}


@pytest.fixture
def finished(project):
    job = Job(project, 40)
    job.failing = {"row:7", "row:8", "row:9"}
    haltline.run()
    project.lab.log.clear()
    return job


def test_questions_and_decisions_read_only_the_units_that_they_are_about(project, finished, monkeypatch):
    read, read_unit, read_after = set(), Ledger.read_unit, Ledger.read_after

    def one_unit(ledger, plan, unit, upto):
        read.add(unit)
        return read_unit(ledger, plan, unit, upto)

    def the_tail(ledger, plan, seq):
        assert seq == ledger.end.seq
        return read_after(ledger, plan, seq)

    with monkeypatch.context() as watching:
        watching.setattr(Ledger, "read_unit", one_unit)
        watching.setattr(Ledger, "read_after", the_tail)
        assert "74 done" in project.cli("status")
        assert project.json("status", "--summary")["counts"]["halted"] == 3
        assert "row:8" in project.cli("queue")
        assert "invalid_json" in project.cli("inspect", "row:7")
        project.cli("resolve", "row:7", "--skip", "--yes")
        finished.failing.clear()
        project.cli("experiment", "row:8", "--max-tokens", "900", "--reason", "More room.", "--yes")
    assert "row:7" in read and read <= {f"{stage}:{key}" for stage in STAGES for key in "789"}
    assert [project.states()[unit] for unit in ("second:7", "row:8")] == ["skipped", "done"]


def test_status_reads_no_row_that_a_person_has_confirmed(project, lab, monkeypatch):
    project.write("rows.csv", "id\n" + "".join(f"{number}\n" for number in range(20)))
    project.plan(question("row", task="<<row>> {{ item.id }}", for_each="rows.csv", key="id"))
    lab.on("row", gives({}))
    haltline.run()
    haltline.resolve([f"row:{number}" for number in range(15)], "accept")
    haltline.resolve("row:15", "done", result={"found": 1})
    with monkeypatch.context() as watching:
        watching.setattr(Ledger, "read_unit", lambda *_: pytest.fail("a unit was read"))
        assert "20 done (16 by a person's word)" in project.cli("status")
    with pytest.raises(haltline.Refused, match="not confirmed"):
        haltline.run(fresh=True, confirm=lambda proposal: len(proposal.units) != 16)


def overwrite_a_page(file):
    data = bytearray(file.read_bytes())
    data[8192:12288] = b"\xa5" * 4096
    file.write_bytes(data)


def by_sql(statement):
    def change(file):
        with closing(sqlite3.connect(file)) as db, db:
            db.execute(statement)

    return change


MISHAPS = {
    "deleted": lambda file: file.unlink(),
    "emptied": lambda file: file.write_bytes(b""),
    "cut": lambda file: os.truncate(file, 6000),
    "not a database": lambda file: file.write_text("text " * 999),
    "a page overwritten": overwrite_a_page,
    "from another release": by_sql("PRAGMA user_version = 99"),
    "its snapshot changed": by_sql("UPDATE snapshot SET data = CAST(replace(data, 'false', 'true') AS BLOB)"),
    "a halt lost": by_sql("DELETE FROM units WHERE id = 'row:7'"),
    "a halt made done": by_sql(
        "UPDATE units SET standing = (SELECT standing FROM units WHERE id = 'row:1') WHERE id = 'row:7'"
    ),
    "a row changed": by_sql("UPDATE rows SET number = 99 WHERE key = '7'"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_one_that_is_lost_or_damaged_is_made_again_and_lifts_no_halt(project, lab, finished, mishap):
    def twice_if_told(command):
        try:
            return command()
        except haltline.HaltlineError as error:
            assert "Run the command again" in str(error)
            return command()

    before = haltline.status()
    for command in (haltline.status, haltline.resume):
        MISHAPS[mishap](index_of(project))
        found = twice_if_told(command)
        assert found.units == before.units and found.usage == before.usage
        twice_if_told(haltline.resume)  # Status may not have read the part that is damaged.
    assert lab.seen() == []


def test_the_index_of_another_ledger_is_not_believed(project, lab, finished, tmp_path):
    foreign = shutil.copy(index_of(project), tmp_path)
    shutil.rmtree(project.root / ".haltline")
    finished.failing = {"row:20"}
    haltline.run()
    shutil.copy(foreign, index_of(project))
    assert [unit for unit, state in project.states().items() if state == "halted"] == ["row:20"]


def test_a_reader_takes_a_newer_view_when_the_index_has_got_ahead_of_it(project, finished):
    with for_reading(project.root) as ledger:
        (plan,) = ledger.plans()
        assert project.start("resolve", "row:7", "--skip", "--yes").wait() == 0
        with paged.for_reading(ledger, plan) as state:
            assert state.state_of("row:7") == "skipped"
