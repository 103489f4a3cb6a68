"""A packed table has limits, because a small file can unpack to more than the machine has."""

from haltline.briefs.source import Place, Unreadable
from haltline.protocol.limits import MB, UNITS

UNPACKED_BYTES = 256 * MB
ROW_BYTES = 2048  # a table of many rows may have so many for each, if that is more
CELLS = 20_000_000


def check_bytes(count: int, file: str, rows: int = 0) -> None:
    if count > UNPACKED_BYTES and count > (of_rows := min(rows, UNITS) * ROW_BYTES):
        message = f"{file} unpacks to more than the limit of {max(UNPACKED_BYTES, of_rows) // MB} MB"
        raise Unreadable(
            Place(file).problem(message, "keep only the columns that you need, or save it as CSV or .jsonl")
        )
