"""How large a packed table may be. A small file can unpack to more than the machine has."""

from haltline.briefs.source import Place, Unreadable
from haltline.protocol.limits import MB

UNPACKED_BYTES = 256 * MB
CELLS = 20_000_000


def check_bytes(count: int, file: str) -> None:
    if count > UNPACKED_BYTES:
        message = f"{file} unpacks to more than the limit of {UNPACKED_BYTES // MB} MB"
        raise Unreadable(
            Place(file).problem(message, "keep only the columns that you need, or save it as CSV or .jsonl")
        )
