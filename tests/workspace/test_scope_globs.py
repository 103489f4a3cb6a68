"""allowed_files takes globs, and protected_files takes paths out of it again."""

import random
from itertools import combinations

import pytest
from confining import AGENT, DONE, by_agent, need_a_sandbox, runs
from lab import writes
from project import brief

import haltline
from haltline.briefs.expand import single
from haltline.briefs.load import load
from haltline.planner.rules.claims import Claimer, Claims
from haltline.planner.rules.tests import unasked_tests
from haltline.protocol import globs
from haltline.protocol.events import Change

SCOPE = {"allowed_files": ["src/**/*.py"], "protected_files": ["src/legacy", "**/conftest.py"]}


def test_a_reply_may_write_what_is_allowed_and_not_protected(project, lab):
    fine = ["src/a.py", "src/deep/[id].py"]
    stray = ["src/notes.txt", "src/legacy/old.py", "src/LEGACY/x.py", "src/conftest.py", "src/x.py/run.sh", "b.py"]
    for number, path in enumerate([*fine, *stray]):
        lab.on(f"u{number}", writes({path: "x = 1\n"}))
        project.plan(brief(f"u{number}", **SCOPE))
        haltline.run()
        assert (project.read(path) is not None) == (path in fine), path
        assert path in fine or project.fault(f"u{number}") == ("out_of_scope", "not_allowed")


def test_a_unit_is_shown_and_told_its_scope(project, lab):
    project.git("init", "-q")
    project.write(".gitignore", "local.py\n")
    for path in ("src/a.py", "src/legacy/old.py", "src/notes.txt", "src/local.py"):
        project.write(path, f"content of {path}\n")
    project.plan(brief("a", **SCOPE))
    lab.on("a", writes({"src/a.py": "x = 1\n"}))
    haltline.run()
    sent = lab.seen()[0].text
    assert sent.count("content of") == 1 and "content of src/a.py" in sent
    assert "Allowed files: src/**/*.py" in sent and "must not be changed: src/legacy, **/conftest.py" in sent


def test_a_glob_never_covers_the_plan_and_a_rows_value_stays_literal(project, lab):
    project.plan(brief("a", allowed_files=["*.yaml"]))
    lab.on("a", writes({"plan.yaml": "briefs: []\n"}))
    assert "part of the plan" in project.cli("run", code=3)
    keys = {"allowed_files": ["app/{{ item }}/*.tsx"], "protected_files": ["app/{{ item }}/layout.tsx"]}
    for name, path in (("b", "app/[id]/page.tsx"), ("c", "app/i/page.tsx"), ("d", "app/[id]/layout.tsx")):
        project.plan(brief(name, for_each=["[id]"], **keys))
        lab.on(name, writes({path: "x\n"}))
        project.cli("run", code=0 if name == "b" else 3)
    project.plan(brief("e", for_each=["*"], **keys))
    assert "would widen" in project.cli("check", code=2)


def test_only_allowed_files_come_out_of_verify_and_of_an_agents_copy(project, lab):
    need_a_sandbox(project.root)
    project.write("agent.py", AGENT)
    project.write("src/legacy/old.py", "old\n")
    verify = "echo v > src/deep/v.py; echo v > src/legacy/old.py; echo v > src/deep/v.txt"
    project.plan(by_agent(verify={"run": verify}, isolate=True, **SCOPE))
    lab.on("a", runs("mkdir src/deep; echo a > src/deep/a.py"), DONE)
    project.cli("run")
    found = [project.read(f"src/{path}") for path in ("deep/a.py", "deep/v.py", "legacy/old.py", "deep/v.txt")]
    assert found == ["a\n", "v\n", "old\n", None]


@pytest.mark.parametrize(("path", "is_stale"), [("src/b.py", False), ("src/b.txt", True), ("src/legacy/b.py", True)])
def test_a_file_that_no_unit_may_write_makes_its_readers_stale(project, lab, path, is_stale):
    project.write(path, "one\n")
    project.plan(brief("a", **SCOPE), brief("b", context_files=[path]))
    lab.on("a", writes({"src/a.py": "x = 1\n"}))
    lab.on("b", writes({"b.txt": "b\n"}))
    haltline.run()
    project.write(path, "two\n")
    assert haltline.inspect("b").stale == is_stale


def test_check_warns_of_protection_that_does_not_do_what_it_seems_to(project):
    project.write("a.txt", "a\n")
    project.plan(brief("a", protected_files=["a.txt", "legcy/"]))
    said = project.cli("check")
    assert "but is protected" in said and 'nothing matches "legcy/"' in said


def test_tests_are_meant_only_by_a_glob_of_tests():
    changed = [Change("src/a.test.ts", "1", "2")]
    assert unasked_tests(["src/**/*.ts"], changed) == ("src/a.test.ts",)
    assert unasked_tests(["src/**/*.test.ts"], changed) == ()


def clashes(project, briefs):
    project.plan(*briefs)
    plan = load(project.root, "plan.yaml")
    claimer, units = Claimer(plan), [single(each) for each in plan.briefs.values()]
    for first, second in combinations(units, 2):
        claims = Claims()
        claims.add(0, claimer.claims(first))
        yield first, second, claims.clash(claimer.claims(second), 1) is not None


def test_units_with_separate_scopes_run_side_by_side(project):
    others = [["src/legacy/"], ["src/**/*.md"], ["src/notes.txt"], ["docs/*.py"]]
    briefs = [brief("a", **SCOPE), *(brief(f"u{n}", allowed_files=each) for n, each in enumerate(others))]
    assert not any(clash for first, _, clash in clashes(project, briefs) if first.id == "a")


def test_units_that_could_share_a_file_never_do(project):
    chance = random.Random(27)
    files = [folder + name for folder in ("", "a/", "a/b/", "a/b/c/", "d/") for name in ("x.py", "y.md")]
    entries = [*files[::3], "./", "a/", "a/b/"]
    entries += ["*.py", "**/*.md", "a/*", "a/**", "*/b/*.py", "a/*/", "**/x.*", "?/y.md"]
    briefs = [
        brief(
            f"u{number}",
            allowed_files=chance.sample(entries, 1),
            protected_files=chance.sample([*entries, "a/b"], chance.randint(0, 1)),
            context_files=chance.sample([*entries, "a", "a/b"], chance.randint(0, 1)),
        )
        for number in range(50)
    ]

    def uses(unit, path):
        return unit.may_write(path) or any(globs.matches(entry, path) for entry in unit.context)

    for first, second, clash in clashes(project, briefs):
        shared = (uses(first, p) and uses(second, p) and (first.may_write(p) or second.may_write(p)) for p in files)
        assert clash or not any(shared), (first.brief.keys, second.brief.keys)
