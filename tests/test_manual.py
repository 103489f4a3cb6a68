"""The manual's commands and Python run, its plans are valid, and its links lead somewhere."""

import re
import shutil
import subprocess

import pytest
import yaml
from lab import Says, reply
from msgspec import structs
from project import REPOSITORY, question

import haltline
from haltline.briefs import providers
from haltline.briefs.load import load

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
PRICE = {"price.py": "def with_tax(cents):\n    return (cents * 121 + 50) // 100\n"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def every(language):
    return [
        pytest.param(page, block, id=f"{page.stem}-{n}")
        for page in PAGES
        for n, block in enumerate(blocks(page, language))
    ]


def model(seen):
    """Does each of the manual's tasks."""
    if "verdict" in seen.text:
        return Says(reply(verdict="approve", findings=[]))
    if "with_tax" in seen.text:
        return Says(reply(PRICE))
    return Says(reply(result={"order": "A-17"} if "in this ticket" in seen.text else {"number": "A-17"}))


@pytest.fixture
def manual(project, lab):
    """The built-in anthropic provider, at this test's own server."""
    project.api = "anthropic"
    lab.on("", model)
    return {"anthropic": project.provider()}


@pytest.mark.parametrize(("page", "block"), [each for each in every("sh") if each.values[1].startswith("haltline")])
def test_commands(project, lab, manual, page, block):
    plans = [
        each
        for where in (page, REPOSITORY / "docs/plans.md")
        for each in blocks(where, "yaml")
        if "# plan.yaml" in each
    ]
    project.write("plan.yaml", plans[0] + yaml.safe_dump({"providers": manual}))
    project.write("tickets.csv", "id,text\n1,a\n2,b\n3,c\n")
    project.git("init", "-q")
    project.git("config", "user.name", "Test")
    project.git("config", "user.email", "test@example.invalid")
    if "exits 3" in block:
        lab.on("", Says("{", end="cut"), model)
    for line in block.splitlines():
        done = subprocess.run(line, shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == (3 if "exits 3" in line else 0), f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize(("page", "block"), every("python"))
def test_python(project, lab, manual, monkeypatch, capsys, page, block):
    keys = {"base_url": manual["anthropic"]["base_url"], "key_env": "LAB_KEY"}
    monkeypatch.setitem(providers.BUILT_IN, "anthropic", structs.replace(providers.BUILT_IN["anthropic"], **keys))
    project.plan(question("a", task="Find it."))
    lab.on("", *[Says("{", end="cut")] * ("experiment" in block), model)
    exec(compile(block, page.name, "exec"), {"__name__": "manual"})
    printed = capsys.readouterr().out.splitlines()
    assert "print(" not in block or printed[-1] in ("A-17", str([{"number": "A-17"}] * 2), "done 1")


@pytest.mark.parametrize(("page", "block"), every("yaml"))
def test_plans(project, page, block):
    project.write("plan.yaml", block)
    assert load(project.root, "plan.yaml", needs_briefs=False).problems == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings], anchor


def test_every_key_and_command_is_in_the_manual():
    from test_surface import commands, keys

    text = "".join(page.read_text() for page in PAGES)
    names = {line.rpartition(".")[2] for line in keys()} | {line.split()[-1] for line in commands()}
    assert {name for name in names if not re.search(rf"(?<![\w-]){name}\b", text)} <= {
        "-h",
        "-y",
        "-o",
        "--show-completion",
    }


@pytest.mark.parametrize("folder", sorted((REPOSITORY / "examples").iterdir()), ids=lambda folder: folder.name)
def test_examples_are_valid(project, monkeypatch, folder):
    """Those that work in another project's checkout get empty files in place of that project's."""
    shutil.copytree(folder, project.root, dirs_exist_ok=True)
    for path in re.findall(r"[\w/]+\.py\b", project.read("plan.yaml").replace("*.py", "any.py")):
        if not (project.root / path).exists():
            project.write(path, "")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    checked = haltline.api.check("plan.yaml", ".")
    assert checked.units and not checked.warnings
