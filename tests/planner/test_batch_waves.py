"""A refusal for size or rate halts nothing, teaches a limit that lasts, and never goes on for ever."""

import random
import signal

import pytest
from batching import GRAMMAR_LIMIT
from batching import lab as lab
from lab import Raw, Says, gives
from project import question, rows, until

import haltline

BUSY = Raw(429, {"error": {"message": "Too many requests."}})
QUICK = {"base_delay": 0.001, "max_delay": 0.01, "patience": 60}
IMPATIENT = QUICK | {"patience": 0}
LONG = "words " * 700  # With it, a request has about 1,200 tokens.


def good(seen, bytes_per_token=4):
    return Says(gives({}).text, usage=(len(seen.text) // bytes_per_token, 20))


@pytest.fixture(autouse=True)
def quick(monkeypatch, lab):
    monkeypatch.setattr("haltline.planner.engine.batches.watch._FIRST_PAUSE", 0.005)
    lab.on("row", good)


def plan(project, items=12, *others, retry=QUICK, **keys):
    items = list(range(items)) if isinstance(items, int) else [{"id": n, "text": text} for n, text in enumerate(items)]
    key = {"key": "id"} if isinstance(items[0], dict) else {}
    task = f"Row [{{{{ item }}}}] <<row>> {LONG}"
    project.plan(*others, rows(items, task=task, batch=True, canary=0, **key), retry=retry, **keys)


def sizes(lab):
    return [len(batch.requests) for batch in lab.taken()]


def refused(lab):
    return len(lab.batches) - len(lab.taken())


def states(project):
    return sorted(project.states().values())


def test_one_refusal_teaches_the_size_of_the_queue_and_is_shown(project, lab):
    lab.queue_tokens = 7000
    plan(project, budget={"requests": 12})
    shown = " ".join(project.cli("run").split())
    assert "turned away 12 requests" in shown and "Limit: 7,000" in shown
    assert (refused(lab), len(lab.log), haltline.status().usage.requests) == (1, 12, 12)
    assert sizes(lab)[0] >= 4  # Most of the queue is used.
    assert "waves" not in project.cli("status")


def test_the_limit_outlasts_each_detached_command_and_a_wave_waits_for_the_last(project, lab):
    lab.queue_tokens = 7000
    lab.hold()
    plan(project)
    project.cli("run", "--detach", code=5)
    project.cli("resume", "--detach", code=5)
    assert len(sizes(lab)) == 1
    assert "7,000 tokens" in project.cli("status")
    (project.root / ".haltline/index.db").unlink(missing_ok=True)
    while haltline.status().batches:
        lab.release(lab.batches[-1])
        haltline.resume(detach=True)
    assert (states(project), refused(lab), len(lab.log)) == (["done"] * 12, 1, 12)


def test_a_finished_plan_forgets_the_limit_since_it_may_be_raised(project, lab):
    lab.queue_tokens = 7000
    plan(project)
    haltline.run()
    lab.queue_tokens *= 100
    assert (haltline.run(redo=["row"], confirm=True).state, sizes(lab)[-1]) == ("done", 12)


def test_text_with_more_tokens_than_estimated_is_learnt_from_its_answers(project, lab):
    lab.queue_tokens, lab.bytes_per_token = 20_000, 2
    lab.on("row", lambda seen: good(seen, 2))
    plan(project, 40)
    assert (haltline.run().state, len(lab.log)) == ("done", 40)
    assert refused(lab) <= 2


def test_a_413_is_sent_smaller_and_only_a_request_that_is_too_large_alone_halts(each_api, lab):
    lab.most_bytes = 30_000
    plan(each_api, ["a"] * 5 + ["long " * 8000] + ["b"] * 6, on_halt="continue")
    haltline.run()
    assert (states(each_api), len(lab.log)) == (["done"] * 11 + ["halted"], 11)
    assert "this request alone" in haltline.inspect("row:5").fault.message


def test_a_request_that_only_may_be_too_large_lets_the_others_go_and_is_named(project, lab):
    lab.queue_tokens, lab.bytes_per_token = 7000, 2
    plan(project, ["long " * 3000, "a", "b"], retry=IMPATIENT | {"attempts": 4})
    status = haltline.run()
    assert (status.stopped, states(project)) == ("rate_limit", ["done", "done", "pending"])
    assert "row:0 alone" in status.notes[0]


def test_a_request_larger_than_the_queue_halts_alone_until_the_limit_is_raised(project, lab):
    lab.queue_tokens = 7000
    plan(project, ["a", "long " * 8000, "b"], on_halt="continue")
    haltline.run()
    assert states(project) == ["done", "done", "halted"]
    message = haltline.inspect("row:1").fault.message
    assert "this request alone" in message and "Limit: 7,000" in message
    lab.queue_tokens *= 100
    assert haltline.resume().state == "done"


@pytest.mark.parametrize(("api", "call"), [("anthropic", "create"), ("openai", "create"), ("openai", "upload")])
def test_a_429_is_waited_out_and_counts_once_against_the_limit(project, lab, api, call):
    project.api = api
    lab.fail(call, *[BUSY] * 4)
    plan(project)
    haltline.run(limit=5, detach=True)
    assert (states(project), sizes(lab)) == (["done"] * 5 + ["pending"] * 7, [5])


def test_a_long_wait_that_is_asked_for_stops_the_run(project, lab):
    lab.fail("create", Raw(429, BUSY.body, {"retry-after": "7200"}))
    plan(project)
    status = haltline.run()
    assert (status.stopped, lab.count("create")) == ("rate_limit", 1) and "7,200 s" in status.notes[0]
    assert haltline.resume().state == "done"


def test_a_spent_quota_is_not_waited_out(project, lab):
    lab.fail("create", Raw(429, {"error": {"message": "No credit.", "code": "insufficient_quota"}}))
    plan(project, 2)
    haltline.run()
    assert (project.fault("row:0"), lab.count("create")) == (("provider_error", "quota"), 1)


@pytest.mark.parametrize(("api", "limit"), [("anthropic", BUSY), ("anthropic", GRAMMAR_LIMIT), ("openai", BUSY)])
def test_only_the_lines_that_met_a_rate_limit_go_again(project, lab, api, limit):
    project.api = api
    lab.on("row", good, limit, limit, good)
    plan(project, 5)
    assert (haltline.run().state, sizes(lab)) == ("done", [5, 2])


def test_a_line_that_is_always_turned_away_stops_the_run(project, lab):
    project.api = "anthropic"
    lab.on("row", good, GRAMMAR_LIMIT)
    plan(project, 2, retry=IMPATIENT)
    status = haltline.run()
    assert (status.stopped, states(project), sizes(lab)) == ("rate_limit", ["done", "pending"], [2, 1, 1, 1])
    assert "Grammar compilation" in status.notes[0]


@pytest.mark.parametrize("budget", [{}, {"requests": 8}])
def test_a_queue_that_others_keep_full_stops_the_run_and_halts_nothing(project, lab, budget):
    lab.queue_tokens = lab.tokens_of_others = 90_000
    plan(project, retry=IMPATIENT, budget=budget)
    status = haltline.run()
    assert (status.stopped, states(project), refused(lab)) == ("rate_limit", ["pending"] * 12, 3)
    assert "other work on the account" in status.notes[0] and "Limit: 90,000" in status.notes[0]
    assert "Limit: 90,000" in " ".join(project.cli("status").split())
    lab.tokens_of_others = 0
    plan(project)
    assert haltline.resume().state == "done"


def test_a_full_queue_is_waited_for_while_the_plans_own_batch_is_out(project, lab, monkeypatch):
    monkeypatch.setattr("haltline.planner.engine.batches.outbox._MOST_BYTES", 25_000)
    project.api, lab.queue_requests = "anthropic", 6
    lab.hold()
    plan(project, retry=IMPATIENT)

    def release_after_many(event):
        if lab.count("create") > 4:
            lab.release()

    assert (haltline.run(on_event=release_after_many).state, len(lab.log)) == ("done", 12)


def test_a_wave_does_not_wait_for_a_slow_live_brief(project, lab):
    lab.queue_tokens = 7000
    lab.on("slow", lambda seen: until(lambda: len(lab.batched()) == 12, 20) and good(seen))
    plan(project, 12, question("slow"))
    assert haltline.run().state == "done"


def test_a_halt_holds_back_what_an_earlier_command_had_in_a_refused_batch(project, lab):
    lab.hold()
    lab.on("other", Says("Sure."))
    lab.on("row", BUSY, BUSY, good)
    plan(project, 2)
    haltline.run(detach=True)
    plan(project, 2, question("other"))
    haltline.run(only=["other"])
    lab.release()
    haltline.resume()
    assert (states(project), sizes(lab)) == (["halted", "pending", "pending"], [2])


def test_ctrl_c_ends_a_pause(project, lab):
    lab.fail("create", Raw(429, BUSY.body, {"retry-after": "50"}))
    plan(project, 2)
    child = project.start("run")
    until(lambda: "last refusal" in " ".join(haltline.status().notes))
    child.send_signal(signal.SIGINT)
    assert (child.wait(20), lab.count("create")) == (130, 1)


@pytest.mark.parametrize(("api", "words"), [("anthropic", "no count until all have ended"), ("openai", "0 of 2 fin")])
def test_progress_gives_a_count_only_where_there_is_one(project, lab, api, words):
    project.api, said = api, []
    lab.hold()
    plan(project, 2)
    haltline.run(detach=True, on_event=lambda event: said.append(event.text))
    assert any(words in each for each in said)


@pytest.mark.parametrize("seed", range(6))
def test_whatever_is_refused_each_row_is_answered_once(project, lab, seed):
    chance, answered = random.Random(seed), []
    project.api = chance.choice(["anthropic", "openai", "openai-responses"])
    lab.queue_tokens, lab.most_bytes = chance.randint(5000, 20_000), chance.randint(20_000, 90_000)
    lab.fail("create", *[BUSY] * chance.randint(0, 3))
    lab.on("row", lambda seen: BUSY if chance.random() < 0.2 else answered.append(seen.text) or good(seen))
    plan(project, ["some " * chance.randint(1, 1200) for _ in range(20)], concurrency=chance.randint(1, 8))
    status = haltline.run()
    assert [unit.fault for unit in status.units if unit.fault] == []
    assert (status.state, len(answered), len(set(answered))) == ("done", 20, 20)


def test_stages_share_the_queue_of_their_model(project, lab):
    lab.queue_tokens = 7000
    lab.on("next", good)
    later = question("next", task=f"<<next>> {LONG}", for_each={"after": "row"}, batch=True, canary=1, max_tokens=200)
    plan(project, 12, later)
    assert (haltline.run().state, len(lab.log), refused(lab)) == ("done", 24, 1)


def test_batches_that_are_refused_in_turn_do_not_keep_each_other_going(project, lab, monkeypatch):
    monkeypatch.setattr("haltline.planner.engine.batches.outbox._MOST_BYTES", 12_000)
    lab.queue_tokens = lab.tokens_of_others = 90_000
    plan(project, 6, retry=IMPATIENT)
    assert (haltline.run().stopped, states(project)) == ("rate_limit", ["pending"] * 6)
