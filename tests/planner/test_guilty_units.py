"""A check's failure goes back to the units that caused it."""

import os
import re
import signal

import pytest
from confining import confine_by, need_copies
from lab import Raw, writes
from project import brief, unconfined, until

import haltline
from haltline.planner.engine.landing import verifying

NO_BAD = "if grep -rs bad out; then echo told-$((6*7)); exit 1; fi"


@pytest.fixture(autouse=True)
def copies(project):
    need_copies(project.root)


def suite(verify, needs=("t",), **keys):
    return {"id": "suite", "needs": list(needs), "verify": verify, "rework": 1, **keys}


def number(seen):
    return int(re.search(r"\[(\d+)\]", seen.text)[1])


def files(project, lab, count, first, check, **keys):
    """Each unit writes a file of its own: what `first` says, and something good once it has been told of a failure."""
    items = [str(each) for each in range(count)]
    project.plan(brief("t", for_each=items, task="<<t>> [{{ item }}]", allowed_files=["out/{{ item }}"]), check, **keys)

    def answer(seen):
        content = "mended" if "told-42" in seen.text else first.get(number(seen), "good")
        return writes({f"out/{number(seen)}": f"{content}\n"})

    lab.on("t", answer)


def logged(project, command, **keys):
    """The check runs in a copy, and leaves a line outside for each run."""
    log = project.root.parent / "runs"
    return log, suite(unconfined(f"echo run >> {log}; {command}", **keys), isolate=True)


def reworked(lab, count):
    return {number(seen): seen.text for seen in lab.seen()[count:]}


def test_one_guilty_unit_among_32_is_found_in_eight_runs_and_is_the_only_one_paid_for(project, lab):
    log, check = logged(project, NO_BAD)
    files(project, lab, 32, {21: "bad"}, check, budget={"requests": 32})
    said = " ".join(project.cli("run", code=3).split())
    assert "fails with the change of t:21." in said and len(log.read_text().split()) == 8
    assert "t:21" in haltline.inspect("suite").diagnosis and project.read("out/21") == "bad\n"
    log.unlink()
    files(project, lab, 32, {}, check)
    project.cli("resume")
    assert len(log.read_text().split()) == 2  # It fails as before, and passes after the round.
    assert list(reworked(lab, 32)) == [21] and "Your change makes it fail" in lab.seen()[-1].text
    assert "t:21" in haltline.inspect("suite").diagnosis and "sent back by suite" in haltline.inspect("t:21").diagnosis


@pytest.mark.parametrize("exclusive", [False, True])
def test_each_of_several_guilty_units_is_shown_its_own_failure(project, lab, monkeypatch, exclusive):
    running, at_once, in_a_copy = [], [], verifying.in_a_copy

    async def counted(*arguments):
        running.append(1)
        at_once.append(len(running))
        try:
            return await in_a_copy(*arguments)
        finally:
            running.pop()

    monkeypatch.setattr(verifying, "in_a_copy", counted)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    files(project, lab, 4, {1: "bad-one", 3: "bad-three"}, suite({"run": NO_BAD, "exclusive": exclusive}))
    haltline.run()
    told = reworked(lab, 4)
    assert told.keys() == {1, 3} and "out/3:bad-three" in told[3] and "bad-one" not in told[3]
    assert (project.states()["suite"], max(at_once)) == ("done", 1 if exclusive else 2)


def test_two_that_fail_only_together_are_both_reworked(project, lab):
    check = suite("if [ $(cat /dev/null out/* | grep -c port) = 2 ]; then echo told-$((6*7)); exit 1; fi")
    files(project, lab, 5, {0: "port", 3: "port"}, check)
    said = " ".join(project.cli("run").split())
    assert "t:0 and t:3 together" in said and said.count("verify exited with 1") == 1
    assert reworked(lab, 5).keys() == {0, 3} and "only together with that of t:0" in reworked(lab, 5)[3]


def test_each_row_of_a_check_finds_its_own_guilty_unit(project, lab):
    check = suite("if grep -rs {{ item }} out; then echo told-$((6*7)); exit 1; fi", for_each=["x", "y"], canary=0)
    files(project, lab, 3, {0: "x", 2: "y"}, check)
    assert haltline.run().state == "done"
    assert sorted(number(seen) for seen in lab.seen()[3:]) == [0, 2]


def test_turns_at_one_file_a_deleted_file_and_a_persons_edit_are_told_apart(project, lab):
    lines = ["one\n", "two\n", "three\n", "four\n"]
    project.write("list", "".join(lines))
    project.write("old", "old\n")
    check = suite("grep -q mine list; test -e old -o -e new; if grep bad list; then exit 1; fi", "abc")
    sharing = [brief(name, allowed_files=["list"]) for name in "ab"]
    project.plan(*sharing, brief("c", allowed_files=["old", "new"]), check)
    lab.on("a", writes({"list": "bad\n" + "".join(lines)}), writes({"list": "".join(lines) + "b\nmine\n"}))
    lab.on("b", writes({"list": "bad\n" + "".join(lines) + "b\n"}))
    lab.on("c", writes([{"path": "old", "delete": True}, {"path": "new", "content": "new\n"}]))
    haltline.run(only=["a", "b", "c"])
    project.write("list", project.read("list") + "mine\n")
    assert haltline.resume().state == "done"
    assert [seen.tag for seen in lab.seen()[3:]] == ["a"] and not (project.root / "old").exists()


def test_a_unit_is_never_tried_without_one_that_it_needs(project, lab):
    check = suite("test -e a.txt -o ! -e b.txt; if grep -s bad b.txt; then exit 1; fi", "ba")
    project.plan(brief("a"), brief("b", needs=["a"]), check)
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("b", writes({"b.txt": "bad"}), writes({"b.txt": "good"}))
    assert (haltline.run().state, [seen.tag for seen in lab.seen()]) == ("done", ["a", "b", "b"])


@pytest.mark.parametrize("verify", ["no-such-runner", unconfined("no-such-runner")])
def test_a_check_that_cannot_start_begins_no_round(project, lab, verify):
    files(project, lab, 2, {}, suite(verify))
    assert "cannot even start" in " ".join(project.cli("run", code=3).split())
    haltline.resume()
    assert len(lab.seen()) == 2 and "cannot even start" in haltline.inspect("suite").diagnosis


def test_a_check_that_runs_what_the_units_wrote_is_not_taken_for_one_that_cannot_start(project, lab):
    files(project, lab, 2, {0: "echo told-$((6*7)); false"}, suite("bash out/0"))
    haltline.run()
    assert reworked(lab, 2).keys() == {0, 1}


def test_a_flaky_check_costs_no_request(project, lab):
    _, check = logged(project, "test $(wc -l < ../runs) != 1")
    files(project, lab, 3, {}, check)
    assert "flaky" in " ".join(haltline.run().notes)
    assert (haltline.resume().state, len(lab.seen())) == ("done", 3)


def test_more_than_ten_are_not_reworked_blindly_without_consent_which_is_asked_once(project, lab):
    files(project, lab, 11, {}, suite("grep -rqs mended out || { echo told-$((6*7)); false; }"))
    said = " ".join(project.cli("run", code=3).split())
    assert "fails without" in said and "11 requests" in said and "haltline resume --yes" in said
    assert "confirm=True" in " ".join(haltline.resume().notes) and len(lab.seen()) == 11
    project.cli("resume", "--yes", "--limit", "2", code=3)
    project.cli("resume")
    assert len(lab.seen()) == 22


@pytest.mark.parametrize("why", ["sandbox: false", "no overlays"])
def test_without_a_copy_the_real_files_are_never_used_to_bisect(project, lab, monkeypatch, why):
    if why == "no overlays":
        confine_by(why, project.root, monkeypatch)
    files(project, lab, 2, {1: "bad"}, suite(NO_BAD if why == "no overlays" else unconfined(NO_BAD)))
    assert "no private copy" in " ".join(project.cli("run").split())
    assert reworked(lab, 2).keys() == {0, 1}


def test_a_round_that_got_no_reply_goes_on_with_no_new_search(project, lab):
    log, check = logged(project, "! grep -s bad b.txt")
    project.plan(brief("a"), brief("b"), check | {"needs": ["a", "b"]})
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("b", writes({"b.txt": "bad"}), Raw(401), writes({"b.txt": "good"}))
    haltline.run()
    log.unlink()
    assert (haltline.resume().state, len(lab.seen("a")), log.read_text()) == ("done", 1, "run\n")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_search_that_is_cut_short_leaves_the_files_alone_and_is_made_again(project, lab, how):
    log, check = logged(project, f"test -e out/0 -o -e ../go || {{ touch ../began; sleep 60; }}; {NO_BAD}")
    files(project, lab, 2, {1: "bad"}, check)
    run = project.start("run")
    until(log.with_name("began").exists)
    run.send_signal(how)
    run.wait(30)
    assert (project.read("out/0"), project.read("out/1"), len(lab.seen())) == ("good\n", "bad\n", 2)
    assert haltline.inspect("suite").next[0] == "haltline resume"
    log.with_name("go").touch()
    assert (haltline.resume().state, list(reworked(lab, 2))) == ("done", [1])
