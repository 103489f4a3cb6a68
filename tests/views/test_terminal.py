"""What happens at a real pseudo-terminal: questions, the live view, and review."""

import os
import sys

import pexpect
import pytest
from lab import Says, gives, writes
from project import brief, rows

import haltline


@pytest.fixture
def terminal(project):
    opened = []

    def spawn(*args, **env):
        env = {**os.environ, "TERM": "xterm-256color", **env}
        argv = ["-m", "haltline", *args]
        screen = pexpect.spawn(sys.executable, argv, env=env, encoding="utf-8", timeout=60, dimensions=(50, 120))
        screen.delaybeforesend = 0.3
        opened.append(screen)
        return screen

    yield spawn
    for each in opened:
        each.close(force=True)


def press(screen, key):
    screen.expect("quit")
    screen.send(key)


def ends(screen):
    screen.expect(pexpect.EOF)
    screen.close()
    return screen.exitstatus


def test_review_settles_each_cause_with_one_key(project, lab, terminal):
    briefs = [rows([1, 2, 3], canary=0), brief("red", verify="grep -q green red.txt"), brief("held", approve=True)]
    project.plan(*briefs, on_halt="continue")
    lab.on("row", lambda seen: gives({}) if seen.body["max_tokens"] > 300 else Says("{", end="cut", usage=(100, 300)))
    lab.on("red", writes({"red.txt": "red\n"}), writes({"red.txt": "green\n"}))
    lab.on("held", writes({"held.txt": "proposed\x1b]0;title\x07\n"}))
    haltline.run()
    screen = terminal("review")
    screen.expect("3 units")
    press(screen, "x")
    for question, answer in [(r"\[2400\]", ""), ("Reason", "long rows"), ("Go ahead", "y")]:
        screen.expect(question)
        screen.sendline(answer)
    screen.expect("verify_failed")
    press(screen, "r")
    screen.expect("A note")
    screen.sendline("Make it green.")
    screen.expect_exact("\x1b[32m+proposed\\x1b]0;title")
    press(screen, "a")
    screen.expect("The queue is empty")
    assert (ends(screen), set(project.states().values())) == (0, {"done"})
    assert "Make it green." in lab.seen("red")[1].text


def test_review_settles_strays_file_by_file(project, lab, terminal):
    project.plan(brief("a"))
    lab.on("a", writes({"a.txt": "a\n", "b.txt": "b\n", "c.txt": "c\n"}))
    haltline.run()
    screen = terminal("review")
    press(screen, "f")
    for path, answer in (("b.txt", "y"), ("c.txt", "n")):
        screen.expect(f"Allow '{path}'")
        screen.sendline(answer)
    assert ends(screen) == 0
    assert [project.read(path) for path in ("a.txt", "b.txt", "c.txt")] == ["a\n", "b\n", None]


def test_review_edits_the_brief_goes_again_leaves_and_skips(project, lab, terminal):
    project.plan(brief("a"), brief("b"), brief("c"), on_halt="continue")
    lab.on("a", Says("no"), writes({"a.txt": "a"}))
    lab.on("b", Says(""))
    lab.on("c", Says("[]"))
    haltline.run()
    screen = terminal("review", EDITOR="sed -i.old 's/Work on <<a>>/Now <<a>>/'")
    press(screen, "e")
    screen.expect("go.again")
    press(screen, "g")
    press(screen, "l")
    press(screen, "s")
    screen.expect("1 ticket still open")
    assert (ends(screen), project.states()) == (0, {"a": "done", "b": "halted", "c": "skipped"})


def test_enter_in_review_follows_the_suggestion_after_asking(project, lab, terminal):
    roles = {**project.head()["roles"], "careful": {"model": "lab/big"}}
    project.plan(rows(list(range(6))), roles=roles, on_halt="continue")
    lab.on("row", *[gives({})] * 4, Says("no"), Says("no"), gives({}))
    haltline.run()
    screen = terminal("review")
    screen.expect("Suggested: Send the 2 such units of row to another")
    press(screen, "\r")
    screen.expect("2 requests.*Go ahead")
    screen.sendline("y")
    screen.expect("The queue is empty")
    assert (ends(screen), [each.body["model"] for each in lab.seen()[6:]]) == (0, ["big", "big"])


def answer(screen, *lines):
    for question, typed in lines:
        screen.expect_exact(question)
        screen.sendline(typed)


def test_review_corrects_a_field_and_then_audits(project, lab, terminal):
    schema = {"type": "object", "properties": {"total": {"type": "number"}, "label": {"enum": ["x", "y"]}}}
    project.plan(rows(["held", "b", "c"], output_schema=schema, approve='item == "held"', canary=0))
    lab.on("row", gives({"total": 4.9, "label": "x"}))
    haltline.run()
    screen = terminal("review")
    screen.expect("held.*total.*4.9")
    press(screen, "v")
    answer(screen, ("Which field", "1"), ("total: ", "4904.94"), ("Which field", ""))
    assert (ends(screen), haltline.inspect("row:held").result) == (0, {"total": 4904.94, "label": "x"})
    screen = terminal("review", "--sample", "5")
    press(screen, "a")
    for label in ("z", "y"):  # The first is refused, and the row is asked about again.
        press(screen, "v")
        answer(screen, ("Which field", "label"), ("label: ", label), ("Which field", ""))
    screen.expect("1/2.*50.0%")
    assert ends(screen) == 0


def test_review_takes_either_answer_of_a_dispute(project, lab, terminal):
    project.plan(rows([1, 2], cross_check="lab/other", canary=0), on_halt="continue")
    lab.on("row", lambda seen: gives({"by": seen.body["model"]}))
    haltline.run()
    screen = terminal("review")
    press(screen, "1")
    press(screen, "2")
    assert (ends(screen), [unit.result["by"] for unit in haltline.status().units]) == (0, ["m", "other"])


def test_review_needs_a_terminal(project):
    assert "needs a terminal" in project.cli("review", code=2)


@pytest.mark.parametrize(("keys", "code", "requests"), [("n\n", 2, 1), ("\x03", 2, 1), ("y\n", 0, 2)])
def test_an_experiment_asks_first(project, lab, terminal, keys, code, requests):
    project.plan(brief("a"))
    lab.on("a", Says("no"), writes({"a.txt": "a"}))
    haltline.run()
    screen = terminal("experiment", "a", "--reason", "chance?")
    screen.expect("1 request.*Go ahead")
    screen.send(keys)
    assert (ends(screen), len(lab.seen())) == (code, requests)


def test_the_live_view_shows_units_rate_spend_and_time_left(project, lab, terminal):
    project.plan(rows(list(range(80))), providers={"lab": project.provider(prices={"m": {"input": 10, "output": 10}})})
    lab.on("row", gives({}, after=0.15))
    screen = terminal("run")
    screen.expect(r"row:\d+ .*lab/m")
    screen.expect(r"\d+/80  [\d.]+/s  \d+ s left  [\d,]+ tokens  \$0\.\d+")
    assert ends(screen) == 0


def test_the_shell_completes_unit_ids(project, lab, monkeypatch):
    project.plan(rows(["north", "south"]))
    monkeypatch.setenv("_HALTLINE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "haltline inspect row:n")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert project.start().communicate()[0].split() == ["row:north"]


def test_the_demo_ends_by_offering_the_page(project):
    steps_pass = "demo._run = lambda *_: 0; demo._went_as_told = lambda *_: True"  # test_real_model.py takes the tour
    code = f"from haltline import demo; {steps_pass}; raise SystemExit(demo.tour('anthropic/claude-haiku-4-5'))"
    env = {**os.environ, "BROWSER": "true", "TMPDIR": str(project.root)}
    with pexpect.spawn(sys.executable, ["-c", code], env=env, encoding="utf-8", timeout=60) as screen:
        screen.expect("review --web.*Open it now")
        screen.sendline("y")
        screen.expect(r"http://127\.0\.0\.1:\d+/.*Ctrl-C")
        screen.sendintr()
        assert ends(screen) == 0
