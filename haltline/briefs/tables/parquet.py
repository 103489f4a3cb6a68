"""The rows of a Parquet file, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec import json as json_codec
from pyarrow import parquet

from haltline.briefs.source import Place, Unreadable
from haltline.briefs.tables import sizes
from haltline.briefs.tables.arrow import items_of
from haltline.briefs.tables.values import NoJson
from haltline.protocol import limits

_BATCH_ROWS = 4096


def read_parquet(root: Path, file: str) -> Iterator[tuple[dict[str, Any], None]]:
    try:
        with (root / file).open("rb") as stream:
            metadata = parquet.read_metadata(stream)
            _check_size(metadata, file)
            table = parquet.ParquetFile(stream, metadata=metadata, read_dictionary=_shared_texts(metadata))
            unpacked = 0
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                for item in items_of(batch):
                    item = _without_row_numbers(item)
                    unpacked += len(json_codec.encode(item))
                    sizes.check_bytes(unpacked, file)
                    yield item, None
    except NoJson as error:
        raise Unreadable(Place(file).problem(f"{file} has {error.message}", error.hint)) from None
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        hint = "if it is broken or encrypted, write it again as plain Parquet"
        raise Unreadable(Place(file).problem(f"cannot read {file} as Parquet: {reason}", hint)) from None


def _check_size(metadata: Any, file: str) -> None:
    if metadata.num_rows > limits.UNITS:
        message = f"{file} has {metadata.num_rows:,} rows, more than the limit of {limits.UNITS:,} units"
        raise Unreadable(Place(file).problem(message, "split it"))
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    sizes.check_bytes(sum(group.total_byte_size for group in groups), file)
    if sum(group.column(number).num_values for group in groups for number in range(group.num_columns)) > sizes.CELLS:
        message = f"{file} has more than the limit of {sizes.CELLS:,} values"
        raise Unreadable(Place(file).problem(message, "keep only the columns that you need"))


def _shared_texts(metadata: Any) -> list[int]:
    """The columns to read as dictionaries, so that a long text in many rows is held once while they are counted."""
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    texts = []
    for column in range(metadata.num_columns):
        encodings = {encoding for group in groups for encoding in group.column(column).encodings}
        can_be_shared = not encodings & {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # Arrow cannot, with these
        if metadata.schema.column(column).physical_type == "BYTE_ARRAY" and can_be_shared:
            texts.append(column)
    return texts


def _without_row_numbers(item: dict[str, Any]) -> dict[str, Any]:
    """pandas stores an index that has no name under this one. An item must not depend on its position."""
    return {name: value for name, value in item.items() if not name.startswith("__index_level_")}
