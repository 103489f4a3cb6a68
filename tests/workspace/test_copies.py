"""What a command did is read alike from all three trees, and an overlay looks like the workspace."""

import asyncio
import os
import py_compile
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
from confining import confine_by, need_copies
from project import brief, is_alive, until

from haltline import api
from haltline.planner.engine.restore import clear_up_after_verify
from haltline.protocol.config import Sandbox
from haltline.protocol.digest import digest
from haltline.protocol.errors import StorageError
from haltline.protocol.events import Change
from haltline.protocol.faults import Faulted
from haltline.protocol.secrets import Secrets
from haltline.subagents.coding.workplace import Launch
from haltline.system import watched
from haltline.workspace.parts import Workspace
from haltline.workspace.read import Files
from haltline.workspace.sandbox.running import Command, Runner
from haltline.workspace.trees.changes import ChangeReader
from haltline.workspace.trees.copies import Overlay, PlainCopy, Start, versions_of
from haltline.workspace.trees.in_place import InPlace, Safe
from haltline.workspace.trees.scan import Scope
from haltline.workspace.trees.tree import VERIFY, new_folder, remove
from haltline.workspace.write import Writer

every_tree = pytest.mark.parametrize("bench", [Overlay, PlainCopy, InPlace], indirect=True)
GIT = "git -c user.name=t -c user.email=t@example.com"


class Store(dict):
    def put(self, data):
        self[digest(data)] = data
        return digest(data)

    verbatim = dict.__getitem__


class Bench:
    def __init__(self, root, kind):
        self.root, self.kind, self.store = root, kind, Store()
        root.mkdir(parents=True)

    def sh(self, script):
        return subprocess.run(script, shell=True, cwd=self.root, check=True, capture_output=True, text=True).stdout

    def change(self, path, text, mode=None):
        before = Files(self.root).digest(path)
        return Change(path, before, None if text is None else self.store.put(text.encode()), mode)

    @asynccontextmanager
    async def tree(self, *changes, allowed=(), has_strays=False):
        files, folder, safe = Files(self.root), new_folder(self.root, VERIFY), Safe(self.root)
        self.workspace = Workspace(
            files, None, None, safe, Secrets(), {"PATH": os.defpath, "HOME": os.environ["HOME"]}, {}, False
        )
        scope = Scope("verify", allowed, has_strays=has_strays)
        scope.also_name(change.path for change in changes)
        try:
            if self.kind is InPlace:
                await Writer(files, self.store).write([change for change in changes if not change.is_empty])
                tree = InPlace(self.root, folder, [])
                tree.make(files, scope, safe)
            else:
                tree = self.kind(self.root, folder, Start(files.withheld()))
                tree.make(versions_of(files, self.store, changes))
            self.reader = ChangeReader(tree, files, scope)
            yield tree
        finally:
            remove(folder)
            safe.close()

    async def verify(self, script, tree, sandbox=False):
        output = watched.Output()
        runner = Runner(self.workspace, tree, Sandbox() if sandbox else None, output)
        ended = await runner.run(Command("verify", [script], Launch(["sh", "-c", script], {}), is_the_users=True))
        return ended.exit_code, output.text()

    def run(self, script, *changes, sandbox=False, **scope):
        """The output of a script that must pass, and its side effects as texts."""

        async def work():
            async with self.tree(*changes, **scope) as tree:
                code, output = await self.verify(script, tree, sandbox)
                assert code == 0, output
                return output, self.reader.read()

        output, self.reading = asyncio.run(work())
        if self.reading.objection:
            raise self.reading.objection
        texts = {name: data.decode() for name, data in self.reader.unstored.items()}
        return output, {each.path: (texts.get(each.before), texts.get(each.after)) for each in self.reading.changes}


@pytest.fixture
def bench(request, tmp_path, monkeypatch):
    kind = getattr(request, "param", Overlay)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    made = Bench(tmp_path / "a, b:c\\d" / "work", kind)
    if kind is Overlay:
        need_copies(made.root)
    yield made
    assert not list((tmp_path / "tmp").glob("haltline-*"))


# A script, and what it changed: each file's text before and after, and its new mode. Or else the objection to it.
DEEDS = {
    "an edit": ("echo new > d/a", {"d/a": ("old\n", "new\n", None)}),
    "an edit that keeps the size and the time": (
        "touch -r d/a t; echo new > d/a; touch -r t d/a; rm t",
        {"d/a": ("old\n", "new\n", None)},
    ),
    "a new file": ("mkdir d/e; echo new > d/e/x", {"d/e/x": (None, "new\n", None)}),
    "a deletion": ("rm -r d", {"d/a": ("old\n", None, None), "d/link": "link"}),
    "a move": ("mv d/a d/b", {"d/a": ("old\n", None, None), "d/b": (None, "old\n", None)}),
    "a folder in a file's place": (
        "rm d/a; mkdir d/a; echo new > d/a/x",
        {"d/a": ("old\n", None, None), "d/a/x": (None, "new\n", None)},
    ),
    "a mode": ("chmod 750 d/a", {"d/a": ("old\n", "old\n", 0o750)}),
    "a mode and an edit": ("chmod 600 d/a; echo new > d/a", {"d/a": ("old\n", "new\n", 0o600)}),
    "a stray": ("echo new > other", {"other": ("old\n", "new\n", None)}),
    "a stray made executable": ("chmod 755 other", {"other": ("old\n", "old\n", 0o755)}),
    "nothing that counts": ("mkdir d/.tox; touch d/a d/x.log d/.tox/x; chmod 664 other; ln -sf a d/link", {}),
    "a link": ("ln -sf ../other d/a", {"d/a": "link"}),
    "another target": ("ln -sf b d/link", {"d/link": "link"}),
    "a pipe": ("mkfifo d/pipe", {"d/pipe": "link"}),
    "a huge file": ("truncate -s 21M d/huge", {"d/huge": "too_large"}),
}


@every_tree
@pytest.mark.parametrize("deed", DEEDS)
def test_each_tree_gives_the_same_account(bench, deed):
    script, expected = DEEDS[deed]
    bench.sh("mkdir d; echo old | tee d/a other; chmod 644 d/a other; ln -s a d/link; echo '*.log' > .gitignore")
    with suppress(Faulted):
        bench.run(script, allowed=["d/"], has_strays=True)
    texts = {name: data.decode() for name, data in bench.reader.unstored.items()}
    found = {
        each.path: (texts.get(each.before), texts.get(each.after), each.new_mode) for each in bench.reading.changes
    }
    for path in bench.reading.left_out:
        found[path] = bench.reading.objection.fault.cause
    assert found == expected


@pytest.mark.parametrize("way", ["namespaces", "old bubblewrap"])
@pytest.mark.parametrize("sandbox", [False, True])
def test_an_overlay_shows_the_changes_and_keeps_the_writes(bench, monkeypatch, sandbox, way):
    confine_by(way, bench.root, monkeypatch)
    bench.sh("mkdir venv d .haltline; echo venv > .gitignore; echo lib > venv/lib; echo old | tee a gone d/x")
    changes = [bench.change("a", "first\n"), bench.change("gone", None), bench.change("a", "second\n")]
    changes.append(bench.change("bin/tool", "echo tool\n", 0o755))
    script = f"cat '{bench.root}/a' venv/lib; bin/tool; ls . bin; id -u; rm -r d; mkdir d"
    script += "; touch litter; mkdir .haltline; touch .haltline/x"
    output, found = bench.run(script, *changes, allowed=["a", "d/"], sandbox=sandbox)
    assert output.split() == ["second", "lib", "tool", ".:", "a", "bin", "d", "venv", "bin:", "tool", str(os.getuid())]
    assert found == {"d/x": ("old\n", None)}
    assert bench.sh("cat a gone d/x; ls . .haltline") == "old\nold\nold\n.:\na\nd\ngone\nvenv\n\n.haltline:\n"


@every_tree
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


@every_tree
@pytest.mark.parametrize("script", ["rm d/a; ln -s ../b d/a", "rm d/a; mkfifo d/a", "rm -r d; ln -s . d"])
@pytest.mark.parametrize("allowed", ["d/a", "d/"])
def test_a_link_or_a_special_file_is_a_fault(bench, script, allowed):
    bench.sh("mkdir d; touch d/a a b")
    with pytest.raises(Faulted, match="a link or special file"):
        bench.run(script, allowed=[allowed])


def test_a_persons_edit_is_neither_taken_nor_overwritten(bench):
    bench.sh("echo old > a")

    async def work():
        async with bench.tree(allowed=["a"]) as copy:
            await asyncio.sleep(0.02)  # a tick of the file system's clock
            bench.sh("echo mine > a")
            assert bench.reader.read().changes == []
            await bench.verify("echo tidy > a", copy)
            assert bench.reader.read().edited_meanwhile == ["a"]

    asyncio.run(work())


@every_tree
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
        async with bench.tree(*changes) as copy:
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
        async with bench.tree() as copy:
            assert await bench.verify("exit 1", copy) == (1, "")
            shutil.rmtree(next(Path(tempfile.gettempdir()).glob("haltline-verify-*/top")))
            await bench.verify("true", copy)

    with pytest.raises(StorageError, match="could not start verify"):
        asyncio.run(work())


def test_a_cancelled_verify_leaves_no_process_and_no_copy(bench):
    pid = bench.root.parent / "pid"

    async def linger():
        async with bench.tree() as copy:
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
        async with bench.tree(bench.change("d/a", "x")):
            os.kill(os.getpid(), 9)

    if (child := os.fork()) == 0:
        try:
            asyncio.run(die())
        finally:
            os._exit(1)
    os.waitpid(child, 0)
    (left,) = Path(tempfile.gettempdir()).glob("haltline-verify-*")
    clear_up_after_verify(bench.root.parent, print)
    assert left.exists()
    clear_up_after_verify(bench.root, print)
    assert not left.exists()


def test_a_mount_inside_the_workspace_is_named(bench):
    bench.sh("mkdir 'big data'")
    code = "import haltline.workspace.sandbox.support as s; print(s.support(s.Path.cwd()))"
    said = bench.sh(f"bwrap --dev-bind / / --tmpfs \"$PWD/big data\" {sys.executable} -c '{code}'")
    assert "mounted at big data" in said


def test_check_says_when_isolate_has_no_effect(project, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(project.root))
    project.plan(brief("a", isolate=True, verify="true"), brief("b", isolate=True))
    first, second = api.check("plan.yaml", project.root).warnings
    assert "verified in place" in first.message and "has no verify" in second.message
