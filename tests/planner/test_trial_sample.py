"""A trial over a sample of items, against known answers."""

import random
import re
import signal
import threading

import pytest
from lab import Raw, Says, gives
from msgspec import structs
from project import REPOSITORY, question, rows, until
from rich.console import Console

import haltline
from haltline.protocol.equality import same
from haltline.protocol.results import Rate, Spend, Trial
from haltline.runs.stats import sign_test, wilson
from haltline.views import measures

LABEL = {"type": "object", "properties": {"label": {"enum": ["yes", "no"]}}, "required": ["label"]}
TASK = "Row [{{ item.id }}] <<row>>"
TWO = ("--model", "lab/good", "--model", "lab/poor")
GOLD = ("--expect", "label=gold")


def number(seen):
    return int(re.search(r"Row \[(\d+)", seen.text)[1])


def labelled(count, **keys):
    items = [{"id": n, "gold": "yes"} for n in range(count)]
    return rows(items, **{"key": "id", "task": TASK, "output_schema": LABEL, **keys})


def wrong_below(**bounds):
    """Each model is wrong on the rows below its bound."""
    return lambda seen: gives({"label": "no" if number(seen) < bounds.get(seen.body["model"], 0) else "yes"})


def trial(project, *args, code=0):
    return project.json("trial", "row", *args, "--yes", code=code)


@pytest.mark.parametrize(
    ("wins", "losses", "p"),
    # 1 against 7 is the example of Fagerland, Lydersen and Laake (2013). The others are from binomial tables.
    [(1, 7, 0.0703), (0, 0, 1), (5, 0, 0.0625), (6, 0, 0.0312), (8, 2, 0.1094), (15, 5, 0.0414), (60, 40, 0.0569)],
)
def test_the_sign_test_matches_known_values(wins, losses, p):
    assert sign_test(wins, losses) == sign_test(losses, wins) == pytest.approx(p, abs=0.0001)


def test_equal_models_are_told_apart_less_than_one_time_in_twenty():
    coin = random.Random(1)
    for pairs in (6, 25, 2000):
        wins = [coin.getrandbits(pairs).bit_count() for _ in range(300)]
        assert sum(sign_test(each, pairs - each) < 0.05 for each in wins) / 300 < 0.07


@pytest.mark.parametrize(
    ("answer", "label", "equal"),
    [
        (1, "1", True),
        (93.4, " 93.40", True),
        ("93.40", 93.4, True),
        (1, 1.0, True),
        (2**60, str(2**60 + 1), False),
        ("7", "007", False),
        (1200, "1,200", False),
        (True, "TRUE", True),
        (False, "no", True),
        (True, 1, True),
        (True, 2, False),
        (False, "maybe", False),
        ("New  York ", "new york", True),
        ("Cafe\u0301", "CAF\u00c9", True),
        ("cafe", "caf\u00e9", False),
        (None, "NULL", True),
        (None, "none", False),
        (None, 0, False),
        ("", False, False),
        (["a", 1], '["A", "1"]', True),
        (["a", "b"], ["b", "a"], False),
        (["a"], "a", False),
        ({"a": 1, "b": None}, '{"a": 1}', True),
    ],
)
def test_how_values_compare(answer, label, equal):
    assert same(answer, label) == same(label, answer) == equal


def test_a_halt_is_wrong_and_the_conclusion_is_paired(project, lab):
    prices = {"good": {"input": 10, "output": 50}, "poor": {"input": 1, "output": 5}}
    project.plan(labelled(20), providers={"lab": project.provider(prices=prices)})
    answer = wrong_below(good=1, poor=7)
    lab.on("row", lambda seen: Says("{") if (seen.body["model"], number(seen)) == ("poor", 3) else answer(seen))
    found = trial(project, *GOLD, *TWO)
    good, poor = found["rows"]
    assert [(row["correct"], row["halts"], row["usd_per_thousand"]) for row in (good, poor)] == [
        (19, 0, 2),
        (13, 1, 0.2),
    ]
    assert poor["accuracy"] == 0.65 and poor["accuracy_interval"] == pytest.approx([0.4329, 0.8188], abs=0.0001)
    assert good["accuracy_interval"][0] < poor["accuracy_interval"][1]  # unpaired, they could not be told apart
    assert found["conclusive"] and "6 items, and lab/poor on 0 (p = 0.031)" in found["conclusion"]
    answers = {each["unit"]: list(each["answers"].values()) for each in found["disagreements"]}
    assert (len(answers), answers["row:3"]) == (7, ["yes", "(halted: invalid_json)"])
    assert list(answers.items())[-1] == ("row:0", ["no", "no"])
    assert set(project.states().values()) == {"pending"} and project.json("stats")["rows"] == []

    four = trial(project, *GOLD, *TWO, "--max-tokens", "50", "--max-tokens", "60")
    assert not four["conclusive"] and "(p = 0.188)" in four["conclusion"]  # four arms make six pairs


def test_repeats_add_no_certainty(project, lab):
    project.plan(labelled(4))
    lab.on("row", wrong_below(poor=3))
    found = trial(project, *GOLD, *TWO, "--repeat", "5")
    poor = found["rows"][1]
    assert (poor["correct"], poor["attempts"], found["conclusive"]) == (5, 20, False)
    assert (tuple(poor["accuracy_interval"]), tuple(poor["interval"])) == (wilson(1, 4), wilson(0, 4))


def test_the_sample_survives_new_rows_and_a_new_order(project, lab):
    lab.on("row", wrong_below())

    def drawn(ids):
        project.plan(rows([{"id": n} for n in ids], key="id", task=TASK))
        before = len(lab.seen())
        trial(project, "--sample", "8")
        return {number(seen) for seen in lab.seen()[before:]}

    first = drawn(range(40))
    assert len(first) == 8 and first != set(range(8)) and first == drawn(reversed(range(40)))
    assert {n for n in drawn(range(50)) if n < 40} <= first


def test_a_partly_labelled_table_with_several_columns(project, lab):
    project.write("rows.csv", "id,n,ok\n1,1,TRUE\n2,,false\n3, ,\n4,2,true\n5,null,\n")
    project.plan(rows("rows.csv", key="id", task=TASK))
    lab.on("row", lambda seen: gives({"a": {"n": 1}, "ok": number(seen) != 2} if number(seen) < 5 else {"a": None}))
    found = trial(project, "--sample", "9", "--expect", "a.n=n", "--expect", "ok=ok")
    assert (found["rows"][0]["correct"], sorted(map(number, lab.seen()))) == (3, [1, 2, 4, 5])
    assert "Left out: 1 item with no label" in found["conclusion"] and "only 4 items" in found["conclusion"]
    wrong = {"unit": "row:4", "expected": {"a.n": "2", "ok": "true"}, "answers": {"lab/m": {"a.n": 1, "ok": True}}}
    assert found["disagreements"] == [wrong]


def test_with_no_labels_it_compares_halts_and_shows_differences(project, lab):
    project.plan(labelled(8))
    lab.on("row", wrong_below(poor=2))
    found = trial(project, "--sample", "8", *TWO)
    assert [row["correct"] for row in found["rows"]] == [None, None] and not found["conclusive"]
    assert {each["unit"] for each in found["disagreements"]} == {"row:0", "row:1"}
    lab.on("row", lambda seen: Raw(401) if seen.body["model"] == "poor" else gives({"label": "no"}))
    said = project.cli("trial", "row", "--sample", "8", *TWO, "--yes")
    assert "lab/good halts least" in said and "8 halts of lab/poor came from the provider" in said


def test_a_spent_budget_leaves_only_complete_pairs(project, lab):
    project.plan(labelled(9), budget={"requests": 5}, concurrency=1)
    lab.on("row", wrong_below())
    found = trial(project, *GOLD, *TWO, code=3)
    assert ([row["attempts"] for row in found["rows"]], found["spend"]["requests"]) == ([2, 2], 5)
    assert "2 of 9 items" in found["conclusion"] and "did alike on every item" in found["conclusion"]
    assert "No item was finished" in project.cli("trial", "row", *GOLD, *TWO, "--yes", code=3)


def test_ctrl_c_leaves_only_complete_pairs(project, lab):
    project.plan(labelled(9), concurrency=1)
    yes = {"label": "yes"}
    release = threading.Event()
    lab.on("row", gives(yes), gives(yes), gives(yes, after=release), gives(yes))
    child = project.start("trial", "row", *GOLD, *TWO, "--yes")
    until(lambda: len(lab.seen()) == 3)
    child.send_signal(signal.SIGINT)
    next(line for line in child.stdout if "Ctrl-C" in line)
    release.set()
    assert "1 of 9 items" in child.stdout.read() and child.wait(30) == 130


NESTED = {
    "type": "object",
    "properties": {"who": {"anyOf": [{"$ref": "#/$defs/Who"}, {"type": "null"}]}},
    "$defs": {"Who": {"type": "object", "properties": {"name": {"type": "string"}}}},
}


@pytest.mark.parametrize(
    ("keys", "args", "words"),
    [
        ({}, ["row", "--expect", "lable=gold"], 'no field "lable"; did you mean "label"?'),
        ({}, ["row", "--expect", "label.x=gold"], 'no field "label.x"'),
        ({"output_schema": NESTED}, ["row", "--expect", "who.nme=gold"], 'did you mean "who.name"?'),
        ({}, ["row", "--expect", "label=Gold"], 'no column "Gold"; did you mean "gold"?'),
        ({}, ["row", "--expect", "label"], "FIELD=COLUMN"),
        ({}, ["row", *GOLD, "--expect", "label=id"], "twice"),
        ({"for_each": [{"id": 1, "gold": " "}]}, ["row", *GOLD], "no item has a label"),
        ({}, ["lone", "--sample", "2"], "has no for_each"),
        ({}, ["*", "--sample", "2"], "of one brief"),
        ({}, ["row"], "--sample N"),
    ],
)
def test_mistakes_are_refused_before_anything_is_sent(project, lab, keys, args, words):
    project.plan(labelled(3, **keys), question("lone"))
    assert words in project.cli("trial", *args, "--yes", code=2) and not lab.seen()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, None),
        ({"task": "{{ item }}"}, "can copy the answer"),
        ({"task": "{{ item.gold }}"}, "can copy the answer"),
        ({"for_each": [{"id": 1, "gold": "yse"}]}, 'no label such as "yse"'),
    ],
)
def test_warnings_come_before_consent(project, lab, keys, words):
    project.plan(labelled(3, **keys))
    said = project.cli("trial", "row", *GOLD, code=2)
    assert (words in said) if words else ("Warning" not in said)


def test_a_later_stage_is_tried_on_the_rows_that_are_ready(project, lab):
    later = question("later", for_each={"after": "row"}, task="{{ result.label }} <<later>>", output_schema=LABEL)
    project.plan(labelled(5), later)
    lab.on("row", wrong_below())
    lab.on("later", gives({"label": "yes"}))
    assert "which is not done" in project.cli("trial", "later", *GOLD, "--yes", code=2)
    haltline.run(only=["row:1", "row:2"])
    found = project.json("trial", "later", "--sample", "4", *GOLD, "--yes")
    assert found["rows"][0]["correct"] == 2 and "Passed over: 3 items" in found["conclusion"]


def test_documents_are_labelled_by_a_table_that_names_them(project, lab):
    for name in ("freight.pdf", "coffee.docx"):
        (project.root / name).write_bytes((REPOSITORY / "examples/invoices/invoices" / name).read_bytes())
    project.write("rows.csv", "file,gold\nfreight.pdf,F-5310\ncoffee.docx,C-1188\n")
    keys = {"task": "<<row>>", "context_files": ["{{ item.file }}"], "output_schema": {"type": "string"}}
    project.plan(rows("rows.csv", key="file", **keys))
    lab.on("row", lambda seen: gives("C-1188" if "C-1188" in seen.text else "?"))
    found = trial(project, "--expect", "result=gold")
    assert [each["unit"] for each in found["disagreements"]] == ["row:freight.pdf"]

    project.plan(rows({"files": "*.pdf"}, **{**keys, "context_files": ["{{ item }}"]}))
    assert "can copy the answer" in trial(project, "--expect", "result=stem")["conclusion"]


@pytest.mark.parametrize("scores", [(), (12, 0.923, (0.67, 0.99))])
def test_a_long_name_cuts_no_figure_in_80_columns(capsys, scores):
    row = Rate("lab/" + "m" * 44, 13, 1, 0.077, (0.014, 0.333), 0.1234, {"invalid_json": 1}, *scores)
    found = Trial("row", [structs.replace(row, usd_per_thousand=0.5678)], False, "", Spend(0))
    measures.trial(Console(width=80), found)
    said = capsys.readouterr().out
    figures = ["12/13", "92.3%", "67% to 99%"] if scores else ["1/13", "7.7%", "1.4% to 33.3%", "$0.1234"]
    assert all(figure in said for figure in [*figures, "$0.5678"])
