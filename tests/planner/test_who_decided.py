"""Each decision records the way by which it came, and every view of the record says so."""

import os
import pty
import subprocess

import pytest
from lab import Raw, Says, gives, writes
from project import brief, question
from test_deciding_during_a_run import a_run

import haltline
from haltline.protocol.routes import Route, deciding_by, route_in, who

BY_CODEX = "tester from the shell of Codex"


def routes(unit):
    return [(each.choice, each.route) for each in haltline.inspect(unit).decisions]


def shown(project, *args):
    return " ".join(project.cli(*args).split())


@pytest.mark.parametrize(
    ("way", "environ", "words"),
    [
        ("terminal", {}, "at a terminal"),
        ("script", {"CLAUDECODE": "", "AI_AGENT": " "}, "from a script"),
        ("terminal", {"CURSOR_TRACE_ID": "1", "CODEX_HOME": "x", "REPL_ID": "1"}, "at a terminal"),
        ("terminal", {"CLAUDECODE": "1", "AI_AGENT": "claude-code_2"}, "from the shell of Claude Code"),
        ("script", {"AI_AGENT": "new\x1b\n-one\udcff"}, "from the shell of new-one"),
        ("page", {}, "on the page"),
        ("page", {"CODEX_CI": "1"}, "on the page (served from the shell of Codex)"),
        ("file", {"GEMINI_CLI": "1"}, "in a file (read from the shell of Gemini CLI)"),
    ],
)
def test_the_route_is_put_into_words(way, environ, words):
    with deciding_by(way):
        assert who("tester", route_in(environ)) == f"tester {words}"


def test_every_kind_of_decision_is_shown_with_its_route(project, lab, monkeypatch):
    project.plan(brief("a", approve=True))
    lab.on("a", Raw(504), Says("Sure!"), writes({"a.txt": "1"}), writes({"a.txt": "2"}))
    haltline.run()
    monkeypatch.setenv("CODEX_THREAD_ID", "1")
    haltline.resume(resend=True)
    haltline.experiment("a", reason="chance")
    haltline.revise("a", note="again")
    haltline.resolve("a", "accept")
    project.cli("undo", "a")
    haltline.resolve("a", "accept")
    haltline.run(redo=["a"], resend=True)  # There is nothing to send again.
    haltline.run(fresh=True, confirm=True)

    route, choices = Route("agent", "Codex"), ["resend", "accept", "undo", "accept", "redo", "fresh"]
    assert routes("a") == [(choice, route) for choice in choices]
    printed = project.json("inspect", "a")
    approvals = [each["approval"]["route"] for each in printed["attempts"] if each["approval"]]
    assert [*approvals, printed["decisions"][0]["route"]] == [{"way": "agent", "agent": "Codex"}] * 3
    inspected, log = shown(project, "inspect", "a"), shown(project, "log", "a")
    assert inspected.count(f"approved by {BY_CODEX}") == log.count(f"approved by {BY_CODEX}") == 2
    assert all(f"{choice}, by {BY_CODEX}" in inspected for choice in choices)
    assert all(f"{words} by {BY_CODEX}" in log for words in ("sent again", "accept,", "undo,", "redo,"))
    project.cli("report", "--output", "report.md")
    for choice in (*choices, "revise", "experiment"):
        assert f"- `a`: {choice}, by `{BY_CODEX}`." in project.read("report.md")


def test_a_run_records_the_route_of_the_process_that_decided(project, lab, monkeypatch):
    elsewhere = dict(os.environ)
    monkeypatch.setenv("CLAUDECODE", "1")  # The run is an agent's, and none of the decisions is.
    lab.on("a", Says("Sure!"))
    briefs = [question(name, task="<<a>>") for name in "abc"]
    with a_run(project, lab, *briefs, until_states=dict.fromkeys("abc", "halted")) as finish:
        ours, theirs = pty.openpty()
        cases = {"a": (theirs, {}), "b": (subprocess.DEVNULL, {}), "c": (theirs, {"CODEX_CI": "1"})}
        for unit, (stdin, marks) in cases.items():
            child = project.start("resolve", unit, "--skip", stdin=stdin, env=elsewhere | marks)
            assert "the decision goes to it" in child.communicate(timeout=60)[0]
        os.close(ours)
        os.close(theirs)
        finish()
    assert [routes(unit)[0][1] for unit in "abc"] == [Route("terminal"), Route("script"), Route("agent", "Codex")]


def test_a_sheet_that_an_agent_reads_back_names_both(project, lab, monkeypatch):
    project.plan(question("a", approve=True))
    lab.on("a", gives({"n": 1}))
    haltline.run()
    haltline.write_sheet("s.csv")
    heading, row = (line.split(",") for line in project.read("s.csv").splitlines())
    row[heading.index("decision") - len(heading)] = "accept"
    project.write("s.csv", "\n".join(",".join(line) for line in (heading, row)))
    monkeypatch.setenv("CLAUDECODE", "1")
    haltline.read_sheet("s.csv")
    assert routes("a") == [("accept", Route("file", "Claude Code"))]


def test_an_old_record_has_no_route(project):
    project.restore("format-2")
    assert routes("by-hand") == [("done", None)]
    assert "from a script" not in shown(project, "inspect", "by-hand")
