"""A person's note reaches an agent that works, is paused or has asked, and an approval states the agent's limits."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from confining import AGENT, DONE, by_agent, need_a_sandbox, runs
from lab import Raw, Says
from project import until
from test_current_models import plan
from test_going_on import AT_THEIR_MAKERS, added, held_to_the_rules
from test_real_agents import Says as RealSays

import haltline


@pytest.fixture(autouse=True)
def with_an_agent(project):
    need_a_sandbox(project.root)
    project.write("agent.py", AGENT)


@pytest.mark.parametrize("under_way", [runs("echo first >> a.txt"), DONE], ids=["a command", "its last words"])
def test_a_note_reaches_a_working_agent_at_its_next_turn(project, lab, under_way):
    gate = threading.Event()
    project.plan(by_agent())
    held = Says(under_way.text, calls=under_way.calls, after=gate)
    lab.on("a", runs("echo zero > a.txt"), held, runs("echo noted >> a.txt"), DONE)
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(haltline.run)
        try:
            until(lambda: len(lab.seen()) == 2)
            assert "Add: --note" in project.cli("revise", "a", "--yes", code=2)
            shown = project.cli("revise", "a", "--note", "the-other-way", "--yes")
            assert "next turn" in shown and "budget has" in shown and "No request" not in shown
        finally:
            gate.set()
        assert run.result(60).state == "done"
    assert [each.text.count("the-other-way") for each in lab.seen()] == [0, 0, 1, 1]
    assert project.read("a.txt") == ("zero\nfirst\nnoted\n" if under_way.calls else "zero\nnoted\n")
    assert len(haltline.inspect("a").attempts) == 1 and "the-other-way" in project.cli("log", "a")
    assert [(each.choice, each.route.way) for each in haltline.inspect("a").decisions] == [("note", "script")]


def test_a_paused_agent_goes_on_with_a_note(project, lab):
    project.plan(by_agent(), budget={"requests": 1})
    lab.on("a", runs("echo zero > a.txt"), runs("echo noted >> a.txt"), DONE)
    assert haltline.run().stopped == "budget"
    project.plan(by_agent(), budget={"requests": 9})
    assert "is a paused agent" in project.cli("revise", "a", "--yes", code=2)
    assert "8 of 9 requests left" in " ".join(project.cli("revise", "a", "--note", "the-other-way", "--yes").split())
    assert "the-other-way" in lab.seen()[1].text and project.read("a.txt") == "zero\nnoted\n"


def test_an_agents_question_is_shown_and_answered(project, lab):
    project.plan(by_agent(max_turns=40))
    lab.on(
        "a", Says("I looked around. " * 50 + "Tabs-or-spaces? " + "It matters. " * 50), runs("echo tabs > a.txt"), DONE
    )
    haltline.run()
    assert "Tabs-or-spaces?" in project.cli("inspect", "a")
    assert haltline.inspect("a").next[0] == "haltline revise a --note 'your answer'"
    shown = " ".join(project.cli("revise", "a", "--note", "Use-tabs.", "--yes").split())
    assert "up to 40 turns" in shown and "$10.00 of $10.00 left" in shown and "1 request;" not in shown
    assert "cannot be continued" in shown
    assert all(words in lab.seen()[1].text for words in ("Tabs-or-spaces?", "Use-tabs."))


def test_check_and_a_resend_state_the_turns_and_the_budget(project, lab):
    project.plan(by_agent(max_turns=40), budget={"tokens": 900_000})
    assert "Up to 40 turns for each unit. The budget has 900,000 of" in " ".join(project.cli("check").split())
    lab.on("a", runs("echo zero > a.txt"), Raw(504), DONE)
    haltline.run()
    before_review_asks = haltline.api.case("a", None).prices["again"].limits
    assert "up to 39 turns" in before_review_asks and "of 900,000 tokens left" in before_review_asks
    assert before_review_asks in " ".join(project.cli("resume", "--resend").split())


@pytest.mark.parametrize(("agent", "service", "model"), AT_THEIR_MAKERS[:1])
def test_a_real_agent_gets_a_note_after_all_that_is_cached_and_can_ask(project, lab, agent, service, model):
    rig, gate = plan(project, agent, service, model), threading.Event()
    question = RealSays("I looked around.\n" * 40 + "Tabs-or-spaces? " + "It matters. " * 40)
    lab.on("a", *map(held_to_the_rules, [rig.runs("echo finding-$((6*7))", after=gate), question]))
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(haltline.run)
        try:
            until(lab.seen)
            assert haltline.revise("a", note="the-other-way").passed
        finally:
            gate.set()
        run.result(60)
    first, second = lab.seen()
    assert all(added(first, second).count(words) == 1 for words in ("finding-42", "the-other-way"))
    assert "Tabs-or-spaces?" in project.cli("inspect", "a")
