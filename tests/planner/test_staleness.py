"""What makes done work out of date, and what it then costs."""

import pytest
from lab import gives, writes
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
