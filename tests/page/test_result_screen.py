"""A result beside its source, in a real browser."""

import shutil

import yaml
from browsing import EVIL, serve
from lab import Says, gives
from playwright.sync_api import expect
from project import REPOSITORY, rows

import haltline

EXAMPLE = REPOSITORY / "examples/invoices"
FREIGHT = "invoice:invoices/freight.pdf"
BIG = 2**70 + 1
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}, "boss": {"$ref": "#/$defs/person"}},
    "required": ["name"],
}
SCHEMA = {
    "type": "object",
    "properties": {
        "order": {"type": "string"},
        "serial": {"type": "integer"},
        "said": {"type": "string"},
        "kind": {"enum": ["bug", "refund"]},
        "urgent": {"type": "boolean"},
        "coupon": {"type": ["string", "null"]},
        "remark": {"type": "string"},
        "who": {"anyOf": [{"$ref": "#/$defs/person"}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "a/b": {"type": "object"},
    },
    "required": ["order", "kind", "urgent", "coupon", "who", "tags"],
    "$defs": {"person": PERSON},
}
ANSWER = {
    "order": "00120",
    "serial": BIG,
    "said": f"\none\r\ntwo\x1b {EVIL}",
    "kind": "bug",
    "urgent": False,
    "coupon": "SAVE",
    "remark": "none",
    "who": None,
    "tags": ["a", "b", "c"],
    "a/b": {"x": 1},
}


def field(tab, label):
    return tab.locator("#values").get_by_label(label, exact=True)


def problem(tab, pointer):
    return tab.locator(f'[data-pointer="{pointer}"] > .problem')


def save(tab, unit):
    tab.keyboard.press("Enter")
    expect(tab.locator("#said")).to_contain_text(unit)
    expect(tab.locator("#values.is-changed")).to_have_count(0)
    return haltline.inspect(unit).result


def test_a_form_changes_only_what_was_touched(project, lab, tabs):
    items = [{"id": name, "text": f"Order 00120 {EVIL}", "vip": True} for name in "ab"]
    project.plan(rows(items, key="id", output_schema=SCHEMA, quoted=["/order"], canary=0), on_halt="continue")
    lab.on("row", gives(ANSWER))
    haltline.run(only="row:a")
    lab.on("row", Says("no JSON"))
    haltline.run()
    _, address = serve(project)

    tab = tabs.open(f"{address}?unit=row:a")
    expect(tab.locator("#source dd")).to_have_text(["a", f"Order 00120 {EVIL}", "true"])
    tab.keyboard.press("v")
    expect(field(tab, "order")).to_be_focused()
    expect(tab.locator("#source mark.current")).to_have_text("00120")
    field(tab, "kind").select_option("refund")
    field(tab, "urgent").select_option("true")
    field(tab, "coupon").fill("")
    field(tab, "remark").fill("")
    tab.get_by_role("checkbox", name="who").check()
    field(tab, "who name").fill("007")
    field(tab, "who age").fill("1,200")
    field(tab, "tags 3").fill("C")
    tab.get_by_label("Remove this row").first.click()
    tab.get_by_role("button", name="Add a row to tags").click()
    tab.keyboard.type("12")
    field(tab, "a/b").fill('{"x": 2')
    tab.keyboard.press("Control+Enter")
    expect(problem(tab, "/a~1b")).to_contain_text("not JSON")
    field(tab, "a/b").fill('{"x": 2}')
    tab.keyboard.press("Control+Enter")
    expect(problem(tab, "/who/age")).to_contain_text("is not a whole number")
    expect(field(tab, "who age")).to_have_value("1,200")
    field(tab, "who age").fill("41")
    changed = {"kind": "refund", "urgent": True, "coupon": None, "who": {"name": "007", "age": 41}}
    expected = ANSWER | changed | {"tags": ["b", "C", "12"], "a/b": {"x": 2}}
    del expected["remark"]
    assert save(tab, "row:a") == expected
    assert "hit" not in tab.title()
    assert haltline.audits() == []

    tab.goto(f"{address}?unit=row:b")
    tab.keyboard.press("v")
    tab.keyboard.type("null")
    tab.keyboard.press("Enter")
    expect(problem(tab, "/kind")).to_contain_text("required")
    field(tab, "kind").select_option("bug")
    field(tab, "urgent").select_option("false")
    given = {"order": "null", "kind": "bug", "urgent": False, "coupon": None, "who": None, "tags": []}
    assert save(tab, "row:b") == given


def invoice(**changes):
    lines = [{"item": "Pallet", "quantity": 3, "amount": 420.0}, {"item": "Insurance", "quantity": 1, "amount": 35.75}]
    head = {"seller": "Specimen Freight Co", "number": "F-5310", "date": "2026-03-16"}
    return head | {"lines": lines, "total": 455.75} | changes


def run_freight(project, lab, *answers):
    shutil.copytree(EXAMPLE / "invoices", project.root / "invoices")
    (brief,) = yaml.safe_load((EXAMPLE / "plan.yaml").read_text())["briefs"]
    second = {"model": "lab/other", "fields": ["/number", "/total"]}
    project.plan(brief | {"model": "lab/m", "task": "Read <<invoice>>", "cross_check": second})
    lab.on("invoice", *map(gives, answers))
    haltline.run(only=FREIGHT)


def test_an_invoice_is_drawn_with_its_quotes_and_a_rule_can_be_overruled(project, lab, tabs):
    run_freight(project, lab, invoice(total=455.57))
    tab = tabs.open(serve(project)[1])
    expect(tab.locator("rect.quote")).to_have_count(7)
    expect(tab.locator("rect.nearest.current")).to_have_count(1)
    expect(tab.locator('[data-pointer="/total"]')).to_contain_text("The nearest is “455.75”")
    expect(tab.locator("#values .doubted")).to_have_count(3)
    field(tab, "seller").focus()
    expect(tab.locator("rect.current")).to_have_attribute("data-marks", '[["quote","/seller"]]')

    tab.keyboard.press("Escape")
    tab.keyboard.press("v")
    tab.keyboard.type("455.75")
    tab.get_by_label("Remove this row").first.click()
    field(tab, "lines 1 quantity").fill("2")
    tab.keyboard.press("Enter")
    expect(problem(tab, "/total")).to_contain_text("is false")
    expect(field(tab, "lines 1 amount")).to_have_attribute("aria-invalid", "true")
    assert project.states()[FREIGHT] == "halted"
    tab.get_by_role("button", name="Overrule and save").click()
    expect(tab.locator("#said")).to_contain_text(FREIGHT)
    expect(tab.locator("#values")).to_have_count(0)
    assert haltline.inspect(FREIGHT).result == invoice(lines=[{"item": "Insurance", "quantity": 2, "amount": 35.75}])


def test_each_value_of_a_dispute_is_taken_from_either_answer(project, lab, tabs):
    first, second = invoice(number="Specimen"), invoice(lines=invoice()["lines"][:1], total=420)
    run_freight(project, lab, first, second)
    tab = tabs.open(serve(project)[1])
    expect(tab.locator(".dispute tbody th")).to_have_text(["number", "total", "lines not compared"])
    expect(tab.locator("rect.second")).to_have_count(2)
    for row in range(3):
        tab.locator("[data-from=second]").nth(row).click()
    expect(field(tab, "total")).to_have_value("420")
    tab.locator("[data-from=first]").nth(1).click()
    tab.get_by_role("button", name="Add a row to lines").click()
    for name, value in invoice()["lines"][1].items():
        field(tab, f"lines 2 {name}").fill(str(value))
    assert save(tab, FREIGHT) == invoice()


def test_the_verdicts_on_a_sample_are_an_audit(project, lab, tabs):
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
    project.plan(rows(list("abcdef"), output_schema=schema))
    lab.on("row", gives({"count": 1}))
    haltline.run()
    drawn = [ticket.unit for ticket in haltline.sample(3)]
    tab = tabs.open(serve(project, "--sample", "3", "--brief", "row")[1])
    for unit, key in zip(drawn, "ajv", strict=True):
        expect(tab.locator("h1")).to_have_text(unit)
        tab.keyboard.press(key)
    tab.keyboard.type("x")
    tab.keyboard.press("Enter")
    expect(problem(tab, "/count")).to_contain_text("is not a whole number")
    field(tab, "count").fill("2")
    tab.keyboard.press("Enter")
    expect(tab.locator(".accuracy")).to_contain_text("It allows for 1 row passed over")
    tab.keyboard.press("j")
    expect(tab.locator("h1")).to_have_text(drawn[1])
    tab.keyboard.press("a")
    expect(tab.locator("h1")).to_have_text("The sample is checked")
    expect(tab.locator(".accuracy")).to_contain_text("20.8% to 93.9%")
    (audit,) = haltline.audits()
    assert (audit.checked, audit.correct) == (3, 2)
    assert haltline.inspect(drawn[2]).result == {"count": 2}
