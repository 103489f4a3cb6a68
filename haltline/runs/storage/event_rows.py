"""The table `events` holds the events, and is the only record of their order.

Events of one unit that follow each other in a commit share a row, as lines of JSON. A row's shape is its brief and the
kinds of its events. The first rows of a shape are text. The last of those is the sample, and later rows are packed
against it: a blob that holds the sample's number, and then what differs from the sample.
"""

import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from struct import Struct
from typing import NamedTuple

import msgspec

from haltline.protocol import events as ev
from haltline.runs import upgrade
from haltline.runs.storage import integrity, packing
from haltline.runs.storage.integrity import COLUMNS, PACKED, Damage, EventRow

PLAIN_ROWS = 32  # of each shape, in each command

_encode = msgspec.json.Encoder().encode
_decode_lines = msgspec.json.Decoder(ev.Event).decode_lines
_HEADING = Struct("<cI")  # PACKED, and the number of the sample
_MOST_SHAPES = 256  # each takes up to 150 kB once it has a sample. Rows of any further shape stay text

_Shape = tuple[object, ...]
NewRow = tuple[int, str, str, float, str | None, str | bytes]


class Appended(NamedTuple):
    plan: str
    unit: str
    at: float
    tag: str | None
    kind: type
    line: bytes


def appended(plan: str, unit: str, at: float, event: ev.Event) -> Appended:
    return Appended(plan, unit, float(at), _tag(event), type(event), _encode(event))


def joins(last: Appended, plan: str, unit: str, at: float, event: ev.Event) -> bool:
    """A tagged event has a row to itself, so that it can be found by its tag."""
    return last[:4] == (plan, unit, at, None) and _tag(event) is None


class RowMaker:
    """Every row that it makes must be written, because later rows name earlier ones."""

    def __init__(self) -> None:
        self._counts: Counter[_Shape] = Counter()
        self._samples: dict[_Shape, tuple[bytes, packing.Packer]] = {}

    def rows(self, groups: Iterable[list[Appended]], last_seq: int) -> tuple[list[NewRow], int]:
        rows: list[NewRow] = []
        total = 0
        for seq, group in enumerate(groups, last_seq + 1):
            plan, unit, at, tag, _, _ = group[0]
            shape = (plan, unit.partition(":")[0], *[event.kind for event in group])
            lines = b"\n".join([event.line for event in group])
            body: str | bytes
            if sample := self._samples.get(shape):
                heading, packer = sample
                body, checksum = integrity.signed_blob(plan, unit, at, tag, heading + packer.pack(lines))
            else:
                body, checksum = integrity.signed_text(plan, unit, at, tag, lines)
                self._count(shape, seq, body)
            rows.append((seq, plan, unit, at, tag, body))
            total += checksum
        return rows, total

    def _count(self, shape: _Shape, seq: int, body: str) -> None:
        if len(self._samples) < _MOST_SHAPES:
            self._counts[shape] += 1
            if self._counts[shape] == PLAIN_ROWS:
                self._samples[shape] = (_HEADING.pack(PACKED, seq), packing.Packer(body.encode()))


class RowReader:
    """The checksums of the rows were checked already. A row that still cannot be read raises Damage."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self._samples: dict[int, bytes] = {}

    def events(self, row: EventRow) -> list[ev.Event]:
        try:
            events = _decoded(self.lines(row))
        except (msgspec.DecodeError, UnicodeDecodeError, zlib.error) as error:
            raise Damage(f"record {row[0]}: {error}") from None
        if not events:
            raise Damage(f"record {row[0]} is empty")
        return events

    def records(self, rows: Iterable[EventRow]) -> Iterator[tuple[int, ev.Record]]:
        for row in rows:
            for event in self.events(row):
                yield row[0], (row[2], row[3], event)

    def lines(self, row: EventRow) -> bytes:
        body = row[5]
        if not body.startswith(PACKED):
            return body
        _, seq = _HEADING.unpack_from(body)
        return packing.unpack(body[_HEADING.size : -integrity.BLOB_ENDING_SIZE], self._sample(seq))

    def _sample(self, seq: int) -> bytes:
        if seq not in self._samples:
            row = self.db.execute(f"SELECT {COLUMNS} FROM events WHERE seq = ?", [seq]).fetchone()
            if row is None:
                raise Damage(f"record {seq} is missing")
            integrity.check_event(row)
            integrity.require_signed(row)
            if len(self._samples) >= 4 * _MOST_SHAPES:
                self._samples.clear()
            self._samples[seq] = row[5]
        return self._samples[seq]


def _decoded(lines: bytes) -> list[ev.Event]:
    try:
        return _decode_lines(lines)
    except msgspec.ValidationError:
        return upgrade.decode(lines)


def _tag(event: ev.Event) -> str | None:
    """An event can be found by its tag, across units and plans."""
    if type(event) is ev.Halted:
        return f"{event.fault.kind}/{event.fault.cause}"
    return "writer" if type(event) in (ev.Opened, ev.Closed) else None
