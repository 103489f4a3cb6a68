"""A failure goes back to the unit that can mend it, a bounded number of times."""

import re
import threading
import time

import pytest
from lab import Raw, Says, gives, reply, writes
from project import brief, question, rows, until

import haltline

REJECT = Says(reply(verdict="reject", findings=["it-breaks-on-empty-input"]))
APPROVE = Says(reply(verdict="approve", findings=[]))


def reviewer(name="review", reviews=("a",), **keys):
    return brief(name, allowed_files=[], reviews=list(reviews), **keys)


def order(lab):
    return " ".join(seen.tag for seen in lab.seen())


@pytest.fixture
def lab(lab):
    lab.on("a", lambda _: writes({"a.txt": f"version {len(lab.seen('a'))}\n"}))
    return lab


def test_a_rejection_goes_to_the_author_and_the_plan_goes_on(project, lab):
    project.plan(brief("a"), reviewer(rework=2), question("after", needs=["review"]))
    lab.on("review", REJECT, APPROVE)
    lab.on("after", gives({}))
    assert "Rework, round 1 of 2" in project.cli("run")
    assert (order(lab), project.read("a.txt")) == ("a review a review after", "version 2\n")
    assert "it-breaks-on-empty-input" in lab.seen("a")[1].text and "Work on <<a>>" in lab.seen("review")[0].text
    author = haltline.inspect("a")
    assert (author.via, [attempt.origin for attempt in author.attempts]) == ("rework", ["plan", "rework"])


@pytest.mark.parametrize("restart", ["edit", "revise"])
def test_the_count_survives_resume_and_starts_again_at_a_persons_word(project, lab, restart):
    suite = {"id": "suite", "needs": ["a"], "verify": "echo said-$((6*7)); false", "rework": 2}
    project.plan(brief("a"), suite)
    haltline.run()
    haltline.resume(resend=True)
    assert order(lab) == "a a a" and "said-42" in lab.seen()[2].text
    assert "has used its 2 rounds" in haltline.inspect("suite").diagnosis
    if restart == "edit":
        project.plan(brief("a", max_tokens=500), suite)
    else:
        haltline.revise("a")
    lab.log.clear()
    lab.on("a", lambda _: writes({"a.txt": f"later {len(lab.seen())}"}))
    haltline.resume()
    assert order(lab) == "a a"


@pytest.mark.parametrize("author", [brief("a"), question("a")])
def test_a_round_that_changes_only_the_summary_ends_the_loop(project, lab, author):
    work = {"files": {"a.txt": "same"}} if author["allowed_files"] else {"result": {"n": 1}}
    project.plan(author, reviewer(rework=3))
    lab.on("a", Says(reply(**work)), Says(reply(**work, summary="It was right all along.")))
    lab.on("review", REJECT, APPROVE)
    haltline.run()
    haltline.run()
    assert (order(lab), project.fault("review")) == ("a review a", ("rejected", "review"))
    assert "changed nothing" in haltline.inspect("review").diagnosis


def test_one_author_may_have_nothing_to_change(project, lab):
    project.plan(brief("a"), brief("b", needs=["a"]), reviewer(reviews=["a", "b"], rework=1))
    lab.on("b", writes({"b.txt": "b"}), writes([]))
    lab.on("review", REJECT, APPROVE)
    status = haltline.run()
    assert (order(lab), status.state) == ("a b review a b review", "done")
    assert not any(unit.stale for unit in status.units) and "+b" in haltline.diff("b").diff


@pytest.mark.parametrize(
    ("bad", "said", "by_resume", "by_resend"),
    [
        (Says("Sure, mended."), "Sure, mended.", False, False),
        (writes({"a.txt": "wrong"}), "verify_failed", False, False),
        (Raw(504), "gateway_error", False, True),
        (Raw(401), "Go on with the rework", True, True),
    ],
)
def test_a_failed_rework_keeps_the_earlier_work_and_obeys_the_stop_rule(project, lab, bad, said, by_resume, by_resend):
    project.plan(brief("a", verify="! grep wrong a.txt"), reviewer(rework=3))
    lab.on("a", writes({"a.txt": "first"}), bad, writes({"a.txt": "second"}))
    lab.on("review", REJECT, APPROVE)
    haltline.run()
    assert (order(lab), project.read("a.txt")) == ("a review a", "first")
    assert project.states() == {"a": "done", "review": "halted"}
    assert said in " ".join(project.cli("inspect", "review").split())
    assert (haltline.resume().state == "done") == by_resume
    assert (haltline.resume(resend=True).state == "done") == by_resend


def test_going_on_after_a_round_sends_no_other_halted_unit_again(project, lab):
    project.plan(brief("a"), reviewer(rework=1), question("other"), on_halt="continue")
    lab.on("review", REJECT, APPROVE)
    lab.on("other", Raw(401))
    haltline.run()
    assert (project.states()["review"], len(lab.seen("other"))) == ("done", 1)


def test_a_kill_in_a_round_pays_for_nothing_twice(project, lab):
    project.plan(brief("a"), reviewer(rework=2))
    lab.on("a", writes({"a.txt": "first"}), Says(reply({"a.txt": "second"}), after=threading.Event()))
    lab.on("review", REJECT)
    run = project.start("run")
    until(lambda: len(lab.seen("a")) == 2)
    run.kill(), run.wait()
    haltline.resume()
    assert (order(lab), project.states()) == ("a review a", {"a": "done", "review": "halted"})
    assert "haltline resume --resend" in haltline.inspect("review").next


def test_work_done_by_hand_is_not_reworked(project, lab):
    project.plan(brief("a"), reviewer(rework=2))
    project.write("a.txt", "mine")
    lab.on("review", REJECT)
    haltline.resolve("a", "done")
    haltline.resume()
    assert (order(lab), project.read("a.txt")) == ("review", "mine")


def test_a_reviewer_is_never_asked_again_and_the_plan_is_told_to_write_rework(project, lab):
    project.restore("format-1-reasked")
    assert "write rework: 2" in project.cli("run", code=2)
    assert len(haltline.inspect("review").attempts) == 3
    plan = project.read("plan.yaml")
    project.write("plan.yaml", plan[: plan.index("  fallback:")])
    haltline.run()
    assert (lab.seen(), project.fault("review")) == ([], ("rejected", "review"))


def test_a_revision_sees_how_a_later_unit_failed_and_not_its_task(project, lab):
    project.plan(brief("a"), brief("b", needs=["a"], task="<<b>> its-own-task", verify="echo trace-$((6*7)); false"))
    lab.on("b", writes({"b.txt": "the-new-test"}))
    haltline.run()
    assert haltline.inspect("b").next[:2] == ["haltline revise b", "haltline revise a"]
    haltline.revise("a")
    told = lab.seen("a")[1].text
    assert "trace-42" in told and "+the-new-test" in told and "verify_failed" in told and "its-own-task" not in told


def test_order_comes_from_the_ledger_though_the_clock_is_set_back(project, lab, monkeypatch):
    project.plan(brief("a"), reviewer(rework=1), budget={"requests": 30})
    lab.on("review", REJECT)
    haltline.run()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda real=time.time: real() + 3600)
        haltline.revise("a")
    lab.log.clear()
    lab.on("a", writes({"a.txt": "after the clock went back"}))
    haltline.resume()
    assert order(lab) == "review a review" and "it-breaks" in lab.seen("a")[0].text


def reviewed_rows(project, lab, count, is_wrong=lambda row: True, **keys):
    """Each row's first answer is wrong, and its reviewer rejects a wrong one."""
    project.write("rows.csv", "id\n" + "".join(f"{number}\n" for number in range(count)))
    first = rows("rows.csv", key="id", task="<<row>> [{{ item.id }}]")
    project.plan(first, reviewer(reviews=["row"], for_each={"after": "row"}, rework=1), **keys)

    def answer(seen):
        number = int(re.search(r"\[(\d+)\]", seen.text)[1])
        return gives({"is": "wrong!" if is_wrong(number) and "it-breaks" not in seen.text else "right"})

    lab.on("row", answer)
    lab.on("review", lambda seen: REJECT if "wrong!" in seen.text else APPROVE)


@pytest.mark.parametrize("on_halt", ["stop", "continue"])
def test_rows_are_reworked_side_by_side_and_stop_nobody(project, lab, on_halt):
    reviewed_rows(project, lab, 25, on_halt=on_halt)
    at_most = project.json("check")["requests"]
    assert "25 for rework" in project.cli("check")
    said = project.cli("run")
    assert len(lab.seen()) == at_most == 25 * 4
    assert "goes back to row:0." in said and "goes back to 24 units." in said
    assert {unit.via for unit in haltline.status().units} == {"rework", "model"}
    assert project.json("check")["requests"] == 0


def test_a_reviewer_that_rejects_everything_costs_one_loop(project, lab):
    reviewed_rows(project, lab, 5, on_halt="continue")
    lab.on("review", REJECT)
    for _ in range(2):
        assert "canary review:0" in " ".join(haltline.run().notes)
    assert (len(lab.seen("row")), len(lab.seen("review"))) == (6, 2)


def test_an_edited_row_has_its_rounds_again(project, lab):
    reviewed_rows(project, lab, 1)
    project.plan(
        rows("rows.csv", key="id", task="<<row>> [{{ item.id }}] {{ item.text }}"),
        reviewer(reviews=["row"], for_each={"after": "row"}, rework=1),
    )
    for text in ("old", "new"):
        project.write("rows.csv", f"id,text\n0,{text}\n")
        assert haltline.run().state == "done"
    assert order(lab).count("row") == 4


def test_a_round_that_the_limit_cuts_short_goes_on_before_its_judge_is_asked(project, lab):
    project.plan(brief("a"), brief("b"), reviewer(reviews=["a", "b"], rework=1), concurrency=1)
    lab.on("b", writes({"b.txt": "one"}), writes({"b.txt": "two"}))
    lab.on("review", REJECT, APPROVE)
    haltline.run(limit=4)
    assert order(lab) == "a b review a"
    assert (haltline.resume().state, order(lab)) == ("done", "a b review a b review")


@pytest.mark.parametrize("command", ["run", "resume"])
def test_what_rework_replaces_is_reviewed_again_in_the_same_command(project, lab, command):
    suite = {"id": "suite", "needs": ["a", "review"], "verify": "grep -q 2 a.txt", "rework": 1}
    project.plan(brief("a"), reviewer(), suite)
    lab.on("review", APPROVE)
    at_most = project.json("check")["requests"]
    project.cli(command, "--plan", "plan.yaml")
    assert (order(lab), at_most) == ("a review a review", 4) and "+version 2" in lab.seen()[-1].text


def test_an_approval_of_replaced_work_is_no_green_light(project, lab):
    project.plan(brief("a"), reviewer())
    lab.on("review", APPROVE)
    haltline.run()
    haltline.revise("a")
    assert "replaced since it was approved" in project.cli("resume", code=3)
    project.cli("run")


def test_a_fault_during_rework_is_shown_by_the_run(project, lab):
    project.plan(brief("a"), reviewer(rework=2))
    lab.on("a", writes({"a.txt": "first"}), Raw(400))
    lab.on("review", REJECT)
    assert "The rework of a failed with provider_error" in project.cli("run", code=3)
    assert order(lab) == "a review a"
