"""`isolate: true`, through real runs: what lands, what halts, and what is on record."""

import signal
import threading

import pytest
from confining import confine_by, need_copies
from lab import Says, reply, writes
from project import brief, is_alive, unconfined, until

import haltline


@pytest.fixture(autouse=True)
def _copies(project):
    need_copies(project.root)


def wait_for(name):
    """For a file beside the workspace, which every copy shares."""
    return f"until test -e ../{name}; do sleep 0.02; done"


def isolated(name, verify, **keys):
    return brief(name, isolate=True, verify=unconfined(verify, timeout=30), **keys)


def run_in_order(project, lab, *briefs):
    """Each reply comes once the unit before it is verifying, so that the queue has this order."""
    gates = [threading.Event() for _ in briefs]
    names = [each["id"] for each in briefs]
    for name, gate in zip(names, gates, strict=True):
        lab.on(name, Says(reply({f"{name}.txt": f"{name}\n"}), after=gate))

    def listen(event):
        if event.type == "verifying" and event.unit != names[-1]:
            gates[names.index(event.unit) + 1].set()

    gates[0].set()
    project.plan(*briefs, on_halt="continue")
    return haltline.run(on_event=listen)


def test_a_run_on_top_of_a_bad_change_is_stopped_and_leaves_no_trace(project, lab):
    run_in_order(
        project,
        lab,
        isolated("a", f"{wait_for('b-began')}; {wait_for('c-failed')}; false"),
        isolated("b", "if test -e a.txt; then touch ../b-began; sleep 100; fi"),
        isolated("c", "if test -e a.txt; then touch ../c-failed; false; fi"),
    )
    assert project.states() == {"a": "halted", "b": "done", "c": "done"} and len(lab.seen()) == 3
    assert [project.read(f"{name}.txt") for name in "abc"] == [None, "b\n", "c\n"]
    assert [project.last(name).verify.exit_code for name in "abc"] == [1, 0, 0]
    assert not any(project.last(name).earlier_verifies for name in "abc")


def test_a_pass_that_needed_a_change_which_did_not_land_does_not_count(project, lab):
    a, b = isolated("a", f"{wait_for('b-passed')}; sleep 0.2; false"), isolated("b", "cat a.txt && touch ../b-passed")
    run_in_order(project, lab, a, b)
    assert project.states() == {"a": "halted", "b": "halted"} and project.read("b.txt") is None


def test_those_behind_a_formatter_are_verified_on_what_it_left(project, lab):
    a = isolated("a", f"{wait_for('saw')}; echo formatted >> a.txt")
    run_in_order(project, lab, a, isolated("b", "cat a.txt >> b.txt; touch ../saw"))
    assert (project.read("a.txt"), project.read("b.txt")) == ("a\nformatted\n", "b\na\nformatted\n")


def test_a_copy_and_a_change_in_place_never_meet(project, lab):
    run_in_order(project, lab, brief("a", verify="sleep 0.3; false"), isolated("b", "! test -e a.txt"))
    assert project.states() == {"a": "halted", "b": "done"}
    run_in_order(project, lab, isolated("c", "sleep 0.3; ! test -e d.txt"), brief("d"))
    assert project.states() == {"c": "done", "d": "done"}


@pytest.mark.parametrize("edited", ["a.txt", "other.txt"])
def test_an_edit_during_verify_is_kept_and_is_not_the_units(project, lab, edited):
    project.write("a.txt", "old")
    project.write("other.txt", "old")
    project.plan(isolated("a", f"touch ../began; {wait_for('go')}", allowed_files=["a.txt", "other.txt"]))
    lab.on("a", writes({"a.txt": "new"}))
    run = project.start("run")
    until((project.root / "../began").exists)
    project.write(edited, "mine")
    project.write("../go", "")
    run.communicate(timeout=30)
    assert project.read(edited) == "mine" and "other.txt" not in project.cli("diff", "a")
    if edited == "a.txt":
        assert project.fault("a") == ("bad_edit", "changed_meanwhile")
    else:
        assert (project.states(), project.read("a.txt")) == ({"a": "done"}, "new")


def test_decisions_and_checks_are_verified_in_a_copy_too(project, lab):
    check = {"id": "suite", "needs": ["a"], "isolate": True, "verify": "touch litter; grep new a.txt"}
    project.plan(isolated("a", "touch litter; test -e ../mended"), check)
    lab.on("a", writes({"a.txt": "new"}))
    haltline.run()
    project.cli("resolve", "a", "--accept", code=3)
    project.cli("resolve", "a", "--done", code=3)
    assert project.read("a.txt") is None
    project.write("../mended", "")
    project.cli("resolve", "a", "--accept")
    assert (haltline.resume().state, project.read("a.txt"), project.read("litter")) == ("done", "new", None)
    project.cli("undo", "a")
    assert project.read("a.txt") is None and len(lab.seen()) == 1


def test_a_verify_that_takes_the_change_back_is_no_work(project, lab):
    run_in_order(project, lab, isolated("a", "rm a.txt"))
    assert project.fault("a") == ("no_work", "undone_by_verify")


def test_a_fault_in_a_copy_halts_only_if_it_counts(project, lab):
    a = isolated("a", f"{wait_for('linked')}; sleep 0.2; ln -sf elsewhere a.txt")
    run_in_order(project, lab, a, isolated("b", "if test -e a.txt; then ln -sf a.txt b.txt; touch ../linked; fi"))
    assert (project.fault("a"), project.read("b.txt")) == (("out_of_scope", "link"), "b\n")


def test_without_copies_it_is_verified_in_place(project, lab, monkeypatch):
    confine_by("landlock", project.root, monkeypatch)
    run_in_order(project, lab, isolated("a", "cp a.txt litter"))
    assert (project.states(), project.read("litter")) == ({"a": "done"}, "a\n")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_that_is_ended_leaves_the_files_alone_and_gives_no_verdict(project, lab, ending):
    verify = "test -e ../go || {{ echo $$ > ../{0}.new; mv ../{0}.new ../{0}.pid; sleep 100; }}"
    project.plan(*(isolated(name, verify.format(name)) for name in "ab"))
    for name in "ab":
        lab.on(name, writes({f"{name}.txt": "new"}))
    run = project.start("run")
    pids = [until(lambda name=name: project.read(f"../{name}.pid")).strip() for name in "ab"]
    run.send_signal(ending)
    assert run.wait(20) == (-9 if ending == signal.SIGKILL else 130)
    until(lambda: not any(map(is_alive, pids)), 10)
    assert project.read("a.txt") is project.read("b.txt") is None
    project.write("../go", "")
    assert (haltline.resume().state, len(lab.seen()), project.last("a").earlier_verifies) == ("done", 2, [])


def test_the_first_ctrl_c_lets_the_queue_finish_and_commit(project, lab):
    project.plan(*(isolated(name, f"touch ../{name}-began; {wait_for('go')}") for name in "ab"))
    project.git("init", "-q")
    project.git("config", "user.name", "Test")
    project.git("config", "user.email", "test@example.invalid")
    for name in "ab":
        lab.on(name, writes({f"{name}.txt": "new"}))
    run = project.start("run", "--commit")
    until(lambda: all((project.root / f"../{name}-began").exists() for name in "ab"))
    run.send_signal(signal.SIGINT)
    while "Ctrl-C again" not in run.stdout.readline():
        assert run.poll() is None
    project.write("../go", "")
    run.communicate(timeout=30)
    assert project.states() == {"a": "done", "b": "done"}
    commits = [project.git("show", "--name-only", "--format=", commit).split() for commit in ("HEAD", "HEAD~")]
    assert sorted(commits) == [["a.txt"], ["b.txt"]]


def test_a_revision_goes_through_the_queue(project, lab):
    project.plan(isolated("a", "touch litter; grep second a.txt"))
    lab.on("a", writes({"a.txt": "first"}), writes({"a.txt": "second"}))
    haltline.run()
    project.cli("revise", "a", "--yes")
    assert (haltline.inspect("a").via, project.read("a.txt"), project.read("litter")) == ("revision", "second", None)


@pytest.mark.parametrize("isolate", [False, True])
def test_the_env_file_is_empty_in_a_sandbox(project, lab, isolate):
    project.write(".env", "UNUSED=private\n")
    verify = {"run": "test -e a.txt && ! grep private .env", "sandbox": True}
    project.plan(brief("a", isolate=isolate, verify=verify), env_file=".env")
    lab.on("a", writes({"a.txt": "a"}))
    assert (haltline.run().state, project.read(".env")) == ("done", "UNUSED=private\n")
