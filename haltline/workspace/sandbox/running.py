"""`verify` and coding agents both start here, to run on a tree, confined or not."""

import asyncio
import fcntl
import marshal
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from haltline.protocol.config import Destination, Sandbox
from haltline.protocol.errors import Refused, StorageError, raise_if_machine_trouble
from haltline.subagents.coding.workplace import Launch
from haltline.system import watched
from haltline.system.waiting import off_the_loop, to_the_end
from haltline.workspace.dotenvs import has_env_name
from haltline.workspace.parts import Workspace
from haltline.workspace.sandbox import environment, landlock, namespaces, withheld
from haltline.workspace.sandbox.forwarder import Forwarder
from haltline.workspace.sandbox.setup import Setup, home_of, link_into_home, make_folders
from haltline.workspace.sandbox.support import support
from haltline.workspace.sandbox.view import View
from haltline.workspace.trees.tree import Tree, as_storage_error

_STARTER = Path(__file__).with_name("starter.py").resolve()
_ANY_PORT = ("127.0.0.1", 0)


@dataclass(frozen=True)
class Command:
    name: str  # for messages
    words: Sequence[str]  # the toolchains that these lead to are shown
    launch: Launch | Callable[[socket.socket], Awaitable[Launch]]  # a function gets a port on the command's loopback
    timeout: float | None = None
    needs: Sequence[Path] = ()  # what else it must be able to read
    stdout: Callable[[bytes], None] | None = None  # takes its standard output, if that is wanted apart
    lock: int | None = None  # a descriptor that stays open until its last process is gone
    is_the_users: bool = False  # if nothing confines it, it has the user's own home and variables


class Ended(NamedTuple):
    exit_code: int | None  # None after the time limit
    not_started: OSError | None = None


class Runner:
    """A runner serves for one command only."""

    def __init__(self, workspace: Workspace, tree: Tree, sandbox: Sandbox | None, output: watched.Output) -> None:
        self._workspace, self._tree, self._sandbox, self._output = workspace, tree, sandbox, output
        self._environ = workspace.environ_for(sandbox)
        self._forwarder = Forwarder(sandbox.destinations if sandbox else (), self._environ)
        self._view: View | None = None
        self._env: Mapping[str, str] = {}

    async def run(self, command: Command) -> Ended:
        """No process is left when this returns, even if it was cancelled. Trouble on this machine is raised."""
        with as_storage_error(f"prepare the sandbox of {command.name}"):
            setup = await off_the_loop(lambda: self._prepare(command))
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._forwarder.close)
            channel, far_end = map(stack.enter_context, socket.socketpair())
            channel.setblocking(False)
            given = []
            for handle in (far_end.fileno(), *([] if command.lock is None else [command.lock])):
                given.append(fcntl.fcntl(handle, fcntl.F_DUPFD_CLOEXEC, 10))  # a shell on the way uses the low ones
                stack.callback(os.close, given[-1])
            running = asyncio.create_task(self._start(command, setup, given))
            try:
                await self._instruct(command, setup, channel, running)
                code = await asyncio.shield(running)
            finally:
                running.cancel()
                await to_the_end(asyncio.wait([running]))
            return Ended(code, self._why_not_started(command, channel))

    def withheld(self, output: str) -> list[str]:
        """Each thing that a failed command's output mentions, and that the command was not given, gets a sentence."""
        if self._sandbox is None or self._view is None:
            return []
        files, output = self._workspace.files, output.replace(str(home_of(self._tree)), str(self._view.home))
        variables = {name for name in self._environ if name not in self._env}
        dotenvs = {path: files.dotenvs.variables_in(path) - self._env.keys() for path in self._tree.withheld}
        if files.env_file in dotenvs:  # that file is never shown, but a sandbox can name its variables
            variables |= dotenvs.pop(files.env_file)
        kept_back = withheld.KeptBack(self._sandbox, self._view, variables, dotenvs, self._forwarder.refused)
        return kept_back.mentioned_in(output, has_own_loopback=support(self._tree.root).way is not None)

    def _prepare(self, command: Command) -> Setup:
        tree, sandbox = self._tree, self._sandbox
        if tree.branch and not tree.layers:  # the plan's check says so first, with the reason
            raise Refused(f"{command.name} needs a private copy on a branch, or it would find the checkout's code")
        make_folders(tree)
        if sandbox is None and command.is_the_users:
            setup = self._unconfined()
            setup.env = {**self._environ, **(environment.GIT_IN_A_COPY if tree.layers else {})}
            return setup
        needs = [*command.needs, _STARTER, Path(sys.base_prefix), Path(os.path.realpath(sys.executable))]
        read = sandbox.read if sandbox else ()
        view = self._view = View.of(tree.place, self._environ, command.words, needs, read, tree.withheld)
        readable = [*map(view.named, read), *view.beside_code]
        self._workspace.mask_secrets_in([str(place) for place in readable if has_env_name(place.name)])
        way = support(tree.root).way if sandbox else None
        if sandbox is None:
            setup = self._unconfined()
            setup.env = link_into_home(tree, view, {*view.shown, *view.caches})
        elif way:
            setup = namespaces.confined(way, tree, view, sandbox)
        else:
            setup = landlock.confined(tree, view, sandbox)
        setup.env = environment.variables(sandbox, self._environ, has_overlays=bool(way and way.mounter)) | setup.env
        return setup

    def _unconfined(self) -> Setup:
        way = support(self._tree.root).way if self._tree.layers else None
        return namespaces.only_a_copy(way, self._tree) if way else Setup(self._tree.files)

    async def _start(self, command: Command, setup: Setup, given: list[int]) -> int | None:
        """The programs on the way get no variables, since a sandbox can read those of its first process."""
        argv = [*setup.prefix, os.path.realpath(sys.executable), "-I", "-S", str(_STARTER), *map(str, given)]
        env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        code, _ = await watched.run(
            argv,
            setup.place,
            env,
            command.timeout,
            end_daemons=True,
            output=self._output,
            stdout=command.stdout,
            pass_fds=given,
            name=command.name,
        )
        return code

    async def _instruct(
        self, command: Command, setup: Setup, channel: socket.socket, running: "asyncio.Task[int | None]"
    ) -> None:
        """This is haltline's side of what starter.py describes."""
        loop = asyncio.get_running_loop()
        sandbox = self._sandbox
        has_proxy = bool(
            sandbox and not sandbox.has_whole_network and any(not each.is_local for each in sandbox.destinations)
        )
        addresses = [*setup.doors, *[_ANY_PORT] * (has_proxy + callable(command.launch))]
        await loop.sock_sendall(channel, marshal.dumps(addresses))
        ports = []
        for _ in range(len(addresses) + 1):
            if not await _has_answered(channel, running):
                if running.result() is None:  # its time ran out before it had even started
                    return
                raise self._not_set_up(command)
            answer, handles, _, _ = socket.recv_fds(channel, 1, 1)
            if answer != b".":
                await asyncio.wait([running])
                raise self._not_set_up(command)
            ports.append(_listening(handles))
        launch, env, own_ports = await self._serve(command, setup, ports[:-1], has_proxy=has_proxy)
        rules = setup.rules
        if rules and rules["ports"] is not None:
            rules = rules | {"ports": rules["ports"] + own_ports}
        self._env = setup.env | env | {"PWD": str(setup.place)} | launch.env
        order = (launch.argv, self._env, str(launch.stdin or ""), rules)
        sending = asyncio.create_task(loop.sock_sendall(channel, marshal.dumps(order)))
        try:
            await asyncio.wait([sending, running], return_when=asyncio.FIRST_COMPLETED)
        finally:
            sending.cancel()

    async def _serve(
        self, command: Command, setup: Setup, ports: list[socket.socket | None], *, has_proxy: bool
    ) -> tuple[Launch, dict[str, str], list[int]]:
        """The result is what to start, the variables that lead it to the proxy, and the ports that haltline serves."""
        doors: list[Destination] = list(setup.doors.values())
        for listening, place in zip(ports, doors, strict=False):
            if listening:
                await self._forwarder.pass_through(listening, place)
        own = [listening for listening in ports[len(doors) :] if listening]
        if len(own) < len(ports) - len(doors):
            raise StorageError(f"no descriptor is left for {command.name}. To go on: haltline resume")
        numbers, env = [listening.getsockname()[1] for listening in own], {}
        if has_proxy:
            await self._forwarder.serve_as_proxy(own[0])
            env = environment.through_proxy(numbers[0])
        launch = await command.launch(own[-1]) if callable(command.launch) else command.launch
        return launch, env, numbers

    def _why_not_started(self, command: Command, channel: socket.socket) -> OSError | None:
        said = b""
        with suppress(BlockingIOError):
            said = channel.recv(16)
        if said == b"setup":
            raise self._not_set_up(command)
        if not said.isdigit():
            return None
        error = OSError(int(said), os.strerror(int(said)))
        raise_if_machine_trouble(error)
        return error

    def _not_set_up(self, command: Command) -> StorageError:
        """Such a failure looks like the command's own, but is no verdict on it."""
        said = self._output.text().strip().rpartition("\n")[2] or "it gave no reason"
        return StorageError(f"the sandbox could not start {command.name} ({said}). To go on: haltline resume")


async def _has_answered(channel: socket.socket, running: "asyncio.Task[int | None]") -> bool:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, is_readable.set)
    running.add_done_callback(lambda _: is_readable.set())
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(channel)
    return not running.done()


def _listening(handles: list[int]) -> socket.socket | None:
    if not handles:
        return None
    os.set_inheritable(handles[0], False)
    return socket.socket(fileno=handles[0])
