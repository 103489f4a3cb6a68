"""Whatever happens to the ledger's files, it is noticed, and nothing is paid for twice."""

import random
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest
from lab import gives, writes
from project import REPOSITORY, brief, need, question, rows, unconfined, until

import haltline
from haltline.protocol.errors import Refused, StorageError
from haltline.runs.storage import ledger as ledgers

LEDGER = ".haltline/ledger.db"


def sh(line):
    subprocess.run(line, shell=True, check=True)


def finish(project, lab):
    project.plan(rows([1, 2, 3]))
    lab.on("row", gives({"label": "amber"}))
    assert haltline.run().state == "done"


@pytest.mark.parametrize(
    ("mishap", "said"),
    [
        ("rm -r .haltline", "deleted or moved"),
        ("mv .haltline ../away", "deleted or moved"),
        (f"rm {LEDGER}", "deleted or moved"),
        (f"rm {LEDGER}-wal", "partly deleted"),
        ("rm .haltline/lock", "partly deleted"),
        (f"cp {LEDGER} ../old; mv ../old {LEDGER}", "replaced"),
        (f": > {LEDGER}", "changed by another program"),
        (f": > {LEDGER}-wal", "changed by another program"),
    ],
)
def test_a_ledger_lost_in_mid_run_is_put_back(project, lab, mishap, said):
    def meanwhile(_):
        until(lambda: lab.seen("slow"))
        sh(mishap)
        return gives({})

    project.plan(question("a"), question("slow"), rows([1, 2], needs=["a"]))
    is_noticed = threading.Event()
    lab.on("a", meanwhile)
    lab.on("slow", lambda _: (is_noticed.wait(20), gives({}))[1])
    lab.on("row", gives({}))
    with pytest.raises(StorageError, match=f"{said}.*put the whole record back"):
        haltline.run(on_event=lambda event: event.type == "done" and is_noticed.set())
    assert project.states() == {"a": "done", "slow": "done", "row:1": "pending", "row:2": "pending"}
    assert len(lab.seen()) == 2
    assert haltline.resume().state == "done"
    assert len(lab.seen()) == haltline.status().usage.requests == 4


def test_a_ledger_that_is_only_touched_is_not_blamed(project, lab):
    project.plan(brief("a", verify=unconfined(f"touch {LEDGER} {LEDGER}-wal")), question("b", needs=["a"]))
    lab.on("a", writes({"a.txt": "new"}))
    lab.on("b", gives({}))
    assert haltline.run().state == "done"


@pytest.mark.parametrize("mover", ["request", "verify"])
def test_a_workspace_moved_in_mid_run_goes_on_in_its_new_place(project, lab, mover):
    moved = project.root.with_name("moved")
    verify = f"test -e {moved} || mv {project.root} {moved}"

    def answer(_):
        if mover == "request":
            project.root.rename(moved)
        return writes({"a.txt": "new"})

    project.plan(brief("a", verify=unconfined(verify)), question("b", needs=["a"]))
    lab.on("a", answer)
    lab.on("b", gives({}))
    with pytest.raises(StorageError, match="was moved"):
        haltline.run()
    assert not lab.seen("b") and not project.root.exists()
    assert haltline.resume(workspace=moved).state == "done"
    assert (len(lab.seen()), (moved / "a.txt").read_text()) == (2, "new")


def test_the_ledger_of_a_deleted_workspace_is_saved(project, lab, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(project.root.parent))
    project.plan(question("a"), question("b", needs=["a"]), question("c", needs=["b"]))
    plan = project.read("plan.yaml")
    lab.on("a", gives({}))
    lab.on("b", lambda _: (shutil.rmtree(project.root), gives({}))[1])
    lab.on("c", gives({}))
    with pytest.raises(StorageError, match="was deleted") as raised:
        haltline.run()
    project.write("plan.yaml", plan)
    project.write(LEDGER, Path(re.search(r"saved as (\S+)\. ", str(raised.value))[1]).read_bytes())
    assert (haltline.resume(workspace=project.root).state, len(lab.seen())) == ("done", 3)


@pytest.mark.parametrize(
    "mishap",
    [
        f"rm {LEDGER}",
        f": > {LEDGER}",
        f": > {LEDGER}; rm .haltline/ledger.mark",
        f"truncate -s 8192 {LEDGER}",
        f"cp ../older {LEDGER}",
        f"cp {REPOSITORY}/tests/stored/format-1/ledger.db {LEDGER}",
        f"sed -i s/amber/umber/ {LEDGER}",
        f"""sed -i 's/"input_tokens":100/"input_tokens":900/' {LEDGER}""",
    ],
)
def test_damage_between_runs_is_refused(project, lab, mishap):
    project.plan(rows([1, 2, 3]))
    lab.on("row", gives({"label": "amber"}))
    haltline.run(limit=1)
    shutil.copy(LEDGER, "../older")
    haltline.run(limit=1)
    sh(mishap)
    for command in ("run", "resume", "status", "export"):
        assert "it is damaged" in project.cli(command, "--plan", "plan.yaml", code=2)
    assert len(lab.seen()) == 2


@pytest.mark.parametrize("mishap", ["rm .haltline/ledger.mark", "echo 99 | tee .haltline/ledger.mark .haltline/lock"])
def test_the_side_files_are_not_the_record(project, lab, mishap):
    finish(project, lab)
    sh(mishap)
    assert (haltline.status().state, haltline.resume().state, len(lab.seen())) == ("done", "done", 3)


def test_a_sealed_content_has_a_checksum_too(project):
    with ledgers.for_writing(project.root) as ledger:
        ledger.put("0" * 32, b"amber and a mark", True)
        ledger.commit()
    with ledgers.for_reading(project.root) as ledger:
        assert ledger.get("0" * 32) == (b"amber and a mark", True)
    sh(f"sed -i s/amber/umber/ {LEDGER}")
    with ledgers.for_reading(project.root) as ledger, pytest.raises(Refused, match="has changed"):
        ledger.get("0" * 32)


def test_any_changed_byte_is_refused_or_changes_nothing(project, lab):
    finish(project, lab)
    sound = {file: file.read_bytes() for file in (project.root / ".haltline").iterdir()}
    whole, wanted = sound[project.root / LEDGER], haltline.status().units
    chance, refusals = random.Random(1), 0
    for place in chance.sample([place for place, byte in enumerate(whole) if byte], 120):
        shutil.rmtree(".haltline")
        for file, data in sound.items():
            project.write(file, data)
        project.write(LEDGER, whole[:place] + bytes([whole[place] ^ 1 << chance.randrange(8)]) + whole[place + 1 :])
        with suppress(haltline.HaltlineError):
            haltline.inspect("row:1")
        with suppress(haltline.HaltlineError):
            assert haltline.status().units == wanted, place
        try:
            assert haltline.resume().units == wanted, place
        except haltline.HaltlineError:
            refusals += 1
    assert len(lab.seen()) == 3 and refusals > 80


def test_an_old_event_that_makes_no_sense_is_damage(project, lab):
    project.restore("format-1")
    with closing(sqlite3.connect(LEDGER)) as db, db:
        db.execute("""INSERT INTO events VALUES (NULL, 'stored', 'row:9', 1.0, NULL, '{"type":"received"}')""")
    assert all("do not fit together" in project.cli(command, code=2) for command in ("status", "resume"))


@pytest.mark.parametrize("crashed", [False, True])
@pytest.mark.parametrize("obstacle", ["mount -o remount,ro .haltline", "cat /dev/zero > .haltline/filler"])
def test_a_ledger_is_read_where_nothing_can_be_written(project, lab, obstacle, crashed):
    need(shutil.which("unshare") and not subprocess.run(["unshare", "-rm", "true"]).returncode, "a mount namespace")
    project.plan(
        question("a"),
        {"id": "b", "needs": ["a"], "verify": "touch began; sleep 60" if crashed else "true"},
        sandbox=False,
    )
    lab.on("a", gives({"label": "amber"}))
    if crashed:
        run = project.start("run")
        until(lambda: project.read("began") is not None)
        run.kill(), run.wait()
        sh(f"test -s {LEDGER}-wal && rm {LEDGER}-shm")
    else:
        haltline.run()
    line = "cp -r .haltline ../copy; mount -t tmpfs -o size=2m none .haltline; cp ../copy/* .haltline; "
    line += f"{obstacle}; {sys.executable} -m haltline export && ls .haltline"
    done = subprocess.run(["unshare", "-rm", "sh", "-c", line], capture_output=True, text=True)
    assert done.returncode == 0 and "amber" in done.stdout, done.stderr
    assert not crashed or "ledger.db-wal" in done.stdout


def test_a_lack_of_descriptors_is_not_blamed_on_the_ledger(project, lab):
    finish(project, lab)
    script = """
import pathlib, resource
from haltline.runs.storage import ledger
for opener in (ledger.for_reading, ledger.for_writing):
    for most in range(3, 11):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, 100))
        try:
            with opener(pathlib.Path.cwd()) as opened:
                print("read" if list(opened.read("plan.yaml")) else "empty")
        except Exception as error:
            print(type(error).__name__)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert set(said.split()) == {"read", "StorageError"}
