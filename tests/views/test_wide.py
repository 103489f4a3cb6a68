"""`export --wide`: one row for each item."""

import json
import re

import pyarrow.parquet as pq
import pytest
from lab import Says, gives
from project import question, rows

import haltline

NUMBERED = [{"n": 3, "team": "b"}, {"n": 1, "team": "a"}, {"n": 2, "team": "b"}]
LABELLED = {"type": "object", "properties": {"label": {"type": "string"}, "rare": {"type": "string"}}}


def numbered(items=NUMBERED, **keys):
    return rows(items, **{"key": "n", "task": "Row [{{ item.n }}] <<row>>", "canary": 0, **keys})


def label(seen):
    number = re.search(r"Row \[(\d)\]", seen.text)[1]
    return Says("Sure.") if number == "2" else gives({"label": f"L{number}"})


def columns(*names, **keys):
    return [tuple(row[name] for name in names) for row in haltline.export(wide=True, **keys)]


def all_stale(rows):
    return [{name: "stale" if value == "done" else value for name, value in row.items()} for row in rows]


def test_every_row_has_every_column_in_the_inputs_order(project, lab):
    project.plan(numbered(output_schema=LABELLED), question("other"), on_halt="continue")
    names = ["n", "team", "row.state", "row.model", "row.cost_usd", "row.label", "row.rare", "row.via", "row.fault"]
    assert [list(row) for row in haltline.export(wide=True)] == [names] * 3
    lab.on("row", label)
    lab.on("other", gives({"x": 1}))
    haltline.run()
    assert columns("n", "row.state", "row.model", "row.label", "row.rare") == [
        (3, "done", "lab/m", "L3", None),
        (1, "done", "lab/m", "L1", None),
        (2, "halted", "lab/m", None, None),
    ]
    assert [json.loads(line) for line in project.cli("export", "--wide").splitlines()] == haltline.export(wide=True)
    assert project.cli("export", "--wide", "--format", "csv").splitlines()[0] == ",".join(names)
    assert columns("row.via", "row.fault")[1:] == [("model", None), (None, "invalid_json (prose)")]
    haltline.resolve("row:2", "done", result={"label": "mine"})
    assert columns("row.via", "row.fault")[2] == ("human", None)
    assert columns("row.state", "row.model", "row.label")[2] == ("done", None, "mine")


@pytest.mark.parametrize("keys", [{"task": "Row [{{ item.n }}] {{ item.team }} <<row>>"}, {"verify": "true"}])
def test_a_result_of_a_row_that_has_changed_is_left_out(project, lab, keys):
    project.plan(numbered(NUMBERED[:2], **keys))
    lab.on("row", label)
    haltline.run()
    project.plan(numbered([NUMBERED[0], {"n": 1, "team": "z"}], **keys))
    with pytest.warns(UserWarning, match="1 stale result"):
        assert columns("team", "row.state", "row.label") == [("b", "done", "L3"), ("z", "stale", None)]
    assert "1 stale result" in project.cli("export", "--wide")


def test_names_that_clash_lose_nothing(project, lab):
    project.plan(numbered([{"n": 1, "row.state": "mine", "item.row.state": "mine too", "row.x": "old"}]))
    lab.on("row", gives({"state": "Ohio", "result.state": "Utah", "result": 1, "x": "new"}))
    haltline.run()
    assert haltline.export(wide=True) == [
        {"n": 1, "item.item.row.state": "mine", "item.row.state": "mine too", "item.row.x": "old"}
        | {"row.state": "done", "row.model": "lab/m", "row.cost_usd": None, "row.x": "new"}
        | {"row.via": "model", "row.fault": None}
        | {"row.result.state": "Ohio", "row.result.result.state": "Utah", "row.result.result": 1}
    ]


def test_briefs_share_rows_only_if_they_have_the_same_items(project, lab):
    def stage(name, items):
        return rows(items, id=name, output_schema={"type": "integer"})

    project.plan(stage("a", ["x", "y"]), stage("b", ["x"]), stage("c", ["x", "y"]))
    lab.on("row", gives(7))
    haltline.run()
    assert columns("item", "a.result", "b.state", "c.result") == [
        ("x", 7, None, 7),
        ("y", 7, None, 7),
        ("x", None, "done", None),
    ]


def test_a_plan_with_no_items_is_one_row(project, lab):
    project.plan(question("a"), question("b", needs=["a"]))
    lab.on("a", gives({"x": 1}))
    lab.on("b", Says("Sure."))
    haltline.run()
    assert columns("a.x", "b.state") == [(1, "halted")]


def test_items_that_are_not_known_yet_are_one_row_that_says_so(project):
    project.plan(question("a"), rows({"from": "a", "path": "/list"}))
    empty = dict.fromkeys(["row.model", "row.cost_usd", "row.via", "row.fault"])
    assert haltline.export(wide=True) == [{"row.state": "pending", **empty}]


def test_a_plan_that_cannot_be_read_gives_its_last_rows_with_a_warning(project, lab):
    project.plan(numbered(), on_halt="continue")
    lab.on("row", label)
    haltline.run()
    before = haltline.export(wide=True)
    project.write("plan.yaml", "briefs: [")
    with pytest.warns(UserWarning, match="the plan cannot be read"):
        assert haltline.export(wide=True, stale=True) == all_stale(before)


def test_later_stages_stand_beside_their_rows_and_a_group_repeats(project, lab):
    priced = project.provider(prices={"m": {"input": 3, "output": 15}})
    project.plan(
        question("memo", for_each={"after": "judge", "by": "team"}, canary=0),
        numbered([*NUMBERED, {"n": 4, "team": "a"}]),
        question("judge", for_each={"after": "row"}, canary=0),
        question("polish", for_each={"after": "memo"}, canary=0),
        on_halt="continue",
        providers={"lab": priced},
    )
    lab.on("row", label)
    for name in ("judge", "memo", "polish"):
        lab.on(name, gives({"by": name}))
    status = haltline.run()
    assert columns("n", "row.label", "judge.state", "memo.state", "memo.by", "polish.by") == [
        (3, "L3", "done", "pending", None, None),
        (1, "L1", "done", "done", "memo", "polish"),
        (2, None, "pending", "pending", None, None),
        (4, "L4", "done", "done", "memo", "polish"),
    ]
    before = haltline.export(wide=True)
    costs = [cost for row in before for name, cost in row.items() if name.endswith(".cost_usd") and cost]
    assert sum(costs) == pytest.approx(status.usage.cost_usd)
    project.write("plan.yaml", "briefs: [")
    with pytest.warns(UserWarning, match="cannot be read"):
        assert haltline.export(wide=True, stale=True) == all_stale(before)


def test_exports_say_where_each_quote_is(project, lab):
    project.write("terms.txt", "Terms\nPayment is due within 30 days of delivery.")
    project.plan(rows({"files": "*.txt"}, context_files=["{{ item }}"], quoted=["/quotes/*"]))
    lab.on("row", gives({"quotes": ["within 30 days"]}))
    haltline.run()
    place = {"pointer": "/quotes/0", "source": "terms.txt", "line": 2}
    assert columns("row.quotes", "row.quoted_at") == [(["within 30 days"], [place])]
    (quote,) = haltline.export()[0]["quotes"]
    assert quote.items() >= place.items() and quote["after"].startswith(" of delivery")
    assert (
        project.cli("export", "--format", "csv").splitlines()[0]
        == "id,item,state,via,stale,fault,gaps,quoted_at,quotes"
    )
    project.cli("export", "-o", "out.parquet")
    assert json.loads(pq.read_table("out.parquet")["quoted_at"][0].as_py()) == [place]


def test_the_same_items_in_another_order_share_their_rows(project, lab):
    def echoing(name, items):
        lab.on(name, lambda seen: gives({"n": int(re.search(r"Row \[(\d)\]", seen.text)[1])}))
        return numbered(items, id=name, task=f"Row [{{{{ item.n }}}}] <<{name}>>")

    project.plan(echoing("row", NUMBERED), echoing("back", NUMBERED[::-1]), echoing("fewer", NUMBERED[:1]))
    haltline.run()
    expected = [(3, 3, 3, None), (1, 1, 1, None), (2, 2, 2, None), (3, None, None, 3)]
    assert columns("n", "row.n", "back.n", "fewer.n") == expected
    project.write("plan.yaml", "briefs: [")
    with pytest.warns(UserWarning, match="cannot be read"):
        assert columns("n", "row.n", "back.n", "fewer.n", stale=True) == expected


def test_a_stale_group_is_counted_once_however_many_rows_it_has(project, lab):
    def plan(task):
        project.plan(numbered(), question("memo", for_each={"after": "row", "by": "team"}, task=task, canary=0))

    plan("Sum up <<memo>>")
    lab.on("row", gives({}))
    lab.on("memo", gives({}))
    haltline.run()
    plan("Sum up again <<memo>>")
    with pytest.warns(UserWarning, match="2 stale results"):
        assert columns("memo.state") == [("stale",)] * 3


def test_long_rows_make_short_row_groups(project):
    items = [{"n": n, "text": str(n) * 90_000} for n in range(1, 40)]
    project.write("rows.jsonl", "".join(f"{json.dumps(item)}\n" for item in items))
    project.plan(numbered("rows.jsonl"))
    project.cli("export", "--wide", "-o", "out.parquet")
    assert pq.ParquetFile("out.parquet").num_row_groups > 2
    assert pq.read_table("out.parquet", columns=["n", "text"]).to_pylist() == items
