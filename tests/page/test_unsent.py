"""What a person has typed into a ticket stays until it is decided, in a real browser."""

import pytest
from browsing import serve
from lab import gives, writes
from playwright.sync_api import expect
from project import brief, rows

import haltline

FIRST, SECOND = "row:a", "row:b"
SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "count": {"type": "integer"}},
    "required": ["name", "count"],
}


def show(tab, unit):
    tab.locator("#queue").get_by_role("link", name=unit).click()
    expect(tab.locator("h1")).to_have_text(unit)


def asks_before_a_reload(tab):
    """The answer to the browser's question is to stay."""
    asked = []

    def stay(dialog):
        asked.append(dialog.type)
        dialog.dismiss()

    tab.on("dialog", stay)
    tab.evaluate("window.isOld = true; setTimeout(() => location.reload())")
    for _ in range(600):
        tab.wait_for_timeout(100)
        if asked or tab.wait_for_function("[window.isOld]").json_value() != [True]:
            break
    tab.remove_listener("dialog", stay)
    return asked == ["beforeunload"]


def field(tab, label):
    return tab.locator("#values").get_by_label(label, exact=True)


@pytest.fixture
def tab(project, lab, tabs):
    """Three rows are held, and the name in the first has been changed but not saved."""
    project.plan(rows(list("abc"), output_schema=SCHEMA, approve=True, canary=0), on_halt="continue")
    lab.on("row", gives({"name": "Lamp", "count": 1}))
    haltline.run()
    opened = tabs.open(f"{serve(project)[1]}?unit={FIRST}")
    field(opened, "name").fill("Bulb")
    return opened


def test_a_correction_and_a_note_stay_with_their_own_ticket(tab):
    name, count = field(tab, "name"), field(tab, "count")
    note = tab.locator("[name=note]")
    note.fill("See the second page.")

    show(tab, SECOND)
    assert (name.input_value(), note.input_value()) == ("Lamp", "")
    assert asks_before_a_reload(tab)

    show(tab, FIRST)
    assert (name.input_value(), note.input_value()) == ("Bulb", "See the second page.")
    count.fill("2")
    tab.keyboard.press("Enter")
    expect(tab.locator("h1")).to_have_text(SECOND)
    assert haltline.inspect(FIRST).result == {"name": "Bulb", "count": 2}
    assert not asks_before_a_reload(tab)


def test_a_restored_correction_can_be_undone(tab):
    show(tab, SECOND)
    show(tab, FIRST)
    tab.get_by_role("button", name="Undo changes").click()
    expect(field(tab, "name")).to_have_value("Lamp")
    assert not asks_before_a_reload(tab)


def test_what_was_typed_about_one_attempt_is_not_shown_with_the_next(project, lab, tab):
    show(tab, SECOND)
    lab.on("row", gives({"name": "Desk", "count": 1}))
    project.cli("revise", FIRST, "--note", "Look again.", "--yes")
    show(tab, FIRST)
    expect(field(tab, "name")).to_have_value("Desk")
    assert not asks_before_a_reload(tab)


def test_the_field_of_an_experiment_stays_beside_the_change(project, lab, tabs):
    project.plan(brief("a", verify="false"), brief("b", verify="false"), on_halt="continue")
    for unit in "ab":
        lab.on(unit, writes({f"{unit}.txt": f"by {unit}\n"}))
    haltline.run()
    tab = tabs.open(f"{serve(project)[1]}?unit=a")
    tab.locator("[name=change]").fill("lab/big")
    for key, unit in (("j", "b"), ("k", "a")):
        tab.keyboard.press("Escape")
        tab.keyboard.press(key)
        expect(tab.locator("h1")).to_have_text(unit)
    expect(tab.locator("[name=change]")).to_have_value("lab/big")
    assert tab.locator(".code").all_text_contents() == ["by a"]
