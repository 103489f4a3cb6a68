"""The rows that the table of results finds, step by step, are those of a plain reading of every unit."""

import json
import random
from types import SimpleNamespace

import pytest
from lab import Says, gives
from project import further, question, rows

import haltline
from haltline import api
from haltline.commands.queries import table
from haltline.protocol.errors import Refused
from haltline.protocol.reports import Wanted

TASK = "Row [{{ item.text }}] <<row>>"


def write_rows(project, texts):
    project.write("rows.jsonl", "".join(json.dumps({"n": n, "text": text}) + "\n" for n, text in enumerate(texts)))


def all_found(wanted, most=7):
    found, place, steps = [], 0, 0
    while True:
        step = api.find_rows(None, wanted, place, most)
        assert step.count <= most and (step.reached > place or not step.total)
        found += [row for each in step.tables for row in each.rows]
        place, steps = step.reached, steps + 1
        if place == step.total:
            return found, steps


@pytest.mark.parametrize("seed", [0, *further(1, 2, 3)])
def test_filters_and_searches_find_what_an_export_has(project, lab, monkeypatch, seed):
    chance = random.Random(seed)
    texts = [f"{chance.choice(['good', 'good', 'good', 'bad'])} Straße {n}" for n in range(40)]
    write_rows(project, texts)
    later = question("later", for_each={"after": "row"}, task="{{ item.n }} <<later>>", canary=0)
    project.plan(rows("rows.jsonl", key="n", task=TASK, canary=0), later, on_halt="continue", max_halt_streak=99)
    lab.on("row", lambda seen: Says("no") if "[bad" in seen.text else gives({"label": chance.choice(["red", "tan"])}))
    lab.on("later", gives({"deep": [{"word": "plum"}]}))
    haltline.run()
    bad = [n for n, text in enumerate(texts) if "bad" in text]
    haltline.resolve(f"row:{bad[0]}", "skip")
    haltline.resolve(f"row:{bad[1]}", "done", result={"label": "mine"})

    def check(briefs):
        with pytest.warns(UserWarning) if is_edited else monkeypatch.context():
            units = {line["id"]: line for line in haltline.export()}
        for line in units.values():
            line["state"] = "stale" if line["stale"] and line["state"] == "done" else line["state"]
        own = [[units[f"{name}:{n}"] for name in briefs or ("row", "later")] for n in range(len(texts))]
        for state in ("halted", "stale", "pending", "skipped", "done", "held"):
            expected = [str(n) for n, lines in enumerate(own) if any(line["state"] == state for line in lines)]
            assert [row.key for row in all_found(Wanted(briefs, state), 25)[0]] == expected, state
        for text in ("RED", "plum", "STRASSE 1", "later:3"):
            words = [
                json.dumps([[u["id"], u["item"], u["result"]] for u in lines], ensure_ascii=False) for lines in own
            ]
            expected = [str(n) for n, each in enumerate(words) if text.casefold() in each.casefold()]
            assert [row.key for row in all_found(Wanted(briefs, text=text), 25)[0]] == expected, text

    is_edited = False
    assert [row.key for row in all_found(Wanted())[0]] == [str(n) for n in range(40)]
    assert [row.key for row in all_found(Wanted(by_person=True))[0]] == [str(bad[1])]
    check(())
    with monkeypatch.context() as patch:
        patch.setattr(table, "FEW", 2)  # so that the rows are walked
        check(("later",))

    for n in chance.sample([n for n in range(40) if n not in bad], 4):
        texts[n] = "edited"
    texts.append("new")
    write_rows(project, texts)
    is_edited = True
    check(())
    stale, _ = all_found(Wanted(state="stale"))
    assert len(stale) == 4 and not any(cell.outcome.fields for row in stale for cell in row.cells.values())


def test_a_step_ends_when_its_time_is_up_and_a_filter_reads_only_its_own_rows(project, lab, monkeypatch):
    write_rows(project, ["good"] * 28 + ["bad", "good"])
    project.plan(rows("rows.jsonl", key="n", task=TASK), on_halt="continue")
    lab.on("row", lambda seen: Says("no") if "[bad" in seen.text else gives({}))
    haltline.run()
    ticks = iter(range(10_000))
    clock = SimpleNamespace(monotonic=lambda: next(ticks) * table.STEP_SECONDS / 4.5)  # A step has time for five rows.
    for module in (api.reviewing, table):
        monkeypatch.setattr(module, "time", clock)
    assert [(len(found), steps) for found, steps in map(all_found, [Wanted(text="bad"), Wanted(state="halted")])] == [
        (1, 6),
        (1, 1),
    ]


def test_groups_and_briefs_with_no_items_have_rows_of_their_own(project, lab):
    items = [{"n": n, "team": "ab"[n % 2]} for n in range(3)]
    teams = question("team", for_each={"after": "row", "by": "team"})
    project.plan(question("lone"), rows(items, key="n"), teams, question("twin", for_each=items, key="n"))
    for name in ("lone", "row", "team", "twin"):
        lab.on(name, gives({"from": name}))
    haltline.run()
    assert api.find_rows(None, Wanted(), 0, 1).pipelines == [["row", "twin"], ["team"], ["lone"]]
    units = [[cell.unit for cell in row.cells.values()] for row in all_found(Wanted(), 2)[0]]
    assert units == [*([f"row:{n}", f"twin:{n}"] for n in range(3)), ["team:a"], ["team:b"], ["lone"]]
    with pytest.raises(Refused, match='no brief "gone"'):
        api.find_rows(None, Wanted(("gone",)), 0, 1)

    project.write("plan.yaml", "briefs: [")
    assert all_found(Wanted(state="done"))[0] == [] and len(all_found(Wanted(state="stale"))[0]) == 6
    assert "count as stale" in api.find_rows(None, Wanted(), 0, 1).notes[-1]
