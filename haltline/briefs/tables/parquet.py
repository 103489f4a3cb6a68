"""The rows of a Parquet file are read a batch at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from msgspec import json as json_codec
from pyarrow import parquet

from haltline.briefs.source import Place, Unreadable
from haltline.briefs.tables import sizes
from haltline.briefs.tables.arrow import items_of
from haltline.briefs.tables.values import NoJson
from haltline.protocol import limits
from haltline.protocol.errors import is_machine_trouble

_BATCH_ROWS = 512
_LARGE_CHUNK = 4 * limits.MB


def read_parquet(root: Path, file: str) -> Iterator[tuple[dict[str, Any], None]]:
    try:
        with (root / file).open("rb") as stream:
            metadata = parquet.read_metadata(stream)
            groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
            _check_size(metadata, groups, file)
            unpacked = 0
            for item in _items(stream, metadata, groups):
                item = _without_row_numbers(item)
                unpacked += len(json_codec.encode(item))
                sizes.check_bytes(unpacked, file, metadata.num_rows)
                yield item, None
    except NoJson as error:
        raise Unreadable(Place(file).problem(f"{file} has {error.message}", error.hint)) from None
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        if isinstance(error, MemoryError) or is_machine_trouble(error):
            raise
        reason = str(error).strip().partition("\n")[0][:200]
        hint = "if it is broken or encrypted, write it again as plain Parquet"
        raise Unreadable(Place(file).problem(f"cannot read {file} as Parquet: {reason}", hint)) from None


def _items(stream: IO[bytes], metadata: Any, groups: list[Any]) -> Iterator[dict[str, Any]]:
    """An INT96 time has both a far year and nanoseconds, and no unit of Arrow holds both. So it is read twice."""

    def read(unit: str, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
        table = parquet.ParquetFile(
            stream,
            metadata=metadata,
            read_dictionary=_shared_texts(metadata, groups),
            coerce_int96_timestamp_unit=unit,
            pre_buffer=False,  # with the next, it reads a page at a time, and not a whole column
            buffer_size=65_536,
        )
        for batch in table.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            yield from items_of(batch)

    paths = [column.path for column in metadata.schema if column.physical_type == "INT96"]
    if not paths:
        return read("us")
    names = metadata.schema.to_arrow_schema().names
    with_times = [name for name in names if any(f"{path}.".startswith(f"{name}.") for path in paths)]
    return map(_with_nanoseconds, read("us"), read("ns", with_times))


def _with_nanoseconds(coarse: Any, fine: Any) -> Any:
    """The fine reading of a time wraps around outside the years 1677 to 2262, and then has another date."""
    if isinstance(coarse, dict):
        return {name: _with_nanoseconds(value, fine.get(name, value)) for name, value in coarse.items()}
    if isinstance(coarse, list):
        return list(map(_with_nanoseconds, coarse, fine))
    return fine if isinstance(coarse, str) and coarse[:10] == fine[:10] else coarse


def _check_size(metadata: Any, groups: list[Any], file: str) -> None:
    if metadata.num_rows > limits.UNITS:
        message = f"{file} has {metadata.num_rows:,} rows, more than the limit of {limits.UNITS:,} units"
        raise Unreadable(Place(file).problem(message, "split it"))
    sizes.check_bytes(sum(group.total_byte_size for group in groups), file, metadata.num_rows)
    if sum(group.column(number).num_values for group in groups for number in range(group.num_columns)) > sizes.CELLS:
        message = f"{file} has more than the limit of {sizes.CELLS:,} values"
        raise Unreadable(Place(file).problem(message, "keep only the columns that you need"))


def _shared_texts(metadata: Any, groups: list[Any]) -> list[int]:
    """These columns are read as dictionaries, so that a long text in many rows is held once while they are counted."""
    texts = []
    for column in range(metadata.num_columns):
        chunks = [group.column(column) for group in groups]
        if any(map(_is_written_out, chunks)):
            continue
        encodings = {encoding for chunk in chunks for encoding in chunk.encodings}
        can_be_shared = not encodings & {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # Arrow cannot, with these
        if metadata.schema.column(column).physical_type == "BYTE_ARRAY" and can_be_shared:
            texts.append(column)
    return texts


def _is_written_out(chunk: Any) -> bool:
    """Such a chunk is large, and mostly outside its dictionary. Arrow would gather every text of it into one."""
    dictionary = chunk.data_page_offset - chunk.dictionary_page_offset if chunk.has_dictionary_page else 0
    return bool(chunk.total_uncompressed_size > _LARGE_CHUNK and dictionary < chunk.total_compressed_size / 2)


def _without_row_numbers(item: dict[str, Any]) -> dict[str, Any]:
    """pandas stores an index that has no name under this one. An item must not depend on its position."""
    return {name: value for name, value in item.items() if not name.startswith("__index_level_")}
