"""Nothing of a `verify` outlives it, and trouble on this machine is never its verdict."""

import asyncio
import errno
import fcntl
import os
import resource
import signal
import subprocess
import sys
import threading
import time

import pytest
from lab import writes
from project import brief, is_alive, unconfined, until

import haltline
from haltline.system import watched
from haltline.system.waiting import off_the_loop
from haltline.workspace.write import sync

LINGER = "sh -c 'echo $$ >> pids; exec sleep 100'"
STRAYS = f"{LINGER} & timeout 100 {LINGER} & (env -i setsid {LINGER} &); touch pids; "
STRAYS += "until test $(wc -l < pids) = 3; do sleep 0.01; done; touch ready; "


def run(script, folder, timeout=20):
    return watched.run(["/bin/sh", "-c", script], folder, {"PATH": os.defpath}, timeout, end_daemons=True)


def survivors(folder):
    pids = (folder / "pids").read_text().split()
    assert len(pids) == 3
    return [pid for pid in pids if is_alive(pid)]


@pytest.mark.parametrize(
    ("ending", "timeout", "code"), [("true", 20, 0), ("exit 7", 20, 7), ("kill -9 0", 20, -9), ("sleep 100", 1, None)]
)
def test_all_that_it_started_is_gone_and_nothing_else(tmp_path, ending, timeout, code):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        assert asyncio.run(run(STRAYS + ending, tmp_path, timeout))[0] == code
        assert survivors(tmp_path) == [] and bystander.poll() is None


@pytest.mark.parametrize(("ending", "timeout"), [("true", 20), ("sleep 100", 1)])
def test_where_orphans_cannot_be_adopted_the_session_and_its_descendants_end(tmp_path, monkeypatch, ending, timeout):
    *python, reaper = watched._REAPER
    as_on_a_mac = f"import ctypes, runpy, sys; sys.platform = 'darwin'; runpy.run_path({reaper!r}, run_name='__main__')"
    monkeypatch.setattr(watched, "_REAPER", (*python, "-c", as_on_a_mac))
    strays = STRAYS.replace(f"(env -i setsid {LINGER} &)", f"(timeout 100 setsid -w {LINGER} &)")
    asyncio.run(run(strays + ending, tmp_path, timeout))
    until(lambda: not survivors(tmp_path), 10)


def test_where_the_kernel_sets_no_limit_a_reader_of_documents_ends_itself():
    code = "import threading, time; from haltline.documents.child import end_beyond; import resource as r;"
    code += "now = r.getrusage(r.RUSAGE_SELF).ru_maxrss * 1024;"
    code += "threading.Thread(target=end_beyond, args=(now + 10**7,), daemon=True).start(); time.sleep(0.1);"
    code += "print('alive', flush=True); taken = b'x' * (now + 2 * 10**7); time.sleep(20)"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert (ended.returncode, ended.stdout) == (-signal.SIGKILL, b"alive\n")


def test_a_sync_also_empties_the_drives_cache_where_that_takes_a_call_of_its_own(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda *args: asked.append(args))
    with (tmp_path / "file").open("wb") as stream:
        sync(stream.fileno())
        assert asked == [(stream.fileno(), 51)]


async def cancel_again_and_again(task):
    while not task.done():
        task.cancel()
        await asyncio.sleep(0)
    assert task.cancelled()


def test_all_is_gone_before_a_cancellation_takes_effect(tmp_path):
    async def main():
        task = asyncio.create_task(run(STRAYS + "sleep 100", tmp_path))
        await asyncio.to_thread(until, (tmp_path / "ready").exists)
        await cancel_again_and_again(task)
        assert survivors(tmp_path) == []

    asyncio.run(main())


def test_work_off_the_loop_ends_before_a_cancellation_takes_effect():
    ended = []

    async def main():
        task = asyncio.create_task(off_the_loop(lambda: ended.append(time.sleep(0.1))))
        await asyncio.sleep(0)
        await cancel_again_and_again(task)
        assert ended

    asyncio.run(main())


def test_the_command_gets_the_usual_signals_and_no_input(tmp_path):
    assert asyncio.run(run("cat; yes | head -1", tmp_path)) == (0, "y\n")


def test_running_out_of_descriptors_is_raised_and_leaks_none(tmp_path):
    async def main():
        limits, outcomes = resource.getrlimit(resource.RLIMIT_NOFILE), set()
        for spare in range(10):
            with open(os.devnull) as probe:  # noqa: PTH123
                first_free = probe.fileno()
            resource.setrlimit(resource.RLIMIT_NOFILE, (first_free + spare, limits[1]))
            try:
                outcomes.add((first_free, await run("true", tmp_path)))
            except OSError as error:
                outcomes.add((first_free, error.errno))
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert outcomes - {(first_free, (0, ""))} == {(first_free, errno.EMFILE)}

    asyncio.run(main())


def test_a_verify_that_ended_while_haltline_was_suspended_is_not_timed_out(project, lab):
    verify = {"run": "touch ../began; until test -e ../go; do sleep 0.02; done", "timeout": 1, "sandbox": False}
    project.plan(brief("a", verify=verify))
    lab.on("a", writes({"a.txt": "a"}))
    child = project.start("run")
    until(lambda: project.read("../began") is not None)
    child.send_signal(signal.SIGSTOP)
    project.write("../go", "")
    time.sleep(1.2)
    child.send_signal(signal.SIGCONT)
    assert (child.wait(20), project.states()) == (0, {"a": "done"})


@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENOMEM])
def test_machine_trouble_in_a_write_halts_nothing(project, lab, monkeypatch, number):
    def run_out(_):
        raise OSError(number, os.strerror(number))

    project.plan(brief("a"))
    lab.on("a", writes({"a.txt": "a"}))
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", run_out)
        project.cli("run", code=3)
    assert (project.states(), project.read("a.txt")) == ({"a": "pending"}, None)
    assert (haltline.resume().state, len(lab.seen())) == ("done", 1)


def test_a_verify_whose_watcher_is_killed_gives_no_verdict(project, lab):
    project.plan(brief("a", verify=unconfined("test -e ../once || { touch ../once; kill -9 $PPID; sleep 100; }")))
    lab.on("a", writes({"a.txt": "a"}))
    assert "haltline resume" in project.cli("run", code=3)
    assert (project.states(), project.read("a.txt")) == ({"a": "pending"}, None)
    assert (haltline.resume().state, len(lab.seen())) == ("done", 1)


def test_files_are_not_synced_on_the_event_loop(project, lab, monkeypatch):
    threads = []
    monkeypatch.setattr(os, "fsync", lambda _: threads.append(threading.current_thread()))
    project.write("a.txt", "old")
    project.plan(brief("a", verify=unconfined("false")))
    lab.on("a", writes({"a.txt": "a"}))
    haltline.run()
    assert len([thread for thread in threads if thread is not threading.current_thread()]) == 4
