"""What is appended is what is read, however it is packed and by whichever way it is read."""

import json
import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from lab import gives
from project import KEY, REPOSITORY, rows

import haltline
from haltline.protocol import events as ev
from haltline.protocol.digest import digest
from haltline.protocol.errors import Refused
from haltline.protocol.faults import fault
from haltline.protocol.secrets import Secrets
from haltline.runs.contents import Contents
from haltline.runs.storage import integrity
from haltline.runs.storage.event_rows import PLAIN_ROWS
from haltline.runs.storage.ledger import Place, for_reading, for_writing, in_memory

PLANS = ("one", "two")
UNITS = ["a", *(f"a:{n}" for n in range(6)), "b:é", "b:x:y"]
PIECES = ["amber ", "\n", "\r", "\u2028", "\x01", '"', "\\", "é", "😀", '","crc":"00000000"}', "}\n{"]
FAULT = fault("internal_error", "bug", "no")


def text(chance):
    return "".join(chance.choices(PIECES, k=chance.choice([0, 3, 40, 40, 9000])))


def some_events(chance):
    name = digest(chance.randbytes(4))
    started = ev.Started("plan", ev.Fingerprint("m", 5, {"task": name}), prompt=(name,))
    return chance.choice(
        [
            [started, ev.Sent(name[:16], chance.randrange(9999))],
            [ev.Received(200, reply=name), ev.Judged(0), ev.Done(0, "model")],
            [ev.Failed(0, FAULT), ev.Halted(0, FAULT), ev.Halted(1, FAULT), ev.Retired()],
            [ev.Skipped(text(chance))],
        ]
    )


def sql(root, query):
    with closing(sqlite3.connect(root / ".haltline/ledger.db")) as db:
        return db.execute(query).fetchall()


def assert_reads(ledger, written, contents, chance):
    for plan in PLANS:
        wanted = [record for name, record in written if name == plan]
        found = list(ledger.read_after(plan, 0))
        assert list(ledger.read(plan)) == [record for _, record in found] == wanted
        seq = chance.randrange(ledger.end.seq)
        assert list(ledger.read_after(plan, seq)) == [each for each in found if each[0] > seq]
        for unit in UNITS:
            own = [each for each in found if each[1][0] == unit and each[0] <= seq]
            assert ledger.read_unit(plan, unit, seq) == own
        some = [record for record in wanted if record[0] in ("", "a:1")]
        assert [record for _, record in ledger.read_some(plan, ["a:1"])] == some
    halts = [(plan, unit) for plan, (unit, _, event) in written if type(event) is ev.Halted]
    assert ledger.halted_on(FAULT.kind, FAULT.cause, 9) == list(dict.fromkeys(halts[::-1][:9]))
    openings = [(plan, event.path) for plan, (_, _, event) in written if type(event) is ev.Opened]
    latest = list(dict.fromkeys(plan for plan, _ in reversed(openings)))
    assert list(ledger.plans().items())[-2:] == [(plan, dict(openings)[plan]) for plan in reversed(latest)]
    assert ledger.last_writer() == (openings[-1][0], True)
    assert all(ledger.get(name) == (data, False) for name, data in contents.items())


@pytest.mark.parametrize("seed", range(4))
def test_what_is_appended_is_what_is_read(tmp_path, seed):
    if seed % 2:  # it goes on from release 1.0.0
        (tmp_path / ".haltline").mkdir()
        shutil.copyfile(REPOSITORY / "tests/stored/format-1/ledger.db", tmp_path / ".haltline/ledger.db")
    chance, written, contents, ends = random.Random(seed), [], {}, [Place(0, 0)]
    for _ in range(2):
        with for_writing(tmp_path) as ledger:
            for step in range(700):
                plan, unit, events = chance.choice(PLANS), chance.choice(UNITS), some_events(chance)
                if step % 9 == 0:
                    unit, events = "", [ev.Opened(f"path {step}")]
                for event in events:
                    written.append((plan, (unit, step // 3 + 0.1, event)))
                    ledger.append(plan, *written[-1][1])
                base = chance.choice([*list(contents.values())[-3:], chance.randbytes(chance.choice([0, 300, 40_000]))])
                data = chance.choice([b"", b"Classify "]) + base[: chance.choice([5, 200, 50_000])]
                puts = [(base, None), (data, digest(base))]
                for each, like in chance.sample(puts, chance.choice([0, 0, 0, 1, 2])):
                    contents[digest(each)] = each
                    ledger.put(digest(each), each, False, like)
                if chance.random() < 0.03:
                    assert ledger.has_pending
                    ledger.commit()
                    ends.append(ledger.end)
            ledger.commit()
            assert not ledger.has_pending
            assert_reads(ledger, written, contents, chance)
        with for_reading(tmp_path) as ledger:
            assert_reads(ledger, written, contents, chance)
            assert all(map(ledger.holds, ends))
            assert not any(ledger.holds(Place(seq, checksum + 1)) for seq, checksum in ends)
            assert not ledger.holds(Place(ledger.end.seq + 1, ledger.end.checksum))
    assert sql(tmp_path, "SELECT count(*) > 100 FROM events WHERE typeof(body) = 'blob'") == [(True,)]
    assert sql(tmp_path, "SELECT count(*) > 5 FROM contents WHERE sealed < 0") == [(True,)]
    assert sql(tmp_path, "SELECT DISTINCT typeof(digest) FROM contents") == [("text" if seed % 2 else "blob",)]


def test_a_commit_that_is_cut_short_leaves_no_sample_behind(monkeypatch):
    events = [ev.Skipped(f"reason {n}") for n in range(2 * PLAIN_ROWS)]
    with in_memory() as ledger:
        for n, event in enumerate(events):
            ledger.append("plan", f"a:{n}", 1.0, event)
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(integrity, "signed_blob", lambda *_: 1 / 0)
            ledger.commit()
        ledger.commit()
        assert [event for _, _, event in ledger.read("plan")] == events


def test_a_task_is_packed_against_its_item_as_that_was_stored():
    item = json.dumps({"text": f"{random.Random(1).randbytes(200).hex()} {KEY}"}, separators=(",", ":")).encode()
    for first, second in [({}, {"KEY": KEY}), ({"KEY": KEY}, {})]:
        with in_memory() as ledger:
            Contents(ledger, Secrets(first)).put_json(item)
            ledger.commit()
            contents = Contents(ledger, Secrets(second))
            like = contents.put_json(item)
            names = [contents.put(task, like) for task in (item[:300], item[1:])]
            ledger.commit()
            assert [contents.verbatim(name) for name in names] == [item[:300], item[1:]]
            assert (KEY.encode() in contents.sealed(names[1])) == (not second)


def test_a_small_ledger_is_text_and_a_search_sees_into_a_large_one(project, lab):
    project.plan(rows(list(range(PLAIN_ROWS - 1))))
    lab.on("row", gives({}))
    haltline.run()
    bodies = [body for (body,) in sql(project.root, "SELECT body FROM events")]
    assert sum(json.loads(line)["type"] == "done" for body in bodies for line in body.split("\n")) == PLAIN_ROWS - 1
    fill(project.root)
    raw = (project.root / ".haltline/ledger.db").read_bytes()
    for hidden in (b"reason 99 reason 99", b"Classify " + BASE):
        assert hidden not in raw and hidden in project.stored()


BASE = random.Random(2).randbytes(150).hex().encode()
TASK = b"Classify " + BASE


def fill(root):
    with for_writing(root) as ledger:
        for n in range(100):
            ledger.append("plan", f"a:{n}", 1.0, ev.Skipped(f"reason {n} reason {n}"))
        ledger.put(digest(TASK), TASK, False, digest(BASE))
        ledger.put(digest(BASE), BASE, False)
        ledger.commit()


@pytest.mark.parametrize(
    "target",
    [
        "SELECT body FROM events WHERE seq = 100",
        f"SELECT CAST(body AS BLOB) FROM events WHERE seq = {PLAIN_ROWS}",
        "SELECT data FROM contents WHERE sealed < 0",
        "SELECT substr(data, 1, 20) FROM contents WHERE sealed = 0",
    ],
)
def test_any_changed_byte_of_what_is_packed_or_of_its_base_is_damage(tmp_path, target):
    fill(tmp_path)
    (tmp_path / ".haltline/ledger.mark").unlink()
    ((stored,),) = sql(tmp_path, target)
    file = tmp_path / ".haltline/ledger.db"
    whole, chance = file.read_bytes(), random.Random(3)
    assert whole.count(stored) == 1
    for place in range(whole.index(stored), whole.index(stored) + len(stored)):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << chance.randrange(8)]) + whole[place + 1 :])
        with for_reading(tmp_path) as ledger, pytest.raises(Refused, match="it is damaged"):
            ledger.read_unit("plan", "a:99", 100), ledger.get(digest(TASK))
        with pytest.raises(Refused, match="it is damaged"), for_writing(tmp_path):
            pass
