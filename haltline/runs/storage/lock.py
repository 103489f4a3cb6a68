"""A workspace has one writer at a time.

The lock is an open transaction on an empty SQLite file. The system drops it with its process, children do not
inherit it, and readers can test it without getting in each other's way.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from haltline.protocol.errors import Busy


@contextmanager
def writing(home: Path) -> Iterator[None]:
    with suppress(FileNotFoundError):
        if (home / "lock").stat().st_size:  # SQLite would refuse it, though what it holds is of no account
            os.truncate(home / "lock", 0)
    with closing(sqlite3.connect(home / "lock", timeout=0.3, isolation_level=None)) as db:
        try:
            db.execute("PRAGMA journal_mode=MEMORY")
            db.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise Busy("another haltline is writing this workspace. See it with: haltline status") from None
        yield


def is_held(home: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{(home / 'lock').as_uri()}?mode=ro", uri=True, timeout=0)) as db:
            db.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
