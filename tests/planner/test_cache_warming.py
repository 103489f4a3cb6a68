"""Requests that share a long prefix do not all pay to write it to the provider's cache."""

import threading

import pytest
from lab import Raw, gives
from project import rows

import haltline
from haltline.planner.engine.sending import pacing

GUIDE = "Name things for what they hold.\n" * 200


def plan(project, guide=GUIDE, **keys):
    project.write("guide.md", guide)
    project.plan(rows(list(range(4)), context_files=["guide.md"], **keys), on_halt="continue")


def together(count):
    """The step answers only when so many requests are out at once."""
    barrier = threading.Barrier(count, timeout=20)

    def step(_):
        barrier.wait()
        return gives({})

    return step


def alone(lab, step, others):
    """The step takes long enough for others to come, and notes how many did."""

    def slowly(_):
        threading.Event().wait(0.2)
        others.append(lab.open - 1)
        return step

    return slowly


def test_one_request_goes_first_and_the_rest_go_together(project, lab):
    plan(project, canary=0)
    others = []
    lab.on("row", alone(lab, gives({}), others), together(3))
    assert (haltline.run().state, others) == ("done", [0])


def test_that_holds_after_a_resume_when_the_canary_has_long_passed(project, lab):
    plan(project)
    others = []
    lab.on("row", gives({}), alone(lab, gives({}), others), together(2))
    haltline.run(limit=1)
    assert (haltline.resume().state, others) == ("done", [0])


def test_a_canary_has_filled_the_cache(project, lab):
    plan(project)
    lab.on("row", gives({}), together(3))
    assert haltline.run().state == "done"


def test_another_goes_first_if_the_first_was_refused(project, lab):
    plan(project, canary=0)
    others = []
    lab.on("row", alone(lab, Raw(400), others), alone(lab, gives({}), others), together(2))
    assert (haltline.run().counts["done"], others) == (3, [0, 0])


@pytest.mark.parametrize("why", ["short prefix", "silent leader"])
def test_nothing_is_held_back_in_vain(project, lab, monkeypatch, why):
    if why == "silent leader":
        monkeypatch.setattr(pacing, "_LONGEST_WRITE", 0.05)
    else:
        monkeypatch.setattr(pacing, "_LONGEST_WRITE", 60)
    plan(project, GUIDE if why == "silent leader" else "Be brief.\n", canary=0)
    lab.on("row", together(4))
    assert haltline.run().state == "done"
