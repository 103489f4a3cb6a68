"""A coding agent works in a copy of the project. Its work there gets on record, also after a crash."""

import asyncio
import os
import shutil
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from haltline.briefs.expand import Unit
from haltline.planner.engine.parts import Engine
from haltline.protocol import events as ev
from haltline.protocol import paths
from haltline.protocol.errors import StorageError
from haltline.protocol.faults import Faulted
from haltline.protocol.limits import MB
from haltline.runs import diffs
from haltline.runs.recorder import Recorder
from haltline.subagents.coding.workplace import Ended, Launch
from haltline.system import watched
from haltline.system.waiting import off_the_loop, to_the_end
from haltline.workspace import leftovers
from haltline.workspace.read import Files
from haltline.workspace.sandbox.environment import may_download
from haltline.workspace.sandbox.running import Command, Runner
from haltline.workspace.sandbox.setup import home_of, make_folders
from haltline.workspace.sandbox.support import support
from haltline.workspace.trees import installed, lasting
from haltline.workspace.trees.changes import FOR_STRAYS, ChangeReader, Reading, in_order
from haltline.workspace.trees.copies import Copy, Overlay, Start, versions_of
from haltline.workspace.trees.lasting import Note
from haltline.workspace.trees.scan import Scope
from haltline.workspace.trees.tree import as_storage_error, folders_of, new_folder

_AGENT_ENDS_WITHIN = 10.0  # seconds after haltline is killed
_MOST_DISCARDED = 50  # paths on record
_STDOUT_KEPT, _OUTPUT_KEPT = 16 * MB, 32_000


@asynccontextmanager
async def agent_workplace(
    engine: Engine,
    unit_id: str,
    unit: Unit,
    seen: Mapping[str, str],
    start: Sequence[ev.Change],
    ensure_started: Callable[[], None],
) -> AsyncIterator["AgentWorkplace"]:
    """The copy has `start` laid over it. However the block ends, the whole change is then on record.

    If the block ends without an error, and the agent left what no change can hold, Faulted is raised after that.
    """
    workspace, root = engine.workspace, engine.workspace.files.root
    versions = versions_of(workspace.files, engine.recorder.contents, start)
    history = engine.recorder.state.of(unit_id)
    first_attempt = len(history.attempts)
    if history.open_attempt and not history.open_attempt.latest_fault and not history.open_attempt.reply:
        first_attempt = history.open_attempt.number

    def make() -> tuple[Copy, Note]:
        how = Start(workspace.withheld_from(unit.brief.agent_sandbox))
        is_overlay, env_file = not support(root).why_no_copies, workspace.files.env_file
        note = Note(
            engine.plan.name,
            unit_id,
            first_attempt,
            unit.writable,
            dict(seen),
            in_order(start),
            env_file,
            is_overlay,
            how,
            unit.protected,
        )
        copy = note.copy(root, folder)
        copy.make(versions)
        make_folders(copy)
        lasting.write_note(folder, note)
        return copy, note

    with ExitStack() as stack:
        with as_storage_error("make an agent's copy"):
            folder = new_folder(root, lasting.KIND)
            try:
                lock = lasting.take_lock(folder)
                assert lock is not None
                stack.callback(os.close, lock)
                async with workspace.lock.shared():
                    copy, note = await off_the_loop(make)
            except BaseException:
                lasting.discard(folder)
                raise
        workplace = AgentWorkplace(
            engine, unit, _Work(engine.recorder, copy, note, workspace.files), lock, stack, ensure_started
        )
        try:
            yield workplace
        finally:
            objection = await to_the_end(workplace.close())
    if objection:
        raise objection


def recover_agents_work(recorder: Recorder, plan_name: str, root: Path) -> None:
    """The copies that a killed run of this plan left behind are recorded, and then removed."""
    for folder in folders_of(root, lasting.KIND):
        with as_storage_error("read an agent's copy"):
            lock = lasting.take_lock(folder, _AGENT_ENDS_WITHIN)
            if lock is None:
                continue
            os.close(lock)
            note = lasting.read_note(folder)
            if note and note.plan != plan_name:
                continue
            if note and (copy := note.copy(root.resolve(), folder)).files.is_dir():
                work = _Work(recorder, copy, note, Files(copy.root, note.env_file))
                work.record(work.reader.read())
                recorder.commit()
        lasting.discard(folder)


class _Work:
    def __init__(self, recorder: Recorder, copy: Copy, note: Note, files: Files) -> None:
        self.copy, self.note, self._recorder = copy, note, recorder
        scope = Scope("the agent", note.allowed, note.protected, has_strays=True, has_ignored=True)
        scope.also_name(laid := {change.path for change in note.start})
        self.reader = ChangeReader(
            copy, files, scope, {path: name for path, name in note.seen.items() if path not in laid}
        )

    def whole(self, reading: Reading) -> tuple[ev.Change, ...]:
        """Work that is gone on from keeps its own `before`, or it would land over what a person has edited since."""
        return in_order(diffs.combined(self.note.start, reading.changes))

    def record(self, reading: Reading) -> None:
        recorder, changes = self._recorder, self.whole(reading)
        attempts = recorder.state.of(self.note.unit_id).attempts
        if len(attempts) <= self.note.first_attempt or attempts[-1].reply:
            return  # the attempt is not on record yet, or its change has been handed in
        on_record = in_order(attempts[-1].worked)
        if reading.unread:  # what could not be looked at this time stays as it was last seen
            kept = {each.path: each for each in on_record if paths.covers(reading.unread, each.path)}
            changes = in_order(({change.path: change for change in changes} | kept).values())
        last, discarded = attempts[-1], tuple(map(_printable, reading.discarded[:_MOST_DISCARDED]))
        worked = ev.Worked(changes, tuple(reading.ignored), _droppable_links(reading), discarded)
        if worked == ev.Worked(on_record, last.ignored, last.links, last.discarded):
            return
        for data in self.reader.unstored.values():
            recorder.contents.put(data)
        self.reader.unstored.clear()
        recorder.record(self.note.unit_id, worked)


def _droppable_links(reading: Reading) -> tuple[str, ...]:
    """If links are all that was left out, the rest of the change is whole, and a person can take it without them."""
    return tuple(reading.links) if reading.links == reading.left_out and len(reading.links) <= FOR_STRAYS.files else ()


def _printable(path: str) -> str:
    return path if path.isprintable() else ascii(path)


class AgentWorkplace:
    def __init__(
        self, engine: Engine, unit: Unit, work: _Work, lock: int, stack: ExitStack, ensure_started: Callable[[], None]
    ) -> None:
        self.home = home_of(work.copy)
        self._engine, self._brief, self._work = engine, unit.brief, work
        self._lock, self._stack, self._ensure_started = lock, stack, ensure_started
        self._output = watched.Output(0, _OUTPUT_KEPT)
        self._runner = Runner(engine.workspace, work.copy, unit.brief.agent_sandbox, self._output)
        self._one_at_a_time = asyncio.Lock()
        self._is_closed = False

    async def run(self, launch: Callable[[socket.socket], Awaitable[Launch]], needs: Sequence[Path] = ()) -> Ended:
        stdout, programs = watched.Output(0, _STDOUT_KEPT), []

        def take(chunk: bytes) -> None:
            stdout.add(chunk)
            self._output.add(chunk)

        async def on_port(port: socket.socket) -> Launch:
            self._stack.callback(port.close)  # it outlasts the agent, since the relay may still wait for an answer
            launched = await launch(port)
            programs.append(launched.argv[0])
            return launched

        assert self._brief.agent
        words = [*(self._brief.agent.command or ()), self._brief.keys.verify.run if self._brief.keys.verify else ""]
        ended = await self._runner.run(Command("the agent", words, on_port, needs=needs, stdout=take, lock=self._lock))
        if ended.not_started:
            message = f"{programs[0]} could not be started: {ended.not_started.strerror}"
            raise Faulted("agent_failed", "not_started", message)
        folder = self._work.copy.folder
        if shutil.disk_usage(folder).free < MB:  # neither its failure nor its files can be trusted
            raise StorageError(f"the disk that holds {folder.parent} is full. To go on: haltline resume")
        assert ended.exit_code is not None
        return Ended(ended.exit_code, stdout.text())

    def output(self) -> str:
        return self._output.text()

    def withheld(self) -> list[str]:
        return self._runner.withheld(self.output())

    async def save(self) -> None:
        await self._save(is_last=False)

    async def close(self) -> Faulted | None:
        """The result objects to what could not be recorded. If nothing can be, the copy stays."""
        reading = await self._save(is_last=True)
        assert reading
        await self._engine.recorder.durable()

        def clear_up() -> None:
            with as_storage_error("keep what the agent installed"):
                self._set_packages_aside(reading)
            lasting.discard(self._work.copy.folder)

        await off_the_loop(clear_up)
        return None if _droppable_links(reading) else reading.objection

    async def _save(self, *, is_last: bool) -> Reading | None:
        async with self._one_at_a_time:
            if self._is_closed:
                return None
            self._is_closed = is_last
            with as_storage_error("read an agent's copy"):
                reading = await off_the_loop(lambda: self._work.reader.read(is_last=is_last))
            if is_last and self._keeps_packages(reading):
                reading.discarded = [path for path in reading.discarded if path.rstrip("/") not in reading.packages]
            if reading.changes or reading.links:
                self._ensure_started()
            self._work.record(reading)
            return reading

    def _has_added_packages(self, reading: Reading) -> bool:
        return any(leftovers.lists_packages(change.path) for change in self._work.whole(reading))

    def _keeps_packages(self, reading: Reading) -> bool:
        """An agent that has added no dependency has no business in the packages, and may have doctored them."""
        sandbox = self._brief.agent_sandbox
        may_install = sandbox is None or may_download(sandbox)
        return self._work.note.is_overlay and may_install and self._has_added_packages(reading)

    def _set_packages_aside(self, reading: Reading) -> None:
        copy, note = self._work.copy, self._work.note
        if not self._has_added_packages(reading):
            installed.discard(copy.root, note.plan, note.unit_id)
        elif isinstance(copy, Overlay) and self._keeps_packages(reading):
            installed.set_aside(note.plan, note.unit_id, copy, reading.packages)
