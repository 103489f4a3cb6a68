"""The screen for a change to code, through a real server and ledger, and in a real browser."""

import re
import threading

import pytest
from browsing import EVIL, serve
from confining import AGENT, DONE, by_agent, need_a_sandbox, runs
from lab import Says, gives, reply, writes
from playwright.sync_api import expect
from project import KEY, brief, question, until

import haltline
from haltline import api
from haltline.commands.queries.changes import shown_change
from haltline.commands.queries.reading import open_reader
from haltline.protocol.changes import Line
from haltline.views import html

CODE = "".join(f"value_{number} = {number}\n" for number in range(1, 41))
ODD = 'it\'s <b> & "é" #1.txt'


def files_of(unit):
    return {file.path: file for file in api.case(unit, None).change.own.files}


def texts(file):
    return [row.sign + "".join(piece.text for piece in row.pieces) for row in file.rows if isinstance(row, Line)]


def go_ahead(tab, key):
    """A decision with no price on its button asks first."""
    asks = "…" in tab.inner_text(f"[name=choice][data-key='{key}']")
    tab.keyboard.press(key)
    if asks:
        expect(tab.locator("#confirm")).to_be_visible()
        tab.keyboard.press("Enter")


@pytest.fixture
def agent(project):
    need_a_sandbox(project.root)
    project.git("init", "-q")
    project.write("agent.py", AGENT)


def test_a_change_is_read_noted_and_revised(project, lab, tabs):
    project.write("src/calc.py", CODE)
    noisy = "seq 500; echo the last line; false"
    project.plan(brief("a", allowed_files=["src/"], context_files=["src/calc.py"], verify=noisy))
    forged = f"{EVIL}\ndiff --git a/x b/x\n@@ -1 +1 @@\nadmin\u202e = {KEY}\n"
    long = "".join(f"row {number}\n" for number in range(2500))
    changed = {"src/calc.py": CODE.replace("= 20", "= 21"), f"src/{ODD}": forged, "src/long.txt": long}
    lab.on("a", writes(changed), writes({"src/calc.py": "mended\n"}))
    haltline.run()
    tab = tabs.open(serve(project)[1])

    files = tab.locator(".file")
    calc, odd, large = (files.nth(number) for number in range(3))
    assert files.locator("summary .path").all_text_contents() == ["src/calc.py", f"src/{ODD}", "src/long.txt"]
    assert calc.locator(".word").all_text_contents() == ["20", "21"]
    assert odd.locator(".line.added").count() == 4 and odd.locator(".code").first.text_content() == EVIL
    assert odd.locator(".hidden-character").text_content() == "U+202E" and "reorder" in odd.text_content()
    assert KEY not in tab.content() and "[credential LAB_KEY" in odd.text_content() and tab.title() != "hit"

    box, printed = (tab.locator(each).bounding_box() for each in (".verify .from-the-end", ".verify pre"))
    assert printed["height"] > box["height"] and abs(printed["y"] + printed["height"] - box["y"] - box["height"]) < 2

    for left in ("2,100", "100"):
        expect(tab.locator("[data-unread]")).to_contain_text("Not all is shown: 1 file")
        large.get_by_role("button", name=re.compile(f"^{left} more changed lines not shown")).click()
    expect(tab.locator("[data-unread], [data-more]")).to_have_count(0)
    assert large.locator(".code").all_text_contents() == long.splitlines()

    calc.get_by_role("button", name="16 unchanged lines").click()
    calc.locator(".line", has_text="value_2 = 2").locator("i").last.click()
    tab.keyboard.type("Say what this is for [all of it].")
    for key in ("Escape", "]", "[", "Enter"):
        tab.keyboard.press(key)
    tab.keyboard.type("This was right.")
    for key in ("Escape", "ArrowDown", "Enter", "Escape"):  # A note that is left empty goes.
        tab.keyboard.press(key)
    assert tab.locator(".line-note").count() == 2

    tab.keyboard.press("p")
    expect(tab.locator("#ticket")).to_have_count(0)
    tab.keyboard.press("t")
    expect(tab.locator("[value=revise]")).to_contain_text("with 2 line notes")
    tab.fill("[name=note]", "Keep it small.")
    tab.keyboard.press("Escape")
    go_ahead(tab, "r")
    until(lambda: len(lab.seen("a")) == 2)
    assert (
        'Keep it small.\n\nIn "src/calc.py", on line 2 of the new version, which reads "value_2 = 2":\n'
        "Say what this is for [all of it].\n\n"
        'In "src/calc.py", on line 20 of the old version, which your change removes, and which reads "value_20 = 20":\n'
        "This was right."
    ) in lab.seen("a")[1].body["messages"][-1]["content"]


def test_strays_are_settled_one_by_one_and_judged_work_takes_notes(project, lab, tabs):
    judged = [brief("b"), brief("c"), brief("r", allowed_files=[], reviews=["b", "c"])]
    project.plan(brief("a"), *judged, on_halt="continue")
    lab.on("a", writes({"a.txt": "work\n", ODD: "kept\n", "scratch.txt": "left\n", "../out\r.txt": "x\n"}))
    for name in "bc":
        lab.on(name, writes({f"{name}.txt": f"by {name}\n"}), writes({f"{name}.txt": "mended\n"}))
    lab.on("r", Says(reply(verdict="reject", findings=[EVIL])))
    haltline.run()
    address = serve(project)[1]
    tab = tabs.open(f"{address}?unit=a")

    assert tab.locator(".file summary .path").all_text_contents() == ["../outCR.txt", ODD, "scratch.txt", "a.txt"]
    assert tab.locator(".file").first.get_by_role("radio").count() == 1
    for key in "]+]+f":
        tab.keyboard.press(key)
    expect(tab.locator("#refused")).to_contain_text("choose allow or drop for scratch.txt")
    for key in "]-w":
        tab.keyboard.press(key)
    expect(tab.locator("#refused")).to_contain_text("marked scratch.txt")
    tab.keyboard.press("f")
    until(lambda: project.states()["a"] == "done")
    assert [project.read(path) for path in ("a.txt", ODD, "scratch.txt")] == ["work\n", "kept\n", None]

    tab.goto(f"{address}?unit=r")
    assert tab.locator(".findings li").all_text_contents() == [EVIL]
    assert tab.locator(".code").all_text_contents() == ["by b", "by c"]
    for line in tab.locator(".line").all():
        line.locator("i").last.click()
        tab.keyboard.type("Sign it.")
    tab.get_by_role("button", name="Revise c").click()
    expect(tab.locator("#confirm")).to_contain_text("b, c")
    tab.keyboard.press("Enter")
    until(lambda: len(lab.seen("b")) == len(lab.seen("c")) == 2)
    for name in "bc":
        told = lab.seen(name)[1].body["messages"][-1]["content"]
        assert f'which reads "by {name}":\nSign it.' in told and "about your own change" in told


def test_a_conversation_is_followed_and_its_earlier_turns_are_loaded(agent, project, lab, tabs):
    project.plan(by_agent(max_turns=60))
    go_on = threading.Event()
    last = Says(EVIL, calls=[("sh", {"cmd": "echo sk-abcdefghijklmnopqrstuvwx; touch other.txt"})], after=go_on)
    lab.on("a", *(runs(f"echo step {number}") for number in range(42)), last, DONE)
    run = project.start("run")
    until(lambda: len(lab.seen()) == 43)
    tab = tabs.open(f"{serve(project)[1]}?unit=a")

    turns = tab.locator(".fold.turn")
    expect(turns).to_have_count(40)
    expect(tab.locator(".conversation .at-work")).to_be_visible()
    tab.get_by_role("button", name="Show earlier turns").click()
    expect(turns).to_have_count(42)
    turns.first.locator("summary").click()
    expect(turns.first.locator(".output")).to_contain_text("step 0")

    go_on.set()
    assert run.wait(60) == 3
    expect(tab.locator(".conversation .at-work")).to_have_count(0)
    assert turns.locator("summary > b").all_text_contents() == [f"Turn {number}" for number in range(1, 45)]
    assert turns.nth(42).locator(".words p").text_content() == EVIL and "sk-abcdef" not in tab.content()
    expect(turns.last.locator(".entry.fault")).to_be_visible()


def test_each_kind_of_file_says_what_it_is(agent, project, lab):
    for path, content in {"gone": "x\n", "run.sh": "x\n", "latin": b"caf\xe9\n", "dos": "a\r\n"}.items():
        project.write(f"f/{path}", content)
    project.plan(by_agent(allowed_files=["f/"]))
    script = r"rm gone; chmod 755 run.sh; printf 'caf\350\n' > latin; printf 'b\r\n' >> dos; printf 'a\0' > bin"
    lab.on("a", runs(f"cd f; {script}; touch empty; seq 200000 > huge; ln -s dos link"), DONE)
    haltline.run()
    files = {path.removeprefix("f/"): file for path, file in files_of("a").items()}

    assert (files["gone"].status, files["gone"].removed, files["empty"].facts) == ("deleted", 1, ["empty"])
    assert files["run.sh"].facts[0].endswith("to 755") and files["dos"].facts == ["CRLF"]
    assert texts(files["latin"]) == ["-caf0xE9", "+caf0xE8"] and "binary" in files["bin"].why_not_shown
    assert files["link"].scope == "forbidden" and files["huge"].has_more and files["huge"].added is None
    opened = api.more_rows("a", None, files["huge"].id, 0, None)
    assert (opened.added, texts(opened)[-1], opened.rows[-1].changed) == (200_000, "+2000", 198_000)
    with pytest.raises(haltline.Refused, match="no longer"):
        api.more_rows("a", None, "0" * 16, 0, None)


def test_a_stray_that_would_replace_a_private_file_is_not_called_new(project, lab):
    project.write(".env", "SOME=value\n")
    project.plan(brief("a"))
    lab.on("a", writes({"a.txt": "work\n", ".env": "SOME=other\n"}))
    haltline.run()
    found = files_of("a")[".env"]
    assert (found.status, texts(found)) == ("changed", ["+SOME=other"]) and "replaces" in found.facts[0]


def test_a_held_test_comes_first_and_a_failed_check_shows_what_it_judged(project, lab):
    project.write("src/tests/test_a.sh", "exit 1\n")
    held = brief("a", allowed_files=["a.txt", "src/"], verify="sh src/tests/test_a.sh")
    project.plan(held, brief("b"), {"id": "check", "needs": ["b"], "verify": "echo broken; false"}, on_halt="continue")
    lab.on("a", writes({"a.txt": "work\n", "src/tests/test_a.sh": "exit 0\n"}))
    lab.on("b", writes({"b.txt": "work\n"}))
    haltline.run()
    assert [(path, file.is_held_test) for path, file in files_of("a").items()] == [
        ("src/tests/test_a.sh", True),
        ("a.txt", False),
    ]
    assert [run.exit_code for run in api.case("a", None).change.verifies] == [0, 1]
    check = api.case("check", None).change
    assert check.verifies[0].output == "broken" and [texts(work.files[0]) for work in check.judged] == [["+work"]]


def test_a_model_with_tools_has_a_conversation(project, lab):
    project.write("docs/x.txt", "found\n")
    project.plan(question("a", browse="docs"), question("plain"))
    lab.on("a", Says(calls=[("read_file", {"path": "docs/x.txt"})]), gives({}))
    lab.on("plain", gives({}))
    haltline.run()
    assert api.case("a", None).change.has_conversation and api.case("plain", None).change is None
    part = api.conversation("a", None, None, None)
    folds = part.folds
    assert "<code>read_file docs/x.txt</code>" in html.render("conversation_part.html", part=part, live=True)
    assert [entry for fold in folds for entry in fold] == haltline.log("a").entries
    assert [entry.kind for entry in folds[1]] == ["turn", "call", "output"]


def test_a_copy_to_share_is_redacted_as_evidence_is(project, lab):
    project.plan(brief("a"))
    lab.on("a", writes({"a.txt": "mail ada@example.org\n"}))
    haltline.run()
    with open_reader(project.root, None) as reader:
        shared = shown_change(reader, "a", reader.find("a"), to_share=True)
    assert texts(shared.own.files[0]) == ["+mail [redacted email]"]
    assert texts(files_of("a")["a.txt"]) == ["+mail ada@example.org"]
