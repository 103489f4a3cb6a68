"""A DataFrame's rows become items. Whoever made the frame has imported its library already."""

import re
import sys
from typing import Any

from haltline.briefs.tables import values
from haltline.protocol.errors import missing_extra


def frame_items(frame: Any) -> list[dict[str, Any]] | None:
    """Anything but a frame gives None. A value that cannot become JSON raises NoJson."""
    if _is_a(frame, "pandas", "DataFrame"):
        return _from_pandas(frame)
    if _is_a(frame, "polars", "DataFrame"):
        return _from_polars(frame)
    return None


def _is_a(value: Any, library: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _from_polars(frame: Any) -> list[dict[str, Any]]:
    if missing := missing_extra("tables", "pyarrow", "reading it"):
        raise values.NoJson(f"Arrow's format, and {missing.message}", missing.hint)
    from haltline.briefs.tables.arrow import items_of

    for name, kind in frame.schema.items():
        if re.search(r"\b(Object|U?Int128)\b", str(kind)):  # Arrow gets an object's address, and has no such integer
            raise values.NoJson(f'values of the type {kind} in its column "{name}"', "turn them into text, or drop it")
    return [item for batch in frame.to_arrow().to_batches() for item in items_of(batch)]


def _from_pandas(frame: Any) -> list[dict[str, Any]]:
    columns = []
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        is_also_a_column = any(label == name and list(column) == list(index) for label, column in frame.items())
        if name is not None and not is_also_a_column:  # an index with no name only counts the rows
            columns.append((name, index))
    columns += frame.items()
    names = values.distinct((_name(label) for label, _ in columns), "column")
    converted = []
    for name, (_, column) in zip(names, columns, strict=True):
        try:
            converted.append(_column(column))
        except values.NoJson as error:
            raise values.NoJson(f'in its column "{name}" {error.message}', error.hint) from None
    return [dict(zip(names, row, strict=True)) for row in zip(*converted, strict=True)]


def _column(column: Any) -> list[Any]:
    if isinstance(column.dtype, sys.modules["pandas"].ArrowDtype):
        from haltline.briefs.tables.arrow import values_of

        return [value for chunk in column.array.__arrow_array__().chunks for value in values_of(chunk)]
    return [_value(value) for value in column.array]


def _name(label: Any) -> str:
    """The levels of a name such as ("price", "mean") are joined with dots."""
    if isinstance(label, tuple):
        return ".".join(_name(part) for part in label if part != "")
    return str(_value(label))


def _value(value: Any) -> Any:
    if type(value) is str:
        return value
    pandas, numpy = sys.modules["pandas"], sys.modules["numpy"]
    if isinstance(value, dict):
        return dict(zip(values.distinct(map(_name, value), "key"), map(_value, value.values()), strict=True))
    if isinstance(value, list | tuple | numpy.ndarray):
        return [_value(each) for each in value]
    if pandas.isna(value) is True:
        return None
    if isinstance(value, numpy.datetime64):
        return values.scalar(pandas.Timestamp(value))
    if isinstance(value, numpy.timedelta64 | pandas.Timedelta):
        span = pandas.Timedelta(value)
        microseconds = (span.days * 86_400 + span.seconds) * 10**6 + span.microseconds
        return values.duration(microseconds * 1000 + span.nanoseconds)
    if isinstance(value, pandas.Period | pandas.Interval):
        return str(value)
    if isinstance(value, numpy.floating):
        return values.number(float(str(value)))  # by way of its shortest digits: 0.1, not 0.10000000149
    if isinstance(value, numpy.generic):
        return values.scalar(value.item())
    return values.scalar(value)
