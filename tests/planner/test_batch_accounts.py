"""A batch belongs to the project whose key submitted it, and can be cancelled whatever has become of its plan."""

import json

import pytest
from batching import Taken
from batching import lab as lab
from lab import Raw, gives
from project import rows

import haltline
from haltline.protocol import events as ev
from haltline.runs.storage.ledger import for_reading

ELSEWHERE, ROTATED = "dummy-key-from-elsewhere", "dummy-key-that-replaced-the-first"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("haltline.subagents.senders.batches.base.SETTLE_SECONDS", 0)


def batched(items=(0, 1, 2), **keys):
    return rows(items if isinstance(items, str) else list(items), batch=True, canary=0, **keys)


def leave_out(project, brief=None, *, unconfirmed=False):
    project.lab.on("row", gives({}))
    project.lab.hold()
    if unconfirmed:
        project.lab.fail("create", Taken())
        project.lab.fail("list", Raw(503))
    project.plan(brief or batched())
    project.cli("run", "--detach", code=5)


def said(text):
    return " ".join(text.split())


@pytest.mark.parametrize("unconfirmed", [False, True])
def test_another_projects_key_changes_nothing_and_a_rotated_one_collects(each_api, lab, monkeypatch, unconfirmed):
    leave_out(each_api, unconfirmed=unconfirmed)
    lab.release()
    monkeypatch.setattr("haltline.planner.engine.batches.watch._LONGEST_SEARCH", 0)
    monkeypatch.setenv("LAB_KEY", ELSEWHERE)
    assert "submitted with another key" in said(each_api.cli("resume", "--resend", code=3))
    assert "cancel --give-up" in said(each_api.cli("cancel", "--yes", code=3))
    lab.fail("list" if unconfirmed else "poll", *[Raw(401, {"error": {"message": "Wrong key."}})] * 2)
    each_api.cli("cancel", "--yes", code=3)
    assert set(each_api.states().values()) == {"running"}
    monkeypatch.setenv("LAB_KEY", ROTATED)
    assert (haltline.resume().state, len(lab.log), lab.count("create")) == ("done", 3, 1)


def test_the_same_key_with_another_projects_header_changes_nothing(project, lab):
    leave_out(project)
    lab.release()
    project.plan(batched(), providers={"lab": project.provider(headers={"OpenAI-Project": "elsewhere"})})
    assert "still out" in project.cli("resume", code=3)
    project.plan(batched())
    assert (haltline.resume().state, len(lab.log)) == ("done", 3)


@pytest.mark.parametrize("unconfirmed", [False, True])
def test_a_person_can_give_up_a_batch_whose_key_is_gone(project, lab, monkeypatch, unconfirmed):
    leave_out(project, unconfirmed=unconfirmed)
    monkeypatch.setenv("LAB_KEY", ELSEWHERE)
    project.cli("cancel", "--give-up", code=2)
    assert "It is given up" in said(project.cli("cancel", "--give-up", "--yes"))
    assert (project.fault("row:0"), len(lab.log)) == (("interrupted", "batch_given_up"), 3)


def test_a_batch_that_can_be_reached_is_cancelled_and_not_given_up(project, lab):
    leave_out(project)
    project.cli("cancel", "--give-up", "--yes")
    assert (set(project.states().values()), lab.count("cancel")) == ({"pending"}, 1)


def test_a_batch_of_an_older_release_is_not_lost_to_a_key_that_does_not_see_it(project, lab):
    project.restore("format-2")
    status = haltline.resume(only=["out"])
    assert (status.batches, project.states()["out"]) == (1, "running")
    assert any("may have been submitted with another key" in note for note in status.notes)


def test_the_digest_is_short_and_differs_between_runs_with_one_key(project, lab):
    lab.on("row", gives({}))
    project.plan(batched())
    haltline.run()
    name = haltline.run(fresh=True, confirm=True).plan
    with for_reading(project.root) as ledger:
        keys = [event.key for _, (_, _, event) in ledger.read_after(name, 0) if isinstance(event, ev.BatchBegun)]
    digests = {key.partition(":")[2] for key in keys}
    assert [len(each) for each in digests] == [8, 8]


MISHAPS = {
    "data file gone": lambda project: (project.root / "rows.jsonl").unlink(),
    "data file broken": lambda project: project.write("rows.jsonl", "{\n"),
    "schema gone": lambda project: (project.root / "schema.json").unlink(),
    "context gone": lambda project: (project.root / "guide.md").unlink(),
    "unknown key": lambda project: project.plan(batched(tsak="?")),
    "unknown model": lambda project: project.plan(batched(model="nowhere/m")),
    "brief file gone": lambda project: project.plan("briefs/gone.yaml"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_cancel_needs_only_the_provider_and_keeps_what_had_finished(project, lab, mishap):
    files = {
        "rows.jsonl": "".join(json.dumps({"id": number}) + "\n" for number in range(3)),
        "schema.json": json.dumps({"type": "object"}),
        "guide.md": "A guide.",
    }
    for path, text in files.items():
        project.write(path, text)
    brief = batched("rows.jsonl", key="id", output_schema="schema.json", context_files=["guide.md"])
    leave_out(project, brief)
    lab.done_before_cancel = 1
    MISHAPS[mishap](project)
    status = project.json("cancel", "--yes")
    assert (status["batches"], len(status["units"]), lab.count("cancel")) == (0, 3, 1)
    for path, text in files.items():
        project.write(path, text)
    project.plan(brief)
    lab.release()
    assert (haltline.resume().state, [len(batch.requests) for batch in lab.batches]) == ("done", [3, 2])


@pytest.mark.parametrize(("old", "new"), [("providers", "provders"), ("base_url", "base_ulr")])
def test_cancel_does_not_guess_at_a_provider_that_is_misspelt(project, lab, old, new):
    leave_out(project)
    calls = len(lab.calls)
    project.write("plan.yaml", project.read("plan.yaml").replace(old, new))
    assert new in project.cli("cancel", "--yes", code=2)
    assert (len(lab.calls), haltline.status().batches) == (calls, 1)
