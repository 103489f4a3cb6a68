import gc
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from agreement import assert_index_agrees, assert_totals_agree
from browsing import Tabs, chromium
from hypothesis import HealthCheck, settings
from lab import APIS, Lab
from project import KEY, Project

from haltline import HaltlineError

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Under nohup, the processes that tests start would ignore a hang-up too. A handler, unlike ignoring, is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
# So it is with Ctrl-C, in a job that a script has put in the background.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
# What it takes to download a public model. No credential is among these.
_FOR_THE_HUB = ("HF_HUB_", "SSL_CERT_", "REQUESTS_CA_BUNDLE", "XDG_CACHE_HOME", "HOME", "HTTPS_PROXY", "https_proxy")
HUB = {name: os.environ[name] for name in os.environ if name.startswith(_FOR_THE_HUB)}
HUB |= {"PATH": PATH, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a disk, a deadline or another process."""
    return (os.cpu_count() or 1) + 1


def pytest_collection_finish():
    """The SDKs' classes are millions of objects, which every full collection of garbage would go through again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)
    clean = {"PATH": PATH, "HOME": str(tmp_path), "LANG": "C.UTF-8", "USER": "tester", "LAB_KEY": KEY}
    for name, value in clean.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def lab():
    server = Lab()
    yield server
    server.close()


@pytest.fixture
def project(tmp_path, lab, monkeypatch):
    root = tmp_path / "work"
    root.mkdir()
    monkeypatch.chdir(root)
    made = Project(root, lab, "openai")
    yield made
    for child in made.children:
        with child:  # closes its pipes and waits for it
            child.kill()
    with suppress(HaltlineError):  # some tests leave no plan, or a ledger that is rightly refused
        assert_index_agrees(root)
        assert_totals_agree(root)


@pytest.fixture
def tabs():
    with chromium() as browser:
        opened = Tabs(browser)
        yield opened
    assert not opened.troubles


@pytest.fixture(params=APIS)
def each_api(request, project):
    project.api = request.param
    return project
