"""Small helpers for the sentences that people read."""


def many(count: int, noun: str) -> str:
    """As in "1 unit" and "1,200 units"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
