"""A failure goes back to the unit that can mend it, a bounded number of times."""

import threading
import time

import pytest
from lab import Raw, Says, gives, reply, writes
from project import brief, question, until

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
