"""Small helpers for the sentences that people read."""

from collections.abc import Sequence


def many(count: int, noun: str) -> str:
    """As in "1 unit" and "1,200 units"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some(names: Sequence[str], most: int = 3, *, of: int | None = None) -> str:
    """This gives the first few names, and how many more there are. `of` counts all, if `names` are only the first."""
    count, words = len(names) if of is None else of, ", ".join(names[:most])
    return f"{words} and {count - most:,} more" if count > most else words
