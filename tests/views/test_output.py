"""Outputs that are closed or full, and errors that reach the top of a command."""

import errno
import json
import os
import resource
import subprocess
import sys
import threading
import time

import pexpect
import pytest
from lab import Says, gives, reply
from project import question, until

import haltline
from haltline.subagents import agent


def shell(line):
    return subprocess.run(f"{sys.executable} -m {line}", shell=True, capture_output=True, text=True)


@pytest.mark.parametrize(("redirection", "code"), [("2>/dev/full", 0), (">/dev/full", 3), (">&- 2>&- <&-", 0)])
def test_a_full_or_closed_output_ends_no_work(project, lab, redirection, code):
    project.plan(question("a"), question("b", needs=["a"]))
    lab.on("a", gives({}))
    lab.on("b", gives({}))
    done = shell(f"haltline run {redirection}")
    assert (done.returncode, project.states()) == (code, {"a": "done", "b": "done"})
    assert ("No space left" in done.stderr) == (code == 3) and "bug" not in done.stderr


def test_a_reader_that_left_changes_no_exit_code(project, lab):
    project.plan(question("a"))
    lab.on("a", gives({}))
    ours, theirs = os.pipe()
    os.close(ours)
    codes = [project.start(command, stdout=theirs).wait(30) for command in ("run", "export")]
    os.close(theirs)
    assert (codes, project.states()) == ([0, 0], {"a": "done"})


def test_a_lost_terminal_keeps_the_reply_in_flight(project, lab):
    is_gone = threading.Event()
    project.plan(question("a"), question("b", needs=["a"]))
    lab.on("a", Says(reply(result={}), after=is_gone))
    child = pexpect.spawn(sys.executable, ["-m", "haltline", "run"], env={**os.environ, "TERM": "xterm"})
    until(lab.seen)
    child.ptyproc.fileobj.close()
    time.sleep(0.3)
    is_gone.set()
    assert (child.wait(), project.states()) == (130, {"a": "done", "b": "pending"})


@pytest.mark.parametrize("command", ["export", "export --format xlsx", "export --format parquet", "report"])
def test_a_file_that_cannot_be_written_stays_as_it_was(project, lab, monkeypatch, command):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # or the limit on size would leave broken .pyc files
    project.plan(question("a"))
    lab.on("a", gives({"text": "x" * 5000}))
    haltline.run()
    project.write("out/real", "old")
    (project.root / "out/real").chmod(0o640)
    (project.root / "link").symlink_to("out/real")
    child = project.start(
        *command.split(), "-o", "link", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
    )
    assert "cannot write link" in child.communicate()[0]
    assert (child.returncode, project.read("link"), len(list(project.root.glob("out/*")))) == (3, "old", 1)
    project.cli(*command.split(), "-o", "link")
    assert (project.root / "out/real").read_bytes() != b"old"
    assert (project.root / "out/real").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("words", ["run --limit 0", "nothing", "-C nowhere status"])
def test_a_usage_error_is_one_json_document(project, words):
    done = shell(f"haltline {words} --json")
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["exit_code"]) == (2, 2) and error["message"] in done.stderr


@pytest.mark.parametrize(("error", "code"), [("KeyError(1)", 1), (f"OSError({errno.EMFILE}, 'Too many')", 3)])
def test_only_a_bug_is_called_one(project, error, code):
    script = f"from haltline import api, cli\ndef fail(*_): raise {error}\napi.summary = fail\ncli.main()"
    done = subprocess.run([sys.executable, "-c", script, "status", "--json"], capture_output=True, text=True)
    assert done.returncode == json.loads(done.stdout)["error"]["exit_code"] == code
    assert ("bug" in done.stderr) == (code == 1)


def test_a_bug_shows_its_traceback(project, lab, monkeypatch):
    work = agent.work

    async def stumble(*args):
        await work(*args)
        raise KeyError("<oops>")

    monkeypatch.setattr(agent, "work", stumble)
    project.plan(question("a"))
    lab.on("a", Says("not JSON"))
    haltline.run()
    project.cli("report")
    for shown in (project.cli("inspect", "a"), project.read("report.html")):
        assert "in stumble" in shown and "Please report it" in shown
    assert "<oops>" not in project.read("report.html")


def test_a_sample_keeps_its_spaces(project, lab):
    project.plan(question("a"))
    lab.on("a", gives({"text": "a    b"}))
    haltline.run()
    assert project.cli("inspect", "a").count("a    b") == 2
