"""What lifts a halt, and what does not."""

from itertools import pairwise
from typing import get_args

import pytest
from lab import Raw, Says, gives, writes
from project import brief, question

import haltline
from haltline.protocol.faults import STOP_RULE, Kind

GOOD = writes({"a.txt": "a\n"})


def test_every_kind_has_a_rule_and_a_diagnosis():
    from haltline.planner.rules.advising.diagnosis import EXPLANATIONS

    assert set(get_args(Kind)) == STOP_RULE.keys() <= EXPLANATIONS.keys()


@pytest.mark.parametrize(
    "change",
    [
        {"task": "Other <<a>>"},
        {"model": "lab/n"},
        {"max_tokens": 9000},
        {"instructions": "x"},
        {"params": {"top_p": 1}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_request_lifts_a_logical_halt(project, lab, change):
    project.plan(brief("a"))
    lab.on("a", Says("no"), GOOD)
    haltline.run()
    assert "Nothing was sent" in project.cli("resume", "--resend", code=3) and len(lab.seen()) == 1
    project.plan(brief("a", **change))
    assert haltline.inspect("a").advice[0].text.startswith("The request has changed")
    assert (haltline.resume().state, len(lab.seen())) == ("done", 2)


def test_layout_and_the_judging_keys_are_no_change(project, lab):
    project.plan(question("a", task="Do <<a>>", params={"a": 1, "b": 2}))
    lab.on("a", Says("no"))
    haltline.run()
    project.plan(
        question("a", task="Do <<a>>  \n", params={"b": 2, "a": 1}, verify="true", timeout=600.0), concurrency=9
    )
    assert (haltline.resume().state, len(lab.seen())) == ("halted", 1)


def test_a_file_that_it_saw_lifts_a_logical_halt_but_not_a_gateway_halt(project, lab):
    project.write("notes", "one")
    project.plan(brief("a", context_files=["notes"]), brief("b", context_files=["notes"]), on_halt="continue")
    lab.on("a", Says("no"), GOOD)
    lab.on("b", Raw(504), writes({"b.txt": "b"}))
    haltline.run()
    project.write("notes", "two")
    haltline.resume()
    assert project.states() == {"a": "done", "b": "halted"}
    assert haltline.inspect("b").next[0] == "haltline resume --resend"


def test_a_failed_experiment_does_not_unlock_the_request(project, lab):
    project.plan(brief("a"))
    lab.on("a", Says("no"), Raw(401), GOOD)
    haltline.run()
    assert not haltline.experiment("a", reason="chance?").passed
    assert (project.fault("a")[1], haltline.resume().state, len(lab.seen())) == ("prose", "halted", 2)
    assert haltline.experiment("a", reason="it had no reply, so it may be asked again").passed


def test_neither_skipping_nor_leaving_the_plan_forgets_a_halt(project, lab):
    project.plan(brief("a"))
    lab.on("a", Says("no"), GOOD)
    lab.on("b", writes({"b.txt": "b"}))
    haltline.run()
    with pytest.raises(haltline.Refused, match="lifts no halt"):
        haltline.run(redo=["a"])
    haltline.resolve("a", "skip")
    assert haltline.run(redo=["a"]).state == "halted"
    project.plan(brief("b"))
    assert haltline.run().state == "done" and not haltline.queue().tickets
    assert haltline.inspect("a").attempts[0].sample == "no"
    project.plan(brief("a"))
    assert (haltline.run().state, len(lab.seen("a"))) == ("halted", 1)


def test_fresh_starts_over_and_keeps_the_history(project, lab):
    project.plan(brief("a"), brief("b"), on_halt="continue")
    lab.on("a", Says("no"), GOOD)
    lab.on("b", writes({"b.txt": "b"}))
    haltline.run()
    status = haltline.run(fresh=True)
    assert (status.state, status.usage.requests, len(lab.seen())) == ("done", 2, 4)
    assert [attempt.sample == "no" for attempt in haltline.inspect("a").attempts] == [True, False]


def test_only_a_change_in_meaning_makes_a_unit_stale(project, lab):
    def stale(**keys):
        project.plan(question("a", **{"context_files": ["spec", "b.txt"], **keys}), brief("b"))
        return haltline.status().units[0].stale

    project.write("spec", "one")
    project.write("b.txt", "old")
    stale()
    lab.on("a", gives({}))
    lab.on("b", writes({"b.txt": "new"}))
    haltline.run()
    assert not stale(model="lab/n", max_tokens=9, verify="true")
    assert stale(instructions="x") and stale(output_schema={}) and not stale()
    project.write("spec", "two")
    assert stale() and haltline.status().units[0].reason == "spec changed"


def test_a_redo_that_changes_nothing_is_done_and_costs_its_dependants_nothing(project, lab):
    project.plan(brief("a"), brief("b", needs=["a"]))
    lab.on("a", GOOD, writes([]))
    lab.on("b", writes({"b.txt": "b"}))
    haltline.run()
    assert haltline.run(redo=["a"]).state == "done"
    assert (len(lab.seen("a")), len(lab.seen("b"))) == (2, 1)
    assert "+a" in haltline.diff("a").diff


def test_mending_what_a_unit_needs_verifies_its_kept_reply_again(project, lab):
    second = brief("b", needs=["a"], verify="grep -q right a.txt")
    project.plan(brief("a"), second)
    lab.on("a", writes({"a.txt": "wrong"}), writes({"a.txt": "right"}))
    lab.on("b", writes({"b.txt": "b"}))
    haltline.run()
    project.plan(brief("a", task="Better <<a>>"), second)
    status = haltline.run()
    assert (status.state, status.units[1].stale, len(lab.seen("b"))) == ("done", False, 1)
    attempt = project.last("b")
    assert (attempt.fault.kind, attempt.earlier_verifies[0].exit_code, attempt.verify.exit_code) == (
        "verify_failed",
        1,
        0,
    )


def test_status_and_inspect_work_while_the_plan_is_broken(project, lab):
    project.plan(brief("a"), brief("b", needs=["a"]))
    lab.on("a", Says("no"))
    haltline.run()
    project.write("plan.yaml", "briefs: [")
    assert project.states() == {"a": "halted", "b": "pending"}
    assert "cannot be read" in project.cli("status") and "prose" in project.cli("inspect", "a")


def test_a_renamed_plan_says_that_it_has_no_history(project, lab):
    project.plan(question("a"))
    lab.on("a", gives({}))
    assert "no history" in project.cli("run") and "no history" not in project.cli("run")
    (project.root / "plan.yaml").rename("other.yaml")
    said = project.cli("run", "other.yaml")
    assert "other.yaml, a plan with no history" in said and "has run: plan.yaml" in said


def test_inspect_points_at_the_place_in_the_reply(project, lab):
    project.plan(question("a", output_schema={"properties": {"rows": {"items": {"type": "integer"}}}}))
    lab.on("a", gives({"rows": [*range(2000), "HERE", *range(2000)]}))
    haltline.run()
    attempt = project.last("a")
    assert attempt.sample[attempt.sample_mark :].startswith('"HERE"') and "/result/rows/2000" in attempt.fault.message
    where, caret = next(pair for pair in pairwise(project.cli("inspect", "a").splitlines()) if "^ here" in pair[1])
    assert where[caret.index("^") :].startswith('"HERE"')
