"""The ledger is an append-only SQLite file of events and contents, each of which is checked as it is read."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from haltline.protocol import events as ev
from haltline.protocol.errors import HaltlineError, Refused, StorageError
from haltline.runs.storage import closing_note, event_rows, files, integrity, lock
from haltline.runs.storage.closing_note import Verdict
from haltline.runs.storage.content_rows import Content, ContentRows
from haltline.runs.storage.files import FORMAT as FORMAT
from haltline.runs.storage.files import LedgerFiles, WorkspaceLost
from haltline.runs.storage.integrity import COLUMNS, READ_ERRORS, Damage, EventRow, Mark
from haltline.runs.storage.names import HOME as HOME
from haltline.system.branches import branch_at

_NO_MARK = Mark()
_ROWS_OF_UNIT = f"SELECT {COLUMNS} FROM events WHERE plan = ? AND unit = ? AND seq <= ? ORDER BY seq"


class Place(NamedTuple):
    """A place is a row of `events`. Its checksum tells it from the row with that number in another ledger."""

    seq: int
    checksum: int


class Ledger:
    """Appended events and contents wait in memory, and `commit` makes them durable together."""

    def __init__(
        self, db: sqlite3.Connection, home: Path | None = None, mark: Mark = _NO_MARK, held: LedgerFiles | None = None
    ) -> None:
        self.home = home  # None if the ledger is in memory
        self._db, self._mark, self._files = db, mark, held
        self._events: list[list[event_rows.Appended]] = []  # one list for each row
        self._last_row: int | None = None  # counting the events that wait
        self._contents: dict[str, Content] = {}
        self._content_rows = ContentRows(db)
        self._maker, self._reader = event_rows.RowMaker(), event_rows.RowReader(db)
        self._failure: StorageError | None = None
        self.was_touched = False  # whether someone has been at the files since the last writer closed them

    @property
    def was_audited(self) -> bool:
        return self._files is None or self._files.was_audited

    @property
    def has_pending(self) -> bool:
        return bool(self._events)

    @property
    def end(self) -> Place:
        return self._place_where("true ORDER BY seq DESC LIMIT 1")

    def holds(self, place: Place) -> bool:
        """A reader whose view ends before that row takes a new one, since a live writer may have added it since."""
        if place.seq > self.end.seq:
            self._db.commit()
            self._hold_view()
        return self._place_where("seq = ?", place.seq) == place

    @property
    def loss(self) -> StorageError | None:
        """There is a loss once the files were lost and put back. What is in flight can still be recorded."""
        return self._files.loss if self._files else None

    def row_for(self, plan: str, unit: str, at: float, event: ev.Event) -> int:
        """The event will stand in the row with this number, if it is the next to be appended."""
        if self._last_row is None:
            self._last_row = self.end.seq
        is_joined = bool(self._events) and event_rows.joins(self._events[-1][-1], plan, unit, at, event)
        return self._last_row if is_joined else self._last_row + 1

    def append(self, plan: str, unit: str, at: float, event: ev.Event) -> None:
        row, appended = self.row_for(plan, unit, at, event), event_rows.appended(plan, unit, at, event)
        if row != self._last_row:
            self._last_row = row
            self._events.append([])
        self._events[-1].append(appended)

    def put(self, digest: str, data: bytes, sealed: bool, like: str | None = None) -> None:
        """`like` names a content that this one may repeat much of. It need not be stored."""
        self._contents[digest] = Content(data, sealed, like)

    def check(self) -> None:
        """The files must still be there. After one failure this always fails, and so does every commit."""
        if self._failure:
            raise self._failure
        if not self._files:
            return
        try:
            self._files.check()
        except WorkspaceLost:
            self._keep_answers()
            self._failure = self._files.part_with_workspace()
            raise self._failure from None
        except StorageError as error:
            self._failure = error
            raise
        except READ_ERRORS as error:
            self._failure = integrity.unwritable(error)
            raise self._failure from error
        self._db = self._reader.db = self._content_rows.db = self._files.db

    def audit(self) -> None:
        """All that the ledger holds is checked. After a failure every commit fails."""
        self.check()
        try:
            if self._files:
                self._files.audit()
        except READ_ERRORS as error:
            self._failure = StorageError(str(self._unreadable(error)))
            raise self._failure from None

    def commit(self) -> None:
        """After one failure every commit fails, so that nothing is sent on top of a gap in the record."""
        self.check()
        if not (self._events or self._contents):
            return
        try:
            self._write()
        except READ_ERRORS as error:
            self._doubt()
            self._failure = (
                StorageError(str(_unreadable(error))) if integrity.is_damage(error) else integrity.unwritable(error)
            )
            raise self._failure from error

    def get(self, digest: str) -> tuple[bytes, bool]:
        """The second value says whether the bytes are sealed."""
        if waiting := self._contents.get(digest):
            return waiting.data, waiting.is_sealed
        try:
            self._hold_view()
            return self._content_rows.read(digest)
        except READ_ERRORS as error:
            raise self._unreadable(error) from None

    def read(self, plan: str) -> Iterator[ev.Record]:
        return (record for _, record in self.read_after(plan, 0))

    def read_after(self, plan: str, seq: int) -> Iterator[tuple[int, ev.Record]]:
        if seq or self._files:
            return self._records(self._events_where("seq > ? AND +plan = ? ORDER BY seq", seq, plan))
        return self._records(row for row, _ in integrity.checked_events(self._db, self._mark) if row[1] == plan)

    def read_unit(self, plan: str, unit: str, upto: int) -> list[tuple[int, ev.Record]]:
        try:
            self._hold_view()
            rows = self._db.execute(_ROWS_OF_UNIT, (plan, unit, upto)).fetchall()
            if not rows:
                return []
            for row in rows:
                integrity.check_event(row)
            return list(self._reader.records(rows))
        except READ_ERRORS as error:
            raise self._unreadable(error) from None

    def read_some(self, plan: str, units: Sequence[str]) -> Iterator[tuple[int, ev.Record]]:
        """The events of the plan itself are included."""
        rows = [row for unit in {"", *units} for row in self._events_where("plan = ? AND unit = ?", plan, unit)]
        return self._records(sorted(rows, key=lambda row: row[0]))

    def last_writer(self) -> tuple[str, bool] | None:
        """The result names the plan that was written last, and says whether its writer has yet to close."""
        for row in self._events_where("tag = 'writer' ORDER BY seq DESC LIMIT 1"):
            _, (_, _, event) = next(self._records([row]))
            return row[1], isinstance(event, ev.Opened)
        return None

    def plans(self) -> dict[str, str | None]:
        """Each plan's name gives the path that it was last run from. The latest plan comes last."""
        openings = {plan: opening for plan in self._plan_names() if (opening := self._last_opening(plan))}
        return {plan: openings[plan][1].path for plan in sorted(openings, key=lambda plan: openings[plan][0])}

    def inputs(self, plan: str) -> str | None:
        opening = self._last_opening(plan)
        return opening[1].inputs if opening else None

    def halted_on(self, kind: str, cause: str, most: int, *, but: str | None = None) -> list[tuple[str, str]]:
        """The pairs are of plan and unit, and the latest come first. Those of the plan `but` are then left out."""
        latest = "SELECT seq, plan, unit FROM events WHERE tag = ? ORDER BY seq DESC LIMIT ?"
        query = f"SELECT plan, unit FROM ({latest}) WHERE plan IS NOT ? ORDER BY seq DESC"
        return list(dict.fromkeys(self._rows(query, f"{kind}/{cause}", most, but)))

    def has_live_writer(self) -> bool:
        return self.home is not None and lock.is_held(self.home)

    def _hold_view(self) -> None:
        """The view lasts until the next write, since SQLite's locks would be most of the cost of a short query."""
        if not self._db.in_transaction:
            self._db.execute("BEGIN")

    def _write(self) -> None:
        # If the transaction is cut short, its rows are gone, and so a maker that knows of them must go too.
        maker, self._maker = self._maker, event_rows.RowMaker()
        self._db.commit()  # ends the view
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            files.stamp_format(self._db)
            self._content_rows.write(self._contents)
            rows, total = maker.rows(self._events, integrity.last_seq(self._db))
            self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._maker = maker
        if self._files:
            self._files.note_commit(len(rows), total)
        self._events.clear()
        self._contents.clear()

    def _keep_answers(self) -> None:
        """The answers were paid for. Whatever else is waiting may tell of files at a path that is now empty."""
        answers = ([event for event in row if event.kind is ev.Received] for row in self._events)
        self._events = [row for row in answers if row]
        with suppress(*READ_ERRORS):
            self._write()

    def _plan_names(self) -> Iterator[str]:
        """Each plan costs one step in the index, where SELECT DISTINCT could read all of it."""
        (name,) = next(self._rows("SELECT min(plan) FROM events"))
        while name is not None:
            yield name
            (later,) = next(self._rows("SELECT min(plan) FROM events WHERE plan > ?", name))
            if later is not None and not (isinstance(later, str) and isinstance(name, str) and later > name):
                raise self._unreadable(Damage("its index is out of order"))
            name = later

    def _last_opening(self, plan: str) -> tuple[int, ev.Opened] | None:
        rows = self._events_where("plan = ? AND unit = '' AND +tag = 'writer' ORDER BY seq DESC", plan)
        for seq, (_, _, event) in self._records(rows):
            if isinstance(event, ev.Opened):
                return seq, event
        return None

    def _place_where(self, condition: str, *values: object) -> Place:
        row = next(self._events_where(condition, *values), None)
        return Place(row[0], integrity.check_event(row)) if row else Place(0, 0)

    def _events_where(self, condition: str, *values: object) -> Iterator[EventRow]:
        for row in self._rows(f"SELECT {COLUMNS} FROM events WHERE {condition}", *values):
            try:
                integrity.check_event(row)
            except Damage as error:
                raise self._unreadable(error) from None
            yield row

    def _records(self, rows: Iterable[EventRow]) -> Iterator[tuple[int, ev.Record]]:
        try:
            yield from self._reader.records(rows)
        except READ_ERRORS as error:
            raise self._unreadable(error) from None

    def _rows(self, query: str, *values: object) -> Iterator[Any]:
        try:
            rows = self._db.execute(query, values)
            while (row := rows.fetchone()) is not None:
                yield row
        except READ_ERRORS as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> HaltlineError:
        self._doubt()
        return _unreadable(error)

    def _doubt(self) -> None:
        """The next writer is to check the whole ledger."""
        if self._files:
            self._files.is_in_doubt = True

    @contextmanager
    def folding(self) -> Iterator[None]:
        """Events that make no sense are a bug only if the ledger is known to be sound.

        It is not if some have no checksum, or if a damaged index may have hidden some.
        """
        try:
            yield
        except (LookupError, AssertionError, AttributeError, TypeError, ValueError) as error:
            is_signed = all(integrity.is_signed(row[-1]) for row in self._events_where("true"))
            if is_signed and list(self._rows("PRAGMA integrity_check")) == [("ok",)]:
                raise
            raise self._unreadable(Damage(f"its events do not fit together: {error!r}")) from error


@contextmanager
def for_writing(root: Path) -> Iterator[Ledger]:
    """The whole ledger is checked first, unless its files are just as the last writer left them."""
    with closing(LedgerFiles(root)) as held:
        try:
            held.open()
        except READ_ERRORS as error:
            raise (_unreadable(error, root) if integrity.is_damage(error) else integrity.unwritable(error)) from error
        ledger = Ledger(held.db, root / HOME, held=held)
        ledger.was_touched = held.was_touched
        yield ledger


@contextmanager
def for_reading(root: Path) -> Iterator[Ledger]:
    """A reader has one consistent view of the ledger, which is empty if nothing has run here."""
    home = root / HOME
    with ExitStack() as stack:
        try:
            mark = files.read_mark(home)  # before the view, or a live writer's mark could be ahead of it
            if files.has_ledger(home, mark):
                db = files.connect_to_read(home)
                stack.callback(closing_note.close_reader, db, home)
                integrity.check_length(db, mark)
                ledger = Ledger(db, home, mark)
                ledger.was_touched = closing_note.verdict(home) is Verdict.TOUCHED
            else:
                ledger = stack.enter_context(in_memory())
        except READ_ERRORS as error:
            raise _unreadable(error, root) from None
        yield ledger


@contextmanager
def in_memory() -> Iterator[Ledger]:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.executescript(files.SCHEMA)
        yield Ledger(db)


def _unreadable(error: Exception, root: Path | None = None) -> HaltlineError:
    home = root / HOME if root and branch_at(root) else HOME
    if not integrity.is_damage(error):
        return StorageError(
            f"this machine cannot open the ledger in {home}/ just now ({error}). That says nothing against the "
            "ledger, so keep it. Check the permissions, the disk and the limit on open files, and try again."
        )
    return Refused(
        f"cannot read the ledger in {home}/, because it is damaged ({error}). Restore the whole folder from a copy, "
        "or move it away to start with no history, which pays again for what was done."
    )
