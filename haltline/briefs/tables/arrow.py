"""Arrow's columns become JSON values. Its own conversion would drop nanoseconds, and add noise to short floats."""

from collections.abc import Iterator
from struct import pack
from typing import Any

import pyarrow as pa
from pyarrow import compute, types

from haltline.briefs.tables import values

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_FAR = 2 * 10**12  # seconds: past the last year that Arrow can write, and safe to add an offset to


def items_of(batch: Any) -> Iterator[dict[str, Any]]:
    names = values.distinct(batch.schema.names, "column")
    for field in batch.schema:
        _refuse_periods(field)
    for row in zip(*map(values_of, batch.columns), strict=True):
        yield dict(zip(names, row, strict=True))


def _refuse_periods(field: Any) -> None:
    """pandas stores March 2024 as 650. Arrow knows that type only if pandas has been imported."""
    name = getattr(field.type, "extension_name", None) or (field.metadata or {}).get(b"ARROW:extension:name")
    if name in ("pandas.period", b"pandas.period"):
        raise values.NoJson(f'periods of pandas in its column "{field.name}"', "turn them into text with astype(str)")


def values_of(array: Any) -> list[Any]:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType) and types.is_nested(kind.storage_type):
        return values_of(array.storage)
    if types.is_dictionary(kind):
        used = array.indices.drop_null().unique()
        meanings = dict(zip(used.to_pylist(), values_of(array.dictionary.take(used)), strict=True))
        return [meanings.get(index) for index in array.indices.to_pylist()]
    if types.is_struct(kind):
        return _objects(array)
    if types.is_map(kind):
        entries = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        return [_object_of_entries(each) for each in _lists(array.cast(entries))]
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _lists(array)
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        return _lists(array)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind):
        return _moments(array)
    if types.is_duration(kind):
        counts = array.cast(pa.int64()).to_pylist()
        return [None if count is None else values.duration(count * _NANOSECONDS[kind.unit]) for count in counts]
    if types.is_float16(kind):
        return [None if value is None else values.number(_shortest_half(value)) for value in array.to_pylist()]
    if types.is_float32(kind):
        array = array.cast(pa.string()).cast(pa.float64())  # by way of its shortest digits: 0.1, not 0.10000000149
    return [values.scalar(value) for value in array.to_pylist()]


def _shortest_half(value: float) -> float:
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 6))
    return next((each for each in shorter if abs(each) <= 65504 and pack("e", each) == pack("e", value)), value)


def _moments(array: Any) -> list[str | None]:
    kind = array.type
    counts = array.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).to_pylist()
    texts = _in_zone(counts, kind) if getattr(kind, "tz", None) else array.cast(pa.string()).to_pylist()
    return [text and _moment(text, count, kind) for text, count in zip(texts, counts, strict=True)]


def _moment(text: str, count: int, kind: Any) -> str:
    if not text.startswith("<"):  # as in "<value out of range: 7>"
        return values.iso(text)
    if abs(count) >= 2 ** (kind.bit_width - 1) - 1:  # how databases write a time with no end or no start
        return "Infinity" if count > 0 else "-Infinity"
    raise values.NoJson(f"a time that no calendar has ({count} as {kind})", "check its unit, or turn it into text")


def _in_zone(counts: list[int | None], kind: Any) -> list[str | None]:
    """Arrow's own text cuts the seconds off an offset, and wraps around when the offset is added to a late time."""
    per_second = 10**9 // _NANOSECONDS[kind.unit]
    seconds = [None if count is None else max(min(count // per_second, _FAR), -_FAR) for count in counts]
    local = compute.local_timestamp(pa.array(seconds, pa.timestamp("s", kind.tz)))
    clocks, local_seconds = local.cast(pa.string()).to_pylist(), local.cast(pa.int64()).to_pylist()
    texts: list[str | None] = []
    for count, second, clock, local_second in zip(counts, seconds, clocks, local_seconds, strict=True):
        if count is None:
            texts.append(None)
            continue
        offset = local_second - second
        zone = ("-" if offset < 0 else "+") + values.duration(abs(offset) * 10**9).removesuffix(":00")
        texts.append(f"{clock}.{count % per_second * _NANOSECONDS[kind.unit]:09}{zone}")
    return texts


def _objects(array: Any) -> list[Any]:
    names = values.distinct((field.name for field in array.type), "field")
    fields = dict(zip(names, map(values_of, array.flatten()), strict=True))
    return [
        {name: column[row] for name, column in fields.items()} if is_valid else None
        for row, is_valid in enumerate(array.is_valid().to_pylist())
    ]


def _lists(array: Any) -> list[Any]:
    elements = iter(values_of(array.flatten()))
    lengths = array.value_lengths().to_pylist()
    return [None if length is None else [next(elements) for _ in range(length)] for length in lengths]


def _object_of_entries(entries: list[dict[str, Any]] | None) -> dict[str, Any] | None:
    if entries is None:
        return None
    pairs = [tuple(entry.values()) for entry in entries]
    names = values.distinct((key for key, _ in pairs), "key")
    return {name: value for name, (_, value) in zip(names, pairs, strict=True)}
