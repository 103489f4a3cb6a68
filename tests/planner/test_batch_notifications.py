"""What `notify` says when answers come by the hundred, and perhaps to a later process."""

import pytest
from batching import EXPIRES
from batching import lab as lab
from lab import Raw, Says, gives
from project import rows, until
from test_decisions import hook as hook

import haltline

GOOD, BAD = gives({}), Says("Sure.")


def plan(project, hook, count, **keys):
    project.plan(rows(list(range(count)), batch=True, canary=0, **keys), notify=[hook.url], on_halt="continue")


def told(hook):
    """How many units each message is about."""
    return [int(message["title"].split()[1]) for message in hook.messages]


def test_the_halts_of_a_batch_make_two_messages_at_most_and_none_is_left_out(project, lab, hook):
    lab.on("row", *[GOOD] * 20, BAD)
    plan(project, hook, 450)
    haltline.run()
    assert sum(told(hook)) == 430 and len(hook.messages) <= 2


def test_a_batch_that_is_rejected_whole_is_told_with_its_reason(project, lab, hook):
    lab.reject("The model is retired.")
    plan(project, hook, 50)
    haltline.run()
    assert sum(told(hook)) == 50 and len(hook.messages) <= 2
    assert "The model is retired." in hook.messages[0]["message"]


@pytest.mark.parametrize("failure", [BAD, Raw(400, {"error": {"message": "No."}})])
def test_a_detached_run_tells_of_a_halt_once_when_it_is_collected(project, lab, hook, failure):
    lab.on("row", failure, failure, EXPIRES, GOOD)
    lab.hold()
    plan(project, hook, 5)
    project.cli("run", "--detach", code=5)
    project.cli("resume", "--detach", code=5)
    assert not hook.messages
    lab.release(*lab.batches)
    project.cli("resume", "--detach", code=3)
    assert sum(told(hook)) == 2
    project.cli("resume", "--detach", code=5)
    project.cli("resume", "--detach", code=5)
    assert sum(told(hook)) == 2


def test_a_halt_is_told_while_another_batch_is_still_waited_for(project, lab, hook):
    lab.on("row", BAD)
    lab.on("slow", GOOD)
    lab.hold()
    slow = rows([0], id="slow", task="<<slow>>", batch=True, canary=0, max_tokens=200)
    project.plan(rows([0], batch=True, canary=0), slow, notify=[hook.url], on_halt="continue")
    child = project.start("run")
    until(lambda: len(lab.batches) == 2)
    lab.release(next(batch for batch in lab.batches if batch.tags == ["row"]))
    until(lambda: hook.messages)
    lab.release()
    assert (child.wait(60), told(hook)) == (3, [1])


def test_a_scheduled_job_that_can_no_longer_reach_a_batch_tells_someone(project, lab, hook):
    lab.on("row", GOOD)
    lab.hold()
    plan(project, hook, 5)
    project.cli("run", "--detach", code=5)
    lab.fail("poll", Raw(401, {"error": {"message": "Revoked."}}))
    assert "still out" in project.cli("resume", "--detach", code=5)
    assert told(hook) == [5] and "Revoked." in hook.messages[0]["message"]
