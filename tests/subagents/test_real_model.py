"""A real model on real llama.cpp servers. Models are downloaded once (1 GB), so only HALTLINE_TEST_ALL runs these."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from conftest import HUB, PATH
from project import EVERYTHING, REPOSITORY, is_alive, need, until

import haltline

pytestmark = [pytest.mark.xdist_group("model"), pytest.mark.skipif(not EVERYTHING, reason="needs HALTLINE_TEST_ALL=1")]


@pytest.fixture(scope="module")
def weights():
    code = "from haltline.subagents.local.weights import obtain; print(obtain('smollm2', lambda *_: None))"
    return subprocess.run(
        [sys.executable, "-c", code], env=HUB, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


@pytest.fixture(scope="module")
def llama_server(weights, tmp_path_factory):
    program = need(shutil.which("llama-server", path=PATH), "llama-server (conda-forge: llama.cpp)")
    log = tmp_path_factory.mktemp("llama") / "log"
    argv = [program, "-m", weights, "--host", "127.0.0.1", "--port", "0", "-c", "4096", "-np", "1", "--cache-ram", "0"]
    with (
        log.open("w") as out,
        subprocess.Popen(argv, env={"OMP_WAIT_POLICY": "PASSIVE"}, stdout=out, stderr=out) as server,
    ):
        try:
            yield until(lambda: re.search(r"listening on (http://127\.0\.0\.1:[1-9]\d*)", log.read_text()), 180)[1]
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("api", "path", "finish_reason", "constrains"),
    [("anthropic", "", "max_tokens", False), ("openai", "/v1", "length", True)],
)
def test_a_real_pass_and_a_real_truncation(project, llama_server, api, path, finish_reason, constrains):
    project.cli("init", "--model", "local/smollm2")
    plan = yaml.safe_load(project.read("plan.yaml"))
    plan["providers"] = {"real": {"api": api, "base_url": llama_server + path}}
    plan["roles"]["implementer"] |= {"model": "real/smollm2", "max_tokens": 20}
    (unit,) = haltline.run(plan).units
    cut = haltline.inspect(unit.id, plan=plan).attempts[0]
    assert (unit.fault.cause, cut.finish_reason, cut.usage.output_tokens) == ("truncated", finish_reason, 20)
    (unit,) = haltline.experiment(unit.id, reason="limit", max_tokens=200, plan=plan).units
    assert (unit.state, unit.attempts[1].verify.exit_code) == ("done", 0), unit
    (probe,) = haltline.api.doctor(plan=plan, workspace=".", confirm=True, on_event=None).probes
    assert (probe.reports_usage, probe.constrains_output) == (True, constrains)


def test_the_demo(project, weights):
    child = project.start("demo", env={**os.environ, **HUB, "TMPDIR": str(project.root)})
    said = child.communicate(timeout=900)[0]
    assert child.returncode == 0 and "That took 3 requests" in said, said


def test_the_local_server_dies_with_haltline(project, weights):
    project.cli("init", "--model", f"local/{weights}")
    run = project.start("run")
    until(lambda: project.states() == {"count-words": "running"}, 180)
    (server,) = subprocess.run(["pgrep", "-P", str(run.pid)], capture_output=True, text=True).stdout.split()
    run.kill()
    until(lambda: not is_alive(server), 20)


def test_a_local_model_that_cannot_load_is_a_halt_with_no_request(project):
    project.write("broken.gguf", "not a model")
    project.cli("init", "--model", "local/broken.gguf")
    status = haltline.run()
    assert (status.units[0].fault.cause, status.usage.requests) == ("local_model", 0)


@pytest.mark.parametrize(("name", "shorter"), [("count", "--repeat"), ("deliver", "--sample")])
def test_the_manuals_trials(project, weights, name, shorter):
    shutil.copytree(REPOSITORY / "examples/trial", project.root / "examples/trial")
    page = (REPOSITORY / "docs/measuring.md").read_text()
    command = re.search(rf"^\$ haltline (.* trial {name} .*)", page, re.MULTILINE)[1]
    child = project.start(
        *command.split(), shorter, "1", "--json", env={**os.environ, **HUB}, stderr=subprocess.DEVNULL
    )
    assert [row["attempts"] for row in json.loads(child.communicate(timeout=900)[0])["rows"]] == [1, 1]


@pytest.mark.further
def test_the_invoices_example(project, weights):
    shutil.copytree(REPOSITORY / "examples/invoices", project.root, dirs_exist_ok=True)
    child = project.start("run", env={**os.environ, **HUB})
    said = child.communicate(timeout=900)[0]
    # The small models make mistakes, which differ between processors. None of those in a total may pass unseen.
    totals = {"C-1188": 93.4, "F-5310": 455.75, "L-2041": 41.2, "P-0077": 72.5}
    units = haltline.status("plan.yaml").units
    assert {unit.state for unit in units} <= {"done", "held", "halted"} and units[1].state != "done", said
    assert {unit.fault.kind for unit in units if unit.fault} <= {"ungrounded", "verify_failed", "disputed"}, said
    done = {unit.result["number"]: unit.result["total"] for unit in units if unit.state == "done"}
    assert done and done.items() <= totals.items(), said
