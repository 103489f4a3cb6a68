"""A screen of the review page costs the same however many tickets there are, and has them in the order of the queue."""

import hashlib
import json
import os
import random
import re
import shutil
from collections import Counter

import pytest
from agreement import assert_totals_agree
from lab import Raw, Says, gives, reply
from project import Project, further, question

import haltline
from haltline import api
from haltline.planner.inputs import data_files
from haltline.runs.index import file as index_file
from haltline.runs.index import paged
from haltline.runs.index.file import IndexFile
from haltline.runs.storage import ledger
from haltline.runs.storage.ledger import Ledger

REPLIES = {
    "fine": gives({}),
    "held": gives({"large": True}),
    "prose": Says("No."),
    "gateway": Raw(504),
    "doubtful": Says(reply(summary="I cannot comply.", result={})),
    "hopeless": Says(reply(summary="[ERROR] No. I cannot comply.", result={})),
}


def run_over(project, fates, *others):
    """Each row names the reply that it gets."""
    project.lab.on("row", lambda request: REPLIES[re.search(r"fate=(\w+)", request.text)[1]])
    write_rows(project, fates)
    first = over("row", "rows.jsonl")
    project.plan(first, *others, on_halt="continue", max_halt_streak=999)
    haltline.run(workspace=project.root)


def over(name, items):
    task = "<<row>> fate={{ item.fate }} {{ item.id }}"
    return question(name, task=task, for_each=items, key="id", canary=0, approve="result.large is defined")


def write_rows(project, fates):
    project.write("rows.jsonl", "".join(json.dumps({"id": key, "fate": fate}) + "\n" for key, fate in fates.items()))


def glance(unit=None, without=()):
    return api.glance(None, unit, or_first=unit is None, without=without, with_case=True)


def assert_follows_the_queue(project, chance):
    assert_totals_agree(project.root)
    groups = haltline.queue().groups
    order = [unit for group in groups for unit in group.units]
    assert glance().position.unit == order[0]
    for unit in chance.sample(order, 3):
        busy = set(chance.sample(order, len(order) // 2))
        found, at = glance(unit, busy), order.index(unit)
        others = [each for each in order[at + 1 :] + order[:at] if each not in busy]
        assert (found.position.next, found.position.previous) == (others[0], others[-1])
        assert unit in found.position.group.units
        for shown, group in zip(found.groups, groups, strict=True):
            assert (shown.priority, shown.cause, shown.count) == (group.priority, group.cause, len(group.units))
            assert shown.units == group.units[shown.passed_over :][:9]


@pytest.mark.parametrize("seed", [0, *further(*range(1, 6))])
def test_the_page_has_the_order_of_the_queue_whatever_the_index_knows(project, monkeypatch, tmp_path, seed):
    monkeypatch.setattr(index_file, "_PLACES_AT_ONCE", 2)
    chance = random.Random(seed)
    fates = {f"k{number}": chance.choice(list(REPLIES)) for number in chance.sample(range(999), 60)}
    run_over(project, fates, over("listed", [{"id": fate, "fate": fate} for fate in REPLIES]))
    queue = haltline.queue()
    assert len({ticket.priority for ticket in queue.tickets}) == 3
    assert_follows_the_queue(project, chance)

    (index,) = (project.root / ".haltline").glob("index-*.db")
    behind = shutil.copy(index, tmp_path)
    decided = chance.sample([ticket.unit for ticket in queue.tickets], 12)
    haltline.resolve(decided[:6], "skip")
    haltline.experiment([unit for unit in decided[6:] if project.states()[unit] == "halted"], reason="Once more.")
    shutil.copy(behind, index)
    assert_follows_the_queue(project, chance)

    write_rows(project, {"new": "prose"} | dict(chance.sample(list(fates.items()), 50)))
    assert_follows_the_queue(project, chance)
    haltline.resume()
    assert_follows_the_queue(project, chance)
    project.write("plan.yaml", "briefs: [")
    assert_follows_the_queue(project, chance)


def test_a_screen_reads_no_more_for_more_tickets_or_for_those_that_are_settled(project, lab, monkeypatch, tmp_path):
    monkeypatch.setattr(index_file, "_PLACES_AT_ONCE", 2)
    ask, read_unit, read = IndexFile._ask, Ledger.read_unit, Counter()

    def asking(file, *query):
        read["lines"] += len(found := ask(file, *query))
        return found

    def reading(*arguments):
        read["units"] += 1
        return read_unit(*arguments)

    def cost(each, times):
        monkeypatch.chdir(each.root)
        run_over(each, dict(enumerate(["fine", "held", "prose", "prose", "held", "fine"] * times)))
        haltline.resolve([f"row:{6 * number + 1}" for number in range(times)], "accept")
        haltline.resolve([f"row:{6 * number + 3}" for number in range(times)], "done", result={})
        read.clear()
        with monkeypatch.context() as watching:
            watching.setattr(IndexFile, "_ask", asking)
            watching.setattr(Ledger, "read_unit", reading)
            watching.delattr(Ledger, "read_some")
            found = glance("row:32")
        assert (found.tickets, found.case.detail.cures) == (2 * times, {"resolve --done": times})
        return dict(read)

    (tmp_path / "larger").mkdir()
    assert cost(project, 14) == cost(Project(tmp_path / "larger", lab, project.api), 40)


def test_what_cured_a_halt_is_recalled_after_a_fresh_start_and_in_another_plan(project):
    run_over(project, {"a": "prose", "b": "prose"})
    haltline.resolve("row:a", "done", result={})
    haltline.run(fresh=True, confirm=True)
    assert haltline.inspect("row:b").cures == {"resolve --done": 1}
    shutil.copy("plan.yaml", "other.yaml")
    haltline.run("other.yaml")
    haltline.resolve("row:a", "done", result={})
    assert haltline.inspect("row:b").cures == {"resolve --done": 2}


def test_a_long_lived_reader_builds_the_index_and_hashes_the_rows_only_once(project, monkeypatch):
    monkeypatch.setattr(data_files, "_ALWAYS_HASHED", 0)
    monkeypatch.setattr("haltline.system.stamps._TICK", 0)
    run_over(project, {"a": "prose", "b": "fine"})
    for name in (".haltline/ledger.db", "rows.jsonl"):
        os.utime(name, (1, 1))  # as if they had been copied here
    with ledger.for_reading(project.root) as before:
        end = before.end
    api.prepare_for_review(None)
    glance()
    with ledger.for_reading(project.root) as after, monkeypatch.context() as watching:
        watching.delattr(IndexFile, "private")
        watching.delattr(hashlib, "file_digest")
        assert (glance().tickets, after.end) == (1, end)


def test_the_index_is_left_alone_where_nothing_has_run_or_another_command_writes(project):
    api.prepare_for_review(None)
    assert not (project.root / ".haltline").exists()
    run_over(project, {"a": "prose"})
    (index,) = (project.root / ".haltline").glob("index-*.db")
    index.unlink()
    with ledger.for_writing(project.root):
        api.prepare_for_review(None)
    assert glance().tickets == 1 and not index.exists()


def test_a_slow_run_keeps_its_index_near_the_end_of_the_ledger(project, monkeypatch):
    monkeypatch.setattr(paged, "_SAVE_AFTER", 0)
    commit, saves = IndexFile.commit, []
    monkeypatch.setattr(IndexFile, "commit", lambda *arguments: saves.append(commit(*arguments)))
    monkeypatch.setattr(paged, "_FEW", 5)
    run_over(project, dict.fromkeys(range(40), "fine"))
    assert len(saves) > 5
