"""A rule is worked out exactly, or says why it cannot be. Its mistakes are found before anything is sent."""

import random
from decimal import ROUND_HALF_UP, Decimal
from types import SimpleNamespace

import pytest
from project import question

from haltline.planner.rules.requirements import broken_rules

LINES = [{"amount": 0.1, "kind": "fee"}, {"amount": 0.2, "kind": "tax"}]
RESULT = {"total": 0.3, "n": 3, "items": LINES, "tip": None, "name": "Ann", "ok": True, "day": "2024-05-07"}
ITEM = {"total": "0.30", "nine": "9", "ten": "10", "Net amount": " 1.5 ", "blank": "", "euros": "1,200", "zip": "012"}


def broken(rule, result=RESULT, item=ITEM):
    return broken_rules(SimpleNamespace(keys=SimpleNamespace(require=[rule]), names_files=False), result, item)


@pytest.mark.parametrize(
    "rule",
    [
        'result.total == result.items | sum(attribute="amount")',
        "result.total == 0.1 + 0.2 == 3 / 10 and -result.total < 0 < result.total <= 0.3",
        "result.total / 7 * 7 == result.total and result.total % 0.1 == 0 and result.total // 0.1 == 3",
        "1.1 ** result.n == 1.331 and 10 ** -1 * result.n == result.total",
        "[2.675 | round(2), 2.5 | round, -2.5 | round, 1.01 | round(1, 'ceil')] == [2.68, 3, -3, 1.1]",
        "15 | round(-1) == 20",
        'item.total == result.total and item["Net amount"] * 2 == result.n and item.nine + item.ten == 19',
        "item.nine < item.ten and [item.nine, item.ten] | max == 10 and [item.ten, item.nine] | sort | first == 9",
        'item.nine in [8, 9] and result.n in ["3", "x"] and result.name in [1, "Ann"] and result.name not in [1, "B"]',
        'item.zip != "12" and item.zip | int == 12 and item.total is number and item.blank is not number',
        'item.euros | replace(",", "") == 1200 and "2024-01-01" <= result.day < "2025-01-01"',
        "result.tip is none and result.gone is none and result.gone is not defined and result.tip == none",
        "result.tip | default(0) + result.gone.deep | default(1) == 1",
        'result.items | selectattr("amount", ">", 0.1) | map(attribute="kind") | list == ["tax"]',
        'not result.items | selectattr("kind", "eq", "other")',
        '(result.items | max(attribute="amount")).kind == "tax" and result.items[-1].amount == 0.2',
        'result.items | map(attribute="kind") | unique | length == result.items | length',
        'result.name.startswith("A") and result.name[1:] | upper == "NN" and "n" in result.name',
        'result.total ~ " EUR" == "0.3 EUR" and result.n in range(4) and result.n is odd and result.get("n") == 3',
        "result.n > 2 if result.ok else result.gone > 0",
    ],
)
def test_a_true_rule_passes_and_its_opposite_does_not(rule):
    assert broken(rule) == []
    assert " is false: " in broken(f"not ({rule})")[0].message


@pytest.mark.parametrize(
    ("rule", "why"),
    [
        ("result.tip", "it comes to null"),
        ("result.tip > 0", "null is not a number"),
        ("result.tip.amount > 0", 'null has no "amount"'),
        ("result.gone", '"gone" is missing'),
        ("result.gone != none", '"gone" is missing'),
        ("result.gone not in []", '"gone" is missing'),
        ("result.n != result.name", '"Ann" is not a plain number'),
        ('result.ok != "true"', 'true cannot be compared with "true"'),
        ("result.ok + 1", "true is not a number"),
        ("item.euros > 5", '"1,200" is not a plain number'),
        ("item.blank < item.ten", '"" is not a plain number'),
        ("item.blank < result.day", "an empty text"),
        ("item.blank | int == 0", '"" is not a plain number'),
        ("result.name not in [1, 2]", '"Ann" is not a plain number'),
        ("result.tip | sum == 0", "null is not a list"),
        ("not result.tip | select", "select cannot take null"),
        ('result.tip | lower != "x"', "null is not a text"),
        ("1 / (result.n - 3)", "it divides by zero"),
        ("result.n ** (10 ** 12)", "too many digits"),
        ("result.n ** 0.5", "no exact value"),
        ("range(result.n ** 90)", "at most 100,000"),
        ("result.name * 10 ** 12", "not a plain number"),
        ("result.items * 10 ** 12", "not a number"),
        ("result.total | round(10 ** 12)", "up to 100"),
        ("result.name.__class__", "is missing"),
    ],
)
def test_what_cannot_be_worked_out_says_why(rule, why):
    [finding] = broken(rule)
    assert finding.message.startswith(f"{rule} cannot be worked out: ") and why in finding.message


def test_a_finding_has_the_values_and_the_fields():
    [finding] = broken('result.n == result.items | sum(attribute="amount") + item.nine')
    values = 'result.n is 3, result.items[*].amount is [0.1, 0.2], item.nine is "9"'
    assert finding.message.endswith(f"is false: 3 == 9.3, where {values}")
    assert finding.pointers == ("/n", "/items/0/amount", "/items/1/amount")


def test_a_value_that_looks_like_code_stays_a_value():
    assert broken("result.name == item.name | trim", {"name": "{{ 1 / 0 }}"}, {"name": " {{ 1 / 0 }}"}) == []


def test_sums_and_taxes_agree_with_decimal_arithmetic():
    rng, rule = random.Random(7), "(result.lines | sum * item.rate / 100) | round(2) == result.tax"
    for _ in range(300):
        lines = [Decimal(rng.randrange(-(10**4), 10**7)) / 100 for _ in range(rng.randrange(20))]
        rate = rng.choice(["5", "7.7", "19", "50"])
        tax = (sum(lines) * Decimal(rate) / 100).quantize(Decimal("0.01"), ROUND_HALF_UP)
        for off in (0, Decimal("0.01")):
            result = {"lines": list(map(float, lines)), "tax": float(tax + off)}
            assert bool(broken(rule, result, {"rate": rate})) == bool(off)


SCHEMA = {
    "type": "object",
    "properties": {
        "total": {"type": "number"},
        "code": {"type": "string"},
        "extra": {"type": "object"},
        "lines": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/line"}}, {"type": "null"}]},
    },
    "$defs": {"line": {"type": "object", "properties": {"amount": {"type": "number"}}}},
}


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("result.totl > 0", ['result has no "totl"', '"total"']),
        ('result["totl"] > 0', ['result has no "totl"']),
        ('result.get("totl")', ['result has no "totl"']),
        ('result.lines | sum(attribute="amont") > 0', ['result.lines[*] has no "amont"', '"amount"']),
        ('result.lines | selectattr("amount") | map(attribute="amont") | max > 0', ['no "amont"']),
        ('result.lines | default([]) | rejectattr("amont")', ['no "amont"']),
        ("(result.lines | first).amont or result.lines[0].amount", ['no "amont"']),
        ("result.lines.amount > 0", ['map(attribute="amount")']),
        ("result.lines.length > 0", ["result.lines | length"]),
        ("len(result.lines) > 0", ["VALUE | length"]),
        ("total > 0", ['unknown name "total"', "result.total"]),
        ("result.total != null", ["write none"]),
        ("result.total | rond > 0", ['unknown filter "rond"', '"round"']),
        ('result.lines | selectattr("amount", "grater", 0)', ['unknown test "grater"']),
        ("result.code.ljust(5)", ['unknown method "ljust"']),
        ("result.total = 5", ["write == in place of ="]),
        ("result.total > 0 && result.code", ["write and in place of &&"]),
        ("result.total > 0 if result.code", ['no "else"']),
        ("result.total >", ["cannot be read"]),
        ("(" * 900 + "result" + ")" * 900, ["nested too deeply"]),
        ('result.code == "{{ inputs.code }}"', ["nothing is filled into a rule"]),
        ("item.total > 0", ["no for_each"]),
        ('"result.total > 0"', ["reads neither result nor item"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_check_refuses_a_mistake(project, rule, words):
    project.plan(question("a", output_schema=SCHEMA, require=[rule]))
    said = " ".join(project.cli("check", code=2).split())
    assert all(each in said for each in words), said


def test_check_takes_what_the_schema_has_or_leaves_open(project):
    rules = ['result.code[0] == "A"', "result.extra.any.thing", 'result.lines[1:] | sum("amount")', "result.keys()"]
    project.plan(question("a", output_schema=SCHEMA, require=rules, approve="result.code.split() | first"))
    project.cli("check")


def test_a_mistake_is_shown_at_its_line(project):
    project.write(
        "plan.yaml",
        "id: a\nmodel: anthropic/claude-haiku-4-5\ntask: Count.\n"
        "output_schema: {type: object, properties: {total: {type: number}}}\n"
        "require:\n  - result.total > 0\n  - result.totl > 0\napprove: result.sum > 9\n",
    )
    said = project.cli("check", code=2)
    assert "plan.yaml:7" in said and "plan.yaml:8" in said and "plan.yaml:6" not in said


def test_a_rule_on_the_result_needs_a_schema(project):
    project.plan(question("a", output_schema=None, approve="result.total > 0"))
    assert "no output_schema" in project.cli("check", code=2)
