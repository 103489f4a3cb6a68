"""A unit's changes reach the files all together or not at all, even if the process is killed.

A file system cannot change several files in one step, so the ledger does the bookkeeping:

1. Journal. The old and the new version of each file are recorded by digest, and that record is made durable.
2. Write. Each new version is staged beside its file and then renamed into place.
3. The body of the `async with` runs. For a reply, that is `verify`, unless it has passed in a private copy already.
4. The caller closes the journal by recording Done or Held, and that one event is what makes the change count.

If the body raises or is cancelled, the old versions are put back and RolledBack is recorded. If the process dies
instead, the journal is still open in the ledger, and the next writer rolls it back (`engine/restore.py`). So at no
point are there changed files that the ledger does not know how to restore.

`verify` may itself change the allowed files, as a formatter does. A person may too, and the two cannot be told apart.
`watching` notes such side effects. After a pass they are part of the unit's change. After a failure they are rolled
back with it, and a copy is kept in case they were a person's.

A link or a folder that has taken a file's place is moved aside in the same way. What cannot be put back without writing
through a link is named, and its old version is kept.

Files are read and written off the event loop. Each such step runs to its end even if the task is cancelled, so that
nothing is still writing when the rollback starts or when the lock is given up.

Applying a reply and undoing one are both this transaction.
"""

import time
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Self

from haltline.planner.workspace.parts import Workspace
from haltline.planner.workspace.read import Files
from haltline.planner.workspace.write import listed, rescue_folder
from haltline.protocol import events as ev
from haltline.protocol.errors import StorageError
from haltline.protocol.faults import Faulted
from haltline.runs import diffs
from haltline.runs.contents import Contents
from haltline.runs.recorder import Recorder
from haltline.system.waiting import off_the_loop, to_the_end

_CLOCK_SLACK = 0.05  # seconds by which a file system's clock may lag


class Transaction:
    def __init__(
        self,
        workspace: Workspace,
        recorder: Recorder,
        unit_id: str,
        changes: Sequence[ev.Change],
        notice: Callable[[str], None],
    ) -> None:
        self._files, self._writer = workspace.files, workspace.writer
        self._recorder, self._unit_id, self._notice = recorder, unit_id, notice
        self._journal = workspace.writer.journal(changes)
        self._side_effects: list[ev.Change] = []

    @property
    def changes(self) -> tuple[ev.Change, ...]:
        """What was written, together with the side effects."""
        return diffs.combined(self._journal.changes, self._side_effects)

    async def __aenter__(self) -> Self:
        if self._journal.changes:
            try:
                self._recorder.record(self._unit_id, self._journal)
                await self._recorder.durable()
                await self._writer.write(self._journal.changes)
            except BaseException:
                await to_the_end(self._abandon_write())
                raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._files.note_change()
        if error is None or not (self._journal.changes or self._side_effects):
            return
        said = await to_the_end(self._roll_back(tell=not isinstance(error, Faulted)))
        if said and isinstance(error, Faulted):
            raise Faulted(error.fault.kind, error.fault.cause, f"{error}. {said}") from None

    def watching(self, allowed: Sequence[str]) -> "_Watch":
        """Note what changes in the allowed files meanwhile, however the block ends."""
        written = [change.path for change in self._journal.changes]
        return _Watch(self._files, self._recorder.contents, allowed, written, self._side_effects)

    async def _abandon_write(self) -> None:
        """A file that matches neither version is one that was never written, because a person had edited it."""
        try:
            await self._writer.roll_back(self._journal)
        finally:
            self._files.note_change()
        self._recorder.record(self._unit_id, ev.RolledBack())

    async def _roll_back(self, *, tell: bool) -> str:
        """Returns what a person must know about it, if anything. With `tell`, that is also given as a notice."""
        copies = rescue_folder(self._unit_id)
        try:
            try:
                journal = self._journal_side_effects(copies)
            except StorageError:
                await self._writer.roll_back(self._journal, copies)  # the journal stays open, for recovery to check
                raise
            left = await self._writer.roll_back(journal, copies)
        finally:
            self._files.note_change()
        sentences = []
        if (self._files.root / copies).exists():
            sentences.append(f"Files that changed while verify ran were put back too, and copies are in {copies}")
        if left:
            sentences.append(f"The rollback was not whole: {listed(left)} could not be put back")
            sentences.append(self._writer.rescue_old_versions(left, self._unit_id))
        self._recorder.record(self._unit_id, ev.RolledBack())
        said = ". ".join(sentences)
        if said and tell:
            self._notice(f"{self._unit_id}: {said}")
        return said

    def _journal_side_effects(self, copies: str) -> ev.Journalled:
        """They go on record first, so that recovery can finish the rollback after a crash."""
        if not self._side_effects:
            return self._journal
        self._writer.rescue(self._side_effects, copies)
        # A written file that verify seems to have taken back stays in the journal, since a link may be in its place.
        changes = {change.path: change for change in (*self._journal.changes, *self.changes)}
        journal = ev.Journalled(tuple(changes.values()), self._journal.folders)
        self._recorder.record(self._unit_id, journal)
        self._recorder.commit()
        return journal


class _Watch:
    """Compares the allowed files before and after a block, and adds the differences to `found`."""

    def __init__(
        self, files: Files, contents: Contents, allowed: Sequence[str], written: Sequence[str], found: list[ev.Change]
    ) -> None:
        self._files, self._contents, self._found = files, contents, found
        self._allowed, self._written = allowed, written
        self._before: dict[str, bytes | None] = {}
        self._modes: dict[str, int | None] = {}
        self._began = 0.0

    async def __aenter__(self) -> None:
        self._files.note_change()
        await off_the_loop(self._remember)

    async def __aexit__(self, *_: object) -> None:
        async def compare() -> None:
            self._note(await off_the_loop(self._differences))

        self._files.note_change()
        await to_the_end(compare())

    def _remember(self) -> None:
        self._before = {path: self._read(path) for path in self._paths(self._written)}
        self._modes = {path: self._files.mode(path) for path in self._before}
        self._began = time.time() - _CLOCK_SLACK

    def _differences(self) -> dict[str, bytes | None]:
        changed = {}
        for path in self._paths(list(self._before)):
            now = self._read(path)
            if now == self._before.get(path):
                continue
            if path not in self._before and (self._files.root / path).stat().st_ctime < self._began:
                continue  # it was there all along, and only a change to .gitignore brought it to light
            changed[path] = now
        return changed

    def _note(self, changed: dict[str, bytes | None]) -> None:
        for path, new in changed.items():
            old = self._before.get(path)
            old_name = None if old is None else self._contents.put(old)
            new_name = None if new is None else self._contents.put(new)
            self._found.append(ev.Change(path, old_name, new_name, self._modes.get(path)))

    def _paths(self, also: Sequence[str]) -> list[str]:
        return sorted({*also, *(path for entry in self._allowed for path in self._files.allowed_by(entry))})

    def _read(self, path: str) -> bytes | None:
        try:
            return self._files.read(path, most=None) if self._files.is_direct(path) else None
        except Faulted:
            return None
