"""Units that are sent again, what is credited with a cure, a fallback's limit, and who a decision leaves out."""

import re

import pytest
from lab import Raw, Says, gives
from project import question, rows

import haltline

CUT, PROSE, REFUSAL, GOOD = Says('{"summary": "ha', end="cut"), Says("Sure."), Says(end="filtered"), gives({})


def by_row(choose):
    return lambda request: choose(int(re.search(r"Row \[(\d+)\]", request.text)[1]))


def limits(lab):
    return [
        (seen.body["model"], seen.body.get("max_completion_tokens", seen.body.get("max_tokens"))) for seen in lab.seen()
    ]


def test_a_cause_that_halts_again_holds_up_neither_another_cause_nor_new_units(project, lab):
    keys = {"on_halt": "continue", "max_halt_streak": 3, "concurrency": 1}
    project.plan(rows(list(range(30))), **keys)
    lab.on("row", by_row(lambda row: [GOOD, REFUSAL, CUT][row % 3]))
    project.cli("run", "--limit", "18", code=3)
    project.plan(rows(list(range(30)), max_tokens=900), **keys)
    lab.on("row", by_row(lambda row: REFUSAL if row < 18 and row % 3 == 1 else GOOD))
    status = haltline.resume("plan.yaml")
    assert [unit.id for unit in status.units if unit.state != "done"] == [f"row:{row}" for row in range(1, 18, 3)]
    assert len(lab.seen()) == 18 + 3 + 6 + 12
    assert status.stopped == "streak" and "refused (content_filter) did not pass, so 3 more" in status.notes[0]


def test_an_experiment_on_a_group_gives_up_after_a_streak(project, lab):
    project.plan(rows(list(range(12)), canary=0), on_halt="continue", max_halt_streak=2, concurrency=1)
    lab.on("row", by_row(lambda row: PROSE if row % 2 else GOOD))
    project.cli("run", code=3)
    settled = haltline.experiment("row", reason="chance", confirm=True)
    assert (settled.passed, settled.stopped, len(lab.seen())) == (False, "streak", 12 + 2)


@pytest.mark.parametrize(
    ("fault", "change", "cure"),
    [
        (Raw(504), {"max_tokens": 777}, "sending it again"),
        (Raw(504), {"task": "Reworded <<a>>."}, "sending it again"),
        (Raw(504), {}, "resume --resend"),
        (REFUSAL, {"max_tokens": 777}, "sending it again"),
        (REFUSAL, {"max_tokens": 777, "model": "lab/big"}, "model lab/big"),
        (CUT, {"max_tokens": 777}, "max_tokens 777"),
        (CUT, {"max_tokens": 77}, "sending it again"),
        (CUT, {"task": "Less <<a>>."}, "a rewritten brief"),
        (Raw(400, {"error": {"message": "max_tokens is too large"}}), {"max_tokens": 77}, "max_tokens 77"),
        (Raw(401), {"max_tokens": 77}, "sending it again"),
    ],
)
def test_only_a_change_that_bears_on_the_fault_is_credited(project, lab, fault, change, cure):
    lab.on("a", fault, GOOD)
    lab.on("b", fault)
    project.plan(question("a"), question("b", needs="a"))
    project.cli("run", code=3)
    project.plan(question("a", **change), question("b", needs="a"))
    project.cli("resume", "--resend", code=3)
    assert haltline.inspect("b").cures == {cure: 1}


def test_a_fallback_raises_the_limit_and_later_steps_keep_it(project, lab):
    steps = [{"max_tokens": 2000}, {"model": "lab/big"}, {"model": "lab/bigger", "max_tokens": 9000}]
    project.plan(question("a", fallback={"when": ["invalid_json"], "steps": steps}))
    lab.on("a", CUT, CUT, CUT, GOOD)
    project.cli("run")
    assert limits(lab) == [("m", 300), ("m", 2000), ("big", 2000), ("bigger", 9000)]


def test_a_higher_limit_is_tried_only_for_a_cut_reply(project, lab):
    project.plan(question("a", fallback={"when": ["invalid_json"], "steps": [{"max_tokens": 2000}]}))
    lab.on("a", PROSE)
    project.cli("run", code=3)
    project.cli("resume", code=3)
    assert limits(lab) == [("m", 300)]


def test_a_decision_by_glob_says_whom_it_left_out_and_what_is_next(project, lab):
    project.plan(rows(list(range(10)), canary=0), on_halt="continue")
    lab.on("row", by_row(lambda row: PROSE if row < 3 else GOOD))
    project.cli("run", code=3)
    project.cli("experiment", "row:0", "--reason", "chance", "--yes", code=3)
    lab.on("row", GOOD)
    asked = []
    settled = haltline.experiment("row:*", reason="chance", confirm=lambda proposal: not asked.append(proposal))
    tried, done = asked[0].notes
    assert tried.startswith("Left out: row:0 has had this very experiment") and settled.notes == [tried]
    assert done.startswith("Left out: row:3 is done") and done.endswith("So too row:4, row:5, row:6 and 3 more.")
    assert settled.next and "haltline resume" not in settled.next
    assert haltline.resolve("row:0", "skip").next == []


def test_a_lifted_halt_that_had_no_turn_is_not_reported_as_standing(project, lab):
    project.plan(rows([0, 1, 2], canary=0), on_halt="continue")
    lab.on("row", CUT)
    project.cli("run", code=3)
    assert "3 units whose halt is not lifted" in project.cli("resume", code=3)
    project.plan(rows([0, 1, 2], canary=0, max_tokens=900), on_halt="continue")
    lab.on("row", GOOD)
    assert "not lifted" not in project.cli("resume", "--limit", "1", code=3)
