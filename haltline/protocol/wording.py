"""These helpers put counts and lists into the sentences that people read."""

from collections.abc import Sequence


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some(names: Sequence[str], most: int = 3, *, of: int | None = None) -> str:
    """The first few names are followed by how many more there are. `of` counts all, if `names` are only the first."""
    count, words = len(names) if of is None else of, ", ".join(names[:most])
    return f"{words} and {count - most:,} more" if count > most else words
