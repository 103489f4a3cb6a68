"""The ledger holds each row of a brief by itself, and a tree of short lists that gives their keys and their order.

A list ends where the name of its last entry says so, not at a fixed length. So a row that is added, anywhere, changes
one list on each level of the tree, and all the others are already stored.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar
from zlib import crc32

import msgspec
from msgspec import Struct

from haltline.protocol.secrets import Secrets, map_texts
from haltline.runs.contents import Contents

T = TypeVar("T")

_USUAL_LENGTH = 32
_SHORTEST, _LONGEST = 2, 256


class _List(Struct, omit_defaults=True):
    rows: list[tuple[str, str]] = []  # each key, with the name of its row
    lists: list[str] = []


_decode = msgspec.json.Decoder(_List).decode


def masked(packed: bytes, secrets: Secrets) -> bytes:
    """A row that holds a credential is only ever shown, so it is stored and named by its masked bytes."""
    if not secrets.suspects(packed):
        return packed
    return msgspec.json.encode(map_texts(msgspec.json.decode(packed), secrets.seal))


def store(contents: Contents, rows: Iterable[tuple[str, bytes]]) -> str:
    seal = contents.secrets.seal
    entries = ((key, (seal(key), contents.put_json(masked(packed, contents.secrets)))) for key, packed in rows)
    names = [contents.put_value(_List(rows=group)) for group in _grouped(entries)]
    while len(names) > 1:
        names = [contents.put_value(_List(lists=group)) for group in _grouped((name, name) for name in names)]
    return names[0] if names else contents.put_value(_List())


def read(contents: Contents, name: str) -> Iterator[tuple[str, str]]:
    found = _decode(contents.sealed(name))
    yield from found.rows
    for part in found.lists:
        yield from read(contents, part)


def read_from(contents: Contents, name: str, start: int, number: Callable[[str], int]) -> Iterator[tuple[str, str]]:
    """The rows before `start` are not read. The tree holds no lengths, so `number` must give the place of a key."""
    found = _decode(contents.sealed(name))
    if found.rows:
        yield from found.rows[max(0, start - number(found.rows[0][0])) :]
    elif found.lists:
        holder = max(0, bisect_right(found.lists, start, key=lambda part: number(next(read(contents, part))[0])) - 1)
        yield from read_from(contents, found.lists[holder], start, number)
        for part in found.lists[holder + 1 :]:
            yield from read(contents, part)


def _grouped(entries: Iterable[tuple[str, T]]) -> Iterator[list[T]]:
    """Each entry comes with the name that says whether a list ends there."""
    group: list[T] = []
    for name, entry in entries:
        group.append(entry)
        if len(group) == _LONGEST or (len(group) >= _SHORTEST and crc32(name.encode()) % _USUAL_LENGTH == 0):
            yield group
            group = []
    if group:
        yield group
