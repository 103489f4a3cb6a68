"""A model is shown a file's text without its byte order mark, and with plain line ends."""

BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"


def as_shown(text: str) -> str:
    return text.removeprefix(BOM).replace("\r\n", "\n")
