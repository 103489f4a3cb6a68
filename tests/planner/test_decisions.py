"""Revising, reviewing, approving, falling back, and settling many halts at once."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from lab import Raw, Says, gives, reply, writes
from project import KEY, brief, question, rows, unconfined

import haltline

REFUSAL = Says(reply(summary="I'm sorry, but I can't help with that.", result={}))


def cut_at_the_roles_limit(seen):
    if seen.body["max_tokens"] > 300:
        return gives({})
    return Says("{", end="cut")


def test_a_failed_revision_takes_nothing_from_a_done_unit(project, lab):
    project.plan(brief("a", verify="grep -q good a.txt"))
    lab.on("a", writes({"a.txt": "good"}), writes({"a.txt": "bad"}), writes({"a.txt": "good and better"}))
    haltline.run()
    project.cli("revise", "a", "--yes", code=3)
    assert (project.states(), project.read("a.txt")) == ({"a": "done"}, "good")
    assert haltline.revise("a", note="More.").passed
    assert project.read("a.txt") == "good and better"
    assert "new file" in haltline.diff("a").diff


def test_a_revision_is_told_the_real_output_not_the_redacted_one(project, lab):
    # The command is told too, so the address must stand only in its output.
    project.plan(brief("a", verify="printf 'expected someone@%s' example.org; false"))
    lab.on("a", writes({"a.txt": "x"}))
    haltline.run()
    haltline.revise("a")
    assert project.last("a").verify.output == "expected [redacted email]"
    assert "expected someone@example.org" in lab.seen()[1].text
    assert "redacted" not in lab.seen()[1].text


def test_a_failed_check_is_told_to_the_unit_that_is_revised(project, lab):
    project.plan(
        brief("a"), {"id": "all", "needs": ["a"], "verify": "grep -q two a.txt || { printf 'wanted-%s' two; false; }"}
    )
    lab.on("a", writes({"a.txt": "one"}), writes({"a.txt": "two"}))
    haltline.run()
    assert "haltline revise a" in haltline.inspect("all").next
    haltline.revise("a")
    assert "wanted-two" in lab.seen()[1].text and haltline.resume().state == "done"


def test_a_rejection_can_be_overruled_on_record(project, lab):
    project.plan(brief("a"), brief("r", allowed_files=[], reviews=["a"]))
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("r", Says(reply(verdict="reject", findings=["Too short."])))
    assert haltline.run().units[1].fault.message == "Too short."
    (unit,) = haltline.resolve("r", "accept", note="Short is fine.").units
    assert (unit.via, unit.decisions[0].by, unit.decisions[0].note) == ("human", "tester", "Short is fine.")


def test_what_is_accepted_is_what_was_shown(project, lab):
    project.write("a.txt", "old")
    project.plan(brief("a", approve=True))
    lab.on("a", writes({"a.txt": "first"}), writes({"a.txt": "second"}))
    haltline.run()
    shown = haltline.diff("a")
    haltline.revise("a")
    with pytest.raises(haltline.Refused, match="another attempt"):
        haltline.resolve("a", "accept", attempt=shown.attempt)
    project.write("a.txt", "mine")
    assert "changed after" in project.cli("resolve", "a", "--accept", code=2) and project.read("a.txt") == "mine"
    project.write("a.txt", "old")
    project.cli("resolve", "a", "--accept", "--attempt", "2")
    assert project.read("a.txt") == "second"


def test_accept_never_leaves_the_allowed_files_and_still_verifies(project, lab):
    project.plan(brief("a"), brief("b", verify=unconfined("test -e ../installed")), on_halt="continue")
    lab.on("a", writes({"a.txt": "", "z.txt": ""}))
    lab.on("b", writes({"b.txt": "b"}))
    haltline.run()
    assert "z.txt, outside the allowed" in project.cli("resolve", "a", "--accept", code=2)
    assert "haltline resolve b --accept" in haltline.inspect("b").next
    project.cli("resolve", "b", "--accept", code=3)
    project.write("../installed", "")
    project.cli("resolve", "b", "--accept")
    assert (project.read("b.txt"), len(lab.seen())) == ("b", 2)


def test_work_done_by_hand_is_verified_reviewable_and_never_undone(project, lab):
    project.plan(brief("a", verify="grep -q right a.txt"))
    lab.on("a", Says("no"))
    haltline.run()
    project.write("a.txt", "wrong")
    project.cli("resolve", "a", "--done", code=3)
    assert project.read("a.txt") == "wrong"
    project.write("a.txt", "right")
    project.cli("resolve", "a", "--done")
    assert "+right" in haltline.diff("a").diff and "by hand" in project.cli("undo", "a", code=2)
    lab.on("a", writes({"a.txt": "right again"}))
    haltline.run(redo=["a"])
    project.cli("undo", "a")
    assert project.read("a.txt") == "right"


def test_skipping_skips_dependants_at_once_and_redo_brings_them_back(project, lab):
    project.plan(question("a"), question("b", needs=["a"]), question("c", needs=["b"]))
    lab.on("a", Raw(401), gives({}))
    for name in "bc":
        lab.on(name, gives({}))
    haltline.run()
    haltline.resolve("a", "skip")
    assert set(project.states().values()) == {"skipped"}
    assert {unit.state for unit in haltline.run(redo=["a"]).units} == {"done"}


def test_a_decision_on_many_is_confirmed_once_with_its_count_and_cost(project, lab):
    priced = {"lab": project.provider(prices={"m": {"input": 1, "output": 1000}})}
    project.plan(rows(list("uvwxyz"), canary=0), on_halt="continue", providers=priced)
    lab.on("row", lambda seen: Says("no") if "[z]" in seen.text else cut_at_the_roles_limit(seen))
    haltline.run()
    assert "--yes" in project.cli("resolve", "row:*", "--skip", code=2)
    assert "invalid_json (prose)" in project.cli("resolve", "--cause", "typo", "--skip", "--yes", code=2)
    asked = []

    def agree(proposal):
        asked.append(proposal)
        return True

    haltline.experiment("row:*", cause="truncated", max_tokens=1000, reason="r", confirm=agree)
    assert [(len(each.units), each.requests, round(each.cost_usd)) for each in asked] == [(5, 5, 5)]
    assert [name for name, state in project.states().items() if state == "halted"] == ["row:z"]


def test_the_queue_groups_by_cause_and_recalls_cures(project, lab):
    project.plan(rows(list(range(100)), canary=0), on_halt="continue", max_halt_streak=200)
    lab.on("row", cut_at_the_roles_limit)
    haltline.run()
    haltline.experiment("row:7", reason="r", max_tokens=900)
    (group,) = haltline.queue().groups
    assert (len(group.units), group.cures) == (99, {"an experiment with max_tokens 900": 1})
    assert len(project.cli("queue").splitlines()) < 8 and "Cured before by" in project.cli("inspect", "row:8")
    assert "haltline experiment --kind invalid_json --cause truncated" in project.cli("inspect")


def test_each_sign_is_shown_with_its_points(project, lab):
    project.plan(question("a", fallback={"steps": [{"model": "lab/other"}]}))
    lab.on("a", Says(reply(summary="[ERROR] No. I cannot comply.", result={})))
    haltline.run()
    shown = project.cli("inspect", "a")
    assert "-0.4 error_marker" in shown and "-0.5 refusal" in shown
    assert (len(lab.seen()), haltline.queue().tickets[0].priority) == (1, "high")


@pytest.mark.parametrize(
    ("reported", "state", "diagnosed"), [(2048, "halted", True), (45_000, "done", False), (0, "done", False)]
)
def test_a_prompt_that_the_server_dropped_is_not_green(project, lab, reported, state, diagnosed):
    project.write("long.md", "some words " * 18_000)
    project.plan(question("a", context_files=["long.md"]))
    lab.on("a", gives({}, usage=(reported, 9)))
    assert haltline.run().state == state
    assert ("dropped part of the prompt" in haltline.inspect("a").diagnosis) is diagnosed


def test_a_declared_fix_loop_is_bounded(project, lab):
    project.plan(brief("a", verify="cat a.txt; false", fallback={"when": ["verify_failed"], "steps": [{"reask": 2}]}))
    lab.on("a", *(writes({"a.txt": f"try-{n}"}) for n in range(9)))
    haltline.run()
    haltline.resume()
    assert [attempt.origin for attempt in haltline.inspect("a").attempts] == ["plan", "fallback", "fallback"]
    assert "try-1" in lab.seen()[2].text and len(lab.seen()) == 3


def test_the_chain_stops_at_a_fault_that_it_does_not_list(project, lab):
    project.plan(question("a", fallback={"steps": [{"model": "lab/other"}, {"answer": {"n": 0}}]}))
    lab.on("a", REFUSAL, Says("no"))
    haltline.run()
    assert (project.fault("a")[0], len(lab.seen())) == ("invalid_json", 2)


@pytest.mark.parametrize(("failure", "resumed"), [(Raw(401), "done"), (Raw(504), "halted")])
def test_a_fallback_that_got_no_reply_is_lifted_without_asking_the_first_model_again(project, lab, failure, resumed):
    project.plan(question("a", fallback={"steps": [{"model": "lab/other"}]}))
    lab.on("a", REFUSAL, failure, gives({}))
    haltline.run()
    assert haltline.resume().state == resumed
    assert haltline.resume(resend=True).units[0].via == "fallback"
    assert [seen.body["model"] for seen in lab.seen()] == ["m", "other", "other"]


def test_predefined_answers_open_tickets_and_trip_the_brake(project, lab):
    project.plan(rows(list(range(30)), fallback={"steps": [{"answer": {"n": 0}}]}), max_halt_streak=3)
    lab.on("row", REFUSAL)
    status = haltline.run()
    assert status.stopped == "streak"
    assert sum(unit.used_fallback for unit in status.units) == 3
    assert len(haltline.queue().tickets) == 3
    haltline.resolve("row:*", "accept")
    assert not haltline.queue().tickets


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.messages.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages = []
        server.status = 200
        server.url = f"json://127.0.0.1:{server.server_port}/private-path"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_storm_of_halts_makes_few_sanitized_notifications(project, lab, hook, monkeypatch):
    monkeypatch.setenv("HOOK", hook.url)
    project.plan(rows(list(range(60)), canary=0), notify=["HOOK"], on_halt="continue", max_halt_streak=99)
    lab.on("row", Says(json.dumps({"blocked": f"@everyone <b>{KEY}</b>"})))
    haltline.run()
    said = json.dumps(hook.messages)
    first, rest = (int(each["message"].split()[0]) for each in hook.messages)
    assert first + rest == 60
    assert "everyone" in said and "@everyone" not in said
    assert KEY not in said
    assert b"private-path" not in project.stored()


def test_a_notification_that_fails_is_said_once_and_fails_nothing(project, lab, hook):
    hook.status = 500
    project.plan(
        rows([1, 2, 3], canary=0, fallback={"steps": [{"answer": {}}]}), notify=[hook.url, "UNSET"], concurrency=1
    )
    lab.on("row", REFUSAL)
    assert project.cli("run").count("was not delivered") == 1 and hook.messages
