"""The screens of results and of the plan, in a real browser."""

import json
import threading
import urllib.error
import urllib.request

import pytest
from browsing import EVIL, serve
from lab import Says, gives
from playwright.sync_api import expect
from project import KEY, question, rows

import haltline


def write_rows(project, texts):
    project.write("rows.jsonl", "".join(json.dumps({"n": n, "text": text}) + "\n" for n, text in enumerate(texts)))


def test_results_are_paged_filtered_searched_and_opened_by_keyboard(project, lab, tabs):
    texts = ["good", f"bad {EVIL}", "good", "odd " + "word " * 200 + "needle", *["later"] * 226]
    write_rows(project, texts)
    task = "Row [{{ item.text }}] <<row>>"
    project.plan(rows("rows.jsonl", key="n", task=task), question("lone"), on_halt="continue", concurrency=1)
    lab.on("row", lambda seen: Says("no") if "[bad" in seen.text else gives({EVIL: f"ANSWER {EVIL} {KEY}"}))
    lab.on("lone", gives({"alone": True}))
    haltline.run(limit=4)
    write_rows(project, ["good", texts[1], "edited", *texts[3:]])
    _, address = serve(project)
    tab = tabs.open(f"{address}results", width=1000, height=500)
    shown, reach, press = tab.locator("#rows tbody"), tab.locator("#reach [role=status]"), tab.keyboard.press

    expect(reach).to_have_text("Rows 1 to 100 of 231")
    assert f"ANSWER {EVIL}" in shown.first.inner_text() and KEY not in tab.content()
    assert "stale" in shown.nth(2).inner_text() and "ANSWER" not in shown.nth(2).inner_text()
    assert tab.locator("#rows :is(img, script)").count() == 0 and tab.title() == "Results · haltline"
    shown.last.scroll_into_view_if_needed()
    expect(tab.locator("#rows thead")).to_be_in_viewport()
    assert tab.evaluate("document.documentElement.scrollWidth") == 1000
    for key, said in [("]", "101 to 200"), ("]", "201 to 231"), ("[", "101 to 200")]:
        press(key)
        expect(reach).to_contain_text(said)

    press("/")
    tab.keyboard.type("NEEDLE\n")
    expect(reach).to_have_text("1 row found among all 231")
    expect(shown.locator("mark")).to_have_text("needle")
    press("/")
    tab.get_by_role("searchbox").fill("later")
    press("Enter")
    for key, said in [("", "1 to 104"), ("]", "105 to 204"), ("[", "1 to 104")]:
        if key:
            press(key)
        expect(reach).to_have_text(f"100 rows found in rows {said} of 231")
    tab.get_by_role("link", name="stale").click()
    tab.get_by_role("link", name="Show all results").click()
    expect(reach).to_contain_text("1 to 100")
    tab.get_by_label("Brief or pipeline").select_option("lone")
    expect(shown.locator("th")).to_have_text(["lone"])
    tab.go_back()
    expect(shown).to_have_count(100)
    for key in ("j", "j", "j", "k", "Enter"):
        press(key)
    expect(tab.locator("h1")).to_have_text("row:1")

    # A search that takes several steps joins them into one table, and says how far it has got meanwhile.
    def cut_short(route):
        route.fulfill(body=first_step, content_type="text/html")

    first_step = urllib.request.urlopen(f"{address}results?q=answer").read().decode()
    first_step = first_step.replace('id="reach"', 'id="reach" data-then="rows?q=later&amp;at=227&amp;have=2"')
    tab.route("**/results", cut_short)
    press("l")
    expect(reach).to_contain_text("5 rows found")
    expect(tab.locator("#rows table tbody th")).to_have_text(["0", "3", "227", "228", "229"])
    assert tab.locator("#rows table").count() == 1

    for query in ("from=-1", "state=good", "brief=gone", "back=x", f"q={'x' * 201}"):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            urllib.request.urlopen(f"{address}results?{query}")
        with refusal.value:
            assert refusal.value.code == 409


def test_the_plan_follows_a_run_and_shows_no_stale_result_as_done(project, lab, tabs):
    gate = threading.Event()
    project.plan(rows([EVIL, "b"], canary=0), question("last", needs=["row"]))
    lab.on("row", lambda seen: gate.wait(60) and gives({}))
    lab.on("last", Says("no"))
    _, address = serve(project)
    tab = tabs.open(f"{address}plan")
    nodes = tab.locator("#graph g title")
    expect(nodes).to_have_text(["row: 2 pending", "last: pending"])
    expect(tab.locator("#rates")).to_contain_text("none yet")

    run = project.start("run")
    expect(tab.locator("#at-work a")).to_have_count(2)
    gate.set()
    expect(nodes).to_have_text(["row: 2 done", "last: halted"])
    run.communicate()
    tab.keyboard.press("h")
    expect(tab.locator("#rates")).to_contain_text("1/3")
    expect(tab.locator("#timeline rect")).to_have_count(3)

    project.plan(rows([EVIL, "b"], task="Other words <<row>>"), question("last", needs=["row"]))
    expect(nodes.first).to_have_text("row: 2 stale")
    expect(tab.locator("a.tile b")).to_have_text(["0", "1", "2"])
    tab.locator("a.tile").last.click()
    expect(tab.locator("#rows tbody")).to_have_count(2)
