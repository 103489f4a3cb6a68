"""Where a coding agent runs, with shell scripts for agents."""

import asyncio
import os
import random
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from confining import confine_by
from project import KEY, REPOSITORY, brief, until

from haltline.briefs.load import load
from haltline.planner.attempts import workplace as module
from haltline.planner.engine.open import open_engine
from haltline.protocol import events as ev
from haltline.protocol.errors import StorageError
from haltline.protocol.faults import Faulted
from haltline.subagents.coding.workplace import Launch
from haltline.system import watched
from haltline.workspace.sandbox import running
from haltline.workspace.trees import changes

COMMIT = "git init -q; git add -A; git -c user.name=t -c user.email=t@example.invalid commit -qm first"
NOBODY = 65534
# Each is a kind of system, and whether the agent is confined.
WAYS = {"sandbox": ("namespaces", True), "overlay": ("namespaces", False), "plain": ("landlock", False)}
EVERY_WAY = list(WAYS)
every_way = pytest.mark.parametrize("desk", EVERY_WAY, indirect=True)


class Desk:
    """Unit "a" of a real engine. Each `open` is a new attempt."""

    def __init__(self, root):
        self.root, self.told = root, []
        self.worked, self.changes, self.attempts = {}, (), 0

    def sh(self, script):
        return subprocess.run(["sh", "-ec", script], cwd=self.root, check=True, stdout=subprocess.PIPE).stdout.decode()

    @asynccontextmanager
    async def engine(self):
        async with open_engine(load(self.root, "plan.yaml"), self.told.append, asyncio.Event(), sends=False) as engine:
            try:
                yield engine
            finally:
                attempts = engine.recorder.state.of("a").attempts
                self.attempts, self.changes = len(attempts), attempts[-1].worked if attempts else ()
                self.ignored = attempts[-1].ignored if attempts else ()
                self.links = attempts[-1].links if attempts else ()
                text = {None: None}
                for name in {name for change in self.changes for name in (change.before, change.after) if name}:
                    text[name] = engine.recorder.contents.verbatim(name).decode("latin-1")
                self.worked = {change.path: (text[change.before], text[change.after]) for change in self.changes}

    @asynccontextmanager
    async def open(self, start=(), seen=(), resumes=False):
        async with self.engine() as engine:
            recorder, unit = engine.recorder, next(engine.catalog.units())
            earlier = len(recorder.state.of("a").attempts)

            def ensure_started():
                if len(recorder.state.of("a").attempts) == earlier and not resumes:
                    recorder.record("a", ev.Started("plan", ev.Fingerprint("lab/m", 1, {}), agent="command"))
                    recorder.record("a", ev.Worked(tuple(start)))

            digests = {path: recorder.contents.put((self.root / path).read_bytes()) for path in seen}
            async with module.agent_workplace(engine, "a", unit, digests, start, ensure_started) as workplace:
                self.recorder = recorder
                yield workplace

    def run(self, script, start=(), needs=()):
        async def work():
            async with self.open(start) as workplace:
                ended = await shell(workplace, script, needs)
                assert ended.exit_code == 0, workplace.output()
                return ended.stdout

        return asyncio.run(work())


async def shell(workplace, script, needs=()):
    async def launch(_):
        return Launch(["sh", "-ec", script], {})

    return await workplace.run(launch, needs)


async def printed(workplace, word):
    async with asyncio.timeout(60):
        while word not in workplace.output():
            await asyncio.sleep(0.01)


def processes_with(word):
    return [
        line for line in subprocess.check_output(["ps", "-eww", "-o", "args"], text=True).split("\n") if word in line
    ]


@pytest.fixture
def desk(project, request, monkeypatch, tmp_path):
    way = getattr(request, "param", "sandbox")
    (tmp_path / "copies").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "copies"))
    monkeypatch.setenv("TMPDIR", tempfile.tempdir)
    confine_by(WAYS[way][0], project.root, monkeypatch)

    def plan(*allowed, network=False, **top):
        agent = {"command": ["sh"], "sandbox": WAYS[way][1], "network": network}
        project.plan(brief("a", agent=agent, allowed_files=list(allowed or ["src/"])), **top)

    made = Desk(project.root)
    made.plan, made.way = plan, way
    plan()
    made.sh("mkdir src; echo old | tee src/a src/b other; printf 'build/\\n*.log\\n' > .gitignore")
    yield made
    assert not list((tmp_path / "copies").glob("haltline-agent-*"))


@every_way
def test_the_change_is_recorded_and_the_workspace_stays(desk):
    desk.sh(COMMIT)
    desk.run(
        "echo new > src/a; rm src/b; printf '\\0\\377' > 'src/é -x'; echo x > src/tool; chmod 755 src/tool; "
        "touch other; echo x > stray; mkdir -p build/x src/__pycache__ .mypy_cache;"
        "touch build/x/y src/__pycache__/a .mypy_cache/a x.log"
    )
    assert desk.worked == {
        "src/a": ("old\n", "new\n"),
        "src/b": ("old\n", None),
        "src/é -x": (None, "\0\xff"),
        "src/tool": (None, "x\n"),
        "stray": (None, "x\n"),
    }
    assert {change.path: change.mode for change in desk.changes}["src/tool"] == 0o755
    assert desk.sh("git status --porcelain --ignored") == "!! .haltline/\n"


@every_way
def test_it_goes_on_from_a_change(desk):
    desk.run("echo new | tee src/a src/made src/extra; rm src/b")
    start = desk.changes
    assert desk.run("ls src; cat src/a", start).split() == ["a", "extra", "made", "new"]
    assert desk.attempts == 1  # with nothing new, nothing is put on record
    desk.sh("echo theirs > src/a")
    desk.run("rm src/extra; echo old > src/b; echo more >> src/a", start)
    assert desk.worked == {"src/a": ("old\n", "new\nmore\n"), "src/made": (None, "new\n")}


@every_way
def test_haltline_serves_on_the_agents_loopback(desk):
    ask = "import socket, sys; print(socket.create_connection(('127.0.0.1', int(sys.argv[1]))).recv(9), input())"

    async def work():
        async with desk.open() as workplace:
            servers = []

            def greet(_, writer):
                writer.write(b"hello")
                writer.close()

            async def launch(listening):
                servers.append(await asyncio.start_server(greet, sock=listening))
                (workplace.home / "in").write_text("typed\n")
                code = f"{ask}; sys.exit('last words')"
                return Launch([sys.executable, "-c", code, str(listening.getsockname()[1])], {}, workplace.home / "in")

            ended = await workplace.run(launch)
            servers[0].close()
            assert (ended.exit_code, ended.stdout) == (1, "b'hello' typed\n")
            assert "last words" in workplace.output() and "typed" in workplace.output()

    asyncio.run(work())


def test_a_new_mode_is_part_of_the_change_and_is_gone_on_from(desk):
    desk.run("chmod 755 src/a")
    desk.run("test -x src/a; echo new > src/a", desk.changes)
    assert (desk.worked, desk.changes[0].new_mode) == ({"src/a": ("old\n", "new\n")}, 0o755)


def test_a_missing_program_is_the_agents_fault(desk):
    async def launch(_):
        return Launch(["no-such-agent"], {})

    async def work():
        async with desk.open() as workplace:
            await workplace.run(launch)

    with pytest.raises(Faulted, match="no-such-agent could not be started: No such file"):
        asyncio.run(work())


@every_way
@pytest.mark.parametrize("keys", ["echo $KEYS > .env", "echo $KEYS > src/keys; ln -s src/keys .env; ln src/keys twin"])
def test_neither_keys_nor_ledger_are_in_the_copy(desk, keys, monkeypatch):
    desk.sh(f"KEYS=OTHER=from-the-file; {keys}")
    desk.plan(env_file=".env")
    for name in ("ANTHROPIC_MODEL", "OPENAI_BASE_URL", "http_proxy", "GITHUB_TOKEN"):
        monkeypatch.setenv(name, "http://127.0.0.1/from-outside")
    said = desk.run("env; ls -A; cat .env src/* twin || true; echo x > .env")
    assert "PATH=" in said and not [
        word for word in (KEY, "from-the-file", "from-outside", ".haltline") if word in said
    ]
    assert desk.worked == {} and desk.sh("cat .env") == "OTHER=from-the-file\n"


def test_what_a_sandbox_shows_of_the_home(desk, tmp_path, monkeypatch):
    desk.sh("cd ..; mkdir .claude .codex .ssh mine .rustup; echo toolchain > .rustup/x; echo A=private > keys")
    desk.sh("cd ..; echo private | tee .claude/x .claude.json .codex/x .ssh/x mine/x .netrc copies/other")
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "mine"))
    desk.plan(env_file="../keys")
    script = "cat ~/.rustup/x; cd ..; cat .claude/x .claude.json .codex/x .ssh/x mine/x .netrc keys copies/other || :"
    script += "; touch outside; touch .rustup/y || echo read-only; test -S s || echo no-socket; touch /tmp/x $HOME/x"
    with socket.socket(socket.AF_UNIX) as own:
        own.bind(str(tmp_path / "s"))
        assert desk.run(script, needs=[tmp_path]).split() == ["toolchain", "read-only", "no-socket"]
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize("network", [False, True])
def test_a_sandbox_has_its_own_processes_and_network(desk, network):
    desk.plan(network=network)
    net, pids = desk.run("readlink /proc/self/ns/net /proc/self/ns/pid").split()
    assert (net == str(Path("/proc/self/ns/net").readlink())) == network
    assert pids != str(Path("/proc/self/ns/pid").readlink())


@every_way
def test_git_works_and_its_changes_are_dropped(desk):
    desk.sh(COMMIT)
    script = "echo new > src/a; git stash -q; cat src/a; git stash pop -q; git diff --name-only; git commit -qam second"
    assert desk.run(f"{script}; git status --short; git log --format=%s").split() == ["old", "src/a", "second", "first"]
    assert desk.worked == {"src/a": ("old\n", "new\n")} and desk.sh("git log --all --format=%s") == "first\n"


@pytest.mark.parametrize("desk", ["sandbox", "overlay"], indirect=True)
def test_git_works_in_a_linked_work_tree(desk):
    desk.sh(f"{COMMIT}; git worktree add -q ../linked")
    desk.root = desk.root.with_name("linked")
    assert desk.run("echo new > src/a; git commit -qam second; git log --format=%s").split() == ["second", "first"]
    assert list(desk.worked) == ["src/a"] and desk.sh("git log --all --format=%s") == "first\n"


@pytest.mark.parametrize("in_git", [False, True])
def test_only_an_allowed_rule_hides_a_file(desk, in_git):
    desk.sh(COMMIT if in_git else ":")
    script = "printf 'stray\\nother\\n' >> .gitignore; mkdir build; echo x | tee stray other build/kept build/not"
    desk.run(script)
    assert set(desk.worked) == {".gitignore", "stray", "other"}
    desk.plan(".gitignore", "build/kept")
    desk.run(script)
    assert set(desk.worked) == {".gitignore", "build/kept", "other"}


@every_way
def test_a_persons_edit_meanwhile_is_not_taken_for_the_start(desk):
    async def work():
        async with desk.open(seen=["src/a"]) as workplace:
            await shell(workplace, "echo new | tee src/a src/b; touch other")
            desk.sh("echo theirs | tee src/a src/b")
            await workplace.save()
            desk.sh("echo theirs > other")

    asyncio.run(work())
    assert desk.worked == {"src/a": ("old\n", "new\n"), "src/b": (None, "new\n")}


@pytest.mark.parametrize("desk", ["sandbox", "plain"], indirect=True)
@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("ln -s a src/link; truncate -s 30M src/more", "src/link, a link"),
        ("truncate -s 30M src/huge", "larger than the limit"),
        ("touch 'src/a\nb'", "control character"),
        ("touch src/$(printf '\\377')", "not UTF-8"),
        ("mkdir many; cd many; seq 2000 | xargs touch", "more than 200 files"),
        ("mkdir -p src/$(seq -s/ 150)", "nested more than"),
    ],
)
def test_what_no_change_can_hold_is_a_fault_and_the_rest_is_kept(desk, script, words):
    desk.sh(f"ln -s src link; {COMMIT}")
    with pytest.raises(Faulted, match=words):
        desk.run(f"echo new > src/b; {script}")
    assert desk.worked["src/b"] == ("old\n", "new\n") and len(desk.worked) <= 201


@every_way
@pytest.mark.parametrize(
    ("script", "link"),
    [
        ("ln -s a src/link", "src/link"),
        ("rm link", "link"),
        ("rm link; mkdir link; touch link/x", "link"),
        ("mkfifo src/pipe", "src/pipe"),
    ],
)
def test_a_link_is_on_record_beside_the_change_so_that_it_can_be_dropped(desk, script, link):
    desk.sh(f"ln -s src link; {COMMIT}")
    desk.run(f"echo new > src/b; {script}")
    assert (desk.worked, desk.links) == ({"src/b": ("old\n", "new\n")}, (link,))


@every_way
def test_a_link_or_a_huge_file_that_is_only_touched_is_no_change(desk):
    desk.sh("ln -s src link; truncate -s 21M huge")
    desk.run("rm link; ln -s src link; touch huge")
    assert desk.attempts == 0


@every_way
def test_cancelling_ends_every_process_and_keeps_the_work(desk):
    mark = f"sleep 600.{time.time_ns()}"

    async def work():
        async with desk.open() as workplace:
            task = asyncio.create_task(shell(workplace, f"setsid {mark} & echo new > src/a; echo ready; {mark}"))
            await printed(workplace, "ready")
            assert processes_with(mark)
            asyncio.current_task().cancel()
            await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(work())
    assert not processes_with(mark) and desk.worked == {"src/a": ("old\n", "new\n")}


KILLED = """
import asyncio, pathlib, sys
from test_workplace import Desk, printed, shell
async def work():
    desk = Desk(pathlib.Path.cwd())
    async with desk.open(seen=["src/a"]) as workplace:
        await shell(workplace, "echo saved > src/b")
        await workplace.save()
        await desk.recorder.durable()
        task = asyncio.create_task(shell(workplace, sys.argv[1]))
        await printed(workplace, "ready")
        print("ready", flush=True)
        await task
asyncio.run(work())
"""


@every_way
def test_the_next_writer_records_what_kill_9_left(desk, project):
    mark = f"sleep 600.{time.time_ns()}"
    script = f"setsid {mark} & echo new > src/a; rm other; echo ready; {mark}"
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), str(REPOSITORY / "tests/support")])}
    child = subprocess.Popen([sys.executable, "-c", KILLED, script], env=env, stdout=subprocess.PIPE)
    project.children.append(child)
    assert child.stdout.readline() == b"ready\n"
    child.kill()
    child.wait()
    desk.sh("echo theirs > src/a")
    until(lambda: not processes_with(mark))
    asyncio.run(reopen(desk))
    assert desk.worked == {"src/a": ("old\n", "new\n"), "src/b": ("old\n", "saved\n"), "other": ("old\n", None)}


async def reopen(desk):
    async with desk.engine():
        pass


def test_a_full_disk_is_no_fault_and_loses_nothing(desk, monkeypatch):
    def no_room(*_, **__):
        raise OSError(28, "No space left on device")

    async def work():
        async with desk.open() as workplace:
            await shell(workplace, "echo new > src/a")
            await workplace.save()
            usage = shutil.disk_usage("/")._replace(free=0)
            patch.setattr(shutil, "disk_usage", lambda _: usage)
            with pytest.raises(StorageError, match="is full"):
                await shell(workplace, "echo new > src/b; exit 1")
            patch.setattr(changes.ChangeReader, "read", no_room)

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="No space left"):
        asyncio.run(work())
    assert list(desk.worked) == ["src/a"]
    asyncio.run(reopen(desk))
    assert list(desk.worked) == ["src/a", "src/b"]


def test_a_paused_attempt_goes_on_without_what_was_set_aside(desk):
    desk.run("echo new | tee src/a stray")

    async def work():
        async with desk.open([change for change in desk.changes if change.path == "src/a"], resumes=True):
            pass

    asyncio.run(work())
    assert (desk.attempts, list(desk.worked)) == (1, ["src/a"])


def test_an_allowed_rule_can_bring_a_file_back(desk):
    desk.sh(COMMIT)
    desk.plan(".gitignore", "src/")
    desk.run("echo '*.log' > .gitignore; mkdir src/build; touch src/build/x src/build/x.log")
    assert (list(desk.worked), desk.ignored) == ([".gitignore", "src/build/x", "src/build/x.log"], ("src/build/x.log",))


def test_git_works_in_a_repositorys_subfolder(desk):
    desk.sh(f"mkdir -p ../top/inner; cp -r . ../top/inner; cd ../top; echo x > above; {COMMIT}")
    desk.root = desk.root.parent / "top/inner"
    assert desk.run("echo new > src/a; git status --short; git commit -qam second").split() == ["M", "src/a"]
    assert list(desk.worked) == ["src/a"] and desk.sh("git log --format=%s") == "first\n"


def test_a_python_in_the_temporary_folder_works(desk, tmp_path, monkeypatch):
    desk.sh(f"{shlex.quote(sys.executable)} -m venv --without-pip ../venv")
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin:{os.environ['PATH']}")
    assert desk.run("python -c 'import sys; print(sys.prefix)'") == f"{tmp_path}/venv\n"


def as_an_ordinary_user(desk):
    desk.sh(f"mkdir -p d/e; echo old > d/e/x; {COMMIT}")
    desk.run("mv d src/d; mkdir d; echo new > src/a; git add -A; git commit -qm second; test ! -e .haltline")
    assert desk.worked == {"d/e/x": ("old\n", None), "src/a": ("old\n", "new\n"), "src/d/e/x": (None, "old\n")}

    async def work():
        async with desk.open() as workplace:
            await shell(workplace, "echo saved > src/a")
            await workplace.save()
            await shell(workplace, "chmod 0 src")

    with pytest.raises(Faulted, match="cannot be read"):
        asyncio.run(work())
    assert desk.worked == {"src/a": ("old\n", "saved\n")}
    assert not list(Path(tempfile.gettempdir()).glob("haltline-agent-*"))


@every_way
def test_an_ordinary_user(desk):
    if os.geteuid() != 0:
        as_an_ordinary_user(desk)
        return
    if not Path("/usr/bin/python3").exists():
        pytest.skip("needs a Python that any user can run")
    desk.run("touch build.log")  # imports all that is needed, from where only root may read
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        desk.sh(f"rm -r .haltline; cp -r . {home}/work; cp {watched._REAPER[-1]} {running._STARTER} {home}")
        desk.sh(f"chown -R {NOBODY}:{NOBODY} {home}")
        if (child := os.fork()) == 0:
            try:
                os.setgroups([])
                os.setgid(NOBODY)
                os.setuid(NOBODY)
                os.environ.update(HOME=home, PATH=os.defpath)
                tempfile.tempdir, sys.executable = home, "/usr/bin/python3"
                watched._REAPER = (sys.executable, "-I", "-S", f"{home}/reaper.py")
                running._STARTER = Path(home, "starter.py")
                as_an_ordinary_user(Desk(Path(home, "work")))
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0


def random_steps(chance, count):
    def path():
        return "/".join(["src", *chance.choices(["a", "b", "c d"], k=chance.randint(1, 3))])

    steps = []
    for _ in range(count):
        one, other, word = shlex.quote(path()), shlex.quote(path()), chance.choice(["old", "x", "y"])
        write = f'mkdir -p "$(dirname {one})"; echo {word} > {one}'
        kinds = [write, write, f"rm -r {one}", f"mv {one} {other}", f"rm -r {one}; mkdir {one}", f"touch -c {one}"]
        steps.append(chance.choice([*kinds, f"rm -r {one}; {write}", f"echo {word} >> {one}"]))
    return f"set +e; exec 2>/dev/null; {'; '.join(steps)}; true"


def tree(root):
    return {str(file.relative_to(root)): file.read_text() for file in (root / "src").rglob("*") if file.is_file()}


@pytest.mark.parametrize("desk", ["sandbox", "plain"], indirect=True)
@pytest.mark.parametrize("seed", range(8))
def test_the_recorded_change_reproduces_the_tree(desk, seed):
    chance = random.Random(seed)
    desk.sh(f"rm src/*; {random_steps(chance, 30)}")
    original = tree(desk.root)

    async def work(script):
        async with desk.open(desk.changes) as workplace:
            task = asyncio.create_task(shell(workplace, f"{script}; grep -r '' src"))
            while not task.done():
                await workplace.save()  # while the agent writes
                await asyncio.sleep(0.005)
            return sorted(task.result().stdout.splitlines())

    for _ in range(3):
        shown = asyncio.run(work(random_steps(chance, 15)))
        assert all(old == original.get(path) and old != new for path, (old, new) in desk.worked.items())
        now = original | {path: new for path, (_, new) in desk.worked.items()}
        assert shown == sorted(f"{path}:{line}" for path, text in now.items() for line in (text or "").splitlines())
    assert tree(desk.root) == original
