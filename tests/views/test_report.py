"""The HTML report, in a real browser."""

import re
import shutil

import pytest
from lab import Says, gives, writes
from playwright.sync_api import sync_playwright
from project import brief, need, rows

import haltline

EVIL = "</pre></script><img src=x onerror=\"document.title='hit'\"><script>document.title='hit'</script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.mark.parametrize("count", [60, 1_000])
def test_the_report_works_offline_in_light_and_dark(project, lab, count):
    chromium = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    briefs = [
        rows([EVIL[:40], *range(count - 1)], canary=0),
        brief("red", verify="false"),
        brief("last", needs=["row", "red"]),
    ]
    project.plan(*briefs, on_halt="continue", concurrency=16, max_halt_streak=100)
    lab.on("row", lambda seen: Says(EVIL) if re.search(r"Row \[\d*[07]\]", seen.text) else gives({}))
    lab.on("red", writes({"red.txt": EVIL}))
    haltline.run()
    project.cli("report", "--output", "r.html")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        page = browser.new_context(offline=True).new_page()
        fetched, errors = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((project.root / "r.html").as_uri())
        states = [node.get_attribute("class") for node in page.locator("#graph g").all()]
        assert states == ["halted", "halted", "pending"]
        assert page.locator("#timeline rect").count() > 1 and page.locator(".unit").count() == count // 5 + 1
        assert page.locator(".unit:visible").count() == min(25, count // 5)
        page.fill("input", "row:17")
        page.locator(".unit:visible summary").first.click()
        assert EVIL in page.locator(".unit[open]:visible").first.inner_text()
        page.fill("input", "verify exited")
        assert f"+{EVIL}" in page.locator(".unit:visible").inner_text()
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert (len(backgrounds), len(fetched), errors, page.title()) == (2, 1, [], "plan.yaml: haltline report")


def test_the_report_shows_results_with_each_quote_in_its_place(project, lab):
    chromium = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    items = [{"n": n, EVIL: "x", "text": f"<b>Pay</b> {EVIL} <i>now</i>"} for n in range(201)]
    project.plan(
        rows(items, key="n", task="Row [{{ item.n }}] <<row>>", quoted=["/said"], canary=0), on_halt="continue"
    )
    lab.on("row", lambda seen: gives({"said": "made up" if "Row [1]" in seen.text else EVIL}))
    haltline.run(limit=3)
    project.cli("report")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        page = browser.new_context(offline=True).new_page()
        page.goto((project.root / "report.html").as_uri())
        shown = page.locator("#results tbody")
        assert shown.count() == 200 and "the first 200 of 201 rows" in page.inner_text("#results")
        assert shown.first.locator("q").inner_text() == items[0]["text"]
        assert (shown.first.locator("mark").inner_text(), shown.first.locator("li small").count()) == (EVIL, 1)
        assert "halted ungrounded" in shown.nth(1).inner_text() and "made up" not in shown.nth(1).inner_text()
        assert page.locator("#results :is(img, script, i)").count() == 0 and page.title().startswith("plan.yaml")


def test_the_reports_results_are_masked_as_its_evidence_is(project, lab):
    project.plan(rows([{"text": "Write to ada@example.com today"}], quoted=["/*"]))
    lab.on("row", gives({"whole": "ada@example.com", "near": "Write to", "across": "to ada"}))
    haltline.run()
    project.cli("report")
    page = project.read("report.html")
    assert page.count("<q>") == 3 and "example.com" not in page
