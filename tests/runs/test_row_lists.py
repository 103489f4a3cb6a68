"""The rows of a data file are stored one by one, and stand in for the file only while it has not changed."""

import hashlib
import json
import os
import random
import sqlite3
from contextlib import closing

import pytest
from lab import gives
from project import KEY, question

import haltline
from haltline.planner.inputs import data_files
from haltline.protocol.secrets import Secrets
from haltline.runs import row_lists
from haltline.runs.contents import Contents
from haltline.runs.storage.ledger import in_memory


def plan_over(project, texts):
    project.lab.on("row", gives({}))
    project.write("rows.jsonl", "".join(json.dumps({"id": key, "text": text}) + "\n" for key, text in texts.items()))
    project.plan(question("row", task="<<row>> {{ item.text }}", for_each="rows.jsonl", key="id"))


def bytes_of_contents(project):
    with closing(sqlite3.connect(project.root / ".haltline/ledger.db")) as db:
        return db.execute("SELECT sum(length(data)) FROM contents").fetchone()[0]


@pytest.mark.parametrize("seed", range(12))
def test_rows_come_back_in_order_and_a_new_one_adds_only_itself_and_a_few_lists(seed):
    chance = random.Random(seed)
    rows = [(f"k{chance.random()}", b'"%d"' % number) for number in range(chance.choice([0, 1, 40, 3000]))]
    with in_memory() as ledger:
        contents = Contents(ledger, Secrets())
        row_lists.store(contents, rows)
        before = set(ledger._contents)
        rows.insert(chance.randint(0, len(rows)), ("new", b'"new"'))
        name = row_lists.store(contents, rows)
        assert len(ledger._contents.keys() - before) <= 7
        ledger.commit()
        assert [(key, contents.sealed(row)) for key, row in row_lists.read(contents, name)] == rows


def test_a_row_added_to_a_file_costs_one_request_and_is_all_that_is_stored(project, lab):
    chance = random.Random(1)
    texts = {f"r{number}": chance.randbytes(400).hex() for number in range(2000)}
    plan_over(project, texts)
    haltline.run(limit=1)
    before = bytes_of_contents(project)
    plan_over(project, {"top": "A new row."} | texts)
    haltline.resume(limit=1)
    assert len(lab.seen()) == 2 and "A new row." in lab.seen()[1].text
    assert bytes_of_contents(project) - before < 20_000 < before / 40


def test_a_row_that_holds_a_credential_is_stored_without_it_and_is_not_stale(project):
    plan_over(project, {"a": f"My key is {KEY}.", "b": "Plain."})
    haltline.run()
    status = haltline.run()
    assert KEY.encode() not in project.stored()
    assert status.usage.requests == 2 and not any(unit.stale for unit in status.units)


def test_a_large_file_is_not_read_again_until_it_changes_even_if_it_keeps_its_size_and_time(project, monkeypatch):
    monkeypatch.setattr(data_files, "_ALWAYS_HASHED", 0)
    monkeypatch.setattr("haltline.system.stamps._TICK", 0)
    plan_over(project, {"a": "one", "b": "two"})
    haltline.run()
    with monkeypatch.context() as watching:
        watching.delattr(hashlib, "file_digest")
        assert haltline.status(summary=True).counts["done"] == 2

    file = project.root / "rows.jsonl"
    was = file.stat()
    file.write_text(file.read_text().replace("two", "six"))
    os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert [unit.id for unit in haltline.status().units if unit.stale] == ["row:b"]
