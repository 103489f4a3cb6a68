"""Decisions are made through the page's real server: over HTTP, and in a real browser where that matters."""

import html
import json
import re
import signal
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from browsing import serve
from confining import AGENT, DONE, by_agent, need_a_sandbox, runs
from lab import Raw, Says, gives, reply, writes
from playwright.sync_api import expect
from project import brief, question, rows, until

import haltline

PRICES = {"m": {"input": 10, "output": 100}, "big": {"input": 20, "output": 200}}


class Client:
    """It sends what the page's script would."""

    def __init__(self, project, *options):
        self.server, self.address = serve(project, *options)

    def fetch(self, url, body=None, **headers):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            with opener.open(urllib.request.Request(url, body, headers), timeout=60) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def get(self, path=""):
        return self.fetch(self.address + path)[1]

    def form(self, unit, choice, **values):
        screen = self.get(f"?unit={unit}" if unit else "")
        terms = {name: html.unescape(text) for name, text in re.findall(r'name="(terms:\w+)" value="(.*?)"', screen)}
        seen = re.search(r'data-seen="(\w*)"', screen)[1]
        return {"choice": choice, "unit": unit, "seen": seen, "values": terms | values, "confirmed": False}

    def post(self, form):
        body = json.dumps(form).encode()
        return json.loads(self.fetch(self.address + "decide", body, Content_Type="application/json")[1])

    def decide(self, unit, choice, **values):
        return self.post(self.form(unit, choice, **values))

    def confirm(self, form, asked):
        return self.post(form | {"confirmed": True, "agreed": asked["agreed"]})

    def work(self):
        listed = self.get("glance").partition('<section id="work"')[2]
        return " ".join(html.unescape(re.sub(r"<.*?>", " ", listed)).split())

    def stop(self):
        self.server.send_signal(signal.SIGINT)
        return self.server.wait(60)


@pytest.fixture
def gate():
    opened = threading.Event()
    yield opened
    opened.set()


def priced(project, *briefs, **keys):
    project.plan(*briefs, providers={"lab": project.provider(prices=PRICES)}, on_halt="continue", **keys)


def test_each_kind_of_ticket_is_settled_and_the_route_is_on_record(project, lab):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    disputed = rows([1, 2], cross_check="lab/big", canary=0)
    priced(project, brief("stray"), question("held", approve=True, output_schema=schema), brief("bad"), disputed)
    lab.on("stray", writes({"stray.txt": "a", "b.txt": "b", "c.txt": "c"}))
    lab.on("held", gives({"n": 1}))
    lab.on("bad", Says("no"))
    lab.on("row", lambda seen: gives({"by": seen.body["model"]}))
    haltline.run()
    page, sent = Client(project), len(lab.seen())

    assert "choose allow or drop for c.txt" in page.decide("stray", "files", **{"stray:b.txt": "allow"})["refused"]
    assert "the other way" in page.decide("stray", "allow", **{"stray:b.txt": "drop"})["refused"]
    assert page.decide("stray", "files", **{"stray:b.txt": "allow", "stray:c.txt": "drop"})["said"]
    assert [project.read(path) for path in ("stray.txt", "b.txt", "c.txt")] == ["a", "b", None]

    assert page.decide("held", "correct", **{"field:/n": "many"})["problems"][0][0] == "/n"
    assert "you have changed a value" in page.decide("held", "accept", **{"field:/n": "2"})["refused"]
    assert "no value has been changed" in page.decide("held", "correct")["refused"]
    assert page.decide("held", "correct", **{"field:/n": "2"}) == {"said": "Correct held: done"}
    assert haltline.inspect("held").result == {"n": 2}

    assert "with this cause" not in page.get("?unit=row:1")
    assert "only for a unit that you have seen" in page.decide("row:1", "all:second")["refused"]
    page.decide("row:1", "accept"), page.decide("row:2", "second")
    assert [haltline.inspect(f"row:{n}").result["by"] for n in (1, 2)] == ["m", "big"]

    assert "by hand" in page.get("?unit=bad") and page.decide("bad", "accept")["moved"]
    skip = page.form("bad", "skip", note="not needed")
    assert page.post(skip) == {"said": "Skip bad: skipped"} and page.post(skip)["moved"]
    (decision,) = haltline.inspect("bad").decisions
    assert (decision.note, len(lab.seen()), page.stop()) == ("not needed", sent, 0)
    assert decision.route.way == "page"


def test_nothing_is_spent_before_its_cost_was_shown(project, lab):
    priced(project, rows([1, 2, 3, 4], canary=0))
    lab.on("row", lambda seen: gives({}) if seen.body["max_tokens"] > 300 else Says("{", end="cut", usage=(100, 300)))
    haltline.run()
    page = Client(project)

    # The button has the price that the command would ask about, and holds only as long as that does.
    form, proposals = page.form("row:1", "experiment"), []
    with pytest.raises(haltline.Refused):
        haltline.experiment("row:1", reason="?", max_tokens=2400, confirm=proposals.append)
    assert form["values"]["terms:experiment"] == f"Experiment with 2,400 tokens: up to ${proposals[0].cost_usd:.4f}"
    assert "confirm" in page.decide("row:1", "experiment", change="9000")
    priced(project, rows([1, 2, 3, 4], canary=0, instructions="Mind this. " * 500))
    assert "said" not in page.post(form) and len(lab.seen()) == 4
    priced(project, rows([1, 2, 3, 4], canary=0))
    assert "said" in page.post(form)
    until(lambda: "Experiment on row:1 done" in page.work())

    # A group's confirmation is for the units as they stood.
    form = page.form("row:2", "all:experiment")
    asked = page.post(form)
    assert asked["confirm"]["lines"][1].startswith("3 requests, costing at most $") and len(lab.seen()) == 5
    haltline.experiment("row:4", reason="chance?")
    assert "said" in page.confirm(form, asked) and page.confirm(form, asked)["moved"]
    until(lambda: "2 done" in page.work() and "Left out: row:4 has moved on" in page.work())
    assert (len(lab.seen()), project.states()["row:4"]) == (8, "halted")


def test_the_suggestion_and_the_revision_of_judged_work_are_confirmed(project, lab):
    roles = {**project.head()["roles"], "careful": {"model": "lab/big"}}
    check = {"id": "check", "needs": ["a"], "verify": "grep -q green a.txt"}
    priced(project, rows(list(range(5))), brief("a"), check, roles=roles)
    lab.on("row", *[gives({})] * 3, Says("no"), Says("no"), gives({}))
    lab.on("a", writes({"a.txt": "red"}), writes({"a.txt": "green"}))
    haltline.run()
    page = Client(project)
    halted = next(unit for unit, state in project.states().items() if state == "halted" and unit != "check")

    form = page.form(halted, "suggested")
    asked = page.post(form)
    assert asked["confirm"]["title"] == "One attempt with model lab/big" and len(asked["agreed"]["seen"]) == 2
    assert page.confirm(form, {"agreed": asked["agreed"] | {"cost_usd": 0.0}})["confirm"] == asked["confirm"]
    page.confirm(form, asked)
    until(lambda: "2 done" in page.work())

    form = page.form("check", "revise", **{'line:["a","a.txt",1,false,"red"]': "Make it green."})
    asked = page.post(form)
    assert asked["confirm"]["lines"][0] == "a" and len(lab.seen("a")) == 1
    page.confirm(form, asked)
    until(lambda: "Revise a done" in page.work())
    assert page.confirm(form, asked)["refused"] and len(lab.seen("a")) == 2
    assert 'which reads "red":\nMake it green.' in lab.seen("a")[1].body["messages"][-1]["content"]


def test_several_decisions_are_under_way_at_once_and_ctrl_c_keeps_their_replies(project, lab, gate):
    project.plan(*(brief(name, approve=True) for name in "abc"))
    last = threading.Event()
    lab.on("a", writes({"a.txt": "1"}), Says(reply({"a.txt": "2"}), after=gate))
    lab.on("b", writes({"b.txt": "1"}), Says(reply({"b.txt": "2"}), after=last))
    lab.on("c", writes({"c.txt": "1"}))
    haltline.run()
    page = Client(project)
    try:
        forms = [page.form(name, "revise", note="Again.") for name in "aaaa"]
        with ThreadPoolExecutor(4) as pool:
            assert sum("said" in answer for answer in pool.map(page.post, forms)) == 1
        assert page.decide("b", "revise") == {"said": "Revise b: under way"}
        assert 'data-unit="c"' in page.get()
        until(lambda: page.work().count("asking the model") == 2)

        # The first decision holds the workspace until the last has ended, but its own unit is free before that.
        gate.set()
        until(lambda: "Revise a held" in page.work())
        until(lambda: haltline.inspect("a").state == "held")
        assert page.decide("a", "accept") == {"said": "Accept a: done"} and project.read("a.txt") == "2"

        page.server.send_signal(signal.SIGINT)
        until(lambda: "Finishing what is in flight" in page.server.stderr.readline())
    finally:
        last.set()
    assert page.server.wait(60) == 130 and "Traceback" not in page.server.stderr.read()
    assert "+2" in haltline.diff("b").diff and len(lab.seen()) == 5


def test_rework_is_not_passed_off_as_free_and_a_lost_run_is_told(project, lab, gate):
    check = {"id": "check", "needs": ["a"], "verify": "grep -q green a.txt", "rework": 2}
    priced(project, brief("a"), check, brief("held", approve=True))
    lab.on("a", writes({"a.txt": "red"}), Raw(504), writes({"a.txt": "green"}))
    lab.on("held", writes({"held.txt": "1"}), Says(reply({"held.txt": "2"}), after=gate))
    haltline.run()
    page = Client(project)
    form = page.form("check", "again")
    asked = page.post(form)
    assert "in up to 2 rounds" in asked["confirm"]["lines"][1] and len(lab.seen("a")) == 2
    page.confirm(form, asked)
    until(lambda: "Go again with check done" in page.work() and haltline.status().state != "running")

    priced(project, brief("a"), check, brief("held", approve=True), brief("slow"))
    lab.on("slow", Says(reply({"slow.txt": "s"}), after=gate))
    run = project.start("resume")
    until(lambda: lab.seen("slow"))
    assert "said" in page.decide("held", "revise", note="What I typed")
    until(lambda: len(lab.seen("held")) == 2)
    run.kill()
    until(lambda: "the run ended before it had told the outcome" in page.work())
    assert "Your note: What I typed" in page.work() and len(lab.seen("held")) == 2


@pytest.mark.further
def test_an_agent_is_revised_once_its_turns_were_shown(project, lab):
    need_a_sandbox(project.root)
    project.write("agent.py", AGENT)
    project.plan(by_agent(approve=True, max_turns=7, verify="test -s a.txt"))
    lab.on("a", runs("echo one > a.txt"), DONE, runs("echo two > a.txt"), DONE)
    haltline.run()
    page = Client(project)
    form = page.form("a", "revise", note="Two.")
    asked = page.post(form)
    assert "up to 7 turns" in asked["confirm"]["lines"][1] and len(lab.seen()) == 2
    page.confirm(form, asked)
    until(lambda: "Revise a held" in page.work() and haltline.status().state != "running")
    page.decide("a", "accept")
    until(lambda: project.read("a.txt") == "two\n")


def test_the_plan_the_branch_and_commits_hold_and_the_empty_queue_goes_on(project, lab):
    priced(project, brief("a", approve=True), brief("b", needs=["a"]))
    (project.root / "plan.yaml").rename(project.root / "mine.yaml")
    project.git("init", "-q", "-b", "main")
    for key, value in (("user.name", "Tester"), ("user.email", "tester@example.invalid")):
        project.git("config", key, value)
    project.git("add", ".")
    project.git("commit", "-qm", "Start")
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("b", writes({"b.txt": "b"}))
    haltline.run("mine.yaml", branch="work")
    page = Client(project, "--plan", "mine.yaml", "--branch", "work", "--commit")
    assert page.decide("a", "accept") == {"said": "Accept a: done"}
    assert 'value="resume"' in page.get()
    form = page.form("", "resume")
    asked = page.post(form)
    assert asked["confirm"]["lines"][0].startswith("1 request, costing at most $") and len(lab.seen()) == 1
    assert "said" in page.confirm(form, asked)
    until(lambda: "1 done" in page.work())
    assert "moved on" in page.confirm(form, asked)["refused"] and 'value="resume"' not in page.get()
    assert (page.stop(), project.read("a.txt"), len(lab.seen())) == (0, None, 2)
    assert project.git("diff", "--name-only", "main", "work").split() == ["a.txt", "b.txt"]


def test_the_guard_lets_nothing_else_in_and_no_get_changes_anything(project, lab):
    project.plan(brief("a", approve=True))
    lab.on("a", writes({"a.txt": "a"}))
    haltline.run()
    page = Client(project)
    origin, token = page.address.removesuffix("/").rsplit("/", 1)
    form = page.form("a", "accept")
    body, as_json = json.dumps(form).encode(), {"Content_Type": "application/json"}
    ledger = project.root / ".haltline/ledger.db"
    before = ledger.read_bytes(), haltline.inspect("a")

    for start in (f"{origin}/", f"{origin}/{token[:-1]}/", f"{origin}/{token}x/", f"{origin}/%C3%A9/"):
        assert page.fetch(start)[0] == page.fetch(start + "page.js")[0] == 403
        assert page.fetch(start + "decide", body, **as_json)[0] == 403
    for header in ({"Host": "elsewhere.invalid"}, {"Origin": "http://elsewhere.invalid"}, {"Origin": "null"}):
        status, text = page.fetch(page.address, **header)
        assert (status, page.fetch(page.address + "decide", body, **as_json, **header)[0]) == (403, 403)
        assert token not in text
    for kind in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data"):
        assert page.fetch(page.address + "decide", body, Content_Type=kind)[0] == 415
    for broken in (b"", b"[]", b'{"choice": 1}', b'{"choice": "\xff"}'):
        assert page.fetch(page.address + "decide", broken, **as_json)[0] == 400
    assert page.post({"choice": "accept", "unit": "a"})["moved"]
    assert page.fetch(f"{page.address}decide?choice=accept&unit=a&seen={form['seen']}")[0] == 405
    for path in ("", "?unit=a", "?next=a", "glance", "plan", "results"):
        page.get(path)

    assert (ledger.read_bytes(), haltline.inspect("a")) == before
    assert page.fetch(page.address + "decide", body, **as_json, Origin=origin)[0] == 200
    assert project.read("a.txt") == "a"


def test_a_double_click_and_a_second_tab_spend_nothing_twice(project, lab, tabs, gate):
    priced(project, brief("a", approve=True), brief("b", approve=True))
    lab.on("a", writes({"a.txt": "1"}), Says(reply({"a.txt": "2"}), after=gate))
    lab.on("b", writes({"b.txt": "1"}))
    haltline.run()
    _, address = serve(project)
    first, second = tabs.open(address), tabs.open(address)
    revise = re.compile(r"Revise up to \$")
    first.get_by_role("button", name=revise).dblclick()
    expect(first.locator("h1")).to_have_text("b")
    expect(first.locator("#work")).to_contain_text("asking the model")

    second.locator("[name=note]").fill("What I typed")
    second.get_by_role("button", name=revise).click()
    expect(second.locator("#refused")).to_contain_text("moved on")
    expect(second.locator("[name=note]")).to_have_value("What I typed")
    gate.set()
    expect(first.locator("#work")).to_contain_text("held")
    assert (len(lab.seen("a")), len(lab.seen("b"))) == (2, 1)


def test_the_keyboard_alone_goes_through_a_queue_while_a_run_is_at_work(project, lab, tabs, gate):
    briefs = [brief("slow"), rows([1, 2, 3], canary=0), brief("lost"), brief("held", approve=True)]
    priced(project, *briefs)
    lab.on("slow", Says(reply({"slow.txt": "s"}), after=gate))
    lab.on("row", Says("no"))
    lab.on("lost", Raw(504), writes({"lost.txt": "l"}))
    lab.on("held", writes({"held.txt": "1"}), writes({"held.txt": "2"}))
    run = project.start("run")
    until(lambda: (project.root / ".haltline/planner").exists() and len(haltline.queue().tickets) == 5)
    tab = tabs.open(serve(project)[1] + "?unit=row:1")

    def press(on, *keys):
        expect(tab.locator("#ticket:not([aria-busy]) h1")).to_have_text(on)
        for key in keys:
            tab.keyboard.press(key)

    press("row:1", "Shift+S")
    expect(tab.locator("#confirm")).to_contain_text("row:1, row:2, row:3 (3)")
    tab.keyboard.press("Escape")
    press("row:1", "Shift+S")
    expect(tab.locator("#confirm")).to_be_visible()
    tab.keyboard.press("Enter")
    press("lost", "g")
    press("held", "m", *"More", "Escape", "r")
    until(lambda: len(haltline.inspect("held").attempts) == 2)
    expect(tab.locator("#work")).to_contain_text(re.compile(r"Revise held\s+held"))
    press("held", "a")
    expect(tab.locator("h1")).to_have_text("Work is under way")
    gate.set()
    assert run.wait(60) == 0 and "used resume on lost" in run.stdout.read()
    assert [project.read(name) for name in ("lost.txt", "held.txt")] == ["l", "2"]
    assert "More" in lab.seen("held")[1].text and len(lab.seen("row")) == 3
