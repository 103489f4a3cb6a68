"""Pipelines: `after` and `by`."""

import random
import re
import threading

import pytest
from lab import Says, gives, reply, writes
from project import OBJECT, brief, question, rows

import haltline

CLOSED = {"type": "object", "properties": {"found": {}, "note": {}}, "additionalProperties": False}


def stage(name, after, **keys):
    task = f"<<{name}>> Row [{{{{ item }}}}] gave {{{{ result.found }}}}."
    return question(name, **{"task": task, "for_each": {"after": after}, **keys})


def item_of(request):
    return re.search(r"Row \[(\w+)\]", request.text)[1]


def finds(request):
    return gives({"found": f"{request.tag}-{item_of(request)}"})


def fails_on(*items):
    return lambda request: Says("No.") if item_of(request) in items else finds(request)


def sent(lab, since=0):
    return [f"{request.tag}:{item_of(request)}" for request in lab.seen()[since:]]


@pytest.fixture(autouse=True)
def scripts(lab):
    for tag in ("row", "second", "third"):
        lab.on(tag, finds)


def three_stages(project, items, **keys):
    project.plan(rows(items), stage("second", "row"), stage("third", "second"), **{"concurrency": 1, **keys})


def test_each_row_is_finished_before_the_next_and_sees_only_its_own(project, lab):
    three_stages(project, ["a", "b"])
    project.cli("run")
    assert sent(lab) == ["row:a", "second:a", "third:a", "row:b", "second:b", "third:b"]
    last = lab.seen()[-1].text
    assert "Row [b] gave second-b." in last and "-a" not in last and "earlier_work" not in last


def test_a_slow_row_holds_up_no_other(project, lab):
    release = threading.Event()

    def last_stage(request):
        release.set()
        return finds(request)

    lab.on("row", lambda request: gives({"found": 1}, after=release if item_of(request) == "a" else 0.0))
    lab.on("second", last_stage)
    project.plan(rows(["a", "b"], canary=0), stage("second", "row"))
    project.cli("run")
    assert sent(lab)[2:] == ["second:b", "second:a"]


def test_a_halt_holds_back_its_own_row_and_a_skip_goes_down_it(project, lab):
    lab.on("row", fails_on("b"))
    three_stages(project, ["a", "b", "c"], on_halt="continue")
    project.cli("run", code=3)
    assert [project.states()[f"third:{key}"] for key in "abc"] == ["done", "pending", "done"]
    assert "It waits for row:b." in haltline.inspect("second:b").diagnosis
    project.cli("resolve", "row:b", "--skip")
    assert haltline.inspect("second:b").reason == "row:b was skipped"
    assert (project.states()["third:b"], haltline.status().state, len(lab.seen())) == ("skipped", "done", 7)


def test_a_result_given_by_hand_goes_on(project, lab):
    lab.on("row", fails_on("a"))
    three_stages(project, ["a"])
    project.cli("run", code=3)
    project.write("mine.json", '{"found": "{{ item }} {{ result }}"}')
    project.cli("resolve", "row:a", "--done", "--result", "mine.json")
    project.cli("resume")
    assert "gave {{ item }} {{ result }}." in lab.seen("second")[0].text


def test_a_halt_in_a_later_stage_stops_the_earlier_one_too(project, lab):
    lab.on("second", fails_on("b"))
    three_stages(project, ["a", "b", "c"])
    project.cli("run", code=3)
    project.cli("resume", code=3)
    assert sent(lab)[3:] == ["row:b", "second:b"]


def test_each_stage_has_its_own_canary_and_its_own_streak(project, lab):
    items = [f"r{number}" for number in range(10)]
    lab.on("second", fails_on(*items))
    three_stages(project, items, on_halt="continue", max_halt_streak=3)
    project.cli("run", code=3)
    assert len(lab.seen("second")) == 1
    lab.on("second", fails_on(*set(items) - {"r1"}))  # r0 has halted, so r1 is the canary
    assert project.json("run", "--fresh", code=3)["stopped"] == "streak"
    assert len(lab.seen("second")) == 1 + 4


def test_only_the_row_whose_result_changed_is_stale(project, lab):
    items = [f"r{number}" for number in range(12)]
    three_stages(project, items)
    project.cli("run")
    three_stages(project, [*items, "new"])
    project.cli("run")  # with no question about redoing the 24 others
    assert sent(lab, 36) == ["row:new", "second:new", "third:new"]
    lab.on("row", gives({"found": "row-r1", "note": "unused"}), gives({"found": "other"}))
    project.cli("run", "--redo", "row:r1")
    assert sent(lab, 39) == ["row:r1"]
    project.cli("run", "--redo", "row:r1")
    assert sent(lab, 40) == ["row:r1", "second:r1"]


def test_a_field_that_the_task_does_not_use_lifts_no_halt(project, lab):
    lab.on("second", fails_on("a"))
    three_stages(project, ["a"])
    project.cli("run", code=3)
    lab.on("row", gives({"found": "row-a", "note": "unused"}), gives({"found": "other"}))
    project.cli("run", "--redo", "row:a", code=3)
    assert len(lab.seen("second")) == 1
    project.cli("run", "--redo", "row:a", code=3)
    assert len(lab.seen("second")) == 2


def test_a_stage_may_look_further_back_along_its_row_and_need_a_whole_brief(project, lab):
    lab.on("guide", gives({"rule": "be-brief"}))
    only_a = {"from": "row", "path": "/found", "in": ["row-a"]}
    last = stage("third", "second", needs=["guide"], only_if=only_a)
    project.plan(rows(["a", "b"]), stage("second", "row"), last, question("guide"))
    project.cli("run")
    [request] = lab.seen("third")
    assert all(part in request.text for part in ("be-brief", "row-a", "gave second-a")) and "row-b" not in request.text
    assert project.states()["third:b"] == "skipped"


def test_a_group_waits_for_its_members_and_sees_them_in_order(project, lab):
    items = [{"id": key, "team": team} for key, team in ("ax", "by", "cx", "dx", "ey")]
    lab.on("row", fails_on("c", "e"))
    lab.on("memo", gives({}))
    memo = question(
        "memo", task="<<memo>> {{ item.team }}: {{ result.found }}", for_each={"after": "row", "by": "team"}
    )
    project.plan(rows(items, key="id", task="Row [{{ item.id }}] <<row>>"), memo, on_halt="continue")
    project.cli("run", code=3)
    project.cli("resolve", "row:c", "--skip")
    project.cli("resume", code=3)
    assert [project.states()[f"memo:{team}"] for team in "xy"] == ["done", "pending"]
    assert lab.seen("memo")[0].body["messages"][-1]["content"].endswith('x: ["row-a", "row-d"]')


def test_a_stage_follows_items_that_an_earlier_unit_lists(project, lab):
    lab.on("list", gives({"names": ["a", "b"]}))
    project.plan(question("list"), rows({"from": "list", "path": "/names"}), stage("second", "row"))
    assert list(project.states()) == ["list", "row", "second"]
    project.cli("run")
    assert list(project.states())[3:] == ["second:a", "second:b"] and haltline.status().state == "done"


def test_a_reviewer_of_each_file_sends_back_only_its_own(project, lab):
    def author(request):
        is_told = "Too short" in request.text
        return writes({f"{item_of(request)}.txt": "long\n" if is_told else "short\n"})

    def reviewer(request):
        is_wrong = "b.txt" in request.text and "+short" in request.text
        return Says(reply(verdict="reject" if is_wrong else "approve", findings=["Too short."] if is_wrong else []))

    lab.on("row", author)
    lab.on("review", reviewer)
    review = brief("review", allowed_files=[], reviews="row", for_each={"after": "row"}, rework=1)
    project.plan(rows(["a", "b", "c"], allowed_files=["{{ item }}.txt"], output_schema=None), review)
    project.cli("run")
    assert [project.read(f"{key}.txt") for key in "abc"] == ["short\n", "long\n", "short\n"]
    assert (len(lab.seen("row")), len(lab.seen("review"))) == (4, 4)


def test_only_needs_the_earlier_stage_of_that_row_alone(project, lab):
    three_stages(project, ["a", "b"])
    assert "Add: --only row:b" in project.cli("run", "--only", "second:b", code=2)
    project.cli("run", "--only", "*:b")
    assert sent(lab) == ["row:b", "second:b", "third:b"]


@pytest.mark.parametrize(("schema", "state"), [(CLOSED, "done"), (OBJECT, "halted")])
def test_a_missing_field_is_null_only_if_the_schema_declares_it(project, lab, schema, state):
    lab.on("row", gives({"note": 1}))
    project.plan(rows(["a"], output_schema=schema, structured="prompt"), stage("second", "row"))
    haltline.run("plan.yaml")
    assert project.states()["second:a"] == state
    assert ["gave null." in request.text for request in lab.seen("second")] == ([True] if state == "done" else [])


@pytest.mark.parametrize(
    ("briefs", "said"),
    [
        ([question("row"), stage("second", "row")], "has no for_each"),
        ([rows(["a"]), stage("second", "rwo")], 'did you mean "row"'),
        ([stage("second", "third"), stage("third", "second")], "cycle"),
        ([rows(["a"], output_schema=None), stage("second", "row")], "has no output_schema"),
        ([rows(["a"], output_schema=CLOSED), stage("second", "row", task="{{ result.fuond }}")], 'no field "fuond"'),
        ([rows(["a"]), stage("second", "row", verify="test {{ result }}")], "only in the task"),
        ([rows([{"id": 1}]), stage("second", "row", for_each={"after": "row", "by": "team"})], 'no field "team"'),
        ([rows(["a"]), stage("second", "row", for_each={"files": "*", "by": "dir"})], 'goes only with "after"'),
    ],
)
def test_mistakes_are_named(project, briefs, said):
    project.plan(*briefs)
    assert said in " ".join(project.cli("check", code=2).split())


@pytest.mark.parametrize("seed", range(4))
def test_every_unit_whose_row_got_that_far_is_sent_once(project, lab, seed):
    chance = random.Random(seed)
    items, tags = [f"r{number}" for number in range(12)], ["row", "second", "third"]
    failing = {tag: chance.sample(items, 2) for tag in tags}
    for tag in tags:
        lab.on(tag, fails_on(*failing[tag]))
    briefs = [rows(items, canary=0), stage("second", "row", canary=0), stage("third", "second", canary=0)]
    project.plan(*briefs, on_halt="continue", concurrency=chance.randint(1, 8))
    haltline.run("plan.yaml", limit=chance.randint(1, 20))
    haltline.resume("plan.yaml")
    expected = [
        f"{tag}:{item}"
        for item in items
        for depth, tag in enumerate(tags)
        if not any(item in failing[earlier] for earlier in tags[:depth])
    ]
    assert sorted(sent(lab)) == sorted(expected)
