"""`check` keeps totals, and works most prompts out from one. It must say what it would if it built them all."""

import random

import pytest
from project import rows

from haltline import api
from haltline.briefs.load import load
from haltline.commands.checking import measure, sizes
from haltline.planner.engine.sending.prices import Prices
from haltline.planner.inputs.assignments import Assignments
from haltline.protocol import limits

QUOTED = {"type": "object", "properties": {"quote": {"type": "string"}}}
KINDS = [
    {},
    {"task": "{{ item.text }}"},
    {"batch": True, "canary": 3},
    {"context_files": ["guide.md"], "instructions": "Be brief."},
    {"task": "{{ item.text }}", "allowed_files": ["guide.md"]},
    {"context_files": ["{{ item.file }}"]},
    {"needs": ["first"]},
    {"quoted": ["/quote"], "output_schema": QUOTED},
]


def planned(project, count=60, **keys):
    chance = random.Random(count)
    texts = ["".join(chance.choices('a é語"\\\n\x01', k=chance.choice([0, 9, 80, 900]))) for _ in range(count)]
    items = [
        {"id": f"r{number}", "text": text, "file": chance.choice(["guide.md", "other.md"])}
        for number, text in enumerate(texts)
    ]
    project.write("guide.md", "A guide.\n")
    project.write("other.md", "Another, which is longer.\n")
    providers = {"lab": project.provider(prices={"m": {"input": 1, "output": 5}})}
    before = [rows(["a", "b"], id="first")] if "needs" in keys else []
    project.plan(*before, rows(items, **{"key": "id", "task": "Read {{ item.text }}", **keys}), providers=providers)


def checked(project):
    return api.check("plan.yaml", project.root)


@pytest.fixture
def built(monkeypatch):
    requests, make = [], Assignments.make

    def noting(*args):
        assignment = make(*args)
        requests.append(assignment.request)
        return assignment

    monkeypatch.setattr(Assignments, "make", noting)
    return requests


@pytest.mark.parametrize("most_shown", [limits.SHOWN_BYTES, 1000])
@pytest.mark.parametrize("keys", KINDS)
def test_one_prompt_tells_as_much_as_all(project, monkeypatch, built, keys, most_shown):
    monkeypatch.setattr(limits, "SHOWN_BYTES", most_shown)
    planned(project, **keys)
    quick = checked(project)
    built.clear()
    monkeypatch.setattr(measure, "_only_tasks_differ", lambda _: False)
    assert checked(project) == quick

    prices, live = Prices(load(project.root, "plan.yaml")), keys.get("canary", len(built))
    reserved = [prices.worst_case(request, batch=number >= live).usd for number, request in enumerate(built)]
    assert quick.requests == len(built) > 30 and quick.cost_usd == pytest.approx(sum(reserved), rel=1e-12)


def test_plain_rows_need_one_prompt(project, built):
    planned(project)
    assert checked(project).requests == 60 and len(built) == 1


def test_rounded_sizes_leave_the_worst_case_exact(project, monkeypatch):
    planned(project, count=300)
    exact = checked(project)
    monkeypatch.setattr(sizes, "_EXACT_SIZES", 1)
    rounded = checked(project)
    assert rounded.cost_usd == exact.cost_usd and rounded.likely_usd == pytest.approx(exact.likely_usd, rel=0.01)
