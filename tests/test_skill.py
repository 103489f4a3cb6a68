"""The skill is a valid one, says only what works, and is installed without loss of anybody's edit."""

import re
import shlex
from importlib.resources import files

import pytest
import typer
import yaml
from confining import need_a_sandbox
from lab import Says, gives

from haltline.cli import app
from haltline.commands import skill

CLAUDE, CODEX = skill.PLACES


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", skill.text(), re.MULTILINE | re.DOTALL)


def test_it_keeps_to_the_format_of_skills(project):
    nothing, head, body = project.cli("skill").split("---\n", 2)
    keys = yaml.safe_load(head)
    assert (nothing, list(keys), keys["name"]) == ("", ["name", "description"], CLAUDE.split("/")[-2])
    assert len(keys["description"]) <= 1024 and len(body.splitlines()) < 100
    assert not list(project.root.iterdir())


def test_its_plan_is_valid_and_its_commands_work(project, lab):
    need_a_sandbox(project.root)
    plan = yaml.safe_load(*blocks("yaml"))
    project.write("orders.csv", "id,text\n1,Total: 12.50\n2,Total: 12.50 again\n")
    provider = project.provider(prices={"m": {"input": 1, "output": 1}})
    plan["roles"]["worker"]["model"] = "lab/m"
    project.write("plan.yaml", yaml.safe_dump(plan | {"providers": {"lab": provider}}))
    without_tax = Says('{"summary": "Added it.", "files": [{"path": "price.py", "content": "with_tax = int"}]}')
    lab.on("", lambda seen: without_tax if "with_tax" in seen.text else gives({"total": 12.5}))
    for line in "".join(blocks("sh")).splitlines():
        words, sent = shlex.split(line, comments=True)[1:], len(lab.seen())
        sends = words[0] in ("run", "resume")
        project.cli(*words, code=3 if sends else 0)
        assert (len(lab.seen()) > sent) == sends, line
    assert project.states() == {"price": "halted", "order:1": "done", "order:2": "done"}
    assert project.json("inspect", "price")["advice"]


def test_each_flag_that_it_names_exists():
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for param in command.params for flag in param.opts}
    assert set(re.findall(r"(?<![\w!-])--[a-z][a-z-]*", skill.text())) <= flags


def test_installing_renews_an_older_one_and_leaves_an_edited_one(project):
    assert project.json("skill", "--install") == {CLAUDE: "written", CODEX: "written"}
    assert project.read(CLAUDE) == project.read(CODEX) == project.cli("skill")
    project.write(CODEX, "\ufeff" + skill.text().replace("\n", "\r\n"))
    assert project.json("skill", "--install") == {CLAUDE: "unchanged", CODEX: "unchanged"}

    older = files(skill).joinpath("SKILL.md").read_text("utf-8").replace("Check it", "Test it")
    project.write(CODEX, skill._stamped(older))
    for edited in (skill.text().replace("Ask before", "Ask after"), skill.text() + "More.\n", "My own.\n"):
        project.write(CLAUDE, edited)
        assert f"{CLAUDE} has been edited" in project.cli("skill", "--install", code=3)
        assert (project.read(CLAUDE), project.read(CODEX)) == (edited, skill.text())


@pytest.mark.parametrize("in_the_way", [".claude", f"{CLAUDE}/file"])
def test_a_place_that_cannot_be_written_is_named(project, in_the_way):
    project.write(in_the_way, "")
    assert "cannot install the skill at" in project.cli("skill", "--install", code=2)
