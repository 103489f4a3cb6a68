"""`trial --compare` sets today's brief against the answers on record, and against a person's."""

import re

import pytest
from lab import Raw, Says, gives
from project import question, rows

import haltline

SCHEMA = {"type": "object", "properties": {"label": {"type": "string"}, "why": {"type": "string"}}}


def plan(project, wording, count=8, text="cat", **keys):
    items = [{"id": n, "text": text if n == 0 else "cat", "gold": "right"} for n in range(count)]
    task = wording + " [{{ item.id }}] {{ item.text }} <<row>>"
    brief = rows(items, **{"key": "id", "task": task, "output_schema": SCHEMA, "canary": 0, **keys})
    project.plan(brief, on_halt="continue")


def model(lab, old, new):
    """Each is a label, or a list of labels and scripted steps by row."""

    def answer(seen):
        steps = new if "New" in seen.text else old
        step = steps if isinstance(steps, str) else steps[int(re.search(r"\[(\d+)\]", seen.text)[1])]
        return gives({"label": step}) if isinstance(step, str) else step

    lab.on("row", answer)


def counts(found):
    each = found.comparison
    return each.same, each.changed, each.halted, each.checked, each.fixed, each.broken


def correct(*numbers):
    for number in numbers:
        haltline.resolve(f"row:{number}", "done", fields={"label": "right"})


def test_each_kind_of_row_is_counted_and_no_unit_changes(project, lab):
    plan(project, "Old", 10)
    prose = Says("Sure.")
    old = ["a", "a", "wrong", "right", "right", prose, prose, "right", "wrong", "a"]
    new = [" A", "b", "right", "wrong", prose, "right", "never sent", Raw(504), "still wrong", "never sent"]
    model(lab, old, new)
    haltline.run(limit=9)
    correct(2, 5, 8)
    haltline.resolve(["row:3", "row:4", "row:7"], "accept")
    plan(project, "New", 10)
    before, proposals = haltline.status().units, []
    with pytest.raises(haltline.Refused, match="not confirmed"):
        haltline.trial("row", compare=True, confirm=proposals.append)
    assert (proposals[0].requests, len(lab.seen())) == (8, 9)
    assert "Left out: 2 items with no result to compare with." in proposals[0].notes

    found = haltline.trial("row", compare=True)
    assert counts(found) == (1, 5, 2, 5, 2, 2) and not found.conclusive
    listed = sorted(f"{row.outcome} {row.unit[4:]}" for row in found.comparison.rows)
    assert listed == ["broken 3", "broken 4", "changed 1", "changed 8", "fixed 2", "fixed 5", "halted 7"]
    assert haltline.status().units == before
    assert counts(haltline.trial("row", compare=True)) == counts(found)  # a trial's answer is no unit's last one
    shown = " ".join(project.cli("trial", "row", "--compare", "--yes").split())
    assert "row:3 broken /label right → wrong" in shown and "invalid_json (prose)" in shown
    assert "came from the provider or the network" in shown and "too close to call" in shown


@pytest.mark.parametrize(
    ("new", "corrected", "count", "conclusive", "words"),
    [
        ("right", 6, 7, True, "is better: it fixes 6 checked rows and breaks 0"),
        ("right", 6, 12, False, "the 6 rows that nobody has checked"),
        ("right", 0, 2, False, "cannot say if today's brief is better"),
        ("wrong", 1, 2, False, "neither better nor worse"),
    ],
)
def test_the_last_sentence_says_what_the_numbers_allow(project, lab, new, corrected, count, conclusive, words):
    plan(project, "Old", count)
    model(lab, "wrong", new)
    haltline.run()
    correct(*range(corrected))
    plan(project, "New", count)
    found = haltline.trial("row", compare=True)
    assert found.conclusive == conclusive and words in found.conclusion.splitlines()[-1]


def test_labels_in_a_column_can_say_that_it_is_worse_and_a_sample_sends_less(project, lab):
    plan(project, "Old")
    model(lab, "right", "wrong")
    haltline.run()
    plan(project, "New")
    found = haltline.trial("row", compare=True, expect="label=gold", sample=6)
    assert (counts(found), len(lab.seen())) == ((0, 6, 0, 6, 0, 6), 14)
    assert found.conclusive and "is worse" in found.conclusion


def test_free_text_can_be_left_out(project, lab):
    plan(project, "Old", 1)
    model(lab, [gives({"label": "wrong", "why": "one"})], [gives({"label": "right", "why": "two"})])
    haltline.run()
    correct(0)
    plan(project, "New", 1)
    assert haltline.trial("row", compare=True).comparison.rows[0].pointers == ("/label", "/why")
    for name in ("label", "/label"):
        assert counts(haltline.trial("row", compare=True, field=name)) == (0, 1, 0, 1, 1, 0)


def test_a_correction_says_nothing_of_an_item_that_has_changed(project, lab):
    plan(project, "Old", 1)
    model(lab, "wrong", "right")
    haltline.run()
    correct(0)
    plan(project, "New", 1, text="dog")
    found = haltline.trial("row", compare=True)
    assert counts(found) == (0, 1, 0, 0, 0, 0) and "item itself has changed in 1 row" in found.conclusion


def test_an_answer_that_a_person_let_pass_is_not_broken_by_halting_again(project, lab):
    plan(project, "Old", 1, quoted=["/label"])
    model(lab, "feline", "feline")
    haltline.run()
    haltline.resolve("row:0", "accept")
    found = haltline.trial("row", compare=True)
    assert counts(found) == (1, 0, 1, 1, 0, 0) and found.conclusion.endswith("though 1 row halted.")


def test_a_held_result_and_a_brief_with_no_items_are_compared_too(project, lab):
    project.plan(question("a", approve=True))
    lab.on("a", gives({"n": 1}), gives({"n": 2}))
    haltline.run()
    (row,) = project.json("trial", "a", "--compare", "--yes")["comparison"]["rows"]
    assert (row["before"], row["now"], project.states()) == ({"n": 1}, {"n": 2}, {"a": "held"})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"unit": "row:1"}, "has a result to compare with"),
        ({"model": ["lab/a", "lab/b"]}, "one --model"),
        ({"repeat": 2}, "no --repeat"),
        ({"sample": 0}, "at least 1"),
        ({"field": "lable"}, 'did you mean "label"'),
        ({"field": "label", "compare": False}, "only with --compare"),
    ],
)
def test_a_comparison_that_cannot_work_sends_nothing(project, lab, keys, words):
    plan(project, "Old", 2)
    model(lab, "a", "b")
    haltline.run(limit=1)
    with pytest.raises(haltline.Refused, match=words):
        haltline.trial(**{"unit": "row", "compare": True, **keys})
    assert len(lab.seen()) == 1
