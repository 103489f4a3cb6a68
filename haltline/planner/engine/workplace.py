"""A coding agent's workplace, and how the work that is done there gets on record, also after a crash."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from haltline.briefs.expand import Unit
from haltline.planner.engine.parts import Engine
from haltline.planner.workspace.agents import why_no_agent_sandbox
from haltline.planner.workspace.agents.changes import ChangeReader, in_order
from haltline.planner.workspace.agents.copy import KIND, AgentCopy, Note, discard, read_note, take_lock
from haltline.planner.workspace.agents.running import Runner
from haltline.planner.workspace.copies import why_no_copies
from haltline.planner.workspace.copies.private import folders_of, new_folder, versions_of
from haltline.planner.workspace.read import Files
from haltline.protocol import events as ev
from haltline.protocol import paths
from haltline.protocol.errors import Refused, StorageError
from haltline.runs.recorder import Recorder
from haltline.subagents.coding.workplace import Ended, Launch, Workplace
from haltline.system.waiting import off_the_loop, to_the_end

_AGENT_ENDS_WITHIN = 10.0  # seconds after haltline is killed


@asynccontextmanager
async def agent_workplace(
    engine: Engine,
    unit_id: str,
    unit: Unit,
    seen: Mapping[str, str],
    start: Sequence[ev.Change],
    ensure_started: Callable[[], None],
) -> AsyncIterator[Workplace]:
    """A copy with `start` laid over it. However the block ends, the whole change is then on record.

    If the block ends without an error, and the agent left what no change can hold, Faulted is raised after that.
    """
    agent, files = unit.brief.agent, engine.workspace.files
    assert agent
    versions = versions_of(files, engine.recorder.contents, start)
    async with AsyncExitStack() as stack:
        with _as_storage_error("make"):
            is_overlay = await off_the_loop(lambda: why_no_copies(files.root)) is None
            if agent.sandbox and not is_overlay:
                raise Refused(f"the agent cannot be sandboxed: {why_no_agent_sandbox(files.root)}")
            note = _note(engine, unit_id, unit, seen, in_order(start), is_overlay=is_overlay)
            copy = AgentCopy(files.root, new_folder(files.root, KIND), note)
            try:
                lock = take_lock(copy.folder)
                assert lock is not None
                stack.callback(os.close, lock)
                async with engine.workspace.lock.shared():
                    await off_the_loop(lambda: copy.make(versions))
            except BaseException:
                discard(copy.folder)
                raise
        runner = Runner(copy, lock, agent, engine.workspace.child_environ)
        stack.callback(runner.close)
        workplace = _Workplace(copy, runner, files, engine.recorder, ensure_started)
        try:
            yield workplace
        finally:
            await to_the_end(workplace.close())
    for path in workplace.reader.other_modes:
        engine.control.notice(f"{unit_id}: the agent changed whether {path} is executable, and that does not land")
    if workplace.reader.objection:
        raise workplace.reader.objection


def recover_agents_work(recorder: Recorder, plan_name: str, root: Path) -> None:
    """Record what this plan's agents left in their copies when haltline was killed, and remove the copies."""
    for folder in folders_of(root, KIND):
        with _as_storage_error("read"):
            lock = take_lock(folder, _AGENT_ENDS_WITHIN)
            if lock is None:
                continue
            os.close(lock)
            note = read_note(folder)
            if note and note.plan != plan_name:
                continue
            if note:
                _recover(recorder, AgentCopy(root.resolve(), folder, note))
        discard(folder)


class _Workplace:
    def __init__(
        self, copy: AgentCopy, runner: Runner, files: Files, recorder: Recorder, ensure_started: Callable[[], None]
    ) -> None:
        self.home = copy.home
        self.reader = ChangeReader(copy, files)
        self._copy, self._runner, self._recorder, self._ensure_started = copy, runner, recorder, ensure_started
        self._one_at_a_time = asyncio.Lock()
        self._is_closed = False

    async def run(self, launch: Callable[[socket.socket], Awaitable[Launch]], needs: Sequence[Path] = ()) -> Ended:
        return await self._runner.run(launch, needs)

    def output(self) -> str:
        return self._runner.output.text()

    async def save(self) -> None:
        await self._save(is_last=False)

    async def close(self) -> None:
        """If the change cannot be recorded, the copy stays for the next writer."""
        await self._save(is_last=True)
        await self._recorder.durable()
        await off_the_loop(lambda: discard(self._copy.folder))

    async def _save(self, *, is_last: bool) -> None:
        async with self._one_at_a_time:
            if self._is_closed:
                return
            self._is_closed = is_last
            with _as_storage_error("read"):
                changes = await off_the_loop(lambda: self.reader.read(is_last=is_last))
            if changes != self._copy.note.start:
                self._ensure_started()
            _record(self._recorder, self._copy.note, self.reader, changes)


def _note(
    engine: Engine, unit_id: str, unit: Unit, seen: Mapping[str, str], start: tuple[ev.Change, ...], *, is_overlay: bool
) -> Note:
    history, plan = engine.recorder.state.of(unit_id), engine.plan
    first_attempt = len(history.attempts)
    if history.open_attempt and not history.open_attempt.latest_fault and not history.open_attempt.reply:
        first_attempt = history.open_attempt.number
    return Note(plan.name, unit_id, first_attempt, unit.allowed, dict(seen), start, plan.keys.env_file, is_overlay)


def _recover(recorder: Recorder, copy: AgentCopy) -> None:
    if not copy.files.is_dir():
        return
    files = Files(copy.root, copy.note.env_file)
    reader = ChangeReader(copy, files)
    _record(recorder, copy.note, reader, reader.read(is_last=True))
    recorder.commit()


def _record(recorder: Recorder, note: Note, reader: ChangeReader, changes: tuple[ev.Change, ...]) -> None:
    attempts = recorder.state.of(note.unit_id).attempts
    if len(attempts) <= note.first_attempt or attempts[-1].reply:
        return  # the attempt is not on record yet, or its change has been handed in
    on_record = in_order(attempts[-1].worked)
    if reader.unread:  # what could not be looked at this time stays as it was last seen
        found = {change.path for change in changes}
        kept = [each for each in on_record if each.path not in found and paths.covers(reader.unread, each.path)]
        changes = in_order([*changes, *kept])
    if changes == on_record:
        return
    for data in reader.unstored.values():
        recorder.contents.put(data)
    reader.unstored.clear()
    recorder.record(note.unit_id, ev.Worked(changes))


@contextmanager
def _as_storage_error(verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {verb} an agent's copy ({error.strerror}). To go on: haltline resume") from error
