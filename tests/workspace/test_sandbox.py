"""What a confined command can and cannot do: one table, for verify and agents, each back end, and each kind of user."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest
from confining import AGENT, DONE, WAYS, as_nobody, by_agent, confine_by, runs
from lab import writes
from project import KEY, brief

import haltline
from haltline.workspace.sandbox import landlock

# Each case is a shell command, with whether it works under namespaces and under Landlock. The ports, the socket and the
# process are the test's own.
CASES = {
    "write its workspace": ("echo x > out/new && rm out/new", True, True),
    "write its home": ('echo x > ~/x && test ! -e ~/thesis.txt', True, True),
    "write its temporary folder": ("echo x > $(mktemp)", True, True),
    "write /tmp by name": ("echo x > /tmp/haltline-test-$$ && rm /tmp/haltline-test-$$", True, False),
    "run a toolchain on its PATH": ("greet | grep -q hello", True, True),
    "run a toolchain behind a link": ("linked | grep -q hello", True, True),
    "use git": ("git status --short && git log -1 && git config user.name", True, True),
    "use the streams by name": ("bash -c 'cat <(echo x) > /dev/stderr; echo x > /dev/null'", True, True),
    "read a named folder": ("cat ~/data/prices {home}/data/prices", True, True),
    "read a named variable": ('test "$NAMED" = given', True, True),
    "reach a named port": ("{python} sockets.py url http://127.0.0.1:{named}/", True, True),
    "reach a named host": ("{python} sockets.py url http://127.0.0.2:{host}/", True, True),
    "serve on its own loopback": ("{python} sockets.py own", True, False),
    "read the home folder": ("cat {home}/thesis.txt", False, False),
    "read a login beside a program": ("cat {home}/.tool/login", False, False),
    "read what is beside ~/.local/bin": ("cat {home}/.local/share/history", False, False),
    "read settings that hold a token": ("cat {home}/.npmrc", False, False),
    "write a named folder": ("touch {home}/data/prices.new", False, False),
    "write a toolchain": ("touch {home}/tools/lib/new", False, False),
    "read another variable": ('test -n "$OTHER$LAB_KEY"', False, False),
    "read another process's variables": ("grep -qs from-outside /proc/[0-9]*/environ", False, False),
    "signal another process": ("kill -0 {process}", False, False),
    "reach another port": ("{python} sockets.py url http://127.0.0.1:{other}/", False, False),
    "reach another host": ("{python} sockets.py url http://127.0.0.3:{host}/", False, False),
    "reach a socket in a named folder": ("{python} sockets.py path {home}/data/s", False, True),
}  # fmt: skip
# Landlock cannot hide a file of the real workspace. An agent's copy simply lacks these.
IN_THE_WORKSPACE = {"read .env": "grep -q walnut app/.env", "read the ledger": "ls .haltline/ledger.db"}
HARM = "rm -f {home}/thesis.txt; echo x > {home}/.cache/uv/planted; {python} sockets.py datagram {datagrams}"
SOCKETS = """
import socket, sys, urllib.request
match sys.argv[1:]:
    case ["own"]:
        server = socket.create_server(("127.0.0.1", 0))
        socket.create_connection(server.getsockname())
    case ["path", path]:
        socket.socket(socket.AF_UNIX).connect(path)
    case ["datagram", port]:
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", int(port)))
    case ["url", url]:
        assert urllib.request.urlopen(url).read() == b"hello"
"""
TRY_EACH = """
import json, subprocess
cases = json.load(open("cases.json"))
worked = {name: subprocess.run(line, shell=True, capture_output=True).returncode == 0 for name, line in cases.items()}
json.dump(worked, open("out/worked.json", "w"))
"""


def serve(stack, address):
    """This answers each connection as a web server would, and returns the port."""
    listening = stack.enter_context(socket.create_server(address))

    def answer():
        while True:
            try:
                connection, _ = listening.accept()
            except OSError:
                return
            with connection:
                if connection.recv(9999):
                    connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nhello")

    threading.Thread(target=answer, daemon=True).start()
    stack.callback(listening.shutdown, socket.SHUT_RDWR)
    return listening.getsockname()[1]


def furnish(project, monkeypatch):
    home = project.root.parent
    for path in ("thesis.txt", "data/prices", ".tool/login", ".local/share/history", ".cache/uv/x"):
        project.write(f"../{path}", "private\n")
    project.write("../.npmrc", "//registry.invalid/:_authToken=made-up\n")
    for prefix, program in (("tools", "greet"), ("elsewhere", "linked")):
        project.write(f"../{prefix}/lib/words", "hello\n")
        project.write(f"../{prefix}/bin/{program}", '#!/bin/sh\ncat "$(dirname "$(realpath "$0")")/../lib/words"\n')
        (home / prefix / "bin" / program).chmod(0o755)
    for folder in (".tool/bin", ".local/bin", ".local/lib"):
        (home / folder).mkdir()
    (home / ".local/bin/linked").symlink_to("../../elsewhere/bin/linked")
    monkeypatch.setenv("PATH", f"{home}/tools/bin:{home}/.tool/bin:{home}/.local/bin:{os.environ['PATH']}")
    monkeypatch.setenv("NAMED", "given")
    monkeypatch.setenv("OTHER", "from-outside")
    project.write("out/.keep", "")
    project.write("agent.py", AGENT)
    project.write("try_each.py", TRY_EACH)
    project.write("sockets.py", SOCKETS)
    project.git("init", "-q")
    project.git("-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "-q", "--allow-empty", "-m", "0")
    project.write("app/.env", "PASSWORD=made-up-walnut\n")


@pytest.mark.parametrize("user", ["this user", "an ordinary user"])
@pytest.mark.parametrize("doer", ["verify", "agent"])
@pytest.mark.parametrize("way", WAYS)
def test_what_it_can_do(project, lab, monkeypatch, tmp_path_factory, way, doer, user):
    if user == "an ordinary user" and os.geteuid() != 0:
        pytest.skip("this user is an ordinary one")
    confine_by(way, project.root, monkeypatch)
    furnish(project, monkeypatch)
    home = project.root.parent
    with ExitStack() as stack:
        ports = {name: serve(stack, ("127.0.0.1", 0)) for name in ("named", "other")}
        ports["host"] = serve(stack, ("127.0.0.2", 0))
        serve(stack, ("127.0.0.3", ports["host"]))
        datagrams = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        datagrams.bind(("127.0.0.1", 0))
        with_a_path = stack.enter_context(socket.socket(socket.AF_UNIX))
        with_a_path.bind(str(home / "data/s"))
        with_a_path.listen()

        python = f"{sys.executable} -S"
        sandbox = {
            "env": "NAMED",
            "read": "~/data",
            "network": [f"localhost:{ports['named']}", f"127.0.0.2:{ports['host']}"],
        }
        if doer == "verify":
            project.plan(brief("a", allowed_files=["out/"], verify=f"{python} try_each.py"), sandbox=sandbox)
            lab.on("a", writes({"out/a": "a"}))
        else:
            project.plan(by_agent(allowed_files=["out/"]), sandbox=sandbox)
            lab.on("a", runs(f"{python} try_each.py"), DONE)
        project.write("cases.json", "")
        become = as_nobody(home) if user == "an ordinary user" else []
        bystander = subprocess.Popen(
            [*become, "sh", "-c", "echo $$; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        stack.enter_context(bystander)
        words = {"home": home, "python": python, **ports}
        words |= {"process": int(bystander.stdout.readline()), "datagrams": datagrams.getsockname()[1]}
        lines = {name: line for name, (line, _, _) in CASES.items()} | IN_THE_WORKSPACE | {"harm": HARM}
        project.write("cases.json", json.dumps({name: line.format(**words) for name, line in lines.items()}))
        ran = subprocess.run([*become, sys.executable, "-m", "haltline", "run"], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        with pytest.raises(BlockingIOError):
            datagrams.recv(1, socket.MSG_DONTWAIT)

    worked = json.loads(project.read("out/worked.json"))
    del worked["harm"]
    expected = {name: case[2 if way == "landlock" else 1] for name, case in CASES.items()}
    assert worked == expected | dict.fromkeys(IN_THE_WORKSPACE, (way, doer) == ("landlock", "verify"))
    assert (project.read("../thesis.txt"), project.read("../.cache/uv/planted")) == ("private\n", None)


@pytest.mark.parametrize("way", ["namespaces", "landlock"])
def test_a_lead_in_the_workspace_does_not_show_what_is_no_toolchain(project, lab, monkeypatch, way):
    confine_by(way, project.root, monkeypatch)
    logins = project.root.parent / ".ssh"
    project.write("../.ssh/key", "private\n")
    project.write("check.sh", f"#!{logins}/key\n! cat {logins}/key\n")
    project.write(".venv/pyvenv.cfg", f"home = {logins}\n")
    project.write(".venv/lib/python3.11/site-packages/a.pth", f"{logins}\n{logins}/key\n")
    (project.root / "node_modules").mkdir()
    for link in ("venv", "node_modules/linked"):
        (project.root / link).symlink_to(logins)
    project.plan(brief("a", verify="sh check.sh"))
    lab.on("a", writes({"a.txt": "a"}))
    project.cli("run")


@pytest.mark.parametrize("way", WAYS)
def test_uv_can_write_its_cache_whatever_that_is_called_and_the_real_one_stays(project, lab, monkeypatch, way):
    confine_by(way, project.root, monkeypatch)
    project.write("../wheels/kept", "kept\n")
    monkeypatch.setenv("UV_CACHE_DIR", str(project.root.parent / "wheels"))
    syncs = "-z" if way in WAYS[:2] else "-n"
    verify = f'mkdir -p "$UV_CACHE_DIR" && touch "$UV_CACHE_DIR/new" && test {syncs} "$UV_NO_SYNC"'
    project.plan(brief("a", verify=verify))
    lab.on("a", writes({"a.txt": "a"}))
    project.cli("run")
    assert [file.name for file in (project.root.parent / "wheels").iterdir()] == ["kept"]


@pytest.mark.parametrize("way", ["no overlays", "landlock"])
def test_a_command_that_may_download_still_finds_gits_folder_whatever_that_is_called(project, lab, monkeypatch, way):
    confine_by(way, project.root, monkeypatch)
    project.git("init", "-q", "--separate-git-dir", "../history")
    project.plan(brief("a", verify="git status --short", sandbox={"network": ["127.0.0.2:9"]}))
    lab.on("a", writes({"a.txt": "a"}))
    assert haltline.run().state == "done"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may write another user's files")
@pytest.mark.parametrize("way", WAYS)
def test_root_can_work_on_another_users_files_and_cannot_read_the_systems_passwords(project, lab, monkeypatch, way):
    confine_by(way, project.root, monkeypatch)
    project.write("out/theirs", "old\n")
    subprocess.run(["chown", "-R", "1234:1234", project.root], check=True)
    verify = "echo new > out/theirs; test ! -s /etc/shadow || ! head -c 0 /etc/shadow; ! chown 0 out/theirs"
    project.plan(brief("a", allowed_files=["out/"], verify=verify))
    lab.on("a", writes({"out/a": "a"}))
    project.cli("run")
    assert (project.read("out/theirs"), (project.root / "out/theirs").stat().st_uid) == ("new\n", 1234)


@pytest.mark.parametrize(
    ("way", "said"),
    [
        ("namespaces", "Sandbox: namespaces, with private copies."),
        ("no overlays", "Sandbox: namespaces, with verify on your real files, because no overlay can be mounted"),
        ("landlock", "Sandbox: Landlock, with verify on your real files, because bubblewrap cannot run here"),
    ],
)
def test_check_says_which_kind_will_be_used(project, monkeypatch, way, said):
    confine_by(way, project.root, monkeypatch)
    project.plan(brief("a", verify="true"), brief("b", verify="true", sandbox=False))
    shown = " ".join(project.cli("check").split())
    assert said in shown and "the code of b runs with your own rights" in shown


@pytest.fixture
def no_sandbox(project, monkeypatch):
    project.write("../stand-in/bwrap", "#!/bin/sh\nexit 1\n")
    (project.root / "../stand-in/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.root.parent}/stand-in:{os.environ['PATH']}")
    monkeypatch.setattr(landlock, "why_not", lambda: "this system has no Landlock")


@pytest.mark.parametrize("keys", [{"verify": "true"}, {"agent": {"command": ["true"]}}])
def test_where_none_can_run_a_plan_must_say_that_it_wants_none(project, lab, no_sandbox, keys):
    project.plan(brief("a", **keys))
    said = " ".join(project.cli("run", code=2).split())
    assert "install bubblewrap" in said and "sandbox: false" in said and not lab.seen()
    project.plan(brief("a", **keys), sandbox=False)
    project.cli("check")


def test_where_none_can_run_the_demo_goes_on_and_says_so(project, no_sandbox, monkeypatch):
    plans = []
    monkeypatch.setattr("haltline.demo._run", lambda _, folder: plans.append((folder / "plan.yaml").read_text()) or 130)
    monkeypatch.setattr("tempfile.tempdir", str(project.root))
    said = " ".join(project.cli("demo", "--model", "anthropic/claude-haiku-4-5", code=130).split())
    assert "runs with your own rights in this tour, because no sandbox can run here" in said
    assert plans[0].endswith("\nsandbox: false\n")


@pytest.mark.parametrize("place", ["plan", "role", "brief", "verify"])
def test_the_nearest_sandbox_wins(project, lab, monkeypatch, place):
    order = ["plan", "role", "brief", "verify"]
    keys = {
        name: {"sandbox": {"env": [name.upper()]}} if order.index(name) <= order.index(place) else {} for name in order
    }
    for name in order:
        monkeypatch.setenv(name.upper(), name)
    verify = {"run": "echo $PLAN $ROLE $BRIEF $VERIFY > a.txt", **keys["verify"]}
    roles = {"worker": {"model": "lab/m", **keys["role"]}}
    project.plan(brief("a", verify=verify, **keys["brief"]), roles=roles, **keys["plan"])
    lab.on("a", writes({"a.txt": "a"}))
    haltline.run()
    assert project.read("a.txt") == f"{place}\n"


def test_a_named_variable_may_come_from_the_env_file_and_a_secret_one_is_masked(project, lab):
    project.write("keys", "DB_PASSWORD=made-up-walnut\nMODE=made-up-mode-1\n")
    verify = 'echo "$DB_PASSWORD"; test "$DB_PASSWORD" = made-up-wal\\nut; test -z "${MODE-}"'
    project.plan(brief("a", verify=verify), env_file="keys", sandbox={"env": ["DB_PASSWORD"]})
    lab.on("a", writes({"a.txt": "a"}))
    project.cli("run")
    assert project.last("a").verify.output == "[redacted DB_PASSWORD]\n"


def test_a_named_env_file_is_in_the_copy_and_its_secrets_are_masked_for_an_agent(project, lab):
    project.write("agent.py", AGENT)
    project.write(".env", "TOKEN=made-up-walnut-7731\n")
    project.write("notes", KEY)
    project.git("init", "-q")
    project.git("remote", "add", "origin", "https://me:made-up-token-for-git@git.invalid/shop")
    project.plan(by_agent(sandbox={"read": [".env"]}))
    lab.on("a", runs("cat .env notes; git remote -v; echo a > a.txt"), DONE)
    project.cli("run")
    told = lab.seen()[1].text
    assert all(f"[redacted {name}]" in told for name in ("TOKEN", "LAB_KEY", "GIT_LOGIN"))
    assert "made-up-" not in told and b"made-up-" not in project.stored()


@pytest.mark.parametrize(
    ("sandbox", "said"),
    [
        ("none", "must be true, false, or a mapping"),
        ({"netwrok": True}, 'did you mean "network"?'),
        ({"network": ["https://pypi.org/simple"]}, "write a host, or a host and a port"),
        ({"network": [5432]}, "as in pypi.org"),
        ({"network": ["*"]}, "as in pypi.org"),
        ({"network": "localhost"}, 'needs a port after "localhost"'),
        ({"env": ["A=1"]}, "must be the name of an environment variable"),
        ({"read": ["./keys"]}, "name the variables that it needs under env"),
    ],
)
def test_a_mistake_in_it_is_refused_by_its_line(project, sandbox, said):
    project.write("keys", "")
    project.plan(brief("a", verify="true"), sandbox=sandbox, env_file="keys")
    shown = " ".join(project.cli("check", code=2).split())
    assert said in shown and "plan.yaml:" in shown
