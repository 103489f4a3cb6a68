"""What a ledger holds in packed form, which a search of its files' bytes would miss."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from haltline.runs.storage.content_rows import ContentRows
from haltline.runs.storage.event_rows import RowReader
from haltline.runs.storage.integrity import COLUMNS


def unpacked(home):
    """The plain bytes of each packed content and row of events. It reads a copy, so the files stay as they are."""
    if not (home / "ledger.db").exists():
        return []
    with tempfile.TemporaryDirectory() as folder:
        for name in ("ledger.db", "ledger.db-wal"):
            if (home / name).exists():
                shutil.copy(home / name, folder)
        with closing(sqlite3.connect(Path(folder) / "ledger.db")) as db:
            keys = db.execute("SELECT digest FROM contents WHERE sealed < 0").fetchall()
            rows = db.execute(f"SELECT {COLUMNS} FROM events WHERE typeof(body) = 'blob'").fetchall()
            contents = [ContentRows(db).read(key if isinstance(key, str) else key.hex())[0] for (key,) in keys]
            return contents + list(map(RowReader(db).lines, rows))
