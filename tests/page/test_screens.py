"""The frame of the review page and a halt's evidence, in a real browser."""

import signal
from urllib.request import ProxyHandler, build_opener

from browsing import EVIL, serve
from lab import Says, gives
from playwright.sync_api import expect
from project import KEY, rows

import haltline


def test_a_stale_result_is_not_counted_as_done(project, lab):
    lab.on("row", gives({}))
    project.plan(rows(["a", "b"]))
    haltline.run()
    project.plan(rows(["a", "b"], task="Another task for {{ item }} <<row>>"))
    _, address = serve(project)
    with build_opener(ProxyHandler({})).open(f"{address}glance") as answer:
        counts = answer.read().decode()
    assert "2 stale" in counts and "2 done" not in counts


def test_a_halt_is_shown_as_text_with_its_fault_marked(project, lab, tabs):
    project.plan(rows(["a", "b", "c"], canary=0), on_halt="continue")
    broken = '{"summary": "' + KEY + '" oops ' + EVIL
    lab.on("row", lambda seen: gives({}) if "Row [c]" in seen.text else Says(broken))
    haltline.run()
    first, second = (ticket.unit for ticket in haltline.queue().tickets)
    server, address = serve(project)
    tab = tabs.open(address)

    expect(tab.locator("h1")).to_have_text(first)
    expect(tab.locator("#queue h2")).to_have_text("2 open tickets")
    expect(tab.locator("mark.fault")).to_have_text("o")
    assert EVIL in tab.locator(".texts").inner_text() and KEY not in tab.content()
    tab.keyboard.press("j")
    expect(tab.locator("h1")).to_have_text(second)
    assert tab.title() == f"{second} · haltline"

    haltline.resolve(second, "skip")
    expect(tab.locator("#moved")).to_be_visible()
    expect(tab.locator("#queue h2")).to_have_text("1 open ticket")
    haltline.resolve(first, "skip")
    tab.keyboard.press("t")
    expect(tab.locator("h1")).to_have_text("Nothing waits for you")

    server.send_signal(signal.SIGINT)
    expect(tab.locator("#gone")).to_be_visible()
    assert server.wait(30) == 0
