"""A folder in allowed_files never covers the files that the plan is made of."""

import pytest
import yaml
from lab import Says, reply, writes
from project import brief

import haltline
from haltline.protocol import paths


@pytest.fixture
def whole(project):
    """Its one brief may write anywhere."""
    keys = brief(
        "a", allowed_files=["./"], output_schema="real/schema.json", for_each="rows.jsonl", task="{{ item }} <<a>>"
    )
    project.write("briefs/a.yaml", yaml.safe_dump(keys))
    project.write("kept/schema.json", '{"title": "its-own-text"}')
    (project.root / "real").symlink_to("kept")
    project.write("rows.jsonl", "1\n")
    project.plan("briefs/*.yaml")
    return project


@pytest.mark.parametrize(
    "path", ["plan.yaml", "PLAN.yaml", "briefs/a.yaml", "briefs/new.yaml", "kept/schema.json", "rows.jsonl"]
)
def test_a_reply_cannot_change_one(whole, lab, path):
    before = whole.read(path)
    lab.on("a", Says(reply({path: "{}"}, result={})))
    assert "is part of the plan" in whole.cli("run", code=3)
    assert (whole.fault("a:1"), whole.read(path)) == (("out_of_scope", "not_allowed"), before)


def test_the_model_is_told_and_their_neighbours_are_allowed(whole, lab):
    lab.on("a", Says(reply({"briefs/notes.md": "x", "briefs/old/b.yaml": "x"}, result={})))
    assert haltline.run().state == "done"
    assert "are not allowed: plan.yaml, briefs/a.yaml" in lab.seen()[0].text and "base_url" not in lab.seen()[0].text


def test_one_that_is_named_is_allowed(project, lab):
    project.write("rows.jsonl", "1\n")
    later = {"id": "b", "needs": ["a"], "for_each": "rows.jsonl", "verify": "true"}
    project.plan(brief("a", allowed_files=["./", "rows.jsonl"]), later)
    lab.on("a", writes({"rows.jsonl": "1\n\n"}))
    assert haltline.run().state == "done"


@pytest.mark.parametrize("ignores_case", [False, True])
def test_spellings_are_one_path_only_where_the_system_takes_them_so(monkeypatch, ignores_case):
    monkeypatch.setattr(paths, "_IGNORES_CASE", ignores_case)
    assert paths.covers(["caf\u00e9/"], "Cafe\u0301/menu") == ignores_case
