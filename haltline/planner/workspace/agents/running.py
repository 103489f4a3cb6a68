"""Running an agent's program in its copy."""

import asyncio
import fcntl
import json
import os
import shutil
import socket
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from haltline.planner.workspace.agents import confinement
from haltline.planner.workspace.agents.copy import AgentCopy
from haltline.planner.workspace.agents.environment import agent_environment
from haltline.planner.workspace.sandbox import unconfined_command
from haltline.protocol.config import Agent
from haltline.protocol.errors import StorageError, is_machine_trouble
from haltline.protocol.faults import Faulted
from haltline.protocol.limits import MB
from haltline.subagents.coding.workplace import Ended, Launch
from haltline.system import watched
from haltline.system.waiting import off_the_loop, to_the_end

_STARTER = Path(__file__).with_name("starter.py").resolve()
_STDOUT_KEPT, _OUTPUT_KEPT = 16 * MB, 32_000
_Launcher = Callable[[socket.socket], Awaitable[Launch]]


class Runner:
    def __init__(self, copy: AgentCopy, lock: int, agent: Agent, environ: Mapping[str, str]) -> None:
        self.output = watched.Output(0, _OUTPUT_KEPT)
        self._copy, self._lock, self._agent, self._environ = copy, lock, agent, environ
        self._env = agent_environment(environ, copy.home, Path("/tmp") if agent.sandbox else copy.temporary)
        self._place = copy.root if copy.note.is_overlay else copy.files
        self._ports: list[socket.socket] = []

    def close(self) -> None:
        """A port outlasts its agent, since whoever serves on it may still be waiting for an answer."""
        for port in self._ports:
            port.close()

    async def run(self, launch: _Launcher, needs: Sequence[Path]) -> Ended:
        stdout = watched.Output(0, _STDOUT_KEPT)

        def take(chunk: bytes) -> None:
            stdout.add(chunk)
            self.output.add(chunk)

        bubblewrap = await off_the_loop(lambda: self._bubblewrap(needs))
        with ExitStack() as stack:
            channel, far_end = map(stack.enter_context, socket.socketpair())
            channel.setblocking(False)
            given = []
            for handle in (far_end.fileno(), stack.enter_context(watched._pipe_into(take)), self._lock):
                given.append(fcntl.fcntl(handle, fcntl.F_DUPFD_CLOEXEC, 10))  # a shell on the way uses the low ones
                stack.callback(os.close, given[-1])
            argv = [*bubblewrap, os.path.realpath(sys.executable), "-I", "-S", str(_STARTER), *map(str, given)]
            running = asyncio.create_task(self._run(argv, given))
            try:
                self._ports.append(await self._port(channel, running))
                launched = await launch(self._ports[-1])
                await self._tell(channel, launched)
                code = await asyncio.shield(running)
            finally:
                running.cancel()
                await to_the_end(asyncio.wait([running]))
            self._raise_if_not_started(channel, launched.argv[0])
        if shutil.disk_usage(self._copy.folder).free < MB:  # neither its failure nor its files can be trusted
            raise StorageError(f"the disk that holds {self._copy.folder.parent} is full. To go on: haltline resume")
        return Ended(code, stdout.text())

    async def _run(self, argv: list[str], given: list[int]) -> int:
        code, said = await watched.run(
            argv, self._place, self._env, None, end_daemons=True, output=self.output, pass_fds=given, name="the agent"
        )
        if code is None:
            raise StorageError(f"the agent was stopped from outside ({said[-200:]}). To go on: haltline resume")
        return code

    async def _port(self, channel: socket.socket, running: "asyncio.Task[int]") -> socket.socket:
        loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(channel, is_readable.set)
        running.add_done_callback(lambda _: is_readable.set())
        try:
            await is_readable.wait()
        finally:
            loop.remove_reader(channel)
        if not running.done() and (handles := socket.recv_fds(channel, 1, 1)[1]):
            os.set_inheritable(handles[0], False)
            return socket.socket(fileno=handles[0])
        why = "no descriptor is left"
        if running.done():
            why = f"exit code {running.result()}"
        said = self.output.text().strip().rpartition("\n")[2]
        raise StorageError(f"the agent's workplace could not be set up ({said or why}). To go on: haltline resume")

    async def _tell(self, channel: socket.socket, launched: Launch) -> None:
        env = self._env | {"PWD": str(self._place)} | launched.env
        order = json.dumps([launched.argv, env, str(launched.stdin or "")])
        await asyncio.get_running_loop().sock_sendall(channel, order.encode())
        channel.shutdown(socket.SHUT_WR)

    def _raise_if_not_started(self, channel: socket.socket, program: str) -> None:
        with suppress(BlockingIOError):
            if number := channel.recv(16):
                error = OSError(int(number), os.strerror(int(number)))
                if is_machine_trouble(error):
                    raise error
                raise Faulted("agent_failed", "not_started", f"{program} could not be started: {error.strerror}")

    def _bubblewrap(self, needs: Sequence[Path]) -> list[str]:
        copy, root = self._copy, self._copy.root
        if not copy.note.is_overlay:
            return []
        git_folder = confinement.outer_git_folder(root, self._env)
        git_mount = ["--overlay-src", str(git_folder), "--tmp-overlay", str(git_folder)] if git_folder else []
        if not self._agent.sandbox:
            return [*unconfined_command(root, [*git_mount, *copy.layers.mount]), "--"]

        view = confinement.View(copy.empty_file)
        view.empty_temporary_folders(copy.temporary)
        view.mount(root, copy.layers.mount)
        view.mount(copy.home, ["--bind", str(copy.home), str(copy.home)])
        wanted = [*needs, _STARTER, confinement.repository_of(root) or root]
        wanted += confinement.toolchains(self._env, self._agent.command or ())
        if self._agent.network:
            wanted.append(Path("/etc/resolv.conf"))  # often a link into /run
        view.show(wanted)
        if git_folder:
            view.mount(git_folder, git_mount)
        # The copy itself lacks those that are in the workspace, and no socket works through an overlay.
        view.hide(place for place in (*copy.withheld, *confinement.sockets()) if root not in place.parents)
        view.hide(confinement.private_places(self._environ))
        view.show(wanted)  # a toolchain may be installed in a private folder
        return [*view.command(root, network=self._agent.network), "--"]
