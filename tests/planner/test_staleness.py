"""What makes done work out of date, and what it then costs."""

import pytest
from lab import Says, gives, writes
from project import KEY, brief, question, rows, unconfined

import haltline

AGREES = 'echo ran >> ../runs; grep -q \'"gold": "a"\' "$HALTLINE_ITEM"'


def table(project, *lines):
    project.write("rows.csv", "\n".join(["id,text,slug,gold", *lines]))


def keyed(**keys):
    return rows("rows.csv", **{"key": "id", "task": "<<row>> {{ item.text }}", **keys})


def verifies(project):
    return len(project.read("../runs").split())


@pytest.mark.parametrize(("line", "stale"), [("1,one,x,b", False), ("1,two,x,a", True), ("1,one,y,a", True)])
def test_only_a_field_that_the_request_uses_makes_a_keyed_row_stale(project, lab, line, stale):
    table(project, "1,one,x,a")
    project.plan(keyed(allowed_files=["{{ item.slug }}.txt"]))
    lab.on("row", writes({"x.txt": "x"}, result={}))
    haltline.run()
    table(project, line)
    status = haltline.status()
    assert (status.state, status.units[0].stale) == ("done", stale)
    haltline.run()
    assert len(lab.seen()) == 1 + stale


@pytest.mark.parametrize("files", [[], ["out.txt"]])
def test_another_field_has_the_kept_reply_verified_again_with_no_request(project, lab, files):
    table(project, "1,one,x,a")
    project.plan(keyed(verify=unconfined(AGREES), allowed_files=files))
    lab.on("row", writes(dict.fromkeys(files, "made"), result={"n": 1}))
    haltline.run()
    table(project, "1,one,y,a")
    status = haltline.status()
    assert (status.state, status.next, status.units[0].stale) == ("incomplete", ["haltline resume"], False)
    for _ in range(2):
        done = haltline.resume()
        assert (done.state, done.units[0].via, done.units[0].result, verifies(project)) == (
            "done",
            "model",
            {"n": 1},
            2,
        )

    table(project, "1,one,y,b")
    haltline.resume()
    assert project.fault("row:1") == ("verify_failed", "exit_code")
    assert haltline.resolve("row:1", "accept", verify=False).passed
    assert (haltline.resume().state, verifies(project), len(lab.seen())) == ("done", 3, 1)
    if files:
        assert project.read("out.txt") == "made" and "+made" in haltline.diff("row:1").diff


def test_mending_the_field_that_verify_reads_ends_the_halt_with_no_request(project, lab):
    table(project, "1,one,x,b")
    project.plan(keyed(verify=unconfined(AGREES)))
    lab.on("row", gives({}))
    haltline.run()
    assert (haltline.resume().state, verifies(project)) == ("halted", 1)
    table(project, "1,one,x,a")
    assert (haltline.resume().state, len(lab.seen())) == ("done", 1)


def test_keyed_rows_of_release_1_0_are_not_stale_and_follow_the_same_rules(project, lab):
    project.restore("format-1-keyed")
    events = []
    haltline.run(on_event=lambda event: events.append(event.type))
    assert project.states() == {"row:1": "done", "row:2": "done", "row:3": "halted"}
    assert (lab.seen(), events.count("verifying")) == ([], 0)

    table(project, "1,one,y,a", "2,new,x,a", "3,three,x,b")
    lab.on("row", gives({}))
    haltline.run(on_event=lambda event: events.append(event.type))
    assert (["new" in seen.text for seen in lab.seen()], events.count("verifying")) == ([True], 2)


def test_asking_git_what_is_ignored_lifts_no_halt_of_release_1_0(project, lab):
    project.restore("format-1-ignored")  # the release sent src/private, which only a .gitignore above it names
    project.write("../.gitignore", "private\n")
    project.git("init", "-q", "..")
    assert haltline.inspect("done").reason == "src/private changed"
    haltline.resume()
    assert (project.states(), lab.seen()) == ({"done": "done", "halted": "halted", "browsed": "halted"}, [])
    project.write("src/new", "new")
    haltline.run()
    assert sorted(seen.tag for seen in lab.seen()) == ["browsed", "done", "halted"]
    assert not any("src/private" in seen.text for seen in lab.seen())


def test_a_plan_is_not_done_while_a_check_is_stale_and_resume_runs_it(project, lab):
    project.plan(brief("a"), {"id": "suite", "needs": ["a"], "verify": "grep -q right a.txt"})
    lab.on("a", writes({"a.txt": "right"}), writes({"a.txt": "wrong"}))
    haltline.run()
    haltline.revise("a", note="Change it.")
    assert (haltline.status().state, haltline.inspect("suite").next) == ("incomplete", ["haltline resume"])
    project.cli("resume", code=3)
    assert (project.fault("suite"), len(lab.seen())) == (("verify_failed", "exit_code"), 2)


@pytest.mark.parametrize(("key", "masked"), [(KEY, True), ("not-needed", False), ("lm-studio", False)])
def test_only_if_compares_the_true_value(project, lab, monkeypatch, key, masked):
    monkeypatch.setenv("LAB_KEY", key)
    equal = question("equal", only_if={"from": "a", "path": "/word", "in": [key]})
    other = question("other", only_if={"from": "a", "path": "/word", "in": ["other"]})
    project.plan(question("a"), equal, other)
    lab.on("a", gives({"word": key}))
    lab.on("equal", gives({}))
    status = haltline.run()
    assert project.states() == {"a": "done", "equal": "done", "other": "skipped"}
    assert (status.units[0].result != {"word": key}, key.encode() not in project.stored()) == (masked, masked)


def test_an_input_that_only_a_path_uses_makes_a_unit_stale(project, lab):
    project.plan(brief("a", allowed_files=["{{ inputs.file }}"]), inputs={"file": "one.txt"})
    lab.on("a", writes({"one.txt": "1"}), writes({"two.txt": "2"}))
    haltline.run()
    assert (haltline.run(inputs={"file": "two.txt"}).state, project.read("two.txt")) == ("done", "2")


def three_stages(project, lab, text, **second):
    table(project, f"1,{text},x,a", "2,other,y,a")
    later = question("b", for_each={"after": "row"}, **second)
    project.plan(keyed(), later, question("c", for_each={"after": "b", "by": "slug"}), on_halt="continue")
    lab.on("row", lambda seen: gives({"is_new": "new" in seen.text}))
    lab.on("b", lambda seen: gives({"saw": "true" in seen.text.split("earlier_work")[-2]}))
    lab.on("c", gives({}))


def stale():
    return [unit.id for unit in haltline.status().units if unit.stale]


def test_staleness_passes_down_and_check_counts_it(project, lab):
    three_stages(project, lab, "old")
    haltline.run()
    three_stages(project, lab, "new")
    assert (stale(), project.json("check")["requests"]) == (["row:1", "b:1", "c:x"], 3)
    assert haltline.inspect("c:x").reason == "it was made from b:1, which is stale"
    assert (haltline.run().state, stale(), len(lab.seen())) == ("done", [], 9)


def test_what_turns_out_the_same_renews_the_later_stages_for_nothing(project, lab):
    three_stages(project, lab, "old")
    haltline.run()
    three_stages(project, lab, "older")
    assert len(stale()) == 3
    assert (haltline.run().state, stale(), len(lab.seen())) == ("done", [], 7)


def test_nothing_is_sent_on_top_of_a_stale_result(project, lab):
    three_stages(project, lab, "old")
    haltline.run(only=["row"])
    three_stages(project, lab, "new")
    said = project.cli("resume", code=3)
    assert "on top of a stale result" in said and haltline.inspect("b:1").next == ["haltline run"]
    assert [unit for unit, state in project.states().items() if state == "pending"] == ["b:1", "c:x"]
    project.cli("run")


def test_a_skip_is_looked_at_again_when_its_reason_has_gone(project, lab):
    three_stages(project, lab, "old", only_if={"from": "row", "path": "/is_new", "in": [True]})
    assert haltline.run().state == "done"
    lab.on("row", gives({"is_new": True}))
    haltline.revise("row:1")
    assert (haltline.status().state, project.states()["b:1"], project.states()["b:2"]) == (
        "incomplete",
        "pending",
        "skipped",
    )
    assert (haltline.resume().state, project.states()["c:x"]) == ("done", "done")


@pytest.mark.parametrize(
    ("added", "fault"),
    [({"verify": '! grep -q wrong "$HALTLINE_RESULT"'}, "verify_failed"), ({"quoted": ["/said"]}, "ungrounded")],
)
def test_a_done_unit_is_judged_again_when_its_means_of_judging_change(project, lab, added, fault):
    table(project, "1,right,x,a", "2,other,y,a")
    project.plan(keyed(), on_halt="continue")
    lab.on("row", lambda seen: gives({"said": "right" if "right" in seen.text else "wrong"}))
    haltline.run()
    project.plan(keyed(**added), on_halt="continue")
    assert (haltline.status().state, stale(), project.json("check")["requests"]) == ("incomplete", [], 0)
    project.cli("resume", code=3)
    assert (project.states()["row:1"], project.fault("row:2")[0], len(lab.seen())) == ("done", fault, 2)
    project.plan(keyed(), on_halt="continue")
    assert (haltline.resume().state, len(lab.seen())) == ("done", 2)


def test_more_time_for_verify_does_not_verify_done_units_again(project, lab):
    table(project, "1,one,x,a")
    project.plan(keyed(verify=unconfined(AGREES)))
    lab.on("row", gives({}))
    haltline.run()
    project.plan(keyed(verify=unconfined(AGREES) | {"timeout": 900}))
    assert (haltline.resume().state, verifies(project)) == ("done", 1)


@pytest.mark.parametrize(("command", "code"), [(["trial", "row", "--sample", "1"], 0), (["doctor"], 3)])
def test_a_try_with_another_input_leaves_the_results_as_they_are(project, lab, command, code):
    table(project, "1,one,x,a")
    project.plan(keyed(task="<<row>> {{ inputs.how }} {{ item.text }}"), inputs={"how": "Label it."})
    lab.on("row", gives({}))
    haltline.run(inputs={"how": "Label it well."})
    project.cli(*command, "--set", "how=Label it with care.", "--yes", code=code)
    assert stale() == []


def test_rows_that_halted_before_do_not_keep_a_reworded_task_from_the_others(project, lab):
    table(project, "1,hard,x,a", "2,easy,y,a", "3,easy too,z,a")
    lab.on("row", lambda seen: Says("Sure.") if "hard" in seen.text else gives({}))
    project.plan(keyed(), on_halt="continue")
    for _ in range(2):
        assert "canary row:1" in " ".join(haltline.run().notes) and len(lab.seen()) == 1
    assert "the canary" in haltline.inspect("row:2").diagnosis
    assert haltline.inspect("row:2").next == ["haltline inspect row:1"]
    for wording in ("Now", "And now"):
        project.plan(keyed(task=f"<<row>> {wording} {{{{ item.text }}}}"), on_halt="continue")
        haltline.resume()
        haltline.run()
        assert (list(project.states().values()), stale()) == (["halted", "done", "done"], [])


def test_an_item_outlives_its_file_and_a_made_file_is_no_item(project, lab):
    project.write("src/a.js", "old")
    moves = brief("move", for_each={"after": "row"}, allowed_files=["src/"])
    project.plan(rows({"files": "src/*"}), moves)
    lab.on("row", gives({}))
    lab.on("move", writes([{"path": "src/a.ts", "content": "new"}, {"path": "src/a.js", "delete": True}]))
    for _ in range(2):
        haltline.run()
        assert project.states() == {"row:src/a.js": "done", "move:src/a.js": "done"}


@pytest.mark.parametrize("is_revised", [False, True])
def test_a_mistake_in_a_new_verify_costs_no_request_for_work_that_has_landed(project, lab, is_revised):
    fallback = {"when": ["verify_failed"], "steps": [{"model": "lab/other"}]}
    project.plan(brief("a", fallback=fallback))
    lab.on("a", writes({"a.txt": "one"}), writes({"a.txt": "two"}))
    haltline.run()
    if is_revised:
        haltline.revise("a")
    lab.log.clear()
    project.plan(brief("a", fallback=fallback, verify="tset -s a.txt"))
    for _ in range(2):
        assert (haltline.resume().state, lab.seen()) == ("halted", [])
    project.plan(brief("a", fallback=fallback, verify="test -s a.txt"))
    (unit,) = haltline.resume().units
    assert (unit.state, unit.via, lab.seen()) == ("done", "revision" if is_revised else "model", [])


def test_a_row_that_halted_after_the_canary_never_becomes_one(project, lab):
    project.plan(keyed(), on_halt="continue")
    lab.on("row", lambda seen: Says("Sure.") if "hard" in seen.text else gives({}))
    for text in ("one", "edited"):
        table(project, f"1,{text},x,a", "2,hard,y,a")
        assert "canary" not in " ".join(haltline.run().notes)
    assert (stale(), len(lab.seen())) == ([], 3)
