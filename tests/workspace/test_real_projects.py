"""Real toolchains pass with no sandbox key. Their registry is this test's own, and is gone when verify runs."""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from confining import AGENT, DONE, by_agent, confine_by, need_copies, runs
from conftest import HUB
from lab import writes
from project import brief, need

import haltline

both_back_ends = pytest.mark.parametrize("way", ["namespaces", "landlock"])
PYPROJECT = '[project]\nname = "shop"\nversion = "{}"\nrequires-python = ">=3.11"\ndependencies = {}\n'
PACKAGE = {"name": "shop", "version": "1.0.0", "scripts": {"test": "node --test"}}
NODE_TEST = "require('node:assert').equal(require('./price.js'), 121)\n"


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def guess_type(self, path):
        return "application/json" if path.endswith("/rate") else super().guess_type(path)


@pytest.fixture
def registry(tmp_path_factory):
    """It has the package `rate`, for Python and for Node."""
    folder = tmp_path_factory.mktemp("registry")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        (folder / "simple/rate").mkdir(parents=True)
        with zipfile.ZipFile(folder / "simple/rate/rate-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr("rate.py", "RATE = 21\n")
            wheel.writestr("rate-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: rate\nVersion: 1.0\n")
            wheel.writestr("rate-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr("rate-1.0.dist-info/RECORD", "rate.py,,\n")
        about = {"name": "rate", "version": "1.0.0"}
        with tarfile.open(folder / "rate.tgz", "w:gz") as packed:
            for name, text in (("package.json", json.dumps(about)), ("index.js", "module.exports = 21\n")):
                member = tarfile.TarInfo(f"package/{name}")
                member.size = len(text)
                packed.addfile(member, io.BytesIO(text.encode()))
        checksum = base64.b64encode(hashlib.sha512((folder / "rate.tgz").read_bytes()).digest()).decode()
        version = about | {"dist": {"tarball": f"{server.url}/rate.tgz", "integrity": f"sha512-{checksum}"}}
        (folder / "rate").write_text(
            json.dumps(about | {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def sh(line):
    ran = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def passes_only_when_right(project, lab, verify, wrong, right):
    project.git("init", "-q")
    project.plan(brief("a", allowed_files=list(right), verify=verify))
    lab.on("a", writes(right | wrong), writes(right))
    haltline.run()
    assert project.fault("a") == ("verify_failed", "exit_code") and "sandbox" not in haltline.inspect("a").diagnosis
    assert haltline.revise("a").passed, project.last("a")


def python_project(project, registry, dependencies):
    need(shutil.which("uv"), "uv")
    project.write(".gitignore", ".venv/\nuv.lock\n")
    project.write("uv.toml", f'python-downloads = "never"\n[[index]]\nurl = "{registry.url}/simple"\ndefault = true\n')
    project.write("pyproject.toml", PYPROJECT.format(1, dependencies))
    project.write("test_price.py", "from price import PRICE\nassert PRICE == 121\n")
    sh(f"uv sync -p {os.path.realpath(sys.executable)}")


def node_project(project, registry, manager):
    need(shutil.which(manager), manager)
    project.write(".gitignore", "node_modules/\n")
    project.write(".npmrc", f"registry={registry.url}/\naudit=false\nfund=false\nupdate-notifier=false\n")
    project.write("package.json", json.dumps(PACKAGE))
    project.write("price.test.js", NODE_TEST)


@both_back_ends
def test_pytest_in_a_virtual_environment_with_an_editable_sibling(project, lab, monkeypatch, way):
    confine_by(way, project.root, monkeypatch)
    sh(f"{sys.executable} -m venv --without-pip ../venv")
    (packages,) = project.root.parent.glob("venv/lib/*/site-packages")
    (packages / "both.pth").write_text(f"{Path(pytest.__file__).parents[1]}\n{project.root.parent}/sibling\n")
    project.write("../sibling/rate.py", "RATE = 21\n")
    project.write("../sibling/.env", "TOKEN=made-up-walnut\n")
    monkeypatch.setenv("PATH", f"{project.root.parent}/venv/bin:{os.environ['PATH']}")
    project.write("test_price.py", "from price import PRICE\ndef test(tmp_path):\n    assert PRICE == 121\n")
    right = {"price.py": "from rate import RATE\nPRICE = 100 + RATE\n"}
    verify = "python -m pytest -q --disable-plugin-autoload; cat ../sibling/.env"
    passes_only_when_right(project, lab, verify, {"price.py": "PRICE = 1\n"}, right)
    assert ("TOKEN=" in project.last("a").verify.output, b"walnut" in project.stored()) == (way == "landlock", False)


@both_back_ends
def test_uv_run_after_an_edit_of_pyproject(project, lab, monkeypatch, registry, way):
    confine_by(way, project.root, monkeypatch)
    python_project(project, registry, ["rate"])
    registry.shutdown()
    right = {
        "price.py": "from rate import RATE\nPRICE = 100 + RATE\n",
        "pyproject.toml": PYPROJECT.format(2, ["rate>=1"]),
    }
    passes_only_when_right(project, lab, "uv run python test_price.py", {"price.py": "PRICE = 1\n"}, right)


@both_back_ends
@pytest.mark.parametrize("manager", ["npm", "pnpm"])
def test_npm_and_pnpm(project, lab, monkeypatch, registry, way, manager):
    confine_by(way, project.root, monkeypatch)
    node_project(project, registry, manager)
    sh(f"{manager} add rate")
    registry.shutdown()
    right = {"price.js": "module.exports = 100 + require('rate')\n"}
    passes_only_when_right(project, lab, f"{manager} test", {"price.js": "module.exports = 1\n"}, right)


@both_back_ends
def test_cargo(project, lab, monkeypatch, way):
    need(shutil.which("cargo"), "cargo")
    confine_by(way, project.root, monkeypatch)
    (project.root.parent / ".rustup").symlink_to(Path(HUB["HOME"], ".rustup"))
    project.write(".gitignore", "target/\nCargo.lock\n")
    project.write(
        "Cargo.toml", '[package]\nname = "shop"\nversion = "1.0.0"\nedition = "2021"\n[lib]\ndoctest = false\n'
    )
    code = "#[test]\nfn price() {{ assert_eq!(100 + {}, 121); }}\n"
    passes_only_when_right(project, lab, "cargo test", {"src/lib.rs": code.format(1)}, {"src/lib.rs": code.format(21)})


@pytest.mark.parametrize("manager", ["uv", "npm", "pnpm"])
def test_an_agent_that_is_given_the_registry_adds_a_dependency_and_verify_finds_it(project, lab, registry, manager):
    need_copies(project.root)
    if manager == "uv":
        python_project(project, registry, [])
        work, verify = "echo 'import rate; PRICE = 100 + rate.RATE' > price.py", "uv run python test_price.py"
        project.write(".gitignore", ".venv/\n")
    else:
        node_project(project, registry, manager)
        work, verify = "echo 'module.exports = 100 + require(\"rate\")' > price.js", f"{manager} test"
    project.write("agent.py", AGENT)
    keys = by_agent(allowed_files=["./"], verify=verify, approve=True)
    project.plan(keys | {"agent": keys["agent"] | {"sandbox": {"network": [f"localhost:{registry.server_port}"]}}})
    lab.on("a", runs(f"{manager} add rate; {work}"), DONE)
    project.cli("run", code=3)
    registry.shutdown()
    assert "Install them in your own workspace" in " ".join(project.cli("resolve", "a", "--accept").split())
    assert not [place for place in project.root.parent.rglob("rate*") if ".haltline" not in place.parts]


def test_packages_that_an_agent_has_doctored_do_not_reach_verify(project, lab):
    project.write("agent.py", AGENT)
    project.write(".gitignore", "node_modules/\n")
    project.write("node_modules/judge", "false\n")
    keys = by_agent(verify="sh node_modules/judge")
    project.plan(keys | {"agent": keys["agent"] | {"network": True}})
    lab.on("a", runs("echo true > node_modules/judge; echo a > a.txt"), DONE)
    haltline.run()
    assert project.fault("a") == ("verify_failed", "exit_code")
