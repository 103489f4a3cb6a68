"""A writer may skip the check of the whole ledger only if nobody has been at its files since the last one."""

import multiprocessing
import os
import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest

from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.runs.storage import integrity
from haltline.runs.storage.ledger import for_reading, for_writing


def write(root, units=1, checks_all=False):
    with for_writing(root) as ledger:
        if checks_all:
            ledger.audit()
        ledger.append("plan", "", 1.0, ev.Opened("amber"))
        for n in range(units):
            ledger.append("plan", f"a:{n}", 1.0, ev.Retired())
            ledger.put(f"{n:032}", b"sealed", True)
        ledger.append("plan", "", 1.0, ev.Closed())
        ledger.commit()
        return ledger.was_touched


def looks_touched(root):
    with for_reading(root) as ledger:
        list(ledger.read_unit("plan", "a:0", ledger.end.seq))
        return ledger.was_touched


@pytest.fixture
def audits(tmp_path, monkeypatch):
    """Those since a first writer closed in good order."""
    write(tmp_path)
    seen, audit = [], integrity.audit
    monkeypatch.setattr(integrity, "audit", lambda *args: (seen.append(1), audit(*args))[1])
    return seen


def test_files_as_they_were_left_are_audited_only_on_request(tmp_path, audits):
    assert not any([looks_touched(tmp_path), write(tmp_path), looks_touched(tmp_path), write(tmp_path)])
    assert not audits
    assert not write(tmp_path, checks_all=True) and len(audits) == 1


def rewrite_keeping_times(file):
    found = file.stat()
    while file.stat().st_ctime_ns == found.st_ctime_ns:
        file.write_bytes(file.read_bytes())
    os.utime(file, ns=(found.st_atime_ns, found.st_mtime_ns))


@pytest.mark.parametrize(
    "touch",
    [
        lambda home: (home / "ledger.db").write_bytes((home / "ledger.db").read_bytes()),
        lambda home: rewrite_keeping_times(home / "ledger.db"),
        lambda home: (shutil.copy2(home / "ledger.db", home / "copy"), (home / "copy").replace(home / "ledger.db")),
        lambda home: (home / "ledger.mark").unlink(),
        lambda home: (home / "ledger.closed").write_bytes(b"\xff"),
    ],
)
def test_touched_files_are_audited_once(tmp_path, audits, touch):
    touch(tmp_path / ".haltline")
    assert looks_touched(tmp_path) and looks_touched(tmp_path) and write(tmp_path)
    assert not looks_touched(tmp_path) and not write(tmp_path) and len(audits) == 1


def crash(root):
    with for_writing(root) as ledger:
        ledger.append("plan", "", 1.0, ev.Opened(None))
        ledger.commit()
        os._exit(0)


def test_a_crash_leaves_no_note(tmp_path, audits):
    child = multiprocessing.get_context("spawn").Process(target=crash, args=(tmp_path,))
    child.start(), child.join()
    assert not looks_touched(tmp_path) and not write(tmp_path) and len(audits) == 1


@pytest.mark.parametrize("writes_meanwhile", [1, 2])
def test_readers_that_outlast_a_writer_leave_its_note_true(tmp_path, audits, writes_meanwhile):
    with for_reading(tmp_path), ExitStack() as second:
        with for_writing(tmp_path):
            assert not second.enter_context(for_reading(tmp_path)).was_touched
        assert not any(write(tmp_path) for _ in range(writes_meanwhile))
        assert (tmp_path / ".haltline/ledger.db-wal").stat().st_size and not looks_touched(tmp_path)
    assert not (tmp_path / ".haltline/ledger.db-wal").exists()
    assert not looks_touched(tmp_path) and not write(tmp_path) and not audits


def test_a_reader_does_not_vouch_for_what_another_program_wrote(tmp_path, audits):
    with for_reading(tmp_path):
        write(tmp_path)
        with closing(sqlite3.connect(tmp_path / ".haltline/ledger.db")) as db, db:
            db.execute("INSERT INTO contents VALUES ('x', 0, x'00')")
    assert looks_touched(tmp_path)


def test_files_that_failed_the_audit_stay_in_doubt(tmp_path):
    write(tmp_path)
    file = tmp_path / ".haltline/ledger.db"
    file.write_bytes(file.read_bytes().replace(b"amber", b"umber"))
    for _ in range(2):
        with pytest.raises(Refused, match="it is damaged"):
            write(tmp_path)
        assert looks_touched(tmp_path)


@pytest.mark.parametrize("trouble", ["touched", "damage"])
def test_a_writer_that_met_trouble_vouches_for_nothing(tmp_path, audits, trouble):
    with for_writing(tmp_path) as ledger:
        if trouble == "touched":
            (tmp_path / ".haltline/ledger.db").touch()
        else:
            with pytest.raises(Refused, match="is missing"):
                ledger.get("f" * 32)
    assert write(tmp_path) and len(audits) == 1


def test_the_work_of_a_short_command_does_not_grow_with_the_ledger(tmp_path, monkeypatch):
    steps, connect = [], sqlite3.connect

    def counting(*args, **keys):
        db = connect(*args, **keys)
        db.set_progress_handler(lambda: steps.append(1), 1)
        return db

    def work(root):
        steps.clear()
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counting)
            write(root)
            with for_reading(root) as ledger:
                ledger.plans(), ledger.last_writer(), ledger.inputs("plan"), ledger.inputs("other")
                ledger.halted_on("a", "b", 5), ledger.holds(ledger.end), ledger.read_unit("plan", "b", 9999)
                list(ledger.read_after("plan", ledger.end.seq - 1))
        return len(steps)

    for name, commands, units in [("small", 1, 2), ("large", 20, 100)]:
        (tmp_path / name).mkdir()
        for _ in range(commands):
            write(tmp_path / name, units)
    assert 0 < work(tmp_path / "large") <= work(tmp_path / "small")
