"""The HTML report, in a real browser."""

import re

import pytest
from browsing import EVIL
from lab import Says, gives, writes
from playwright.sync_api import expect
from project import brief, further, rows

import haltline
from haltline.commands.queries import report_tables


@pytest.mark.parametrize("count", [150, *further(1_000)])
def test_the_report_works_offline_in_light_and_dark(project, lab, tabs, count):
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
    page = tabs.browser.new_context(offline=True).new_page()
    fetched, errors = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((project.root / "r.html").as_uri())
    assert page.locator("button, form, textarea, a:not([href^='#']), [data-load], [data-poll]").count() == 0
    states = [node.get_attribute("class") for node in page.locator("#graph g").all()]
    assert states == ["halted", "halted", "pending"]
    assert page.locator("#timeline rect").count() > 1 and page.locator(".unit").count() == count // 5 + 1
    assert page.locator(".unit:visible").count() == 25

    page.get_by_label("Filter the rows").fill("row:147")
    page.locator("#results tbody:visible td").first.click()
    assert EVIL in page.locator(".unit[open]:visible").inner_text()
    page.get_by_label("Filter by unit").fill("verify exited")
    expect(page.locator(".unit:visible .line.added .code")).to_have_text(EVIL)
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (len(backgrounds), len(fetched), errors, page.title()) == (2, 1, [], "plan.yaml: haltline report")


def test_the_table_begins_with_what_needs_attention_and_has_each_quote_in_its_place(project, lab, tabs, monkeypatch):
    monkeypatch.setattr(report_tables, "_ROWS", 2)
    items = [{"n": n, EVIL: "x", "text": f"<b>Pay</b> {EVIL} <i>now</i>"} for n in range(9)]
    project.plan(
        rows(items, key="n", task="Row [{{ item.n }}] <<row>>", quoted=["/said"], canary=0), on_halt="continue"
    )
    lab.on("row", lambda seen: gives({"said": "made up" if re.search(r"Row \[[568]\]", seen.text) else EVIL}))
    haltline.run()
    project.cli("report")
    page = tabs.open((project.root / "report.html").as_uri())
    shown = page.locator("#results tbody:visible")
    expect(shown.locator("th")).to_have_text(["5", "6", "0", "1"])
    expect(page.locator(".left-out")).to_contain_text("Left out: 5 of 9 rows, with 1 halted unit.")
    assert "ungrounded" in shown.first.inner_text() and shown.first.locator("q").count() == 0
    assert shown.last.locator("q").inner_text() == items[0]["text"]
    assert (shown.last.locator("mark").inner_text(), shown.last.locator("li small").count()) == (EVIL, 1)
    assert page.locator("main :is(img, script, i:not(.state i))").count() == 0 and page.title().startswith("plan.yaml")
    page.get_by_label("State").select_option("done")
    expect(shown.locator("th")).to_have_text(["0", "1"])
    expect(page.get_by_role("status")).to_have_text("2 of the 4 rows in this file")


def test_the_reports_results_are_masked_as_its_evidence_is(project, lab):
    project.plan(rows([{"to": "ada@example.com", "text": "Write to ada@example.com today"}], key="to", quoted=["/*"]))
    lab.on("row", gives({"whole": "ada@example.com", "near": "Write to", "across": "to ada"}))
    haltline.run()
    project.cli("report")
    page = project.read("report.html")
    assert page.count("<q>") == 3 and "example.com" not in page


def test_a_unit_in_detail_has_its_result_until_that_is_stale(project, lab):
    project.plan(rows([{"n": 1, "text": "old"}], key="n", cross_check="lab/two"))
    lab.on("row", lambda seen: gives({"label": seen.body["model"], "to": "ada@example.com"}))
    haltline.run()
    project.cli("report")
    page = project.read("report.html")
    assert "Two answers" in page and "Cross-check of row" in page
    assert "example.com" not in page and "<button" not in page
    haltline.resolve("row:1", "accept")
    project.cli("report")
    assert 'aria-label="Result"' in project.read("report.html")
    project.plan(rows([{"n": 1, "text": "new"}], key="n", cross_check="lab/two"))
    project.cli("report")
    assert 'aria-label="Result"' not in project.read("report.html")
