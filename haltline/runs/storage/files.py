"""The ledger's files are made and opened here, and watched while a command writes.

SQLite goes on writing to a file that was deleted or replaced, and reports nothing. So the writer looks at the files
before each commit. If someone else has been at them, it copies the record out of its open connection and puts that
back in their place.
"""

import os
import sqlite3
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from haltline.protocol.errors import Busy, Refused, StorageError
from haltline.runs.storage import closing_note, integrity, lock
from haltline.runs.storage.closing_note import Verdict
from haltline.runs.storage.integrity import READ_ERRORS, Damage, Mark
from haltline.runs.storage.names import HOME, LEDGER, LOG, LOG_INDEX, MARK

FORMAT = 3

_CACHE = "PRAGMA cache_size=-12000"
_SETTINGS = """
PRAGMA journal_mode=WAL;
PRAGMA synchronous=FULL;
PRAGMA fullfsync=ON;
PRAGMA wal_autocheckpoint=8000;
"""
_APPEND_ONLY = "".join(
    f"CREATE TRIGGER no_{verb}_of_{table} BEFORE {verb} ON {table} "
    "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;"
    for table in ("events", "contents")
    for verb in ("update", "delete")
)
SCHEMA = f"""
BEGIN;
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, plan TEXT NOT NULL, unit TEXT NOT NULL, at REAL NOT NULL, tag TEXT, body TEXT NOT NULL
);
CREATE INDEX events_by_unit ON events (plan, unit);
CREATE INDEX events_by_tag ON events (tag) WHERE tag IS NOT NULL;
CREATE TABLE contents (digest BLOB PRIMARY KEY, sealed INTEGER NOT NULL, data BLOB NOT NULL);
{_APPEND_ONLY}
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class WorkspaceLost(Exception):
    """The workspace was moved or deleted. The open connection can still be written."""


class _Seen(NamedTuple):
    identity: tuple[int, int] | None  # None if there is no such file
    size: int
    modified: int


class _Sight(NamedTuple):
    ledger: _Seen
    log: _Seen
    lock: _Seen


class LedgerFiles:
    """This holds the lock and the connection that writes. `loss` is set once the record had to be put back."""

    db: sqlite3.Connection
    _expected: _Sight

    def __init__(self, root: Path) -> None:
        self._root, self._home = root, root / HOME
        self._watched = [str(self._home / name) for name in (LEDGER, LOG, "lock")]
        self._root_identity = _see(root).identity
        self._lock, self._files = ExitStack(), ExitStack()
        self._mark = Mark()
        self._is_open = False
        self.loss: StorageError | None = None
        self.was_touched = self.was_audited = False
        self.is_in_doubt = False  # set by whoever meets damage, or fails to write

    def open(self) -> None:
        self._take_home()
        verdict = closing_note.verdict(self._home)
        self.was_touched = verdict is Verdict.TOUCHED
        try:
            self._mark = read_mark(self._home)
            if not has_ledger(self._home, self._mark):
                self._create()
            self._connect(audits=verdict is not Verdict.AS_LEFT)
        except READ_ERRORS as error:
            if integrity.is_damage(error):
                closing_note.spoil(self._home)
            raise
        self._is_open = True

    def close(self) -> None:
        with self._lock:
            is_ours = is_in_order = False
            with suppress(OSError):
                if self._is_open:
                    now = self._look()
                    is_ours = now.lock == self._expected.lock  # or else the folder may be another writer's by now
                    is_in_order = now == self._expected and read_mark(self._home) == self._mark
            self._files.close()
            if is_in_order and not self.is_in_doubt:
                closing_note.leave(self._home)
            elif is_ours:
                closing_note.spoil(self._home)

    def audit(self) -> None:
        self._mark = integrity.audit(self.db, self._mark)
        self.was_audited = True

    def note_commit(self, rows: int, total: int) -> None:
        self._mark = Mark(self._mark.rows + rows, self._mark.total + total)
        with suppress(OSError):  # a mark that lags does no harm
            os.pwrite(self._mark_file, self._mark.as_bytes(), 0)
        # What vanished during the commit must still look wrong at the next check.
        now = self._look()
        if _are_the_same_files(self._expected, now):
            self._expected = now

    def check(self) -> None:
        """WorkspaceLost or StorageError is raised if the record cannot be kept where the next command looks for it."""
        now = self._look()
        if now == self._expected:
            return
        if _see(self._root).identity != self._root_identity:
            raise WorkspaceLost
        with tempfile.TemporaryDirectory(prefix="haltline-") as folder:
            # The copy comes first, while the connection's cache still holds pages that the files may have lost.
            copy = Path(folder) / LEDGER
            trouble = self._try_to_save(copy)
            if _are_the_same_files(self._expected, now) and self._is_sound_on_disk():
                self._expected = now  # it was only touched, as by a backup program
            elif trouble:
                raise StorageError(
                    f"the ledger in {HOME}/ was {_fate(self._expected, now)} during this command, and its record "
                    f"could not be saved ({trouble}). Nothing more is sent. Restore {HOME}/ from a copy, or move it "
                    "away to start with no history, which pays again for what was done."
                )
            else:
                self._put_back(copy, _fate(self._expected, now))

    def _take_home(self) -> None:
        make_home(self._home)
        self._lock.enter_context(lock.writing(self._home))

    def _create(self) -> None:
        with closing(sqlite3.connect(":memory:")) as empty:
            empty.executescript(SCHEMA)
            _copy(empty, self._home / "ledger.new")
        (self._home / "ledger.new").replace(self._home / LEDGER)

    def _connect(self, audits: bool = True) -> None:
        db = sqlite3.connect(self._home / LEDGER, isolation_level=None, timeout=30)
        self.db = self._files.enter_context(closing(db))
        require_format(db)
        db.execute(_CACHE)
        if audits:
            self.audit()
        closing_note.remove(self._home)  # not before, so that readers go on doubting files that failed the audit
        db.executescript(_SETTINGS)
        require_format(db)  # a read opens the log, if the ledger had none until now
        self._mark_file = os.open(self._home / MARK, os.O_WRONLY | os.O_CREAT, 0o600)
        self._files.callback(os.close, self._mark_file)
        os.ftruncate(self._mark_file, len(self._mark.as_bytes()))
        self._expected = self._look()
        self.note_commit(0, 0)

    def _look(self) -> _Sight:
        return _Sight(*map(_see, self._watched))

    def _try_to_save(self, copy: Path) -> Exception | None:
        try:
            _copy(self.db, copy)
            with closing(sqlite3.connect(copy)) as db:
                integrity.audit(db, self._mark)
        except READ_ERRORS as error:
            return error
        return None

    def _is_sound_on_disk(self) -> bool:
        try:
            self.db.commit()  # a view that is held would keep its pages
            self.db.execute("PRAGMA shrink_memory")
            integrity.audit(self.db, self._mark)
        except READ_ERRORS:
            return False
        return True

    def _put_back(self, copy: Path, fate: str) -> None:
        happened = f"the ledger in {HOME}/ was {fate} during this command, so nothing more was sent."
        home = self._home
        try:
            if self._look().lock != self._expected.lock:
                self._lock.close()
                self._take_home()
            with closing(sqlite3.connect(copy)) as saved:
                _copy(saved, home / "ledger.new")
        except (Busy, *READ_ERRORS) as error:
            raise StorageError(f"{happened} It cannot be put back ({error}). {self._keep_elsewhere()}") from error
        is_another = self._look().ledger.identity not in (None, self._expected.ledger.identity)
        self._files.close()
        if is_another:
            aside = Path(tempfile.mkdtemp(prefix="replaced-", dir=home))
            (home / LEDGER).replace(aside / LEDGER)
            if _see(home / LOG).identity not in (None, self._expected.log.identity):
                (home / LOG).replace(aside / LOG)
            happened += f" What took its place is now in {HOME}/{aside.name}/."
        for name in (LOG, LOG_INDEX):
            (home / name).unlink(missing_ok=True)
        (home / "ledger.new").replace(home / LEDGER)
        self._connect()
        self.loss = StorageError(
            f"{happened} haltline put the whole record back, and nothing that was paid for is lost. Keep what did "
            f"this away from {HOME}/ (for git clean, add: -e {HOME}), then: haltline resume"
        )

    def part_with_workspace(self) -> StorageError:
        """The record is saved if it was deleted with the workspace, and the error says where it is."""
        if os.fstat(self._mark_file).st_nlink:
            return StorageError(
                f"the workspace {self._root} was moved during this command, so nothing more is sent. "
                "Its ledger went with it. In its new place, run: haltline resume"
            )
        happened = f"the workspace {self._root} was deleted during this command, so nothing more is sent."
        return StorageError(f"{happened} {self._keep_elsewhere()}")

    def _keep_elsewhere(self) -> str:
        try:
            copy = Path(tempfile.mkdtemp(prefix="haltline-")) / LEDGER
        except OSError as error:
            return f"The ledger could not be saved ({error})."
        if trouble := self._try_to_save(copy):
            return f"The ledger could not be saved ({trouble})."
        return f"The ledger was saved as {copy}. To go on from it, put it in an empty {HOME}/, then: haltline resume"


def make_home(home: Path) -> None:
    home.mkdir(mode=0o700, exist_ok=True)
    if not (ignore := home / ".gitignore").exists() or not ignore.stat().st_size:
        ignore.write_text("*\n")


def read_mark(home: Path) -> Mark:
    try:
        return Mark.parse((home / MARK).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return Mark()


def has_ledger(home: Path, mark: Mark) -> bool:
    """A new ledger is renamed into place whole, so an empty one is damaged, and is no new start."""
    has_log = _see(home / LOG).size > 0
    ledger = _see(home / LEDGER)
    if ledger.identity is None:
        if mark.rows or has_log:
            raise Damage(f"{LEDGER} is missing")
        return False
    if not ledger.size:
        raise Damage(f"{LEDGER} is empty")
    return True


def connect_to_read(home: Path) -> sqlite3.Connection:
    """A transaction is left open. SQLite's readers write an index of the log, so where none can, they do without."""
    try:
        return _begin_reading(home, "mode=rw")
    except sqlite3.OperationalError as error:
        if integrity.is_damage(error) or lock.is_held(home):
            raise
    if _see(home / LOG).size:  # left by a crash. In exclusive mode, its index is kept in memory
        return _begin_reading(home, "mode=ro&vfs=unix-none", "PRAGMA locking_mode=EXCLUSIVE;")
    return _begin_reading(home, "immutable=1")


def require_format(db: sqlite3.Connection) -> None:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found < 1:
        raise Damage(f"{LEDGER} holds no ledger")
    if found > FORMAT:
        raise Refused(
            f"the ledger in {HOME}/ has format {found}, and this haltline reads up to {FORMAT}. "
            "Upgrade haltline. The ledger was not touched."
        )


def stamp_format(db: sqlite3.Connection) -> None:
    """A writer stamps the format with its rows, so that no program that cannot read them will try."""
    if db.execute("PRAGMA user_version").fetchone() != (FORMAT,):
        db.execute(f"PRAGMA user_version = {FORMAT}")


def _begin_reading(home: Path, options: str, settings: str = "") -> sqlite3.Connection:
    address = f"{(home / LEDGER).absolute().as_uri()}?{options}"
    db = sqlite3.connect(address, uri=True, isolation_level=None, timeout=30)
    try:
        db.executescript(f"{settings} PRAGMA query_only=ON; BEGIN")
        require_format(db)
    except BaseException:
        db.close()
        raise
    return db


def remove_database(file: Path) -> None:
    for ending in ("", "-wal", "-shm", "-journal"):
        Path(f"{file}{ending}").unlink(missing_ok=True)


def _copy(source: sqlite3.Connection, file: Path) -> None:
    remove_database(file)  # a crash in an earlier copy may have left one
    file.touch(mode=0o600)
    with closing(sqlite3.connect(file)) as target:
        source.backup(target)
        target.execute("PRAGMA journal_mode=WAL")


def _see(path: str | Path) -> _Seen:
    try:
        found = os.stat(path)  # noqa: PTH116 (this runs for every commit, and a Path is slower)
    except (FileNotFoundError, NotADirectoryError):
        return _Seen(None, 0, 0)
    return _Seen((found.st_dev, found.st_ino), found.st_size, found.st_mtime_ns)


def _are_the_same_files(before: _Sight, now: _Sight) -> bool:
    is_cut = now.ledger.size < before.ledger.size
    return not is_cut and all(old.identity == new.identity for old, new in zip(before, now, strict=True))


def _fate(before: _Sight, now: _Sight) -> str:
    if now.ledger.identity is None:
        return "deleted or moved"
    if now.ledger.identity != before.ledger.identity:
        return "replaced"
    if any(file.identity is None for file in now):
        return "partly deleted"
    return "changed by another program"
