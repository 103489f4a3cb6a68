"""The append-only SQLite file: its format, and events in and out."""

import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from haltline.protocol import events as ev
from haltline.protocol.errors import Refused, StorageError
from haltline.runs import lock

FORMAT = 1
HOME = ".haltline"

_SETTINGS = """
PRAGMA journal_mode=WAL;
PRAGMA synchronous=FULL;
PRAGMA cache_size=-12000;
PRAGMA wal_autocheckpoint=8000;
"""
_APPEND_ONLY = "".join(
    f"CREATE TRIGGER no_{verb}_of_{table} BEFORE {verb} ON {table} "
    "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;"
    for table in ("events", "contents")
    for verb in ("update", "delete")
)
_SCHEMA = f"""
BEGIN;
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, plan TEXT NOT NULL, unit TEXT NOT NULL, at REAL NOT NULL, tag TEXT, body TEXT NOT NULL
);
CREATE INDEX events_by_unit ON events (plan, unit);
CREATE INDEX events_by_tag ON events (tag) WHERE tag IS NOT NULL;
CREATE TABLE contents (digest TEXT PRIMARY KEY, sealed INTEGER NOT NULL, data BLOB NOT NULL);
{_APPEND_ONLY}
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(ev.Event).decode


class Ledger:
    """Appended events and contents wait in memory, and `commit` makes them durable together."""

    def __init__(self, db: sqlite3.Connection, home: Path | None = None) -> None:
        self._db, self._home = db, home
        self._events: list[tuple[str, str, float, str | None, str]] = []
        self._contents: dict[str, tuple[str, bool, bytes]] = {}
        self._failure: StorageError | None = None

    def append(self, plan: str, unit: str, at: float, event: ev.Event) -> None:
        self._events.append((plan, unit, at, _tag(event), _encode(event).decode()))

    def put(self, digest: str, data: bytes, sealed: bool) -> None:
        self._contents[digest] = (digest, sealed, data)

    def commit(self) -> None:
        """After one failure every commit fails, so that nothing is sent on top of a gap in the record."""
        if self._failure:
            raise self._failure
        if not (self._events or self._contents):
            return
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                self._db.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", self._contents.values())
                self._db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", self._events)
        except sqlite3.Error as error:
            self._failure = _unwritable(error)
            raise self._failure from error
        self._events.clear()
        self._contents.clear()

    def get(self, digest: str) -> tuple[bytes, bool]:
        row = self._contents.get(digest) or next(self._rows("SELECT * FROM contents WHERE digest = ?", digest), None)
        if row is None:
            raise Refused(f"the ledger is damaged: content {digest} is missing")
        return row[2], bool(row[1])

    def read(self, plan: str) -> Iterator[ev.Record]:
        return self._records("SELECT unit, at, body FROM events WHERE +plan = ? ORDER BY seq", plan)

    def read_some(self, plan: str, units: Sequence[str], briefs: Sequence[str] = ()) -> Iterator[ev.Record]:
        """The events of the plan itself, of these units, and of all units of these briefs."""
        spans = [(unit, unit) for unit in {"", *units, *briefs}]
        spans += [(f"{brief}:", f"{brief}:\U0010ffff") for brief in briefs]
        query = "SELECT seq, unit, at, body FROM events WHERE plan = ? AND unit BETWEEN ? AND ?"
        rows = sorted({row for low, high in spans for row in self._rows(query, plan, low, high)})
        return ((unit, at, _decode(body)) for _, unit, at, body in rows)

    def last_writer(self) -> tuple[str, bool] | None:
        """The plan that was written last, and whether its writer has yet to close."""
        query = "SELECT plan, body FROM events WHERE tag = 'writer' ORDER BY seq DESC LIMIT 1"
        row = next(self._rows(query), None)
        return (row[0], isinstance(_decode(row[1]), ev.Opened)) if row else None

    def plans(self) -> dict[str, str | None]:
        """Each plan's name and the path that it was last run from, latest last."""
        found: dict[str, str | None] = {}
        for plan, _, event in self._records("SELECT plan, at, body FROM events WHERE tag = 'writer' ORDER BY seq"):
            if isinstance(event, ev.Opened):
                found.pop(plan, None)
                found[plan] = event.path
        return found

    def halted_on(self, kind: str, cause: str, most: int) -> list[tuple[str, str]]:
        """The latest (plan, unit) pairs that halted with this fault."""
        query = "SELECT plan, unit FROM events WHERE tag = ? ORDER BY seq DESC LIMIT ?"
        return list(dict.fromkeys(self._rows(query, f"{kind}/{cause}", most)))

    def has_live_writer(self) -> bool:
        return self._home is not None and lock.is_held(self._home)

    def _records(self, query: str, *values: object) -> Iterator[ev.Record]:
        moment = 0.0
        for name, at, body in self._rows(query, *values):
            if at != moment:  # the events of one commit share one object for their time
                moment = at
            try:
                yield name, moment, _shared(_decode(body))
            except msgspec.DecodeError as error:
                raise _unreadable(error) from None

    def _rows(self, query: str, *values: object) -> Iterator[Any]:
        try:
            rows = self._db.execute(query, values)
            while batch := rows.fetchmany(500):
                yield from batch
        except sqlite3.Error as error:
            raise _unreadable(error) from None


@contextmanager
def for_writing(root: Path) -> Iterator[Ledger]:
    home = root / HOME
    with ExitStack() as stack:
        try:
            home.mkdir(mode=0o700, exist_ok=True)
            if not (ignore := home / ".gitignore").exists() or not ignore.stat().st_size:
                ignore.write_text("*\n")
            stack.enter_context(lock.writing(home))
            if not (home / "ledger.db").exists():
                (home / "ledger.db").touch(mode=0o600)
            db = stack.enter_context(closing(sqlite3.connect(home / "ledger.db", isolation_level=None, timeout=30)))
            is_new = not _format(db)
            db.executescript(_SETTINGS)
            if is_new:
                db.executescript(_SCHEMA)
        except (OSError, sqlite3.OperationalError) as error:
            raise _unwritable(error) from error
        yield Ledger(db, home)


@contextmanager
def for_reading(root: Path) -> Iterator[Ledger]:
    """One consistent view of the ledger, which is empty if nothing has run here."""
    file = root / HOME / "ledger.db"
    if file.exists():
        try:
            with closing(sqlite3.connect(file, isolation_level=None, timeout=30)) as db:
                db.executescript("PRAGMA query_only=ON; BEGIN")
                if _format(db):
                    yield Ledger(db, file.parent)
                    return
        except sqlite3.Error as error:
            raise _unreadable(error) from None
    with in_memory() as empty:
        yield empty


@contextmanager
def in_memory() -> Iterator[Ledger]:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.executescript(_SCHEMA)
        yield Ledger(db)


def _format(db: sqlite3.Connection) -> int:
    try:
        found = int(db.execute("PRAGMA user_version").fetchone()[0])
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        raise _unreadable(error) from None
    if found > FORMAT:
        raise Refused(
            f"the ledger in {HOME}/ has format {found}, and this haltline reads up to {FORMAT}. "
            "Upgrade haltline. The ledger was not touched."
        )
    return found


def _shared(event: ev.Event) -> ev.Event:
    """What is the same for every unit of a brief is kept in memory once."""
    if type(event) is ev.Started:
        _intern(event.request, "inputs", "limits", "model")
        _intern(event.basis, "upstream", "context")
        _intern(event, "role")
        force_setattr(event, "prompt", (*map(sys.intern, event.prompt[:-1]), *event.prompt[-1:]))
    elif type(event) is ev.Received:
        _intern(event, "finish_reason")
    return event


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
        "Free some space or mend the permissions, then: haltline resume"
    )


def _unreadable(error: Exception) -> Refused:
    return Refused(
        f"cannot read the ledger in {HOME}/ ({error}). It was not touched. "
        "Restore it from a copy, or move the folder away to start with no history."
    )
