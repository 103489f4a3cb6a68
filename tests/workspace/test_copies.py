"""A private copy looks like the workspace, keeps what verify does to itself, and gives out only allowed files."""

import asyncio
import os
import py_compile
import random
import shutil
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
from project import brief, is_alive, until

from haltline import api
from haltline.briefs.expand import Unit
from haltline.briefs.load import load
from haltline.planner.workspace.copies import private_copy, remove_leftover_copies, why_no_copies
from haltline.planner.workspace.read import Files
from haltline.planner.workspace.verify import verify
from haltline.planner.workspace.write import Writer
from haltline.protocol.digest import digest
from haltline.protocol.errors import StorageError
from haltline.protocol.events import Change
from haltline.protocol.faults import Faulted
from haltline.system import watched

NOBODY = 65534
GIT = "git -c user.name=t -c user.email=t@example.com"


class Store(dict):
    def put(self, data):
        self[digest(data)] = data
        return digest(data)

    verbatim = dict.__getitem__


class Bench:
    def __init__(self, root):
        self.root, self.store = root, Store()
        root.mkdir(parents=True)

    def sh(self, script):
        return subprocess.run(script, shell=True, cwd=self.root, check=True, capture_output=True, text=True).stdout

    def change(self, path, text, mode=None):
        before = Files(self.root).digest(path)
        return Change(path, before, None if text is None else self.store.put(text.encode()), mode)

    def copy(self, *changes):
        return private_copy(Files(self.root), self.store, changes)

    async def verify(self, script, copy, sandbox=False, **more):
        plan = load(self.root, {"briefs": [{"id": "a", "verify": {"run": 'eval "$SCRIPT"', "sandbox": sandbox}}]})
        unit = Unit("a", plan.briefs["a"])
        return await verify(unit, None, self.root, {"PATH": os.defpath, "SCRIPT": script}, copy, **more)

    def run(self, script, *changes, allowed=(), sandbox=False):
        """The output of a script that must pass, and its side effects as texts."""

        async def work():
            async with self.copy(*changes) as copy:
                code, output = await self.verify(script, copy, sandbox)
                assert code == 0, output
                return output, await copy.side_effects(allowed)

        output, found = asyncio.run(work())
        texts = {name: data.decode() for name, data in self.store.items()}
        return output, {each.path: (texts.get(each.before), texts.get(each.after)) for each in found}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    if why := why_no_copies(Path(__file__).parent):
        pytest.skip(why)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    yield Bench(tmp_path / "a, b:c\\d" / "work")
    assert not list((tmp_path / "tmp").glob("haltline-*"))


def shows_changes_and_keeps_writes(bench, sandbox):
    bench.sh("mkdir venv d .haltline; echo venv > .gitignore; echo lib > venv/lib; echo old | tee a gone d/x")
    changes = [bench.change("a", "first\n"), bench.change("gone", None), bench.change("a", "second\n")]
    changes.append(bench.change("bin/tool", "echo tool\n", 0o755))
    script = f"cat '{bench.root}/a' venv/lib; bin/tool; ls . bin; id -u; rm -r d; mkdir d; touch litter .haltline/x"
    output, found = bench.run(script, *changes, allowed=["a", "d/"], sandbox=sandbox)
    assert output.split() == ["second", "lib", "tool", ".:", "a", "bin", "d", "venv", "bin:", "tool", str(os.getuid())]
    assert found == {"d/x": ("old\n", None)}
    assert bench.sh("cat a gone d/x; ls . .haltline") == "old\nold\nold\n.:\na\nd\ngone\nvenv\n\n.haltline:\n"


@pytest.mark.parametrize("sandbox", [False, True])
def test_it_shows_the_changes_and_keeps_the_writes(bench, sandbox):
    shows_changes_and_keeps_writes(bench, sandbox)


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
@pytest.mark.skipif(not Path("/usr/bin/python3").exists(), reason="needs a Python that any user can run")
@pytest.mark.parametrize("sandbox", [False, True])
def test_an_ordinary_user_gets_the_same(bench, sandbox):
    shows_changes_and_keeps_writes(bench, sandbox)  # imports all that is needed, from where only root may read
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chown(home, NOBODY, NOBODY)
        reaper = shutil.copy(watched._REAPER[-1], home)
        if (child := os.fork()) == 0:
            try:
                os.setgroups([])
                os.setgid(NOBODY)
                os.setuid(NOBODY)
                tempfile.tempdir = home
                watched._REAPER = ("/usr/bin/python3", "-I", "-S", reaper)
                theirs = Bench(Path(home, "work"))
                assert why_no_copies(theirs.root) is None
                shows_changes_and_keeps_writes(theirs, sandbox)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert not list(Path(home).glob("haltline-*"))


def test_only_allowed_files_come_out(bench):
    bench.sh("git init -q; mkdir src; echo '*.log' > .gitignore; echo old | tee other src/a src/b src/same")
    changes = [bench.change("src/new", "raw\n"), bench.change("src/.gitignore", "built\n"), bench.change("src/c", "c")]
    script = "echo tidy | tee other src/a src/new src/made src/x.log src/built; rm src/b src/c; touch src/same"
    assert bench.run(script, *changes, allowed=["src/"])[1] == {
        "src/a": ("old\n", "tidy\n"),
        "src/b": ("old\n", None),
        "src/c": ("c", None),
        "src/made": (None, "tidy\n"),
        "src/new": ("raw\n", "tidy\n"),
    }


@pytest.mark.parametrize("script", ["rm d/a; ln -s ../b d/a", "rm d/a; mkfifo d/a", "rm -r d; ln -s . d"])
@pytest.mark.parametrize("allowed", ["d/a", "d/"])
def test_a_link_or_a_special_file_is_a_fault(bench, script, allowed):
    bench.sh("mkdir d; touch d/a a b")
    with pytest.raises(Faulted, match="a link or a special file"):
        bench.run(script, allowed=[allowed])


def test_a_persons_edit_is_neither_taken_nor_overwritten(bench):
    bench.sh("echo old > a")

    async def work():
        async with bench.copy() as copy:
            await asyncio.sleep(0.02)  # a tick of the file system's clock
            bench.sh("echo mine > a")
            assert await copy.side_effects(["a"]) == []
            await bench.verify("echo tidy > a", copy)
            with pytest.raises(Faulted, match="a was edited"):
                await copy.side_effects(["a"])

    asyncio.run(work())


@pytest.mark.parametrize("seed", range(10))
def test_it_agrees_with_a_plain_folder(bench, seed):
    chance = random.Random(seed)
    names = ["a", "d/a", "d/b", "d/e/a", "f/a"]
    for name in chance.sample(names, 3):
        bench.sh(f"mkdir -p $(dirname {name}); echo real > {name}")
    changes = [bench.change(name, chance.choice([None, "laid\n"])) for name in chance.sample(names, 3)]
    steps = [f"mkdir -p $(dirname {name}); echo made > {name}" for name in names]
    steps += [f"rm -rf {name}" for name in (*names, "d", "d/e", "f")]
    show = "grep -r . .; echo; "
    output, found = bench.run(show + "; ".join([*chance.sample(steps, 5), show]), *changes, allowed=["./"])
    lines = output.splitlines()
    parts = lines[: lines.index("")], lines[lines.index("") + 1 : -1]
    before, after = (dict(f"{line[2:]}\n".split(":") for line in part) for part in parts)
    assert found == {name: (before.get(name), after.get(name)) for name in names if before.get(name) != after.get(name)}


@pytest.mark.parametrize("sandbox", [False, True])
@pytest.mark.parametrize("kind", ["repository", "subfolder", "worktree"])
def test_git_sees_the_change(bench, kind, sandbox):
    if kind == "worktree":
        bench.sh(f"git init -q ../r; cd ../r; {GIT} commit -q --allow-empty -m 0; git worktree add -q ../work")
    else:
        bench.sh("git init -q" if kind == "repository" else "git init -q ..")
    bench.sh(f"echo old | tee a b; git add .; {GIT} commit -qm 1")
    script = "git status -s .; git diff | tail -1"
    assert bench.run(script, bench.change("a", "new\n"), sandbox=sandbox)[0] == " M a\n+new\n"
    assert bench.sh("git status -s .") == ""


def test_old_bytecode_is_not_run(bench):
    bench.sh("echo 'print(1)' > m.py")
    py_compile.compile(bench.root / "m.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    assert bench.run(f"{sys.executable} -c 'import m'", bench.change("m.py", "print(2)\n"))[0] == "2\n"


def test_no_two_versions_have_the_same_size_and_second(bench):
    bench.sh("printf 0 > a")
    stamps = [bench.run("stat -c %Y a", bench.change("a", text))[0] for text in "123"]
    assert len({*stamps, bench.sh("stat -c %Y a")}) == 4


def test_a_landing_is_not_seen_from_a_mounted_copy(bench):
    bench.sh(f"git init -q; echo old | tee a gone; git add .; {GIT} commit -qm 1")
    changes = [bench.change("a", "new\n"), bench.change("gone", None), bench.change("d/b", "new\n")]
    writer = Writer(Files(bench.root), bench.store)
    look = "ls -A . d; cat a d/b; git status -s; git log --format=%s"
    wait = "touch ../began; until test -e ../go; do sleep 0.01; done"

    async def work():
        async with bench.copy(*changes) as copy:
            running = asyncio.create_task(bench.verify(f"{wait}; {look}", copy))
            await asyncio.to_thread(until, (bench.root.parent / "began").exists)
            await writer.write(changes)
            bench.sh(f"git add -A; {GIT} commit -qm 2")
            writer._staged(changes[2]).touch()  # as in the middle of a landing
            bench.sh("touch ../go")
            return (await running)[1]

    expected = bench.run(look, *changes)[0]
    assert asyncio.run(work()) == expected


def test_a_failure_to_mount_is_no_verdict(bench):
    async def work():
        async with bench.copy() as copy:
            assert await bench.verify("exit 1", copy) == (1, "")
            shutil.rmtree(next(Path(tempfile.gettempdir()).glob("haltline-copy-*/top")))
            await bench.verify("true", copy)

    with pytest.raises(StorageError, match="could not start verify"):
        asyncio.run(work())


def test_a_cancelled_verify_leaves_no_process_and_no_copy(bench):
    pid = bench.root.parent / "pid"

    async def linger():
        async with bench.copy() as copy:
            await bench.verify("setsid sh -c 'echo $$ > ../p; mv ../p ../pid; exec sleep 100' & sleep 100", copy)

    async def work():
        running = asyncio.create_task(linger())
        await asyncio.to_thread(until, pid.exists)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(work())
    assert not is_alive(pid.read_text().strip())


def test_only_this_workspaces_leftovers_are_removed(bench):
    async def die():
        async with bench.copy(bench.change("d/a", "x")):
            os.kill(os.getpid(), 9)

    if (child := os.fork()) == 0:
        try:
            asyncio.run(die())
        finally:
            os._exit(1)
    os.waitpid(child, 0)
    (left,) = Path(tempfile.gettempdir()).glob("haltline-copy-*")
    remove_leftover_copies(bench.root.parent)
    assert left.exists()
    remove_leftover_copies(bench.root)
    assert not left.exists()


def test_a_mount_inside_the_workspace_is_named(bench):
    bench.sh("mkdir 'big data'")
    code = "import pathlib, haltline.planner.workspace.copies as c; print(c.why_no_copies(pathlib.Path.cwd()))"
    said = bench.sh(f"bwrap --dev-bind / / --tmpfs \"$PWD/big data\" {sys.executable} -c '{code}'")
    assert "mounted at big data" in said


@pytest.mark.parametrize("isolated", [False, True])
def test_a_sandbox_finds_the_env_file_empty(bench, isolated):
    bench.sh("echo KEY=secret > .env")

    async def work():
        async with bench.copy() as copy:
            return await bench.verify("cat .env", copy if isolated else None, sandbox=True, env_file=".env")

    assert asyncio.run(work()) == (0, "")


def test_check_says_when_isolate_has_no_effect(project, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(project.root))
    project.plan(brief("a", isolate=True, verify="true"), brief("b", isolate=True))
    first, second = api.check("plan.yaml", project.root).warnings
    assert "verified in place" in first.message and "has no verify" in second.message
