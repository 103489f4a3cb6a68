"""A failure names what the sandbox withheld, and giving it costs no request."""

import sys

import pytest
from confining import AGENT, DONE, by_agent, confine_by, need_a_sandbox, runs
from lab import Raw, Says, gives, writes
from project import OBJECT, brief

import haltline

PYTHON = f"{sys.executable} -S -c"


@pytest.fixture(autouse=True)
def _a_sandbox(project):
    need_a_sandbox(project.root)


def cases(port):
    fetch = f"{PYTHON} 'import sys, urllib.request as u; u.urlopen(sys.argv[1], b\"{{}}\")'"
    return {
        "variable": (f"{PYTHON} 'import os; os.environ[\"APP_MODE\"]'", "{env: [APP_MODE]}", {"env": ["APP_MODE"]}),
        "file": ("cat $HOME/data/prices", "{read: [~/data/prices]}", {"read": ["~/data/prices"]}),
        "sibling": ("cat ../data/prices", "{read: [~/data/prices]}", {"read": ["~/data/prices"]}),
        "dotenv": (
            "grep -qs SHOP .env || { echo SHOP_NAME is not set; false; }",
            ".env, which sets SHOP_NAME",
            {"read": [".env"]},
        ),
        "port": (
            f"{fetch} http://127.0.0.1:{port}/ || {{ echo no answer from localhost:{port}; false; }}",
            f"{{network: [localhost:{port}]}}",
            {"network": [f"localhost:{port}"]},
        ),
        "network": (f"{fetch} http://127.0.0.1:{port}/", "{network: true}", {"network": True}),
    }


@pytest.mark.parametrize(
    ("way", "name"),
    [*(("namespaces", name) for name in cases(0)), *(("landlock", name) for name in cases(0) if name != "dotenv")],
)
def test_the_advice_cures_the_halt(project, lab, monkeypatch, way, name):
    confine_by(way, project.root, monkeypatch)
    verify, said, sandbox = cases(lab.server_port)[name]
    monkeypatch.setenv("APP_MODE", "test")
    project.write("../data/prices", "1\n")
    project.write(".env", "SHOP_NAME=corner\n")
    project.plan(brief("a", verify=verify))
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("", Raw(200))
    haltline.run()
    found = haltline.inspect("a")
    assert said in found.diagnosis and "Give the sandbox what it withheld" in found.advice[0].text
    project.plan(brief("a", verify=verify), sandbox=sandbox)
    assert (haltline.resume().state, len(lab.seen("a"))) == ("done", 1)


def test_an_ordinary_failure_blames_no_sandbox(project, lab):
    project.plan(brief("a", verify=f"{PYTHON} 'import os; print(os.getcwd(), os.environ); open(\"/no/such/file\")'"))
    lab.on("a", writes({"a.txt": "a"}))
    haltline.run()
    assert "sandbox" not in haltline.inspect("a").diagnosis


def test_for_an_agent_a_new_sandbox_verifies_the_kept_change_and_lifts_only_what_it_may_cure(project, lab, monkeypatch):
    monkeypatch.setenv("APP_MODE", "test")
    project.write("agent.py", AGENT)
    briefs = [
        by_agent("a", allowed_files=["./"], verify='test -n "${APP_MODE-}"'),
        by_agent("b", allowed_files=[], output_schema=OBJECT),
        by_agent("c", allowed_files=[], output_schema=OBJECT),
    ]
    lab.on("a", runs("echo a > a.txt"), DONE)
    lab.on("b", Says('{"summary": "No.", "result": {}, "blocked": "APP_MODE is not set"}'), gives({}))
    lab.on("c", Says("prose"))
    project.plan(*briefs, on_halt="continue")
    haltline.run()
    assert "{env: [APP_MODE]}" in haltline.inspect("b").diagnosis
    project.plan(*briefs, on_halt="continue", sandbox={"env": ["APP_MODE"]})
    haltline.resume()
    assert project.states() == {"a": "done", "b": "done", "c": "halted"}
    assert [len(lab.seen(name)) for name in "abc"] == [2, 2, 1]


@pytest.mark.parametrize("way", ["namespaces", "landlock"])
def test_doctor_runs_each_verify_once_on_the_unchanged_files(project, lab, monkeypatch, way):
    confine_by(way, project.root, monkeypatch)
    monkeypatch.setenv("APP_MODE", "test")
    project.write("a.txt", "old")
    verifies = ["echo new > a.txt", "echo new > a.txt", "test -e c.txt", "./d.txt", ": ${APP_MODE?}", "no-such-program"]
    project.plan(
        *(brief(name, allowed_files=["a.txt"], verify=line) for name, line in zip("abcdef", verifies, strict=True))
    )
    lab.on("", gives({}))
    found = project.json("doctor", "--yes", code=3)["verifies"]
    assert [(each["briefs"], each["exit_code"] == 0, each["sound"]) for each in found] == [
        (["a", "b"], True, True),
        (["c"], False, True),
        (["d"], False, True),
        (["e"], False, False),
        (["f"], False, False),
    ]
    assert "{env: [APP_MODE]}" in found[3]["notes"][-1] and project.read("a.txt") == "old"
    assert set(project.states().values()) == {"pending"}
