"""Batches on the one path: what goes in them, when they leave, and what other commands do meanwhile."""

import signal

import pytest
from batching import EXPIRES, MISSING, Taken, tiny_limits
from batching import lab as lab
from lab import RESET, Raw, Says, gives, writes
from project import brief, question, rows, until

import haltline
from haltline.protocol import events as ev
from haltline.runs.recorder import Recorder

GOOD, BAD = gives({}), Says("Sure.")


def batched(count=5, **keys):
    return rows(list(range(count)), **{"batch": True, "canary": 0, **keys})


def later_stage(**keys):
    return question("next", for_each={"after": "row"}, batch=True, **{"canary": 0, **keys})


def sizes(lab):
    return [len(batch.requests) for batch in lab.batches]


def states(project):
    return sorted(project.states().values())


def leave_out(project, *briefs, **keys):
    """Leaves one batch running."""
    project.lab.on("row", GOOD)
    project.lab.hold()
    project.plan(*(briefs or [batched()]), **keys)
    project.cli("run", "--detach", code=5)


def test_the_canary_goes_live_and_the_rest_in_one_batch_whatever_the_concurrency(each_api, lab):
    lab.on("row", GOOD)
    each_api.plan(batched(30, canary=2), concurrency=2)
    assert haltline.run().state == "done"
    assert (len(lab.live()), sizes(lab)) == (2, [28])


def test_batches_are_cut_by_count_and_by_bytes(project, lab, monkeypatch):
    lab.on("row", GOOD)
    project.plan(batched(7))
    tiny_limits(monkeypatch, requests=3)
    assert haltline.run().state == "done"
    assert sizes(lab) == [3, 3, 1]
    tiny_limits(monkeypatch, size=len(lab.files["file-2"]) * 5 // 2)
    assert haltline.run(fresh=True).state == "done"
    assert sizes(lab)[3:] == [2, 2, 2, 1]


def test_a_later_stage_goes_in_one_batch_after_the_first(project, lab):
    lab.on("row", GOOD)
    lab.on("next", GOOD)
    project.plan(batched(450), later_stage(canary=1))
    assert haltline.run().state == "done"
    assert (sizes(lab), len(lab.live())) == ([450, 449], 1)


def test_a_batch_does_not_wait_for_a_slow_live_brief(project, lab):
    lab.on("row", GOOD)
    lab.on("slow", lambda seen: until(lambda: lab.batches, 10) and GOOD)
    project.plan(question("slow"), batched())
    assert haltline.run().state == "done"


def test_files_are_written_and_verified_and_a_shared_one_keeps_the_order(project, lab):
    lab.on("a", writes({"a.txt": "one"}))
    lab.on("b", writes({"a.txt": "two"}))
    project.plan(brief("a", batch=True, verify="test -s a.txt"), brief("b", batch=True, allowed_files=["a.txt"]))
    assert haltline.run().state == "done"
    assert (project.read("a.txt"), sizes(lab)) == ("two", [1, 1])


def test_all_that_was_paid_for_is_kept_after_a_halt_and_a_streak(project, lab):
    lab.on("row", *[GOOD] * 10, BAD)
    lab.on("next", GOOD)
    project.plan(batched(30), later_stage(), on_halt="stop", max_halt_streak=3, concurrency=2)
    assert haltline.run().stopped == "streak"
    found = states(project)
    assert (found.count("done"), found.count("halted"), len(lab.log)) == (10, 20, 30)


def test_a_fallback_and_an_experiment_go_live(project, lab):
    lab.on("row", Says('{"summ', end="cut"), BAD, GOOD)
    fallback = {"when": ["invalid_json"], "steps": [{"max_tokens": 900}]}
    project.plan(batched(3, fallback=fallback), on_halt="continue")
    haltline.run()
    assert (states(project), len(lab.live())) == (["done", "done", "halted"], 1)
    project.cli("experiment", "row:1", "--reason", "chance", "--yes")
    assert (len(lab.live()), sizes(lab)) == (2, [3])


def test_what_expired_gives_its_reservation_back_and_waits_for_the_next_run(each_api, lab):
    lab.on("row", EXPIRES, EXPIRES, GOOD)
    each_api.plan(batched(), budget={"requests": 5})
    assert "2 requests came back" in each_api.cli("run", code=3)
    assert states(each_api) == ["done"] * 3 + ["pending"] * 2
    each_api.cli("inspect", "row:0")
    each_api.cli("report")
    assert haltline.resume().state == "done"
    assert sizes(lab) == [5, 2]


def test_a_budget_that_holds_only_some_worst_cases_is_spent_batch_by_batch(project, lab):
    lab.on("row", GOOD)
    project.plan(batched(12), budget={"tokens": 6000})
    status = haltline.run()
    assert (status.state, status.stopped, status.notes) == ("done", None, [])
    assert len(lab.batches) > 1 and sum(sizes(lab)) == 12


def test_a_spent_budget_still_submits_and_collects(project, lab):
    leave_out(project, budget={"requests": 3})
    lab.release()
    assert haltline.resume(detach=True).stopped == "budget"
    assert (states(project), sizes(lab)) == (["done"] * 3 + ["pending"] * 2, [3])


def test_a_failed_poll_halts_nothing_and_is_said_once(project, lab):
    lab.on("row", GOOD)
    lab.fail("poll", Raw(503), RESET, Raw(429))
    project.plan(batched())
    assert project.cli("run").count("No answer about") == 1


def test_a_batch_that_the_provider_does_not_know_halts_until_a_resend(each_api, lab):
    leave_out(each_api)
    lab.batches.clear()
    lab.release()
    haltline.resume()
    haltline.resume()
    assert (each_api.fault("row:3"), len(lab.log)) == (("interrupted", "batch_unknown"), 5)
    assert haltline.resume(resend=True).state == "done"


def test_a_refused_key_or_a_removed_provider_loses_no_batch(project, lab):
    leave_out(project)
    lab.release()
    lab.fail("poll", Raw(401, {"error": {"message": "Wrong key."}}))
    assert "still out" in project.cli("resume", code=3)
    project.plan(batched(), providers={"other": project.provider()}, roles={"worker": {"model": "other/m"}})
    assert "no longer has the provider" in project.cli("resume", code=3)
    project.plan(batched())
    assert (haltline.resume().state, len(lab.log)) == ("done", 5)


def test_a_missing_result_halts_its_unit_alone(each_api, lab):
    lab.on("row", MISSING, GOOD)
    each_api.plan(batched())
    haltline.run()
    assert states(each_api) == ["done"] * 4 + ["halted"]


def test_units_that_go_again_from_a_review_go_in_a_batch_again(project, lab):
    lab.on("row", MISSING, MISSING, GOOD)
    project.plan(batched(3), on_halt="continue")
    haltline.run()
    seen = {ticket.unit: ticket.version for ticket in haltline.queue().tickets}
    settled = haltline.api.wait_for(haltline.api.ago_again(list(seen), resend=True, seen=seen, confirm=True), None)
    assert (settled.passed, sizes(lab), lab.live()) == (True, [3, 2], [])


def test_a_batch_that_is_rejected_whole_is_one_cause(each_api, lab):
    lab.on("row", GOOD)
    lab.reject("The model is retired.")
    each_api.plan(batched(3))
    haltline.run()
    (failure,) = {haltline.inspect(f"row:{number}").fault for number in range(3)}
    assert failure.kind == "provider_error" and "The model is retired." in failure.message
    assert haltline.resume().state == "done"


def test_a_submission_whose_answer_is_lost_is_found(each_api, lab):
    lab.on("row", GOOD)
    lab.fail("create", Taken())
    each_api.plan(batched())
    assert (haltline.run().state, lab.count("create")) == ("done", 1)


def test_a_submission_that_never_arrived_waits_for_the_next_run(project, lab, monkeypatch):
    monkeypatch.setattr("haltline.subagents.senders.batches.base.SETTLE_SECONDS", 0)
    lab.on("row", GOOD)
    lab.fail("create", Raw(502))
    project.plan(batched())
    project.cli("run", code=3)
    assert (states(project), lab.count("create")) == (["pending"] * 5, 1)
    project.cli("resume")


def test_a_lost_batch_is_waited_for_and_interrupted_only_when_nothing_can_tell(project, lab, monkeypatch):
    project.api = "anthropic"
    lab.fail("create", Taken())
    leave_out(project)
    assert "cannot be told" in project.cli("cancel", "--yes", code=3)
    assert lab.count("cancel") == 0
    monkeypatch.setattr("haltline.planner.engine.batches.watch._LONGEST_SEARCH", 0)
    haltline.resume()
    assert (project.fault("row:0"), sizes(lab)) == (("interrupted", "batch_unconfirmed"), [5])


def test_a_reply_is_judged_by_the_contract_that_was_sent(project, lab):
    leave_out(project)
    project.plan(batched(output_schema={"type": "object", "required": ["size"]}))
    lab.release()
    status = haltline.resume()
    assert [(unit.state, bool(unit.stale)) for unit in status.units] == [("done", True)] * 5
    assert len(lab.log) == 5


def test_no_other_command_loses_a_batch_or_waits_for_it_or_sends_it_again(project, lab):
    lab.on("other", BAD, GOOD)
    leave_out(project, batched(), question("other"), on_halt="continue")
    project.cli("experiment", "other", "--reason", "chance", "--yes")
    assert "is in a batch" in project.cli("resolve", "row:1", "--skip", code=2)
    assert "is in a batch" in project.cli("run", "--redo", "row:1", code=2)
    assert "still out" in project.cli("run", "--fresh", "--yes", code=2)
    haltline.run(only=["other"])
    haltline.run({**project.head(name="second"), "briefs": [question("other")]})
    project.plan(batched(task="Edited [{{ item }}] <<row>>"))
    haltline.run(detach=True)
    project.plan(question("other"))
    assert haltline.run().batches == 1
    lab.release()
    assert haltline.run().batches == 0
    project.plan(batched())
    assert (haltline.resume().state, len(lab.seen("row"))) == ("done", 5)


def test_ctrl_c_leaves_the_batch_running(project, lab):
    lab.on("row", GOOD)
    lab.hold()
    project.plan(batched())
    child = project.start("run")
    until(lambda: lab.count("poll"))
    child.send_signal(signal.SIGINT)
    assert child.wait(20) == 130
    lab.release()
    assert (haltline.resume().state, sizes(lab), lab.count("cancel")) == ("done", [5], 0)


def test_cancel_asks_and_keeps_what_had_finished_and_sends_nothing(each_api, lab):
    leave_out(each_api, batched(), later_stage())
    lab.done_before_cancel = 2
    with pytest.raises(haltline.Refused):
        haltline.api.cancel(None, ".", False)
    assert lab.count("cancel") == 0
    assert haltline.api.cancel(None, ".", True).status.batches == 0
    assert (states(each_api).count("done"), len(lab.log)) == (2, 5)


def cancel_proposal():
    """What `cancel` would do, which is then declined."""
    asked = []
    with pytest.raises(haltline.Refused):
        haltline.api.cancel(None, ".", asked.append)
    return " ".join(asked[0].notes)


def test_cancel_gives_up_a_batch_whose_provider_has_left_the_plan(project, lab):
    leave_out(project)
    project.plan(batched(), providers={"other": project.provider()}, roles={"worker": {"model": "other/m"}})
    assert "no longer has the provider" in cancel_proposal()
    assert states(project) == ["running"] * 5
    project.cli("cancel", "--yes")
    failure = haltline.inspect("row:3").fault
    assert (failure.kind, failure.cause) == ("interrupted", "batch_given_up") and "batch_0" in failure.message
    assert (states(project), len(lab.log), lab.count("cancel")) == (["halted"] * 5, 5, 0)
    lab.release()
    assert haltline.resume(resend=True).state == "done"


@pytest.mark.parametrize("id_was_lost", [False, True])
def test_cancel_gives_up_a_batch_whose_key_is_refused_and_only_a_resend_pays_again(project, lab, id_was_lost):
    project.api = "anthropic"
    if id_was_lost:
        lab.fail("create", Taken())
    leave_out(project, budget={"requests": 9})
    lab.fail("list" if id_was_lost else "poll", Raw(401, {"error": {"message": "Revoked."}}))
    assert "It is given up" in project.cli("cancel", "--yes")
    lab.release()
    assert (haltline.resume().state, len(lab.log)) == ("halted", 5)
    assert (haltline.resume(resend=True).stopped, len(lab.log)) == ("budget", 9)


def test_cancel_gives_nothing_up_for_a_key_that_is_not_at_hand_or_a_failed_poll(project, lab, monkeypatch):
    leave_out(project)
    lab.fail("poll", Raw(503))
    assert "given up" not in cancel_proposal()
    with monkeypatch.context() as patch:
        patch.delenv("LAB_KEY")
        assert "still out" in project.cli("cancel", "--yes", code=3)
    project.plan(batched(), providers={"lab": project.provider(key_env=None, key_command="false")})
    assert "still out" in project.cli("cancel", "--yes", code=3)
    project.plan(batched())
    lab.release()
    assert (haltline.resume().state, len(lab.log)) == ("done", 5)


def test_results_are_recorded_no_faster_than_their_units_go_on(project, lab, monkeypatch):
    monkeypatch.setattr("haltline.planner.engine.outcomes._PER_COMMIT", 5)
    monkeypatch.setattr("haltline.planner.engine.outcomes._WAIT_FOR_LOOP", 60)
    tiny_limits(monkeypatch, requests=50)
    leave_out(project, batched(150), concurrency=1)
    lab.release()
    ahead, record = [0], Recorder.record

    def counting(recorder, unit_id, event):
        ahead.append(ahead[-1] + isinstance(event, ev.Received) - isinstance(event, ev.Done))
        record(recorder, unit_id, event)

    monkeypatch.setattr(Recorder, "record", counting)
    assert haltline.resume().state == "done"
    assert 5 <= max(ahead) <= 15


def test_slow_units_do_not_stall_a_download(project, lab, monkeypatch):
    monkeypatch.setattr("haltline.planner.engine.outcomes._PER_COMMIT", 1)
    monkeypatch.setattr("haltline.planner.engine.outcomes._WAIT_FOR_LOOP", 0.01)
    leave_out(project, batched(10))
    lab.release()
    lab.on("slow", lambda seen: until(lambda: not haltline.status().batches, 20) and GOOD)
    project.plan(question("slow"), batched(10), concurrency=1)
    assert haltline.resume().state == "done"


def test_the_outbox_cuts_a_batch_below_the_providers_limit(each_api, lab, monkeypatch):
    monkeypatch.setattr("haltline.planner.engine.batches.outbox._MOST_BYTES", 1)
    lab.on("row", GOOD)
    each_api.plan(batched(3))
    assert (haltline.run().state, sizes(lab)) == ("done", [1, 1, 1])


@pytest.mark.parametrize("at_first", [False, True])
def test_switching_batch_lifts_no_halt_and_makes_nothing_stale(project, lab, at_first):
    lab.on("row", GOOD, Says("Sure."))
    project.plan(batched(2) | {"batch": at_first}, concurrency=1)
    project.cli("run", code=3)
    project.plan(batched(2) | {"batch": not at_first})
    units = haltline.run().units
    assert sorted((unit.state, unit.stale) for unit in units) == [("done", False), ("halted", False)]
    assert len(lab.log) == 2
