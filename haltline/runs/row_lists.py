"""The ledger holds each row of a brief by itself, and a tree of short lists that gives their keys and their order.

A list ends where the name of its last entry says so, not at a fixed length. So a row that is added, anywhere, changes
one list on each level of the tree, and all the others are already stored.
"""

from collections.abc import Iterable, Iterator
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
