"""A scratch workspace, driven through the API, the commands, or real processes."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner
from unpacked import unpacked

import haltline
from haltline.cli import app

KEY = "dummy-7Qe41xVb09LmzR2tYw"
REPOSITORY = Path(__file__).parents[2]
OBJECT = {"type": "object"}
EVERYTHING = bool(os.environ.get("HALTLINE_TEST_ALL"))


def need(found, what):
    """Skip a test whose program is missing, except where everything is to be tested."""
    if found:
        return found
    if EVERYTHING:
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def further(*cases):
    """These cases of a slow test run only with `-m further`, as before a release."""
    return [pytest.param(*case if isinstance(case, tuple) else [case], marks=pytest.mark.further) for case in cases]


def brief(name, **keys):
    return {"id": name, "role": "worker", "task": f"Work on <<{name}>>.", "allowed_files": [f"{name}.txt"], **keys}


def unconfined(run, **keys):
    """A verify that must leave a trace outside its allowed files, or run on the real ones."""
    return {"run": run, "sandbox": False, **keys}


def question(name, **keys):
    return brief(name, **{"allowed_files": [], "output_schema": OBJECT, **keys})


def rows(items, **keys):
    return question("row", **{"task": "Row [{{ item }}] <<row>>", "for_each": items, **keys})


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


class Project:
    def __init__(self, root, lab, api):
        self.root = root
        self.lab = lab
        self.api = api
        self.children = []  # processes to end when the test is over

    def provider(self, **keys):
        return {"api": self.api, "base_url": self.lab.url(self.api), "key_env": "LAB_KEY", **keys}

    def head(self, **keys):
        roles = {"worker": {"model": "lab/m", "max_tokens": 300}}
        return {"providers": {"lab": self.provider()}, "roles": roles, "retry": {"base_delay": 0.001}, **keys}

    def plan(self, *briefs, **keys):
        self.write("plan.yaml", yaml.safe_dump({**self.head(**keys), "briefs": list(briefs)}, sort_keys=False))

    def plan_text(self, text):
        self.write("plan.yaml", text + "\n" + yaml.safe_dump(self.head()))

    def write(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, path):
        file = self.root / path
        if not file.exists():
            return None
        return file.read_bytes().decode()

    def restore(self, name):
        """Become a workspace that a release wrote. Returns the folder that it is stored in."""
        folder = REPOSITORY / "tests/stored" / name
        shutil.copytree(folder / "workspace", self.root, dirs_exist_ok=True)
        for file in folder.glob("ledger.*"):
            self.write(f".haltline/{file.name}", file.read_bytes())
        self.write("plan.yaml", self.read("plan.yaml").replace("BASE_URL", self.lab.url("openai")))
        return folder

    def states(self):
        return {unit.id: unit.state for unit in haltline.status().units}

    def fault(self, unit):
        found = haltline.inspect(unit)
        assert found.state == "halted", found
        return found.fault.kind, found.fault.cause

    def last(self, unit):
        return haltline.inspect(unit).attempts[-1]

    def cli(self, *args, code=0):
        """Both streams of a command that runs in this process."""
        return self._invoke(args, code).output

    def json(self, *args, code=0):
        return json.loads(self._invoke([*args, "--json"], code).stdout)

    def start(self, *args, **keys):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL, "text": True}
        child = subprocess.Popen([sys.executable, "-m", "haltline", *args], start_new_session=True, **output | keys)
        self.children.append(child)
        return child

    def stored(self):
        """All that is kept in .haltline/, to be searched: the bytes of its files, and what is packed in them."""
        home = self.root / ".haltline"
        return b"".join([*(file.read_bytes() for file in home.rglob("*") if file.is_file()), *unpacked(home)])

    def git(self, *args):
        return subprocess.run(["git", *args], capture_output=True, text=True, check=True).stdout

    def _invoke(self, args, code):
        result = CliRunner().invoke(app, list(args), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result
