"""A unit's changes reach the files all together or not at all, even if the process is killed.

A file system cannot change several files in one step, so the ledger does the bookkeeping:

1. Journal. The old and the new version of each file are recorded by digest, and that record is made durable.
2. Write. Each new version is staged beside its file and then renamed into place.
3. The body of the `async with` runs. For a reply, that is `verify`.
4. The caller closes the journal by recording Done or Held, and that one event is what makes the change count.

If the body raises or is cancelled, the old versions are put back and RolledBack is recorded. If the process dies
instead, the journal is still open in the ledger, and the next writer rolls it back (`engine/recovery.py`). So at no
point are there changed files that the ledger does not know how to restore.

`verify` may itself change the allowed files, as a formatter does. A person may too, and the two cannot be told apart.
`watching` notes such side effects. After a pass they are part of the unit's change. After a failure they are rolled
back with it, and a copy is kept in case they were a person's.

Applying a reply and undoing one are both this transaction.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import Self

from haltline.planner.workspace.parts import Workspace
from haltline.protocol import events as ev
from haltline.protocol.faults import Faulted
from haltline.runs import diffs
from haltline.runs.recorder import Recorder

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
                self._writer.write(self._journal.changes)
            except BaseException:
                self._roll_back()
                raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._files.note_change()
        if error is None:
            return
        copies = self._keep_copies()
        self._roll_back()
        if copies is None:
            return
        said = f"Files that changed while verify ran were put back too, and copies are in {copies}"
        if isinstance(error, Faulted):
            raise Faulted(error.fault.kind, error.fault.cause, f"{error}. {said}") from None
        self._notice(f"{self._unit_id}: {said}")

    @contextmanager
    def watching(self, allowed: Sequence[str]) -> Iterator[None]:
        """Note what changes in the allowed files meanwhile, however the block ends."""
        files, contents = self._files, self._recorder.contents
        written = [change.path for change in self._journal.changes]
        before = self._snapshot(allowed, written)
        modes = {path: files.mode(path) for path in before}
        began = time.time() - _CLOCK_SLACK
        try:
            yield
        finally:
            after = self._snapshot(allowed, list(before))
            for path in sorted(after):
                old, new = before.get(path), after[path]
                if old == new:
                    continue
                if path not in before and (files.root / path).stat().st_ctime < began:
                    continue  # it was there all along, and only a change to .gitignore brought it to light
                old_name = None if old is None else contents.put(old)
                new_name = None if new is None else contents.put(new)
                self._side_effects.append(ev.Change(path, old_name, new_name, modes.get(path)))

    def _snapshot(self, allowed: Sequence[str], also: Sequence[str]) -> dict[str, bytes | None]:
        files = self._files
        found: dict[str, bytes | None] = {}
        for path in {*also, *(path for entry in allowed for path in files.allowed_by(entry))}:
            try:
                found[path] = files.read(path, most=None) if files.is_direct(path) else None
            except Faulted:
                found[path] = None
        return found

    def _keep_copies(self) -> str | None:
        if any(change.after for change in self._side_effects):
            return self._writer.rescue(self._side_effects, f"{self._unit_id} {time.time()}")
        return None

    def _roll_back(self) -> None:
        journal = self._journal
        if self._side_effects:  # they go on record first, so that a crash in the rollback can finish it
            journal = ev.Journalled(self.changes, journal.folders)
            self._recorder.record(self._unit_id, journal)
            self._recorder.commit()
        if journal.changes or self._side_effects:
            self._writer.roll_back(journal)
            self._recorder.record(self._unit_id, ev.RolledBack())
