"""Files and JSON values become texts here."""

import json
from typing import Any

BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"


def as_shown(text: str) -> str:
    """A model is shown a file's text without its byte order mark, and with plain line ends."""
    return text.removeprefix(BOM).replace("\r\n", "\n")


def as_text(data: bytes) -> str | None:
    """Bytes count as text only if they can be decoded and encoded again without loss."""
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
