"""A text as the readers of tables take it."""

import io


def lines_of(text):
    return lambda: (line for line in io.StringIO(text, newline=None))
