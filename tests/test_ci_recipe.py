"""The steps of the workflow in docs/ci.md that use haltline, run by bash as a runner runs them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from lab import Raw, Says
from project import KEY
from strict import strictly
from test_manual import APPROVAL, DOCS, blocks, need_agent, runs

ISSUE = 'Tax is "wrong"; $(touch stray)\n\n`with_tax(100)` must give 121.'
FIX = runs("echo 'def with_tax(cents): return cents * 121 // 100' > src/price.py")
DONE = Says("Added the tax.", usage=(14_300, 12))


@pytest.fixture
def step(project, lab, tmp_path_factory):
    need_agent(project, "claude")
    (_, plan), (_, workflow) = blocks(DOCS / "ci.md")
    scripts = {each.get("name"): each.get("run") for each in yaml.safe_load(workflow)["jobs"]["fix"]["steps"]}
    provider = {"base_url": lab.url("anthropic"), "key_env": "ANTHROPIC_API_KEY", "dialect": "anthropic"}
    project.write("fix.yaml", plan + yaml.safe_dump({"providers": {"anthropic": provider}}))
    project.write("src/price.py", "def with_tax(cents): return cents\n")
    project.write("test_price.py", "from src.price import with_tax\ndef test(): assert with_tax(100) == 121\n")
    project.git("init", "-q")
    project.git("add", ".")
    project.git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Start")
    lab.in_full = True
    temporary = tmp_path_factory.mktemp("runner")
    env = {"ISSUE": ISSUE, "BRANCH": "haltline/7-1", "ANTHROPIC_API_KEY": KEY, "RUNNER_TEMP": str(temporary)}
    env |= {"GITHUB_STEP_SUMMARY": str(temporary / "summary.md")}
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(name_or_script, code=0, folder=project.root):
        argv = ["bash", "-ec", scripts.get(name_or_script, name_or_script)]
        ended = subprocess.run(argv, env=os.environ | env, cwd=folder, capture_output=True, text=True)
        assert ended.returncode == code, ended.stdout + ended.stderr
        return ended.stdout

    return run


def test_an_issue_becomes_a_commit_and_a_description(step, project, lab):
    lab.on("", *map(strictly, [FIX, DONE, APPROVAL]))
    step("Run the plan")
    assert project.git("log", "-1", "--format=%D %s") == "HEAD -> haltline/7-1 fix: Added the tax.\n"
    assert "$(touch stray)" in lab.seen()[0].text and not project.git("status", "--porcelain")
    assert "Added the tax." in step('cat "$RUNNER_TEMP/description.md"')
    assert step('cat "$GITHUB_STEP_SUMMARY"')


def test_a_halted_job_is_taken_up_on_another_computer(step, lab, tmp_path_factory):
    lab.on("", *map(strictly, [FIX, Raw(504), DONE, APPROVAL]))
    step("Run the plan", code=3)
    assert "gateway_error" in step("Show the evidence of a halt")
    step("Pack the workspace")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    step('tar -xzf "$RUNNER_TEMP/workspace.tar.gz"; haltline experiment fix --reason chance --yes', folder=elsewhere)
    step("haltline resume", folder=elsewhere)
    assert "121" in (elsewhere / "src/price.py").read_text()
    assert len(lab.seen()) == 4
