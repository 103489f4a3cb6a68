"""The append-only SQLite file: events and contents in and out, each checked as it is read."""

import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import force_setattr

from haltline.protocol import events as ev
from haltline.protocol.errors import HaltlineError, Refused, StorageError
from haltline.runs.storage import custody, integrity, lock
from haltline.runs.storage.custody import FORMAT as FORMAT
from haltline.runs.storage.custody import HOME as HOME
from haltline.runs.storage.custody import Custody, WorkspaceLost
from haltline.runs.storage.integrity import COLUMNS, READ_ERRORS, Damage, Mark, Row

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(ev.Event).decode
_NO_MARK = Mark()


class Place(NamedTuple):
    """A row of `events`. Its checksum tells it from the row with that number in another ledger."""

    seq: int
    checksum: int


class Ledger:
    """Appended events and contents wait in memory, and `commit` makes them durable together."""

    def __init__(
        self, db: sqlite3.Connection, home: Path | None = None, mark: Mark = _NO_MARK, held: Custody | None = None
    ) -> None:
        self._db, self._home, self._mark, self._custody = db, home, mark, held
        self._events: list[tuple[str, str, float, str | None, str]] = []
        self._checksums: list[int] = []
        self._contents: dict[str, tuple[str, int, bytes]] = {}
        self._failure: StorageError | None = None
        self._has_written = False
        self.was_touched = False  # whether someone has been at the files since the last writer closed them

    @property
    def home(self) -> Path | None:
        """None if the ledger is in memory."""
        return self._home

    @property
    def has_pending(self) -> bool:
        """Whether events were appended that are not yet committed."""
        return bool(self._events)

    @property
    def end(self) -> Place:
        """The last committed row."""
        return self._place_where("true ORDER BY seq DESC LIMIT 1")

    def holds(self, place: Place) -> bool:
        return self._place_where("seq = ?", place.seq) == place

    @property
    def loss(self) -> StorageError | None:
        """Set once the files were lost and put back. What is in flight can still be recorded."""
        return self._custody.loss if self._custody else None

    def append(self, plan: str, unit: str, at: float, event: ev.Event) -> None:
        row = (plan, unit, float(at), _tag(event))
        body, checksum = integrity.signed(*row, _encode(event))
        self._events.append((*row, body))
        self._checksums.append(checksum)

    def put(self, digest: str, data: bytes, sealed: bool) -> None:
        self._contents[digest] = (digest, integrity.seal_number(data, sealed), data)

    def check(self) -> None:
        """Look whether the files are still there. After one failure it always fails, and so does every commit."""
        if self._failure:
            raise self._failure
        if not self._custody:
            return
        try:
            self._custody.check()
        except WorkspaceLost:
            self._keep_answers()
            self._failure = self._custody.part_with_workspace()
            raise self._failure from None
        except StorageError as error:
            self._failure = error
            raise
        except READ_ERRORS as error:
            self._failure = _unwritable(error)
            raise self._failure from error
        self._db = self._custody.db

    def commit(self) -> None:
        """After one failure every commit fails, so that nothing is sent on top of a gap in the record."""
        self.check()
        if not (self._events or self._contents):
            return
        try:
            self._write()
        except (OSError, sqlite3.Error) as error:
            self._failure = StorageError(str(_unreadable(error))) if integrity.is_damage(error) else _unwritable(error)
            raise self._failure from error

    def get(self, digest: str) -> tuple[bytes, bool]:
        row = self._contents.get(digest)
        if row is None:
            row = next(self._rows("SELECT digest, sealed, data FROM contents WHERE digest = ?", digest), None)
            try:
                if row is None:
                    raise Damage(f"content {digest} is missing")
                integrity.check_content(*row)
            except Damage as error:
                raise _unreadable(error) from None
        return row[2], bool(row[1])

    def read(self, plan: str) -> Iterator[ev.Record]:
        return (record for _, record in self.read_after(plan, 0))

    def read_after(self, plan: str, seq: int) -> Iterator[tuple[int, ev.Record]]:
        """The committed events in later rows, each with the number of its row."""
        if seq or self._custody:
            return _records(self._events_where("seq > ? AND +plan = ? ORDER BY seq", seq, plan))
        return _records(row for row, _ in integrity.checked_events(self._db, self._mark) if row[1] == plan)

    def read_unit(self, plan: str, unit: str, upto: int) -> list[tuple[int, ev.Record]]:
        """One unit's committed events as far as that row, each with the number of its row."""
        return list(_records(self._events_where("plan = ? AND unit = ? AND seq <= ? ORDER BY seq", plan, unit, upto)))

    def read_some(self, plan: str, units: Sequence[str], briefs: Sequence[str] = ()) -> Iterator[ev.Record]:
        """The events of the plan itself, of these units, and of all units of these briefs."""
        spans = [(unit, unit) for unit in {"", *units, *briefs}]
        spans += [(f"{brief}:", f"{brief}:\U0010ffff") for brief in briefs]
        where = "plan = ? AND unit BETWEEN ? AND ?"
        rows = {row[0]: row for low, high in spans for row in self._events_where(where, plan, low, high)}
        return (record for _, record in _records(rows[seq] for seq in sorted(rows)))

    def last_writer(self) -> tuple[str, bool] | None:
        """The plan that was written last, and whether its writer has yet to close."""
        row = next(self._events_where("tag = 'writer' ORDER BY seq DESC LIMIT 1"), None)
        return (row[1], isinstance(_event(row), ev.Opened)) if row else None

    def plans(self) -> dict[str, str | None]:
        """Each plan's name and the path that it was last run from, latest last."""
        found: dict[str, str | None] = {}
        for row in self._events_where("tag = 'writer' ORDER BY seq"):
            plan, event = row[1], _event(row)
            if isinstance(event, ev.Opened):
                found.pop(plan, None)
                found[plan] = event.path
        return found

    def inputs(self, plan: str) -> str | None:
        """The name of the stored inputs that the plan was last opened with."""
        for row in self._events_where("tag = 'writer' AND +plan = ? ORDER BY seq DESC", plan):
            if isinstance(event := _event(row), ev.Opened):
                return event.inputs
        return None

    def halted_on(self, kind: str, cause: str, most: int) -> list[tuple[str, str]]:
        """The latest (plan, unit) pairs that halted with this fault."""
        query = "SELECT plan, unit FROM events WHERE tag = ? ORDER BY seq DESC LIMIT ?"
        return list(dict.fromkeys(self._rows(query, f"{kind}/{cause}", most)))

    def has_live_writer(self) -> bool:
        return self._home is not None and lock.is_held(self._home)

    def _write(self) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if not self._has_written:
                custody.upgrade(self._db)
            self._db.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", self._contents.values())
            self._db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", self._events)
        self._has_written = True
        if self._custody:
            self._custody.note_commit(len(self._events), sum(self._checksums))
        self._events.clear()
        self._checksums.clear()
        self._contents.clear()

    def _keep_answers(self) -> None:
        """The answers were paid for. Whatever else is waiting may tell of files at a path that is now empty."""
        kept = [index for index, row in enumerate(self._events) if type(_decode(row[-1])) is ev.Received]
        self._events = [self._events[index] for index in kept]
        self._checksums = [self._checksums[index] for index in kept]
        with suppress(OSError, sqlite3.Error):
            self._write()

    def _place_where(self, condition: str, *values: object) -> Place:
        row = next(self._events_where(condition, *values), None)
        return Place(row[0], integrity.check_event(row)) if row else Place(0, 0)

    def _events_where(self, condition: str, *values: object) -> Iterator[Row]:
        for row in self._rows(f"SELECT {COLUMNS} FROM events WHERE {condition}", *values):
            try:
                integrity.check_event(row)
            except Damage as error:
                raise _unreadable(error) from None
            yield row

    def _rows(self, query: str, *values: object) -> Iterator[Any]:
        try:
            rows = self._db.execute(query, values)
            while batch := rows.fetchmany(500):
                yield from batch
        except READ_ERRORS as error:
            raise _unreadable(error) from None

    @contextmanager
    def folding(self) -> Iterator[None]:
        """Events that make no sense are a bug only if the ledger is known to be sound.

        It is not if some are from 1.0.0, and so have no checksum, or if a damaged index may have hidden some.
        """
        try:
            yield
        except (LookupError, AssertionError, AttributeError, TypeError, ValueError) as error:
            is_signed = all(integrity.is_signed(row[-1]) for row in self._events_where("true"))
            if is_signed and list(self._rows("PRAGMA integrity_check")) == [("ok",)]:
                raise
            raise _unreadable(Damage(f"its events do not fit together: {error!r}")) from error


@contextmanager
def for_writing(root: Path, *, checks_all: bool = True) -> Iterator[Ledger]:
    """The whole ledger is checked first, so that nothing is sent on the word of a damaged one."""
    with closing(Custody(root)) as held:
        try:
            held.open()
        except READ_ERRORS as error:
            raise (_unreadable(error) if integrity.is_damage(error) else _unwritable(error)) from error
        yield Ledger(held.db, root / HOME, held=held)


@contextmanager
def for_reading(root: Path) -> Iterator[Ledger]:
    """One consistent view of the ledger, which is empty if nothing has run here."""
    home = root / HOME
    with ExitStack() as stack:
        try:
            mark = custody.read_mark(home)  # before the view, or a live writer's mark could be ahead of it
            if custody.has_ledger(home, mark):
                db = stack.enter_context(closing(custody.connect_to_read(home)))
                integrity.check_length(db, mark)
                ledger = Ledger(db, home, mark)
            else:
                ledger = stack.enter_context(in_memory())
        except READ_ERRORS as error:
            raise _unreadable(error) from None
        yield ledger


@contextmanager
def in_memory() -> Iterator[Ledger]:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.executescript(custody.SCHEMA)
        yield Ledger(db)


def _records(rows: Iterable[Row]) -> Iterator[tuple[int, ev.Record]]:
    moment = 0.0
    try:
        for row in rows:
            if row[3] != moment:  # the events of one commit share one object for their time
                moment = row[3]
            yield row[0], (row[2], moment, _shared(_event(row)))
    except READ_ERRORS as error:
        raise _unreadable(error) from None


def _event(row: Row) -> ev.Event:
    try:
        event: ev.Event = _decode(row[5])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _unreadable(Damage(f"event {row[0]}: {error}")) from None
    return event


def _shared(event: ev.Event) -> ev.Event:
    """What is the same for every unit of a brief is kept in memory once."""
    if type(event) is ev.Started:
        _intern(event.request, "inputs", "limits", "model")
        _intern(event.basis, "upstream", "context")
        _intern(event, "role")
        if event.terms:
            force_setattr(event, "terms", _one_of(event.terms))
        force_setattr(event, "prompt", (*map(sys.intern, event.prompt[:-1]), *event.prompt[-1:]))
    elif type(event) is ev.Received:
        _intern(event, "finish_reason")
    return event


@lru_cache(maxsize=256)
def _one_of(terms: ev.Terms) -> ev.Terms:
    """The first that was equal to it."""
    return terms


def _intern(struct: msgspec.Struct, *fields: str) -> None:
    for field in fields:
        if value := getattr(struct, field):
            force_setattr(struct, field, sys.intern(value))


def _tag(event: ev.Event) -> str | None:
    """What an event can be found by, across units and plans."""
    if type(event) is ev.Halted:
        return f"{event.fault.kind}/{event.fault.cause}"
    return "writer" if type(event) in (ev.Opened, ev.Closed) else None


def _unwritable(error: Exception) -> StorageError:
    return StorageError(
        f"cannot write the ledger in {HOME}/ ({error}), so nothing more is sent. "
        "Free some space, raise the limit on open files or mend the permissions, then: haltline resume"
    )


def _unreadable(error: Exception) -> HaltlineError:
    if not integrity.is_damage(error):
        return StorageError(
            f"this machine cannot open the ledger in {HOME}/ just now ({error}). That says nothing against the "
            "ledger, so keep it. Check the permissions, the disk and the limit on open files, and try again."
        )
    return Refused(
        f"cannot read the ledger in {HOME}/, because it is damaged ({error}). Restore the whole folder from a copy, "
        "or move it away to start with no history, which pays again for what was done."
    )
