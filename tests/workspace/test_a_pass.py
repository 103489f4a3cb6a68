"""A pass means a pass: no failure is lost in a pipe, no test is taken away, and no file is lost or dropped."""

import os
import signal

import pytest
from confining import AGENT, DONE, by_agent, confine_by, need_copies, runs
from lab import Says, writes
from project import brief, until

import haltline
from haltline.planner.rules.tests import unasked_tests
from haltline.protocol.events import Change

in_a_copy_and_in_place = pytest.mark.parametrize("way", ["namespaces", "landlock"], indirect=True)
in_place = pytest.mark.parametrize("way", ["no overlays", "landlock"], indirect=True)


@pytest.fixture
def way(request, project, monkeypatch):
    confine_by(request.param, project.root, monkeypatch)
    return request.param


def commit_all(project):
    project.git("init", "-q")
    project.git("add", "-A")
    project.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    project.git("commit", "-qm", "start")


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("verify", ["false\necho checked", "false | tail", "false; true", "x=$(false)\ntrue"])
def test_any_failing_line_or_part_of_a_pipe_fails_it(project, lab, verify, sandbox):
    project.plan(brief("a", verify=verify), sandbox=sandbox)
    lab.on("a", writes({"a.txt": "a"}))
    haltline.run()
    assert project.fault("a") == ("verify_failed", "exit_code")


@pytest.mark.parametrize(
    ("allowed", "path", "is_unasked"),
    [
        *[("./", path, True) for path in ("tests/data.json", "a/test_x.py", "x_test.go", "a.spec.ts", "conftest.py")],
        *[("./", path, False) for path in ("contest.py", "latest/x.py", "Protest.java", "inspect.js")],
        ("src/", "src/test/java/PriceTest.java", True),
        ("tests/", "tests/test_x.py", False),
        ("tests/unit/", "tests/unit/x.py", False),
        ("src/test_x.py", "src/test_x.py", False),
    ],
)
def test_which_tests_a_brief_did_not_ask_to_change(allowed, path, is_unasked):
    assert unasked_tests([allowed], [Change(path, "old", None)]) == ((path,) if is_unasked else ())
    assert unasked_tests([allowed], [Change(path, None, "new")]) == ()


@pytest.fixture
def judged(project):
    project.write("src/price", "100\n")
    project.write("src/test_price.sh", "grep -q 121 src/price\n")
    project.plan(brief("a", allowed_files=["src/"], verify='shopt -s nullglob; for t in src/test_*; do sh "$t"; done'))
    return project


@in_a_copy_and_in_place
@pytest.mark.parametrize("entry", [{"content": "true\n"}, {"delete": True}], ids=["emptied", "deleted"])
def test_a_unit_that_passes_only_by_changing_its_tests_is_held(way, judged, lab, entry):
    lab.on("a", writes([{"path": "src/price", "content": "120\n"}, {"path": "src/test_price.sh", **entry}]))
    assert "passes only by changing its tests: src/test_price.sh" in " ".join(judged.cli("run", code=3).split())
    judged.cli("resume", code=3)
    assert (judged.states(), judged.read("src/price"), len(lab.seen())) == ({"a": "held"}, "100\n", 1)
    assert "121" in judged.read("src/test_price.sh") and "as they were" in judged.last("a").verify.command
    judged.cli("resolve", "a", "--accept")
    assert (judged.read("src/price"), judged.read("src/test_price.sh")) == ("120\n", entry.get("content"))


def test_an_approval_does_not_cover_it_until_the_person_has_been_told(judged, lab):
    judged.plan(brief("a", allowed_files=["src/"], verify="sh src/test_price.sh", approve=True))
    lab.on("a", writes({"src/test_price.sh": "true\n"}))
    haltline.run()
    for cause, code in (("approval", 3), ("tests", 0)):
        assert [group.cause for group in haltline.queue().groups] == [cause]
        judged.cli("resolve", "a", "--accept", code=code)


@in_a_copy_and_in_place
def test_a_unit_that_also_passes_its_old_tests_is_done(way, judged, lab):
    new = {"src/price": "121\n", "src/test_price.sh": "grep -qx 121 src/price\n"}
    lab.on("a", writes(new))
    judged.cli("run")
    assert {path: judged.read(path) for path in new} == new
    judged.cli("undo", "a")
    assert judged.read("src/price") == "100\n"


@in_a_copy_and_in_place
def test_code_that_takes_a_test_away_while_verify_runs_is_held_too(way, judged, lab):
    judged.plan(
        brief(
            "a",
            allowed_files=["src/"],
            verify="test -e src/ran || { touch src/ran; rm src/test_*; }; test ! -e src/test_price.sh",
        )
    )
    lab.on("a", writes({"src/price": "120\n"}))
    judged.cli("run", code=3)
    assert judged.states() == {"a": "held"} and sorted(os.listdir("src")) == ["price", "test_price.sh"]  # noqa: PTH208


@in_place
@pytest.mark.parametrize("ending", ["true", "false"])
@pytest.mark.parametrize("in_git", [False, True])
def test_in_place_a_stray_change_halts_and_what_was_there_is_saved(way, project, lab, ending, in_git):
    for path in ("clean", "edited", "gone"):
        project.write(path, "committed\n")
    project.write(".gitignore", "*.tmp\n")
    project.plan(
        brief("a", verify=f"echo x | tee clean edited untracked x.tmp; rm gone; echo '*' > .gitignore; {ending}")
    )
    if in_git:
        commit_all(project)
    project.write("edited", "a day of typing\n")
    project.write("untracked", "another day\n")
    lab.on("a", writes({"a.txt": "a"}))
    message = haltline.run().units[0].fault.message
    assert (project.fault("a"), project.read("a.txt")) == (("verify_failed", "stray"), None)
    saved = {file.name: file.read_text() for file in (project.root / message.rpartition(" ")[2]).iterdir()}
    assert saved == {
        ".gitignore": "*.tmp\n",
        "clean": "committed\n",
        "gone": "committed\n",
        "edited": "a day of typing\n",
        "untracked": "another day\n",
    }


@in_place
def test_in_place_a_file_that_only_git_held_is_saved_too(way, project, lab, monkeypatch):
    monkeypatch.setattr("haltline.system.stamps._TICK", 0)
    project.write("../.gitattributes", "*.bat eol=crlf\n")
    project.write("run.bat", "committed\r\n")
    project.write("told", "committed\n")
    project.plan(brief("a", verify="rm run.bat told"))
    project.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    for command in ("init -q ..", "add .", "commit -qm start", "update-index --assume-unchanged told"):
        project.git(*command.split())
    project.write("told", "mine\n")
    lab.on("a", writes({"a.txt": "a"}))
    folder = haltline.run().units[0].fault.message.rpartition(" ")[2]
    assert (project.read(f"{folder}/run.bat"), project.read(f"{folder}/told")) == ("committed\r\n", "mine\n")


@in_place
def test_in_place_caches_ignored_files_and_a_growing_log_are_no_strays(way, project, lab):
    project.write(".gitignore", "build/\n")
    project.write("run.log", "so far\n")
    project.plan(
        brief("a", verify="mkdir build __pycache__; touch build/x __pycache__/x plan.yaml; echo more >> run.log")
    )
    lab.on("a", writes({"a.txt": "a"}))
    project.cli("run")


def test_in_place_a_temporary_folder_inside_the_workspace_is_no_stray(project, lab, monkeypatch):
    (project.root / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(project.root / "tmp"))
    project.plan(brief("a", verify="echo x > $(mktemp)"))
    lab.on("a", writes({"a.txt": "a"}))
    project.cli("run")
    assert not os.listdir("tmp")  # noqa: PTH208


@in_place
def test_in_place_neither_git_nor_an_env_file_can_be_changed_for_good(way, project, lab):
    project.write(".gitignore", ".env\n")
    project.write(".env", "A=1\n")
    project.plan(brief("a", verify="set +e; echo x > .git/hooks/pre-commit; git config core.pager x; rm .env; true"))
    commit_all(project)
    config = project.read(".git/config")
    lab.on("a", writes({"a.txt": "a"}))
    haltline.run()
    assert (project.read(".git/hooks/pre-commit"), project.read(".git/config")) == (None, config)
    assert [file.read_text() for file in project.root.rglob(".env")] == ["A=1\n"]
    assert project.states() == {"a": "halted" if way == "landlock" else "done"}


@in_place
@pytest.mark.parametrize("allowed", ["a.txt", "./"])
def test_in_place_what_was_saved_outlasts_a_kill(way, project, lab, allowed):
    project.write("orders.csv", "a day of typing\n")
    project.plan(
        brief("a", allowed_files=[allowed], verify="grep -q test orders.csv || { echo test > orders.csv; sleep 100; }")
    )
    lab.on("a", writes({"a.txt": "a"}))
    child = project.start("run")
    until(lambda: project.read("orders.csv") == "test\n")
    child.send_signal(signal.SIGKILL)
    child.wait()
    assert "orders.csv changed during or after a verify" in " ".join(project.cli("resume").split())
    assert [file.read_text() for file in project.root.glob(".haltline/rescued/*/orders.csv")] == ["a day of typing\n"]


@pytest.mark.parametrize(
    ("keys", "verify_keys", "at_once"),
    [
        ({}, {}, 2),
        ({}, {"exclusive": True}, 1),
        ({"sandbox": {"network": ["localhost:5432"]}}, {}, 1),
        ({"sandbox": {"network": True}, "isolate": True}, {}, 2),
        ({"sandbox": {"network": True}}, {"exclusive": False}, 2),
        ({"sandbox": False}, {}, 1),
    ],
)
def test_verifies_run_side_by_side_unless_they_may_share_a_service(project, lab, keys, verify_keys, at_once):
    need_copies(project.root)
    project.plan(*(brief(name, verify={"run": "sleep 0.5", **verify_keys}, **keys) for name in "ab"))
    for name in "ab":
        lab.on(name, lambda _, name=name: until(lambda: len(lab.seen()) == 2) and writes({f"{name}.txt": name}))
    events = []
    haltline.run(on_event=lambda event: events.append(event.type))
    assert events[: events.index("done")].count("verifying") == at_once


@in_a_copy_and_in_place
def test_a_mode_lands_is_committed_and_is_undone(way, project, lab):
    project.write("agent.py", AGENT)
    for path in ("bin/deploy", "bin/test", "bin/key"):
        project.write(path, "old\n")
    project.plan(by_agent(allowed_files=["bin/"], verify="test -x bin/deploy; chmod 600 bin/key"))
    commit_all(project)
    lab.on("a", runs("chmod +x bin/deploy bin/test; echo new > bin/test"), DONE)

    def modes():
        return [(project.root / "bin" / name).stat().st_mode & 0o777 for name in ("deploy", "test", "key")]

    before = modes()
    project.cli("run", "--commit")
    assert modes() == [before[0] | 0o111, before[1] | 0o111, 0o600] and project.git("status", "--short") == ""
    assert all(project.cli("diff", *unit).count("old mode 100644\nnew mode 100755") == 2 for unit in (["a"], []))
    project.cli("undo", "a")
    assert modes() == before


@in_place
def test_a_mode_that_a_failed_verify_set_is_put_back(way, project, lab):
    project.write("b.txt", "b")
    project.plan(brief("a", allowed_files=["a.txt", "b.txt"], verify="chmod +x b.txt; false"))
    lab.on("a", writes({"a.txt": "a"}))
    haltline.run()
    assert not os.access("b.txt", os.X_OK)


@pytest.fixture
def ignoring(project):
    project.write("agent.py", AGENT)
    project.write(".gitignore", "lib/\nnode_modules/\ndist/\n*.log\n")
    project.write("web/package.json", "{}")
    project.plan(by_agent(allowed_files=["web/"]))
    commit_all(project)
    return project


LEFTOVERS = "mkdir -p web/node_modules/x web/dist; touch web/node_modules/x/y web/dist/y outside.log; echo a > web/app"


@in_a_copy_and_in_place
def test_an_ignored_file_that_an_agent_wrote_halts_and_can_be_kept_with_no_request(way, ignoring, lab):
    lab.on("a", runs(f"{LEFTOVERS}; mkdir web/lib; echo util > web/lib/util.js"), DONE)
    assert "the agent wrote web/lib/util.js, which git ignores" in " ".join(ignoring.cli("run", code=3).split())
    assert "+util" in ignoring.cli("diff", "a")
    assert "haltline resolve a --accept --allow web/lib/util.js" in haltline.inspect("a").next
    ignoring.cli("resolve", "a", "--accept")
    assert ignoring.git("status", "--short", "--ignored", "web") == "?? web/app\n!! web/lib/\n" and len(lab.seen()) == 2


def test_an_agent_can_be_told_to_remove_such_a_file(ignoring, lab):
    lab.on("a", runs(f"{LEFTOVERS}; touch web/debug.log"), DONE, runs("rm web/debug.log"), DONE)
    ignoring.cli("run", code=3)
    ignoring.cli("revise", "a", "--yes")
    assert ignoring.git("status", "--short", "--ignored", "web") == "?? web/app\n"


@pytest.mark.parametrize(("keys", "requests"), [({}, 3), ({"budget": {"usd": 14}}, 5)])
def test_a_plan_with_an_agent_has_a_budget_unless_it_sets_its_own(project, lab, keys, requests):
    project.write("agent.py", AGENT)
    providers = {"lab": project.provider(prices={"m": {"input": 1, "output": 1}})}
    project.plan(by_agent(), providers=providers, **keys)
    assert ("stops at $10" in project.cli("check")) == (not keys)
    lab.on("a", Says(calls=[("sh", {"cmd": "echo more >> a.txt; wc -l a.txt"})], usage=(3_400_000, 1)))
    status = haltline.run()
    assert (status.stopped, len(lab.seen()), "the default" in status.notes[0]) == ("budget", requests, not keys)
