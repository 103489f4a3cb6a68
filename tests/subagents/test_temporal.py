"""Planners and workers, each a real process, around a real Temporal server."""

import asyncio
import base64
import os
import random
import shutil
import socket
import subprocess
import sys
import threading
import zlib
from contextlib import contextmanager

import pytest
import yaml
from conftest import PATH
from lab import Raw, Says, gives, reply
from project import KEY, REPOSITORY, need, question, rows, until

import haltline

pytestmark = pytest.mark.xdist_group("temporal")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    program = need(shutil.which("temporal", path=PATH), "the temporal program (conda-forge: temporalio-cli)")
    home, port = tmp_path_factory.mktemp("temporal"), free_port()
    ports = ["--port", port, "--http-port", free_port(), "--metrics-port", free_port()]
    argv = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", *map(str, ports)]
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(argv, env={"HOME": str(home)}, stdout=log, stderr=log) as server,
    ):
        try:
            until(lambda: f"{port}" in (home / "log").read_text() or server.poll() is not None)
            assert server.poll() is None, (home / "log").read_text()
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


class Fleet:
    """The planner's plan has no key, and an address that no worker may use."""

    def __init__(self, project, address, queue):
        self.project, self.executor = project, {"temporal": {"address": address, "task_queue": queue}}

    def plan(self, *briefs, provider=None, **keys):
        lab = {"api": "openai", "base_url": f"{self.project.lab.url('openai')}/not-this", **(provider or {})}
        self.project.plan(*briefs, executor=self.executor, providers={"lab": lab}, **keys)

    def workers(self, *names, concurrency=2, **provider):
        file = {
            "executor": self.executor,
            "providers": {"lab": self.project.provider(**provider)},
            "concurrency": concurrency,
        }
        self.project.write("../worker.yaml", yaml.safe_dump(file))
        env = {name: {**os.environ, "LAB_KEY": f"{KEY}-{name}"} for name in names}
        started = {name: self.project.start("worker", "worker.yaml", cwd="..", env=env[name]) for name in names}
        for worker in started.values():
            assert "Serving lab" in worker.stdout.readline()
        return started

    def history(self):
        """Every event of every workflow, with its payloads unpacked."""
        from temporalio.client import Client

        async def read():
            client = await Client.connect(self.executor["temporal"]["address"])
            found = b""
            async for workflow in client.list_workflows():
                history = await client.get_workflow_handle(workflow.id).fetch_history()
                for event in history.events:
                    found += event.SerializeToString()
                    inputs = event.workflow_execution_started_event_attributes.input.payloads
                    results = event.activity_task_completed_event_attributes.result.payloads
                    for payload in (*inputs, *results):
                        if payload.data.startswith(b"x"):  # zlib's first byte
                            found += zlib.decompress(payload.data)
            return found

        return asyncio.run(read())


@pytest.fixture
def fleet(project, address, request, monkeypatch):
    monkeypatch.delenv("LAB_KEY")
    return Fleet(project, address, request.node.name)


def sender(seen):
    return seen.headers["authorization"].rpartition("-")[2]


def test_a_plan_finishes_with_work_on_both_workers(fleet, lab):
    fleet.workers("one", "two")
    fleet.plan(rows(list(range(12))), concurrency=8)

    def once_one_worker_is_not_enough(_):
        until(lambda: lab.peak >= 3)
        return gives({"n": 1})

    lab.on("row", gives({}), once_one_worker_is_not_enough)
    status = haltline.run()
    assert (status.state, status.usage.requests, len(lab.seen())) == ("done", 12, 12)
    assert set(map(sender, lab.seen())) == {"one", "two"}


def test_bad_replies_cost_one_request_and_leave_nothing_raw_in_the_history(fleet, project, lab):
    noise = base64.b64encode(random.Random(0).randbytes(2_400_000)).decode()
    project.write("noise", noise)
    fleet.workers("one", "two")
    briefs = [question("prose"), question("echo"), question("long"), question("large", context_files=["noise"])]
    fleet.plan(*briefs, on_halt="continue")
    lab.on("prose", Says(f"findable {KEY}-one {KEY}-two someone@example.org"), gives({}))
    lab.on("echo", lambda seen: gives({"key": seen.headers["authorization"]}))
    lab.on("long", Says(reply(result={"noise": noise})))
    haltline.run()
    assert [project.fault(each["id"])[1] for each in briefs] == ["prose", "credential", "too_large", "too_large"]
    assert sorted(seen.tag for seen in lab.seen()) == ["echo", "long", "prose"]
    assert project.last("long").usage.output_tokens == 20
    until(lambda: b"findable" in fleet.history())
    history = fleet.history()
    assert KEY.encode() not in history and b"someone@" not in history


@pytest.mark.parametrize("names", [("one", "two"), pytest.param(("one",), marks=pytest.mark.further)])
def test_a_killed_worker_is_an_interruption_and_nothing_is_sent_again(fleet, project, lab, names):
    workers = fleet.workers(*names)
    fleet.plan(question("a"))
    lab.on("a", Says(after=threading.Event()), gives({}))
    run = project.start("run")
    workers[sender(until(lab.seen)[0])].kill()
    assert (run.wait(60), project.fault("a")) == (3, ("interrupted", "worker_lost"))
    fleet.workers("three")
    assert (haltline.resume().state, len(lab.seen())) == ("halted", 1)
    assert (haltline.resume(resend=True).state, len(lab.seen())) == ("done", 2)


def test_a_killed_planner_collects_what_finished_meanwhile(fleet, project, lab):
    workers = fleet.workers("one", "two")
    fleet.plan(question("a"), question("b"))
    release = threading.Event()
    lab.on("a", gives({"n": 1}, after=release))
    lab.on("b", Says("no", after=release))
    run = project.start("run")
    until(lambda: len(lab.seen()) == 2)
    run.kill()
    run.wait()
    release.set()
    assert "lab/m" in workers[sender(lab.seen()[0])].stdout.readline()
    first, second = haltline.resume().units
    assert (first.result, second.fault.cause, len(lab.seen())) == ({"n": 1}, "prose", 2)


def test_a_second_answer_that_a_worker_holds_is_collected_after_a_kill(fleet, project, lab):
    worker = fleet.workers("one")["one"]
    fleet.plan(question("a", cross_check="lab/two"))
    release = threading.Event()
    lab.on("a", gives({"n": 1}), gives({"n": 2}, after=release))
    run = project.start("run")
    until(lambda: len(lab.seen()) == 2)
    run.kill()
    run.wait()
    release.set()
    until(lambda: "lab/two" in worker.stdout.readline())
    haltline.resume()
    assert (haltline.inspect("a").dispute.second, len(lab.seen())) == ({"n": 2}, 2)


@pytest.fixture
def another_version(tmp_path, monkeypatch):
    """The processes that start within it have other names for these workflows."""

    @contextmanager
    def renaming(*names):
        lines = [
            "from haltline.subagents.senders.temporal import shared",
            *(f"shared.{name} += '.other'" for name in names),
        ]
        (tmp_path / "sitecustomize.py").write_text("\n".join(lines))
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(tmp_path))
            yield

    return renaming


def test_a_worker_of_another_version_is_sent_nothing(fleet, project, lab, another_version):
    with another_version("REQUEST", "PING"):
        fleet.workers("old")
    fleet.plan(question("a"))
    assert "same version of haltline" in " ".join(project.cli("run", code=2).split())
    assert (project.states(), lab.seen()) == ({"a": "pending"}, [])


def test_a_request_that_reaches_a_worker_of_another_version_is_known_to_be_unsent(
    fleet, project, lab, tmp_path, monkeypatch
):
    """In a mixed fleet, one worker may run the workflow and another get its activity."""
    mixed = "from haltline.subagents.senders.temporal import shared, workflows\nshared.REQUEST += '.other'"
    (tmp_path / "sitecustomize.py").write_text(mixed)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    fleet.workers("one")
    fleet.plan(question("a"))
    (unit,) = haltline.run().units
    assert (project.fault("a"), lab.seen()) == (("provider_error", "no_worker"), [])
    assert "another version of haltline, and sent nothing" in unit.fault.message


def test_an_answer_that_was_left_with_a_worker_of_another_version_is_collected(fleet, project, lab, another_version):
    fleet.plan(question("a"))
    release = threading.Event()
    lab.on("a", gives({"n": 1}, after=release))
    with another_version("REQUEST", "PING"):
        old = fleet.workers("old")["old"]
        run = project.start("run")
    until(lab.seen)
    run.kill()
    run.wait()
    old.terminate()  # it finishes the request, but nobody is left who could end its workflow
    fleet.workers("new")
    release.set()
    (unit,) = haltline.resume().units
    assert (unit.result, len(lab.seen())) == ({"n": 1}, 1)


def test_a_provider_may_have_a_queue_of_its_own(fleet, project, lab):
    fleet.workers("one", task_queue="its-own")
    fleet.plan(question("a"))
    said = project.cli("run", code=2)
    assert "no worker answers" in said and "haltline worker" in said and project.states() == {"a": "pending"}
    fleet.plan(question("a"), provider={"task_queue": "its-own"})
    lab.on("a", gives({}))
    assert haltline.run().state == "done"


def test_no_server_is_said_with_how_to_start_one(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        project.plan(question("a"), executor={"temporal": {"address": f"127.0.0.1:{unused.getsockname()[1]}"}})
        assert "temporal server start-dev" in project.cli("run", code=2)


def test_a_bug_on_a_worker_is_not_taken_for_its_death(fleet, lab, tmp_path, monkeypatch):
    bug = f"from haltline.subagents.senders.temporal import worker\nworker._fit_to_travel = lambda *_: int('{KEY}-one')"
    (tmp_path / "sitecustomize.py").write_text(bug)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    fleet.workers("one")
    fleet.plan(question("a"))
    lab.on("a", gives({}))
    haltline.run()
    attempt = fleet.project.last("a")
    assert (fleet.project.fault("a"), len(lab.seen())) == (("internal_error", "exception"), 1)
    assert attempt.usage.output_tokens == 20 and "ValueError" in attempt.traceback and KEY not in attempt.traceback


def test_headers_and_a_key_from_a_command_stay_with_the_worker(fleet, project, lab):
    command = "echo x >> asked; echo dummy-token-9b41c07d-$(wc -l < asked)"
    fleet.workers("one", key_env=None, key_command=command, headers={"api-key": {"env": "LAB_KEY"}})
    fleet.plan(question("a"), provider={"key_command": "touch ran-here", "headers": {"api-key": {"env": "NOT_SET"}}})
    lab.on("a", lambda seen: Raw(401, {"message": str(seen.headers)}), gives({}))
    assert haltline.run().state == "done"
    assert [(sender(seen), seen.headers["api-key"]) for seen in lab.seen()] == [(n, f"{KEY}-one") for n in "12"]
    assert project.read("ran-here") is None
    kept = fleet.history() + project.stored()
    assert b"dummy-token-9b41c07d" not in kept
    assert KEY.encode() not in kept


def test_a_tools_pdf_travels_to_a_worker(fleet, project, lab):
    pdf = (REPOSITORY / "tests/documents/samples/invoice.pdf").read_bytes()
    project.write("a.pdf", pdf)
    fleet.workers("one")
    server = {"command": [sys.executable, str(REPOSITORY / "tests/support/servers/awkward.py")]}
    fleet.plan(question("a", tools=["s/act"]), mcp_servers={"s": server})
    lab.on("a", Says(calls=[("act", {"do": "show:a.pdf"})]), gives({}))
    assert haltline.run().state == "done"
    assert base64.b64encode(pdf).decode() in str(lab.seen()[-1].body)
