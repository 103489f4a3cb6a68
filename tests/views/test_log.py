"""`log` tells a unit's conversation, and the live view an agent's latest part of it."""

import json
import os
import sys
import threading
from io import StringIO

import pexpect
import pytest
from confining import AGENT, DONE, by_agent, need_a_sandbox, runs
from lab import Raw, Says, gives, writes
from project import KEY, REPOSITORY, brief, question, until
from rich.cells import cell_len
from rich.console import Console

import haltline
from haltline.commands.queries.log import whole_log
from haltline.commands.queries.reading import open_reader
from haltline.protocol.results import Event
from haltline.views import live, log

HOSTILE = "\x1b]0;title\x07\x1b[2J[red]x[/red]\rturn 9\nstate  done\n" + "字" * 60 + "\tstate  done\u2028fault"


@pytest.fixture
def agent(project):
    need_a_sandbox(project.root)
    project.write("agent.py", AGENT)
    project.plan(by_agent(verify="grep hello a.txt"))


def told(unit="a"):
    return [(entry.kind, entry.text or entry.title) for entry in haltline.log(unit).entries if entry.kind != "turn"]


def test_an_agents_conversation_is_told_over_all_attempts(agent, project, lab):
    first = Says("Let me look.", calls=[("sh", {"cmd": "echo one; echo two"})])
    lab.on("a", first, Raw(504), runs("echo helo > a.txt"), DONE, runs("echo hello > a.txt"), Says("Mended."))
    events = []
    haltline.run(on_event=events.append)
    assert [(each.type, each.text) for each in events if each.type in ("said", "output")] == [
        ("said", "Let me look."),
        ("output", "one\ntwo"),
    ]
    assert "haltline log a\n" in project.cli("status")
    assert "haltline log a" in haltline.inspect("a").next
    haltline.resume(resend=True)
    haltline.revise("a", note="Mind the spelling.", confirm=True)
    entries = told()
    assert entries[:5] == [
        ("attempt", f"{project.last('a').agent.name}, lab/m"),
        ("task", project.last("a").prompt),
        ("words", "Let me look."),
        ("call", "echo one; echo two"),
        ("output", "one\ntwo"),
    ]
    assert [text for kind, text in entries if kind == "words"] == ["Let me look.", DONE.text, "Mended."]
    assert [text for kind, text in entries if kind == "verify"] == ["$ grep hello a.txt", "$ grep hello a.txt\nhello"]
    assert ["Mind the spelling." in text for kind, text in entries if kind == "note"] == [True]
    found = haltline.log("a")
    assert [each.fault.kind for each in found.entries if each.kind == "fault"] == ["gateway_error", "verify_failed"]
    assert sum(each.usage.input_tokens for each in found.entries if each.usage) == found.spend.input_tokens == 500
    assert (found.state, found.spend.requests) == ("done", 6)
    assert len(project.json("log", "a")["entries"]) == len(found.entries)


def test_an_agent_that_fails_by_itself_shows_what_it_printed(agent, project):
    project.write("agent.py", "raise SystemExit('no settings')")
    haltline.run()
    assert [kind for kind, _ in told()[2:]] == ["output", "fault", "state"] and "no settings" in told()[2][1]


def test_a_decision_names_the_stray_files_that_it_settled(agent, project, lab):
    lab.on("a", runs("echo hello | tee a.txt b.txt c.txt"), DONE)
    haltline.run()
    project.cli("resolve", "a", "--accept", "--allow", "b.txt", "--drop", "c.txt", "--note", "Fine.", "--yes")
    assert ("decision", "Fine.\nallowed b.txt\ndropped c.txt") in told()


def test_units_with_tools_and_plain_ones_have_a_log_too(project, lab):
    project.write("docs/x.txt", "the text\n")
    project.plan(question("a", browse="docs"), brief("b"), brief("c"), brief("d", needs=["c"]), on_halt="continue")
    lab.on("a", Says(calls=[("read_file", {"path": "docs/x.txt"}), ("read_file", {})]), gives({"n": 1}))
    lab.on("b", writes({"b.txt": "one\ntwo\n"}))
    lab.on("c", Says("Sure!"))
    haltline.run()
    calls = [each for each in haltline.log("a").entries if each.kind in ("call", "output")]
    assert [(each.number, each.failed) for each in calls] == [(1, False), (1, False), (2, False), (2, True)]
    assert "the text" in calls[1].text and ("reply", "result:\n  n: 1") in told()
    assert ("reply", 'files:\n- path: "b.txt"\n  content:\n    one\n    two') in told("b")
    assert ("reply", "Sure!") in told("c")
    assert project.cli("log", "d", "--follow") == "d  pending\nSpent: no requests\n"
    assert "no unit" in project.cli("log", "e", code=2) and "no unit" in project.cli("log", "e", "-f", code=2)
    assert "haltline log" not in project.cli("status")


@pytest.mark.parametrize("width", [20, 47, 80])
def test_a_models_text_is_redacted_and_never_reaches_the_left_edge(project, lab, width):
    project.write("docs/x.txt", f"{HOSTILE} ann@example.org")
    project.plan(question("a", browse="docs"))
    calls = [("read_file", {"path": "docs/x.txt"}), ("read_file", {"password": "hunter2hunter2", HOSTILE: HOSTILE})]
    lab.on("a", Says(f"{HOSTILE} {KEY}", calls=calls), Says(HOSTILE))
    haltline.run()
    out = Console(file=StringIO(), width=width)
    log.entries(out, haltline.log("a").entries)
    shown = out.file.getvalue()
    rows = shown.splitlines()
    assert all(row.isprintable() and cell_len(row) <= width for row in rows)
    assert not [row for row in rows if row.startswith(("turn 9", "state  done", "字"))]
    assert "[red]x[/red]" in project.cli("log", "a")
    everything = project.cli("log", "a") + project.cli("log", "a", "--json")
    assert not [secret for secret in (KEY, "ann@example.org", "hunter2") if secret in everything]


@pytest.mark.parametrize("name", sorted(each.name for each in (REPOSITORY / "tests/stored").glob("format-*")))
def test_every_unit_of_a_stored_ledger_has_a_log(project, name):
    project.restore(name)
    with open_reader(project.root, None) as reader:
        for unit in reader.views():
            found = whole_log(reader, unit.id)
            assert sum(each.kind == "attempt" for each in found.entries) == len(reader.state.of(unit.id).attempts)
            log.whole(Console(file=StringIO()), found)
            if unit.summary:
                assert unit.summary in [each.text for each in found.entries if each.kind == "words"]


def test_following_gives_each_entry_once_and_ends_with_the_unit_or_its_reader(agent, project, lab):
    goes_on, other_goes_on = threading.Event(), threading.Event()
    project.plan(by_agent(), question("b"))
    lab.on("a", runs("echo hello > a.txt; echo written"), Says("All done.", after=goes_on))
    lab.on("b", gives({}, after=other_goes_on))
    run = project.start("run")
    try:
        until(lambda: len(lab.seen("a")) == 2)
        assert "haltline log a --follow" in project.cli("status")
        stays, leaves = project.start("log", "a", "-f", "--json"), project.start("log", "a", "-f")
        assert leaves.stdout.readline().startswith("attempt 1")
        leaves.stdout.close()
        assert leaves.wait(30) == 0
        lines = [stays.stdout.readline()]
        goes_on.set()
        lines += stays.stdout.readlines()
        assert (stays.wait(30), run.poll()) == (0, None)
    finally:
        goes_on.set()
        other_goes_on.set()
    assert list(map(json.loads, lines)) == project.json("log", "a")["entries"]
    assert run.wait(30) == 0


@pytest.mark.parametrize(("pager", "shown"), [("sed s/^/$LESS:/", "FRX:attempt 1"), ("no-such-pager", "attempt 1")])
def test_a_terminal_gets_a_pager_if_there_is_one(project, lab, pager, shown):
    project.plan(question("a"))
    lab.on("a", gives({}))
    haltline.run()
    env = os.environ | {"PAGER": pager, "TERM": "dumb"}
    output, code = pexpect.run(f"{sys.executable} -m haltline log a", env=env, withexitstatus=True)
    assert (output.decode()[: len(shown)], code) == (shown, 0)


@pytest.mark.parametrize(("agents", "height"), [(1, 24), (8, 24), (8, 12)])
def test_the_live_view_shows_words_and_output_within_the_terminal(monkeypatch, agents, height):
    out = Console(file=StringIO(), width=50, height=height)
    monkeypatch.setattr(live, "console", lambda _: out)
    progress = live.Progress()
    for number in range(agents):
        progress(Event("working", f"u{number}", "turn 1"))
        progress(Event("said", f"u{number}", "I \x1b[2J[red]think " + "字" * 90))
        progress(Event("output", f"u{number}", "one\ntwo\n3 failed\t" + "x" * 90))
    with out.capture() as drawn:
        out.print(progress._render())
    rows = drawn.get().splitlines()
    assert len(rows) < height and all(row.isprintable() and cell_len(row) <= 50 for row in rows)
    if height == 24:
        assert sum("says I \\x1b[2J[red]think" in row for row in rows) == agents
    if agents == 1:
        assert [row[:12] for row in rows[2:5]] == ["  | one", "  | two", "  | 3 failed"]


def test_colours_do_not_bury_what_a_command_printed(project, lab):
    project.plan(brief("a", verify=r"printf '\033[31m1\033[0m \033[1mfailed\033[0m\033[2J'; false"))
    lab.on("a", writes({"a.txt": "a"}))
    project.cli("run", code=3)
    for command in ("log", "inspect"):
        assert "1 failed\\x1b[2J" in project.cli(command, "a")


def test_a_turn_that_failed_is_taken_again_under_its_number(project, lab):
    project.plan(brief("a"))
    lab.on("a", Raw(504), writes({"a.txt": "a"}))
    haltline.run()
    haltline.resume(resend=True)
    assert [entry.number for entry in haltline.log("a").entries if entry.kind == "turn"] == [1, 1]
