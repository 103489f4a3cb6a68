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
`note` takes such side effects. After a pass they are part of the unit's change. After a failure they are rolled
back with it, and a copy is kept in case they were a person's.

A link or a folder that has taken a file's place is moved aside in the same way. What cannot be put back without writing
through a link is named, and its old version is kept.

Files are read and written off the event loop. Each such step runs to its end even if the task is cancelled, so that
nothing is still writing when the rollback starts or when the lock is given up.

Applying a reply and undoing one are both this transaction.
"""

from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Self

from haltline.protocol import events as ev
from haltline.protocol.errors import StorageError
from haltline.protocol.faults import Faulted
from haltline.runs import diffs
from haltline.runs.recorder import Recorder
from haltline.system.waiting import to_the_end
from haltline.workspace.parts import Workspace
from haltline.workspace.write import listed, rescue_folder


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
        self._left_out: list[ev.Change] = []
        self._is_given_up = False

    @property
    def changes(self) -> tuple[ev.Change, ...]:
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
        if not (error or self._is_given_up) or not (self._journal.changes or self._side_effects or self._left_out):
            return
        said = await to_the_end(self._roll_back(tell=not isinstance(error, Faulted)))
        if said and isinstance(error, Faulted):
            raise Faulted(error.fault.kind, error.fault.cause, f"{error}. {said}") from None

    def note(self, side_effects: Sequence[ev.Change], left_out: Sequence[ev.Change]) -> None:
        """`left_out` are the places where something stands that no change can hold, such as a link."""
        self._side_effects += side_effects
        self._left_out += left_out

    def give_up(self) -> None:
        """The files are put back at the end, even if nothing is raised."""
        self._is_given_up = True

    async def _abandon_write(self) -> None:
        """A file that matches neither version is one that was never written, because a person had edited it."""
        try:
            await self._writer.roll_back(self._journal)
        finally:
            self._files.note_change()
        self._recorder.record(self._unit_id, ev.RolledBack())

    async def _roll_back(self, *, tell: bool) -> str:
        """The result is what a person must know about it, if anything. With `tell`, that is also given as a notice."""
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
        """The side effects go on record first, so that recovery can finish the rollback after a crash."""
        if not (self._side_effects or self._left_out):
            return self._journal
        self._writer.rescue(self._side_effects, copies)
        # A written file that verify seems to have taken back stays in the journal, since a link may be in its place.
        changes = {change.path: change for change in (*self._left_out, *self._journal.changes, *self.changes)}
        journal = ev.Journalled(tuple(changes.values()), self._journal.folders)
        self._recorder.record(self._unit_id, journal)
        self._recorder.commit()
        return journal
