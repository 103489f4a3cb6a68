"""A second model is asked once, on the one path, and a person decides where the two differ."""

import itertools
import os
import re
import shlex
import shutil
import signal
from collections import Counter

import crashing
import pytest
from batching import EXPIRES
from batching import lab as lab
from hypothesis import given
from hypothesis import strategies as st
from lab import Raw, Says, gives, reply
from project import further, question, rows

import haltline
from haltline.planner.rules.seconds import differences
from haltline.protocol import strict_json
from haltline.protocol.equality import same

TEXT = {"type": "string"}
SCHEMA = {"type": "object", "properties": {"label": TEXT, "why": TEXT}, "additionalProperties": False}
PRICES = {"m": {"input": 1, "output": 1}, "two": {"input": 10, "output": 10}}
CAT, DOG, PROSE = gives({"label": "cat"}), gives({"label": "dog"}), Says("Sure.")


def labelled(count=1, **keys):
    return rows(list(range(count)), **{"output_schema": SCHEMA, "cross_check": "lab/two", **keys})


def plan(project, count=1, *others, top=None, **keys):
    project.plan(labelled(count, **keys), *others, **{"on_halt": "continue", **(top or {})})


def row_of(seen):
    return int(re.search(r"Row \[(\d+)\]", seen.text)[1])


def answers(lab, **by_model):
    """Each model says cat, unless it is given another step, or a mapping of rows to steps."""

    def step(seen):
        found = by_model.get(seen.body["model"], CAT)
        return found.get(row_of(seen), CAT) if isinstance(found, dict) else found

    lab.on("row", step)


def asked(lab):
    """The answer counts the requests for each model since it was last asked for."""
    counts = Counter(seen.body["model"] for seen in lab.seen())
    lab.log.clear()
    return counts


def checked():
    return haltline.api.check(None, ".")


def follow(project, unit, words):
    [command] = [each.command for each in haltline.inspect(unit).advice if words in each.text]
    return project.cli(*shlex.split(command)[1:])


@pytest.fixture(autouse=True)
def quick(monkeypatch, lab):
    monkeypatch.setattr("haltline.planner.engine.batches.watch._FIRST_PAUSE", 0.005)
    answers(lab)


def test_the_second_model_gets_the_same_request_and_the_first_answer_is_the_result(each_api, lab):
    answers(lab, two=gives({"label": " CAT "}))
    plan(each_api)
    [unit] = haltline.run().units
    assert (unit.state, unit.via, unit.result) == ("done", "model", {"label": "cat"})
    first, second = (seen.body for seen in lab.seen())
    assert second == first | {"model": "two"}
    assert haltline.resume().usage.requests == 2


def test_a_dispute_shows_both_answers_and_nothing_more_is_sent(project, lab):
    answers(lab, m=gives({"label": "cat", "why": "it purrs"}), two=gives({"label": "dog", "why": "it purrs"}))
    plan(project)
    project.cli("run", code=3)
    found = haltline.inspect("row:0")
    assert (found.fault.kind, found.dispute.pointers) == ("disputed", ("/label",))
    assert (found.dispute.first_model, found.dispute.second["label"]) == ("lab/m", "dog")
    assert re.search(r'≠ +/label +"cat" +"dog"\n +/why +"it purrs" +"it purrs"', project.cli("inspect", "row:0"))
    for command in (["resume"], ["resume", "--resend"], ["run"]):
        project.cli(*command, code=3)
    assert asked(lab) == {"m": 1, "two": 1}


def test_added_to_done_rows_it_buys_only_second_answers_and_leaves_later_stages_alone(project, lab):
    lab.on("next", gives({}))
    later = question("next", for_each={"after": "row"})
    plan(project, 3, later, cross_check=None)
    haltline.run()
    asked(lab)
    plan(project, 3, later)
    assert "cross_check" in project.cli("status") and haltline.status().state == "incomplete"
    assert [(each.requests, each.cross_checks) for each in checked().briefs] == [(3, 3), (0, 0)]
    assert haltline.resume(limit=1).state == "incomplete"
    assert (haltline.resume().state, asked(lab)) == ("done", {"two": 3})
    assert not any(unit.stale for unit in haltline.status().units)


def test_other_fields_or_no_cross_check_cost_no_request_and_another_model_only_its_own(project, lab):
    answers(lab, two=gives({"label": "cat", "why": "it purrs"}))
    only_label = {"model": "lab/two", "fields": "/label"}
    settings = [
        ("lab/two", "halted"),
        (only_label, "done"),
        ("lab/two", "halted"),
        (None, "done"),
        (only_label, "done"),
    ]
    for cross_check, state in settings:
        plan(project, cross_check=cross_check)
        assert haltline.resume().state == state
    assert asked(lab) == {"m": 1, "two": 1}
    plan(project, cross_check="lab/three")
    assert (haltline.resume().state, asked(lab)) == ("done", {"three": 1})
    plan(project, cross_check=only_label)
    assert (checked().requests, haltline.resume().state, asked(lab)) == (0, "done", {})


def test_another_first_model_meets_the_same_second_answer_and_a_new_task_asks_both(project, lab):
    answers(lab, two=DOG)
    plan(project)
    haltline.run()
    asked(lab)
    plan(project, model="lab/other")
    assert (haltline.resume().state, asked(lab)) == ("halted", {"other": 1})
    answers(lab)
    plan(project, task="Row [{{ item }}] <<row>> Look closely.")
    assert (haltline.resume().state, asked(lab)) == ("done", {"m": 1, "two": 1})
    plan(project, task="Row [{{ item }}] <<row>> Look again.")
    assert (haltline.resume().state, asked(lab)) == ("done", {})
    assert (haltline.run().state, asked(lab)) == ("done", {"m": 1, "two": 1})
    assert (haltline.run(redo=["row:0"]).state, asked(lab)) == ("done", {"m": 1, "two": 1})


def test_no_model_checks_its_own_answer_when_the_two_change_places(project, lab):
    plan(project, cross_check=None)
    haltline.run()
    plan(project, model="lab/two", cross_check="lab/m")
    assert (haltline.resume().state, asked(lab)) == ("done", {"m": 1, "two": 1})


@pytest.mark.parametrize("was_done", [False, True])
@pytest.mark.parametrize(
    ("step", "kind", "keys", "flags"),
    [
        (Says(f"```json\n{CAT.text}\n```"), "invalid_json", {"unwrap": ["fence"]}, []),
        (Says(reply(blocked="I cannot.")), "blocked", {"cross_check": "lab/three"}, []),
        (Raw(504), "gateway_error", {}, ["--resend"]),
    ],
)
def test_a_fault_of_the_second_halts_and_lifting_it_buys_only_the_second(
    project, lab, was_done, step, kind, keys, flags
):
    if was_done:
        plan(project, cross_check=None)
        haltline.run()
    answers(lab, two=step)
    plan(project, fallback={"when": [kind], "steps": [{"model": "lab/spare"}]})
    for _ in range(2):
        project.cli("resume", code=3)
    assert (project.fault("row:0")[0], asked(lab)) == (kind, {"m": 1, "two": 1})
    assert "It is the cross-check that failed" in haltline.inspect("row:0").diagnosis
    answers(lab)
    plan(project, **keys)
    assert checked().requests == 1
    project.cli("resume", *flags)
    assert list(asked(lab).items()) == [("three" if kind == "blocked" else "two", 1)]
    [rate] = haltline.stats().rows
    assert (rate.group, rate.attempts, rate.halts) == ("lab/m", 1, 0)


def test_an_experiment_on_a_failed_second_is_for_the_second(project, lab):
    answers(lab, two=Says('{"summary": "', end="cut"))
    plan(project)
    haltline.run()
    asked(lab)
    with pytest.raises(haltline.Refused, match="would give both answers"):
        haltline.experiment("row:0", reason="why not", model="lab/m", confirm=True)
    answers(lab)
    [command] = [each for each in haltline.inspect("row:0").next if "--max-tokens" in each]
    project.cli(*shlex.split(command)[1:], "--yes")
    assert (project.states(), asked(lab)) == ({"row:0": "done"}, {"two": 1})


def test_a_first_answer_that_fails_by_itself_gets_no_second(project, lab):
    plan(project, quoted="/label")
    haltline.run()
    assert (project.fault("row:0")[0], asked(lab)) == ("ungrounded", {"m": 1})
    plan(project)
    assert (haltline.resume().state, asked(lab)) == ("done", {"two": 1})


def test_a_persons_word_and_a_predefined_answer_are_never_cross_checked(project, lab):
    answers(lab, m={0: PROSE, 1: Says(reply(blocked="No."))}, two=DOG)
    fallback = {"when": ["blocked"], "steps": [{"answer": {"label": "unknown"}}]}
    keys = {"canary": 0, "approve": True, "fallback": fallback}
    plan(project, 3, cross_check=None, **keys)
    haltline.run()
    haltline.resolve("row:0", "done", result={"label": "mine"})
    haltline.resolve("row:2", "accept")
    asked(lab)
    plan(project, 3, **keys | {"approve": False})
    assert (haltline.resume().state, asked(lab)) == ("done", {})


def test_approval_comes_after_agreement(project, lab):
    answers(lab, two={1: DOG})
    plan(project, 2, approve=True, cross_check=None)
    haltline.run()
    plan(project, 3, approve=True)
    haltline.resume()
    assert list(project.states().values()) == ["held", "halted", "held"]
    assert asked(lab) == {"m": 3, "two": 3}


def test_a_fallbacks_answer_is_cross_checked_and_its_dispute_is_not_sent_again(project, lab):
    answers(lab, m=Raw(503), two=DOG)
    plan(project, fallback={"steps": [{"model": "lab/spare"}]})
    haltline.run()
    assert (haltline.inspect("row:0").dispute.first_model, asked(lab)["two"]) == ("lab/spare", 1)
    assert (haltline.resume().state, asked(lab)) == ("halted", {})


def test_a_revision_is_not_told_the_second_answer_and_must_agree_with_it(project, lab):
    answers(lab, two=DOG)
    plan(project)
    haltline.run()
    asked(lab)
    answers(lab, m=DOG)
    proposals = []
    assert haltline.revise("row:0", note="Listen.", confirm=lambda each: not proposals.append(each)).passed
    assert "dog" not in lab.seen()[0].text
    assert (proposals[0].requests, asked(lab)) == (1, {"m": 1})
    answers(lab)
    assert not haltline.revise("row:0", note="Listen again.", confirm=True).passed
    assert (project.fault("row:0")[0], haltline.resume().state, asked(lab)) == ("disputed", "halted", {"m": 1})


def test_rework_that_changes_a_checked_field_comes_before_a_person(project, lab):
    lab.on("row", CAT, CAT, DOG)
    lab.on("judge", Says(reply(verdict="reject", findings=["It barks."])), Says(reply(verdict="approve", findings=[])))
    plan(project, 1, question("judge", output_schema=None, reviews=["row"], rework=2))
    haltline.run()
    assert (project.fault("row:0")[0], haltline.resume().usage.requests) == ("disputed", 4)
    haltline.resolve("row:0", "accept")
    assert (haltline.resume().state, haltline.inspect("row:0").result) == ("done", {"label": "dog"})


def test_an_experiment_pays_for_a_second_answer_and_a_trial_does_not(project, lab):
    answers(lab, m=PROSE)
    plan(project, top={"providers": {"lab": project.provider(prices=PRICES)}})
    haltline.run()
    answers(lab)
    project.cli("trial", "row:0", "--repeat", "2", "--yes")
    assert asked(lab) == {"m": 3}
    with pytest.raises(haltline.Refused, match="would give both answers"):
        haltline.experiment("row:0", reason="why not", model="lab/two", confirm=True)
    proposals, promised = [], checked()
    assert haltline.experiment("row:0", reason="chance?", confirm=lambda each: not proposals.append(each)).passed
    assert (proposals[0].requests, asked(lab)) == (2, {"m": 1, "two": 1})
    assert proposals[0].cost_usd == pytest.approx(promised.cost_usd)


def test_check_prices_the_second_model(project):
    top = {"providers": {"lab": project.provider(prices=PRICES)}}
    plan(project, 4, top=top, cross_check=None)
    alone = checked()
    plan(project, 4, top=top)
    both = checked()
    assert both.requests == 8
    assert (both.cost_usd, both.likely_usd) == pytest.approx((11 * alone.cost_usd, 11 * alone.likely_usd), rel=0.01)
    assert "4 requests to lab/two" in project.cli("check")


def test_the_budget_stops_between_the_two_and_nothing_is_lost(project, lab):
    plan(project, top={"budget": {"requests": 1}})
    stopped = haltline.run()
    assert (stopped.stopped, stopped.units[0].state, stopped.units[0].result) == ("budget", "pending", None)
    plan(project)
    assert (haltline.resume().state, asked(lab)) == ("done", {"m": 1, "two": 1})


def test_an_added_second_model_has_a_canary(project, lab):
    plan(project, 5, cross_check=None)
    haltline.run()
    answers(lab, two=Raw(404))
    plan(project, 5)
    assert (haltline.resume().state, asked(lab)) == ("halted", {"m": 5, "two": 1})
    assert "Until its canary row:0 passes or is skipped, row leaves 4 units unsent." in haltline.status().notes
    assert "the model of cross_check" in haltline.inspect("row:0").advice[0].text


def test_the_second_provider_needs_its_key_and_is_examined(project, lab):
    providers = {"lab": project.provider(), "far": project.provider(key_env="FAR_KEY")}
    plan(project, cross_check="far/two", top={"providers": providers})
    assert "FAR_KEY" in project.cli("run", code=2)
    assert not lab.seen()
    plan(project)
    assert [
        probe.model for probe in haltline.api.doctor(plan=None, workspace=".", confirm=True, on_event=None).probes
    ] == ["lab/m", "lab/two"]


@pytest.mark.parametrize("was_done", [False, True])
def test_second_answers_go_in_a_batch_of_their_own(project, lab, was_done):
    answers(lab, two={2: DOG, 3: EXPIRES})
    if was_done:
        plan(project, 5, batch=True, cross_check=None)
        haltline.run()
    plan(project, 5, batch=True)
    assert checked().briefs[0].batched == (4 if was_done else 8)
    assert haltline.resume().state == "halted"
    assert (len(lab.live()), [len(batch.requests) for batch in lab.batches]) == (2, [4, 4])
    assert asked(lab) == {"m": 5, "two": 5}
    answers(lab)
    haltline.resume()
    assert (list(project.states().values()), asked(lab)) == (["done", "done", "halted", "done", "done"], {"two": 1})


def test_an_answer_to_an_old_question_is_not_compared_or_called_done(project, lab):
    lab.hold()
    plan(project, batch=True, canary=0)
    project.cli("run", "--detach", code=5)
    plan(project, batch=True, canary=0, task="Row [{{ item }}] <<row>> Anew.")
    lab.release()
    assert haltline.resume().state == "done"
    assert [(seen.body["model"], "Anew" in seen.text) for seen in lab.seen()] == [
        ("m", False),
        ("m", True),
        ("two", True),
    ]


def test_second_answers_wait_for_room_in_the_queue(project, lab):
    long = "Row [{{ item }}] <<row>> " + "words " * 700
    lab.on("row", lambda seen: Says(CAT.text, usage=(len(seen.text) // 4, 20)))
    lab.hold()
    top = {"retry": {"base_delay": 0.001, "max_delay": 0.01, "patience": 60}}
    plan(project, 12, batch=True, canary=0, task=long, top=top)
    project.cli("run", "--detach", code=5)
    lab.queue_tokens = 5000
    lab.release()
    assert (haltline.resume().state, asked(lab)) == ("done", {"m": 12, "two": 12})
    assert len(lab.taken()) > 3


@pytest.mark.parametrize("was_done", [False, *further(True)])
def test_a_kill_at_any_step_pays_for_no_recorded_answer_again(project, lab, was_done):
    answers(lab, two=DOG)
    for step in itertools.count():
        shutil.rmtree(project.root / ".haltline", ignore_errors=True)
        if was_done:
            plan(project, cross_check=None)
            haltline.run()
        plan(project)
        child = crashing.FORKS.Process(target=crashing.run_until, args=(step, project.root, dict(os.environ)))
        child.start()
        child.join(60)
        assert haltline.status().state != "done"
        haltline.resume()
        assert max(Counter(seen.body["model"] for seen in lab.seen()).values(), default=0) <= 1
        lost = project.fault("row:0")[0] == "interrupted" and project.last("row:0").model
        haltline.resume(resend=True)
        assert project.fault("row:0")[0] == "disputed"
        assert all(count == 1 or (f"lab/{model}", count) == (lost, 2) for model, count in asked(lab).items())
        if child.exitcode != -signal.SIGKILL:
            break
    assert (child.exitcode, step > 3) == (0, True)


def test_stats_say_how_often_they_differed_and_who_was_right(project, lab):
    answers(lab, two=dict.fromkeys([1, 2, 3, 4], DOG))
    plan(project, 6)
    haltline.run()
    follow(project, "row:1", "Take the first")
    follow(project, "row:2", "Take the second")
    [correct] = [each for each in haltline.inspect("row:3").next if "--field" in each]
    project.cli(*shlex.split(correct.replace("VALUE", "fox"))[1:])
    assert "no second answer" in project.cli("resolve", "row:0", "--second", code=2)
    assert [unit.result and unit.result["label"] for unit in haltline.resume().units[1:5]] == [
        "cat",
        "dog",
        "fox",
        None,
    ]
    stats = haltline.stats()
    [row], [rate] = stats.cross_checks, stats.rows
    assert (row.compared, row.differed, row.first_right, row.second_right, row.neither_right) == (6, 4, 1, 1, 1)
    assert (rate.attempts, rate.kinds, stats.spend.requests) == (6, {"disputed": 4}, 12)
    assert re.search(r"the two differed +4 of 6", project.cli("stats"))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"allowed_files": ["a.txt"]}, 'has "allowed_files", so it cannot'),
        ({"agent": {"command": ["true"]}}, 'has "agent"'),
        ({"tools": ["server/*"]}, "would call the tools again"),
        ({"browse": ["."]}, 'has "browse"'),
        ({"output_schema": None}, "no output_schema"),
        ({"cross_check": "lab/m"}, "own model"),
        ({"cross_check": "nowhere/m"}, "nowhere"),
        ({"cross_check": True}, "must be a model"),
        ({"cross_check": {"fields": "/label"}}, 'needs "model"'),
        ({"cross_check": {"model": "lab/two", "fields": "/lable"}}, 'did you mean "label"'),
        ({"cross_check": {"model": "lab/two", "fields": "label"}}, 'did you mean "/label"'),
        ({"fallback": {"steps": [{"model": "lab/two"}]}}, "its own answer"),
        ({"fallback": {"when": "disputed", "steps": [{"reask": 1}]}}, "would be a vote"),
    ],
)
def test_a_cross_check_that_makes_no_sense_is_refused(project, keys, words):
    plan(project, **keys)
    assert words in " ".join(project.cli("check", code=2).split())


@pytest.mark.parametrize(
    ("first", "second", "fields", "pointers"),
    [
        ({"a": 1, "b": None}, {"a": 1.0}, [], ()),
        ({"a": [{"n": 1, "t": "x"}]}, {"a": [{"n": 2, "t": "y"}]}, ["/a/*/n"], ("/a/0/n",)),
        ({"a": [{"n": 1}]}, {"a": [{"n": 1}, {"n": 2}]}, ["/a/*/n"], ("/a/1/n",)),
        ({"a": [1]}, {"a": [1, 2]}, [], ("/a",)),
        ({"a": None}, {"a": {"b/c": 1}}, ["/a/b~1c"], ("/a/b~1c",)),
        ({}, {"a": 1}, [], ("/a",)),
        ("yes", "no", [], ("",)),
    ],
)
def test_the_smallest_parts_that_differ_are_named(first, second, fields, pointers):
    assert differences(first, second, fields) == pointers


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["", "a", "A", "1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["x", "*", "/"]), inner),
    max_leaves=5,
)


@given(VALUES, VALUES)
def test_results_differ_just_where_a_trial_would_say_so(first, second):
    pointers = differences(first, second, [])
    assert bool(pointers) != same(first, second)
    assert not any(same(strict_json.at(first, each), strict_json.at(second, each)) for each in pointers)
    assert set(pointers) == set(differences(second, first, []))
