"""Globs take {a,b}."""

import random
import subprocess

import pytest
from lab import gives
from project import brief, question, rows

import haltline
from haltline.briefs.braces import spelled_out
from haltline.briefs.source import Place


def spelled(pattern):
    problems = []
    found = spelled_out([pattern], lambda _: Place("plan.yaml"), problems)
    return problems[0].message if problems else found


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("*.{ts,tsx}", "*.ts|*.tsx"),
        ("{{a,b},c}/x{,.y}", "a/x|a/x.y|b/x|b/x.y|c/x|c/x.y"),
        ("{{ item.a,b }}.{c,h}", "{{ item.a,b }}.c|{{ item.a,b }}.h"),
        ("{{{ item }},x}", "{{ item }}|x"),
        ("{id}/{{cookiecutter.name}}/a,b/{c", "{id}/{{cookiecutter.name}}/a,b/{c"),
        (r"a\{1,2}.{b,c}", "a{1,2}.b|a{1,2}.c"),
        (r"{a\,b,c}", "a,b|c"),
    ],
)
def test_alternatives(pattern, paths):
    assert spelled(pattern) == paths.split("|")


def test_they_are_those_of_bash():
    chance = random.Random(1)

    def pattern(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.choice("abcd")
        start, ending = chance.choice(["", "x"]), pattern(depth - 2) if depth > 1 else ""
        return f"{start}{{{pattern(depth - 1)},{pattern(depth - 1)}}}{ending}"

    patterns = [pattern(3) for _ in range(100)]
    script = "\n".join(f"echo {each}" for each in patterns)
    lines = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines()
    assert [spelled(each) for each in patterns] == [list(dict.fromkeys(line.split())) for line in lines]


@pytest.mark.parametrize("pattern", ["{a,b}" * 9, "{a,b}" * 100_000, "{" * 100_000], ids=["512", "long", "deep"])
def test_too_many_are_refused(pattern):
    assert "limit of 256" in spelled(pattern)


def test_items_and_their_exclusions(project):
    for path in ("s/a.ts", "s/b{1,2}.tsx", "s/c.test.ts", "s/d.js"):
        project.write(path, "x")
    for_each = {"files": "s/*.{ts,tsx}", "exclude": "**/*.{test,spec}.ts"}
    project.plan(rows(for_each, allowed_files=["{{ item }}"]))
    assert list(project.states()) == ["row:s/a.ts", "row:s/b{1,2}.tsx"]


def test_neither_an_item_nor_an_input_makes_alternatives(project):
    allowed = ["{{ item }}", "{x,{{ inputs.n }}}"]
    project.plan(rows(["{a,b}"], allowed_files=allowed), inputs={"n": "y,z"})
    assert "Allowed files: {a,b}, x, y,z" in project.cli("check", "--prompts")


def test_a_pattern_is_missing_only_if_all_of_its_alternatives_are(project):
    project.write("a.ts", "x")
    project.plan(question("a", browse=["a.{ts,tsx}"]))
    project.cli("check")
    project.plan(question("a", context_files=["a.ts", "b.{ts,tsx}"]))
    assert 'nothing matches "b.tsx"' in project.cli("check", code=2)


def test_brief_files(project):
    project.write("b/one.yml", "role: worker\ntask: t")
    project.plan("b/*.{yaml,yml}", brief("two"))
    assert [unit.id for unit in haltline.status().units] == ["one", "two"]


@pytest.mark.parametrize(("line", "words"), [("[s/*.{a,b}]", "braces in quotes"), (r'["a\{1,2}"]', "single quotes")])
def test_what_yaml_makes_of_them_is_explained(project, line, words):
    project.plan_text(f"briefs:\n- id: a\n  context_files: {line}")
    assert words in project.cli("check", code=2)


def test_one_alternative_that_matches_is_enough(project, lab):
    project.write("s/a.ts", "the source")
    project.write("a.md", "the notes")
    project.plan(rows({"files": "s/*.{ts,tsx}"}, context_files=["{{ item }}", "{{ item.stem }}.{txt,md}"]))
    assert project.json("check")["warnings"] == []
    lab.on("row", gives({}))
    assert haltline.run().state == "done"
    assert "the notes" in lab.seen()[0].text and "a.txt" not in lab.seen()[0].text
