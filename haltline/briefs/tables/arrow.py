"""Arrow's columns become JSON values. Its own conversion would drop nanoseconds, and add noise to short floats."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import types

from haltline.briefs.tables import values

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def items_of(batch: Any) -> Iterator[dict[str, Any]]:
    names = values.distinct(batch.schema.names, "column")
    for row in zip(*map(_values, batch.columns), strict=True):
        yield dict(zip(names, row, strict=True))


def _values(array: Any) -> list[Any]:
    kind = array.type
    if types.is_dictionary(kind):
        used = array.indices.drop_null().unique()
        meanings = dict(zip(used.to_pylist(), _values(array.dictionary.take(used)), strict=True))
        return [meanings.get(index) for index in array.indices.to_pylist()]
    if types.is_struct(kind):
        return _objects(array)
    if types.is_map(kind):
        entries = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        return [_object_of_entries(each) for each in _lists(array.cast(entries))]
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _lists(array)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind):
        return [text and values.iso(text) for text in array.cast(pa.string()).to_pylist()]
    if types.is_duration(kind):
        counts = array.cast(pa.int64()).to_pylist()
        return [None if count is None else values.duration(count * _NANOSECONDS[kind.unit]) for count in counts]
    if types.is_float32(kind):
        array = array.cast(pa.string()).cast(pa.float64())  # by way of its shortest digits: 0.1, not 0.10000000149
    return [values.scalar(value) for value in array.to_pylist()]


def _objects(array: Any) -> list[Any]:
    names = values.distinct((field.name for field in array.type), "field")
    fields = dict(zip(names, map(_values, array.flatten()), strict=True))
    return [
        {name: column[row] for name, column in fields.items()} if is_valid else None
        for row, is_valid in enumerate(array.is_valid().to_pylist())
    ]


def _lists(array: Any) -> list[Any]:
    elements = iter(_values(array.flatten()))
    lengths = array.value_lengths().to_pylist()
    return [None if length is None else [next(elements) for _ in range(length)] for length in lengths]


def _object_of_entries(entries: list[dict[str, Any]] | None) -> dict[str, Any] | None:
    if entries is None:
        return None
    pairs = [tuple(entry.values()) for entry in entries]
    names = values.distinct((key for key, _ in pairs), "key")
    return {name: value for name, (_, value) in zip(names, pairs, strict=True)}
